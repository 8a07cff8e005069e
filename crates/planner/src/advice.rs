//! What a plan comes to, in words.

use rampmeter_core::{MINUTE, Millis, SECOND};
use serde::Serialize;

use crate::duration::{exact, text};
use crate::service::Service;
use crate::{Outcome, Scenario, Source, Strategy};

/// A limit is worth a word if it makes a start this many times as long, and this much longer.
const NOTABLE_SLOWDOWN: (u64, Millis) = (2, 5 * SECOND);
const HELM_TIMEOUT: Millis = 5 * MINUTE;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Topic {
    DoesNotFit,
    ImpatientProbe,
    SlowLimit,
    LongWait,
}

#[derive(Clone, Debug, Serialize)]
pub struct Advice {
    pub topic: Topic,
    pub workload: Option<String>,
    pub message: String,
}

fn about(topic: Topic, service: &Service, words: String) -> Advice {
    let guess =
        if service.source == Source::Guess && topic != Topic::DoesNotFit { " (Its cost is a guess.)" } else { "" };
    Advice { topic, workload: Some(service.title.clone()), message: format!("{}: {words}{guess}", service.title) }
}

fn impatient_probe(service: &Service, alone: Millis) -> Option<Advice> {
    let patience = service.paced_probes.patience().filter(|&patience| patience < alone)?;
    let words = format!(
        "its probe is too impatient even alone. The start takes {} and can be killed after {}. Lengthen the startup \
         probe, or set minPatience in a StartPolicy.",
        text(alone),
        text(patience)
    );
    Some(about(Topic::ImpatientProbe, service, words))
}

fn slow_limit(service: &Service, alone: Millis, node_millicores: u64) -> Option<Advice> {
    let limit = service.pod.share.limit_millicores?;
    let unlimited = service.start.time_on(node_millicores);
    let (factor, loss) = NOTABLE_SLOWDOWN;
    let words = format!(
        "its CPU limit of {limit}m makes a start of {} take {}. Raise or remove it.",
        text(unlimited),
        text(alone)
    );
    (alone >= factor * unlimited && alone >= unlimited + loss).then(|| about(Topic::SlowLimit, service, words))
}

/// The gravest first.
pub fn advise(scenario: &Scenario, outcomes: &[Outcome]) -> Vec<Advice> {
    let mut advice = Vec::new();
    for (&service, count) in &scenario.unplaced {
        let service = &scenario.services[service];
        let (cpu, memory) = (service.pod.requests.millicores, service.pod.requests.bytes.div_ceil(1 << 20));
        let words = format!(
            "{count} of its pods, at {cpu}m and {memory}Mi each, don't fit on any node that they may use, and stay \
             Pending. Add nodes, lower the requests, or check selectors and taints."
        );
        advice.push(about(Topic::DoesNotFit, service, words));
    }
    for (service, node_millicores) in scenario.starting_services() {
        let alone = service.start.time_on(service.millicores().min(node_millicores));
        advice.extend(impatient_probe(service, alone).into_iter().chain(slow_limit(service, alone, node_millicores)));
    }
    let paced = outcomes.iter().find(|outcome| outcome.strategy == Strategy::Rampmeter);
    if let Some(time) = paced.and_then(Outcome::all_ready).filter(|&time| time > HELM_TIMEOUT) {
        let message =
            format!("The last pod takes {}, so give `helm --wait` a longer --timeout than its 5m.", text(time));
        advice.push(Advice { topic: Topic::LongWait, workload: None, message });
    }
    advice.sort_by_key(|advice| advice.topic);
    advice
}

fn result(outcome: &Outcome) -> String {
    let restarts = match outcome.restarts() {
        0 => "no restart".into(),
        1 => "1 restart".into(),
        count => format!("{count} restarts"),
    };
    match outcome.all_ready() {
        Some(time) => format!("all are Ready in {}, with {restarts}", text(time)),
        None => {
            let (ready, pods) = (outcome.ready_pods(), outcome.traces.len());
            format!("{ready} of {pods} are Ready after {}, with {restarts}", text(outcome.ended))
        }
    }
}

pub fn verdict(scenario: &Scenario, outcomes: &[Outcome]) -> String {
    if scenario.starting_pods() == 0 {
        return "No pod fits on any node.".into();
    }
    let of = |strategy| outcomes.iter().find(|outcome| outcome.strategy == strategy);
    let (unpaced, paced) = (of(Strategy::Unpaced), of(Strategy::Rampmeter));
    let is_hopeless = advise(scenario, &[]).iter().any(|advice| advice.topic == Topic::ImpatientProbe);
    let mut sentences = Vec::new();
    match unpaced.map(Outcome::restarts) {
        Some(0) => sentences.push("No stampede.".into()),
        Some(restarts) if is_hopeless && paced.is_some_and(|paced| restarts > 2 * paced.restarts()) => {
            sentences.push("This cluster stampedes, and some starts are killed even alone.".into());
        }
        Some(_) if is_hopeless => {
            sentences.push("Some starts are killed even alone, which pacing can't prevent.".into())
        }
        Some(_) => sentences.push("This cluster stampedes.".into()),
        None => {}
    }
    sentences.extend(unpaced.map(|outcome| format!("Unpaced, {}.", result(outcome))));
    sentences.extend(paced.map(|outcome| format!("With rampmeter, {}.", result(outcome))));
    if sentences.is_empty() {
        sentences
            .extend(outcomes.iter().map(|outcome| format!("With {}, {}.", outcome.strategy.name(), result(outcome))));
    }
    if let count @ 1.. = scenario.unplaced_pods() {
        sentences.push(format!("That leaves out the pods that don't fit: {count}."));
    }
    sentences.join(" ")
}

/// `None` where no cost is a guess.
pub fn guess_note(scenario: &Scenario) -> Option<String> {
    let guesses: Vec<_> = scenario.costs().filter(|&(.., source)| source == Source::Guess).collect();
    let (name, cost, _) = guesses.first()?;
    let whom = match guesses.len() {
        1 => (*name).to_owned(),
        count if count == scenario.costs().count() => "any workload".into(),
        count => format!("{count} of the {} workloads", scenario.costs().count()),
    };
    Some(format!(
        "These figures rest on a guess: {} of CPU for a start of {whom}. Change it with --startup-cpu, or annotate pod \
         templates with rampmeter.dev/startup-cpu.",
        exact(*cost)
    ))
}
