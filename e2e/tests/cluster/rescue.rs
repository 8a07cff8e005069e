//! Ending a stampede that has begun, by command and by policy.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::{Result, ensure};
use rampmeter_e2e::{Fleet, NODE_NAME, Run, Service, Signal, policy, wait_for, wait_for_value};
use serde_json::{Value, json};

use crate::on_cluster;
use crate::operator::{binary, rampmeter, rampmeter_json, refusal};
use crate::tenant::{TIMEOUT, Tenant, is_ready, items, waiter};
use crate::wake::{self, NAMESPACE, Wake};

/// With longer probes, paced pods that restart together need no rescue.
const OWN_PROBES: &str = "longerProbes=off";

fn slow(name: &str, replicas: u32) -> Service {
    Service::new(name, replicas, Duration::from_secs(2), Duration::from_secs(6))
}

fn workload(tenant: Tenant, kind: &str, service: &Service) -> Value {
    let mut object = service.deployment();
    (object["kind"], object["metadata"]["namespace"]) = (kind.into(), tenant.namespace.into());
    object["spec"]["replicas"] = service.replicas.into();
    object
}

fn restarts(pod: &Value) -> u64 {
    pod["status"]["containerStatuses"][0]["restartCount"].as_u64().unwrap_or(0)
}

/// The UIDs of the pods whose names begin with one of `prefixes`.
fn uids(tenant: Tenant, prefixes: &[&str]) -> Result<BTreeSet<String>> {
    let is_meant = |name: &str| prefixes.iter().any(|prefix| name.starts_with(prefix));
    let pods = tenant.cluster.pods(tenant.namespace)?.into_iter();
    let pods = pods.filter(|pod| pod["metadata"]["name"].as_str().is_some_and(is_meant));
    Ok(pods.map(|pod| pod["metadata"]["uid"].to_string()).collect())
}

fn kill_every_app(tenant: Tenant) -> Result<()> {
    tenant.cluster.pods(tenant.namespace)?.iter().try_for_each(|pod| tenant.cluster.signal_pod(pod, Signal::KILL))
}

fn until_all_are_killed(tenant: Tenant, pods: usize) -> Result<()> {
    wait_for("every pod to be killed", TIMEOUT, || {
        Ok(tenant.cluster.pods(tenant.namespace)?.iter().filter(|pod| restarts(pod) > 0 && !is_ready(pod)).count()
            >= pods)
    })
}

#[test]
fn a_stampede_is_told_truthfully_ended_by_rescue_and_reported_afterwards() -> Result<()> {
    on_cluster(|cluster| {
        cluster.install_chart(&[])?;
        cluster.create_namespace("shop", &[])?;
        let shop = Tenant { cluster, namespace: "shop" };
        shop.deploy(&slow("web", 5))?;
        until_all_are_killed(shop, 5)?;

        let node = &rampmeter_json(cluster, &["status"])?["nodes"][0];
        assert_eq!(
            [&node["crashLooping"], &node["unpaced"], &node["clearsInSeconds"]],
            [&json!(5), &json!(5), &Value::Null]
        );
        let name = shop.pod("web")?["metadata"]["name"].as_str().unwrap_or_default().to_owned();
        let why = rampmeter_json(cluster, &["why", &name, "-n", "shop"])?;
        assert_eq!(
            (&why["trouble"]["endedBy"], &why["trouble"]["crowded"]),
            (&json!("startupProbe"), &json!(true)),
            "{why}"
        );

        let caught = uids(shop, &["web"])?;
        assert!(refusal(rampmeter(cluster, &["rescue", "--yes"]))?.contains("5 pods could not be rescued"));
        shop.kubectl(&["label", "namespace", "shop", "rampmeter.dev/pacing=enabled"])?;
        shop.until_injecting(true)?;
        assert!(rampmeter(cluster, &["rescue", "--dry-run"])?.contains("5 pods would be evicted"));
        cluster.command(&binary()?).arg("rescue").run_with_input(b"n\n")?;
        assert_eq!(uids(shop, &["web"])?, caught);

        let output = cluster.command(&binary()?).args(["rescue", "--node", NODE_NAME]).run_with_input(b"y\n")?;
        assert!(output.contains("5 of 5 replacements Ready, 0 restarts"), "{output}");
        assert!(cluster.pods("shop")?.iter().all(|pod| is_ready(pod) && waiter(pod).is_some()));

        shop.kubectl(&["scale", "deployment", "web", "--replicas=0"])?;
        wait_for("the report to outlast the pods", TIMEOUT, || {
            let report = rampmeter_json(cluster, &["report"])?;
            ensure!(report["readyPods"] == 5 && items(&report["unpaced"]).len() == 5, "{report:#}");
            Ok(cluster.pods("shop")?.is_empty() && report["restarts"].as_u64() >= Some(5))
        })
    })
}

