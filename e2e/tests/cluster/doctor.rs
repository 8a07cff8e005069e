//! `rampmeter doctor` on clusters that are healthy, broken and stampeding.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use rampmeter_e2e::{Cluster, Dist, NODE_NAME, Run, Service, wait_for, wait_for_value};
use serde_json::{Value, json};

use crate::guards::demand;
use crate::operator::{as_user, binary, rampmeter, refusal};
use crate::probes::LONGER_PROBES;
use crate::tenant::{STARTUP_CPU, TIMEOUT, Tenant, is_ready, items, waiter};
use crate::{beside_others, on_cluster, replicas};

#[derive(Debug)]
struct Report(Value);

impl Report {
    /// Also makes sure that the exit status and the remedies go with the findings.
    fn of(cluster: &Cluster, arguments: &[&str]) -> Result<Self> {
        let binary = Dist::build()?.binary;
        let mut doctor = cluster.command(binary.to_str().context("the binary's path is not UTF-8")?);
        let output = doctor.args(["doctor", "-o", "json"]).args(arguments).output()?;
        let report = Self(serde_json::from_slice(&output.stdout).with_context(|| format!("{output:?}"))?);
        assert_eq!(output.status.code(), Some(i32::from(!report.checks("fault").is_empty())), "{report:?}");
        assert!(report.at("fault").chain(report.at("warning")).all(|finding| finding["remedy"].is_string()));
        Ok(report)
    }

    fn at(&self, level: &str) -> impl Iterator<Item = &Value> {
        items(&self.0["findings"]).iter().filter(move |finding| finding["level"] == level)
    }

    fn checks(&self, level: &str) -> Vec<&str> {
        self.at(level).filter_map(|finding| finding["check"].as_str()).collect()
    }

    fn fault(&self, check: &str) -> Result<Value> {
        let found = self.at("fault").find(|finding| finding["check"] == check);
        found.cloned().with_context(|| format!("no fault of {check} in {}", self.0))
    }

    fn assert_finds(&self, faults: &[&str], warnings: &[&str]) {
        assert_eq!((&self.checks("fault")[..], &self.checks("warning")[..]), (faults, warnings), "{:#}", self.0);
    }
}

#[test]
fn doctor_passes_a_healthy_cluster_and_names_each_fault_of_a_broken_one() -> Result<()> {
    beside_others(|cluster| {
        Report::of(cluster, &[])?.assert_finds(&["installation"], &["namespaces"]);
        cluster.install_chart(&[])?;
        Report::of(cluster, &[])?.assert_finds(&[], &["namespaces"]);

        let (shop, bank) = (Tenant::paced(cluster, "shop")?, Tenant::paced(cluster, "bank")?);
        shop.kubectl(&["label", "namespace", "shop", "pod-security.kubernetes.io/enforce=restricted"])?;
        shop.kubectl(&["create", "quota", "cpu", "--hard=limits.cpu=1"])?;
        wait_for("every check to pass", TIMEOUT, || {
            let report = Report::of(cluster, &["-A"])?;
            ensure!(report.checks("ok").len() == items(&report.0["findings"]).len(), "{:#}", report.0);
            Ok(true)
        })?;
        assert!(!rampmeter(cluster, &["doctor"])?.contains('\u{1b}'), "a pipe gets no colour");
        assert!(refusal(rampmeter(cluster, &["doctor", "-n", "typo"]))?.contains("there is no namespace"));

        a_tenants_faults_stay_in_its_namespace(bank)?;
        what_may_not_be_read_or_tried_is_skipped(cluster)?;

        rampmeter(cluster, &["pause"])?;
        Report::of(cluster, &["-n", "shop"])?.assert_finds(&[], &["installation"]);
        rampmeter(cluster, &["resume"])?;

        replicas::settle_at(cluster, 0)?;
        let garble = json!([{"op": "replace", "path": "/webhooks/0/clientConfig/caBundle", "value": "AAAA"}]);
        cluster.kubectl(&[
            "patch",
            "mutatingwebhookconfiguration/rampmeter",
            "--type=json",
            "-p",
            &garble.to_string(),
        ])?;
        let faults = ["replicas", "leader", "certificate", "webhook", "admission"];
        Report::of(cluster, &["-n", "shop"])?.assert_finds(&faults, &["night"]);
        Ok(())
    })
}

