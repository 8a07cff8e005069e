//! The peak memory of a replica that starts in a cluster of running pods, at two sizes and so at any.

mod objects;

use std::ops::Range;
use std::time::Duration;

use anyhow::{Context, Result};
use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::api::core::v1::{Node, Pod};
use kube::api::{Patch, PatchParams, PostParams};
use kube::{Api, Client};
use rampmeter_api::crd::profile::StartProfile;
use rampmeter_e2e::{Cluster, Options, wait_for, wait_for_value};
use serde_json::{Value, from_value, json};

use self::objects::{PODS_A_NODE, PODS_A_WORKLOAD};
use super::simulated;
use crate::table::mebibytes;

const SIZES: [usize; 2] = [2000, 20_000];
const LARGEST_CLUSTER: usize = 150_000;
const NAMESPACE: &str = "memory";
const WRITES_AT_ONCE: usize = 8;
const TIMEOUT: Duration = Duration::from_secs(600);

/// Returns the size of its JSON.
async fn add_pod(client: Client, number: usize) -> Result<usize> {
    let create = PostParams::default();
    if number.is_multiple_of(PODS_A_NODE) {
        Api::<Node>::all(client.clone()).create(&create, &from_value(objects::node(number))?).await?;
    }
    if number.is_multiple_of(PODS_A_WORKLOAD) {
        let profiles = Api::<StartProfile>::namespaced(client.clone(), NAMESPACE);
        profiles.create(&create, &from_value(objects::profile(number))?).await?;
    }
    let pods = Api::<Pod>::namespaced(client, NAMESPACE);
    let name = pods.create(&create, &from_value(objects::pod(number))?).await?.metadata.name.context("no name")?;
    let stored = pods.patch_status(&name, &PatchParams::default(), &Patch::Merge(objects::status())).await?;
    Ok(serde_json::to_vec(&stored)?.len())
}

fn add_pods(cluster: &Cluster, numbers: Range<usize>) -> Result<usize> {
    simulated::run(cluster, move |client| {
        let sizes = stream::iter(numbers).map(move |number| add_pod(client.clone(), number));
        sizes.buffer_unordered(WRITES_AT_ONCE).try_fold(0, async |_, size| Ok(size))
    })
}

/// In MiB, once it leads and has looked at every node: the peak with its code, and what is then its own.
fn peak_of_a_new_replica(cluster: &Cluster) -> Result<[f64; 2]> {
    cluster.scale_replicas(1)?;
    let replica = wait_for_value("a replica to lead", TIMEOUT, || {
        let pod = cluster.pods("rampmeter")?.pop().context("there is no replica")?;
        let name = pod["metadata"]["name"].as_str().unwrap_or_default();
        let metrics = format!("--raw=/api/v1/namespaces/rampmeter/pods/{name}:8080/proxy/metrics");
        Ok(cluster.kubectl(&["get", &metrics])?.contains("\nrampmeter_leader 1").then_some(pod))
    })?;
    let own = cluster.container_usage(&replica, "controller")?.anonymous_bytes;
    let peak = [cluster.peak_resident_bytes(&replica)?, own].map(mebibytes);
    cluster.scale_replicas(0)?;
    wait_for("the replica to be gone", TIMEOUT, || Ok(cluster.pods("rampmeter")?.is_empty()))?;
    Ok(peak)
}

pub fn measure() -> Result<Value> {
    // The pods' owners don't exist, and nothing renews the nodes' leases.
    let flags = ["--controllers=*,-garbagecollector", "--node-monitor-grace-period=6h"];
    let options = Options { controller_manager_flags: flags.map(String::from).into(), ..Options::default() };
    Cluster::start_with(options)?.diagnosed(|cluster| {
        cluster.install_chart(&["replicas=0"])?;
        cluster.create_namespace(NAMESPACE, &[])?;
        let (mut peaks, mut pod_bytes) = (Vec::new(), 0);
        for (from, size) in [0].into_iter().chain(SIZES).zip(SIZES) {
            pod_bytes = add_pods(cluster, from..size)?;
            peaks.push(peak_of_a_new_replica(cluster)?);
            eprintln!("{size} pods: {peaks:.1?} MiB");
        }
        let (peaks, own): (Vec<_>, Vec<_>) = peaks.into_iter().map(<(f64, f64)>::from).unzip();
        let for_each_pod = (peaks[1] - peaks[0]) / (SIZES[1] - SIZES[0]) as f64;
        Ok(json!({
            "pod_bytes": pod_bytes,
            "pods": SIZES,
            "peak_mib": peaks,
            "anonymous_mib": own,
            "mib_per_1000_pods": (for_each_pod * 100_000.0).round() / 100.0,
            "mib_at_150000_pods": (peaks[1] + for_each_pod * (LARGEST_CLUSTER - SIZES[1]) as f64).round(),
        }))
    })
}
