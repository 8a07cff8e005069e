//! Turns decisions into tickets, and writes no more of them than a waiter needs.

use super::entry::Entry;
use super::outbox::Outbox;
use crate::estimate::LATEST_NEWS;
use crate::policy::hold::{EXPLAIN_AFTER, Settings};
use crate::protocol::ticket::{IDLE_MILLICORES, LONGEST_HOLD, POLICY_HOLD};
use crate::{DEFAULT_MAX_WAIT, Hold, MINUTE, Millis, Order, Reason, SECOND, Ticket};

/// Margin: outlasts a short silence of the controller.
const SHORTEST_HOLD: Millis = 15 * SECOND;
/// Margin: the longest hold that we write. If the controller dies, the node stands idle for at most this long.
const LONGEST_WRITTEN: Millis = 5 * MINUTE;
/// Margin: covers a ticket's way to the waiter, with room for one failed write.
const RENEWAL_MARGIN: Millis = 5 * SECOND;
/// Margin: a ticket is rewritten just to lengthen `maxWait` only when the old figure is this close to running out.
const MAX_WAIT_MARGIN: Millis = 30 * SECOND;
/// Measured: a waiter has left this long after its release, unless the kubelet missed that change of the pod. It looks
/// again only with the next change, or after a minute.
const USUAL_ANSWER: Millis = 4 * SECOND;

pub(super) struct Office<'a> {
    pub now: Millis,
    pub settings: Settings,
    pub outbox: &'a mut Outbox,
}

impl Office<'_> {
    fn issue(&mut self, entry: &mut Entry, ticket: Ticket, due: Millis) {
        if self.now >= entry.delivery.retry_at {
            self.outbox.post(&entry.pod.id, (!ticket.may_let_go()).then_some(due));
            entry.delivery.decide(ticket, entry.pod.ticket.as_ref());
        }
    }

    pub fn max_wait(&self, entry: &Entry) -> Millis {
        self.settings.max_wait(entry.terms(), entry.notes.needed_wait)
    }

    /// Returns whether the pod is released now.
    pub fn release(&mut self, entry: &mut Entry, reason: Reason) -> bool {
        self.issue(entry, Ticket::release(reason, entry.notes.held_for), self.now);
        entry.notes.left_queue = if entry.is_released() { self.now } else { entry.notes.left_queue };
        entry.is_released()
    }

    /// Writes a release again, ever less often, while its waiter has not answered.
    pub fn repeat_if_missed(&mut self, entry: &mut Entry) {
        let sent = entry.delivery.sent(self.now).unwrap_or(0).max(entry.notes.phase_since);
        let is_late = self.now >= sent + USUAL_ANSWER.max(sent.saturating_sub(entry.notes.left_queue));
        if let Some(ticket) = entry.ticket().filter(|_| is_late && entry.is_held()).cloned() {
            self.issue(entry, ticket, self.now);
        }
    }

    /// The hold that a started pod keeps for its node's next boot.
    pub fn rest(&mut self, entry: &mut Entry, hold_ms: Millis, place: u32) {
        self.issue(
            entry,
            Ticket::hold(Reason::Started, hold_ms, place).with_max_wait(self.max_wait(entry)),
            Millis::MAX,
        );
    }

    /// When the pod needs a new hold, since its waiter would otherwise go. `None` while no waiter can have read it.
    fn renewal_due(&self, entry: &Entry) -> Option<Millis> {
        let Some(ticket) = entry.ticket().filter(|ticket| ticket.hold_ms <= LONGEST_HOLD) else { return Some(0) };
        // A kubelet that is setting up many pods can take ten seconds to say that a waiter runs.
        let may_run_unseen = entry.pod.waiter_is_first && entry.has_reason(Reason::New);
        let read = if may_run_unseen { 0 } else { entry.notes.phase_since.saturating_sub(LATEST_NEWS) };
        let ends = entry.delivery.sent(self.now).map_or(0, |sent| sent.max(read) + ticket.hold_ms);
        let due = ends.saturating_sub(if entry.terms().can_hold() { POLICY_HOLD / 2 } else { RENEWAL_MARGIN });
        let told = Some(ticket.max_wait_ms.unwrap_or(DEFAULT_MAX_WAIT)).filter(|&told| told < self.max_wait(entry));
        let deadline = told.map_or(due, |told| (entry.notes.joined_queue + told).saturating_sub(MAX_WAIT_MARGIN));
        (may_run_unseen || entry.is_held()).then_some(due.min(deadline))
    }

    /// Whether the ticket would mislead a reader. That is left as it is while so many pods wait that writes are scarce.
    fn should_explain(&self, entry: &Entry, hold: &Hold) -> bool {
        let age = self.now.saturating_sub(entry.delivery.sent(self.now).unwrap_or(0));
        entry.is_held()
            && self.now >= entry.notes.phase_since + EXPLAIN_AFTER
            && self.outbox.lead() < RENEWAL_MARGIN
            && entry.told(self.now).is_outdated_by(hold, &entry.pod.id.namespace, age)
    }

    /// `places` are those on the node's other tickets. Waiters with the same place would go together if we died.
    pub fn keep_waiting(&mut self, entry: &mut Entry, hold: &Hold, unless_free: Option<u64>, places: &mut Vec<u32>) {
        let due = self.renewal_due(entry);
        // An idle ticket is taken back only for a policy. Its pod already counts as let in.
        let unless_free = unless_free.or(entry.when_free().filter(|_| hold.policy.is_none()));
        let will_do = match (entry.when_free(), unless_free) {
            (Some(told), Some(new)) => told.max(new) < 2 * told.min(new),
            (told, new) => told == new,
        };
        let lasts = due.is_none_or(|due| due > self.now + self.outbox.lead());
        if will_do && (entry.delivery.is_unsent() || (lasts && !self.should_explain(entry, hold))) {
            return;
        }
        // Hold for only a part of the expected wait. If we die, the node stands idle until the holds run out.
        let shortest = if entry.terms().can_hold() { POLICY_HOLD } else { SHORTEST_HOLD };
        // A ticket that only explains must not cut short the one before it, nor outlast it on a guess.
        let left = due.filter(|_| will_do && lasts).map(|due| due - self.now + RENEWAL_MARGIN);
        let expected = if left.is_some() { hold.foreseen.unwrap_or(0) } else { hold.expected };
        let hold_ms = (shortest + expected / 5 * 2).max(left.unwrap_or(0)).min(LONGEST_WRITTEN);
        let old = places.iter().position(|&place| Some(place) == entry.ticket().and_then(|ticket| ticket.place));
        old.map(|index| places.swap_remove(index));
        let place = (hold.ahead..).find(|place| !places.contains(place)).unwrap_or_default();
        places.push(place);
        let ticket = Ticket::hold(hold.reason, hold_ms, place).with_max_wait(self.max_wait(entry));
        let mut ticket = ticket.explaining(hold, &entry.pod.id.namespace, entry.waited(self.now));
        match unless_free {
            // The oldest waiters know only this form.
            Some(..=IDLE_MILLICORES) => ticket.order = Order::Idle { turn: 0 },
            _ => ticket.free_millicores = unless_free.and_then(|millicores| millicores.try_into().ok()),
        }
        self.issue(entry, ticket, due.filter(|_| will_do).unwrap_or(self.now));
    }
}
