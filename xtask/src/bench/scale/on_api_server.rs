//! A wake of simulated nodes. Each gets all its pods at once, and obeys their tickets.

use std::collections::HashMap;
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use futures::future::try_join_all;
use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::api::core::v1::{ConfigMap, Node, Pod};
use kube::api::PostParams;
use kube::core::PartialObjectMeta;
use kube::runtime::{WatchStreamExt, watcher};
use kube::{Api, Client, ResourceExt};
use rampmeter_api::names::TICKET;
use rampmeter_core::{Order, Report, Ticket, Went};
use serde_json::{Value, from_value, json};
use tokio::sync::{Semaphore, oneshot};

use super::{NAMESPACE, SECONDS_TO_START};
use crate::bench::simulated::Status;

/// As many as keep one core of API server busy.
const NODES_AT_ONCE: usize = 30;
/// An API server with hundreds of creates in hand is too late to read the webhook's answers.
const CREATES_AT_ONCE: usize = 8;
const WORKLOADS: usize = 200;
const LONGEST_HOLD: Duration = Duration::from_secs(600);

struct Kubelets {
    pods: Api<Pod>,
    /// A ConfigMap stands in for each workload, since a ReplicaSet would make pods of its own.
    owners: Vec<Value>,
    held: Mutex<HashMap<String, oneshot::Sender<()>>>,
    creating: Semaphore,
    unpaced: AtomicUsize,
}

impl Kubelets {
    async fn run_pod(&self, number: usize, node: &str) -> Result<()> {
        let (name, (release, released)) = (format!("pod-{number}"), oneshot::channel());
        self.held.lock().unwrap_or_else(|poisoned| poisoned.into_inner()).insert(name.clone(), release);
        let mut pod = super::pod(number % WORKLOADS, &name, node);
        pod["metadata"]["ownerReferences"] = json!([self.owners[number % WORKLOADS]]);
        let turn = self.creating.acquire().await?;
        let pod = self.pods.create(&PostParams::default(), &from_value(pod)?).await?;
        drop(turn);
        if rampmeter_api::pod::waiter(&pod).is_none() {
            self.unpaced.fetch_add(1, Ordering::Relaxed);
            return Ok(());
        }

        let mut status = Status::waiting(&self.pods, &name).await?;
        tokio::time::timeout(LONGEST_HOLD, released).await.with_context(|| format!("{name} was not released"))??;
        status.running(Report::new(Went::Ticket, 0)).await?;
        tokio::time::sleep(Duration::from_secs(SECONDS_TO_START)).await;
        status.ready().await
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

/// Returns the time until every paced pod was Ready, and how many got no waiter.
pub async fn wake(client: Client, nodes: usize, pods_a_node: usize) -> Result<(Duration, usize)> {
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

    let kubelets = &Kubelets {
        pods: Api::namespaced(client.clone(), NAMESPACE),
        owners,
        held: Mutex::default(),
        creating: Semaphore::new(CREATES_AT_ONCE),
        unpaced: AtomicUsize::new(0),
    };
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
    Ok((began.elapsed(), kubelets.unpaced.load(Ordering::Relaxed)))
}
