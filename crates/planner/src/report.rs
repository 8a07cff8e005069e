//! A plan or a past wake as one page, with no script and nothing to fetch.

mod chart;
mod timeline;

use askama::Template;
use rampmeter_core::duration::to_a_tenth;

use crate::autoscaling::Forecast;
use crate::duration::text;
use crate::{Outcome, Plan, Scenario};
pub(crate) use chart::Axis;
use chart::Chart;
use rampmeter_sim::Trace;
use timeline::Timeline;

pub(crate) struct Section {
    pub name: &'static str,
    pub figures: [String; 3],
    pub axis: Axis,
    pub charts: Vec<Chart>,
    pub timeline: Timeline,
}

impl Section {
    pub fn new(
        name: &'static str,
        outcome: &Outcome,
        axis: Axis,
        node_name: &dyn Fn(usize) -> String,
        pod_name: &dyn Fn(&Trace) -> String,
    ) -> Self {
        let (charts, timeline) =
            (vec![Chart::of_ready_pods(outcome, &axis)], Timeline::of(outcome, &axis, node_name, pod_name));
        Self { name, figures: outcome.figures(), axis, charts, timeline }
    }

    /// Only the model knows how busy the CPU was.
    pub fn modelled(name: &'static str, scenario: &Scenario, outcome: &Outcome, axis: Axis) -> Self {
        let (node_name, pod_name) = (
            |node: usize| scenario.machines[node].name.clone(),
            |trace: &Trace| {
                let service = &scenario.services[trace.service];
                format!("{}/{}", service.pod.id.namespace, service.name)
            },
        );
        let mut section = Self::new(name, outcome, axis, &node_name, &pod_name);
        section.charts.push(Chart::of_cpu(scenario, outcome, &section.axis));
        section
    }
}

#[derive(Template)]
#[template(path = "report.html")]
pub(crate) struct Page {
    pub title: String,
    pub verdict: String,
    pub guess: Option<String>,
    pub first_column: &'static str,
    pub footnote: String,
    /// Each with its heading.
    pub lists: Vec<(&'static str, Vec<String>)>,
    pub sections: Vec<Section>,
}

fn forecast(own: &Forecast) -> String {
    format!(
        "{}/{} needs {} replicas. It peaks at {} as it is written, and at {} on warm_cpu_utilization. Its pods warm up for {}, by {}.",
        own.namespace,
        own.name,
        own.needed,
        own.peak(),
        own.peak_on_warm_cpu,
        text(own.warmup),
        own.warmup_source.words()
    )
}

/// The plan's outcomes need their timelines.
pub fn report(plan: &Plan, forecasts: &[Forecast]) -> String {
    let Plan { scenario, outcomes, .. } = plan;
    // Strategies share an axis, but for one that is so slow that it would squash the others.
    let quickest = outcomes.iter().map(|outcome| outcome.ended).min().unwrap_or(0);
    let shared = outcomes.iter().map(|outcome| outcome.ended).filter(|&end| end <= 4 * quickest).max().unwrap_or(0);
    let section = |outcome: &Outcome| {
        Section::modelled(outcome.strategy.name(), scenario, outcome, Axis::up_to(outcome.ended.max(shared)))
    };
    let advice: Vec<_> = plan.advice().into_iter().map(|own| own.message).collect();
    let cost = |(name, cpu, source): (&str, _, crate::Source)| {
        format!("{name}: {}, from {}.", to_a_tenth(cpu), source.words())
    };
    let lists = [
        ("Advice", advice),
        ("Autoscalers", forecasts.iter().map(forecast).collect()),
        ("Not planned", plan.not_planned().to_vec()),
        ("The CPU time of each start", scenario.costs().map(cost).collect()),
    ];
    let floor = text(scenario.floor());
    let page = Page {
        title: scenario.title(),
        first_column: "Strategy",
        footnote: format!(
            "This is a model, not a measurement. The busiest node's CPU needs {floor} for its starts, so nothing can be quicker."
        ),
        verdict: plan.verdict(),
        guess: (!plan.is_forecast()).then(|| "These figures are no forecast, since they rest on a guess.".into()),
        lists: lists.into_iter().filter(|(_, items)| !items.is_empty()).collect(),
        sections: outcomes.iter().map(section).collect(),
    };
    rampmeter_api::text::printable_lines(&page.to_string())
}
