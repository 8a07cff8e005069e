//! The part of a plan that tells of HorizontalPodAutoscalers.

use anyhow::{Context, Result, ensure};
use rampmeter_api::names::{WARM_CPU, WARMUP};
use rampmeter_core::{MINUTE, Millis};
use rampmeter_planner::autoscaling::{self, Forecast, Metric, Step, Trial};
use rampmeter_planner::{Assumptions, Inventory, Source, duration};
use serde_json::{Value, json};

use crate::output::{printable, table};

const LATEST_STEP: Millis = 24 * 60 * MINUTE;

#[derive(clap::Args)]
#[group(id = "autoscalers")]
pub struct Arguments {
    /// For autoscalers: the load, in percent of what the first replicas carry at their target. Steps: 120%,240%@10m
    #[arg(long, value_name = "PERCENT[@DURATION]", value_delimiter = ',', default_value = "120%", value_parser = step)]
    load: Vec<Step>,
    /// A guess at how long a pod whose warm-up is not known goes on at full speed after it is Ready
    #[arg(long, value_name = "DURATION", default_value = "1m", value_parser = duration::parse)]
    warmup: Millis,
}

fn step(text: &str) -> Result<Step> {
    let (percent, at) = text.split_once('@').map_or((text, None), |(percent, at)| (percent, Some(at.trim())));
    let percent = percent.trim().strip_suffix('%').and_then(|digits| digits.trim().parse().ok());
    let at = at.filter(|at| !matches!(*at, "0" | "0s")).map_or(Ok(0), duration::parse)?;
    ensure!(at <= LATEST_STEP, "a step must come within 24h");
    Ok(Step { percent: percent.context("it must be like 120% or 240%@10m")?, at })
}

impl Arguments {
    /// It prints a note for each autoscaler that can't be modelled.
    pub fn forecasts(&self, inventory: &Inventory, assumed: &Assumptions) -> Vec<Forecast> {
        let mut trial = Trial { load: self.load.clone(), from_minimum: false, warmup: self.warmup };
        trial.load.sort_by_key(|step| step.at);
        let forecasts = autoscaling::forecasts(inventory, assumed, &trial).into_iter();
        forecasts.filter_map(|outcome| outcome.map_err(|note| eprintln!("note: {}", printable(&note))).ok()).collect()
    }
}

pub fn paragraphs(forecasts: &[Forecast]) -> Vec<String> {
    let row = |own: &Forecast| {
        let guess = if own.warmup_source == Source::Guess { " (guess)" } else { "" };
        let metric = if own.metric == Metric::Cpu { "cpu" } else { WARM_CPU };
        let names = [format!("{}/{}", own.namespace, own.name), metric.into(), duration::text(own.warmup) + guess];
        let counts = [own.needed, own.peak(), own.peak_on_warm_cpu].map(|count| count.to_string());
        names.map(|name| printable(&name)).into_iter().chain(counts)
    };
    let header = ["AUTOSCALER", "METRIC", "WARM-UP", "NEEDED", "PEAK REPLICAS", "PEAK ON WARM CPU"];
    let misled = format!("Where warm-up raises the peak, scale on {WARM_CPU}: `rampmeter doctor` prints the change.");
    let guessed = format!("A guessed warm-up is --warmup. State the real one as {WARMUP}, or let rampmeter learn it.");
    let paragraphs = [
        (!forecasts.is_empty()).then(|| table(&header, forecasts.iter().map(row))),
        forecasts.iter().any(Forecast::is_misled_by_warmup).then_some(misled),
        forecasts.iter().any(|own| own.warmup_source == Source::Guess).then_some(guessed),
    ];
    paragraphs.into_iter().flatten().collect()
}

pub fn json(forecast: &Forecast) -> Value {
    json!({
        "namespace": forecast.namespace,
        "name": forecast.name,
        "metric": forecast.metric,
        "warmupSeconds": duration::seconds(forecast.warmup),
        "warmupSource": forecast.warmup_source,
        "neededReplicas": forecast.needed,
        "peakReplicas": forecast.peak(),
        "peakOnCpu": forecast.peak_on_cpu,
        "peakOnWarmCpu": forecast.peak_on_warm_cpu,
    })
}
