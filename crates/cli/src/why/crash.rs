//! The part of an answer that tells of a pod which is failing, or starting with nothing to pace it.

use rampmeter_api::eviction::rescue::words::{self, seconds};
use rampmeter_core::duration::to_a_tenth;
use rampmeter_core::rescue::{Case, Cause, Consent, Crash, Finding, Node};
use rampmeter_core::{Millis, PodId, SECOND};
use serde::Serialize;

use crate::hindrance::Hindrance;
use crate::output::count;
use crate::survey::Survey;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Trouble {
    container: String,
    restarts: i32,
    ended_by: Option<&'static str>,
    crowded: bool,
    other_starts: usize,
    cpu_seconds: Option<f64>,
    needed_cpu_seconds: Option<f64>,
    next_step: String,
    #[serde(skip)]
    pub is_looping: bool,
    /// They follow the pod's name.
    #[serde(skip)]
    pub words: String,
}

fn ended_by(case: &Case, crash: &Crash) -> &'static str {
    match crash.cause {
        Cause::Probe if case.container.probe.as_ref().is_some_and(|probe| probe.is_startup) => "startupProbe",
        Cause::Probe => "livenessProbe",
        Cause::OutOfMemory => "outOfMemory",
        Cause::Exit(_) => "exit",
        Cause::Signal(_) => "signal",
    }
}

fn end(case: &Case, crash: &Crash) -> String {
    let (name, length) = (&case.container.name, seconds(crash.run.end - crash.run.start));
    match crash.cause {
        Cause::Probe => {
            let probe = ended_by(case, crash).trim_end_matches("Probe");
            format!("The kubelet killed its container {name} after {length}, because its {probe} probe had not passed.")
        }
        Cause::OutOfMemory => format!("The kernel killed its container {name} after {length}: it ran out of memory."),
        Cause::Exit(code) => format!("Its container {name} exited by itself after {length}, with code {code}."),
        Cause::Signal(code) => format!(
            "A signal ended its container {name} after {length}, with code {code}. No probe of its start was due then."
        ),
    }
}

fn company(survey: &Survey, case: &Case, node: &str) -> String {
    let others = format!("{} on {node}", count(case.crowd.others, "other start"));
    match case.finding {
        _ if case.crowd.is_crowding() => format!("It was crowded: it shared the CPU with {others}."),
        _ if case.pod.was_seen_crowded => format!("It was crowded: the controller saw it share the CPU of {node}."),
        Finding::Crowded => format!("It was probably crowded, as its replicas on {node} were."),
        _ if !survey.sees_all_pods() => "Whether it was crowded turns on pods that you may not list.".into(),
        _ if case.crowd.others > 0 => {
            format!("It was not crowded by other starts: there was CPU enough beside {others}.")
        }
        _ => format!("It was not crowded by other starts: there was none on {node}."),
    }
}

fn next_step(survey: &Survey, case: &Case, node: &str) -> String {
    let consent = Consent { stateful_sets: true, ..Consent::default() };
    let rescue = format!("`rampmeter rescue --node {node}` has the caught pods replaced, so that they start in turn.");
    match Hindrance::of(survey, case, consent).filter(|hindrance| !hindrance.may_pass) {
        None if case.finding == Finding::NeedsBoost => {
            format!("`rampmeter rescue --node {node}` has it replaced, since {}.", words::finding(case))
        }
        None => rescue,
        Some(_) if case.finding == Finding::OwnFault => format!("Pacing can't help it. {}", words::remedy(case)),
        Some(Hindrance { cause, remedy, .. }) => {
            format!("`rampmeter rescue` would leave it alone, because {cause}. {remedy}")
        }
    }
}

impl Trouble {
    pub fn counts_restarts_of(&self, container: &str) -> bool {
        self.container == container && self.ended_by.is_some()
    }

    pub fn of(survey: &Survey, name: &str, node: &Node, pod: &PodId) -> Option<Self> {
        let case = node.cases(survey.now()).into_iter().find(|case| case.pod.id == *pod)?;
        let kill = case.crash.as_ref().filter(|crash| crash.cause == Cause::Probe);
        let got = kill.map(|crash| case.crowd.cpu_in(crash.run.end - crash.run.start));
        let needed = case.pod.cost.filter(|cost| cost.is_known()).map(|cost| cost.expected as Millis);
        let restarts = count(case.container.restarts.max(0) as usize, "restart");
        let mut lines = vec![match &case.crash {
            _ if case.is_crash_looping() => format!("is crash-looping, with {restarts} so far."),
            Some(_) if case.container.trouble.is_none() => format!("is starting again, with {restarts} so far."),
            _ => format!("is in trouble: {}.", words::finding(&case)),
        }];
        lines.extend(case.crash.as_ref().map(|crash| end(&case, crash)));
        if let Some(got) = got.map(to_a_tenth) {
            lines.push(company(survey, &case, name));
            lines.push(match needed.map(to_a_tenth) {
                Some(needed) => {
                    format!("It got at most about {got} of CPU time, of the {needed} that its start needs.")
                }
                None => {
                    format!("It got at most about {got} of CPU time. What its start needs has not been learned yet.")
                }
            });
        } else if case.finding == Finding::Doomed && case.crash.is_some() {
            lines.push(format!("Now {}.", words::finding(&case)));
        }
        let next_step = next_step(survey, &case, name);
        lines.push(format!("Next: {next_step}"));
        let in_seconds = |time: Millis| time as f64 / SECOND as f64;
        Some(Self {
            container: case.container.name.to_string(),
            restarts: case.container.restarts,
            ended_by: case.crash.as_ref().map(|crash| ended_by(&case, crash)),
            crowded: case.crowd.is_crowding() || case.pod.was_seen_crowded || case.finding == Finding::Crowded,
            other_starts: case.crowd.others,
            cpu_seconds: got.map(in_seconds),
            needed_cpu_seconds: needed.map(in_seconds),
            next_step,
            is_looping: case.is_crash_looping(),
            words: lines.join("\n"),
        })
    }
}
