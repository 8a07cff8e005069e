//! Upgrades, the uninstall and reboots, under pods that carry the waiter.

use anyhow::Result;
use rampmeter_e2e::{Cluster, Dist, Image, REGISTRY, Run, wait_for};
use serde_json::Value;

use crate::tenant::{is_ready, report};
use crate::wake::{FEW_RESTARTS, NAMESPACE, TIMEOUT, Wake, fragile_fleet};
use crate::{on_cluster, replicas};

pub fn image(tag: &str) -> String {
    format!("{}:{tag}", Dist::REPOSITORY)
}

/// It does not wait, since the rollout may never end.
fn begin_upgrade(cluster: &Cluster, repository: &str, tag: &str) -> Result<()> {
    let mut helm = cluster.command("helm");
    helm.args(["upgrade", "rampmeter", "--namespace=rampmeter"]).arg(Dist::build()?.chart);
    helm.arg(format!("--set=image.repository={repository},image.tag={tag}")).run().map(drop)
}

pub fn an_upgrade_to_a_bad_tag_stops_nothing(cluster: &Cluster, namespace: &str) -> Result<()> {
    // Nothing listens at the registry's address.
    begin_upgrade(cluster, &format!("{REGISTRY}/rampmeter"), "missing")?;
    wait_for("the new replica's pull to fail", TIMEOUT, || {
        let reason = |pod: &Value| pod["status"]["containerStatuses"][0]["state"]["waiting"]["reason"].to_string();
        Ok(replicas::all(cluster)?.iter().any(|pod| reason(pod).contains("ImagePull")))
    })?;
    assert_eq!(replicas::all(cluster)?.iter().filter(|pod| is_ready(pod)).count(), 2);
    assert_eq!(replicas::injected_image(cluster, namespace)?, image(Dist::TAG));
    Ok(())
}

#[test]
#[ignore = "slow"]
fn a_wake_goes_on_through_an_upgrade_to_a_bad_tag_and_one_to_a_good_tag() -> Result<()> {
    on_cluster(|cluster| {
        cluster.install_chart(&[])?;
        cluster.import_image(&image("next"), &Image::of_program(&Dist::build()?.binary, &[])?)?;
        let wake = Wake::midway(cluster, &fragile_fleet(18))?;

        an_upgrade_to_a_bad_tag_stops_nothing(cluster, NAMESPACE)?;

        wake.require_held_herd()?;
        begin_upgrade(cluster, Dist::REPOSITORY, "next")?;
        cluster.kubectl(&["rollout", "status", "--namespace=rampmeter", "deployment/rampmeter", "--timeout=2m"])?;
        wake.finish(0)?;
        assert_eq!(wake.count(|pod| report(pod)["went"] == "selfPaced")?, 0, "the upgrade left pods with no leader");
        assert_eq!(replicas::injected_image(cluster, NAMESPACE)?, image("next"));
        Ok(())
    })
}

#[test]
#[ignore = "slow"]
fn pods_held_at_the_uninstall_start_and_come_back_from_a_reboot() -> Result<()> {
    on_cluster(|cluster| {
        cluster.install_chart(&[])?;
        let wake = Wake::midway(cluster, &fragile_fleet(10))?;
        cluster.uninstall_chart()?;
        assert!(wake.tally()?.held > 0, "no pod was held at the uninstall");
        wake.finish(FEW_RESTARTS)?;

        assert_eq!(cluster.pods("rampmeter")?.len(), 0);
        wake.reboot(FEW_RESTARTS).map(drop)
    })
}
