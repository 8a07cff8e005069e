//! A stampede that has begun, and how long it takes to end it: by command, by hand and by policy.

use std::collections::BTreeSet;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;
use jiff::Timestamp;
use rampmeter_e2e::{Cluster, Dist, Fleet, Run, wait_for, wait_for_value};
use serde_json::{Value, json};

use super::timeline;
use super::wake::LONG_PATIENCE;

const NAMESPACE: &str = "fleet";
const LOOPS_FOR: Duration = Duration::from_secs(60);
const LIMIT: Duration = Duration::from_secs(400);

fn app(pod: &Value) -> &Value {
    &pod["status"]["containerStatuses"][0]
}

fn uid(pod: &Value) -> String {
    pod["metadata"]["uid"].to_string()
}

/// Waits until all are Ready. `caught` are the pods that there were when the rescue `began`.
fn figures(cluster: &Cluster, began: Instant, caught: &[Value]) -> Result<Value> {
    let (fleet, caught) = (Fleet::morning(), caught.iter().map(uid).collect::<BTreeSet<_>>());
    let pods = wait_for_value("all to be Ready", LIMIT, || {
        let is_settled =
            |pods: &Vec<Value>| pods.len() == fleet.pods() && pods.iter().all(|pod| app(pod)["ready"] == true);
        Ok(Some(cluster.pods(NAMESPACE)?).filter(is_settled))
    })?;
    let over_floor = (began.elapsed().div_duration_f64(fleet.floor()) * 100.0).round() / 100.0;
    eprintln!("{}", timeline::pods(&pods, Timestamp::now() - began.elapsed()));
    let new: Vec<_> = pods.iter().filter(|pod| !caught.contains(&uid(pod))).collect();
    let restarts: u64 = new.iter().filter_map(|pod| app(pod)["restartCount"].as_u64()).sum();
    let figures = json!({"over_floor": over_floor, "replaced": new.len(), "restarts_of_replacements": restarts});
    eprintln!("{figures}");
    Ok(figures)
}

fn by_command(cluster: &Cluster) -> Result<Value> {
    Fleet::morning().deploy(cluster, NAMESPACE)?.scale_up()?;
    thread::sleep(LOOPS_FOR);
    let installing = Instant::now();
    cluster.install_chart(&[])?;
    let (caught, began) = (cluster.pods(NAMESPACE)?, Instant::now());
    eprintln!("{}", cluster.command(&Dist::build()?.binary.to_string_lossy()).args(["rescue", "--yes"]).run()?);
    let mut figures = figures(cluster, began, &caught)?;
    figures["install_seconds"] = (began - installing).as_secs().into();
    Ok(figures)
}

/// What an operator can do without rampmeter: scale to zero with longer probes, and scale up again.
fn by_hand(cluster: &Cluster) -> Result<Value> {
    let fleet = Fleet::morning().deploy(cluster, NAMESPACE)?;
    fleet.scale_up()?;
    thread::sleep(LOOPS_FOR);
    let (caught, began) = (cluster.pods(NAMESPACE)?, Instant::now());
    for service in Fleet::morning().with_patience(LONG_PATIENCE).services {
        let mut deployment = service.deployment();
        deployment["metadata"]["namespace"] = NAMESPACE.into();
        cluster.apply(&deployment)?;
    }
    fleet.scale_up()?;
    figures(cluster, began, &caught)
}

/// With longer probes the crowd kills nobody, and there is nothing to rescue. `bench crash` measures that.
fn by_policy(cluster: &Cluster) -> Result<Value> {
    cluster.install_chart(&["rescue.enabled=true", "longerProbes=off"])?;
    cluster.put_in_force("rescue", json!({"rescue": true}))?;
    let fleet = Fleet::morning().deploy(cluster, NAMESPACE)?;
    fleet.wake(LIMIT, |_| {})?;
    let (caught, began) = (cluster.pods(NAMESPACE)?, fleet.kill_apps()?);
    wait_for("the kills to show", LIMIT, || Ok(cluster.pods(NAMESPACE)?.iter().any(|pod| app(pod)["ready"] != true)))?;
    figures(cluster, began, &caught)
}

pub fn measure(runs: u32) -> Result<Value> {
    let all_runs = |run: fn(&Cluster) -> Result<Value>| {
        (0..runs).map(|_| Cluster::start()?.diagnosed(run)).collect::<Result<Value>>()
    };
    Ok(json!({
        "by_policy": all_runs(by_policy)?,
        "by_command": all_runs(by_command)?,
        "by_hand": all_runs(by_hand)?,
    }))
}
