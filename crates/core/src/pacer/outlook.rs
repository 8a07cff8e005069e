//! How nodes and policies stand, for people, for steering and for moving pods. Nothing here decides anything.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::entry::Entry;
use super::foresight::Work;
use super::line::{Line, Place, picture};
use super::node::Node;
use crate::admit::timeline;
use crate::estimate::profiles::Profiles;
use crate::policy::rebalance::{Backlog, Held};
use crate::policy::rules::Rules;
use crate::policy::steer::Crowding;
use crate::{DepartedStart, Millis, PodId, QueuedPod, Reason, Requests, SECOND};

/// Margin: how long a node's crowding is cached. A burst of new pods asks thousands of times a second.
const KEPT_FOR: Millis = SECOND;

#[derive(Clone, Debug)]
pub struct NodeOutlook {
    pub name: Arc<str>,
    pub is_ready: bool,
    pub starting: Vec<PodId>,
    /// In order.
    pub queue: Vec<QueuedPod>,
    /// When the last pod should be Ready, by what the controller has told those that wait.
    pub clears_in: Option<Millis>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PolicyOutlook {
    pub held: u32,
    pub starting: u32,
    pub departed: Vec<DepartedStart>,
    /// See [`crate::Policy::matched_by`].
    pub matched: std::collections::BTreeSet<Option<usize>>,
}

/// The whole cluster, as of the last decisions.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Tally {
    pub held: BTreeMap<Reason, u32>,
    pub starting: u32,
    pub longest_hold: Millis,
    pub gated: u32,
    pub oldest_gate: Millis,
}

pub(super) fn of(node: &mut Node, now: Millis, profiles: &mut Profiles, rules: &Rules) -> NodeOutlook {
    node.advance(now, profiles);
    let (Line { places, .. }, picture) = (Line::of(node, now, profiles, rules), picture(node, now));
    let running = timeline(&picture.cpu, &picture.jobs, 0.0).end() as Millis;
    let running = Work::of(&picture.jobs).foresee(running);
    let ready_in = |place: &Place| {
        let (entry, cores) = (&node.entries[place.index], picture.cpu.unused());
        let job = entry.next_job(cores, &node.seen);
        entry
            .told(now)
            .goes_in?
            .checked_add((job.begins + if job.is_guess { 0.0 } else { job.work / job.cores }) as Millis)
    };
    let last = places.iter().map(ready_in).collect::<Option<Vec<_>>>();
    let clears_in = last.and_then(|times| times.into_iter().chain(running).max());
    let queued = |Place { index, hold, .. }| {
        let entry = &node.entries[index];
        QueuedPod { pod: entry.pod.id.clone(), is_held: entry.is_held(), hold, told: entry.told(now) }
    };
    let starting = node.entries.iter().filter(|entry| entry.is_starting()).map(|entry| entry.pod.id.clone()).collect();
    let queue = places.into_iter().map(queued).collect();
    NodeOutlook { name: node.name.clone(), is_ready: !node.is_down, starting, queue, clears_in }
}

/// How much the node has yet to start.
pub(super) fn crowding(node: &mut Node, now: Millis, profiles: &mut Profiles) -> Option<Crowding> {
    let millicores = node.millicores.filter(|_| !node.is_down)?;
    if node.crowding.is_none_or(|(until, _)| now >= until) {
        node.advance(now, profiles);
        node.reprice(profiles);
        let picture = picture(node, now);
        let queued =
            node.entries.iter().filter(|own| own.is_queued()).map(|own| own.next_job(node.cores(), &node.seen));
        let (work, free_cores) =
            (picture.jobs.into_iter().chain(queued).map(|job| job.work + job.tail).sum(), picture.cpu.unused());
        let requested = node.entries.iter().map(|entry| entry.pod.requests.millicores).fold(0, u64::saturating_add);
        let until = if work > 0.0 || free_cores < node.cores() { now + KEPT_FOR } else { Millis::MAX };
        node.crowding = Some((until, Crowding { free_cores, work, requested, millicores }));
    }
    node.crowding.map(|(_, crowding)| crowding)
}

/// `pending` has the owners of the pods that have no node.
pub(super) fn backlog(
    node: &mut Node,
    now: Millis,
    profiles: &mut Profiles,
    pending: &BTreeSet<u64>,
) -> Option<Backlog> {
    let crowding = crowding(node, now, profiles)?;
    let waits_for_cpu = |entry: &&Entry| {
        let is_for_cpu = entry.ticket().and_then(|ticket| ticket.reason).is_some_and(Reason::is_for_cpu);
        is_for_cpu && entry.is_held() && entry.when_free().is_none() && !entry.waits_again()
    };
    let mut queue: Vec<_> = node.entries.iter().map(Box::as_ref).filter(waits_for_cpu).collect();
    queue.sort_by_key(|entry| Reverse(entry.ticket().and_then(|ticket| ticket.place)));
    let held = |entry: &Entry| {
        Some(Held {
            id: entry.pod.id.clone(),
            owner: entry.pod.owner?,
            is_asked_for: entry.terms().asks_for_rebalance(),
            joined_queue: entry.notes.joined_queue,
            requests: entry.pod.requests,
            work: entry.next_job(node.cores(), &node.seen).work,
            one_thread: entry.pod.share.most_cores().min(1.0),
            has_pending_replica: pending.contains(&entry.pod.owner?),
        })
    };
    let bytes = node.entries.iter().map(|entry| entry.pod.requests.bytes).fold(0, u64::saturating_add);
    Some(Backlog {
        node: node.name.clone(),
        requested: Requests { millicores: crowding.requested, bytes },
        pods: node.entries.len() as u32,
        crowding,
        held: queue.into_iter().filter_map(held).collect(),
    })
}
