//! Every workload's profile: those of running pods, and those that are kept for the next wake.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use crate::cost::Cost;
use crate::{Labels, MINUTE, Millis, Pod, Profile, Sample};

/// How much costlier a start may have become with a new image or other resources.
const NEW_VERSION: f64 = 1.5;
/// How long a profile waits to be stored. Without that nothing would tell us when its workload is gone.
const UNSTORED_LIFE: Millis = 15 * MINUTE;

/// A profile with the [`Pod::workload`] whose starts it tells of.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Learned {
    pub workload: u64,
    pub profile: Profile,
}

#[derive(Debug)]
struct Kept {
    learned: Learned,
    cost: Option<Cost>,
    /// When it last changed, unless that has been stored.
    unstored_since: Option<Millis>,
    is_in_cluster: bool,
}

#[derive(Debug, Default)]
struct Live {
    pods: usize,
    ready: usize,
    labels: Arc<Labels>,
    profile: Profile,
    cost: Option<Cost>,
}

#[derive(Debug, Default)]
pub(crate) struct Profiles {
    /// By workload, while it has a pod. In a rollout the old version keeps its own.
    live: FxHashMap<u64, Live>,
    /// By owner.
    kept: FxHashMap<u64, Kept>,
}

impl Profiles {
    /// Replicas also get to share their labels, which would otherwise be half of the controller's memory.
    pub fn add_pod(&mut self, pod: &mut Pod) {
        let live = self.live.entry(pod.workload).or_default();
        if live.labels == pod.labels {
            pod.labels = live.labels.clone();
        } else {
            live.labels = pod.labels.clone();
        }
        live.pods += 1;
        live.ready += usize::from(pod.stage.is_ready());
    }

    pub fn remove_pod(&mut self, pod: &Pod) {
        if let Some(live) = self.live.get_mut(&pod.workload) {
            live.pods -= 1;
            live.ready -= usize::from(pod.stage.is_ready());
            if live.pods == 0 {
                self.live.remove(&pod.workload);
            }
        }
    }

    pub fn is_empty(&self) -> bool {
        self.live.is_empty() && self.kept.is_empty()
    }

    /// Whether its workload has a Ready replica on any node.
    pub fn is_serving(&self, pod: &Pod) -> bool {
        self.live.get(&pod.workload).is_some_and(|live| live.ready > 0)
    }

    fn kept_for(&self, pod: &Pod) -> Option<&Kept> {
        self.kept.get(&pod.owner?)
    }

    pub fn has_stored(&self, pod: &Pod) -> bool {
        self.kept_for(pod).is_some_and(|kept| kept.learned.workload == pod.workload && kept.is_in_cluster)
    }

    pub fn learn(&mut self, now: Millis, pod: &Pod, sample: Sample) {
        let earlier =
            self.kept_for(pod).map(|kept| &kept.learned).filter(|kept| kept.workload == pod.workload).cloned();
        let Some(live) = self.live.get_mut(&pod.workload) else { return };
        live.profile = earlier.map_or_else(|| std::mem::take(&mut live.profile), |earlier| earlier.profile);
        live.profile.add(sample);
        live.cost = live.profile.cost();
        if let Some(owner) = pod.owner.filter(|_| pod.has_waiter) {
            let learned = Learned { workload: pod.workload, profile: live.profile.clone() };
            let is_in_cluster = self.kept.get(&owner).is_some_and(|kept| kept.is_in_cluster);
            self.kept.insert(owner, Kept { learned, cost: live.cost, unstored_since: Some(now), is_in_cluster });
        }
    }

    /// What we have learned since is newer than what the cluster has.
    pub fn stored(&mut self, owner: u64, learned: Option<Learned>) {
        let Some(learned) = learned else { return drop(self.kept.remove(&owner)) };
        match self.kept.get_mut(&owner).filter(|kept| kept.unstored_since.is_some() && kept.learned != learned) {
            Some(kept) => kept.is_in_cluster = true,
            None => {
                let cost = learned.profile.cost();
                self.kept.insert(owner, Kept { learned, cost, unstored_since: None, is_in_cluster: true });
            }
        }
    }

    /// Each with its owner and the time of its last change.
    pub fn unstored(&mut self, now: Millis) -> Vec<(u64, Millis, Learned)> {
        self.kept.retain(|_, kept| {
            kept.unstored_since.take_if(|since| now > *since + UNSTORED_LIFE).is_none() || kept.is_in_cluster
        });
        let unstored =
            self.kept.iter().filter_map(|(&owner, kept)| Some((owner, kept.unstored_since?, kept.learned.clone())));
        let mut unstored: Vec<_> = unstored.collect();
        unstored.sort_by_key(|&(owner, since, _)| (since, owner));
        unstored
    }

    /// `None` if there is nothing to go by. The cost of an earlier version is not `known`.
    pub fn cost(&self, pod: &Pod) -> Option<Cost> {
        let live = || self.live.get(&pod.workload)?.cost;
        pod.declared_cost.map(Cost::declared).or_else(live).or_else(|| {
            let kept = self.kept_for(pod)?;
            let cost = kept.cost?;
            let (cautious, worst) = (cost.cautious * NEW_VERSION, cost.worst * NEW_VERSION);
            let doubted = Cost { cautious, worst, cores: None, known: false, ..cost };
            Some(if kept.learned.workload == pod.workload { cost } else { doubted })
        })
    }
}
