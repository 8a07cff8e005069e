//! The project's commands, run as `cargo xtask COMMAND`.

#[cfg(target_os = "linux")]
mod bench;
#[cfg(target_os = "linux")]
mod demo;
#[cfg(target_os = "linux")]
mod dist;
#[cfg(not(target_os = "linux"))]
mod elsewhere;
#[cfg(target_os = "linux")]
mod guest;
mod host;
#[cfg(target_os = "linux")]
mod lint;
#[cfg(target_os = "linux")]
mod progress;
#[cfg(target_os = "linux")]
mod release;
#[cfg(target_os = "linux")]
mod table;
mod test;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Args, Parser, Subcommand, ValueEnum};
#[cfg(not(target_os = "linux"))]
use elsewhere::{bench, demo, dist, guest, lint, release};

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
        /// The benchmark to run; without it, every fleet, the reboot, the crash and the waiter
        name: Option<Benchmark>,
        #[command(flatten)]
        options: WakeOptions,
        /// For fidelity: how many seconds a fleet that collapses is watched
        #[arg(long, default_value_t = 300)]
        horizon: u64,
        /// For clusters: how many are generated
        #[arg(long, default_value_t = 1000, value_parser = clap::value_parser!(u64).range(1..))]
        clusters: u64,
    },
    /// Write the static binary, the image archive and the packaged chart to target/dist (Linux)
    Dist,
    /// Write all that a tagged release publishes to target/publish, for amd64 and arm64 (Debian on amd64)
    Release(Publication),
    /// Run the demo or cluster tests inside an emulated machine with cgroup v2 (Linux on amd64, root)
    #[command(subcommand)]
    Guest(InGuest),
}

#[derive(Subcommand)]
enum InGuest {
    /// Run the demo
    Demo,
    /// Run cluster tests, the slow ones included
    Test {
        /// Run the tests whose names contain this
        #[arg(default_value = "harness::a_pod_becomes_ready")]
        filter: String,
    },
}

#[derive(Args)]
struct Publication {
    /// The repository that the image will be pushed to, which the chart and install.yaml then name
    #[arg(long)]
    repository: Option<String>,
    /// The project's address on GitHub, under whose releases the krew manifest expects the archives
    #[arg(long, value_name = "URL")]
    homepage: Option<String>,
    /// A binary for macOS on Intel, to be packaged too
    #[arg(long, value_name = "FILE")]
    macos_amd64: Option<PathBuf>,
    /// A binary for macOS on Apple silicon, to be packaged too
    #[arg(long, value_name = "FILE")]
    macos_arm64: Option<PathBuf>,
}

#[derive(Args)]
struct WakeOptions {
    /// How often to run each; the median is reported
    #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u32).range(1..))]
    runs: u32,
    /// What to compare with
    #[arg(long, default_value = "long-probes")]
    baseline: Baseline,
    /// In the JSON, make `paced` the learned wake instead of the first
    #[arg(long)]
    learned: bool,
    /// Leave out the learned wake
    #[arg(long, conflicts_with = "learned")]
    first_only: bool,
    /// A chart value for the paced wakes; may be repeated
    #[arg(long = "set", value_name = "KEY=VALUE", value_parser = chart_value)]
    chart_values: Vec<String>,
    /// Print each pod's timeline, and the stored profiles beside the true costs
    #[arg(long)]
    timeline: bool,
    /// How long a fleet stays up after its first wake, to be learned from
    #[arg(long, default_value_t = 15, value_name = "SECONDS")]
    settle: u64,
    /// Wake a fleet of the small node on the big one
    #[arg(long)]
    on_big_node: bool,
    /// On the big node, how many cores Ready pods keep busy [default: 2 for estate, otherwise 0]
    #[arg(long, value_name = "CORES", value_parser = clap::value_parser!(u32).range(..8))]
    serving: Option<u32>,
}

fn chart_value(text: &str) -> Result<String, &'static str> {
    text.split_once('=').filter(|(key, _)| !key.is_empty()).map(|_| text.into()).ok_or("it must be KEY=VALUE")
}

#[derive(Clone, Copy, ValueEnum)]
enum Benchmark {
    /// The nine fleets of the one-core node: morning, mixed, legacy, calm, tiny, tails, cold, heavy-images and tiers
    SmallNode,
    /// The three fleets of the emulated eight-core node: office, estate and late
    BigNode,
    /// Thirty equal slow starters
    Morning,
    /// Sixteen with liveness probes only
    Legacy,
    /// Heavy, light and CPU-capped pods
    Mixed,
    /// The morning fleet after a power cut, which takes the controller down too
    Reboot,
    /// The morning fleet after all its app containers are killed at once, with no rescue
    Crash,
    /// Ten pods that need no pacing
    Calm,
    /// A hundred cheap starts
    Tiny,
    /// Fifteen pods that use more CPU after Ready than before
    Tails,
    /// Twenty slow starters whose ten images have to be pulled
    Cold,
    /// Twenty-four quick starters whose eight images take longer to pull than they to start
    HeavyImages,
    /// Fourteen apps that exit until a config server is up, which exits until a database is
    Tiers,
    /// Sixteen long starts that land on the one-core node, 15 s before the big one joins; held pods are moved
    Pile,
    /// On the big node: sixteen equal starts on two threads each
    Office,
    /// On the big node, beside serving pods: starts with threads, waits and limits
    Estate,
    /// On the big node: sixteen starts that wait, and then compute on four threads each
    Late,
    /// The morning fleet behind scheduling gates, three at a time
    Gates,
    /// Real Tomcats, and the latency of one that is already serving
    Jvm,
    /// The real HPA controller on plain CPU and on warm_cpu_utilization
    Hpa,
    /// A burst on ten simulated nodes with the real scheduler, steered and not
    Steer,
    /// A wake on twenty simulated nodes that arrive over two minutes, with held pods moved and not
    Rebalance,
    /// The CPU and memory of held waiters, and the image's size
    Waiter,
    /// The planner's predictions beside the real node
    Fidelity,
    /// The planner's own speed and memory
    Plan,
    /// Generated clusters of 2 to 96 cores a node, in the planner
    Clusters,
    /// The controller with 500 simulated nodes on the real API server, and its core with 5,000
    Scale,
    /// The morning fleet, woken after the controller has been killed: it is back 20 s later, or never
    Night,
    /// The morning fleet in a crash loop, ended by `rampmeter rescue` and by a policy
    Rescue,
    /// Starts that are too slow under their CPU limit, and a Tomcat under 200m, with a boost and without
    Boost,
    /// The whole controller's memory with pods as large as real ones, and what that comes to at 150,000
    Memory,
}

#[derive(Clone, Copy, ValueEnum)]
enum Baseline {
    /// The same fleet without rampmeter
    Unpaced,
    /// Without rampmeter, and with every probe lengthened to ten minutes
    LongProbes,
    /// Nothing: only the paced wakes are run
    None,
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
        Command::Bench { name, options, horizon, clusters } => bench::run(name, &options, horizon, clusters),
        Command::Dist => dist::run(),
        Command::Release(publication) => release::run(publication),
        Command::Guest(what) => guest::run(what),
    };
    if let Err(error) = outcome {
        eprintln!("error: {error:#}");
        return ExitCode::FAILURE;
    }
    ExitCode::SUCCESS
}
