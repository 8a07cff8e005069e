//! What one start costs, in milliseconds of CPU time: declared, learned from replicas, or guessed with caution.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use crate::share::Budget;
use crate::{Millis, Pod, SECOND};

/// Three figures, because the price of an error depends on the question.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Cost {
    /// For keeping the CPU fed, where too high a figure leaves it idle.
    pub expected: f64,
    /// What the start may take from others.
    pub cautious: f64,
    /// What the start itself must have room for.
    pub worst: f64,
    pub known: bool,
}

/// The bounds that one start puts on its cost. A probe only tells that the work ended between two of its tries.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Sample {
    pub least: f64,
    pub most: f64,
}

/// Starts of one workload differ by about this much, and so does our view of them.
const SPREAD: f64 = 1.25;
const SAMPLES_KEPT: usize = 5;
/// The most to expect of a start that passed its first probe, however late that came.
const UNPROBED_COST: f64 = 2000.0;

// An unknown start is guessed at as its strain: the part of its patience that it needs when it runs alone.
/// With nothing to compare it with. Above a half, so that two such starts never run together.
const BLIND_STRAIN: f64 = 0.6;
/// What to expect meanwhile. A start that takes longer soon shows it.
const USUAL_STRAIN: f64 = 0.15;
/// The least to assume, however light its neighbours turned out to be.
const CAUTIOUS_STRAIN: f64 = 0.25;
const WORST_STRAIN: f64 = 0.45;
/// The same if every known workload on the node starts at once, and one of them has the same images and probes.
const CAUTIOUS_TWIN_STRAIN: f64 = 0.2;
const WORST_TWIN_STRAIN: f64 = 0.4;
const TRIVIAL_STRAIN: f64 = 0.08;
const HIGHEST_STRAIN: f64 = 0.8;
/// More patience than this says that the owner was generous, not that the start is long.
const LONGEST_TELLING_PATIENCE: Millis = 120 * SECOND;
/// Stands in for the patience of a pod that no probe kills.
const NOMINAL_PATIENCE: Millis = 15 * SECOND;

impl Sample {
    /// The middle, unless the bounds say little. Then it is better too low, which the next starts will show, than too
    /// high, which leaves the CPU idle and looks the same.
    fn expected(&self) -> f64 {
        let width = self.most - self.least;
        self.least + (width / 2.0).min((3.0 * self.least).max(UNPROBED_COST.min(width / 4.0)))
    }
}

fn median(values: impl Iterator<Item = f64>) -> Option<f64> {
    let mut values: Vec<_> = values.collect();
    values.sort_by(f64::total_cmp);
    values.get(values.len().saturating_sub(1) / 2).copied()
}

#[derive(Debug, Default)]
struct Profile {
    pods: usize,
    ready: usize,
    samples: VecDeque<Sample>,
    cost: Option<Cost>,
}

/// What has been learned of each workload. A profile lasts while its workload has a pod.
#[derive(Debug, Default)]
pub(crate) struct Profiles(BTreeMap<u64, Profile>);

impl Profiles {
    pub fn add_pod(&mut self, pod: &Pod) {
        let profile = self.0.entry(pod.workload).or_default();
        profile.pods += 1;
        profile.ready += usize::from(pod.stage.is_ready());
    }

    pub fn remove_pod(&mut self, pod: &Pod) {
        if let Some(profile) = self.0.get_mut(&pod.workload) {
            profile.pods -= 1;
            profile.ready -= usize::from(pod.stage.is_ready());
            if profile.pods == 0 {
                self.0.remove(&pod.workload);
            }
        }
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Bad news counts at once, and good news when most starts agree.
    pub fn learn(&mut self, workload: u64, sample: Sample) {
        let Some(Profile { samples, cost, .. }) = self.0.get_mut(&workload) else { return };
        samples.push_front(sample);
        samples.truncate(SAMPLES_KEPT);
        let expected = median(samples.iter().map(Sample::expected)).unwrap_or_default().max(sample.least);
        let cautious = median(samples.iter().map(|sample| sample.most)).unwrap_or_default().max(sample.expected());
        *cost = Some(Cost { expected, cautious, worst: cautious * SPREAD, known: true });
    }

    fn known(&self, pod: &Pod) -> Option<Cost> {
        let declared = pod.declared_cost.map(|cost| cost as f64);
        let declared = declared.map(|cost| Cost { expected: cost, cautious: cost, worst: cost * SPREAD, known: true });
        declared.or_else(|| self.0.get(&pod.workload)?.cost)
    }
}

/// Prices the pods of one node, judging unknown workloads by the known ones there.
pub(crate) struct Pricer<'a> {
    profiles: &'a Profiles,
    budget: Budget,
    usual_cost: Option<f64>,
    highest_strain: Option<f64>,
    known_kinds: BTreeSet<(u64, Option<Millis>)>,
}

impl<'a> Pricer<'a> {
    /// Only paced pods are compared, since a node's daemons are nothing like its apps.
    pub fn new<'p>(profiles: &'a Profiles, budget: Budget, pods: impl Iterator<Item = &'p Pod>) -> Self {
        let paced = pods.filter(|pod| pod.has_waiter);
        let known: Vec<_> = paced.filter_map(|pod| Some((pod, profiles.known(pod)?))).collect();
        Self {
            profiles,
            budget,
            usual_cost: median(known.iter().map(|(_, cost)| cost.expected)),
            highest_strain: known.iter().map(|(pod, cost)| cost.cautious / allowance(budget, pod)).reduce(f64::max),
            known_kinds: known.iter().map(|(pod, _)| kind(pod)).collect(),
        }
    }

    /// Whether its workload has a Ready replica on any node.
    pub fn is_serving(&self, pod: &Pod) -> bool {
        self.profiles.0.get(&pod.workload).is_some_and(|profile| profile.ready > 0)
    }

    pub fn cost(&self, pod: &Pod) -> Cost {
        self.profiles.known(pod).unwrap_or_else(|| {
            let part = |strain: f64| strain.min(HIGHEST_STRAIN) * allowance(self.budget, pod);
            let (least_cautious, least_worst) =
                match self.highest_strain < Some(TRIVIAL_STRAIN) && self.known_kinds.contains(&kind(pod)) {
                    true => (CAUTIOUS_TWIN_STRAIN, WORST_TWIN_STRAIN),
                    false => (CAUTIOUS_STRAIN, WORST_STRAIN),
                };
            let (cautious, worst) = match self.highest_strain {
                Some(seen) => (part(seen.max(least_cautious)), part((seen * SPREAD).max(least_worst))),
                None => (part(BLIND_STRAIN), part(BLIND_STRAIN)),
            };
            Cost {
                expected: self.usual_cost.unwrap_or(part(USUAL_STRAIN)).min(cautious),
                cautious,
                worst,
                known: false,
            }
        })
    }
}

fn kind(pod: &Pod) -> (u64, Option<Millis>) {
    (pod.images, pod.patience.kills_after)
}

/// The CPU time that a pod could use, alone on the node, before its probes kill it.
fn allowance(budget: Budget, pod: &Pod) -> f64 {
    let patience = pod.patience.kills_after.unwrap_or(NOMINAL_PATIENCE).clamp(SECOND, LONGEST_TELLING_PATIENCE);
    patience as f64 * budget.alone(&pod.share)
}
