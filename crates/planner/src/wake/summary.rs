//! A wake's figures. They are also its JSON.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use rampmeter_api::crd::start_log::{Pacing, PodStart, Seconds};
use rampmeter_api::names::ENABLED;
use rampmeter_core::rescue::Cause;
use rampmeter_core::{Millis, Reason, SECOND};
use serde::Serialize;

use super::choice::{KnownWake, label};
use super::replay::Replay;
use super::{Wake, advice, millis, words};
use crate::duration::seconds;
use crate::inventory::starts::Recorded;
use crate::{Inventory, Source};

/// How many of the longest waits and the costliest starts are told.
const TOP: usize = 5;
/// A shorter wait is the kubelet's ordinary work. It is also when a held pod gets its Event.
const NOTABLE: Millis = 3 * SECOND;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Awaited {
    Node,
    SetUp,
    Turn,
    Image,
    Restarts,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Wait {
    pub pod: String,
    pub node: Option<String>,
    /// From its creation until the run that became Ready began.
    pub waited_seconds: u64,
    pub mostly_for: Awaited,
    /// What held it last.
    pub reason: Option<Reason>,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct CostlyStart {
    pub workload: String,
    pub pods: usize,
    pub startup_cpu_seconds: f64,
    pub source: Source,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Ending {
    Probe,
    Memory,
    Exit,
    Signal,
    Unknown,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Restarted {
    pub pod: String,
    pub restarts: u64,
    /// Both of its last failed run. A status keeps no earlier one.
    pub cause: Ending,
    pub exit_code: Option<i32>,
}

#[derive(Debug, Serialize)]
pub struct LearnedOrder {
    pub workload: String,
    /// `None` for one that is gone, or in a namespace that was not read.
    pub needs: Vec<Option<String>>,
}

#[derive(Debug, Serialize)]
pub struct Unpaced {
    pub pod: String,
    pub cause: &'static str,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Hold {
    pub pod: String,
    pub held_seconds: u64,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct WithPacing {
    pub pods: usize,
    pub all_ready_seconds: Option<u64>,
    pub mean_ready_seconds: Option<u64>,
    pub restarts: u64,
    /// The longest first.
    pub holds: Vec<Hold>,
    pub guessed_workloads: Vec<String>,
}

#[derive(Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Summary {
    pub title: String,
    pub verdict: String,
    pub began: Option<Timestamp>,
    pub wakes: usize,
    pub known_wakes: Vec<KnownWake>,
    pub nodes: usize,
    pub pods: usize,
    pub ready_pods: usize,
    pub not_ready: Vec<String>,
    /// `None` while any pod is not Ready.
    pub all_ready_seconds: Option<u64>,
    pub last_ready_seconds: Option<u64>,
    pub mean_ready_seconds: Option<u64>,
    pub floor_seconds: Option<u64>,
    /// Otherwise the floor leaves out the starts whose cost is not known.
    pub all_costs_known: bool,
    pub restarts: u64,
    pub restarted: Vec<Restarted>,
    pub longest_waits: Vec<Wait>,
    pub costliest_starts: Vec<CostlyStart>,
    pub learned_order: Vec<LearnedOrder>,
    pub unpaced: Vec<Unpaced>,
    pub with_pacing: Option<WithPacing>,
    pub advice: Vec<String>,
    pub incomplete: bool,
}

/// How long the pod spent on each thing before its last run began.
pub(super) fn stages(own: &Recorded, now: Timestamp) -> [(Awaited, Millis); 5] {
    let PodStart { scheduled, held, released, launched, relaunched, ended, .. } = own.start;
    let end = ended.unwrap_or(own.age(now));
    let span = |from: Option<Seconds>, to: Option<Seconds>| {
        from.map_or(0, |from| millis(to.unwrap_or(end).saturating_sub(from)))
    };
    // A gate comes before the node, and a waiter after the set-up.
    let is_gated = held == Some(0) && released.is_none_or(|time| Some(time) == scheduled);
    let (waiter_began, waiter_left) = if is_gated { (None, None) } else { (held, released) };
    [
        (Awaited::Node, span((!is_gated).then_some(0), scheduled)),
        (Awaited::SetUp, span(scheduled, waiter_began.or(launched))),
        (Awaited::Turn, span(held, released)),
        (Awaited::Image, span(waiter_left, launched)),
        (Awaited::Restarts, span(launched.filter(|_| own.start.failure.is_some()), relaunched)),
    ]
}

fn wait(own: &Recorded, now: Timestamp) -> Option<Wait> {
    let stages = stages(own, now);
    let (waited, &(mostly_for, _)) =
        (stages.iter().map(|&(_, time)| time).sum(), stages.iter().max_by_key(|(_, time)| time)?);
    let (pod, node, reason) = (own.full_name(), own.start.node.clone(), own.start.held_for);
    (waited >= NOTABLE).then(|| Wait { pod, node, waited_seconds: seconds(waited), mostly_for, reason })
}

/// Why nothing held it, to follow "because". `None` if it was paced.
fn unpaced_because(own: &Recorded, inventory: &Inventory) -> Option<&'static str> {
    Some(match own.start.pacing {
        Pacing::Waiter | Pacing::Gate | Pacing::Cheap => return None,
        Pacing::Observed => "their namespace was only observed",
        _ if own.has_opted_out => "they have opted out",
        _ if own.start.workload.starts_with("DaemonSet/") => "they belong to their nodes",
        _ if label(inventory, &own.namespace) == Some(ENABLED) => {
            "they are exempt, or were created while pacing was off (`rampmeter why` tells which)"
        }
        _ => "their namespace has not opted in",
    })
}

fn with_pacing(replay: &Replay) -> WithPacing {
    let holds = replay.holds().filter(|&(_, time)| time >= NOTABLE);
    let mut holds: Vec<_> = holds.map(|(pod, time)| Hold { pod: pod.into(), held_seconds: seconds(time) }).collect();
    holds.sort_by_key(|hold| Reverse(hold.held_seconds));
    WithPacing {
        pods: replay.scenario.starting_pods(),
        all_ready_seconds: replay.outcome.all_ready().map(seconds),
        mean_ready_seconds: replay.outcome.mean_ready().map(seconds),
        restarts: replay.outcome.restarts(),
        holds,
        guessed_workloads: replay.guessed.clone(),
    }
}

impl Wake<'_> {
    /// The costliest first.
    pub(super) fn costly_starts(&self) -> Vec<CostlyStart> {
        let mut workloads = BTreeMap::new();
        for own in self.starts().filter(|own| own.start.ended.is_none()) {
            if let Some(cost) = self.services.cost(own) {
                workloads.entry(own.workload()).or_insert((cost, 0)).1 += 1;
            }
        }
        let mut workloads: Vec<_> = workloads.into_iter().filter(|(_, ((cpu, _), _))| *cpu > 0).collect();
        workloads.sort_by_key(|(_, ((cpu, _), _))| Reverse(*cpu));
        let costly = workloads.into_iter().map(|(workload, ((cpu, source), pods))| CostlyStart {
            workload,
            pods,
            startup_cpu_seconds: cpu as f64 / SECOND as f64,
            source,
        });
        costly.collect()
    }

    fn restarted(&self, own: &Recorded) -> Restarted {
        let cause = match self.services.cause_of_restart(own) {
            Some(Cause::Probe) => Ending::Probe,
            Some(Cause::OutOfMemory) => Ending::Memory,
            Some(Cause::Exit(_)) => Ending::Exit,
            Some(Cause::Signal(_)) => Ending::Signal,
            None => Ending::Unknown,
        };
        let exit_code = own.start.failure.as_ref().map(|run| run.exit_code);
        Restarted { pod: own.full_name(), restarts: own.restarts(), cause, exit_code }
    }

    pub fn summary(&self) -> Summary {
        let ready: Vec<_> = self.starts().filter_map(|own| own.start.ready).map(millis).collect();
        let not_ready: Vec<_> = self.starts().filter(|own| own.is_unfinished()).map(Recorded::full_name).collect();
        let mut restarted: Vec<_> =
            self.starts().filter(|own| own.restarts() > 0).map(|own| self.restarted(own)).collect();
        restarted.sort_by_key(|own| Reverse(own.restarts));
        let mut longest_waits: Vec<_> = self.starts().filter_map(|own| wait(own, self.now)).collect();
        longest_waits.sort_by_key(|wait| Reverse(wait.waited_seconds));
        longest_waits.truncate(TOP);
        let unpaced =
            |own: &Recorded| Some(Unpaced { pod: own.full_name(), cause: unpaced_because(own, self.inventory)? });
        let mut summary = Summary {
            began: self.starts().next().map(|own| own.start.began),
            wakes: self.bursts.len(),
            known_wakes: self.known.clone(),
            all_costs_known: self.knows_all_costs(),
            nodes: self.starts().filter_map(|own| own.start.node.as_ref()).collect::<BTreeSet<_>>().len(),
            pods: self.starts().count(),
            ready_pods: ready.len(),
            all_ready_seconds: self.took().filter(|_| not_ready.is_empty()).map(seconds),
            last_ready_seconds: self.took().map(seconds),
            mean_ready_seconds: ready.iter().sum::<Millis>().checked_div(ready.len() as Millis).map(seconds),
            // Costs that can't have fitted into the wake are wrong, and give no floor.
            floor_seconds: self
                .floor()
                .filter(|&floor| !not_ready.is_empty() || Some(floor) <= self.took())
                .map(seconds),
            not_ready,
            restarts: restarted.iter().map(|own| own.restarts).sum(),
            restarted,
            longest_waits,
            costliest_starts: self.costly_starts().into_iter().take(TOP).collect(),
            learned_order: self
                .services
                .order(self.inventory)
                .into_iter()
                .map(|(workload, needs)| LearnedOrder { workload, needs })
                .collect(),
            unpaced: self.starts().filter_map(unpaced).collect(),
            with_pacing: self.replay.as_ref().map(with_pacing),
            incomplete: self.is_incomplete,
            ..Summary::default()
        };
        summary.advice = advice::of(self, &summary);
        (summary.title, summary.verdict) = (words::title(&summary, self.now), words::verdict(&summary));
        summary
    }
}
