//! A plan as one page, with no script and nothing to fetch.

mod chart;
mod timeline;

use askama::Template;

use crate::duration::text;
use crate::{Advice, Outcome, Scenario, advise, guess_note, verdict};
use chart::{Axis, Chart};
use timeline::Timeline;

struct Section {
    name: &'static str,
    figures: [String; 3],
    axis: Axis,
    charts: [Chart; 2],
    timeline: Timeline,
}

#[derive(Template)]
#[template(path = "report.html")]
struct Page {
    title: String,
    floor: String,
    verdict: String,
    guess: Option<String>,
    advice: Vec<Advice>,
    sections: Vec<Section>,
}

/// The outcomes need their timelines.
pub fn report(scenario: &Scenario, outcomes: &[Outcome]) -> String {
    // Strategies share an axis, but for one that is so slow that it would squash the others.
    let quickest = outcomes.iter().map(|outcome| outcome.ended).min().unwrap_or(0);
    let shared = outcomes.iter().map(|outcome| outcome.ended).filter(|&end| end <= 4 * quickest).max().unwrap_or(0);
    let section = |outcome: &Outcome| {
        let axis = Axis::up_to(outcome.ended.max(shared));
        Section {
            name: outcome.strategy.name(),
            figures: outcome.figures(),
            charts: [Chart::of_ready_pods(outcome, &axis), Chart::of_cpu(scenario, outcome, &axis)],
            timeline: Timeline::of(scenario, outcome, &axis),
            axis,
        }
    };
    let page = Page {
        title: scenario.title(),
        floor: text(scenario.floor()),
        verdict: verdict(scenario, outcomes),
        guess: guess_note(scenario),
        advice: advise(scenario, outcomes),
        sections: outcomes.iter().map(section).collect(),
    };
    page.to_string()
}
