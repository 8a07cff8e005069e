//! The controller on a large cluster: whole against the real API server, and its core alone at the largest size.

mod in_process;
mod on_api_server;

use anyhow::{Context, Result};
use rampmeter_e2e::Service;
use serde_json::{Value, json};

use super::simulated;
use crate::table::mebibytes;

const NAMESPACE: &str = "scale";
const SECONDS_TO_START: u64 = 4;

/// A replica as a Deployment's would be, with the usual labels.
fn pod(workload: usize, name: &str, node: &str) -> Value {
    let [cpu, patience] = [SECONDS_TO_START, 30].map(std::time::Duration::from_secs);
    let (mut pod, app) = (Service::new(name, 1, cpu, patience).pod(NAMESPACE), format!("service-{workload}"));
    pod["spec"]["nodeName"] = node.into();
    pod["metadata"]["labels"] = json!({
        "app.kubernetes.io/name": app,
        "app.kubernetes.io/instance": app,
        "app.kubernetes.io/version": "1.2.3",
        "app.kubernetes.io/managed-by": "Helm",
        "pod-template-hash": "7c9f8d6b5d",
    });
    pod
}

struct Metrics(String);

impl Metrics {
    fn series<'a>(&'a self, name: &'a str) -> impl Iterator<Item = (&'a str, f64)> {
        let series = self.0.lines().filter_map(move |line| line.strip_prefix(name)?.rsplit_once(' '));
        series.filter_map(|(labels, value)| Some((labels, value.parse().ok()?)))
    }

    fn sum(&self, name: &str) -> f64 {
        self.series(name).map(|(_, value)| value).sum()
    }

    /// The upper bound of the bucket that holds it.
    fn p99_ms(&self, histogram: &str) -> Option<f64> {
        let (count, buckets) = (self.sum(&format!("{histogram}_count")), format!("{histogram}_bucket"));
        let (labels, _) = self.series(&buckets).find(|&(_, below)| below >= 0.99 * count)?;
        Some(labels.split('"').nth(1)?.parse::<f64>().ok()? * 1000.0)
    }
}

fn on_the_api_server(nodes: usize, pods_a_node: usize) -> Result<Value> {
    simulated::start_cluster()?.diagnosed(|cluster| {
        cluster.install_chart(&["replicas=1"])?;
        cluster.create_paced_namespace(NAMESPACE)?;
        let (time, unpaced) = simulated::run(cluster, move |client| on_api_server::wake(client, nodes, pods_a_node))?;

        let pods = cluster.pods("rampmeter")?;
        let controller = pods.iter().find(|pod| pod["status"]["phase"] == "Running").context("no controller runs")?;
        let name = controller["metadata"]["name"].as_str().unwrap_or_default();
        let metrics = Metrics(
            cluster.kubectl(&["get", &format!("--raw=/api/v1/namespaces/rampmeter/pods/{name}:8080/proxy/metrics")])?,
        );
        let events =
            cluster.kubectl(&["get", "events", "-n", NAMESPACE, "--field-selector=source=rampmeter", "-oname"])?;
        let writes = metrics.sum("rampmeter_ticket_writes_total") + metrics.sum("rampmeter_profile_writes_total");
        let writes_per_pod = (writes + events.lines().count() as f64) / (nodes * pods_a_node - unpaced) as f64;
        Ok(json!({
            "api_nodes": nodes,
            "api_pods": nodes * pods_a_node,
            "api_pods_unpaced": unpaced,
        "api_wake_s": time.as_secs(),
            "api_controller_mib": mebibytes(cluster.container_usage(controller, "controller")?.anonymous_bytes).round(),
            "api_controller_restarts": controller["status"]["containerStatuses"][0]["restartCount"],
            "writes_per_pod": (writes_per_pod * 100.0).round() / 100.0,
            "webhook_p99_ms": metrics.p99_ms("rampmeter_admission_duration_seconds"),
        }))
    })
}

pub fn measure() -> Result<Value> {
    // First, since it reads this process's peak of memory.
    let core = in_process::measure(5000, 30)?;
    eprintln!("{core}");
    let mut figures = on_the_api_server(500, 20)?;
    figures.as_object_mut().into_iter().for_each(|all| all.extend(core.as_object().cloned().unwrap_or_default()));
    Ok(figures)
}
