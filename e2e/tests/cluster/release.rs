//! What users download, on a real cluster.

use std::fs;
use std::process::Command;

use anyhow::Result;
use rampmeter_e2e::{Dist, Release, ReleaseOptions, Run};
use serde_json::json;

use crate::lifecycle::image;
use crate::wake::{NAMESPACE, Wake, fragile_fleet};
use crate::{gitops, on_cluster, replicas};

#[test]
#[ignore = "slow"]
fn the_released_chart_and_the_released_manifests_each_pace_a_wake_with_the_released_image() -> Result<()> {
    on_cluster(|cluster| {
        let release = Release::build(&ReleaseOptions::default())?;
        Command::new("sha256sum").current_dir(&release.directory).args(["--check", "SHA256SUMS"]).run()?;
        cluster.import_image_archive(&fs::read(&release.image_archive)?)?;
        let wake = || {
            Wake::begin(cluster, &fragile_fleet(8))?.finish(0)?;
            assert_eq!(replicas::injected_image(cluster, NAMESPACE)?, image(Dist::TAG));
            cluster.kubectl(&["delete", "namespace", NAMESPACE])
        };

        let mut helm = cluster.command("helm");
        helm.args(["install", "rampmeter", "--namespace=rampmeter", "--create-namespace", "--wait"]);
        helm.arg(&release.chart).run()?;
        let deployment = cluster.get(&["deployment", "rampmeter", "--namespace=rampmeter"])?.to_string();
        assert!(deployment.contains("--architectures=amd64,arm64"), "{deployment}");
        wake()?;
        cluster.uninstall_chart()?;

        gitops::kubectl(cluster, &["apply"], &release.crds)?;
        gitops::apply(cluster, &release.manifests)?;
        cluster.put_in_force("kept", json!({"cluster": {"maxStarting": 20}}))?;
        wake()?;
        gitops::kubectl(cluster, &["delete", "--ignore-not-found"], &release.manifests)?;
        assert!(!cluster.kubectl(&["get", "namespaces,clusterroles", "-oname"])?.contains("rampmeter"));
        cluster.get(&["startpolicy", "kept"]).map(drop)
    })
}
