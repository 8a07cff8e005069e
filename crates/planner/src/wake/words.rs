//! A wake's figures in words, the same in a terminal and on a page.

use std::collections::BTreeMap;

use jiff::Timestamp;
use rampmeter_core::duration::{text, to_a_tenth};
use rampmeter_core::{Millis, Reason, SECOND};

use super::between;
use super::choice::KnownWake;
use super::summary::{Awaited, CostlyStart, Ending, LearnedOrder, Restarted, Summary, Wait, WithPacing};
use crate::Source;
use crate::words::{count, some_of};

const MOST_WAKES_LISTED: usize = 8;

pub(super) fn time(seconds: u64) -> String {
    text(seconds * SECOND)
}

fn restarts(number: u64) -> String {
    if number == 0 { "no restart".into() } else { count(number as usize, "restart") }
}

pub(super) fn title(summary: &Summary, now: Timestamp) -> String {
    let Some(began) = summary.began else { return "No start of a pod is on record.".into() };
    let what = if summary.wakes == 1 { "A wake".into() } else { format!("{} wakes, in all", summary.wakes) };
    let (pods, nodes, ago) = (count(summary.pods, "pod"), count(summary.nodes, "node"), text(between(began, now)));
    format!("{what} of {pods} on {nodes}, from {} UTC ({ago} ago).", began.strftime("%Y-%m-%d %H:%M:%S"))
}

pub(super) fn verdict(summary: &Summary) -> String {
    if summary.pods == 0 {
        return "Pods tell of their starts while they exist. In paced and observed namespaces they are also stored."
            .into();
    }
    let (ready, restarts) = (summary.ready_pods, restarts(summary.restarts));
    let mut sentences = vec![match summary.last_ready_seconds.map(time) {
        Some(took) if ready == summary.pods => format!("All were Ready after {took}, with {restarts}."),
        Some(took) => format!("{ready} of {} were Ready after {took}, with {restarts} in all.", summary.pods),
        None => format!("None has become Ready, with {restarts} so far."),
    }];
    let needed = |floor| format!("the {} that the busiest node's CPU needs for its starts", time(floor));
    sentences.extend(summary.floor_seconds.map(|floor| {
        match summary.all_ready_seconds.filter(|_| summary.all_costs_known) {
            Some(took) => format!("That is {:.2} times the floor: {}.", took as f64 / floor as f64, needed(floor)),
            None => format!("The floor is at least {}.", needed(floor)),
        }
    }));
    sentences.extend(summary.mean_ready_seconds.map(|mean| format!("On average a pod took {}.", time(mean))));
    if let deleted @ 1.. = summary.pods - ready - summary.not_ready.len() {
        sentences.push(format!("Deleted before they were Ready: {deleted}."));
    }
    if !summary.not_ready.is_empty() {
        sentences.push(format!("Still not Ready: {}.", some_of(&summary.not_ready)));
    }
    if summary.incomplete {
        sentences.push("Some starts of that time may no longer be on record.".into());
    }
    let later = summary.known_wakes.iter().take_while(|own| !own.shown).filter(|own| own.restarts > 0);
    let later: Vec<_> = later.map(|own| format!("--wake {} had {}", own.number, own.restarts)).collect();
    if !later.is_empty() {
        sentences.push(format!("There were restarts later: {}.", some_of(&later)));
    }
    sentences.join(" ")
}

fn known_wakes(wakes: &[KnownWake]) -> Vec<String> {
    let line = |own: &KnownWake| {
        let (began, this) = (own.began.strftime("%Y-%m-%d %H:%M:%S"), if own.shown { " (shown)" } else { "" });
        format!("--wake {}: {began} UTC, {}, {}{this}.", own.number, count(own.pods, "pod"), restarts(own.restarts))
    };
    let listed = wakes.iter().filter(|own| own.number <= MOST_WAKES_LISTED || own.shown).take(MOST_WAKES_LISTED + 1);
    let mut lines: Vec<_> = listed.map(line).collect();
    let more = wakes.len() - lines.len();
    lines.extend((more > 0).then(|| format!("And {more} more, which -o json lists.")));
    if wakes.iter().all(|own| own.shown) { Vec::new() } else { lines }
}

fn learned_order(order: &[LearnedOrder]) -> Vec<String> {
    let mut groups = BTreeMap::<Vec<_>, Vec<_>>::new();
    for own in order {
        let mut needs: Vec<_> =
            own.needs.iter().map(|need| need.as_deref().unwrap_or("a workload elsewhere")).collect();
        needs.sort_unstable();
        groups.entry(needs).or_default().push(&own.workload);
    }
    groups.iter().map(|(needs, workloads)| format!("After {}: {}.", some_of(needs), some_of(workloads))).collect()
}

