//! The order and the rate in which tickets are written. Every write passes through here.
//!
//! A ticket waits with its pod, so what is kept here is only an order of pods. One whose ticket is no longer wanted is
//! passed over when its turn comes.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};
use std::num::NonZeroU32;

use crate::protocol::ticket::LONGEST_HOLD;
use crate::{Millis, PodId, SECOND};

/// Margin: a hold lasts at least this many sweeps and is renewed one sweep before its end, so renewals use only a small
/// part of the write rate.
const SWEEPS_A_HOLD: Millis = 4;
/// Margin: unused writes may be saved up for this long, so a small wake is not slowed at all.
const BURST: Millis = SECOND;

#[derive(Debug)]
pub(super) struct Outbox {
    /// The time between two writes at the full rate.
    spacing: f64,
    next_slot: f64,
    /// Tickets that let a pod go, oldest first, and the others by when they are due.
    releases: VecDeque<PodId>,
    holds: BinaryHeap<Reverse<(Millis, PodId)>>,
    last_was_hold: bool,
    /// The pods of the whole cluster whose waiters have yet to exit.
    pub waiting: usize,
}

impl Outbox {
    pub fn new(per_second: NonZeroU32) -> Self {
        let (spacing, (releases, holds)) = (SECOND as f64 / f64::from(per_second.get()), Default::default());
        Self { spacing, next_slot: f64::MIN, releases, holds, last_was_hold: false, waiting: 0 }
    }

    /// A release has no time by which it is `due`: it goes first.
    pub fn post(&mut self, pod: &PodId, due: Option<Millis>) {
        match due {
            Some(due) => self.holds.push(Reverse((due, pod.clone()))),
            None => self.releases.push_back(pod.clone()),
        }
    }

    /// How long it takes to write this many holds, given that they get at least every second write.
    fn sweep(&self, pods: usize) -> Millis {
        (2.0 * self.spacing * pods as f64) as Millis
    }

    /// How much sooner than usual a hold is renewed. Even the longest hold stands for a while first.
    pub fn lead(&self) -> Millis {
        self.sweep(self.waiting).min(LONGEST_HOLD / 2)
    }

    pub fn lengthen(&self, hold: Millis) -> Millis {
        (hold + SWEEPS_A_HOLD * self.sweep(self.waiting)).min(LONGEST_HOLD)
    }

    pub fn has_releases(&self) -> bool {
        !self.releases.is_empty()
    }

    /// When the rate allows the next write, if there may be one to make.
    pub fn next_slot(&self) -> Option<Millis> {
        (self.has_releases() || !self.holds.is_empty()).then(|| self.next_slot.ceil() as Millis)
    }

    /// Releases go first, since they shorten the queue. While holds are close to running out, the two take turns.
    pub fn pop(&mut self, now: Millis) -> Option<PodId> {
        let is_in_danger = self.holds.peek().is_some_and(|first| first.0.0 <= now + self.sweep(self.holds.len()));
        self.last_was_hold = !self.has_releases() || (is_in_danger && !self.last_was_hold);
        if self.last_was_hold { self.holds.pop().map(|first| first.0.1) } else { self.releases.pop_front() }
    }

    pub fn count_write(&mut self, now: Millis) {
        self.next_slot = self.next_slot.max(now as f64 - BURST as f64) + self.spacing;
    }
}
