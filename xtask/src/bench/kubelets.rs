//! The kubelets of simulated nodes, for one namespace's wake. Each start computes on one thread.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use futures::StreamExt;
use futures::stream::FuturesUnordered;
use k8s_openapi::api::core::v1::Pod;
use kube::api::DeleteParams;
use kube::runtime::reflector::{self, ObjectRef, Store};
use kube::runtime::{WatchStreamExt, watcher};
use kube::{Api, Client, ResourceExt};
use serde_json::{Value, json};
use tokio::time::sleep;

use super::simulated::{CORES, Cpus, Status, TICK};

/// For a pod to be set up, and again for its app to be launched.
const LATENCY: Duration = Duration::from_millis(1500);
pub const LIMIT: Duration = Duration::from_secs(600);

pub fn node(name: &str, pool: &str) -> Value {
    let size = json!({"cpu": CORES.to_string(), "memory": "16Gi", "pods": "110"});
    let status = json!({"capacity": size, "allocatable": size, "conditions": [{"type": "Ready", "status": "True"}]});
    let metadata = json!({"name": name, "labels": {"kubernetes.io/hostname": name, "pool": pool}});
    json!({"apiVersion": "v1", "kind": "Node", "metadata": metadata, "status": status})
}

#[derive(Default)]
pub struct Woken {
    /// Each pod's node, and the seconds until it was Ready. The last to be Ready comes last.
    pub ready: Vec<(String, f64)>,
    pub evictions: usize,
}

impl Woken {
    pub fn all_ready(&self) -> f64 {
        self.ready.last().map_or(0.0, |(_, seconds)| (seconds * 10.0).round() / 10.0)
    }

    pub fn mean_ready(&self) -> f64 {
        (self.ready.iter().map(|(_, seconds)| seconds).sum::<f64>() * 10.0 / self.ready.len() as f64).round() / 10.0
    }

    pub fn most_on_a_node(&self) -> usize {
        let on = |node: &String| self.ready.iter().filter(|(other, _)| other == node).count();
        self.ready.iter().map(|(node, _)| on(node)).max().unwrap_or(0)
    }
}

pub struct Kubelets {
    pub pods: Api<Pod>,
    store: Store<Pod>,
    cpus: Cpus,
    startup_cpu: Duration,
}

impl Kubelets {
    pub fn new(client: Client, namespace: &str, startup_cpu: Duration) -> Self {
        let (pods, (store, writer)) = (Api::namespaced(client, namespace), reflector::store());
        let watch = watcher(pods.clone(), watcher::Config::default()).default_backoff().reflect(writer);
        tokio::spawn(watch.for_each(|_| async {}));
        Self { pods, store, cpus: Cpus::default(), startup_cpu }
    }

    async fn until_deleted(&self, key: &ObjectRef<Pod>) {
        while self.store.get(key).is_some_and(|pod| pod.metadata.deletion_timestamp.is_none()) {
            sleep(TICK).await;
        }
    }

    /// Returns its node once it is Ready, and `None` if it was deleted while it waited.
    async fn run_pod(&self, pod: Arc<Pod>, node: String) -> Result<Option<String>> {
        let key = ObjectRef::from_obj(&*pod);
        sleep(LATENCY).await;
        if pod.spec.as_ref().is_some_and(|spec| spec.init_containers.is_none()) {
            self.cpus.compute(&node, self.startup_cpu).await;
            return Ok(Some(node));
        }
        let wait = async {
            let status = Status::waiting(&self.pods, &key.name).await?;
            anyhow::Ok((status, self.cpus.wait(&node, || rampmeter_api::pod::ticket(&*self.store.get(&key)?)).await))
        };
        let (mut status, report) = tokio::select! {
            biased;
            () = self.until_deleted(&key) => {
                let _ = self.pods.delete(&key.name, &DeleteParams::default().grace_period(0)).await;
                return Ok(None);
            }
            released = wait => released?,
        };
        sleep(LATENCY).await;
        status.running(report).await?;
        self.cpus.compute(&node, self.startup_cpu).await;
        let is_there = self.store.get(&key).is_some_and(|pod| pod.metadata.deletion_timestamp.is_none());
        ensure!(is_there, "{} was evicted although it had been released", key.name);
        status.ready().await.map(|()| Some(node))
    }

    /// Runs every pod that gets a node, until `wanted` of them are Ready.
    pub async fn run(&self, wanted: usize) -> Result<Woken> {
        let (began, mut woken) = (Instant::now(), Woken::default());
        let (mut seen, mut running) = (HashSet::new(), FuturesUnordered::new());
        while woken.ready.len() < wanted {
            ensure!(began.elapsed() < LIMIT, "only {} of {wanted} pods came up", woken.ready.len());
            for pod in self.store.state() {
                let node = pod.spec.as_ref().and_then(|spec| spec.node_name.clone());
                running.extend(node.filter(|_| seen.insert(pod.name_any())).map(|node| self.run_pod(pod, node)));
            }
            tokio::select! {
                Some(outcome) = running.next() => match outcome? {
                    Some(node) => woken.ready.push((node, began.elapsed().as_secs_f64())),
                    None => woken.evictions += 1,
                },
                () = sleep(TICK) => {}
            }
        }
        Ok(woken)
    }
}
