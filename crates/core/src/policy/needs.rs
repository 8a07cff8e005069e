//! The order that a wake shows: which workloads exit until others are up.
//!
//! A workload that exited again and again, and then came up, is taken to need those that turned Ready in between. That
//! is a guess, so a hold for it is short, and is made only while what it waits for is on its way.

use std::collections::{BTreeSet, VecDeque};

use rustc_hash::{FxHashMap, FxHashSet};

use crate::estimate::profiles::Profiles;
use crate::pod::fingerprint;
use crate::{Awaited, MINUTE, Millis, NEEDS_KEPT, Need, Pod, PodId, Reason, SECOND, Stage};

/// Kubernetes: twice the kubelet's longest back-off. What is older belongs to no start that is under way.
const MEMORY: Millis = 10 * MINUTE;
/// Margin: one exit may be chance, unless the workload is already known to need another.
const FEWEST_EXITS: u32 = 2;
/// Margin: a wake creates its pods in any order, so one that is needed gets this long to appear.
const CREATION_GRACE: Millis = 10 * SECOND;
/// Margin: a pod waits for this many times as long as what it needs took last time, and for this much more.
const LEEWAY: (f64, Millis) = (1.5, 15 * SECOND);
/// Margin: the longest that a pod is kept back because a replica has exited.
const LONGEST_SPARING: Millis = 2 * MINUTE;

/// The exits of one version's starts, since the workload last had a Ready pod.
#[derive(Debug)]
struct Exits {
    version: u64,
    count: u32,
    first: Millis,
    /// When the last of those runs began, and when it ended.
    last: (Millis, Millis),
}

#[derive(Debug, Default)]
struct Workload {
    ready: u32,
    unready: BTreeSet<PodId>,
    priority: i32,
    /// Since when it has had pods and none that is Ready.
    waking_since: Millis,
    exits: Option<Exits>,
}

/// A workload's first pod has turned Ready.
#[derive(Debug)]
struct Arrival {
    at: Millis,
    need: Need,
    namespace: u64,
    /// For one that had exited itself: when the last of what it needs was up.
    cured_at: Option<Millis>,
}

/// Workloads are keyed by [`Pod::owner`].
#[derive(Debug, Default)]
pub(crate) struct Needs {
    pub is_off: bool,
    workloads: FxHashMap<u64, Workload>,
    /// How many of them have no Ready pod.
    waking: usize,
    arrivals: VecDeque<Arrival>,
    /// When the latest run began that ended in an exit, in any workload.
    last_failed_run: Millis,
    /// When a waking workload that needs each was last seen.
    wanted: FxHashMap<u64, Millis>,
}

fn owner(pod: &Pod) -> Option<u64> {
    pod.owner.filter(|_| !pod.is_of_job && !pod.is_deleted)
}

/// Whether `from` needs `to`, directly or through others.
pub fn reaches(from: u64, to: u64, needs_of: impl Fn(u64) -> Vec<u64>) -> bool {
    let (mut seen, mut next) = (FxHashSet::default(), vec![from]);
    while let Some(owner) = next.pop().filter(|_| !seen.contains(&to)) {
        if seen.insert(owner) {
            next.extend(needs_of(owner));
        }
    }
    seen.contains(&to)
}

impl Needs {
    pub fn is_empty(&self) -> bool {
        self.workloads.is_empty()
    }

    fn is_up(&self, owner: u64) -> bool {
        self.workloads.get(&owner).is_some_and(|own| own.ready > 0)
    }

    fn count(&mut self, now: Millis, pod: &Pod, is_there: bool) {
        let Some(owner) = owner(pod).filter(|_| !self.is_off) else { return };
        let is_new = !self.workloads.contains_key(&owner);
        let own = self.workloads.entry(owner).or_insert_with(|| Workload { waking_since: now, ..Workload::default() });
        self.waking -= usize::from(!is_new && own.ready == 0);
        own.waking_since = if own.ready > 0 && !is_there { now } else { own.waking_since };
        match (pod.stage.is_ready(), is_there) {
            (true, _) => own.ready = own.ready.saturating_add_signed(if is_there { 1 } else { -1 }),
            (false, true) => drop(own.unready.insert(pod.id.clone())),
            (false, false) => drop(own.unready.remove(&pod.id)),
        }
        own.priority = pod.priority;
        self.waking += usize::from(own.ready == 0);
    }

    fn forget_if_gone(&mut self, pod: &Pod) {
        let is_gone =
            |owner: &u64| self.workloads.get(owner).is_some_and(|own| own.ready == 0 && own.unready.is_empty());
        if let Some(owner) = pod.owner.filter(is_gone) {
            self.workloads.remove(&owner);
            self.waking -= 1;
        }
    }

    pub fn remove(&mut self, now: Millis, pod: &Pod) {
        self.count(now, pod, false);
        self.forget_if_gone(pod);
    }

    /// Only a change that is `live` teaches anything.
    pub fn observe(&mut self, now: Millis, before: Option<&Pod>, pod: &Pod, live: bool, profiles: &mut Profiles) {
        let was_up = pod.owner.is_some_and(|owner| self.is_up(owner));
        before.into_iter().for_each(|before| self.count(now, before, false));
        self.count(now, pod, true);
        before.into_iter().for_each(|before| self.forget_if_gone(before));
        let Some(owner) = owner(pod).filter(|_| !self.is_off) else { return };
        if !self.is_up(owner) {
            self.wanted.extend(profiles.needs(owner).iter().map(|need| (need.owner, now)));
        }
        let Some(before) = before.filter(|before| live && !before.stage.is_ready()) else { return };
        // A pod with no probe of its start is Ready until it exits, and one that is killed has not exited by itself.
        let longest = pod.patience.kills_after.unwrap_or(MEMORY).min(MEMORY);
        let exit = pod.last_exit.filter(|_| pod.last_exit != before.last_exit && pod.patience.ready_signal.is_some());
        if let Some(exit) = exit.filter(|exit| !was_up && exit.lasted < longest) {
            self.exited(now, owner, pod.workload, now.saturating_sub(exit.lasted));
        }
        if matches!(pod.stage, Stage::Running { ready_after: Some(..MEMORY), .. }) {
            self.came_up(now, owner, pod, !was_up, profiles);
        }
    }

