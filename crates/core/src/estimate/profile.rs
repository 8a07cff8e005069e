//! What a workload's recent starts have shown, and the cost that follows from them.

use super::cost::{Cost, DOUBT, SPREAD};
use super::counters::COUNTER_PERIOD;
use crate::{MINUTE, Millis, Tail};

/// Margin: enough that a few odd starts are outvoted.
pub const SAMPLES_KEPT: usize = 7;
/// Margin: enough that one odd tail is outvoted.
pub const TAILS_KEPT: usize = 3;
/// Margin: no start is taken to cost more. It is the upper bound of one that never ended.
pub const LONGEST_START_CPU: Millis = 60 * MINUTE;

/// Kubernetes: a pod's use after Ready is known only from its second counter. Until then its workload's figure is used.
pub(super) const UNMETERED: Millis = 2 * COUNTER_PERIOD;

/// Measured: from the end of a start's work until the kubelet has probed it and stamped it Ready.
const READY_LAG: f64 = 1500.0;

/// Margin: a declared cost that is out by more than this factor is wrong, and not merely rough.
const PLAINLY_WRONG: f64 = 2.0;

/// Where a start's figures come from.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Basis {
    /// The kubelet's counters, which gave this CPU time.
    Counters(Millis),
    /// Wall time, in which the start was offered this much CPU time. It may have waited instead of using it.
    WallTime(Millis),
    /// An earlier release of rampmeter inferred them, so their bounds may be wrong.
    #[default]
    Hint,
}

/// What one start showed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Sample {
    /// Bounds that hold its CPU time.
    pub least: Millis,
    pub most: Millis,
    pub basis: Basis,
    /// Two bounds on the time in which it slept: the time that it surely slept at first, and the most in all.
    pub wait: Millis,
    pub most_wait: Millis,
    /// The most CPU that it was seen to use at once.
    pub millicores: Option<u64>,
    /// The further CPU time that it used in its first 40 s of being Ready.
    pub cpu_after: Millis,
    pub was_killed: bool,
}

impl Sample {
    pub fn is_measured(&self) -> bool {
        matches!(self.basis, Basis::Counters(_)) && !self.was_killed
    }

