//! A past wake on the page that a plan has.

use std::collections::BTreeSet;

use rampmeter_api::crd::start_log::{PodStart, Seconds};
use rampmeter_core::Millis;
use rampmeter_sim::{Activity, Trace};

use super::words::time;
use super::{Summary, Wake, between, millis};
use crate::inventory::starts::Recorded;
use crate::report::{Axis, Page, Section};
use crate::{Outcome, Strategy};

const FOOTNOTE: &str = "Times come from pods' statuses, in whole seconds. A status keeps only a pod's last failed run, so \
                        earlier ones are drawn as one with their back-offs.";

fn timeline(start: &PodStart) -> Vec<(Seconds, Activity)> {
    let first_run = if start.failure.is_some() { Activity::Wasted } else { Activity::Starting };
    let steps = [
        (Some(0), Activity::SetUp),
        (start.held, Activity::Held),
        (start.released, Activity::SetUp),
        (start.launched, first_run),
        (start.failure.as_ref().map(|run| run.until), Activity::BackOff),
        (start.relaunched, Activity::Starting),
        (start.ready, Activity::Ready),
        (start.ended, Activity::Gone),
    ];
    let mut steps: Vec<_> = steps.into_iter().filter_map(|(time, activity)| Some((time?, activity))).collect();
    steps.sort_by_key(|&(time, _)| time);
    steps
}

impl Wake<'_> {
    pub fn page(&self, summary: &Summary) -> String {
        let starts: Vec<&Recorded> = self.starts().collect();
        let origin = summary.began.unwrap_or(self.now);
        let nodes = Vec::from_iter(starts.iter().map(|own| &own.start.node).collect::<BTreeSet<_>>());
        let trace = |(number, own): (u64, &&Recorded)| {
            let on_axis = |time: Seconds| between(origin, own.start.began) + millis(time);
            Trace {
                number,
                service: 0,
                node: nodes.binary_search(&&own.start.node).unwrap_or(0),
                ready_at: own.start.ready.map(on_axis),
                restarts: own.restarts() as u32,
                exits: 0,
                took: 0,
                timeline: timeline(&own.start).into_iter().map(|(time, activity)| (on_axis(time), activity)).collect(),
            }
        };
        let traces: Vec<Trace> = (0..).zip(&starts).map(trace).collect();
        let last_change: Option<Millis> = traces.iter().filter_map(|own| Some(own.timeline.last()?.0)).max();
        let ended = last_change.unwrap_or(0);
        let axis = || Axis::up_to(ended.max(self.replay.iter().filter_map(|own| own.outcome.all_ready()).sum()));
        let (strategy, learned, cpu_changes) = (Strategy::Unpaced, Vec::new(), Vec::new());
        let outcome =
            Outcome { strategy, ended: axis().end, writes: 0, restarts_of_others: 0, learned, traces, cpu_changes };

        let [all_ready, mean] =
            [summary.all_ready_seconds, summary.mean_ready_seconds].map(|own| own.map_or("-".into(), time));
        let node_name = |node: usize| nodes[node].clone().unwrap_or_else(|| "no node".into());
        let pod_name = |trace: &Trace| starts[trace.number as usize].full_name();
        let measured = Section {
            figures: [all_ready, mean, summary.restarts.to_string()],
            ..Section::new("measured", &outcome, axis(), &node_name, &pod_name)
        };
        let modelled =
            self.replay.iter().map(|own| Section::modelled("paced-by-the-model", &own.scenario, &own.outcome, axis()));
        let page = Page {
            title: summary.title.trim_end_matches('.').into(),
            verdict: summary.verdict.clone(),
            guess: None,
            first_column: "Wake",
            footnote: FOOTNOTE.into(),
            lists: summary.lists(),
            sections: std::iter::once(measured).chain(modelled).collect(),
        };
        rampmeter_api::text::printable_lines(&page.to_string())
    }
}