/// One of each kind that a rescue must not evict.
fn untouchables(shop: Tenant) -> Vec<Value> {
    let (mut cache, mut broken) =
        (workload(shop, "Deployment", &slow("cache", 1)), workload(shop, "Deployment", &slow("broken", 1)));
    cache["spec"]["template"]["spec"]["volumes"] = json!([{"name": "data", "emptyDir": {}}]);
    broken["spec"]["template"]["spec"]["containers"][0]["env"] =
        json!([{"name": "WAIT_MS", "value": "9000"}, {"name": "EXIT_MS", "value": "500"}]);
    let mut job = json!({"spec": {"template": {"spec": slow("tick", 1).pod_spec()}}});
    job["spec"]["template"]["spec"]["restartPolicy"] = "OnFailure".into();
    let object = |version: &str, kind: &str, name: &str, spec: Value| json!({"apiVersion": version, "kind": kind, "metadata": {"namespace": shop.namespace, "name": name}, "spec": spec});
    vec![
        cache,
        broken,
        slow("bare", 1).pod(shop.namespace),
        workload(shop, "Deployment", &slow("guarded", 1)),
        object(
            "policy/v1",
            "PodDisruptionBudget",
            "strict",
            json!({"minAvailable": 1, "selector": {"matchLabels": {"app": "guarded"}}}),
        ),
        object("batch/v1", "CronJob", "tick", json!({"schedule": "0 0 1 1 *", "jobTemplate": job})),
    ]
}

#[test]
#[ignore = "slow"]
fn rescue_names_and_spares_each_pod_that_it_must_not_evict() -> Result<()> {
    on_cluster(|cluster| {
        cluster.install_chart(&[])?;
        cluster.create_namespace("shop", &[])?;
        let shop = Tenant { cluster, namespace: "shop" };
        shop.deploy(&Service::new("serving", 1, Duration::ZERO, TIMEOUT))?;
        shop.until("serving", "to be Ready", is_ready)?;
        shop.create_all(&[untouchables(shop), vec![workload(shop, "Deployment", &slow("web", 3))]].concat())?;
        shop.kubectl(&["create", "job", "tick-1", "--from=cronjob/tick"])?;
        until_all_are_killed(shop, 8)?;
        shop.kubectl(&["label", "namespace", "shop", "rampmeter.dev/pacing=enabled"])?;
        shop.until_injecting(true)?;

        let kept = ["serving", "cache", "broken", "bare", "guarded", "tick"];
        let before = uids(shop, &kept)?;
        let output = cluster.command(&binary()?).args(["rescue", "-n", "shop", "--yes"]).output()?;
        let output = String::from_utf8(output.stdout)?;
        println!("{output}");
        let causes = [
            "emptyDir",
            "exited by itself",
            "no owner",
            "budget strict",
            "AlwaysAllow",
            "its Job",
            "3 of 3 replacements Ready",
        ];
        assert!(causes.iter().all(|words| output.contains(words)));
        assert_eq!(uids(shop, &kept)?, before);
        Ok(())
    })
}

