//! `plan`: a wake, reboot or drain, modelled under each strategy.

mod autoscalers;

use std::io::Write;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use indicatif::{ProgressBar, ProgressStyle};
use rampmeter_core::{Millis, Rate, SECOND};
use rampmeter_planner::autoscaling::Forecast;
use rampmeter_planner::{
    self as planner, Assumptions, Event, Inventory, Outcome, Run, Scenario, Source, Strategy, duration,
};
use serde_json::json;

use crate::output::{printable, table};
use crate::{input, output};

const MOST_ADVICE_SHOWN: usize = 10;
/// A smaller plan is over before anyone could read its progress.
const PROGRESS_FROM: usize = 10_000;

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum EventName {
    Wake,
    Reboot,
    Drain,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum StrategyName {
    Unpaced,
    FixedRate,
    LongProbes,
    Rampmeter,
}

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    input: input::Arguments,
    /// What happens
    #[arg(long, default_value = "wake")]
    event: EventName,
    /// The node that reboots or is drained [default: the one with the most pods]
    #[arg(long)]
    node: Option<String>,
    /// A guess at the CPU time of a start whose cost is not known
    #[arg(long, value_name = "DURATION", default_value = "10s", value_parser = duration::parse)]
    startup_cpu: Millis,
    /// Keep the input's costs from the modelled controller, as on a first wake with no annotations
    #[arg(long)]
    hide_costs: bool,
    /// The strategies to compare [default: all]
    #[arg(long, value_delimiter = ',')]
    strategy: Vec<StrategyName>,
    /// For fixed-rate: how many pods of the whole cluster are created how often
    #[arg(long, value_name = "PODS/DURATION", default_value = "5/1m", value_parser = rate)]
    rate: Rate,
    #[command(flatten)]
    autoscalers: autoscalers::Arguments,
    /// Give up on a strategy after this much modelled time
    #[arg(long, value_name = "DURATION", default_value = "6h", value_parser = duration::parse)]
    horizon: Millis,
    /// The same seed gives the same plan
    #[arg(long, default_value_t = 1)]
    seed: u64,
    /// Also write a page with charts
    #[arg(long, value_name = "FILE.html")]
    report: Option<PathBuf>,
    /// Exit with 1 if a pod restarts under rampmeter, or without that strategy under any chosen one
    #[arg(long)]
    fail_on_restarts: bool,
    #[command(flatten)]
    output: output::Arguments,
}

fn rate(text: &str) -> Result<Rate> {
    let (pods, per) = text.split_once('/').context("it must be like 5/1m")?;
    let pods = pods.trim().parse().ok().filter(|&pods| pods > 0).context("the number of pods must be at least 1")?;
    let one = if per.trim().starts_with(char::is_alphabetic) { "1" } else { "" };
    Ok(Rate { pods, per: duration::parse(&format!("{one}{per}"))? })
}

impl Arguments {
    fn strategies(&self) -> impl Iterator<Item = Strategy> {
        let chosen = StrategyName::value_variants()
            .iter()
            .filter(|name| self.strategy.is_empty() || self.strategy.contains(name));
        chosen.map(|name| match name {
            StrategyName::Unpaced => Strategy::Unpaced,
            StrategyName::FixedRate => Strategy::FixedRate(self.rate),
            StrategyName::LongProbes => Strategy::LongProbes,
            StrategyName::Rampmeter => Strategy::Rampmeter,
        })
    }

    fn simulate(&self, scenario: &Scenario, strategy: Strategy) -> Outcome {
        let pods = scenario.starting_pods();
        let bar = if pods < PROGRESS_FROM { ProgressBar::hidden() } else { ProgressBar::new(pods as u64) };
        if pods >= PROGRESS_FROM && bar.is_hidden() {
            eprintln!("Modelling {} for {pods} pods.", strategy.name());
        }
        let style =
            ProgressStyle::with_template("{prefix:12} {bar:30} {pos} of {len} Ready").expect("the template is good");
        let bar = bar.with_style(style).with_prefix(strategy.name());
        let run = Run { strategy, horizon: self.horizon, seed: self.seed, keeps_timelines: self.report.is_some() };
        let outcome = planner::simulate(scenario, run, &|more| bar.inc(more as u64));
        bar.finish_and_clear();
        outcome
    }
}

