//! `plan`: a wake, a reboot, a drain or a minute of CronJobs, modelled under each strategy.

mod autoscalers;
pub mod costs;

use std::io::Write;
use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use clap::ValueEnum;
use indicatif::{ProgressBar, ProgressStyle};
use rampmeter_core::{Millis, Rate, SECOND};
use rampmeter_planner::autoscaling::Forecast;
use rampmeter_planner::{
    self as planner, Assumptions, BreakEven, Event, Inventory, Outcome, Plan, Run, Runner, Scenario, Source, Strategy,
    duration,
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
    Cron,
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
    /// In a wake: the nodes join one after another, over this time
    #[arg(long, value_name = "DURATION", value_parser = duration::parse)]
    nodes_arrive_over: Option<Millis>,
    /// Each workload's image has to be pulled on each node, one at a time, and takes this long
    #[arg(long, value_name = "DURATION", value_parser = duration::parse)]
    pull: Option<Millis>,
    #[command(flatten)]
    costs: costs::Arguments,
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
    /// Exit with 1 unless no cost is a guess, and every pod is planned, finds a node and turns Ready with no restart:
    /// under rampmeter, or without that strategy under every chosen one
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

fn progress_bar(scenario: &Scenario, name: &'static str, length: u64, unit: &'static str) -> ProgressBar {
    let pods = scenario.starting_pods();
    let bar = if pods < PROGRESS_FROM { ProgressBar::hidden() } else { ProgressBar::new(length) };
    if pods >= PROGRESS_FROM && bar.is_hidden() {
        eprintln!("Modelling {name} for {pods} pods.");
    }
    let style =
        ProgressStyle::with_template("{prefix:12} {bar:30} {pos} of {len} {msg}").expect("the template is good");
    bar.with_style(style).with_prefix(name).with_message(unit)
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

    fn runs(&self) -> Vec<Run> {
        let (horizon, seed, keeps_timelines) = (self.horizon, self.seed, self.report.is_some());
        self.strategies().map(|strategy| Run { strategy, horizon, seed, keeps_timelines }).collect()
    }
}

struct WithProgress;

impl Runner for WithProgress {
    fn simulate(&self, scenario: &Scenario, run: Run) -> Outcome {
        let bar = progress_bar(scenario, run.strategy.name(), scenario.starting_pods() as u64, "Ready");
        planner::simulate(scenario, run, &|more| bar.inc(more as u64))
    }

    fn watch_break_even(&self, scenario: &Scenario) -> Box<dyn Fn()> {
        let bar = progress_bar(scenario, "break-even", planner::BREAK_EVEN_RUNS, "runs");
        Box::new(move || bar.inc(1))
    }
}

fn text(plan: &Plan, forecasts: &[Forecast], arguments: &Arguments) -> String {
    let (scenario, rate) = (&plan.scenario, arguments.rate);
    let row = |outcome: &Outcome| {
        let name = match outcome.strategy {
            Strategy::FixedRate(_) => {
                format!("fixed-rate {}/{}", rate.pods, duration::exact(rate.per).replace(' ', ""))
            }
            other => other.name().into(),
        };
        [name].into_iter().chain(outcome.figures())
    };
    let title = printable(&scenario.title());
    let figures = [
        format!("{title}. The busiest node's CPU needs {} for it.", duration::text(scenario.floor())),
        table(&["STRATEGY", "ALL READY", "MEAN READY", "RESTARTS"], plan.outcomes.iter().map(row)),
    ];
    let words = std::iter::once(printable(&plan.verdict()));
    let mut paragraphs: Vec<_> = match plan.is_forecast() {
        true => figures.into_iter().chain(words).collect(),
        // Figures that rest on a guess are shown only to whoever made that guess.
        false if arguments.costs.has_guess() => words.chain(figures).collect(),
        false => [format!("{title}.")].into_iter().chain(words).collect(),
    };
    let advice = plan.advice();
    let mut lines: Vec<_> =
        advice.iter().take(MOST_ADVICE_SHOWN).map(|own| format!("- {}", printable(&own.message))).collect();
    if let more @ 1.. = advice.len() - lines.len() {
        lines.push(format!("- And {more} more, which -o json and --report list."));
    }
    paragraphs.extend((!lines.is_empty()).then(|| lines.join("\n")));
    paragraphs.extend(costs::paragraph(scenario));
    paragraphs.extend(autoscalers::paragraphs(forecasts));
    paragraphs.join("\n\n")
}

fn json(inventory: &Inventory, plan: &Plan, forecasts: &[Forecast]) -> String {
    let Plan { scenario, outcomes, .. } = plan;
    let seconds = |time: Millis| (time as f64 / 100.0).round() * 100.0 / SECOND as f64;
    let strategy = |outcome: &Outcome| {
        json!({
            "name": outcome.strategy.name(),
            "allReadySeconds": outcome.all_ready().map(seconds),
            "meanReadySeconds": outcome.mean_ready().map(seconds),
            "restarts": outcome.restarts(),
            "readyPods": outcome.ready_pods(),
            "missedDeadlines": scenario.missed_deadlines(outcome),
        })
    };
    let cost = |(workload, cpu, source): (&str, Millis, Source)| json!({"workload": workload, "startupCpuSeconds": cpu as f64 / SECOND as f64, "source": source, "bound": source.bound()});
    let break_even = plan.break_even.as_ref().map(|found| match found {
        BreakEven::Always => json!({"startupCpuSeconds": 0.0, "workloads": [], "aloneSeconds": null}),
        BreakEven::Never => json!({"startupCpuSeconds": null, "workloads": [], "aloneSeconds": null}),
        BreakEven::At { cpu, workloads, alone } => {
            json!({"startupCpuSeconds": seconds(*cpu), "workloads": workloads, "aloneSeconds": alone.map(seconds)})
        }
    });
    let plan = json!({
        "breakEven": break_even,
        "overQuotaPods": scenario.refused_pods(),
        "notPlanned": plan.not_planned(),
        "notes": inventory.notes,
        "pods": scenario.starting_pods(),
        "unplacedPods": scenario.unplaced_pods(),
        "nodes": scenario.machines.len(),
        "floorSeconds": seconds(scenario.floor()),
        "strategies": outcomes.iter().map(strategy).collect::<Vec<_>>(),
        "autoscalers": forecasts.iter().map(autoscalers::json).collect::<Vec<_>>(),
        "verdict": plan.verdict(),
        "advice": plan.advice(),
        "costs": scenario.costs().map(cost).collect::<Vec<_>>(),
        "restsOnGuess": scenario.rests_on_guess(),
        "errors": inventory.problems.iter().map(ToString::to_string).collect::<Vec<_>>(),
    });
    format!("{plan:#}")
}

pub fn run(arguments: Arguments) -> Result<()> {
    let is_of_node = matches!(arguments.event, EventName::Reboot | EventName::Drain);
    ensure!(arguments.node.is_none() || is_of_node, "--node needs --event reboot or drain");
    ensure!(
        arguments.nodes_arrive_over.is_none() || arguments.event == EventName::Wake,
        "--nodes-arrive-over needs --event wake"
    );
    let mut inventory = arguments.input.read_for_plan()?;
    inventory.pull = arguments.pull.unwrap_or(0);
    inventory.spread_arrivals(arguments.nodes_arrive_over.unwrap_or(0));
    arguments.costs.state(&mut inventory)?;
    let event = match arguments.event {
        EventName::Wake => Event::Wake,
        EventName::Cron => Event::Cron(None),
        EventName::Reboot => Event::Reboot(arguments.node.clone()),
        EventName::Drain => Event::Drain(arguments.node.clone()),
    };
    let assumed = Assumptions { startup_cpu: arguments.costs.guess(), hides_costs: arguments.hide_costs };
    let plan = Plan::new(&inventory, event, &assumed, &arguments.runs(), &WithProgress)?;

    let forecasts = arguments.autoscalers.forecasts(&inventory, &assumed);
    if let Some(file) = &arguments.report {
        let page = planner::report(&plan, &forecasts);
        std::fs::write(file, page).with_context(|| format!("could not write {}", file.display()))?;
    }
    let is_json = arguments.output.is_json();
    let text = if is_json { json(&inventory, &plan, &forecasts) } else { text(&plan, &forecasts, &arguments) };
    let printed = writeln!(std::io::stdout(), "{}", arguments.output.printable(&text));
    input::require_whole(&inventory)?;
    if let Some(danger) = plan.danger().filter(|_| arguments.fail_on_restarts) {
        bail!("{}", printable(&danger));
    }
    Ok(printed?)
}
