//! The controller's reads of a real kubelet, and the rights that they are made with.

use std::fs;

use anyhow::{Context, Result, ensure};
use rampmeter_e2e::{Cluster, Dist, NODE_NAME, Options, Run, wait_for};
use serde_json::Value;

use crate::beside_others;
use crate::operator::{home, rampmeter, refusal};
use crate::tenant::{TIMEOUT, Tenant, is_ready, items};
use crate::{as_root, replicas};

const READER: &str = "rampmeter-kubelet-reader";
const AS_CONTROLLER: &str = "--as=system:serviceaccount:rampmeter:rampmeter";

/// How many of a replica's reads had this result.
fn reads(cluster: &Cluster, replica: &Value, result: &str) -> Result<u64> {
    let path = format!("--raw=/api/v1/namespaces/rampmeter/pods/{}:8080/proxy/metrics", replicas::name(replica));
    let series = format!("rampmeter_kubelet_reads_total{{result=\"{result}\"}} ");
    let metrics = cluster.kubectl(&["get", &path])?;
    Ok(metrics.lines().find_map(|line| line.strip_prefix(&series)).context("there is no such series")?.parse()?)
}

fn token_of(cluster: &Cluster, account: &str) -> Result<String> {
    Ok(home(cluster).kubectl(&["create", "token", account, AS_CONTROLLER])?.trim().to_owned())
}

fn until_doctor_says(cluster: &Cluster, level: &str, words: &str) -> Result<()> {
    wait_for(&format!("doctor to say {words:?}"), TIMEOUT, || {
        let report: Value = serde_json::from_str(&rampmeter(cluster, &["doctor", "-ojson"])?)?;
        let finding = items(&report["findings"]).iter().find(|finding| finding["check"] == "kubelets");
        let finding = finding.context("there is no such check")?;
        ensure!(finding["level"] == level && finding["message"].to_string().contains(words), "it says {finding}");
        Ok(true)
    })
}

/// A step for a test that has just had a start of some seconds, since a cluster of its own would slow the gate.
pub fn were_read_by_the_leader_with_a_token_that_can_do_nothing_else(cluster: &Cluster) -> Result<()> {
    let (leader, standby) = replicas::leader_and_standby(cluster)?;
    assert!(reads(cluster, &leader, "read")? >= 2, "the start was not followed");
    assert_eq!(reads(cluster, &standby, "read")?, 0);

    let token = token_of(cluster, READER)?;
    let status = |path, token| cluster.ask_kubelet(path, token).map(|(status, _)| status);
    assert_eq!(status("/metrics/resource", Some(&token))?, 200);
    assert_eq!(status("/metrics/resource", None)?, 401);
    for path in ["/pods", "/stats/summary", "/configz", "/logs/"] {
        assert_eq!(status(path, Some(&token))?, 403, "{path}");
    }
    for path in ["/api/v1/pods", &format!("/api/v1/nodes/{NODE_NAME}/proxy/pods")] {
        let message = refusal(cluster.kubectl(&["get", "--raw", path, "--token", &token]))?;
        assert!(message.contains("forbidden") && message.contains(READER), "{message}");
    }
    for account in ["rampmeter", "default"] {
        let message = refusal(token_of(cluster, account))?;
        assert!(message.contains("forbidden"), "{message}");
    }
    Ok(())
}

#[test]
#[ignore = "slow"]
fn verification_refuses_a_self_signed_kubelet_and_accepts_one_that_the_cluster_vouches_for() -> Result<()> {
    let test = |cluster: &Cluster| {
        cluster.install_chart(&[])?;
        until_doctor_says(cluster, "warning", "certificate fails verification")?;
        let (leader, _) = replicas::leader_and_standby(cluster)?;
        assert!(reads(cluster, &leader, "certificate")? > 0 && reads(cluster, &leader, "read")? == 0);

        cluster.upgrade_chart(&["kubelet.verifyCertificate=false"])?;
        until_doctor_says(cluster, "ok", "being read")?;
        cluster.upgrade_chart(&["kubelet.verifyCertificate=true"])?;
        until_doctor_says(cluster, "warning", "certificate fails verification")?;

        cluster.certify_kubelet()?;
        until_doctor_says(cluster, "ok", "being read")
    };
    as_root(|| Cluster::start_with(Options { self_signed_kubelets: true, ..Options::default() })?.diagnosed(test))
}

#[test]
#[ignore = "slow"]
fn with_reading_off_the_account_is_gone_and_pods_are_still_released() -> Result<()> {
    beside_others(|cluster| {
        cluster.install_chart(&["kubelet.read=false"])?;
        let objects =
            home(cluster).kubectl(&["get", "serviceaccounts,roles,clusterroles,clusterrolebindings", "-ojson"])?;
        assert!(!objects.contains(READER));
        until_doctor_says(cluster, "warning", "switched off")?;

        let shop = Tenant::paced(cluster, "shop")?;
        cluster.apply(&shop.light_pod("web"))?;
        shop.until("web", "to be Ready", is_ready)?;
        let (leader, _) = replicas::leader_and_standby(cluster)?;
        assert_eq!([reads(cluster, &leader, "read")?, reads(cluster, &leader, "noToken")?], [0, 0]);
        Ok(())
    })
}

#[test]
#[ignore = "slow"]
fn doctor_names_a_missing_right() -> Result<()> {
    beside_others(|cluster| {
        cluster.install_chart(&["replicas=1"])?;
        until_doctor_says(cluster, "ok", "being read")?;
        // A new leader has no token yet, and the kubelet remembers its verdicts on a token's holder.
        for (object, words) in [("clusterrolebinding", "refused the token"), ("serviceaccount", "gives no token")] {
            replicas::settle_at(cluster, 0)?;
            home(cluster).kubectl(&["delete", object, READER])?;
            replicas::settle_at(cluster, 1)?;
            until_doctor_says(cluster, "warning", words)?;
        }
        Ok(())
    })
}

#[test]
#[ignore = "slow"]
fn an_upgrade_that_reuses_values_from_before_the_kubelet_section_reads_kubelets() -> Result<()> {
    as_root(|| {
        Cluster::start_without_node()?.diagnosed(|cluster| {
            // Helm takes the defaults from the chart that is installed, so that one must lack the section.
            let (chart, old) = (Dist::build()?.chart, cluster.directory().join("rampmeter"));
            cluster.command("tar").arg("-xf").arg(&chart).arg("-C").arg(cluster.directory()).run()?;
            let values = fs::read_to_string(old.join("values.yaml"))?;
            let sections: Vec<_> = values.split("\n\n").filter(|section| !section.starts_with("kubelet:")).collect();
            ensure!(sections.join("\n\n") != values, "the chart has no such section");
            fs::write(old.join("values.yaml"), sections.join("\n\n"))?;
            fs::remove_file(old.join("templates/kubelet-reader.yaml"))?;

            let helm = |verb, chart, flag| {
                let common = ["--namespace=rampmeter", "--no-hooks", "--set=image.repository=rampmeter.test/any"];
                cluster.command("helm").args([verb, "rampmeter", flag]).arg(chart).args(common).run()
            };
            helm("install", &old, "--create-namespace")?;
            helm("upgrade", &chart, "--reuse-values")?;
            let deployment = home(cluster).kubectl(&["get", "deployment/rampmeter", "-ojson"])?;
            assert!(!deployment.to_lowercase().contains("kubelet"));
            wait_for("the right to a token", TIMEOUT, || token_of(cluster, READER).map(|_| true))
        })
    })
}
