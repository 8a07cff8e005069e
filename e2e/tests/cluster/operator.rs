//! The installation as its operator handles it: its replicas, its Events and the command line.

use anyhow::{Context, Result, ensure};
use rampmeter_e2e::{Cluster, Dist, Run, wait_for};
use serde_json::Value;

use crate::tenant::{TIMEOUT, Tenant, is_ready};

/// The namespace that rampmeter is installed in.
pub fn home(cluster: &Cluster) -> Tenant<'_> {
    Tenant { cluster, namespace: "rampmeter" }
}

pub fn replicas(cluster: &Cluster) -> Result<Vec<Value>> {
    let mut pods = cluster.pods("rampmeter")?;
    pods.retain(|pod| pod["metadata"]["labels"]["app.kubernetes.io/name"] == "rampmeter");
    Ok(pods)
}

/// Returns once exactly `count` replicas exist, all of them Ready.
pub fn scale(cluster: &Cluster, count: usize) -> Result<()> {
    home(cluster).kubectl(&["scale", "deployment/rampmeter", &format!("--replicas={count}")])?;
    wait_for(&format!("{count} replicas"), TIMEOUT, || {
        let replicas = replicas(cluster)?;
        Ok(replicas.len() == count && replicas.iter().all(is_ready))
    })
}

pub fn ensure_no_replica_restarted(cluster: &Cluster) -> Result<()> {
    let replicas = replicas(cluster)?;
    let restarts: Vec<_> = replicas.iter().map(|pod| &pod["status"]["containerStatuses"][0]["restartCount"]).collect();
    ensure!(restarts == [0, 0], "the replicas' restarts: {restarts:?}");
    Ok(())
}

/// Runs the released binary against the cluster, and returns what it printed.
pub fn rampmeter(cluster: &Cluster, arguments: &[&str]) -> Result<String> {
    let binary = Dist::build()?.binary;
    cluster.command(binary.to_str().context("the binary's path is not UTF-8")?).args(arguments).run()
}

/// The error of something that has to fail.
pub fn refusal<T>(outcome: Result<T>) -> Result<String> {
    Ok(format!("{:#}", outcome.err().context("it succeeded, and should have been refused")?))
}
