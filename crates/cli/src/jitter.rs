//! `jitter`: how periodic requests bunch up, in a model or among a real cluster's node leases.

mod live;

use std::io::Write;

use anyhow::{Result, ensure};
use rampmeter_core::{MINUTE, Millis, SECOND};
use rampmeter_planner::duration;
use rampmeter_planner::timers::{BUCKET, Spread, Timers};
use serde_json::{Value, json};

use crate::output::table;
use crate::{cluster, output};

const BARS: [char; 9] = [' ', '▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
const CHART_WIDTH: usize = 100;
const REPORTED_NODES: u32 = 5000;
const REPORTED: &str = "\
Kubernetes reported, for 5,000 nodes: 0 to 300 without jitter, 40 to 60 with 0.04, and a tenfold smaller deviation.
Jitter can only make timers independent, and those scatter by the root of their mean: 7 around 50. So 100 buckets span
some 30 to 75, and 40 to 60 is where most of them lie. The height of the spikes is the server's capacity, which is assumed.";

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Preset {
    /// Node leases: 10s, factor 0.04
    Leases,
    /// The kubelet's pod syncs: 1m, factor 0.5
    Syncs,
    /// The kubelet's probes: 10s, factor 0.5
    Probes,
}

#[derive(clap::Args)]
pub struct Arguments {
    /// The kind of timer
    #[arg(default_value = "leases")]
    preset: Preset,
    /// How many timers there are
    #[arg(long, visible_alias = "timers", default_value_t = REPORTED_NODES, value_parser = clap::value_parser!(u32).range(1..=200_000))]
    nodes: u32,
    /// The time between one timer's requests [default: the preset's]
    #[arg(long, value_name = "DURATION", value_parser = period)]
    period: Option<Millis>,
    /// A jitter factor to compare with none; may be repeated [default: the preset's]
    #[arg(long, value_delimiter = ',', value_parser = factor)]
    factor: Vec<f64>,
    /// Count each period from the request, not from the answer
    #[arg(long)]
    non_sliding: bool,
    /// The same seed gives the same figures
    #[arg(long, default_value_t = 1)]
    seed: u64,
    /// Measure the cluster's node leases for one period instead
    #[arg(long, conflicts_with_all = ["nodes", "factor", "non_sliding", "seed"])]
    live: bool,
    #[command(flatten)]
    output: output::Arguments,
    #[command(flatten)]
    cluster: cluster::Arguments,
}

fn period(text: &str) -> Result<Millis> {
    let period = duration::parse(text)?;
    ensure!((SECOND..=60 * MINUTE).contains(&period), "it must be 1s to 1h");
    Ok(period)
}

fn factor(text: &str) -> Result<f64> {
    let factor = text.parse()?;
    ensure!((0.0..=10.0).contains(&factor), "it must be 0 to 10");
    Ok(factor)
}

/// A column shows the highest of its buckets.
fn chart(counts: &[u32], top: u32) -> String {
    let columns = counts.chunks(counts.len().div_ceil(CHART_WIDTH).max(1)).filter_map(|chunk| chunk.iter().max());
    columns.map(|&count| BARS[(count as usize * (BARS.len() - 1)).div_ceil(top.max(1) as usize)]).collect()
}

fn text(runs: &[(Option<f64>, Vec<u32>)]) -> String {
    let name = |factor: &Option<f64>| factor.map_or("live".into(), |factor| factor.to_string());
    let row = |(factor, counts): &(_, Vec<u32>)| {
        let Spread { min, max, mean, stddev } = Spread::of(counts);
        [name(factor), min.to_string(), max.to_string(), format!("{mean:.1}"), format!("{stddev:.1}")]
    };
    let top = runs.iter().flat_map(|(_, counts)| counts).copied().max().unwrap_or(0);
    let charts: Vec<_> =
        runs.iter().map(|(factor, counts)| format!("{:>5} |{}|", name(factor), chart(counts, top))).collect();
    format!(
        "{}\n\n{}",
        table(&["JITTER", "LEAST", "MOST", "MEAN", "DEVIATION"], runs.iter().map(row)),
        charts.join("\n")
    )
}

pub async fn run(arguments: Arguments) -> Result<()> {
    let (usual_period, usual_factor) = match arguments.preset {
        Preset::Leases => (10 * SECOND, 0.04),
        Preset::Syncs => (MINUTE, 0.5),
        Preset::Probes => (10 * SECOND, 0.5),
    };
    let period = arguments.period.unwrap_or(usual_period);
    let (count, runs) = if arguments.live {
        ensure!(arguments.preset == Preset::Leases, "only leases can be measured live");
        let (nodes, counts) = live::renewals(&arguments.cluster, period).await?;
        (nodes, vec![(None, counts)])
    } else {
        let chosen = if arguments.factor.is_empty() { &[usual_factor][..] } else { &arguments.factor };
        let (count, is_sliding) = (arguments.nodes as usize, !arguments.non_sliding);
        let run = |factor| (Some(factor), Timers { count, period, factor, is_sliding }.requests(arguments.seed));
        (count, [0.0].into_iter().chain(chosen.iter().copied().filter(|&factor| factor > 0.0)).map(run).collect())
    };

    let mut stdout = std::io::stdout();
    if arguments.output.is_json() {
        let run = |(factor, counts): &(_, Vec<u32>)| {
            let Spread { min, max, mean, stddev } = Spread::of(counts);
            json!({"factor": factor, "min": min, "max": max, "mean": mean, "stddev": stddev, "counts": counts})
        };
        return Ok(writeln!(
            stdout,
            "{:#}",
            json!({"timers": count, "runs": runs.iter().map(run).collect::<Value>()})
        )?);
    }
    let title = format!("Requests per {BUCKET} ms over {}. Timers: {count}.", duration::text(period));
    writeln!(stdout, "{title}\n\n{}", text(&runs))?;
    if arguments.preset == Preset::Leases {
        writeln!(stdout, "\n{REPORTED}")?;
    }
    Ok(())
}
