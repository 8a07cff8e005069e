//! The order in which a node's pods are offered a release.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use super::Node;
use super::entry::{Entry, Phase, RELEASE_LATENCY};
use super::traffic::Traffic;
use crate::cost::{Cost, Pricer};
use crate::forecast::Job;
use crate::{Millis, PodId};

/// How many pods behind one that doesn't fit are tried in its stead.
pub(super) const LOOK_AHEAD: usize = 8;

pub(super) struct Queued {
    pub id: PodId,
    pub cost: Cost,
    /// Its waiter runs or is about to, and we can write to it.
    pub can_go: bool,
}

/// Higher priority first. Then pods with idle tickets, which may be leaving already; then oldest first, except that
/// replicas of an unknown workload let one of their number show the cost.
pub(super) fn order(node: &Node, now: Millis, pricer: &Pricer) -> Vec<Queued> {
    let (mut queued, others): (Vec<&Entry>, Vec<&Entry>) = node.entries.values().partition(|entry| entry.is_queued());
    let is_held = |entry: &Entry| matches!(entry.phase, Phase::Held);
    // Such releases could add up while a node pulls our image, and all be obeyed when it arrives.
    let releases_early = !queued.iter().any(|entry| entry.missed_early_release);
    let can_go =
        |entry: &Entry| (is_held(entry) || (releases_early && entry.is_about_to_wait(now))) && now >= entry.retry_at;
    let rank = |entry: &Entry| (Reverse(entry.pod.priority), entry.idle_turn().unwrap_or(u32::MAX));
    queued.sort_by_key(|entry| (!can_go(entry), rank(entry), !is_held(entry), entry.pod.created));

    let under_way = others.iter().filter(|entry| !matches!(entry.phase, Phase::Settled));
    let mut being_measured: BTreeSet<u64> = under_way.map(|entry| entry.pod.workload).collect();
    let mut queued: Vec<_> = queued
        .into_iter()
        .map(|entry| {
            let cost = pricer.cost(&entry.pod);
            let follows = !being_measured.insert(entry.pod.workload) && !cost.known;
            ((!can_go(entry), rank(entry), follows), Queued { id: entry.pod.id.clone(), cost, can_go: can_go(entry) })
        })
        .collect();
    queued.sort_by_key(|&(key, _)| key);
    queued.into_iter().map(|(_, queued)| queued).collect()
}

/// The pods that could be released now, each with its index in the queue and its start.
pub(super) fn candidates<'a>(
    node: &'a Node,
    traffic: &'a Traffic,
    queue: &'a [Queued],
) -> impl Iterator<Item = (usize, &'a Entry, Job)> {
    queue.iter().enumerate().filter(|(_, queued)| queued.can_go).filter_map(|(index, queued)| {
        let entry = &node.entries[&queued.id];
        (!traffic.waits_for_image(entry)).then(|| (index, entry, entry.future_job(queued.cost, RELEASE_LATENCY)))
    })
}
