//! Pods that are broken, have deadlines of their own, or lie. None may be harmed, or hold up the others for long.

use std::time::{Duration, Instant};

use anyhow::Result;
use rampmeter_e2e::{Dist, REGISTRY, Service, wait_for};
use serde_json::{Value, json};

use crate::beside_others;
use crate::replicas;
use crate::tenant::{
    AGES, STARTUP_CPU, TIMEOUT, Tenant, is_ready, is_running, is_waiting, light, report, ticket, time_held, waiter,
    waiter_state,
};
use crate::{on_cluster, operator};

/// A pod that still counted would hold the next for two minutes.
const PROMPTLY: Duration = Duration::from_secs(15);

/// Keeps the CPU busy from a pod that is Ready. No waiter then sees idle time, so only the controller can let one go.
fn start_other_work(tenant: Tenant) -> Result<()> {
    tenant.cluster.apply(&Service { tail_cpu: AGES, ..light("busy") }.pod("default"))?;
    Tenant { namespace: "default", ..tenant }.until("busy", "to be Ready", is_ready).map(drop)
}

/// Creates a pod, and returns how long the controller held it.
fn time_held_behind(shop: Tenant, ahead: &str) -> Result<Duration> {
    let name = format!("after-{ahead}");
    shop.cluster.apply(&shop.light_pod(&name))?;
    let pod = shop.until(&name, "to be Ready", is_ready)?;
    println!("{name}: {}", report(&pod));
    assert_eq!(report(&pod)["went"], "ticket");
    time_held(&pod)
}

#[test]
#[ignore = "slow"]
fn on_a_busy_node_the_queue_moves_past_pods_that_never_become_ready() -> Result<()> {
    on_cluster(|cluster| {
        cluster.install_chart(&[])?;
        let shop = Tenant::paced(cluster, "shop")?;
        start_other_work(shop)?;

        let [mut unmountable, mut unpullable, mut crashing] =
            ["unmountable", "unpullable", "crashing"].map(|name| shop.costly_pod(name));
        unmountable["spec"]["volumes"] = json!([{"name": "keys", "secret": {"secretName": "missing"}}]);
        unmountable["spec"]["containers"][0]["volumeMounts"] = json!([{"name": "keys", "mountPath": "/keys"}]);
        unpullable["spec"]["containers"][0]["image"] = format!("{REGISTRY}/missing:1").into();
        crashing["spec"]["containers"][0]["env"] = json!([{"name": "CPU_MS", "value": "not a number"}]);

        for (name, pod, sign) in [
            ("unmountable", unmountable, "FailedMount"),
            ("unpullable", unpullable, "Failed"),
            ("crashing", crashing, "BackOff"),
        ] {
            assert!(waiter(&cluster.apply(&pod)?).is_some());
            shop.until_event(sign, name)?;
            assert!(time_held_behind(shop, name)? < PROMPTLY);
        }
        // An app's bad image says nothing about ours.
        assert!(operator::home(cluster).events("InjectionStopped")?.is_empty());

        let mut unready = shop.costly_pod("unready");
        let app = &mut unready["spec"]["containers"][0];
        (app["startupProbe"], app["livenessProbe"]) = (Value::Null, Value::Null);
        app["readinessProbe"] = json!({"tcpSocket": {"port": 1}});
        cluster.apply(&unready)?;
        shop.until("unready", "to run", is_running)?;
        assert!(time_held_behind(shop, "unready")? < PROMPTLY);
        Ok(())
    })
}

#[test]
#[ignore = "slow"]
fn an_app_that_keeps_exiting_beside_a_container_that_stays_up_holds_nobody() -> Result<()> {
    on_cluster(|cluster| {
        cluster.install_chart(&[])?;
        let shop = Tenant::paced(cluster, "shop")?;
        start_other_work(shop)?;

        let mut exiting = shop.costly_pod("exiting");
        let mut app = exiting["spec"]["containers"][0].take();
        let second = json!({"name": "second", "image": app["image"]});
        app["env"] = json!([{"name": "EXIT_MS", "value": "4000"}, {"name": "PORT", "value": "8081"}]);
        app["startupProbe"]["httpGet"]["port"] = 1.into();
        exiting["spec"]["containers"] = json!([app, second]);
        cluster.apply(&exiting)?;
        shop.until("exiting", "to be in back-off after a restart", |pod| {
            let app = &pod["status"]["containerStatuses"][0];
            app["restartCount"].as_u64() > Some(1) && !is_running(pod)
        })?;

        let status: Value =
            serde_json::from_str(&operator::rampmeter(cluster, &["status", "-n", "shop", "-o", "json"])?)?;
        assert_eq!(status["nodes"][0]["starting"], 0, "{status}");
        assert!(time_held_behind(shop, "exiting")? < PROMPTLY);
        Ok(())
    })
}

/// A Job that ends at once, and fails for good if a pod of it does.
fn job(shop: Tenant, name: &str, mut spec: Value) -> Value {
    let app = json!({"name": "app", "image": format!("{}:{}", Dist::REPOSITORY, Dist::TAG), "args": ["--version"]});
    spec["backoffLimit"] = 0.into();
    spec["template"] = json!({"spec": {"restartPolicy": "Never", "containers": [app]}});
    json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": name, "namespace": shop.namespace}, "spec": spec})
}

