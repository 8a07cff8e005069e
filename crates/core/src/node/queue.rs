//! The order in which a node's pods are offered a release.

use std::cmp::Reverse;

use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};

use super::Node;
use super::entry::{Entry, Phase};
use super::traffic::Traffic;
use crate::forecast::Job;
use crate::rules::{Barrier, Rules};
use crate::{MINUTE, Millis, SECOND};

/// How many pods behind one that doesn't fit are tried in its stead.
pub(super) const LOOK_AHEAD: usize = 8;
/// A pod lets cheaper ones go first for this many times its own cost, and for longer if its workload is serving.
const FIRST_REPLICA_YIELDS: f64 = 10.0;
const FURTHER_REPLICA_YIELDS: f64 = 25.0;
const LONGEST_YIELD: Millis = 2 * MINUTE;
/// A start that can't fill the node goes first once it would take this part of the time that all the others need.
/// Any later, it would run on alone after them.
const CRITICAL_PART: f64 = 0.7;
/// After a reboot the kubelet tells of its pods in any order, so higher priorities get this long to show up.
const REBOOT_ROLL_CALL: Millis = 10 * SECOND;

pub(super) struct Queued {
    /// Among the node's entries.
    pub index: usize,
    /// Its waiter runs or is about to, and we can write to it.
    pub can_go: bool,
    /// Within a priority, the earlier goes first.
    pub due: Millis,
    pub barrier: Option<Barrier>,
}

#[derive(Clone, Copy)]
struct Place<'a> {
    entry: &'a Entry,
    index: usize,
    can_go: bool,
    yields: Millis,
    due: Millis,
}

/// Makes the pods of each group take turns with other groups: each is due its own yield after the one before it.
fn take_turns(line: &mut [Place], node: &Node, group: impl Fn(&Entry) -> u64) {
    let mut last_turn = FxHashMap::with_capacity_and_hasher(node.entries.len(), FxBuildHasher);
    for entry in node.entries.iter().filter(|entry| !entry.is_queued()) {
        let last = last_turn.entry((entry.pod.priority, group(entry))).or_default();
        *last = entry.left_queue.max(*last);
    }
    for place in line.iter_mut() {
        let last = last_turn.entry((place.entry.pod.priority, group(place.entry))).or_default();
        *last = place.entry.joined_queue.max(*last) + place.yields;
        place.due = *last;
    }
    line.sort_by_key(|place| (place.due, place.entry.pod.created));
}

/// Higher priority first. Then pods with idle tickets, which may be leaving already, pods that an autoscaler has asked
/// for, and starts that the wake's end hangs on. Then workloads take turns, and so do namespaces, except that replicas
/// of an unknown workload let one of their number show the cost.
pub(super) fn order(node: &Node, now: Millis, rules: &Rules) -> Vec<Queued> {
    let queued = || node.entries.iter().enumerate().filter(|(_, entry)| entry.is_queued());
    let is_held = |entry: &Entry| matches!(entry.phase, Phase::Held);
    // Such releases could add up while a node pulls our image, and all be obeyed when it arrives.
    let releases_early = !queued().any(|(_, entry)| entry.missed_early_release);
    let has_yet_to_show =
        |entry: &&Entry| entry.pod.has_waiter && !is_held(entry) && entry.left_queue + 3 * REBOOT_ROLL_CALL < now;
    let gives_way = |entry: &Entry| {
        entry.waits_again()
            && now < entry.joined_queue + REBOOT_ROLL_CALL
            && node.entries.iter().filter(has_yet_to_show).any(|other| other.pod.priority > entry.pod.priority)
    };
    let can_go = |entry: &Entry| {
        (is_held(entry) || (releases_early && entry.is_about_to_wait(now)))
            && now >= entry.retry_at
            && !gives_way(entry)
    };
    let mut line: Vec<_> =
        queued().map(|(index, entry)| Place { entry, index, can_go: can_go(entry), yields: 0, due: 0 }).collect();
    let idle_turn = |entry: &Entry| entry.idle_turn().unwrap_or(u32::MAX);
    line.sort_by_key(|place| (!place.can_go, idle_turn(place.entry), !is_held(place.entry), place.entry.pod.created));

    let under_way = node.entries.iter().filter(|entry| !entry.is_queued() && !matches!(entry.phase, Phase::Settled));
    let mut being_measured = FxHashSet::with_capacity_and_hasher(node.entries.len(), FxBuildHasher);
    being_measured.extend(under_way.map(|entry| entry.pod.workload));
    let mut led = being_measured.clone();
    for Place { entry, yields, .. } in &mut line {
        let is_first = !entry.is_serving && led.insert(entry.pod.workload);
        let factor = if is_first { FIRST_REPLICA_YIELDS } else { FURTHER_REPLICA_YIELDS };
        *yields = ((entry.cost.expected * factor) as Millis).min(LONGEST_YIELD);
    }
    take_turns(&mut line, node, |entry| entry.pod.workload);
    take_turns(&mut line, node, |entry| entry.namespace);

    let budget = node.budget();
    let span = line.iter().map(|place| place.entry.cost.expected).sum::<f64>() / budget.cores;
    let urgency = |entry: &Entry| {
        let alone = entry.time_alone(budget);
        let leaves_room = entry.cost.expected / budget.cores < CRITICAL_PART * alone;
        // In whole seconds, so that equal starts keep their turns.
        Reverse(if leaves_room && alone >= CRITICAL_PART * span { alone as Millis / SECOND } else { 0 })
    };
    let rank = |&Place { entry, can_go, .. }: &Place| {
        let is_asked_for = rules.autoscaler_wait(&entry.pod, &entry.terms, entry.is_serving).is_some();
        (!can_go, Reverse(entry.pod.priority), idle_turn(entry), !is_asked_for)
    };
    line.sort_by_cached_key(|place| (rank(place), urgency(place.entry), !is_held(place.entry)));
    if line.iter().any(|place| !place.entry.cost.known) {
        line.sort_by_cached_key(|place| {
            (rank(place), !being_measured.insert(place.entry.pod.workload) && !place.entry.cost.known)
        });
    }
    line.into_iter().map(|Place { index, can_go, due, .. }| Queued { index, can_go, due, barrier: None }).collect()
}

/// The pods that could be released now, each with its index in the queue and its start.
pub(super) fn candidates<'a>(
    node: &'a Node,
    traffic: &'a Traffic,
    queue: &'a [Queued],
) -> impl Iterator<Item = (usize, &'a Entry, Job)> {
    queue.iter().enumerate().filter(|(_, queued)| queued.can_go && queued.barrier.is_none()).filter_map(
        |(index, queued)| {
            let entry = &node.entries[queued.index];
            (!traffic.waits_for_image(entry))
                .then(|| (index, entry, entry.future_job(entry.cost, node.latency.begins())))
        },
    )
}