    /// Its likely CPU time, and the worst case.
    fn cpu(&self) -> (f64, f64) {
        let (least, most) = (self.least as f64, self.most as f64);
        match self.basis {
            Basis::Counters(cpu) | Basis::WallTime(cpu) if self.was_killed => (cpu as f64, cpu as f64 * DOUBT * SPREAD),
            Basis::Counters(cpu) => (cpu as f64, cpu as f64 * SPREAD),
            Basis::WallTime(cpu) => ((cpu as f64 - READY_LAG).max(cpu as f64 / 2.0).max(least), cpu as f64 * SPREAD),
            Basis::Hint => ((least + most) / 2.0, most * DOUBT),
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

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Profile {
    /// Both newest first.
    pub samples: Vec<Sample>,
    pub tails: Vec<Tail>,
    /// A start has idled until its probes killed it, and the next came up. Longer probes would only delay that cure.
    pub relies_on_kill: bool,
}

impl Profile {
    /// Whether its pods are better off with no waiter.
    pub fn is_cheap(&self) -> bool {
        self.cost().is_some_and(|cost| cost.known && cost.expected + (cost.tail.cpu as f64) < 500.0)
    }

    pub fn is_measured(&self) -> bool {
        self.samples.iter().any(Sample::is_measured)
    }

    /// Any real start replaces the hints. A measured start replaces all unmeasured ones. Once there is a measured
    /// start, an unmeasured one is added only if it was killed.
    pub(crate) fn add(&mut self, sample: Sample) {
        self.samples.retain(|old| old.basis != Basis::Hint);
        if sample.is_measured() {
            let keeps_kills = self.is_measured();
            self.samples.retain(|old| old.is_measured() || (old.was_killed && keeps_kills));
        } else if self.is_measured() && !sample.was_killed {
            return;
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

    fn has_kill(&self) -> bool {
        self.samples.iter().any(|sample| sample.was_killed)
    }

    /// A higher cost takes effect at once, and a lower one only when most starts agree. So one unusually slow start
    /// counts only until the next.
    pub fn cost(&self) -> Option<Cost> {
        let (newest, known) = (self.samples.first()?, self.is_measured());
        let is_lower_bound = self.samples.iter().all(|sample| sample.was_killed);
        let telling = self.samples.iter().filter(|own| own.is_measured() == known && own.was_killed == is_lower_bound);
        let worst = median(telling.clone().map(|sample| sample.cpu().1))?.max(newest.cpu().1);
        // A start that shares the node uses fewer cores than it could, so take the most that any start used.
        let cores = telling.clone().filter_map(|sample| sample.millicores).max().filter(|_| known);
        let after = telling.clone().map(|sample| sample.cpu_after).max()?;
        let after = Tail { cpu: after, lasts: UNMETERED };
        // Probe periods make each start's bounds loose, so take the tightest. If the wait really varies, the lower
        // bound can end up above the upper one.
        let least_wait = telling.clone().map(|sample| sample.wait).max()?;
        let most_wait = telling.clone().map(|sample| sample.most_wait.max(sample.wait)).min()?;
        Some(Cost {
            expected: median(telling.clone().map(|sample| sample.cpu().0))?,
            worst: worst * if known && self.has_kill() { SPREAD } else { 1.0 },
            wait: least_wait.min(most_wait) as f64,
            most_wait: least_wait.max(most_wait) as f64,
            cores: known.then(|| cores.unwrap_or(0).max(1000) as f64 / 1000.0),
            tail: self.tail().filter(|tail| tail.cpu > after.cpu).unwrap_or(after),
            may_have_tail: !known,
            known,
            is_timed: !is_lower_bound,
            is_lower_bound,
        })
    }

    /// Whether these starts show that a `declared` CPU time is plainly wrong, so that [`Profile::cost`] replaces it.
    pub fn refutes(&self, declared: Millis) -> bool {
        // Without a measured start only the bounds are sure.
        let bounds = |own: &Sample| match own.basis {
            Basis::Counters(cpu) if own.is_measured() => Some((cpu as f64, cpu as f64)),
            Basis::Hint => None,
            _ if own.was_killed => Some((own.least as f64, f64::INFINITY)),
            _ => Some((own.least as f64, own.most as f64)),
        };
        let (bounds, declared) = (self.samples.iter().filter_map(bounds), declared as f64);
        let least = median(bounds.clone().map(|(least, _)| least));
        let most = bounds.map(|(_, most)| most).reduce(f64::max);
        least.is_some_and(|least| least > declared * PLAINLY_WRONG)
            || most.is_some_and(|most| most * PLAINLY_WRONG < declared)
    }

    pub fn confidence(&self) -> Confidence {
        let cpu = self.samples.iter().map(|sample| sample.cpu().0);
        let (least, most) = (cpu.clone().fold(f64::INFINITY, f64::min), cpu.fold(0.0, f64::max));
        match self.samples.len() {
            _ if self.has_kill() || !self.is_measured() => Confidence::Low,
            0..2 => Confidence::Low,
            5.. if most <= least * DOUBT + 100.0 => Confidence::High,
            _ => Confidence::Medium,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn of(samples: impl IntoIterator<Item = Sample>) -> Profile {
        let mut profile = Profile::default();
        samples.into_iter().for_each(|sample| profile.add(sample));
        profile
    }

    fn measured(cpu: Millis) -> Sample {
        Sample { most: cpu, basis: Basis::Counters(cpu), ..Sample::default() }
    }

    #[test]
    fn one_odd_start_counts_only_until_the_next() {
        let (usual, odd) = (measured(2000), measured(20_000));
        assert!(of([usual, usual, odd]).cost().unwrap().worst > 20_000.0);
        assert_eq!(of([usual, usual, odd, usual]).cost(), of([usual]).cost());
        assert_eq!(of([usual, measured(10)]).cost(), of([usual]).cost());
    }

    #[test]
    fn a_measured_start_replaces_hints_and_wall_times() {
        let hint = Sample { least: 50_000, most: 55_000, ..Sample::default() };
        let timed = Sample { most: 200_000, basis: Basis::WallTime(28_000), ..Sample::default() };
        assert_eq!(of([hint, timed, measured(3000), timed]).samples, [measured(3000)]);
        let unmeasured = of([hint, timed, timed, timed, timed]);
        assert_eq!((unmeasured.confidence(), unmeasured.cost().unwrap().known), (Confidence::Low, false));
    }

    #[test]
    fn a_kill_is_heeded_at_once_and_for_several_starts() {
        let usual = measured(2000);
        let after = |good| of([vec![usual; 5], vec![Sample { was_killed: true, ..usual }], vec![usual; good]].concat());
        let sure = of([usual; 5]);
        assert_eq!(
            [&sure, &after(0), &after(SAMPLES_KEPT)].map(Profile::confidence),
            [Confidence::High, Confidence::Low, Confidence::High]
        );
        assert!([0, 3].iter().all(|&good| after(good).cost().unwrap().worst > sure.cost().unwrap().worst));
    }
}
