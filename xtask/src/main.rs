//! The project's commands, run as `cargo xtask COMMAND`.

#[cfg(target_os = "linux")]
mod bench;
#[cfg(target_os = "linux")]
mod demo;
#[cfg(target_os = "linux")]
mod dist;
#[cfg(not(target_os = "linux"))]
mod elsewhere;
mod host;
#[cfg(target_os = "linux")]
mod progress;
#[cfg(target_os = "linux")]
mod table;
mod test;

use std::process::ExitCode;

use clap::{Parser, ValueEnum};
#[cfg(not(target_os = "linux"))]
use elsewhere::{bench, demo, dist};

/// Try, test, measure and package rampmeter.
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Command {
    /// Wake a fleet on an embedded cluster, without and then with rampmeter; without Linux and root, model it
    Demo,
    /// Check format and lints, then run the unit, property and cluster tests
    Test {
        /// Also run the slow cluster tests
        #[arg(long)]
        full: bool,
    },
    /// Measure paced wakes beside a baseline, the waiter, the planner and the controller (Linux; most need root)
    Bench {
        /// The benchmark to run; without it, the fleets and the waiter
        name: Option<Benchmark>,
        /// How often to run each; the median is reported
        #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u32).range(1..))]
        runs: u32,
        /// What to compare with
        #[arg(long, default_value = "unpaced")]
        baseline: Baseline,
        /// For the fleets: measure the second wake, with what the first has taught
        #[arg(long)]
        learned: bool,
        /// For fidelity: how many seconds a fleet that collapses is watched
        #[arg(long, default_value_t = 300)]
        horizon: u64,
    },
    /// Write the static binary, the image archive and the packaged chart to target/dist (Linux)
    Dist,
}

#[derive(Clone, Copy, ValueEnum)]
enum Benchmark {
    /// Thirty equal slow starters
    Morning,
    /// Sixteen with liveness probes only
    Legacy,
    /// Heavy, light and CPU-capped pods
    Mixed,
    /// The morning fleet after a power cut, which takes the controller down too
    Reboot,
    /// Ten pods that need no pacing
    Calm,
    /// The morning fleet behind scheduling gates, three at a time
    Gates,
    /// Real Tomcats, and the latency of one that is already serving
    Jvm,
    /// The real HPA controller on plain CPU and on warm_cpu_utilization
    Hpa,
    /// A burst on ten simulated nodes with the real scheduler, steered and not
    Steer,
    /// The CPU and memory of held waiters, and the image's size
    Waiter,
    /// The planner's predictions beside the real node
    Fidelity,
    /// The planner's own speed and memory
    Plan,
    /// A thousand generated clusters of 2 to 96 cores a node, in the planner
    Clusters,
    /// The controller with 500 simulated nodes on the real API server, and its core with 5,000
    Scale,
}

#[derive(Clone, Copy, ValueEnum)]
enum Baseline {
    /// The same fleet without rampmeter
    Unpaced,
    /// Without rampmeter, and with every probe lengthened to ten minutes
    LongProbes,
}

fn plan_instead(reason: &anyhow::Error) -> anyhow::Result<()> {
    eprintln!("No real node here: {reason}\n\nThis is the planner's model of a wake instead.");
    test::cargo("run --quiet --package rampmeter -- plan -f examples/morning.yaml --report target/morning.html")?;
    eprintln!("\nIts charts are in target/morning.html.");
    Ok(())
}

fn main() -> ExitCode {
    let outcome = match Command::parse() {
        Command::Demo => match host::require_cluster_support() {
            Ok(()) => demo::run(),
            Err(reason) => plan_instead(&reason),
        },
        Command::Test { full } => test::run(full),
        Command::Bench { name, runs, baseline, learned, horizon } => bench::run(name, runs, baseline, learned, horizon),
        Command::Dist => dist::run(),
    };
    if let Err(error) = outcome {
        eprintln!("error: {error:#}");
        return ExitCode::FAILURE;
    }
    ExitCode::SUCCESS
}
