//! `cargo xtask bench`: tables for people, then one line of JSON for programs.

mod chart;
mod clusters;
mod fidelity;
mod hpa;
mod jvm;
mod load;
mod plan;
mod scale;
mod simulated;
mod steer;
mod waiter;
mod wake;

use std::time::Duration;

use anyhow::Result;
use clap::ValueEnum;
use rampmeter_e2e::{Dist, Fleet};
use serde_json::{Map, Value, json};

use self::wake::{Scenario, Trigger};
use crate::table::{wake_row, wake_table};
use crate::{Baseline, Benchmark, host};

const USUAL: [Benchmark; 6] =
    [Benchmark::Morning, Benchmark::Legacy, Benchmark::Mixed, Benchmark::Reboot, Benchmark::Calm, Benchmark::Waiter];

pub fn run(only: Option<Benchmark>, runs: u32, baseline: Baseline, learned: bool, horizon: u64) -> Result<()> {
    if !matches!(only, Some(Benchmark::Plan | Benchmark::Clusters)) {
        host::require_cluster_support()?;
    }
    // Built first, because a build beside a run would skew it.
    Dist::build()?;
    let figures = match only {
        Some(Benchmark::Fidelity) => fidelity::measure(Duration::from_secs(horizon))?,
        Some(Benchmark::Plan) => plan::measure()?,
        Some(Benchmark::Clusters) => clusters::measure(1000)?,
        Some(Benchmark::Scale) => scale::measure()?,
        Some(Benchmark::Jvm) => jvm::measure()?,
        Some(Benchmark::Hpa) => hpa::measure()?,
        Some(Benchmark::Steer) => steer::measure()?,
        _ => fleets_and_waiter(only.as_ref().map_or(&USUAL, std::slice::from_ref), runs, baseline, learned)?,
    };
    println!("\n{figures}");
    Ok(())
}

fn fleets_and_waiter(benchmarks: &[Benchmark], runs: u32, baseline: Baseline, learned: bool) -> Result<Value> {
    let mut wakes = wake_table(&["Benchmark", "Run"]);
    let mut waiters = None;
    let mut figures = Map::new();
    for &benchmark in benchmarks {
        let name = name_of(benchmark);
        let (fleet, trigger) = match benchmark {
            Benchmark::Morning | Benchmark::Gates => (Fleet::morning(), Trigger::ScaleUp),
            Benchmark::Legacy => (Fleet::legacy(), Trigger::ScaleUp),
            Benchmark::Mixed => (Fleet::mixed(), Trigger::ScaleUp),
            Benchmark::Reboot => (Fleet::morning(), Trigger::Reboot),
            Benchmark::Calm => (Fleet::calm(), Trigger::ScaleUp),
            _ => {
                let cost = waiter::measure(runs)?;
                waiters = Some(cost.table());
                figures.insert(name, cost.json());
                continue;
            }
        };
        let trigger = if learned && matches!(trigger, Trigger::ScaleUp) { Trigger::SecondScaleUp } else { trigger };
        let policy = matches!(benchmark, Benchmark::Gates)
            .then(|| json!({"holdAt": "Scheduling", "cluster": {"maxStarting": 3}}));
        let comparison = Scenario { name: &name, fleet, trigger, policy }.compare(baseline, runs)?;
        wakes.add_row(wake_row(&[&name, &name_of(baseline)], &comparison.baseline.summary()));
        wakes.add_row(wake_row(&[&name, "paced"], &comparison.paced.summary()));
        figures.insert(name, comparison.json(&name_of(baseline)));
    }

    if !wakes.is_empty() {
        println!("\n{wakes}\n\nTimes are medians and restarts are the worst run's, of {runs}.");
        println!("A baseline has no rampmeter installed, and is not repeated once it has run out of time.");
    }
    if let Some(table) = waiters {
        println!("\n{table}");
    }
    Ok(figures.into())
}

fn name_of(choice: impl ValueEnum) -> String {
    choice.to_possible_value().expect("no choice is hidden").get_name().to_owned()
}