fn a_tenants_faults_stay_in_its_namespace(bank: Tenant) -> Result<()> {
    let service = Service::new("ledger", 0, Duration::ZERO, Duration::from_secs(15));
    let mut asleep = Service { cpu_limit: Some("200m".into()), ..service }.deployment();
    asleep["metadata"]["namespace"] = bank.namespace.into();
    asleep["spec"]["template"]["metadata"]["annotations"] = json!({STARTUP_CPU: "20s"});
    bank.cluster.apply(&asleep)?;
    let known_images =
        "(object.spec.containers + object.spec.?initContainers.orValue([])).all(c, c.image.contains('slow'))";
    demand(bank, known_images, "unknown image")?;

    let report = Report::of(bank.cluster, &[])?;
    report.assert_finds(&["admission", "costs"], &[]);
    assert!(report.fault("admission")?["message"].to_string().contains("unknown image"));
    assert_eq!(report.fault("costs")?["object"], json!({"namespace": "bank", "kind": "Deployment", "name": "ledger"}));
    assert!(bank.cluster.pods(bank.namespace)?.is_empty(), "a dry run left a pod behind");
    Report::of(bank.cluster, &["-n", "shop"])?.assert_finds(&[], &[]);
    Ok(())
}

fn what_may_not_be_read_or_tried_is_skipped(cluster: &Cluster) -> Result<()> {
    let stranger = Report::of(cluster, &[&as_user(cluster, "stranger", "default")?])?;
    assert_eq!(stranger.checks("skipped").len(), items(&stranger.0["findings"]).len(), "{stranger:?}");

    let rules = json!([{"apiGroups": ["*"], "resources": ["*"], "verbs": ["get", "list"]}]);
    let (version, metadata) = ("rbac.authorization.k8s.io/v1", json!({"name": "reader"}));
    cluster.apply(&json!({"apiVersion": version, "kind": "ClusterRole", "metadata": metadata, "rules": rules}))?;
    cluster.kubectl(&["create", "clusterrolebinding", "reader", "--clusterrole=reader", "--user=reader"])?;
    wait_for("the role to be in force", TIMEOUT, || cluster.kubectl(&["get", "nodes", "--as=reader"]).map(|_| true))?;
    let reader = Report::of(cluster, &[&as_user(cluster, "reader", "default")?])?;
    reader.assert_finds(&["costs"], &[]);
    assert_eq!(reader.checks("skipped"), ["webhook", "admission", "deadlines"]);
    Ok(())
}

#[test]
#[ignore = "slow"]
fn doctors_commands_end_a_stampede_and_a_start_that_fails_alone_is_told_from_one() -> Result<()> {
    on_cluster(|cluster| {
        cluster.install_chart(&[])?;
        let until_fault = |check: &str| {
            wait_for_value(&format!("a fault of {check}"), TIMEOUT, || Report::of(cluster, &[])?.fault(check).map(Some))
        };
        cluster.create_namespace("shop", &[])?;
        let shop = Tenant { cluster, namespace: "shop" };
        let herd = Service::new("web", 6, Duration::from_secs(3), Duration::from_secs(9));
        shop.deploy(&herd)?;
        let stampede = until_fault("stampede")?;
        assert_eq!(stampede["object"]["name"], NODE_NAME);
        let commands: Vec<_> = items(&stampede["commands"]).iter().filter_map(Value::as_str).collect();
        let script = format!("rampmeter() {{ echo y | '{}' \"$@\"; }}; {}", binary()?, commands.join(" && "));
        cluster.command("sh").args(["-c", &script]).run()?;
        wait_for("the herd to come back paced", TIMEOUT, || {
            let pods = cluster.pods("shop")?;
            Ok(pods.iter().all(is_ready) && pods.iter().any(|pod| waiter(pod).is_some()))
        })?;
        Report::of(cluster, &[])?.assert_finds(&[], &[]);

        let mut hopeless = Service::new("hopeless", 1, Duration::from_secs(60), Duration::from_secs(4)).deployment();
        (hopeless["metadata"]["namespace"], hopeless["spec"]["replicas"]) = ("shop".into(), 1.into());
        hopeless["spec"]["template"]["metadata"]["annotations"] = json!({LONGER_PROBES: "off"});
        cluster.apply(&hopeless)?;
        assert_eq!(
            until_fault("probes")?["object"],
            json!({"namespace": "shop", "kind": "Deployment", "name": "hopeless"})
        );
        Report::of(cluster, &[])?.assert_finds(&["probes"], &[]);
        Ok(())
    })
}
