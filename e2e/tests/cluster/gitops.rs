//! The chart as a file that kubectl applies, again and again, and finally deletes.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Result;
use rampmeter_e2e::{Cluster, Dist, Image, Run, wait_for};
use serde_json::json;

use crate::beside_others;
use crate::gates::is_gated;
use crate::lifecycle::image;
use crate::operator::{binary, rampmeter};
use crate::replicas;
use crate::tenant::{TIMEOUT, Tenant};

/// `flags` are for `helm template`.
fn render(cluster: &Cluster, tag: &str, flags: &[&str]) -> Result<PathBuf> {
    let dist = Dist::build()?;
    cluster.import_image(&image(tag), &Image::of_program(&dist.binary, &[])?)?;
    let mut helm = cluster.command("helm");
    helm.args(["template", "rampmeter", "--namespace=rampmeter"]).arg(dist.chart).args(flags);
    helm.arg(format!("--set=image.repository={},image.tag={tag}", Dist::REPOSITORY));
    let file = cluster.directory().join(format!("{tag}.yaml"));
    fs::write(&file, helm.run()?)?;
    Ok(file)
}

pub fn kubectl(cluster: &Cluster, arguments: &[&str], file: &Path) -> Result<String> {
    cluster.command("kubectl").args(arguments).arg("--filename").arg(file).run()
}

/// Returns once the API server reaches the new replicas.
pub fn apply(cluster: &Cluster, file: &Path) -> Result<()> {
    kubectl(cluster, &["apply"], file)?;
    cluster.kubectl(&["rollout", "status", "--namespace=rampmeter", "deployment/rampmeter", "--timeout=2m"])?;
    rampmeter(cluster, &["verify", "--timeout=60"]).map(drop)
}

fn has_no_drift(cluster: &Cluster, file: &Path) -> Result<()> {
    let diff = cluster.command("kubectl").args(["diff", "--filename"]).arg(file).output()?;
    assert!(
        diff.status.success(),
        "{}{}",
        String::from_utf8_lossy(&diff.stdout),
        String::from_utf8_lossy(&diff.stderr)
    );
    Ok(())
}

#[test]
#[ignore = "slow"]
fn the_rendered_chart_can_be_applied_again_and_deleted_without_lifting_a_gate_or_losing_a_policy() -> Result<()> {
    beside_others(|cluster| {
        let options = ["--set=networkPolicy.enabled=true,commonLabels.team=platform,boost.enabled=true"];
        cluster.create_namespace("rampmeter", &[])?;
        let crds = render(cluster, "crds", &["--set=crds.enabled=true", "--show-only=templates/crd.yaml"])?;
        kubectl(cluster, &["apply"], &crds)?;
        let first = render(cluster, "first", &options)?;
        apply(cluster, &first)?;
        assert_eq!(cluster.kubectl(&["get", "jobs", "-A", "-oname"])?, "");
        assert!(!cluster.kubectl(&["get", "clusterroles,clusterrolebindings", "-oname"])?.contains("uninstall"));

        cluster.put_in_force("slow", json!({"holdAt": "Scheduling", "spread": "24h"}))?;
        let shop = Tenant::paced(cluster, "shop")?;
        wait_for("both replicas to gate pods", TIMEOUT, || {
            let gated = (0..6).map(|_| Ok(is_gated(&cluster.dry_run(&shop.light_pod("web"))?)));
            Ok(gated.collect::<Result<Vec<_>>>()? == [true; 6])
        })?;
        cluster.apply(&shop.light_pod("web"))?;
        has_no_drift(cluster, &first)?;

        let second = render(cluster, "second", &options)?;
        apply(cluster, &second)?;
        apply(cluster, &second)?;
        has_no_drift(cluster, &second)?;
        assert!(
            replicas::all(cluster)?
                .iter()
                .all(|pod| pod["spec"]["containers"][0]["image"].to_string().contains(":second"))
        );

        // This is what the chart's last Job runs, should a tool start it too early.
        let last_job = || cluster.command(&binary()?).args(["release", "--gated", "--uninstalled"]).run();
        assert!(last_job()?.contains("still installed"));
        assert!(is_gated(&shop.pod("web")?));

        for _ in 0..2 {
            kubectl(cluster, &["delete", "--ignore-not-found"], &second)?;
        }
        kubectl(cluster, &["get"], &crds)?;
        assert_eq!(cluster.kubectl(&["get", "startpolicies", "-oname"])?.trim(), "startpolicy.rampmeter.dev/slow");
        let left = cluster.kubectl(&["get", "clusterroles,deployments,validatingadmissionpolicies", "-A", "-oname"])?;
        assert!(!left.contains("rampmeter"), "{left}");
        last_job()?;
        assert!(!is_gated(&shop.pod("web")?));
        Ok(())
    })
}
