//! The released chart, which knows where its image is, and the same as plain manifests.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Result, ensure};

use super::VERSION;
use crate::dist::package_chart;
use crate::{Run, tools, workspace_root};

const PREAMBLE: &str = "\
# rampmeter with the chart's default values. To install or upgrade it:
#   kubectl apply -f crds.yaml -f install.yaml
# To remove it, and keep your policies, profiles and StartLogs:
#   rampmeter pause
#   kubectl delete --ignore-not-found -f install.yaml
# Earlier releases had the CRDs in this file. Give a tool that prunes both files in the same change.
apiVersion: v1
kind: Namespace
metadata:
  name: rampmeter
  labels:
    app.kubernetes.io/name: rampmeter
";

const CRDS_PREAMBLE: &str = "\
# rampmeter's CRDs. Deleting them deletes every StartPolicy, StartProfile and StartLog.
";

pub(super) fn package(repository: &str, destination: &Path) -> Result<()> {
    let copy = tempfile::tempdir()?;
    Command::new("cp").arg("-R").arg(workspace_root().join("charts/rampmeter")).arg(copy.path()).run()?;
    let chart = copy.path().join("rampmeter");

    let description = fs::read_to_string(chart.join("Chart.yaml"))?;
    for field in ["version", "appVersion"] {
        let line = format!("{field}: {VERSION}");
        ensure!(description.lines().any(|own| own == line), "Chart.yaml must have `{line}`, as Cargo.toml does");
    }

    // The text is edited, so that `helm show values` keeps its comments.
    let mut values = fs::read_to_string(chart.join("values.yaml"))?;
    for (default, released) in [
        ("  repository: \"\"\n", format!("  repository: \"{repository}\"\n")),
        ("  architectures: [amd64]\n", "  architectures: [amd64, arm64]\n".into()),
    ] {
        ensure!(values.matches(default).count() == 1, "values.yaml must have the line {default:?} once");
        values = values.replace(default, &released);
    }
    fs::write(chart.join("values.yaml"), values)?;
    package_chart(&chart, destination)
}

pub(super) fn render(chart: &Path) -> Result<String> {
    Ok(PREAMBLE.to_owned() + &template(chart, &[])?)
}

pub(super) fn render_crds(chart: &Path) -> Result<String> {
    Ok(CRDS_PREAMBLE.to_owned() + &template(chart, &["--set=crds.enabled=true", "--show-only=templates/crd.yaml"])?)
}

fn template(chart: &Path, flags: &[&str]) -> Result<String> {
    let mut helm = Command::new(tools::HELM.locate()?);
    helm.env("KUBECONFIG", "/dev/null").args(["template", "rampmeter", "--namespace=rampmeter"]).arg(chart);
    helm.args(flags).run()
}