fn until_complete(shop: Tenant, job: &str) -> Result<Value> {
    shop.kubectl(&["wait", "--for=condition=Complete", "--timeout=90s", "job", job])?;
    shop.pod(job)
}

#[test]
#[ignore = "slow"]
fn a_hold_runs_down_no_deadline_fails_no_job_and_delays_no_deletion() -> Result<()> {
    beside_others(|cluster| {
        cluster.install_chart(&[])?;
        let shop = Tenant::paced(cluster, "shop")?;
        shop.start_hog()?;

        let [mut hurried, mut doomed, late] = ["hurried", "doomed", "late"].map(|name| shop.light_pod(name));
        hurried["spec"]["activeDeadlineSeconds"] = 600.into();
        doomed["spec"]["terminationGracePeriodSeconds"] = 600.into();
        let any_failure = json!({"action": "FailJob", "onExitCodes": {"operator": "NotIn", "values": [0]}});
        shop.create_all(&[
            job(shop, "plain", json!({})),
            job(shop, "deadline", json!({"activeDeadlineSeconds": 600})),
            job(shop, "policy", json!({"podFailurePolicy": {"rules": [any_failure]}})),
            hurried,
            doomed,
            late,
        ])?;
        assert!(waiter(&shop.until("hurried", "to be Ready", is_ready)?).is_none());
        for name in ["deadline", "policy"] {
            assert!(waiter(&until_complete(shop, name)?).is_none(), "{name}");
        }

        shop.until_event("Held", "late")?;
        shop.kubectl(&["patch", "pod", "late", "--patch", r#"{"spec": {"activeDeadlineSeconds": 600}}"#])?;
        shop.until("late", "to be Ready once it has a deadline", is_ready)?;

        shop.until("doomed", "to be held", is_waiting)?;
        let began = Instant::now();
        shop.kubectl(&["delete", "pod", "doomed", "--timeout=90s"])?;
        println!("a held pod was gone after {:.1?}", began.elapsed());
        assert!(began.elapsed() < PROMPTLY);

        assert!(is_waiting(&shop.pod("plain")?));
        shop.kubectl(&["delete", "pod", "hog"])?;
        assert_eq!(waiter_state(&until_complete(shop, "plain")?)["terminated"]["exitCode"], 0);
        Ok(())
    })
}

#[test]
#[ignore = "slow"]
fn no_ticket_or_annotation_holds_a_pod_beyond_max_wait() -> Result<()> {
    const MAX_WAIT: Duration = Duration::from_secs(20);
    /// For the last ticket to reach the waiter.
    const SLACK: Duration = Duration::from_secs(5);
    let (most, most_places) = (u64::MAX, u32::MAX);
    let forged = json!({
        "v": 1, "seq": most, "order": "idle", "turn": most_places, "place": most_places, "holdMs": most, "maxWaitMs": most,
    });
    let tickets = [
        ("garbled", r#"{"v":1,"seq":"#.to_owned()),
        ("huge", "[".repeat(100_000)),
        ("newer", json!({"v": 2, "seq": 1, "order": "hold", "until": "eclipse"}).to_string()),
        ("forged", forged.to_string()),
    ];
    on_cluster(|cluster| {
        cluster.install_chart(&[&format!("maxWait={}s", MAX_WAIT.as_secs())])?;
        let (greedy, shop) = (Tenant::paced(cluster, "greedy")?, Tenant::paced(cluster, "shop")?);
        let mut hog = greedy.hog();
        hog["spec"]["containers"][0]["startupProbe"]["failureThreshold"] = i32::MAX.into();
        cluster.apply(&hog)?;
        greedy.until("hog", "to run", is_running)?;

        let mut absurd = shop.light_pod("absurd");
        absurd["metadata"]["annotations"] = json!({STARTUP_CPU: "99999999999999999999h"});
        let others = tickets.iter().map(|(name, _)| shop.light_pod(name));
        shop.create_all(&others.chain([absurd]).collect::<Vec<_>>())?;
        for (name, text) in &tickets {
            shop.until(name, "to be held", is_waiting)?;
            shop.set_ticket(name, text)?;
            shop.until(name, "to get a sound ticket", |pod| ticket(pod)["v"] == 1 && ticket(pod)["holdMs"] != most)?;
        }
        let complaint = shop.until_event("BadAnnotation", "absurd")?;
        assert!(complaint.contains("99999999999999999999h"), "{complaint}");

        wait_for("every pod to be Ready", TIMEOUT, || Ok(cluster.pods("shop")?.iter().all(is_ready)))?;
        for pod in cluster.pods("shop")? {
            let (name, held) = (&pod["metadata"]["name"], time_held(&pod)?);
            println!("{name}: {}", report(&pod));
            assert!(held > MAX_WAIT - SLACK && held < MAX_WAIT * 3 / 2 + SLACK, "{name} was held for {held:?}");
        }
        replicas::ensure_none_restarted(cluster)
    })
}