#[test]
#[ignore = "slow"]
fn rescue_copes_with_an_ordered_stateful_set_a_rolling_update_and_a_sidecar() -> Result<()> {
    on_cluster(|cluster| {
        cluster.install_chart(&[OWN_PROBES])?;
        let shop = Tenant::paced(cluster, "shop")?;
        let mut meshed = workload(shop, "Deployment", &Service::new("meshed", 2, Duration::ZERO, TIMEOUT));
        let mut proxy = slow("proxy", 1).pod_spec()["containers"][0].take();
        (proxy["name"], proxy["restartPolicy"]) = ("proxy".into(), "Always".into());
        proxy["env"] = json!([{"name": "CPU_MS", "value": "2000"}, {"name": "PORT", "value": "9090"}]);
        (proxy["startupProbe"]["httpGet"]["port"], proxy["livenessProbe"]) = (9090.into(), Value::Null);
        meshed["spec"]["template"]["spec"]["initContainers"] = json!([proxy]);
        shop.create_all(&[
            meshed,
            workload(shop, "StatefulSet", &slow("db", 3)),
            workload(shop, "Deployment", &slow("web", 3)),
        ])?;
        let until_all_are_ready = || {
            wait_for("all to be Ready", wake::TIMEOUT, || {
                let pods = cluster.pods("shop")?;
                Ok(pods.len() == 8 && pods.iter().all(is_ready))
            })
        };
        until_all_are_ready()?;

        kill_every_app(shop)?;
        shop.kubectl(&["rollout", "restart", "deployment/web"])?;
        wait_for("the stampede", TIMEOUT, || {
            Ok(rampmeter(cluster, &["rescue", "--dry-run"])?.contains("until db-0 is Ready"))
        })?;
        println!("{}", rampmeter(cluster, &["rescue", "--yes"])?);
        shop.kubectl(&["rollout", "status", "deployment/web", "--timeout=2m"])?;
        until_all_are_ready()
    })
}

#[test]
#[ignore = "slow"]
fn a_policy_rescues_only_with_the_right_to_evict_and_spares_stateful_sets() -> Result<()> {
    on_cluster(|cluster| {
        cluster.install_chart(&[OWN_PROBES])?;
        cluster.apply(&policy("rescue", json!({"rescue": true})))?;
        let may_evict = || {
            let question = [
                "auth",
                "can-i",
                "create",
                "pods",
                "--subresource=eviction",
                "--as=system:serviceaccount:rampmeter:rampmeter",
            ];
            cluster.kubectl(&question).is_ok()
        };
        wait_for("the policy to say what it lacks", TIMEOUT, || {
            Ok(cluster.get(&["startpolicy", "rescue"])?["status"].to_string().contains("rescue.enabled"))
        })?;
        assert!(!may_evict());
        cluster.upgrade_chart(&[OWN_PROBES, "rescue.enabled=true", "logFormat=json"])?;
        assert!(may_evict());

        let (wake, fleet) = (
            Wake::begin(cluster, &Fleet { services: vec![slow("web", 6)] })?,
            Tenant { cluster, namespace: NAMESPACE },
        );
        wake.finish(0)?;
        cluster.apply(&workload(fleet, "StatefulSet", &slow("db", 1)))?;
        fleet.until("db-0", "to be Ready", is_ready)?;
        let database = uids(fleet, &["db"])?;
        kill_every_app(fleet)?;
        fleet.until_event("Rescued", "web")?;
        let pods = wait_for_value("all to be Ready again", wake::TIMEOUT, || {
            Ok(Some(cluster.pods(NAMESPACE)?).filter(|pods| pods.len() == 7 && pods.iter().all(is_ready)))
        })?;
        assert_eq!(pods.iter().filter(|pod| restarts(pod) == 0).count(), fleet.events("Rescued")?.len());
        assert_eq!(uids(fleet, &["db"])?, database);

        let log =
            cluster.kubectl(&["logs", "-n", "rampmeter", "-l", "app.kubernetes.io/name=rampmeter", "--tail=-1"])?;
        assert!(
            log.contains("Evicted") && log.lines().all(|line| serde_json::from_str::<Value>(line).is_ok()),
            "{log}"
        );
        Ok(())
    })
}
