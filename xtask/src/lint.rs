//! The gate's checks of what is not Rust source: dependencies, workflows, the shell scripts and the chart.

use std::process::Command;

use anyhow::Result;
use rampmeter_e2e::{ACTIONLINT, CARGO_DENY, HELM, Run, SHELLCHECK, Tool, workspace_root};

pub fn run() -> Result<()> {
    let shellcheck = format!("-shellcheck={}", SHELLCHECK.locate()?.display());
    let checks: [(Tool, &[&str]); 4] = [
        (CARGO_DENY, &["--locked", "check", "licenses", "bans", "sources"]),
        (ACTIONLINT, &[&shellcheck, ".github/workflows/gate.yml", ".github/workflows/release.yml"]),
        (SHELLCHECK, &[".ci/run", ".ci/kind"]),
        (HELM, &["lint", "--strict", "--quiet", "charts/rampmeter", "--set=image.repository=rampmeter"]),
    ];
    for (tool, arguments) in checks {
        let program = tool.locate()?;
        eprintln!("\n$ {} {}", program.display(), arguments.join(" "));
        Command::new(program).current_dir(workspace_root()).args(arguments).run_visibly()?;
    }
    Ok(())
}
