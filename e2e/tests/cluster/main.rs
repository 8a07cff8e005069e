//! Tests on the embedded cluster. They are modules of one binary, so that it is linked once.
//!
//! Slow tests are marked `#[ignore]`, and run by `cargo xtask test --full`.
#![cfg(target_os = "linux")]

mod api_faults;
mod api_proxy;
mod autoscaling;
mod boost;
mod brakes;
mod controller_faults;
mod doctor;
mod explaining;
mod fail_closed;
mod gates;
mod gitops;
mod guards;
mod harness;
mod https;
mod injection;
mod kubelets;
mod learning;
mod lifecycle;
mod monitoring;
mod night;
mod odd_nodes;
mod odd_pods;
mod operator;
mod order;
mod pacing;
mod permit;
mod planning;
mod policies;
mod policy_schema;
mod probes;
mod rebalance;
mod release;
mod replicas;
mod reporting;
mod rescue;
mod rights;
mod sidecars;
mod tenant;
mod turns;
mod upgrade;
mod values;
mod wake;
mod webhook_faults;

use std::io::Write;
use std::{env, io, thread};

use anyhow::{Result, ensure};
use rampmeter_e2e::{Cluster, Options, is_root, kubernetes_minor};

use self::turns::{Company, Turn};

/// Runs `test` on a fresh cluster with a node, and prints the cluster's diagnostics if it fails.
fn on_cluster(test: impl FnOnce(&Cluster) -> Result<()>) -> Result<()> {
    as_root(|| Cluster::start()?.diagnosed(test))
}

/// The same for a test that does not depend on how fast its pods run.
fn beside_others(test: impl FnOnce(&Cluster) -> Result<()>) -> Result<()> {
    beside_others_with(Options::default(), test)
}

/// One that waits for minutes begins before the others, or it would be left running by itself.
fn first_beside_others(test: impl FnOnce(&Cluster) -> Result<()>) -> Result<()> {
    sharing_cores(Company::SharedForLong, Options::default(), test)
}

fn beside_others_with(options: Options, test: impl FnOnce(&Cluster) -> Result<()>) -> Result<()> {
    sharing_cores(Company::Shared, options, test)
}

fn sharing_cores(company: Company, options: Options, test: impl FnOnce(&Cluster) -> Result<()>) -> Result<()> {
    in_turn(company, || Cluster::start_with(Options { shares_cores: true, ..options })?.diagnosed(test))
}

/// Runs a `test` of something that Kubernetes has only from version 1.`minor`, and skips it on older ones.
fn from_kubernetes(minor: u32, test: impl FnOnce() -> Result<()>) -> Result<()> {
    if kubernetes_minor()? < minor {
        return skip(&format!("Kubernetes 1.{minor}"));
    }
    test()
}

fn skip(needs: &str) -> Result<()> {
    // The test runner would swallow `eprintln!`.
    Ok(writeln!(io::stderr(), "skipped, needs {needs}: {}", thread::current().name().unwrap_or("a cluster test"))?)
}

/// Runs `test` while no other runs.
fn as_root(test: impl FnOnce() -> Result<()>) -> Result<()> {
    in_turn(Company::Alone, test)
}

/// Without root the test is skipped.
fn in_turn(company: Company, test: impl FnOnce() -> Result<()>) -> Result<()> {
    if !is_root() {
        ensure!(env::var_os("CI").is_none(), "cluster tests need root, and are never skipped when CI is set");
        return skip("root");
    }
    let _turn = Turn::wait_for(company);
    test()
}
