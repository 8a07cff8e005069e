//! The order in which a node's pods are offered a release.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use super::Node;
use super::entry::{Entry, Phase};
use super::screen::Barrier;
use super::traffic::Traffic;
use crate::cost::{Cost, Pricer};
use crate::forecast::Job;
use crate::{MINUTE, Millis, PodId, SECOND};

/// How many pods behind one that doesn't fit are tried in its stead.
pub(super) const LOOK_AHEAD: usize = 8;
/// A pod lets cheaper ones go first for this many times its own cost, and for longer if its workload is serving.
const FIRST_REPLICA_YIELDS: f64 = 4.0;
const FURTHER_REPLICA_YIELDS: f64 = 12.0;
const LONGEST_YIELD: Millis = 2 * MINUTE;
/// After a reboot the kubelet tells of its pods in any order, so higher priorities get this long to show up.
const REBOOT_ROLL_CALL: Millis = 10 * SECOND;

pub(super) struct Queued {
    pub id: PodId,
    pub cost: Cost,
    /// Its waiter runs or is about to, and we can write to it.
    pub can_go: bool,
    /// Within a priority, the earlier goes first.
    pub due: Millis,
    pub barrier: Option<Barrier>,
}

/// Makes the pods of each group take turns with other groups: each is due its own yield after the one before it.
fn take_turns<'a, K: Ord>(
    line: &mut [(&'a Entry, Millis, Queued)],
    served: &[&'a Entry],
    group: impl Fn(&'a Entry) -> K,
) {
    let mut last_turn = BTreeMap::new();
    for &entry in served {
        let last = last_turn.entry((entry.pod.priority, group(entry))).or_default();
        *last = entry.left_queue.max(*last);
    }
    for (entry, yields, queued) in line.iter_mut() {
        let last = last_turn.entry((entry.pod.priority, group(entry))).or_default();
        *last = entry.joined_queue.max(*last) + *yields;
        queued.due = *last;
    }
    line.sort_by_key(|(entry, _, queued)| (queued.due, entry.pod.created));
}

/// Higher priority first. Then pods with idle tickets, which may be leaving already. Then workloads take turns, and so
/// do namespaces, except that replicas of an unknown workload let one of their number show the cost.
pub(super) fn order(node: &Node, now: Millis, pricer: &Pricer) -> Vec<Queued> {
    let (mut queued, others): (Vec<&Entry>, Vec<&Entry>) = node.entries.values().partition(|entry| entry.is_queued());
    let is_held = |entry: &Entry| matches!(entry.phase, Phase::Held);
    // Such releases could add up while a node pulls our image, and all be obeyed when it arrives.
    let releases_early = !queued.iter().any(|entry| entry.missed_early_release);
    let has_yet_to_show =
        |entry: &&Entry| entry.pod.has_waiter && !is_held(entry) && entry.left_queue + 3 * REBOOT_ROLL_CALL < now;
    let awaited_priority = node.entries.values().filter(has_yet_to_show).map(|entry| entry.pod.priority).max();
    let gives_way = |entry: &Entry| {
        entry.waits_again()
            && now < entry.joined_queue + REBOOT_ROLL_CALL
            && Some(entry.pod.priority) < awaited_priority
    };
    let can_go = |entry: &Entry| {
        (is_held(entry) || (releases_early && entry.is_about_to_wait(now)))
            && now >= entry.retry_at
            && !gives_way(entry)
    };
    queued.sort_by_key(|entry| {
        (!can_go(entry), entry.idle_turn().unwrap_or(u32::MAX), !is_held(entry), entry.pod.created)
    });

    let under_way = others.iter().filter(|entry| !matches!(entry.phase, Phase::Settled));
    let mut being_measured: BTreeSet<u64> = under_way.map(|entry| entry.pod.workload).collect();
    let mut led = being_measured.clone();
    let mut line: Vec<_> = queued
        .into_iter()
        .map(|entry| {
            let cost = pricer.cost(&entry.pod);
            let is_first = led.insert(entry.pod.workload) && !pricer.is_serving(&entry.pod);
            let yields = cost.expected * if is_first { FIRST_REPLICA_YIELDS } else { FURTHER_REPLICA_YIELDS };
            let queued = Queued { id: entry.pod.id.clone(), cost, can_go: can_go(entry), due: 0, barrier: None };
            (entry, (yields as Millis).min(LONGEST_YIELD), queued)
        })
        .collect();
    take_turns(&mut line, &others, |entry| entry.pod.workload);
    take_turns(&mut line, &others, |entry| &entry.pod.id.namespace);

    let rank = |entry: &Entry| (!can_go(entry), Reverse(entry.pod.priority), entry.idle_turn().unwrap_or(u32::MAX));
    line.sort_by_key(|(entry, ..)| (rank(entry), !is_held(entry)));
    let mut line: Vec<_> = line
        .into_iter()
        .map(|(entry, _, queued)| {
            let follows = !being_measured.insert(entry.pod.workload) && !queued.cost.known;
            ((rank(entry), follows), queued)
        })
        .collect();
    line.sort_by_key(|&(key, _)| key);
    line.into_iter().map(|(_, queued)| queued).collect()
}

/// The pods that could be released now, each with its index in the queue and its start.
pub(super) fn candidates<'a>(
    node: &'a Node,
    traffic: &'a Traffic,
    queue: &'a [Queued],
) -> impl Iterator<Item = (usize, &'a Entry, Job)> {
    queue.iter().enumerate().filter(|(_, queued)| queued.can_go && queued.barrier.is_none()).filter_map(
        |(index, queued)| {
            let entry = &node.entries[&queued.id];
            (!traffic.waits_for_image(entry))
                .then(|| (index, entry, entry.future_job(queued.cost, node.latency.begins())))
        },
    )
}
