//! How quickly a node's kubelet acts on a release and tells of it.

use super::Node;
use crate::{Millis, SECOND};

/// From deciding on a release to the app's first instruction: the kubelet refreshes the ticket, then sees the exit.
const USUAL_LATENCY: Millis = 2200;
const LATENCIES: std::ops::RangeInclusive<Millis> = SECOND..=4 * SECOND;
/// From the news that the waiter has gone to the app's first instruction.
const LAUNCH: Millis = 200;
const BACKLOG_A_POD: Millis = 700;
const LONGEST_BACKLOG: Millis = 3500;

/// A running mean of the time that releases have taken.
#[derive(Clone, Copy, Debug)]
pub(super) struct Latency(Millis);

impl Default for Latency {
    fn default() -> Self {
        Self(USUAL_LATENCY)
    }
}

impl Latency {
    pub fn waiter_left_after(&mut self, time: Millis) {
        self.0 = (2 * self.0 + (time + LAUNCH).clamp(*LATENCIES.start(), *LATENCIES.end())) / 3;
    }

    /// How far ahead a release must be decided.
    pub fn lead(self) -> Millis {
        self.0
    }

    /// When a pod released now should be taken to begin. A long latency may be only late news, so none is relied on.
    pub fn begins(self) -> Millis {
        self.0.min(USUAL_LATENCY)
    }
}

impl Node {
    /// How much later than usual the kubelet may be with its news, because it is setting up other pods.
    pub(super) fn backlog(&self, now: Millis) -> Millis {
        let being_set_up = self.entries.iter().filter(|entry| entry.is_being_set_up(now)).count() as Millis;
        (being_set_up.saturating_sub(1) * BACKLOG_A_POD).min(LONGEST_BACKLOG)
    }
}
