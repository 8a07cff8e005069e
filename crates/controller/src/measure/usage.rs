//! Reads `metrics.k8s.io` where the cluster serves it: pods whose tails no kubelet tells of, and nodes while pods are
//! held or may be steered.

use std::sync::Arc;

use jiff::Timestamp;
use kube::api::{DynamicObject, ListParams};
use kube::{Api, Client, ResourceExt};
use rampmeter_api::cluster::usage;
use rampmeter_core::{MINUTE, Millis, News, PodId, Reading, SECOND};
use tokio::sync::{mpsc, oneshot};

use crate::clock::{self, now};
use crate::input::Input;
use crate::request::{PATIENT, RequestError, within};
use crate::watch::{View, list_each};

const PERIOD: Millis = 5 * SECOND;
/// metrics-server's usual resolution.
const NODE_PERIOD: Millis = 15 * SECOND;
const SPACING: Millis = 100;

fn reading(metrics: &DynamicObject) -> Option<Reading> {
    usage::reading(metrics, now(), Timestamp::now())
}

async fn read_nodes(client: &Client, view: &View, inputs: &mpsc::Sender<Input>) -> Result<(), RequestError> {
    let (api, mut readings) = (Api::<DynamicObject>::all_with(client.clone(), &usage::of_nodes()), Vec::new());
    let keep = |node: DynamicObject| readings.extend(reading(&node).map(|reading| (node.name_any(), reading)));
    within(PATIENT, list_each(&api, ListParams::default(), keep)).await?;
    for (name, mut reading) in readings {
        let reserved = view.lock().feed.nodes.get("", &name).map_or(0, |node| node.reserved_millicores);
        reading.millicores = reading.millicores.saturating_sub(reserved);
        let _ = inputs.send(News::NodeMeasured(name, reading).into()).await;
    }
    Ok(())
}

async fn read_pods(client: &Client, pods: Vec<PodId>, inputs: &mpsc::Sender<Input>) -> Result<(), RequestError> {
    // A pod with no reading yet is as much "not found" as the whole API.
    within(PATIENT, client.list_api_group_resources(&usage::of_pods().api_version)).await?;
    for pod in pods {
        let api = Api::<DynamicObject>::namespaced_with(client.clone(), &pod.namespace, &usage::of_pods());
        if let Some(reading) = within(PATIENT, api.get_opt(&pod.name)).await?.as_ref().and_then(reading) {
            tracing::debug!(pod = &*pod.name, ?reading);
            let _ = inputs.send(News::PodMeasured(pod, reading).into()).await;
        }
        clock::pause(SPACING).await;
    }
    Ok(())
}

pub async fn poll(client: Client, view: Arc<View>, inputs: mpsc::Sender<Input>) {
    let mut nodes_due = 0;
    loop {
        clock::pause(PERIOD).await;
        let (reply, wanted) = oneshot::channel();
        let _ = inputs.send(Input::AskWanted(reply)).await;
        let Ok(wanted) = wanted.await else { continue };
        // Every replica steers, and must know the load before a burst comes.
        let steers = view.lock().feed.policies.usable().any(|policy| policy.steer);
        let mut outcome = Ok(());
        if now() >= nodes_due && (steers || wanted.nodes) {
            (outcome, nodes_due) = (read_nodes(&client, &view, &inputs).await, now() + NODE_PERIOD);
        }
        if !wanted.pods.is_empty() {
            outcome = read_pods(&client, wanted.pods, &inputs).await;
        }
        if let Err(error) = outcome {
            tracing::debug!(%error, "metrics.k8s.io gave no readings");
            clock::pause(MINUTE / 2).await;
        }
    }
}
