//! Why a pod waits, for how long it may, and what its owner is told.

use std::sync::Arc;

use super::rules::Barrier;
use super::terms::Terms;
use crate::waiter::LONGEST_MAX_WAIT;
use crate::{DEFAULT_MAX_WAIT, Millis, PodId, Reason, Report, SECOND};

/// Margin: a shorter hold is not worth an Event.
pub(crate) const EXPLAIN_AFTER: Millis = 3 * SECOND;

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Settings {
    pub max_wait: Option<Millis>,
    pub paused: bool,
}

impl Settings {
    /// For a pod whose turn may take `needed`. That never lengthens a `maxWait` that a policy states.
    pub fn max_wait(self, terms: &Terms, needed: Millis) -> Millis {
        let needed = if terms.stated_max_wait().is_none() { needed } else { 0 };
        terms.max_wait(self.max_wait.unwrap_or(DEFAULT_MAX_WAIT)).max(needed).min(LONGEST_MAX_WAIT)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Awaited {
    Pod(PodId),
    Job(PodId),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Hold {
    pub reason: Reason,
    pub policy: Option<Arc<str>>,
    /// The dependency that is not Ready.
    pub awaited: Option<Awaited>,
    /// These two are counts on its node, or among gated pods.
    pub ahead: u32,
    pub starting: u32,
    /// The time until its turn as it is planned, and as it is likely to be if there is a basis for that.
    pub expected: Millis,
    pub foreseen: Option<Millis>,
}

impl Hold {
    /// For the barrier, or else for that `reason`.
    pub(crate) fn of(barrier: Option<&Barrier>, reason: Reason, starting: u32) -> Self {
        let (reason, expected) = barrier.map_or((reason, 0), |own| (own.reason, own.expected));
        let (policy, awaited) = (barrier.map(|own| own.policy.clone()), barrier.and_then(|own| own.awaited.clone()));
        let foreseen = matches!(reason, Reason::Rate | Reason::Spread).then_some(expected);
        Self { reason, policy, awaited, ahead: 0, starting, expected, foreseen }
    }

    /// What people are told of its turn. A release takes a moment to reach its pod.
    pub fn goes_in(&self) -> Option<Millis> {
        Some(self.foreseen? + SECOND)
    }

    /// Completes "held because". For a reader who may see only one `namespace`, it names nothing in another.
    pub fn cause(&self, namespace: Option<&str>) -> String {
        match (&self.policy, &self.awaited) {
            (Some(policy), Some(Awaited::Pod(id) | Awaited::Job(id)))
                if namespace.is_some_and(|own| own != &*id.namespace) =>
            {
                format!("StartPolicy {policy} puts it after a workload in another namespace")
            }
            (Some(policy), Some(Awaited::Pod(pod))) => {
                format!("StartPolicy {policy} puts it after pod {}/{}, which is not Ready", pod.namespace, pod.name)
            }
            (Some(policy), Some(Awaited::Job(job))) => {
                format!(
                    "StartPolicy {policy} puts it after Job {}/{}, which has not succeeded",
                    job.namespace, job.name
                )
            }
            (Some(policy), None) if self.reason == Reason::After => {
                format!("StartPolicy {policy} puts it after other pods, which get a few seconds to show up")
            }
            (Some(policy), None) => format!("{} (StartPolicy {policy})", self.reason.cause()),
            (None, Some(Awaited::Pod(pod))) if namespace.is_none_or(|own| own == &*pod.namespace) => {
                format!("rampmeter has learned that it needs pod {}/{}, which is not Ready", pod.namespace, pod.name)
            }
            (None, _) => self.reason.cause().into(),
        }
    }
}

/// Something to tell the pod's owner.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Notice {
    Held(Hold),
    Left(Report),
    /// A pod with no waiter began when one with a waiter would have been held.
    WouldHold {
        reason: Reason,
        starting: u32,
    },
    /// A container was restarted after a start in which it had to share the CPU.
    RestartedAfterCrowding {
        restarts: u32,
    },
    /// A start has passed its `own` patience, and not for being in a crowd.
    Hangs {
        own: Millis,
        lengthened: Millis,
    },
}
