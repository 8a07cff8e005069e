//! What a workload's recent starts have shown, and the cost that follows from them.

use serde::{Deserialize, Serialize};

use super::cost::{Cost, READY_LAG, Source};
use super::counters::COUNTER_PERIOD;
use super::tail::Tail;
use crate::{MINUTE, Millis};

/// Margin: enough that a few odd starts are outvoted.
pub const SAMPLES_KEPT: usize = 7;
/// Margin: enough that one odd tail is outvoted.
pub const TAILS_KEPT: usize = 3;
/// Margin: a wake can't tell which of the workloads that came up together is needed, so it may take several.
pub const NEEDS_KEPT: usize = 8;
/// Margin: no start is taken to cost more. It is the upper bound of one that never ended.
pub const LONGEST_START_CPU: Millis = 60 * MINUTE;
/// Kubernetes: a pod's use after Ready is known only from its second counter. Until then its workload's figure is used.
pub(super) const UNMETERED: Millis = 2 * COUNTER_PERIOD;
/// Measured: a kubelet gets through about two pods with waiters in a second. A node finishes starts that need it for
/// less than this as fast as they can come, and a full node of them fits into the minute that longer probes add.
pub(crate) const WAITER_COST: f64 = 500.0;

/// Where a start's figures come from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Basis {
    /// The kubelet's counters, which gave this CPU time.
    Counters(Millis),
    /// Wall time, in which the start was offered this much CPU time. It may have waited instead of using it.
    WallTime(Millis),
}

impl Basis {
    /// The wall time that makes this the likely CPU time.
    pub fn implying(cpu: Millis) -> Self {
        Self::WallTime(cpu + cpu.min(READY_LAG as Millis))
    }
}

/// What one start showed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Sample {
    pub basis: Basis,
    /// Bounds that hold its CPU time.
    pub least: Millis,
    pub most: Millis,
    /// The time that it slept at first, and the most that it can have slept in all.
    pub wait: Millis,
    pub most_wait: Millis,
    /// The most CPU that it was seen to use at once.
    pub millicores: Option<u64>,
    /// What its node had for starts.
    pub node_millicores: Option<u64>,
    /// The further CPU time that it used in its first 40 s of being Ready.
    pub cpu_after: Millis,
    pub was_killed: bool,
}

impl Sample {
    pub fn new(basis: Basis, least: Millis, most: Millis) -> Self {
        let (wait, most_wait, cpu_after, millicores, node_millicores, was_killed) = Default::default();
        Self { basis, least, most, wait, most_wait, millicores, node_millicores, cpu_after, was_killed }
    }

    pub fn is_measured(&self) -> bool {
        matches!(self.basis, Basis::Counters(_)) && !self.was_killed
    }

    /// Its likely CPU time.
    fn cpu(&self) -> f64 {
        match self.basis {
            Basis::WallTime(cpu) if !self.was_killed => {
                (cpu as f64 - READY_LAG).max(cpu as f64 / 2.0).max(self.least as f64)
            }
            Basis::Counters(cpu) | Basis::WallTime(cpu) => cpu as f64,
        }
    }
}

/// The higher of the two in the middle.
fn median(values: impl Iterator<Item = f64>) -> Option<f64> {
    let mut values: Vec<_> = values.collect();
    values.sort_by(f64::total_cmp);
    values.get(values.len() / 2).copied()
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Confidence {
    Low,
    Medium,
    High,
}

/// Another workload, without which a start is thought to exit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Need {
    /// Its [`crate::Pod::owner`].
    pub owner: u64,
    /// How long it last took from its first pod to its first Ready one.
    pub took: Millis,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Profile {
    /// Both newest first.
    pub samples: Vec<Sample>,
    pub tails: Vec<Tail>,
    /// A start has idled until its probes killed it, and the next came up. Longer probes would only delay that cure.
    pub relies_on_kill: bool,
    pub needs: Vec<Need>,
}

impl Profile {
    pub fn is_measured(&self) -> bool {
        self.samples.iter().any(Sample::is_measured)
    }

    /// A measured start replaces all unmeasured ones, and after it an unmeasured one is added only if it was killed.
    pub(crate) fn add(&mut self, sample: Sample) {
        match (self.is_measured(), sample.is_measured()) {
            (false, true) => self.samples.clear(),
            (true, false) if !sample.was_killed => return,
            _ => {}
        }
        self.samples.insert(0, sample);
        self.samples.truncate(SAMPLES_KEPT);
    }

    pub(crate) fn add_tail(&mut self, tail: Tail) {
        self.tails.insert(0, tail);
        self.tails.truncate(TAILS_KEPT);
    }

    /// The middle one, or the longer of two.
    pub fn tail(&self) -> Option<Tail> {
        let mut tails = self.tails.clone();
        tails.sort_by_key(|tail| tail.lasts);
        tails.get(tails.len() / 2).copied()
    }

    /// By its starts that turned Ready, or else by those that were killed.
    pub fn cost(&self) -> Option<Cost> {
        let all_killed = self.samples.iter().all(|own| own.was_killed);
        let starts = self.samples.iter().filter(|own| own.was_killed == all_killed);
        let (expected, least) = (median(starts.clone().map(Sample::cpu))?, starts.clone().map(|own| own.least as f64));
        let (source, bounds) = match starts.clone().map(|own| own.most).max()? {
            _ if all_killed => (Source::LowerBound, (median(least)?, f64::INFINITY)),
            _ if self.is_measured() => (Source::Counters, (expected, expected)),
            most => (Source::WallTime, (median(least)?, most as f64)),
        };
        let after = Tail { cpu: starts.clone().map(|own| own.cpu_after).max()?, lasts: UNMETERED };
        let millicores = starts.clone().filter_map(|own| own.millicores).max();
        Some(Cost {
            source,
            expected,
            bounds,
            wait: median(starts.clone().map(|own| own.wait as f64))?,
            cores: millicores.or(self.is_measured().then_some(0)).map(|most| most.max(1000) as f64 / 1000.0),
            tail: self.tail().filter(|tail| tail.cpu > after.cpu).unwrap_or(after),
        })
    }

    /// Whether its pods are better off with no waiter: each recent start needed its node for less time than one costs.
    pub fn is_cheap(&self) -> bool {
        let Some(cost) = self.cost().filter(|_| self.needs.is_empty()) else { return false };
        let cores = |own: &Sample| own.node_millicores.unwrap_or(0).max(1000) as f64 / 1000.0;
        self.samples.iter().all(|own| !own.was_killed && (own.cpu() + cost.tail.cpu as f64) < WAITER_COST * cores(own))
    }

    pub fn confidence(&self) -> Confidence {
        let cpu = self.samples.iter().map(Sample::cpu);
        let (least, most) = (cpu.clone().fold(f64::INFINITY, f64::min), cpu.fold(0.0, f64::max));
        match self.samples.len() {
            _ if !self.samples.iter().all(Sample::is_measured) => Confidence::Low,
            0..2 => Confidence::Low,
            5.. if most <= least * 1.5 + 100.0 => Confidence::High,
            _ => Confidence::Medium,
        }
    }
}
