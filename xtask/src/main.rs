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
    /// Wake a fleet on an embedded cluster, without and then with rampmeter (Linux, root)
    Demo,
    /// Check format and lints, then run the unit, property and cluster tests
    Test {
        /// Also run the slow cluster tests
        #[arg(long)]
        full: bool,
    },
    /// Measure paced wakes beside a baseline, and what a held waiter costs (Linux, root)
    Bench {
        /// The benchmark to run; without it, all of them
        name: Option<Benchmark>,
        /// How often to run each; the median is reported
        #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u32).range(1..))]
        runs: u32,
        /// What to compare with
        #[arg(long, default_value = "unpaced")]
        baseline: Baseline,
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
    /// The CPU and memory of held waiters, and the image's size
    Waiter,
}

#[derive(Clone, Copy, ValueEnum)]
enum Baseline {
    /// The same fleet without rampmeter
    Unpaced,
    /// Without rampmeter, and with every probe lengthened to ten minutes
    LongProbes,
}

fn main() -> ExitCode {
    let outcome = match Command::parse() {
        Command::Demo => demo::run(),
        Command::Test { full } => test::run(full),
        Command::Bench { name, runs, baseline } => bench::run(name, runs, baseline),
        Command::Dist => dist::run(),
    };
    if let Err(error) = outcome {
        eprintln!("error: {error:#}");
        return ExitCode::FAILURE;
    }
    ExitCode::SUCCESS
}
