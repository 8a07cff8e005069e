//! `cargo xtask bench`: tables for people, then one line of JSON for programs.

mod boost;
mod chart;
mod clusters;
mod comparison;
mod fidelity;
mod fleets;
mod hpa;
mod jvm;
mod kubelets;
mod load;
mod memory;
mod night;
mod plan;
mod rebalance;
mod rescue;
mod scale;
mod simulated;
mod steer;
mod timeline;
mod waiter;
mod wake;

use std::time::Duration;

use anyhow::Result;
use rampmeter_e2e::Dist;

use crate::{Benchmark, WakeOptions, host};

pub fn run(only: Option<Benchmark>, options: &WakeOptions, horizon: u64, clusters: u64) -> Result<()> {
    if !matches!(only, Some(Benchmark::Plan | Benchmark::Clusters)) {
        host::require_cluster_support()?;
    }
    if !matches!(only, Some(Benchmark::Clusters)) {
        // Built first, because a build beside a run would skew it.
        Dist::build()?;
    }
    let figures = match only {
        Some(Benchmark::Fidelity) => fidelity::measure(Duration::from_secs(horizon))?,
        Some(Benchmark::Plan) => plan::measure()?,
        Some(Benchmark::Clusters) => clusters::measure(clusters)?,
        Some(Benchmark::Scale) => scale::measure()?,
        Some(Benchmark::Memory) => memory::measure()?,
        Some(Benchmark::Night) => night::measure(options)?,
        Some(Benchmark::Rescue) => rescue::measure(options.runs)?,
        Some(Benchmark::Boost) => boost::measure()?,
        Some(Benchmark::Jvm) => jvm::measure()?,
        Some(Benchmark::Hpa) => hpa::measure()?,
        Some(Benchmark::Steer) => steer::measure()?,
        Some(Benchmark::Rebalance) => rebalance::measure()?,
        _ => fleets::measure(only, options)?,
    };
    println!("\n{figures}");
    Ok(())
}
