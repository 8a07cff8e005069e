//! Which held pods to replace, because an idle node would have them Ready much sooner.
//!
//! A held pod has not begun, so replacing it loses nothing. Steering takes the replacement to the idle node.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::steer::{Crowding, margin};
use crate::{MINUTE, Millis, PodId, Requests, SECOND};

/// Measured: from an eviction until the replacement has a node, and counts there.
const SETTLING: Millis = 5 * SECOND;
/// Margin: what a move may cost the pod, for its set-up and a pull of its image.
const DETOUR: f64 = 15_000.0;
/// Margin: how long a workload is left alone once a move has not helped it.
const LEFT_ALONE: Millis = 60 * MINUTE;
/// Margin: the most moves that may be settling in the whole cluster.
const MOST_AT_ONCE: usize = 50;
/// Margin: only so many of the idlest nodes are tried, which bounds a round's work.
const MOST_TARGETS: usize = 64;

/// A pod that waits only for its node's CPU, and whose app has never run.
#[derive(Clone, Debug)]
pub struct Held {
    pub id: PodId,
    pub owner: u64,
    /// A policy asks for it to be moved.
    pub is_asked_for: bool,
    pub(crate) joined_queue: Millis,
    pub(crate) requests: Requests,
    /// The CPU time of its start, and the cores of one of its threads.
    pub(crate) work: f64,
    pub(crate) one_thread: f64,
    /// Another pod of its workload has no node.
    pub(crate) has_pending_replica: bool,
}

/// A Ready node, and what it has yet to start.
#[derive(Clone, Debug)]
pub struct Backlog {
    pub node: Arc<str>,
    /// What its pods request, and how many they are.
    pub requested: Requests,
    pub pods: u32,
    pub(crate) crowding: Crowding,
    /// The last in the queue comes first.
    pub held: Vec<Held>,
}

#[derive(Clone, Debug)]
pub struct Move {
    pub pod: Held,
    pub from: Arc<str>,
    pub to: Arc<str>,
    /// How much sooner the pod should be Ready.
    pub gain: Millis,
}

#[derive(Debug)]
struct Record {
    /// When each node last lost one of the workload's pods.
    left: FxHashMap<Arc<str>, Millis>,
    last_move: Millis,
    moves: usize,
    is_left_alone: bool,
}

#[derive(Debug, Default)]
pub struct Rebalancer {
    settling: Vec<(Millis, Move)>,
    /// By owner.
    workloads: FxHashMap<u64, Record>,
}

impl Backlog {
    fn with(&self, pod: &Held) -> Self {
        let requested = Requests {
            millicores: self.requested.millicores.saturating_add(pod.requests.millicores),
            bytes: self.requested.bytes.saturating_add(pod.requests.bytes),
        };
        let crowding = Crowding { work: self.crowding.work + pod.work, ..self.crowding };
        Self { node: self.node.clone(), requested, pods: self.pods + 1, crowding, held: Vec::new() }
    }

    fn ready_in(&self, pod: &Held) -> f64 {
        self.crowding.ready_in(pod.work, pod.one_thread)
    }
}

impl Rebalancer {
    /// A workload's first move is a trial, and each that has settled allows one more at a time.
    fn may_move(&self, pod: &Held, chosen: &[Move]) -> bool {
        let under_way = self.settling.iter().map(|(_, own)| own).chain(chosen).filter(|own| own.pod.owner == pod.owner);
        let (is_moving, record) = (under_way.clone().any(|own| own.pod.id == pod.id), self.workloads.get(&pod.owner));
        let settling = self.settling.iter().filter(|(_, own)| own.pod.owner == pod.owner).count();
        let settled = record.map_or(0, |own| own.moves - settling);
        !is_moving
            && !pod.has_pending_replica
            && under_way.count() <= settled
            && record.is_none_or(|own| !own.is_left_alone)
    }

    /// `accepts` says whether the scheduler would surely take the pod to a node, which is given with the pod on it.
    pub fn choose(
        &mut self,
        now: Millis,
        backlogs: &[Backlog],
        accepts: impl Fn(&Held, &Backlog) -> bool,
    ) -> Vec<Move> {
        self.settling.retain(|(at, _)| now < at + SETTLING);
        self.workloads.retain(|_, record| now < record.last_move + LEFT_ALONE);
        for (node, pod) in backlogs.iter().flat_map(|node| node.held.iter().map(move |pod| (node, pod))) {
            if let Some(record) = self.workloads.get_mut(&pod.owner) {
                record.is_left_alone |=
                    record.left.get(&node.node).is_some_and(|&at| (at..at + MINUTE).contains(&pod.joined_queue));
            }
        }
        let with_settling = |node: &Backlog| {
            let coming = self.settling.iter().filter(|(_, own)| own.to == node.node);
            coming.fold(node.clone(), |node, (_, own)| node.with(&own.pod))
        };
        let busy_for = |node: &Backlog| node.crowding.work / node.crowding.free_cores;
        let mut targets: Vec<_> = backlogs.iter().filter(|node| node.held.is_empty()).map(with_settling).collect();
        targets.sort_by(|a, b| busy_for(a).total_cmp(&busy_for(b)));
        targets.truncate(MOST_TARGETS);
        let mut sources: Vec<_> = backlogs.iter().filter(|node| !node.held.is_empty()).cloned().collect();
        sources.sort_by(|a, b| busy_for(b).total_cmp(&busy_for(a)));

        let mut chosen = Vec::new();
        for mut source in sources {
            for pod in std::mem::take(&mut source.held) {
                source.crowding.work = (source.crowding.work - pod.work).max(0.0);
                if self.settling.len() + chosen.len() >= MOST_AT_ONCE || !self.may_move(&pod, &chosen) {
                    continue;
                }
                // A node can use the pod if it has a core for it now.
                let can_use =
                    |node: &&mut Backlog| busy_for(node) < pod.work / pod.one_thread && accepts(&pod, &node.with(&pod));
                let best =
                    targets.iter_mut().filter(can_use).min_by(|a, b| a.ready_in(&pod).total_cmp(&b.ready_in(&pod)));
                let gain = |node: &Backlog| source.ready_in(&pod) - node.ready_in(&pod) - DETOUR;
                if let Some(target) = best.filter(|node| gain(node) > margin(pod.work, pod.one_thread)) {
                    let (gain, to) = (gain(target) as Millis, target.node.clone());
                    *target = target.with(&pod);
                    chosen.push(Move { pod, from: source.node.clone(), to, gain });
                }
            }
        }
        chosen
    }

    /// The pod has been evicted.
    pub fn moved(&mut self, now: Millis, done: Move) {
        let first = || Record { left: FxHashMap::default(), last_move: now, moves: 0, is_left_alone: false };
        let record = self.workloads.entry(done.pod.owner).or_insert_with(first);
        (record.last_move, record.moves) = (now, record.moves + 1);
        record.left.insert(done.from.clone(), now);
        self.settling.push((now, done));
    }

    /// The eviction was refused, so the workload is left alone.
    pub fn refused(&mut self, now: Millis, pod: &Held) {
        let moves = self.workloads.get(&pod.owner).map_or(0, |record| record.moves);
        self.workloads
            .insert(pod.owner, Record { left: FxHashMap::default(), last_move: now, moves, is_left_alone: true });
    }
}
