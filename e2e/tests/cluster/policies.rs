//! StartPolicies on a real node, judged by when the kubelet says that apps began and turned Ready.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use rampmeter_e2e::{Cluster, Fleet, Probes, Service, Signal};
use serde_json::{Value, json};

use crate::tenant::{AGES, Tenant, is_ready, items, light, report, ticket};
use crate::wake::{NAMESPACE, Wake, time};
use crate::{on_cluster, replicas};

/// In the kubelet's whole seconds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Span {
    began: i64,
    ready: i64,
}

fn span(pod: &Value) -> Result<Span> {
    let ready = items(&pod["status"]["conditions"]).iter().find(|condition| condition["type"] == "Ready");
    Ok(Span {
        began: time(&pod["status"]["containerStatuses"][0]["state"]["running"]["startedAt"])?.as_second(),
        ready: time(&ready.context("it has no Ready condition")?["lastTransitionTime"])?.as_second(),
    })
}

/// Waits until all are Ready, with no restart.
fn spans(wake: &Wake) -> Result<Vec<Span>> {
    let tally = wake.until("all to be Ready", |tally| tally.ready == tally.pods)?;
    ensure!(tally.restarts == 0, "{tally:?}");
    let mut spans = wake.pods()?.iter().map(span).collect::<Result<Vec<_>>>()?;
    spans.sort();
    Ok(spans)
}

/// `meanwhile` runs when half of the twelve pods have gone.
fn keeps_three_in_ten_seconds(level: &str, within: i64, meanwhile: impl Fn(&Cluster) -> Result<()>) -> Result<()> {
    on_cluster(|cluster| {
        cluster.install_chart(&[])?;
        cluster.put_in_force("rate", json!({level: {"rate": {"pods": 3, "per": "10s"}}}))?;
        let quick = Service::new("quick", 12, Duration::from_millis(20), Duration::from_secs(30));
        let wake = Wake::begin(cluster, &Fleet { services: vec![quick] })?;
        wake.until("half to have gone", |tally| tally.gone >= 6)?;
        meanwhile(cluster)?;

        let spans = spans(&wake)?;
        let began: Vec<_> = spans.iter().map(|span| span.began - spans[0].began).collect();
        let last_ready = spans.iter().map(|span| span.ready - spans[0].began).max().unwrap_or_default();
        println!("{level}.rate: starts at {began:?}, all Ready at {last_ready}");
        ensure!(began.windows(4).all(|four| four[3] - four[0] > 9), "four began within 9 s: {began:?}");
        ensure!(last_ready <= within, "the last was Ready {last_ready} s after the first began: {began:?}");
        Ok(())
    })
}

fn replace_the_controller(cluster: &Cluster) -> Result<()> {
    for pod in replicas::both_ready(cluster)? {
        cluster.signal_pod(&pod, Signal::STOP)?;
    }
    let replicas = "--selector=app.kubernetes.io/name=rampmeter";
    cluster.kubectl(&["delete", "pods", "--namespace=rampmeter", replicas, "--grace-period=0", "--force"]).map(drop)
}

#[test]
#[ignore = "slow"]
fn a_rate_for_each_node_is_a_sliding_window() -> Result<()> {
    keeps_three_in_ten_seconds("perNode", 45, |_| Ok(()))
}

#[test]
#[ignore = "slow"]
fn a_rate_for_the_cluster_is_a_sliding_window() -> Result<()> {
    keeps_three_in_ten_seconds("cluster", 45, |_| Ok(()))
}

#[test]
#[ignore = "slow"]
fn a_rate_holds_while_the_controller_is_killed_and_replaced() -> Result<()> {
    ["perNode", "cluster"].iter().try_for_each(|level| keeps_three_in_ten_seconds(level, 70, replace_the_controller))
}

#[test]
#[ignore = "slow"]
fn one_starts_at_a_time_and_backends_wait_for_a_database_that_comes_late() -> Result<()> {
    on_cluster(|cluster| {
        cluster.install_chart(&[])?;
        let selector = |app: &str| json!({"matchLabels": {"app": app}});
        cluster.put_in_force("one", json!({"perNode": {"maxStarting": 1}}))?;
        let after = json!({"podSelector": selector("backend"), "after": [{"podSelector": selector("database")}]});
        cluster.put_in_force("after", after)?;

        let backend = Service::new("backend", 3, Duration::from_secs(1), AGES);
        let wake = Wake::begin(cluster, &Fleet { services: vec![backend] })?;
        wake.until("the backends to be held", |tally| tally.held == 3)?;
        let tenant = Tenant { cluster, namespace: NAMESPACE };
        tenant.deploy(&Service::new("database", 1, Duration::from_secs(3), AGES))?;
        let database = span(&tenant.until("database", "to be Ready", is_ready)?)?;

        let spans = spans(&wake)?;
        assert_eq!((spans.len(), spans[0]), (4, database));
        assert!(spans.windows(2).all(|pair| pair[0].ready <= pair[1].began), "two started together: {spans:?}");
        Ok(())
    })
}

#[test]
#[ignore = "slow"]
fn min_patience_saves_a_pod_that_needs_twice_what_its_liveness_probe_allows() -> Result<()> {
    on_cluster(|cluster| {
        cluster.install_chart(&["longerProbes=off"])?;
        let tenant = Tenant::paced(cluster, NAMESPACE)?;
        let slow = Service::new("slow", 1, Duration::from_secs(8), Duration::from_secs(4));
        let slow = Service { probes: Probes::LivenessOnly, ..slow };
        let unedited = cluster.dry_run(&slow.pod(NAMESPACE))?["spec"]["containers"][0].take();
        assert_eq!(unedited["livenessProbe"]["initialDelaySeconds"], 1);

        cluster.put_in_force("patient", json!({"minPatience": "2m"}))?;
        tenant.deploy(&slow)?;
        let pod = tenant.until("slow", "to be Ready", is_ready)?;
        assert_eq!(pod["status"]["containerStatuses"][0]["restartCount"], 0);
        let app = &pod["spec"]["containers"][0];
        assert_eq!((&app["livenessProbe"]["initialDelaySeconds"], &app["startupProbe"]), (&json!(118), &Value::Null));
        Ok(())
    })
}

#[test]
#[ignore = "slow"]
fn backends_wait_for_their_database_after_a_reboot_too() -> Result<()> {
    on_cluster(|cluster| {
        cluster.install_chart(&[])?;
        let selector = |app: &str| json!({"matchLabels": {"app": app}});
        let after = json!({"podSelector": selector("backend"), "after": [{"podSelector": selector("database")}]});
        cluster.put_in_force("after", after)?;
        let database = Service::new("database", 1, Duration::from_secs(4), AGES);
        let wake =
            Wake::begin(cluster, &Fleet { services: vec![Service { replicas: 3, ..light("backend") }, database] })?;
        spans(&wake)?;
        rampmeter_e2e::wait_for("every release to be turned back into a hold", crate::wake::TIMEOUT, || {
            Ok(wake.count(|pod| ticket(pod)["reason"] != "started")? == 0)
        })?;

        wake.reboot(0)?;
        let database = span(&Tenant { cluster, namespace: NAMESPACE }.pod("database")?)?;
        for pod in wake.pods()?.iter().filter(|pod| pod["metadata"]["labels"]["app"] == "backend") {
            assert!(span(pod)?.began >= database.ready, "{:?} {database:?} {}", span(pod), report(pod));
        }
        Ok(())
    })
}
