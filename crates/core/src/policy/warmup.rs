//! Which readings of a pod's CPU an autoscaler should see: none that overlaps its warm-up.

use crate::estimate::tail::LONGEST_TAIL;
use crate::{MINUTE, Millis, Reading, SECOND, Tail};

/// Margin: for a workload whose tail is neither declared nor learned.
pub const DEFAULT_WINDOW: Millis = 2 * MINUTE;
/// Margin: an autoscaler is never kept from a pod's readings for longer.
pub const LONGEST_WINDOW: Millis = LONGEST_TAIL;
/// Margin: the longest warm-up while all of a workload's pods are new, because the autoscaler then has no reading at
/// all.
const LONGEST_WINDOW_IF_ALL_NEW: Millis = 5 * MINUTE;
/// Margin: a pod that has run for this long is warm, whatever its Ready condition says.
pub const WARM_AGE: Millis = 30 * MINUTE;
/// Margin: an older reading says nothing of the present.
const STALE_AFTER: Millis = 3 * MINUTE;
/// Margin: tails differ from pod to pod, and are measured coarsely.
const LEARNED_MARGIN: Millis = 5 * SECOND;

/// How long a pod warms up after it is Ready.
pub fn window(declared: Option<Millis>, learned: Option<Tail>, default: Millis) -> Millis {
    let learned = learned.map(|tail| tail.lasts + tail.lasts / 10 + LEARNED_MARGIN);
    declared.or(learned).unwrap_or(default).min(LONGEST_WINDOW)
}

/// A pod's life since one of its containers last started.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Run {
    pub began: Millis,
    /// When it first turned Ready. Turning unready and Ready again does not change this.
    pub first_ready: Option<Millis>,
    pub window: Millis,
}

impl Run {
    fn warm_from(self, longest: Millis) -> Millis {
        let by_ready = self.first_ready.map(|ready| ready.max(self.began) + self.window.min(longest));
        by_ready.unwrap_or(Millis::MAX).min(self.began + WARM_AGE)
    }
}

/// For each pod of one workload, whether its reading counts.
pub fn counted(now: Millis, pods: &[(Run, Option<Reading>)]) -> Vec<bool> {
    let with = |longest| {
        let counts = |run: &Run, reading: Reading| {
            reading.began() >= run.warm_from(longest) && now <= reading.ended + STALE_AFTER
        };
        pods.iter().map(|(run, reading)| reading.is_some_and(|reading| counts(run, reading))).collect::<Vec<_>>()
    };
    Some(with(LONGEST_WINDOW)).filter(|usual| usual.contains(&true)).unwrap_or_else(|| with(LONGEST_WINDOW_IF_ALL_NEW))
}

#[cfg(test)]
mod tests {
    use super::*;

    const NOW: Millis = 100 * MINUTE;

    fn pod(ready_for: Millis, window: Millis) -> (Run, Option<Reading>) {
        let run = Run { began: NOW - ready_for - MINUTE, first_ready: Some(NOW - ready_for), window };
        (run, Some(Reading { ended: NOW, window: 15 * SECOND, millicores: 1 }))
    }

    #[test]
    fn a_reading_counts_only_if_all_of_it_is_after_the_warm_up() {
        assert_eq!(counted(NOW, &[pod(74 * SECOND, MINUTE), pod(75 * SECOND, MINUTE)]), [false, true]);
        assert_eq!(counted(NOW + 4 * MINUTE, &[pod(75 * SECOND, MINUTE)]), [false]);
    }

    #[test]
    fn overload_cannot_hide_behind_a_long_window() {
        let (long, new) = (60 * MINUTE, pod(6 * MINUTE, 60 * MINUTE));
        assert_eq!(counted(NOW, &[new, pod(11 * MINUTE, long)]), [false, true]);
        assert_eq!(counted(NOW, &[new, pod(4 * MINUTE, long)]), [true, false]);
        let never_ready = |age| (Run { began: NOW - age, first_ready: None, window: 0 }, new.1);
        assert_eq!(counted(NOW, &[never_ready(20 * MINUTE), never_ready(31 * MINUTE)]), [false, true]);
    }

    #[test]
    fn the_window_is_declared_or_else_learned_or_else_the_default() {
        let learned = Some(Tail { cpu: 1, lasts: 50 * SECOND });
        assert_eq!([window(Some(0), learned, 7), window(None, learned, 7), window(None, None, 7)], [0, MINUTE, 7]);
    }
}
