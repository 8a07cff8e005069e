//! Works out a pod's tail, which is the extra CPU that it uses after Ready, from readings of its use.

use serde::{Deserialize, Serialize};

use super::{ROUNDING, SPREAD};
use crate::{MINUTE, Millis};

/// Margin: no pod is taken to warm up for longer.
pub const LONGEST_TAIL: Millis = 10 * MINUTE;
/// Margin: use below this, and differences below this, are noise.
const QUIET_MILLICORES: f64 = 10.0;
/// Margin: so many readings in a row must agree before a drop is believed.
const STEADY_READINGS: usize = 3;
/// Kubernetes: while a pod is being read, a reading begins at least this often.
const LONGEST_GAP: Millis = MINUTE;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tail {
    /// The CPU time that it uses beyond its settled rate.
    pub cpu: Millis,
    pub lasts: Millis,
}

/// The mean use of a pod or node over a window.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Reading {
    pub ended: Millis,
    pub window: Millis,
    pub millicores: u64,
}

impl Reading {
    pub fn began(self) -> Millis {
        self.ended.saturating_sub(self.window)
    }
}

/// One pod's readings since it turned Ready.
#[derive(Debug)]
pub(crate) struct Watch {
    ready: Millis,
    pub ends: Millis,
    readings: Vec<Reading>,
}

impl Watch {
    pub fn new(ready: Millis, longest: Millis) -> Self {
        Self { ready, ends: ready + longest, readings: Vec::new() }
    }

    /// Returns the tail once it is over. A reading from before Ready would count the start twice. Readings that
    /// begin long after it, as a new leader's do, have missed the tail and would show none.
    pub fn add(&mut self, reading: Reading) -> Option<Tail> {
        if self.readings.is_empty() && reading.began() > self.ready + LONGEST_GAP {
            return None;
        }
        let is_new = self.readings.last().is_none_or(|last| reading.ended > last.ended + ROUNDING);
        self.readings.extend((is_new && reading.began() + ROUNDING >= self.ready).then_some(reading));
        let last = self.readings.last()?.millicores as f64;
        if self.readings.last_chunk::<2>()?.iter().all(|reading| reading.millicores as f64 <= QUIET_MILLICORES) {
            return Some(self.above(last));
        }
        let recent = self.readings.last_chunk::<STEADY_READINGS>()?;
        let settled = recent.iter().map(|reading| reading.millicores as f64).fold(last, f64::min);
        let is_steady = !recent.iter().any(|reading| is_hot(reading, settled));
        (is_steady && is_hot(&self.readings[0], settled)).then(|| self.above(settled))
    }

    /// The best figure when the watch ends before the use has settled. Use that never fell is steady load, and not a
    /// tail.
    pub fn so_far(&self) -> Option<Tail> {
        self.readings.last_chunk::<STEADY_READINGS>().map(|[.., last]| self.above(last.millicores as f64))
    }

    /// A low reading between high ones does not end the tail. The pod was short of CPU then, or the counter was stuck.
    fn above(&self, settled: f64) -> Tail {
        let (mut cpu, mut until) = (0.0, self.ready);
        for (index, reading) in self.readings.iter().enumerate() {
            if !self.readings[index..].iter().take(2).any(|reading| is_hot(reading, settled)) {
                until = until.max(reading.began());
                break;
            }
            cpu += (reading.millicores as f64 - settled).max(0.0) / 1000.0 * reading.ended.saturating_sub(until) as f64;
            until = until.max(reading.ended);
        }
        Tail { cpu: cpu as Millis, lasts: until - self.ready }
    }
}

fn is_hot(reading: &Reading, settled: f64) -> bool {
    reading.millicores as f64 > settled * SPREAD + QUIET_MILLICORES
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::SECOND;

    /// Readings of 10 s each, the first of which straddles Ready.
    fn watch(millicores: &[u64]) -> (Option<Tail>, Option<Tail>) {
        let mut watch = Watch::new(100 * SECOND, 600 * SECOND);
        let readings = (105..).step_by(10).zip(millicores);
        let readings =
            readings.map(|(ended, &millicores)| Reading { ended: ended * SECOND, window: 10_000, millicores });
        (readings.flat_map(|reading| [reading; 2]).find_map(|reading| watch.add(reading)), watch.so_far())
    }

    #[test]
    fn a_tail_is_the_use_above_what_the_pod_settles_at() {
        assert_eq!(watch(&[9000, 700, 700, 200, 210]).0, None);
        assert_eq!(watch(&[9000, 700, 700, 200, 210, 205]).0, Some(Tail { cpu: 12_500, lasts: 25_000 }));
        assert_eq!(watch(&[9000, 1000, 0, 0]).0, Some(Tail { cpu: 15_000, lasts: 15_000 }));
    }

    #[test]
    fn one_quiet_reading_does_not_end_a_tail() {
        assert_eq!(watch(&[9000, 1000, 0, 1000, 0, 0]).0, Some(Tail { cpu: 25_000, lasts: 35_000 }));
    }

    #[test]
    fn steady_load_is_no_tail() {
        assert_eq!(watch(&[9000, 500, 520, 490, 505]), (None, Some(Tail { cpu: 0, lasts: 5000 })));
    }
}
