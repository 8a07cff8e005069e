//! One pod's ticket on its way: it is decided on, sent, and then shown by the watch or taken back.

use super::ticket::Ticket;
use crate::Millis;

/// Margin: a pause is doubled for at most this many failures in a row.
const MOST_DOUBLINGS: u32 = 6;

#[derive(Clone, Debug, Default)]
pub(crate) struct Delivery {
    /// The ticket that we have decided on, until the watch shows it.
    pending: Option<Box<Ticket>>,
    is_unsent: bool,
    /// A write is under way. No second one may begin, because the two could land in either order.
    is_being_written: bool,
    /// When the pod's present ticket was sent. `None` where we don't know, so that its hold may be about to run out.
    sent: Option<Millis>,
    failures: u32,
    /// No ticket is issued before this.
    pub retry_at: Millis,
}

impl Delivery {
    pub fn sent_at(sent: Option<Millis>) -> Self {
        Self { sent, ..Self::default() }
    }

    pub fn pending(&self) -> Option<&Ticket> {
        self.pending.as_deref()
    }

    pub fn is_unsent(&self) -> bool {
        self.is_unsent
    }

    /// A ticket that has yet to be sent doesn't age.
    pub fn sent(&self, now: Millis) -> Option<Millis> {
        if self.is_unsent { Some(now) } else { self.sent }
    }

    /// Only the newest ticket is ever sent. `shown` is the one that the cluster has.
    pub fn decide(&mut self, ticket: Ticket, shown: Option<&Ticket>) {
        (self.pending, self.is_unsent) = (Some(ticket.after(self.pending().or(shown)).into()), true);
    }

    /// The ticket to write now, if there is one.
    pub fn send(&mut self, now: Millis) -> Option<&mut Ticket> {
        let ticket = self.pending.as_deref_mut().filter(|_| self.is_unsent && !self.is_being_written)?;
        (self.is_unsent, self.is_being_written, self.sent) = (false, true, Some(now));
        Some(ticket)
    }

    /// Returns whether a newer ticket has been waiting for that write to end.
    pub fn written(&mut self) -> bool {
        self.is_being_written = false;
        self.is_unsent
    }

    /// A newer ticket takes the place of the one that failed. Otherwise there is a `pause`, which doubles with each
    /// failure in a row. Returns whether this is the first.
    pub fn failed(&mut self, now: Millis, pause: Millis) -> bool {
        if std::mem::take(&mut self.is_being_written) && self.is_unsent {
            return false;
        }
        (self.pending, self.is_unsent, self.sent) = (None, false, None);
        self.retry_at = now + (pause << self.failures.min(MOST_DOUBLINGS));
        self.failures += u32::from(pause > 0);
        self.failures == 1
    }

    /// Gives up a ticket that has not been sent.
    pub fn abandon(&mut self) {
        if std::mem::take(&mut self.is_unsent) {
            (self.pending, self.sent) = (None, None);
        }
    }

    /// Takes the ticket that is `shown` as the truth, unless one of ours is on its way. Returns whether someone else
    /// has changed it from `before`. That happened at `time`, where we know.
    pub fn see(&mut self, before: Option<&Ticket>, shown: Option<&Ticket>, time: Option<Millis>) -> bool {
        match self.pending() {
            Some(pending) if Some(pending) == shown => (self.pending, self.is_unsent, self.failures) = (None, false, 0),
            Some(_) => return shown.is_some_and(Ticket::is_manual),
            None if shown != before => {
                self.sent = time;
                return true;
            }
            None => {}
        }
        false
    }
}
