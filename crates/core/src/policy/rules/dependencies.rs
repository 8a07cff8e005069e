//! Tracks which pods wait for which under a policy's `after`.
//!
//! The pods that one dependency selects form a group. A group waits for another if one of its members does. A pod
//! ignores a group that, through such links, waits for the pod's own group, because in a cycle nobody could go first.
//!
//! In a wake a pod waits for a whole group. At other times it waits only for a group of which no pod is Ready.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use crate::pod::fingerprint;
use crate::{Awaited, Job, Labels, MINUTE, Millis, Pod, PodId, Policy, SECOND, Terms};

/// Margin: how long a pod waits for a dependency that doesn't exist, since a wake creates its pods in any order.
const CREATION_GRACE: Millis = 15 * SECOND;
/// Measured: for how long after a reboot a dependency may still be shown Ready from before it.
const REBOOT_GRACE: Millis = 20 * SECOND;
/// Margin: a pod that comes this soon after its workload's last Ready pod has gone is a replacement, and no wake.
const REPLACEMENT_GAP: Millis = 10 * SECOND;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Key {
    policy: Arc<str>,
    index: usize,
    /// Set where each namespace has a group of its own.
    namespace: Option<Arc<str>>,
}

#[derive(Debug, Default)]
struct Group {
    members: usize,
    unready: BTreeSet<PodId>,
    last_turned_ready: Millis,
    /// How many of its members wait for each group.
    waits_for: BTreeMap<Key, usize>,
}

#[derive(Debug, PartialEq)]
struct Ties {
    member_of: Vec<Key>,
    waits_for: Vec<Key>,
}

pub(crate) struct Unmet {
    pub policy: Arc<str>,
    /// `None` while it waits to see whether there is such a pod.
    pub awaited: Option<Awaited>,
    pub grace_left: Millis,
}

#[derive(Debug, Default)]
pub(crate) struct Dependencies {
    groups: BTreeMap<Key, Group>,
    ties: BTreeMap<PodId, Ties>,
    /// The Jobs that each dependency selects, each with when it was created and whether it has succeeded or failed.
    jobs: BTreeMap<Key, BTreeMap<PodId, (i64, Option<bool>)>>,
    /// The Ready pods that have a dependency, each with its workload and its namespace.
    ready: BTreeMap<PodId, [u64; 2]>,
    /// For each of those: how many such pods it has, and when the last one went.
    awake: BTreeMap<u64, (usize, Millis)>,
}

fn key(policy: &Policy, index: usize, pod: &PodId) -> Key {
    let is_local = policy.after[index].namespaces.is_none() && policy.namespaces.is_none();
    Key { policy: policy.name.clone(), index, namespace: is_local.then(|| pod.namespace.clone()) }
}

/// The pod's workload and its namespace. A Job's pod or a bare one has no replicas, and goes by its namespace alone.
fn circles(pod: &Pod) -> [u64; 2] {
    let namespace = fingerprint(&pod.id.namespace);
    [pod.owner.filter(|_| !pod.is_of_job).unwrap_or(namespace), namespace]
}

impl Dependencies {
    pub fn is_empty(&self) -> bool {
        self.groups.is_empty() && self.ties.is_empty() && self.ready.is_empty()
    }

    pub fn forget_jobs(&mut self) {
        self.jobs.clear();
    }

    pub fn remove_job(&mut self, id: &PodId) {
        self.jobs.retain(|_, jobs| jobs.remove(id).is_none() || !jobs.is_empty());
    }

    pub fn add_job(&mut self, id: &PodId, job: &Job, namespace: &Labels, policy: &Policy) {
        for index in policy.dependencies_on(namespace, &job.labels) {
            self.jobs.entry(key(policy, index, id)).or_default().insert(id.clone(), (job.created, job.has_succeeded));
        }
    }

    /// One that has not ended, or else the newest if that has failed.
    fn awaited_job(&self, key: &Key) -> Option<&PodId> {
        let (id, (_, outcome)) = self.jobs.get(key)?.iter().max_by_key(|(_, own)| (own.1.is_none(), **own))?;
        (*outcome != Some(true)).then_some(id)
    }

    fn set_ready(&mut self, now: Millis, pod: &PodId, circles: Option<[u64; 2]>) {
        for circle in self.ready.remove(pod).into_iter().flatten() {
            self.awake.entry(circle).and_modify(|own| *own = (own.0 - 1, now));
        }
        for circle in circles.into_iter().flatten() {
            self.awake.entry(circle).or_default().0 += 1;
        }
        self.ready.extend(circles.map(|circles| (pod.clone(), circles)));
        if self.awake.len() > 4 * self.ready.len() {
            self.awake.retain(|_, (pods, went)| *pods > 0 || now < *went + MINUTE);
        }
    }

