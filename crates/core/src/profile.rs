//! What a workload's recent starts have shown, and the cost that follows from them.

use crate::cost::Cost;
use crate::{Millis, Tail};

/// Starts of one workload differ by about this much, and so does our view of them.
pub(crate) const SPREAD: f64 = 1.25;
pub const SAMPLES_KEPT: usize = 7;
pub const TAILS_KEPT: usize = 3;
/// The most to expect of a start that passed its first probe, however late that came.
const UNPROBED_COST: f64 = 2000.0;
/// How far below the usual upper bound a single start may put the cost.
const MOST_TIGHTENING: f64 = 600.0;
/// The further room that a workload gets while a kill is among its recent starts.
const AFTER_KILL: f64 = 1.5;

/// What one start showed. A probe only tells that the work ended between two of its tries, so the cost is a range.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Sample {
    pub least: Millis,
    pub most: Millis,
    /// Time in which it was seen not to compute, and yet was not done.
    pub wait: Millis,
    /// The most that it was seen to use, where a waiter saw the node with CPU to spare.
    pub millicores: Option<u64>,
    pub was_killed: bool,
}

impl Sample {
    pub(crate) fn between(least: f64, most: f64) -> Self {
        Self { least: least.min(most) as Millis, most: most as Millis, ..Self::default() }
    }

    /// The middle, unless the bounds say little. Then it is better too low, which the next starts will show, than too
    /// high, which leaves the CPU idle and looks the same.
    fn expected(&self) -> f64 {
        let (least, width) = (self.least as f64, self.most.saturating_sub(self.least) as f64);
        least + (width / 2.0).min((3.0 * least).max(UNPROBED_COST.min(width / 4.0)))
    }
}

pub(crate) fn median(values: impl Iterator<Item = f64>) -> Option<f64> {
    let mut values: Vec<_> = values.collect();
    let middle = values.len().checked_sub(1)? / 2;
    Some(*values.select_nth_unstable_by(middle, f64::total_cmp).1)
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
}

impl Profile {
    pub(crate) fn add(&mut self, sample: Sample) {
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

    /// Bad news counts at once, and good news when most starts agree. So one odd start is forgotten with the next.
    pub fn cost(&self) -> Option<Cost> {
        let (newest, middle) = (self.samples.first()?, |of: fn(&Sample) -> f64| median(self.samples.iter().map(of)));
        let (least, most) = (middle(|sample| sample.least as f64)?, middle(|sample| sample.most as f64)?);
        // A start that is done before its first probe shows only how much CPU it was offered, so the start that was
        // offered least says most. The other bounds are too noisy to pick from.
        let tightest =
            self.samples.iter().map(|sample| sample.most as f64).fold(most, f64::min).max(most - MOST_TIGHTENING);
        let bound = if least <= most / 4.0 { tightest.max(least * SPREAD) } else { most };
        let cautious = if newest.least as f64 > bound { newest.expected() } else { bound };
        let expected = middle(Sample::expected)?.max(newest.least as f64).min(cautious);
        let seen_cores = self.samples.iter().filter_map(|sample| Some(sample.millicores? as f64 / 1000.0));
        Some(Cost {
            expected,
            cautious,
            worst: cautious * SPREAD * if self.has_kill() { AFTER_KILL } else { 1.0 },
            wait: middle(|sample| sample.wait as f64)?,
            cores: seen_cores.reduce(f64::max),
            // A slow tail takes little from any one start.
            tail: self.tail().map_or(0.0, |tail| tail.cpu as f64 * tail.cores().min(1.0)),
            known: true,
            guessed_for: None,
        })
    }

    pub fn confidence(&self) -> Confidence {
        let is_tight = self.cost().is_some_and(|cost| cost.cautious <= 2.0 * cost.expected + 1000.0);
        match self.samples.len() {
            _ if self.has_kill() => Confidence::Low,
            0..2 => Confidence::Low,
            5.. if is_tight => Confidence::High,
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

    #[test]
    fn one_odd_start_counts_only_until_the_next() {
        let (usual, odd) = (Sample::between(1800.0, 2200.0), Sample::between(20_000.0, 21_000.0));
        assert!(of([usual, usual, odd]).cost().unwrap().worst > 20_000.0);
        assert_eq!(of([usual, usual, odd, usual]).cost(), of([usual]).cost());
        assert_eq!(of([usual, usual, Sample::between(0.0, 10.0)]).cost(), of([usual]).cost());
    }

    #[test]
    fn a_kill_is_heeded_at_once_and_for_several_starts() {
        let usual = Sample::between(1800.0, 2200.0);
        let after = |good| of([vec![usual; 5], vec![Sample { was_killed: true, ..usual }], vec![usual; good]].concat());
        let sure = of([usual; 5]);
        assert_eq!(
            [&sure, &after(0), &after(SAMPLES_KEPT)].map(Profile::confidence),
            [Confidence::High, Confidence::Low, Confidence::High]
        );
        assert!([0, 3].iter().all(|&good| after(good).cost().unwrap().worst > sure.cost().unwrap().worst));
    }
}
