//! What rampmeter costs a node: the CPU and memory of held waiters, and the image that it pulls.

use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use comfy_table::Table;
use rampmeter_e2e::{Cluster, ContainerUsage, Dist, Service, wait_for_value};
use serde_json::{Value, json};

use crate::table::{mebibytes, table};

const NAMESPACE: &str = "held";
const WAITER: &str = "rampmeter";
const WAITERS: usize = 20;
/// Many polls of the ticket, so that it matters little where in its period each waiter is.
const WINDOW: Duration = Duration::from_secs(30);
const HOLD: Duration = Duration::from_secs(600);

pub struct Cost {
    /// The mean over the waiters, in the median run.
    percent_of_core: f64,
    /// The largest of any waiter in any run.
    anonymous_bytes: u64,
    image_bytes: u64,
}

impl Cost {
    pub fn table(&self) -> Table {
        let mut table = table(&["Cost", "Measured"]);
        table.add_rows([
            [format!("CPU of a held waiter (mean of {WAITERS})"), format!("{:.4}% of a core", self.percent_of_core)],
            ["Its own memory (largest)".into(), format!("{:.2} MiB", mebibytes(self.anonymous_bytes))],
            ["Image, compressed".into(), format!("{:.1} MiB", mebibytes(self.image_bytes))],
        ]);
        table
    }

    pub fn json(&self) -> Value {
        json!({
            "waiters": WAITERS,
            "percent_of_core": self.percent_of_core,
            "anonymous_bytes": self.anonymous_bytes,
            "compressed_image_bytes": self.image_bytes,
        })
    }
}

pub fn measure(runs: u32) -> Result<Cost> {
    let mut shares = Vec::new();
    let mut anonymous_bytes = 0;
    for run in 1..=runs {
        eprintln!("waiter {run}/{runs}: holding {WAITERS} pods and watching them for {WINDOW:?}");
        Cluster::start()?.diagnosed(|cluster| {
            let pods = hold_pods(cluster)?;
            let usage = || pods.iter().map(|pod| cluster.container_usage(pod, WAITER)).collect::<Result<Vec<_>>>();
            let cpu = |usage: &[ContainerUsage]| usage.iter().map(|waiter| waiter.cpu).sum::<Duration>();
            let (before, began) = (usage()?, Instant::now());
            thread::sleep(WINDOW);
            let (after, window) = (usage()?, began.elapsed());
            shares.push((cpu(&after) - cpu(&before)).div_duration_f64(window) / WAITERS as f64);
            anonymous_bytes = after.iter().map(|waiter| waiter.anonymous_bytes).fold(anonymous_bytes, u64::max);
            Ok(())
        })?;
    }
    shares.sort_by(f64::total_cmp);
    let image_bytes = Dist::build()?.compressed_image_bytes as u64;
    Ok(Cost { percent_of_core: shares[shares.len() / 2] * 100.0, anonymous_bytes, image_bytes })
}

/// Pods with the waiter that the webhook gives, under a long hold that no controller is left to lift.
fn hold_pods(cluster: &Cluster) -> Result<Vec<Value>> {
    cluster.install_chart(&[])?;
    cluster.create_paced_namespace(NAMESPACE)?;
    let injected = cluster.dry_run(&Service::new("held", 1, Duration::ZERO, HOLD).pod(NAMESPACE))?;
    ensure!(injected["spec"]["initContainers"][0]["name"] == WAITER, "the webhook injected no waiter");
    cluster.uninstall_chart()?;

    let mut annotations = injected["metadata"]["annotations"].clone();
    let ticket = json!({"v": 1, "seq": 1000, "order": "hold", "holdMs": HOLD.as_secs() * 1000});
    annotations["rampmeter.dev/ticket"] = ticket.to_string().into();
    let copy = |index: usize| {
        let metadata = json!({"name": format!("held-{index}"), "namespace": NAMESPACE, "annotations": annotations});
        json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": injected["spec"]})
    };
    cluster.apply(&json!({"apiVersion": "v1", "kind": "List", "items": (0..WAITERS).map(copy).collect::<Value>()}))?;

    wait_for_value("every waiter to run", Duration::from_secs(120), || {
        let mut pods = cluster.pods(NAMESPACE)?;
        pods.retain(|pod| pod["status"]["initContainerStatuses"][0]["state"]["running"].is_object());
        Ok((pods.len() == WAITERS).then_some(pods))
    })
}