fn restarted(pods: &[Restarted]) -> Vec<String> {
    let mut causes = BTreeMap::<_, Vec<_>>::new();
    for own in pods {
        let code = own.exit_code.filter(|_| matches!(own.cause, Ending::Exit | Ending::Signal));
        causes.entry((own.cause, code)).or_default().push(format!("{} ({})", own.pod, own.restarts));
    }
    let line = |((cause, code), pods): ((Ending, Option<i32>), Vec<String>)| {
        let cause = match cause {
            Ending::Probe => "Killed by a probe",
            Ending::Memory => "Out of memory",
            Ending::Exit => "The app exited by itself",
            Ending::Signal => "Ended by a signal, when no probe was due",
            Ending::Unknown => "For a cause that is no longer on record",
        };
        format!("{cause}{}: {}.", code.map(|code| format!(", with code {code}")).unwrap_or_default(), some_of(&pods))
    };
    causes.into_iter().map(line).collect()
}

fn wait(wait: &Wait) -> String {
    let what = match wait.mostly_for {
        Awaited::Node => "for a node".into(),
        Awaited::SetUp => "for its set-up: volumes, images and its own init containers".into(),
        Awaited::Turn => format!("held, because {}", wait.reason.map_or("its turn had not come", Reason::cause)),
        Awaited::Image => "for its image".into(),
        Awaited::Restarts => "in runs that failed, and the back-off after them".into(),
    };
    format!("{}: {}, mostly {what}.", wait.pod, time(wait.waited_seconds))
}

fn cost(own: &CostlyStart) -> String {
    let source = if own.source == Source::Annotation { "as annotated" } else { "as measured" };
    let cpu = to_a_tenth((own.startup_cpu_seconds * SECOND as f64) as Millis);
    format!("{}: {cpu} of CPU a start, {source}, for {}.", own.workload, count(own.pods, "pod"))
}

fn with_pacing(paced: &WithPacing, summary: &Summary) -> Vec<String> {
    let holds: Vec<_> =
        paced.holds.iter().map(|hold| format!("{} for {}", hold.pod, time(hold.held_seconds))).collect();
    let mut lines = vec![match holds.len() {
        0 => "No pod would have been held for more than a moment.".into(),
        held => format!("{held} of {} would have been held: {}.", count(paced.pods, "pod"), some_of(&holds)),
    }];
    let instead =
        summary.all_ready_seconds.filter(|_| summary.wakes == 1).map(|took| format!(" instead of {}", time(took)));
    lines.push(match paced.all_ready_seconds {
        Some(took) => format!("All would have been Ready after {}{}.", time(took), instead.unwrap_or_default()),
        None => "Some would not have become Ready even so.".into(),
    });
    lines.push(match (paced.restarts, summary.restarts) {
        (0, 0) => "There would have been no restart either.".into(),
        (paced, real) => format!("There would have been {} instead of {real}.", restarts(paced)),
    });
    if !paced.guessed_workloads.is_empty() {
        let names = some_of(&paced.guessed_workloads);
        lines.push(format!("This guesses the cost of starts that never finished, and that they can finish: {names}."));
    }
    lines
}

impl Summary {
    /// Each with its heading. None is empty.
    pub fn lists(&self) -> Vec<(&'static str, Vec<String>)> {
        let mut unpaced = BTreeMap::<_, Vec<_>>::new();
        self.unpaced.iter().for_each(|own| unpaced.entry(own.cause).or_default().push(&own.pod));
        let unpaced = unpaced
            .iter()
            .map(|(cause, pods)| format!("{}, because {cause}: {}.", count(pods.len(), "pod"), some_of(pods)));
        let lists = [
            ("Restarts", restarted(&self.restarted)),
            ("Longest waits", self.longest_waits.iter().map(wait).collect()),
            ("Costliest starts", self.costliest_starts.iter().map(cost).collect()),
            ("Learned order", learned_order(&self.learned_order)),
            ("Unpaced", unpaced.collect()),
            ("With pacing, by the model", self.with_pacing.iter().flat_map(|own| with_pacing(own, self)).collect()),
            ("What would shorten it", self.advice.clone()),
            ("Wakes on record", known_wakes(&self.known_wakes)),
        ];
        lists.into_iter().filter(|(_, items): &(_, Vec<_>)| !items.is_empty()).collect()
    }
}
