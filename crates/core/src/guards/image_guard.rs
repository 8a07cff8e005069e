//! Stops injection where the waiter's image can't be pulled or run, and says when to replace the pods that it blocks.
//!
//! A stop lasts while a pod is blocked, and for a pause after that, which doubles each time. Then the image is tried
//! again, on pods that can be replaced if it still fails. A waiter that runs ends the stop.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::{MINUTE, Millis, PodId, SECOND};

/// Kubernetes: the kubelet tries again after 10 s and 30 s, and a failure that passes by then should cost no pod.
pub const GRACE: Millis = 45 * SECOND;
/// Margin: long enough for owners to make their replacements.
const FIRST_PAUSE: Millis = 5 * MINUTE;
/// Margin: a stop that has not been needed for this long is forgotten.
const LONGEST_PAUSE: Millis = 60 * MINUTE;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Scope {
    /// Every pod that could land there.
    Node(Arc<str>),
    Namespace(Arc<str>),
}

/// A pod whose waiter has failed, and has not run since.
#[derive(Debug)]
pub struct Blocked<T> {
    /// When the failure begins to count. For one that may pass by itself, that is still to come.
    pub since: Millis,
    pub scopes: Vec<Scope>,
    /// `None` while the kubelet is trying again and shows no error.
    pub failure: Option<T>,
}

#[derive(Debug)]
struct Stop {
    last_failure: Millis,
    pause: Millis,
}

impl Stop {
    fn holds(&self, now: Millis) -> bool {
        now < self.last_failure + self.pause
    }
}

/// `T` is what the driver keeps of a failure.
#[derive(Debug)]
pub struct ImageGuard<T> {
    pub pods: BTreeMap<PodId, Blocked<T>>,
    stops: BTreeMap<Scope, Stop>,
}

impl<T> Default for ImageGuard<T> {
    fn default() -> Self {
        Self { pods: BTreeMap::new(), stops: BTreeMap::new() }
    }
}

impl<T> ImageGuard<T> {
    pub fn failed(&mut self, pod: PodId, since: Millis, scopes: Vec<Scope>, failure: T) {
        let since = self.pods.get(&pod).map_or(since, |known| known.since.min(since));
        self.pods.insert(pod, Blocked { since, scopes, failure: Some(failure) });
    }

    /// A waiter has run. That is news only if its pod was blocked, or was created after the last failure.
    pub fn ran(&mut self, pod: &PodId, created: Millis, scopes: &[Scope]) {
        let was_blocked = self.pods.remove(pod).is_some();
        for scope in scopes {
            let is_news = self.stops.get(scope).is_some_and(|stop| was_blocked || created > stop.last_failure);
            if is_news && !self.pods.values().any(|other| other.scopes.contains(scope)) {
                self.stops.remove(scope);
            }
        }
    }

    /// The pods that are blocked now, each with how long it has been.
    pub fn blocked(&self, now: Millis) -> impl Iterator<Item = (&PodId, Millis, &T)> {
        self.pods.iter().filter_map(move |(id, pod)| Some((id, now.checked_sub(pod.since)?, pod.failure.as_ref()?)))
    }

    /// Begins or prolongs the stops that blocked pods call for.
    pub fn advance(&mut self, now: Millis) {
        self.stops.retain(|_, stop| now < stop.last_failure + stop.pause + LONGEST_PAUSE);
        let blocked = self.pods.values().filter(|pod| pod.since <= now && pod.failure.is_some());
        for scope in blocked.flat_map(|pod| &pod.scopes) {
            let stop = self.stops.entry(scope.clone()).or_insert(Stop { last_failure: now, pause: FIRST_PAUSE });
            let pause = if stop.holds(now) { stop.pause } else { LONGEST_PAUSE.min(2 * stop.pause) };
            *stop = Stop { last_failure: now, pause };
        }
    }

    pub fn stops(&self, now: Millis) -> impl Iterator<Item = &Scope> {
        self.stops.iter().filter(move |(_, stop)| stop.holds(now)).map(|(scope, _)| scope)
    }

    /// Whether a new pod may get a waiter. `is_within` tells whether a scope holds the pod.
    pub fn admit(&self, now: Millis, is_within: impl Fn(&Scope) -> bool, is_replaceable: bool) -> bool {
        self.stops.iter().all(|(scope, stop)| is_replaceable && !stop.holds(now) || !is_within(scope))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pod(name: &str) -> PodId {
        PodId { namespace: "shop".into(), name: name.into(), uid: name.into() }
    }

    fn shop() -> Vec<Scope> {
        vec![Scope::Namespace("shop".into())]
    }

    #[test]
    fn a_stop_lapses_for_replaceable_pods_after_ever_longer_pauses() {
        let (mut guard, mut now) = (ImageGuard::default(), 0);
        for pause in [5, 10, 20, 40, 60, 60].map(|minutes| minutes * MINUTE) {
            guard.failed(pod("web"), now, shop(), ());
            guard.advance(now);
            guard.pods.clear();
            now += pause;
            assert!(!guard.admit(now - 1, |_| true, true) && guard.admit(now - 1, |_| false, false));
            assert!(guard.admit(now, |_| true, true) && !guard.admit(now, |_| true, false));
        }
        guard.ran(&pod("old"), 0, &shop());
        assert!(!guard.admit(now, |_| true, false));
        guard.ran(&pod("new"), now, &shop());
        assert!(guard.admit(now, |_| true, false));
    }

    #[test]
    fn a_stop_lasts_until_the_last_blocked_pod_has_run() {
        let mut guard = ImageGuard::default();
        guard.failed(pod("first"), MINUTE, shop(), ());
        guard.failed(pod("second"), MINUTE, shop(), ());
        guard.advance(0);
        assert_eq!((guard.stops(0).count(), guard.blocked(0).count()), (0, 0));
        guard.advance(MINUTE);
        guard.ran(&pod("first"), 0, &shop());
        assert_eq!(guard.stops(MINUTE).count(), 1);
        guard.ran(&pod("second"), 0, &shop());
        assert_eq!(guard.stops(MINUTE).count(), 0);
    }
}
