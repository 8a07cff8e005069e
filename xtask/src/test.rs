//! `cargo xtask test`: the one gate, cheapest check first.

use std::env;

use anyhow::{Context, Result, ensure};

use crate::{dist, host, lint};

/// They take turns among themselves, and can fill each turn only if all of them are waiting.
const CLUSTER_TESTS: &str = "test --workspace --test cluster -- --test-threads=200";

pub fn run(full: bool) -> Result<()> {
    let cluster_support = host::require_cluster_support();
    if env::var_os("CI").is_some() {
        host::require_cluster_support().context("cluster tests are never skipped when CI is set")?;
    }

    cargo("fmt --all --check")?;
    cargo("clippy --workspace --all-targets -- -D warnings")?;
    lint::run()?;
    // Each run names the whole workspace, since another selection has other features and is built all over again.
    cargo("test --workspace --lib")?;
    cargo("test --workspace --exclude rampmeter-e2e --bins --test *")?;
    let outside = [
        ("RAMPMETER_CASES", "upstream_cases"),
        ("RAMPMETER_MANIFESTS", "outside_manifests"),
        ("RAMPMETER_PLAN_CASES", "outside_plans"),
    ];
    for (folder, tests) in outside {
        if env::var_os(folder).is_some() {
            cargo(&format!("test --workspace --tests -- --ignored {tests}"))?;
        }
    }
    if full {
        let seed = rand::random::<u32>().to_string();
        cargo_with(&[("PROPTEST_RNG_SEED", &seed)], "test --workspace --test pacing --test fuzz --test inject")?;
        cargo("test --workspace --test pacing -- --ignored")?;
    }

    if let Err(reason) = cluster_support {
        eprintln!("\nSKIPPED the cluster tests: {reason}");
        return Ok(());
    }
    #[cfg(target_os = "linux")]
    let fetching = std::thread::spawn(rampmeter_e2e::Cluster::fetch_programs);
    dist::run()?;
    #[cfg(target_os = "linux")]
    fetching.join().expect("fetching does not panic")?;
    cargo(CLUSTER_TESTS)?;
    if full {
        cargo(&format!("{CLUSTER_TESTS} --ignored"))?;
    }
    Ok(())
}

pub fn cargo(arguments: &str) -> Result<()> {
    cargo_with(&[], arguments)
}

fn cargo_with(variables: &[(&str, &str)], arguments: &str) -> Result<()> {
    let settings: String = variables.iter().map(|(name, value)| format!("{name}={value} ")).collect();
    eprintln!("\n$ {settings}cargo {arguments}");
    #[cfg(target_os = "linux")]
    let mut cargo = rampmeter_e2e::cargo();
    #[cfg(not(target_os = "linux"))]
    let mut cargo = std::process::Command::new(env!("CARGO"));
    cargo.current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/..")).envs(variables.iter().copied());
    let status = cargo.args(arguments.split(' ')).status().context("cannot run cargo")?;
    ensure!(status.success(), "`{settings}cargo {arguments}` failed ({status})");
    Ok(())
}
