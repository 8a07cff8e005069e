//! Upgrades from earlier releases, and a rollback, while pods are held.

use std::fs;
use std::time::Duration;

use anyhow::Result;
use rampmeter_e2e::{Cluster, Dist, Run, Service, wait_for, wait_for_value};
use serde_json::{Value, json};

use crate::lifecycle::image;
use crate::operator::rampmeter_json;
use crate::tenant::{Tenant, is_ready, is_waiting, items, report, ticket, waiter};
use crate::wake::{NAMESPACE, TIMEOUT, Wake, fragile_fleet};
use crate::{on_cluster, replicas};

/// The commit that first stored tickets, policies and profiles.
const FIRST_RELEASE: &str = "890da81";
/// The commit that first stored StartLogs and the InjectionPermit.
const LAST_RELEASE: &str = "d2b22f1";

fn deploy(cluster: &Cluster, dist: &Dist, tag: &str, flags: &[&str]) -> Result<()> {
    let mut helm = cluster.command("helm");
    helm.args(["upgrade", "--install", "rampmeter", "--namespace=rampmeter", "--create-namespace", "--wait"]);
    helm.arg(&dist.chart).arg(format!("--set=image.tag={tag}")).args(flags).run().map(drop)
}

/// The specs of the policies, and of the profiles of `shop`.
fn stored(cluster: &Cluster) -> Result<Vec<Value>> {
    let list = cluster.get(&["startpolicies,startprofiles", "--namespace=shop"])?;
    Ok(items(&list["items"]).iter().map(|object| json!([object["metadata"]["uid"], object["spec"]])).collect())
}

/// Leaves two policies, and the profile of a workload that has since been scaled to zero.
fn store_objects(cluster: &Cluster, shop: Tenant) -> Result<()> {
    let gated = json!({"matchLabels": {"gated": "yes"}});
    cluster.put_in_force("gates", json!({"podSelector": gated, "holdAt": "Scheduling", "spread": "24h"}))?;
    let limits = json!({"maxStarting": 4, "rate": {"pods": 100, "per": "1m"}});
    cluster.put_in_force("limits", json!({"perNode": limits, "maxWait": "20m"}))?;
    let web = Service::new("web", 1, Duration::from_secs(2), Duration::from_secs(30));
    shop.deploy(&web)?;
    wait_for("the profile", TIMEOUT, || shop.kubectl(&["get", "startprofile/deployment-web"]).map(|_| true))?;
    shop.deploy(&Service { replicas: 0, ..web })?;

    let mut pod = shop.light_pod("gated");
    pod["metadata"]["labels"] = json!({"gated": "yes"});
    cluster.apply(&pod).map(drop)
}

/// Returns once the leader runs `tag`, and no replica runs another.
fn until_led_by(cluster: &Cluster, tag: &str) -> Result<()> {
    wait_for("the other version's replicas to go", TIMEOUT, || {
        Ok(cluster.pods("rampmeter")?.iter().all(|pod| pod["spec"]["containers"][0]["image"] == image(tag)))
    })?;
    replicas::leader_and_standby(cluster).map(drop)
}

fn upgrade_in_mid_wake(cluster: &Cluster, from: &str, flags: &[&str]) -> Result<()> {
    let (old, new) = (Dist::of_commit(from)?, Dist::build()?);
    [&old, &new].into_iter().try_for_each(|dist| cluster.import_image_archive(&fs::read(&dist.image_archive)?))?;
    deploy(cluster, &old, from, &[&format!("--set=image.repository={}", Dist::REPOSITORY)])?;
    let shop = Tenant::paced(cluster, "shop")?;
    store_objects(cluster, shop)?;
    let logs_starts = from != FIRST_RELEASE;
    if logs_starts {
        wait_for("the log", TIMEOUT, || shop.kubectl(&["get", "startlog/rampmeter"]).map(|_| true))?;
    }
    let wake = Wake::midway(cluster, &fragile_fleet(24))?;
    let before = stored(cluster)?;
    assert_eq!(before.len(), 3);

    deploy(cluster, &new, Dist::TAG, flags)?;
    until_led_by(cluster, Dist::TAG)?;
    wake.require_held_herd()?;
    wake.finish(0)?;
    for pod in wake.pods()? {
        assert_eq!(waiter(&pod).map(|waiter| &waiter["image"]), Some(&image(from).into()));
        assert!(matches!(report(&pod)["went"].as_str(), Some("ticket" | "idle")), "{} {}", report(&pod), ticket(&pod));
    }

    assert_eq!(stored(cluster)?, before);
    if logs_starts {
        let report = rampmeter_json(cluster, &["report", "-n", "shop", "--since=1h"])?;
        assert_eq!(report["readyPods"], 1, "only the log knows of the deleted pod: {report:#}");
    }
    assert_eq!(rampmeter_json(cluster, &["why", "gated", "-n", "shop"])?["reason"], "spread");
    assert_eq!(rampmeter_json(cluster, &["doctor"])?["faults"], 0);
    assert_eq!(replicas::injected_image(cluster, NAMESPACE)?, image(Dist::TAG));
    wait_for_value("the kubelet's counters to be in a profile", TIMEOUT, || {
        let profile = cluster.get(&["startprofile/deployment-fragile", "--namespace", NAMESPACE])?;
        Ok(profile["spec"]["starts"][0]["measuredCpuMs"].as_u64())
    })
    .map(drop)
}

#[test]
fn an_upgrade_from_the_last_release_in_mid_wake_loses_nothing() -> Result<()> {
    on_cluster(|cluster| {
        upgrade_in_mid_wake(cluster, LAST_RELEASE, &[&format!("--set=image.repository={}", Dist::REPOSITORY)])
    })
}

#[test]
#[ignore = "slow"]
fn an_upgrade_from_the_first_release_that_reuses_values_loses_nothing_and_can_be_rolled_back() -> Result<()> {
    on_cluster(|cluster| {
        upgrade_in_mid_wake(cluster, FIRST_RELEASE, &["--reuse-values"])?;

        let (shop, before) = (Tenant { cluster, namespace: "shop" }, stored(cluster)?);
        shop.start_hog()?;
        cluster.apply(&shop.light_pod("held"))?;
        shop.until("held", "to be held by a new waiter", is_waiting)?;
        cluster.helm(&["rollback", "rampmeter", "1", "--namespace=rampmeter", "--wait"])?;
        until_led_by(cluster, FIRST_RELEASE)?;
        assert!(is_waiting(&shop.pod("held")?));

        shop.kubectl(&["delete", "pod", "hog", "--wait=false"])?;
        assert_ne!(report(&shop.until("held", "to be Ready", is_ready)?)["went"], "selfPaced");
        assert_eq!(stored(cluster)?, before);
        assert_eq!(replicas::injected_image(cluster, NAMESPACE)?, image(FIRST_RELEASE));
        Ok(())
    })
}