    fn exited(&mut self, now: Millis, owner: u64, version: u64, began: Millis) {
        let Some(own) = self.workloads.get_mut(&owner) else { return };
        let earlier = own.exits.take().filter(|exits| exits.version == version);
        let (count, first) = earlier.map_or((1, now), |exits| (exits.count + 1, exits.first));
        own.exits = Some(Exits { version, count, first, last: (began, now) });
        self.last_failed_run = self.last_failed_run.max(began);
    }

    /// What turned Ready since `time`, the likeliest first. Replicas of other apps come up then too, once they have
    /// what this one needs. So one that had exited itself counts only if others still failed after it was cured.
    fn suspects(&self, time: Millis, namespace: u64) -> Vec<&Arrival> {
        let since = self.arrivals.iter().rev().take_while(|own| own.at > time);
        let mut suspects: Vec<_> =
            since.filter(|own| own.cured_at.is_none_or(|at| at < self.last_failed_run)).collect();
        suspects.sort_by_key(|own| own.namespace != namespace);
        suspects.truncate(NEEDS_KEPT);
        suspects
    }

    fn came_up(&mut self, now: Millis, owner: u64, pod: &Pod, is_first: bool, profiles: &mut Profiles) {
        let Some(own) = self.workloads.get_mut(&owner) else { return };
        let (exits, took, namespace) = (own.exits.take(), now - own.waking_since, fingerprint(&pod.id.namespace));
        self.arrivals.drain(..self.arrivals.partition_point(|own| own.at + MEMORY < now));
        let fewest = if profiles.needs(owner).is_empty() { FEWEST_EXITS } else { 1 };
        let telling = exits.as_ref().filter(|exits| exits.count >= fewest && exits.version == pod.workload);
        let found = telling.map(|exits| self.suspects(exits.last.0, namespace)).unwrap_or_default();
        let cured_at = exits.map(|_| found.iter().map(|own| own.at).max().unwrap_or(now));

        // It has come up without those that are not up, which disproves them.
        let kept = profiles.needs(owner).iter().filter(|need| self.is_up(need.owner)).map(|&need| {
            let again = self.arrivals.iter().rev().take_while(|own| is_first && own.at + took >= now);
            again.map(|own| own.need).find(|own| own.owner == need.owner).unwrap_or(need)
        });
        let mut seen = FxHashSet::from_iter([owner]);
        let needs = found.iter().map(|own| own.need).chain(kept).filter(|need| seen.insert(need.owner));
        let needs: Vec<_> = needs.take(NEEDS_KEPT).collect();
        if pod.is_learned() && needs != profiles.needs(owner) {
            profiles.learn_needs(now, pod, needs);
        }
        if is_first {
            self.wanted.remove(&owner);
            self.wanted.retain(|_, seen| now < *seen + MEMORY);
            self.arrivals.push_back(Arrival { at: now, need: Need { owner, took }, namespace, cured_at });
        }
    }

    /// Whether the pod should go ahead of others, since another workload waits for its own.
    pub fn is_wanted(&self, pod: &Pod) -> bool {
        owner(pod).is_some_and(|owner| self.wanted.contains_key(&owner) && !self.is_up(owner))
    }

    /// Whether a replica has lately begun to exit, and none has come up since.
    pub fn has_exited(&self, now: Millis, pod: &Pod) -> bool {
        let exits = owner(pod).and_then(|owner| self.workloads.get(&owner)?.exits.as_ref());
        exits.is_some_and(|exits| now < exits.first + LONGEST_SPARING)
    }

    /// What holds a pod that has waited `since` then.
    pub fn unmet(
        &self,
        now: Millis,
        pod: &Pod,
        since: Millis,
        profiles: &Profiles,
    ) -> Option<(Reason, Option<Awaited>)> {
        let (owner, needs_of) = (owner(pod)?, |owner| profiles.needs(owner).iter().map(|need| need.owner).collect());
        let own = self.workloads.get(&owner)?;
        let awaited = |need: &Need| match self.workloads.get(&need.owner) {
            None => (own.ready == 0 && now < since + CREATION_GRACE).then_some(None),
            Some(other) => {
                let is_in_time = now < other.waking_since + (need.took as f64 * LEEWAY.0) as Millis + LEEWAY.1;
                let is_on_its_way = other.ready == 0 && is_in_time && other.priority >= pod.priority;
                is_on_its_way.then(|| other.unready.first().cloned().map(Awaited::Pod))
            }
        };
        let mut needs = profiles.needs(owner).iter();
        let learned = needs.find_map(|need| awaited(need).filter(|_| !reaches(need.owner, owner, needs_of)));
        // Another try is wasted until something has changed, as long as something else is on its way.
        let is_spared = own.exits.as_ref().is_some_and(|exits| {
            let is_news = self.arrivals.back().is_some_and(|last| last.at > exits.last.1);
            !is_news && self.waking > 1 && now < exits.first + LONGEST_SPARING
        });
        learned.map(|awaited| (Reason::Needs, awaited)).or(is_spared.then_some((Reason::ReplicaExited, None)))
    }
}