    pub fn enrol<'a>(
        &mut self,
        now: Millis,
        pod: &Pod,
        namespace: &Labels,
        terms: &Terms,
        policies: impl Iterator<Item = &'a Arc<Policy>>,
    ) {
        let mut ties = Ties { member_of: Vec::new(), waits_for: Vec::new() };
        // One that is being deleted will never be Ready, and can linger for hours on a dead node.
        for policy in policies.filter(|_| !pod.is_deleted) {
            ties.member_of
                .extend(policy.dependencies_on(namespace, &pod.labels).map(|index| key(policy, index, &pod.id)));
        }
        for policy in terms.policies() {
            ties.waits_for.extend((0..policy.after.len()).map(|index| key(policy, index, &pod.id)));
        }
        // A pod that is being deleted counts until it is gone, since its replacement may not be created before then.
        let is_ready = pod.stage.is_ready() || (pod.is_deleted && self.ready.contains_key(&pod.id));
        self.set_ready(now, &pod.id, (is_ready && !ties.waits_for.is_empty()).then(|| circles(pod)));
        if self.ties.get(&pod.id) != Some(&ties) {
            self.untie(&pod.id);
            self.add(&pod.id, ties);
        }
        for key in self.ties.get(&pod.id).iter().flat_map(|ties| &ties.member_of) {
            let group = self.groups.entry(key.clone()).or_default();
            if !pod.stage.is_ready() || (pod.is_of_job && pod.owner.is_none()) {
                group.unready.insert(pod.id.clone());
            } else if group.unready.remove(&pod.id) {
                group.last_turned_ready = now;
            }
        }
    }

    fn add(&mut self, pod: &PodId, ties: Ties) {
        for key in &ties.member_of {
            let group = self.groups.entry(key.clone()).or_default();
            group.members += 1;
            ties.waits_for.iter().for_each(|other| *group.waits_for.entry(other.clone()).or_default() += 1);
        }
        if !(ties.member_of.is_empty() && ties.waits_for.is_empty()) {
            self.ties.insert(pod.clone(), ties);
        }
    }

    pub fn remove(&mut self, now: Millis, pod: &PodId) {
        self.set_ready(now, pod, None);
        self.untie(pod);
    }

    fn untie(&mut self, pod: &PodId) {
        let Some(ties) = self.ties.remove(pod) else { return };
        for key in &ties.member_of {
            let Some(group) = self.groups.get_mut(key) else { continue };
            group.members -= 1;
            group.unready.remove(pod);
            group.waits_for.retain(|other, count| {
                *count -= usize::from(ties.waits_for.contains(other));
                *count > 0
            });
            if group.members == 0 {
                self.groups.remove(key);
            }
        }
    }

    /// The group itself, and every group that it waits for in turn.
    fn reach<'a>(&'a self, from: &'a Key) -> BTreeSet<&'a Key> {
        let (mut reached, mut next) = (BTreeSet::new(), vec![from]);
        while let Some(key) = next.pop() {
            if reached.insert(key) {
                next.extend(self.groups.get(key).into_iter().flat_map(|group| group.waits_for.keys()));
            }
        }
        reached
    }

    /// The groups that the pod really waits for, each with its reach.
    fn awaited_by(&self, pod: &PodId) -> impl Iterator<Item = (&Key, BTreeSet<&Key>)> {
        self.ties.get(pod).into_iter().flat_map(|ties| {
            let reaches = ties.waits_for.iter().map(|key| (key, self.reach(key)));
            reaches.filter(|(_, reach)| !ties.member_of.iter().any(|own| reach.contains(own)))
        })
    }

    /// Whether a policy puts some pods after this one.
    pub fn is_awaited(&self, pod: &PodId) -> bool {
        self.ties.get(pod).is_some_and(|ties| !ties.member_of.is_empty())
    }

    /// How deep the pod is in its chain of dependencies. It is greater than for any pod that it waits for.
    pub fn depth(&self, pod: &PodId) -> usize {
        self.awaited_by(pod).map(|(_, reach)| reach.len()).max().unwrap_or(0)
    }

    /// `since` is when the pod began to wait.
    pub fn unmet(&self, now: Millis, pod: &Pod, since: Millis, after_reboot: bool) -> Option<Unmet> {
        self.awaited_by(&pod.id).find_map(|(key, _)| {
            let awake = self.awake.get(&circles(pod)[0]);
            let is_wake = after_reboot || awake.is_none_or(|&(pods, went)| pods == 0 && went + REPLACEMENT_GAP < since);
            let group = self.groups.get(key);
            let grace = match group {
                None if is_wake => CREATION_GRACE,
                Some(group) if after_reboot && group.last_turned_ready < since => REBOOT_GRACE,
                _ => 0,
            };
            let unready =
                group.filter(|own| is_wake || own.unready.len() == own.members).and_then(|own| own.unready.first());
            let awaited = self.awaited_job(key).cloned().map(Awaited::Job).or(unready.cloned().map(Awaited::Pod));
            let grace_left = (since + grace).saturating_sub(now);
            (awaited.is_some() || grace_left > 0).then(|| Unmet { policy: key.policy.clone(), awaited, grace_left })
        })
    }
}