fn text(scenario: &Scenario, outcomes: &[Outcome], forecasts: &[Forecast], rate: Rate) -> String {
    let row = |outcome: &Outcome| {
        let name = match outcome.strategy {
            Strategy::FixedRate(_) => {
                format!("fixed-rate {}/{}", rate.pods, duration::exact(rate.per).replace(' ', ""))
            }
            other => other.name().into(),
        };
        [name].into_iter().chain(outcome.figures())
    };
    let mut paragraphs = vec![
        format!(
            "{}. The busiest node's CPU needs {} for it.",
            printable(&scenario.title()),
            duration::text(scenario.floor())
        ),
        table(&["STRATEGY", "ALL READY", "MEAN READY", "RESTARTS"], outcomes.iter().map(row)),
        planner::verdict(scenario, outcomes),
    ];
    paragraphs.extend(planner::guess_note(scenario).map(|note| printable(&note)));
    let advice = planner::advise(scenario, outcomes);
    let mut lines: Vec<_> =
        advice.iter().take(MOST_ADVICE_SHOWN).map(|own| format!("- {}", printable(&own.message))).collect();
    if let more @ 1.. = advice.len() - lines.len() {
        lines.push(format!("- And {more} more, which -o json and --report list."));
    }
    paragraphs.extend((!lines.is_empty()).then(|| lines.join("\n")));
    paragraphs.extend(autoscalers::paragraphs(forecasts));
    paragraphs.join("\n\n")
}

fn json(inventory: &Inventory, scenario: &Scenario, outcomes: &[Outcome], forecasts: &[Forecast]) -> String {
    let seconds = |time: Millis| (time as f64 / 100.0).round() * 100.0 / SECOND as f64;
    let strategy = |outcome: &Outcome| {
        json!({
            "name": outcome.strategy.name(),
            "allReadySeconds": outcome.all_ready().map(seconds),
            "meanReadySeconds": outcome.mean_ready().map(seconds),
            "restarts": outcome.restarts(),
            "readyPods": outcome.ready_pods(),
        })
    };
    let cost = |(workload, cpu, source)| json!({"workload": workload, "startupCpuSeconds": cpu as f64 / SECOND as f64, "source": source});
    let plan = json!({
        "pods": scenario.starting_pods(),
        "unplacedPods": scenario.unplaced_pods(),
        "nodes": scenario.machines.len(),
        "floorSeconds": seconds(scenario.floor()),
        "strategies": outcomes.iter().map(strategy).collect::<Vec<_>>(),
        "autoscalers": forecasts.iter().map(autoscalers::json).collect::<Vec<_>>(),
        "verdict": planner::verdict(scenario, outcomes),
        "advice": planner::advise(scenario, outcomes),
        "costs": scenario.costs().map(cost).collect::<Vec<_>>(),
        "restsOnGuess": scenario.costs().any(|(.., source)| source == Source::Guess),
        "errors": inventory.problems.iter().map(ToString::to_string).collect::<Vec<_>>(),
    });
    format!("{plan:#}")
}

pub fn run(arguments: Arguments) -> Result<()> {
    ensure!(arguments.node.is_none() || arguments.event != EventName::Wake, "--node needs --event reboot or drain");
    let inventory = arguments.input.read()?;
    let event = match arguments.event {
        EventName::Wake => Event::Wake,
        EventName::Reboot => Event::Reboot(arguments.node.clone()),
        EventName::Drain => Event::Drain(arguments.node.clone()),
    };
    let assumed = Assumptions { startup_cpu: arguments.startup_cpu, hides_costs: arguments.hide_costs };
    let scenario = Scenario::new(&inventory, event, &assumed)?;
    let outcomes: Vec<_> = arguments.strategies().map(|strategy| arguments.simulate(&scenario, strategy)).collect();

    if let Some(file) = &arguments.report {
        let page = planner::report(&scenario, &outcomes);
        std::fs::write(file, page).with_context(|| format!("could not write {}", file.display()))?;
    }
    let forecasts = arguments.autoscalers.forecasts(&inventory, &assumed);
    let is_json = arguments.output.is_json();
    let plan = if is_json {
        json(&inventory, &scenario, &outcomes, &forecasts)
    } else {
        text(&scenario, &outcomes, &forecasts, arguments.rate)
    };
    let printed = writeln!(std::io::stdout(), "{plan}");
    input::require_whole(&inventory)?;
    let is_paced = outcomes.iter().any(|outcome| outcome.strategy == Strategy::Rampmeter);
    for outcome in outcomes.iter().filter(|outcome| !is_paced || outcome.strategy == Strategy::Rampmeter) {
        let (name, restarts) = (outcome.strategy.name(), outcome.restarts());
        ensure!(!arguments.fail_on_restarts || restarts == 0, "restarts under {name}: {restarts}");
    }
    Ok(printed?)
}
