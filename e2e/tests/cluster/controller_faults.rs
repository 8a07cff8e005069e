//! The controller dies, changes its leader, or has its node drained.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use jiff::Timestamp;
use rampmeter_e2e::{Cluster, Fleet, NODE_NAME, Service, Signal, wait_for};
use serde_json::{Value, json};

use crate::replicas::{self, name};
use crate::tenant::is_ready;
use crate::tenant::report;
use crate::wake::{FEW_RESTARTS, TIMEOUT, Wake, fragile, fragile_fleet, time};
use crate::{beside_others, on_cluster};

const TAKEOVER: Duration = Duration::from_secs(20);
/// Well under the 15 s in which a lease runs out, with room for the kubelet to deliver the signal.
const AT_ONCE: Duration = Duration::from_secs(5);
pub const OTHER_NODE: &str = "node-2";

#[test]
#[ignore = "slow"]
fn held_pods_pace_themselves_when_the_controller_is_killed_for_good() -> Result<()> {
    on_cluster(|cluster| {
        cluster.install_chart(&[])?;
        let wake = Wake::midway(cluster, &Fleet::morning())?;
        replicas::kill_for_good(cluster)?;

        let measurement = wake.finish(FEW_RESTARTS)?;
        assert!(measurement.over_floor() <= Some(2.2), "{measurement:?}");
        assert!(wake.count(|pod| report(pod)["went"] == "selfPaced")? >= 15, "the controller did most of the work");
        Ok(())
    })
}

/// The worst case: the controller dies before the pods have a node, so they have only the webhook's guess at a place.
#[test]
#[ignore = "slow"]
fn a_hundred_waiters_with_no_controller_do_not_stampede() -> Result<()> {
    on_cluster(|cluster| {
        cluster.install_chart(&[])?;
        cluster.kubectl(&["cordon", NODE_NAME])?;
        let services = vec![Service { cpu_request: "5m".into(), ..fragile("fragile", 100) }];
        let wake = Wake::begin(cluster, &Fleet { services })?;
        replicas::kill_for_good(cluster)?;
        cluster.kubectl(&["uncordon", NODE_NAME])?;

        let full = wake.until("every waiter to have run", |tally| tally.held + tally.gone == 100)?;
        let later = wake.until("a dozen more to go", |tally| tally.gone >= full.gone + 12)?;
        let end =
            wake.until("those to be Ready", |tally| tally.ready >= later.gone || tally.restarts > FEW_RESTARTS)?;
        let burst = wake.require_no_burst()?;
        println!("at first {full:?}; after {:.1?} {end:?}; the largest burst was {burst}", wake.elapsed());
        assert!(end.restarts <= FEW_RESTARTS && end.held >= 50);
        Ok(())
    })
}

#[test]
#[ignore = "slow"]
fn a_leader_that_stops_is_killed_or_freezes_is_followed_without_a_burst() -> Result<()> {
    on_cluster(|cluster| {
        cluster.install_chart(&[])?;
        let wake = Wake::midway(cluster, &fragile_fleet(24))?;

        let (leader, standby) = replicas::leader_and_standby(cluster)?;
        cluster.kubectl(&["delete", "pod", "--namespace=rampmeter", name(&leader), "--wait=false"])?;
        let after_stop = time_until_lease(cluster, |lease| Ok(lease["holderIdentity"] == name(&standby)))?;

        // The kubelet restarts it under the same name, so either replica may be the one to go on.
        let (leader, _) = replicas::leader_and_standby(cluster)?;
        cluster.signal_pod(&leader, Signal::KILL)?;
        // A renewal that was on its way carries an earlier time than this.
        let killed = Timestamp::now();
        let after_kill = time_until_lease(cluster, |lease| Ok(time(&lease["renewTime"])? > killed))?;
        wait_for("the killed replica to run again", TIMEOUT, || {
            Ok(replicas::all(cluster)?.iter().any(|pod| replicas::restarts(pod) == 1 && is_ready(pod)))
        })?;

        let (leader, standby) = replicas::leader_and_standby(cluster)?;
        cluster.signal_pod(&leader, Signal::STOP)?;
        let after_freeze = time_until_lease(cluster, |lease| Ok(lease["holderIdentity"] == name(&standby)))?;
        wake.require_held_herd()?;
        cluster.signal_pod(&leader, Signal::CONT)?;

        println!("led again {after_stop:.1?} after a stop, {after_kill:.1?} after a kill, {after_freeze:.1?} frozen");
        assert!(after_stop <= AT_ONCE && after_kill <= TAKEOVER && after_freeze <= TAKEOVER);
        wake.finish(0)?;
        assert_eq!(replicas::lease(cluster)?["holderIdentity"], name(&standby), "the thawed replica took the lease");
        Ok(())
    })
}

fn time_until_lease(cluster: &Cluster, condition: impl Fn(&Value) -> Result<bool>) -> Result<Duration> {
    let began = Instant::now();
    wait_for("the next leader", TIMEOUT, || condition(&replicas::lease(cluster)?))?;
    Ok(began.elapsed())
}

#[test]
#[ignore = "slow"]
fn the_disruption_budget_keeps_a_replica_only_while_there_is_another_node() -> Result<()> {
    beside_others(|cluster| {
        let drain = |timeout: &str| cluster.kubectl(&["drain", NODE_NAME, "--timeout", timeout]);
        cluster.install_chart(&[])?;
        wait_until_movable(cluster, "false")?;
        drain("60s").context("the only node could not be drained")?;
        cluster.kubectl(&["uncordon", NODE_NAME])?;
        replicas::both_ready(cluster)?;

        add_node_without_kubelet(cluster)?;
        wait_until_movable(cluster, "true")?;
        wait_for("the budget to count both replicas", TIMEOUT, || {
            Ok(cluster.get(&["pdb", "--namespace=rampmeter", "rampmeter"])?["status"]["currentHealthy"] == 2)
        })?;
        let refusal = drain("3s").err().context("both replicas were evicted at once")?.to_string();
        assert!(refusal.contains("disruption budget"), "{refusal}");
        assert_eq!(replicas::all(cluster)?.iter().filter(|pod| is_ready(pod)).count(), 1);

        cluster.kubectl(&["delete", "node", OTHER_NODE])?;
        drain("60s").map(drop).context("the last node could not be drained")
    })
}

fn wait_until_movable(cluster: &Cluster, value: &str) -> Result<()> {
    wait_for(&format!("both replicas to wear movable={value}"), TIMEOUT, || {
        let wears = |pod: &&Value| pod["metadata"]["labels"]["rampmeter.dev/movable"] == value;
        Ok(replicas::all(cluster)?.iter().filter(wears).count() == 2)
    })
}

/// It passes for Ready until the node controller misses its heartbeats, after about 50 s.
pub fn add_node_without_kubelet(cluster: &Cluster) -> Result<()> {
    let real = cluster.get(&["node", NODE_NAME])?;
    let mut labels = real["metadata"]["labels"].clone();
    labels["kubernetes.io/hostname"] = OTHER_NODE.into();
    let [capacity, allocatable, conditions] = ["capacity", "allocatable", "conditions"].map(|key| &real["status"][key]);
    let node = json!({
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": OTHER_NODE, "labels": labels},
        "status": {"capacity": capacity, "allocatable": allocatable, "conditions": conditions},
    });
    cluster.apply(&node).map(drop)
}
