//! How nodes and policies stand, for people and for steering. Nothing here decides anything.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::line::{Line, Place, picture};
use super::node::Node;
use crate::estimate::profiles::Profiles;
use crate::policy::rules::Rules;
use crate::policy::steer::Crowding;
use crate::{DepartedStart, Millis, PodId, QueuedPod, Reason, SECOND};

/// Margin: how long a node's crowding is cached. A burst of new pods asks thousands of times a second.
const KEPT_FOR: Millis = SECOND;

#[derive(Clone, Debug)]
pub struct NodeOutlook {
    pub name: Arc<str>,
    pub is_ready: bool,
    pub starting: Vec<PodId>,
    /// In order.
    pub queue: Vec<QueuedPod>,
    pub clears_in: Millis,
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
    let Line { places, clears_in, .. } = Line::of(node, now, profiles, rules);
    let queued = |Place { index, hold, .. }| QueuedPod {
        pod: node.entries[index].pod.id.clone(),
        is_held: node.entries[index].is_held(),
        hold,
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
