//! What one start costs, in milliseconds of CPU time: declared, learned from replicas, or guessed with caution.

use crate::profile::{SPREAD, median};
use crate::profiles::Profiles;
use crate::share::Budget;
use crate::{Millis, Pod, SECOND};

/// Three figures of CPU time, because the price of an error depends on the question.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Cost {
    /// For keeping the CPU fed, where too high a figure leaves it idle.
    pub expected: f64,
    /// What the start may take from others.
    pub cautious: f64,
    /// What the start itself must have room for.
    pub worst: f64,
    /// Time in which it doesn't compute, taken to come first.
    pub wait: f64,
    /// The most that it can use, where that has been seen.
    pub cores: Option<f64>,
    /// What it will take from other starts after it is Ready.
    pub tail: f64,
    pub known: bool,
    /// The workload, if these figures are a guess. Its replicas are all off by the same amount.
    pub guessed_for: Option<u64>,
}

impl Cost {
    pub(crate) fn declared(cpu: Millis) -> Self {
        let cpu = cpu as f64;
        Self { expected: cpu, cautious: cpu, worst: cpu * SPREAD, known: true, ..Self::default() }
    }
}

// An unknown start is guessed at as its strain: the part of its patience that it needs when it runs alone.
/// With nothing to compare it with. Above a half, so that two such starts never run together.
const BLIND_STRAIN: f64 = 0.6;
/// What to expect meanwhile. A start that takes longer soon shows it.
const USUAL_STRAIN: f64 = 0.15;
/// The least to assume, however light its neighbours turned out to be.
const EXPECTED_STRAIN: f64 = 0.1;
const CAUTIOUS_STRAIN: f64 = 0.33;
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

/// What the known workloads of one node suggest about the unknown ones.
pub(crate) struct Guesser {
    budget: Budget,
    usual_cost: Option<f64>,
    highest_strain: Option<f64>,
    known_kinds: Vec<(u64, Option<Millis>)>,
}

impl Guesser {
    /// Only paced pods are compared, since a node's daemons are nothing like its apps.
    pub fn new<'a>(profiles: &Profiles, budget: Budget, pods: impl Iterator<Item = &'a Pod>) -> Self {
        let paced = pods.filter(|pod| pod.has_waiter);
        let known: Vec<_> =
            paced.filter_map(|pod| Some((pod, profiles.cost(pod).filter(|cost| cost.known)?))).collect();
        Self {
            budget,
            usual_cost: median(known.iter().map(|(_, cost)| cost.expected)),
            highest_strain: known.iter().map(|(pod, cost)| cost.cautious / allowance(budget, pod)).reduce(f64::max),
            known_kinds: known.iter().map(|(pod, _)| kind(pod)).collect(),
        }
    }

    pub fn cost(&self, pod: &Pod) -> Cost {
        let part = |strain: f64| strain.min(HIGHEST_STRAIN) * allowance(self.budget, pod);
        let (least_expected, least_cautious, least_worst) =
            match self.highest_strain < Some(TRIVIAL_STRAIN) && self.known_kinds.contains(&kind(pod)) {
                true => (0.0, CAUTIOUS_TWIN_STRAIN, WORST_TWIN_STRAIN),
                false => (EXPECTED_STRAIN, CAUTIOUS_STRAIN, WORST_STRAIN),
            };
        let (cautious, worst) = match self.highest_strain {
            Some(seen) => (part(seen.max(least_cautious)), part((seen * SPREAD).max(least_worst))),
            None => (part(BLIND_STRAIN), part(BLIND_STRAIN)),
        };
        Cost {
            expected: self.usual_cost.unwrap_or(part(USUAL_STRAIN)).max(part(least_expected)).min(cautious),
            cautious,
            worst,
            guessed_for: Some(pod.workload),
            ..Cost::default()
        }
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
