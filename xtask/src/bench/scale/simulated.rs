//! Nodes with no kubelet, on the real API server. Each gets all its pods at once, and obeys their tickets.

use std::collections::HashMap;
use std::path::Path;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use futures::future::try_join_all;
use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::api::core::v1::{ConfigMap, Node, Pod};
use kube::api::{Patch, PatchParams, PostParams};
use kube::config::Kubeconfig;
use kube::core::PartialObjectMeta;
use kube::runtime::{WatchStreamExt, watcher};
use kube::{Api, Client, ResourceExt};
use rampmeter_api::names::{TICKET, WAITER};
use rampmeter_core::{Order, Report, Ticket, Went};
use serde_json::{Value, from_value, json};
use tokio::sync::oneshot;

use super::{NAMESPACE, SECONDS_TO_START};

/// As many as keep one core of API server busy.
const NODES_AT_ONCE: usize = 30;
const WORKLOADS: usize = 200;
const LONGEST_HOLD: Duration = Duration::from_secs(600);

struct Kubelets {
    pods: Api<Pod>,
    /// A ConfigMap stands in for each workload, since a ReplicaSet would make pods of its own.
    owners: Vec<Value>,
    held: Mutex<HashMap<String, oneshot::Sender<()>>>,
}

fn container(name: &str, state: Value, is_ready: bool) -> Value {
    json!([{"name": name, "image": "", "imageID": "", "ready": is_ready, "restartCount": 0, "state": state}])
}

fn now() -> String {
    jiff::Timestamp::now().strftime("%FT%TZ").to_string()
}

impl Kubelets {
    async fn set_status(&self, name: &str, status: Value) -> Result<()> {
        Ok(self
            .pods
            .patch_status(name, &PatchParams::default(), &Patch::Merge(json!({"status": status})))
            .await
            .map(drop)?)
    }

    async fn run_pod(&self, number: usize, node: &str) -> Result<()> {
        let (name, (release, released)) = (format!("pod-{number}"), oneshot::channel());
        self.held.lock().unwrap_or_else(|poisoned| poisoned.into_inner()).insert(name.clone(), release);
        let mut pod = super::pod(number % WORKLOADS, &name, node);
        pod["metadata"]["ownerReferences"] = json!([self.owners[number % WORKLOADS]]);
        let pod = self.pods.create(&PostParams::default(), &from_value(pod)?).await?;
        rampmeter_api::pod::waiter(&pod).with_context(|| format!("{name} got no waiter"))?;

        let waiting = container(WAITER, json!({"running": {"startedAt": now()}}), false);
        self.set_status(&name, json!({"initContainerStatuses": waiting})).await?;
        tokio::time::timeout(LONGEST_HOLD, released).await.with_context(|| format!("{name} was not released"))??;

        let (began, report) = (now(), Report::new(Went::Ticket, 0).to_text());
        let left =
            container(WAITER, json!({"terminated": {"exitCode": 0, "finishedAt": began, "message": report}}), true);
        let app = |is_ready| container("app", json!({"running": {"startedAt": began}}), is_ready);
        self.set_status(&name, json!({"initContainerStatuses": left, "containerStatuses": app(false)})).await?;
        tokio::time::sleep(Duration::from_secs(SECONDS_TO_START)).await;
        let ready = json!([{"type": "ContainersReady", "status": "True", "lastTransitionTime": now()}]);
        self.set_status(&name, json!({"containerStatuses": app(true), "conditions": ready})).await
    }

    async fn watch_tickets(&self, client: Client) -> Result<()> {
        let pods = watcher(Api::<PartialObjectMeta<Pod>>::namespaced(client, NAMESPACE), watcher::Config::default());
        let mut pods = pods.default_backoff().applied_objects().boxed();
        while let Some(pod) = pods.next().await {
            let Ok(pod) = pod else { continue };
            if pod
                .annotations()
                .get(TICKET)
                .and_then(|text| Ticket::parse(text).ok())
                .is_some_and(|ticket| ticket.order == Order::Go)
            {
                let release = self.held.lock().unwrap_or_else(|poisoned| poisoned.into_inner()).remove(&pod.name_any());
                release.map(|release| release.send(()));
            }
        }
        Ok(())
    }
}

async fn run(kubeconfig: &Path, nodes: usize, pods_a_node: usize) -> Result<Duration> {
    let client = Client::try_from(
        kube::Config::from_custom_kubeconfig(Kubeconfig::read_from(kubeconfig)?, &Default::default()).await?,
    )?;
    let (create, mut owners) = (PostParams::default(), Vec::new());
    for workload in 0..WORKLOADS {
        let name = format!("service-{workload}");
        let owner = Api::<ConfigMap>::namespaced(client.clone(), NAMESPACE)
            .create(&create, &from_value(json!({"metadata": {"name": name}}))?)
            .await?;
        owners.push(
            json!({"apiVersion": "v1", "kind": "ConfigMap", "name": name, "uid": owner.uid(), "controller": true}),
        );
    }
    for node in 0..nodes {
        let status =
            json!({"allocatable": {"cpu": "4", "pods": "0"}, "conditions": [{"type": "Ready", "status": "True"}]});
        let node = from_value(json!({"metadata": {"name": format!("simulated-{node}")}, "status": status}))?;
        Api::<Node>::all(client.clone()).create(&create, &node).await?;
    }

    let kubelets = &Kubelets { pods: Api::namespaced(client.clone(), NAMESPACE), owners, held: Mutex::default() };
    let began = Instant::now();
    let wake_node = |node: usize| async move {
        // The first nodes join one by one, or the API server would be a minute behind from the start.
        tokio::time::sleep(Duration::from_secs(if node < NODES_AT_ONCE { node as u64 } else { 0 })).await;
        let name = format!("simulated-{node}");
        try_join_all((0..pods_a_node).map(|index| kubelets.run_pod(node * pods_a_node + index, &name))).await?;
        if node.is_multiple_of(50) {
            eprintln!("node {node} of {nodes} is up after {} s", began.elapsed().as_secs());
        }
        anyhow::Ok(())
    };
    tokio::select! {
        outcome = stream::iter(0..nodes).map(wake_node).buffer_unordered(NODES_AT_ONCE).try_collect::<()>() => outcome?,
        outcome = kubelets.watch_tickets(client) => outcome?,
    }
    Ok(began.elapsed())
}

/// Returns the time until every pod was Ready.
pub fn wake(kubeconfig: &Path, nodes: usize, pods_a_node: usize) -> Result<Duration> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(run(kubeconfig, nodes, pods_a_node))
}
