//! `StartLog`: how a namespace's latest pods started. The comments are the CRD's descriptions.
//!
//! A pod's status tells of its start only until the pod is deleted, restarts or is unready for a moment.

mod read;

use jiff::Timestamp;
use kube::CustomResource;
use rampmeter_core::{Reason, Went};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use self::read::{ready_since, runs_once};

/// About 60 KB. Pods that still exist tell of their own starts, however many they are.
pub const STARTS_KEPT: usize = 200;
/// If a container ends within this time of turning Ready, its start is taken to have failed.
const SETTLED_AFTER: Seconds = 300;

/// A pod's status has no finer times.
pub type Seconds = i32;

#[derive(CustomResource, JsonSchema, Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[kube(
    group = "rampmeter.dev",
    version = "v1alpha1",
    kind = "StartLog",
    namespaced,
    category = "rampmeter",
    doc = "How a namespace's latest pods started, for `rampmeter report`. The controller writes it, and paces by none of it."
)]
#[serde(rename_all = "camelCase")]
pub struct StartLogSpec {
    /// The latest starts, oldest first. Each time in one counts the seconds since it began.
    #[schemars(length(max = 200))]
    pub starts: Vec<PodStart>,
    /// Some starts that began up to this time are left out, for lack of room.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>")]
    pub incomplete_until: Option<Timestamp>,
}

#[derive(JsonSchema, Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PodStart {
    /// The pod's name.
    pub pod: String,
    /// Such as Deployment/web.
    pub workload: String,
    /// Its node, if it got one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub node: Option<String>,
    /// That node's allocatable CPU.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<i64>")]
    pub node_millicores: Option<u64>,
    /// When it was created, or came back after its node's reboot.
    #[schemars(with = "String")]
    pub began: Timestamp,
    /// waiter, gate, cheap, observed or none.
    #[schemars(with = "String")]
    pub pacing: Pacing,
    /// When it got its node.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub scheduled: Option<Seconds>,
    /// When its waiter began, or 0 if its gate held it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub held: Option<Seconds>,
    /// When that hold ended.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub released: Option<Seconds>,
    /// What held it last.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>")]
    pub held_for: Option<Reason>,
    /// How its waiter left.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>")]
    pub went: Option<Went>,
    /// When its app first ran.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub launched: Option<Seconds>,
    /// Those of its apps and sidecars, on the way to Ready.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub restarts: Option<i32>,
    /// The last run that did not last.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub failure: Option<Failure>,
    /// When the run after that began.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub relaunched: Option<Seconds>,
    /// When its containers were Ready.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ready: Option<Seconds>,
    /// When it was deleted or failed for good, if it was never Ready.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ended: Option<Seconds>,
    /// It was Ready once, and its status no longer says when. Such a start is never stored.
    #[serde(skip)]
    pub is_overwritten: bool,
}

#[derive(JsonSchema, Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Failure {
    /// When it began.
    pub from: Seconds,
    /// When it ended.
    pub until: Seconds,
    /// The container's exit code.
    pub exit_code: i32,
    /// The kubelet's reason, such as Error or OOMKilled.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Pacing {
    Waiter,
    Gate,
    /// Its start costs less than a waiter, so it has only longer probes.
    Cheap,
    Observed,
    #[default]
    #[serde(other)]
    None,
}

impl Pacing {
    pub fn can_hold(self) -> bool {
        matches!(self, Self::Waiter | Self::Gate)
    }
}

impl PodStart {
    /// A StatefulSet's pods keep their names, and a pod starts again after a reboot.
    pub fn is_same_start(&self, other: &Self) -> bool {
        self.began == other.began && self.pod == other.pod
    }

    /// Merges a later view of the same start. The first view is kept, unless the pod failed again soon after it was
    /// Ready. A pod with no readiness probe does that all through a crash loop.
    pub fn update(&mut self, later: Self) {
        let relapsed = |(ready, failure): (Seconds, &Failure)| {
            failure.until > ready && failure.until <= ready.saturating_add(SETTLED_AFTER)
        };
        if !later.is_overwritten && self.ready.zip(later.failure.as_ref()).is_some_and(relapsed) {
            *self = Self { pacing: self.pacing, node_millicores: self.node_millicores, ..later };
        }
    }
}

impl StartLogSpec {
    /// `news` is in the order in which it was seen.
    pub fn add(&mut self, news: Self) {
        for start in news.starts {
            match self.starts.iter_mut().find(|known| known.is_same_start(&start)) {
                Some(known) => known.update(start),
                None => self.starts.push(start),
            }
        }
        self.starts.sort_by_key(|start| start.began);
        let surplus = self.starts.len().saturating_sub(STARTS_KEPT);
        let dropped = self.starts.drain(..surplus).map(|start| start.began).max();
        self.incomplete_until = self.incomplete_until.max(news.incomplete_until).max(dropped);
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn ready(number: i64, after: Seconds) -> PodStart {
        let began = Timestamp::from_second(number).unwrap();
        PodStart { pod: format!("web-{number}"), began, ready: Some(after), ..PodStart::default() }
    }

    fn log(starts: impl IntoIterator<Item = PodStart>) -> StartLogSpec {
        let mut log = StartLogSpec::default();
        log.add(StartLogSpec { starts: starts.into_iter().collect(), incomplete_until: None });
        log
    }

    #[test]
    fn a_full_log_drops_its_oldest_starts_and_says_so() {
        let full = log((1..=203).rev().map(|number| ready(number, 5)));
        assert_eq!((full.starts.len(), &*full.starts[0].pod), (STARTS_KEPT, "web-4"));
        assert_eq!(full.incomplete_until.map(|time| time.as_second()), Some(3));
    }

    #[test]
    fn the_first_ready_stands_unless_the_pod_fails_soon_after() {
        let failed = |until| PodStart {
            failure: Some(Failure { from: 5, until, exit_code: 137, reason: None }),
            ..ready(1, until + 10)
        };
        let ready_after = |later| log([ready(1, 5), later]).starts.iter().map(|own| own.ready).collect::<Vec<_>>();
        assert_eq!([ready(1, 90), failed(20), failed(3600)].map(ready_after), [[Some(5)], [Some(30)], [Some(5)]]);
    }

    /// Every later release must read this as it stands.
    #[test]
    fn a_v1alpha1_log_is_read_whole() {
        let stored = json!({"incompleteUntil": "2026-01-01T05:00:00Z", "starts": [{
            "pod": "web-0", "workload": "StatefulSet/web", "node": "a", "nodeMillicores": 1000,
            "began": "2026-01-01T06:00:00Z", "pacing": "waiter", "scheduled": 0, "held": 2, "released": 30,
            "heldFor": "busy", "went": "ticket", "launched": 31, "restarts": 1, "relaunched": 47, "ready": 50,
            "failure": {"from": 31, "until": 46, "exitCode": 137, "reason": "Error"},
        }]});
        assert_eq!(json!(serde_json::from_value::<StartLogSpec>(stored.clone()).unwrap()), stored);
    }
}
