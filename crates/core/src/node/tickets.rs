//! Turns decisions into tickets, and writes no more of them than a waiter needs.

use std::collections::BTreeSet;

use super::Node;
use super::entry::{Entry, Phase};
use crate::ticket::FIRST_HOLD;
use crate::{Action, MINUTE, Millis, Notice, Order, PodId, Reason, SECOND, Stage, Ticket};

/// Outlasts a short silence of the controller.
const SHORTEST_HOLD: Millis = 15 * SECOND;
const LONGEST_HOLD: Millis = 5 * MINUTE;
/// A shorter hold is not worth an Event.
const EXPLAIN_AFTER: Millis = 3 * SECOND;
/// A write makes the kubelet resync the pod, which can put off its Ready. So a short start is left to finish first.
const REST_AFTER: Millis = 10 * SECOND;

/// What a queued pod is told.
#[derive(Clone, Copy)]
pub(super) struct Wait {
    pub order: Order,
    pub reason: Reason,
    pub place: u32,
    /// How long until its turn.
    pub expected: Millis,
    pub starting: u32,
}

pub(super) struct Office<'a> {
    pub now: Millis,
    pub max_wait: Millis,
    pub actions: &'a mut Vec<Action>,
    /// The places on queued pods' tickets. Should we die, waiters that share one would go together.
    pub places: BTreeSet<u32>,
}

impl Office<'_> {
    fn issue(&mut self, entry: &mut Entry, ticket: Ticket) {
        if self.now < entry.retry_at {
            return;
        }
        let ticket = ticket.after(entry.ticket.as_ref());
        (entry.ticket, entry.ticket_since, entry.unconfirmed) = (Some(ticket.clone()), self.now, true);
        self.actions.push(Action::Write { pod: entry.pod.id.clone(), ticket });
    }

    fn hold(&self, order: Order, reason: Reason, hold_ms: Millis, place: u32) -> Ticket {
        let mut ticket = Ticket::new(order, reason).with_max_wait(self.max_wait);
        (ticket.hold_ms, ticket.place) = (hold_ms, Some(place));
        ticket
    }

    pub fn release(&mut self, entry: &mut Entry, reason: Reason) {
        self.issue(entry, Ticket::new(Order::Go, reason));
    }

    pub fn keep_waiting(&mut self, entry: &mut Entry, wait: Wait) {
        if entry.order() != Some(wait.order) || entry.needs_renewal(self.now) {
            // Only a part of the wait: if we die, the node stands idle until the holds run out.
            let hold_ms = (SHORTEST_HOLD + wait.expected * 2 / 5).min(LONGEST_HOLD);
            if let Some(old) = entry.place() {
                self.places.remove(&old);
            }
            let place = (wait.place..).find(|&place| self.places.insert(place)).unwrap_or_default();
            self.issue(entry, self.hold(wait.order, wait.reason, hold_ms, place));
        }
        if matches!(entry.phase, Phase::Held) && !entry.explained && self.now >= entry.phase_since + EXPLAIN_AFTER {
            entry.explained = true;
            let Wait { reason, place: ahead, expected, starting, .. } = wait;
            self.notify(&entry.pod.id, Notice::Held { reason, ahead, starting, expected });
        }
    }

    pub fn notify(&mut self, pod: &PodId, notice: Notice) {
        self.actions.push(Action::Notify { pod: pod.clone(), notice });
    }

    /// Gives pods whose waiter has gone the hold that it will find after a reboot, each with a place of its own.
    /// Returns when the next of them is due to get it.
    pub fn rest(&mut self, node: &mut Node) -> Option<Millis> {
        let is_resting = |entry: &Entry| entry.has_reason(Reason::Started) && entry.order() == Some(Order::Hold);
        let resting = node.entries.values().filter(|entry| is_resting(entry));
        let taken: BTreeSet<u32> = resting.filter_map(Entry::place).collect();
        let mut free_places = (0..).filter(|place| !taken.contains(place));
        let mut later = Vec::new();
        for entry in node.entries.values_mut() {
            if !entry.pod.has_waiter || !matches!(entry.pod.stage, Stage::Running { .. }) || is_resting(entry) {
                continue;
            }
            let due = entry
                .start()
                .map_or(0, |start| start.expires().min(entry.phase_since + REST_AFTER))
                .max(entry.retry_at);
            if self.now >= due {
                let place = free_places.next().unwrap_or_default();
                self.issue(entry, self.hold(Order::Hold, Reason::Started, FIRST_HOLD, place));
            } else {
                later.push(due);
            }
        }
        later.into_iter().min()
    }
}
