//! The order in which queued pods are offered a release.

use std::cmp::Reverse;

use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};

use crate::{MINUTE, Millis, SECOND};

/// Margin: a pod lets cheaper pods go first, but only for this many times the time that it needs the node itself. So no
/// pod waits for ever.
const YIELDS: f64 = 10.0;
/// Margin: the longest that a pod lets cheaper ones go first.
const LONGEST_YIELD: Millis = 5 * MINUTE;
/// Margin: a start that can't use all the node's cores moves to the front once it would take this part of the time that
/// the whole queue needs. If it went later, it would still be running after all others had ended.
const CRITICAL_PART: f64 = 0.7;

/// A queued pod's place among the groups that take turns.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Turn {
    /// The caller's index for this pod.
    pub index: usize,
    pub priority: i32,
    /// Its workload and its namespace.
    pub groups: [u64; 2],
    pub joined_queue: Millis,
    /// How long it lets other groups go first. It is a second unless its cost is known.
    pub yields: Millis,
    /// Set by [`take_turns`]. Within a priority, the earlier goes first.
    pub due: Millis,
}

impl Turn {
    pub fn new(index: usize, priority: i32, groups: [u64; 2], joined_queue: Millis) -> Self {
        Self { index, priority, groups, joined_queue, yields: SECOND, due: 0 }
    }
}

/// Orders the line so that workloads take turns, and then namespaces do. A pod is due `yields` after the previous pod
/// of its group. `last_turns` says when a pod of each group last went.
pub(crate) fn take_turns(line: &mut [Turn], last_turns: &FxHashMap<u64, Millis>) {
    for level in 0..2 {
        let mut turns = FxHashMap::with_capacity_and_hasher(line.len(), FxBuildHasher);
        for pod in line.iter_mut() {
            let group = pod.groups[level];
            let last = turns.entry((pod.priority, group)).or_insert_with(|| last_turns.get(&group).map_or(0, |&at| at));
            *last = pod.joined_queue.max(*last) + pod.yields;
            pod.due = *last;
        }
        line.sort_by_key(|pod| (Reverse(pod.priority), pod.due));
    }
}

/// What the order of a node's queue needs to know of one pod.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Queued {
    pub turn: Turn,
    /// Its waiter runs or is about to, and we can write to it.
    pub can_go: bool,
    pub has_idle_ticket: bool,
    /// An autoscaler has asked for it.
    pub is_asked_for: bool,
    /// Another workload is thought to need its own, and a replica of it has exited.
    pub is_wanted: bool,
    pub has_exited: bool,
    /// Its workload has a Ready replica, or one that is starting here.
    pub is_further_replica: bool,
    /// How long it takes on an otherwise idle node, and how long it would if it could use all of that.
    pub alone: f64,
    pub node_time: f64,
}

/// How long until this start decides when the wake ends. It takes `alone` on an idle node, and would take `node_time` if
/// it could use every core. `span` is the time that the node needs for all its starts.
pub(super) fn until_critical(alone: f64, node_time: f64, span: f64) -> f64 {
    if node_time < CRITICAL_PART * alone { span - alone / CRITICAL_PART } else { f64::INFINITY }
}

/// Higher priority goes first. Within a priority, these go ahead: pods with idle tickets, which may be leaving already;
/// pods that an autoscaler has asked for; those that others need; and starts that decide when the wake ends. The rest
/// take turns by workload and namespace, short starts first, and those whose replicas exit last.
pub(crate) fn order(queue: &[Queued], last_turns: &FxHashMap<u64, Millis>) -> Vec<Queued> {
    let (mut queue, mut led) = (queue.to_vec(), FxHashSet::with_capacity_and_hasher(queue.len(), FxBuildHasher));
    let turn = |(index, pod): (usize, &mut Queued)| {
        pod.is_further_replica |= !led.insert(pod.turn.groups[0]);
        let yields = pod.node_time * YIELDS * if pod.is_further_replica { 2.0 } else { 1.0 };
        Turn { index, yields: (yields as Millis).min(LONGEST_YIELD), ..pod.turn }
    };
    let mut line: Vec<_> = queue.iter_mut().enumerate().map(turn).collect();
    take_turns(&mut line, last_turns);

    let span: f64 = queue.iter().map(|pod| pod.node_time).sum();
    let in_turn = |turn: &Turn| Queued { turn: Turn { due: turn.due, ..queue[turn.index].turn }, ..queue[turn.index] };
    let mut line: Vec<_> = line.iter().map(in_turn).collect();
    line.sort_by_key(|pod| {
        // Rounded to whole seconds, so that starts of about the same length keep their order.
        let urgency = Reverse(if until_critical(pod.alone, pod.node_time, span) <= 0.0 {
            pod.alone as Millis / SECOND
        } else {
            0
        });
        (
            !pod.can_go,
            Reverse(pod.turn.priority),
            !pod.has_idle_ticket,
            !pod.is_asked_for,
            !pod.is_wanted,
            pod.has_exited,
            urgency,
        )
    });
    line
}
