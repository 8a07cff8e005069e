//! What a held pod's ticket tells of its wait. The controller writes it there, so that whoever may read the pod has the
//! controller's own reason and estimate, and `why` and `status` repeat them.

use super::hold::Hold;
use crate::protocol::ticket::Explanation;
use crate::{Millis, PodId, Reason, SECOND, Ticket};

/// Margin: an estimate is written again once it is out by both this factor and this time.
const MISLEADING: (f64, Millis) = (1.5, 7 * SECOND);
/// Margin: reasons and estimates waver, so a ticket stands for this long, or for this part of the wait that is left.
const STANDS: (Millis, Millis) = (5 * SECOND, 10);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Told {
    pub reason: Reason,
    pub policy: Option<String>,
    /// Completes "held because".
    pub cause: String,
    /// `None` where the controller had no basis for a time, or that time has passed.
    pub goes_in: Option<Millis>,
}

#[derive(Clone, Debug)]
pub struct QueuedPod {
    pub pod: PodId,
    /// Its waiter runs, or its gate is closed.
    pub is_held: bool,
    /// As this pacer sees it, and as the controller has said.
    pub hold: Hold,
    pub told: Told,
}

impl Told {
    /// For a pod that has `waited`.
    pub fn of(ticket: Option<&Ticket>, waited: Millis) -> Self {
        let reason = ticket.and_then(|ticket| ticket.reason).unwrap_or(Reason::New);
        let explanation = ticket.and_then(|ticket| ticket.explanation.as_deref());
        let Explanation { policy, cause, whole_wait_ms } = explanation.cloned().unwrap_or_default();
        let goes_in = whole_wait_ms.and_then(|whole| whole.checked_sub(waited));
        Self { reason, policy, cause: cause.unwrap_or_else(|| reason.cause().into()), goes_in }
    }

    /// Whether `hold` differs enough to be worth a write to a pod of this `namespace`, `age` after the last.
    pub(crate) fn is_outdated_by(&self, hold: &Hold, namespace: &str, age: Millis) -> bool {
        let is_same_reason = self.reason == hold.reason || (self.reason.is_for_cpu() && hold.reason.is_for_cpu());
        let is_off = match (self.goes_in, hold.goes_in()) {
            (Some(told), Some(new)) => {
                told.abs_diff(new) > MISLEADING.1 && told.max(new) as f64 > told.min(new) as f64 * MISLEADING.0
            }
            (told, new) => told.or(new) > Some(MISLEADING.1),
        };
        let names_another = hold.awaited.is_some() && self.cause != hold.cause(Some(namespace));
        let has_stood = age >= STANDS.0.max(self.goes_in.min(hold.goes_in()).unwrap_or(0) / STANDS.1);
        let is_first_news = self.reason == Reason::New && hold.goes_in().is_none_or(|time| time > SECOND);
        is_first_news
            || (has_stood
                && (is_off || !is_same_reason || self.policy.as_deref() != hold.policy.as_deref() || names_another))
    }
}

impl Ticket {
    /// For a pod of this `namespace` that has `waited`.
    pub(crate) fn explaining(mut self, hold: &Hold, namespace: &str, waited: Option<Millis>) -> Self {
        let explanation = Explanation {
            policy: hold.policy.as_deref().map(String::from),
            cause: Some(hold.cause(Some(namespace))).filter(|cause| cause != hold.reason.cause()),
            whole_wait_ms: waited.zip(hold.goes_in()).map(|(waited, left)| waited + left),
        };
        self.explanation = (explanation != Explanation::default()).then(|| explanation.into());
        self
    }
}
