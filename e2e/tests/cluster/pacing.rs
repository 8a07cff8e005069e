//! The main job: a fleet that would collapse starts in turn.

use std::time::Duration;

use anyhow::{Context, Result};
use rampmeter_e2e::{Fleet, Image, REGISTRY, Service, wait_for};
use serde_json::Value;

use crate::on_cluster;
use crate::tenant::{report, ticket};
use crate::wake::{NAMESPACE, TIMEOUT, Wake, fragile, fragile_fleet};

#[test]
fn a_fleet_wakes_without_a_restart_after_the_install_and_after_a_reboot_that_takes_the_controller_too() -> Result<()> {
    /// A short hold gets no Event, and the controller learns of a waiter some seconds late.
    const LONG_HOLD_MS: u64 = 8000;
    on_cluster(|cluster| {
        cluster.install_chart(&[])?;
        let wake = Wake::begin(cluster, &fragile_fleet(10))?;
        wake.finish(0)?;

        let events = cluster.get(&["events", "--namespace", NAMESPACE, "--field-selector=reason=Held"])?;
        let events = events["items"].as_array().context("no list of Events")?;
        let mut long_holds = 0;
        for pod in wake.pods()? {
            let (name, report) = (&pod["metadata"]["name"], report(&pod));
            assert!(report["went"] == "ticket" || report["went"] == "idle", "{name} reported {report}");
            if report["waitedMs"].as_u64().context("the report has no waiting time")? >= LONG_HOLD_MS {
                long_holds += 1;
                let event = events.iter().find(|event| event["involvedObject"]["uid"] == pod["metadata"]["uid"]);
                let message = event.and_then(|event| event["message"].as_str()).unwrap_or_default();
                assert!(message.starts_with("Held because"), "{name} reported {report}, and its Event is {event:?}");
            }
        }
        assert!(long_holds > 0, "no pod was held for long");

        wait_for("every release to be turned back into a hold", TIMEOUT, || {
            Ok(wake.count(|pod| ticket(pod)["reason"] != "started")? == 0)
        })?;
        wake.reboot(0).map(drop)
    })
}

#[test]
#[ignore = "slow"]
fn pacing_alone_prevents_the_restarts_of_a_fleet_that_keeps_its_own_probes() -> Result<()> {
    on_cluster(|cluster| {
        cluster.install_chart(&["longerProbes=off"])?;
        Wake::begin(cluster, &fragile_fleet(10))?.finish(0).map(drop)
    })
}

/// Shows that the other tests' "no restart" is rampmeter's doing.
#[test]
#[ignore = "slow"]
fn the_same_fleet_is_killed_by_its_probes_without_rampmeter() -> Result<()> {
    on_cluster(|cluster| {
        let fleet = fragile_fleet(10).deploy(cluster, NAMESPACE)?;
        let measurement = fleet.wake(Duration::from_secs(18), |_| {})?;
        assert!(measurement.restarts >= 5, "{measurement:?}");
        Ok(())
    })
}

/// The images share their layer, so every pull ends when the first does.
#[test]
#[ignore = "slow"]
fn replicas_wait_for_a_slow_pull_and_none_restarts_when_it_ends() -> Result<()> {
    /// Longer than a hold, on a node that looks idle throughout.
    const DOWNLOAD_TIME: Duration = Duration::from_secs(20);
    on_cluster(|cluster| {
        cluster.install_chart(&[])?;
        cluster.serve_image(Image::slow_starter_with_own_layer()?, DOWNLOAD_TIME)?;
        let pulled = |(name, replicas)| Service { image: format!("{REGISTRY}/{name}:1"), ..fragile(name, replicas) };
        let services = [("a", 6), ("b", 1), ("c", 1), ("d", 1), ("e", 1), ("f", 1)].map(pulled).into();
        let wake = Wake::begin(cluster, &Fleet { services })?;

        let first_ready = wake.until("the first pod to be Ready", |tally| tally.ready > 0).map(|_| wake.elapsed())?;
        assert!(first_ready > DOWNLOAD_TIME, "the pull was not slow: a pod was Ready after {first_ready:?}");
        wake.finish(0)?;
        // The first three of the six go at once, before the pull is seen to be slow.
        let waited = |pod: &Value| {
            let is_long = report(pod)["waitedMs"].as_u64() > Some(DOWNLOAD_TIME.as_millis() as u64 * 3 / 4);
            is_long && pod["metadata"]["labels"]["app"] == "a"
        };
        assert!(wake.count(waited)? >= 3, "the replicas of one image did not wait for its pull");
        Ok(())
    })
}
