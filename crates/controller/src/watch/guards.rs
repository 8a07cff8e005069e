//! Feeds the core's two guards, which stop injection where it would keep pods from starting, and says when they do.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::{self, Pod};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::ResourceExt;
use kube::runtime::watcher::Event;
use rampmeter_api::admission::inject::Image;
use rampmeter_api::admission::waiter_health::{self, WaiterHealth};
use rampmeter_api::admission::{by_policy, refusal};
use rampmeter_api::crd::permit::Sighting;
use rampmeter_api::pod;
use rampmeter_core::image_guard::{GRACE, ImageGuard, Scope};
use rampmeter_core::refusals::{Family, Refusals, SUSPENSION};
use rampmeter_core::{HoldAt, Millis, PodId, duration};

use super::feed::Feed;
use crate::announcer::{About, Announcer};
use crate::clock::now;
use crate::metrics::METRICS;

/// For this long after our start, replicas of the last release may still inject.
const ROLLOUT: SignedDuration = SignedDuration::from_mins(1);
const LONGEST_REFUSAL: usize = 800;

/// A blocked pod as it was last seen.
#[derive(Clone)]
pub struct Failure {
    pub resource_version: Option<String>,
    pub finalizers: Vec<String>,
    pub owner: Option<OwnerReference>,
    cause: String,
    why_not_replaced: Option<&'static str>,
}

pub struct Guards {
    image: Image,
    image_guard: ImageGuard<Failure>,
    refusals: Refusals,
    /// The stops and the blocked pods that have been announced.
    stops: BTreeSet<Scope>,
    told: BTreeSet<PodId>,
    /// By namespace, the time until which no pod is gated, because lifting a gate there was refused.
    unliftable: BTreeMap<Arc<str>, Millis>,
    /// During a list of pods: the blocked ones that it has not shown yet.
    unlisted: BTreeSet<PodId>,
    /// By namespace.
    sightings: BTreeMap<Arc<str>, Sighting>,
    sole_injector_from: Timestamp,
    announcer: Announcer,
}

fn whose_pods(scope: &Scope) -> String {
    match scope {
        Scope::Node(name) => format!("new pods that could land on node {name}"),
        Scope::Namespace(name) => format!("new pods in namespace {name}"),
    }
}

fn age(time: Timestamp) -> Millis {
    Timestamp::now().duration_since(time).as_millis().try_into().unwrap_or(0)
}

fn age_of(pod: &Pod) -> Millis {
    pod.creation_timestamp().map_or(0, |time| age(time.0))
}

impl Guards {
    pub fn new(image: Image, announcer: Announcer) -> Self {
        let (image_guard, refusals, stops, told, unliftable, unlisted, sightings) = Default::default();
        let sole_injector_from = Timestamp::now() + ROLLOUT;
        Self {
            image,
            image_guard,
            refusals,
            stops,
            told,
            unliftable,
            unlisted,
            sightings,
            sole_injector_from,
            announcer,
        }
    }

    /// Whether a waiter or gate would let the pod go again.
    pub fn may_hold(&self, feed: &Feed, namespace: &str, pod: &Pod, hold_at: HoldAt) -> bool {
        let is_within = |scope: &Scope| match scope {
            Scope::Node(name) => {
                let node = feed.nodes.get("", name).zip(pod.spec.as_ref());
                node.is_some_and(|(node, spec)| node.landing.could_receive(spec))
            }
            Scope::Namespace(name) => **name == *namespace,
        };
        // A waiter that can't run fails a Job's pod before we can replace it.
        let is_replaceable = waiter_health::workload(pod).is_some_and(|owner| owner.kind != "Job");
        match hold_at {
            HoldAt::Node => self.image_guard.admit(now(), is_within, is_replaceable),
            HoldAt::Scheduling => self.unliftable.get(namespace).is_none_or(|&until| now() >= until),
        }
    }

    /// Whether the pod would be admitted with a change of ours. Unless it is a dry run, it is then expected to appear.
    pub fn may_change(&mut self, namespace: &str, pod: &Pod, is_dry_run: bool) -> bool {
        let name: String = pod.metadata.name.iter().flat_map(|name| name.chars()).take(refusal::LONGEST_NAME).collect();
        refusal::families(pod).first().is_none_or(|family| match is_dry_run {
            true => !self.refusals.spares(now(), namespace, family),
            false => self.refusals.admit(now(), namespace, family, &name),
        })
    }

    /// Whether the waiter fails or is refused in this very namespace.
    pub fn stops_in(&self, namespace: &str) -> bool {
        self.refusals.spares_any(now(), namespace) || self.stops.contains(&Scope::Namespace(namespace.into()))
    }

    pub fn stops_across_namespaces(&self) -> bool {
        self.stops.iter().any(|scope| matches!(scope, Scope::Node(_)))
    }

    /// Whether the pod would go without a waiter for a cause that has its own Event.
    pub fn explains(&self, namespace: &str, pod: &Pod) -> bool {
        self.stops_across_namespaces()
            || self.stops.contains(&Scope::Namespace(namespace.into()))
            || refusal::families(pod).iter().any(|family| self.refusals.spares(now(), namespace, family))
    }

    pub fn sighting(&self, namespace: &str) -> Option<&Sighting> {
        self.sightings.get(namespace)
    }

    /// A namespace or node is gone.
    pub fn forget_gone(&mut self, feed: &Feed) {
        self.sightings.retain(|name, _| feed.namespaces.get("", name).is_some());
    }

    pub fn lift_was_refused(&mut self, namespace: &str) {
        self.unliftable.retain(|_, until| now() < *until);
        self.unliftable.insert(namespace.into(), now() + SUSPENSION);
    }

    /// Every replica has long since stopped injecting in their namespaces.
    pub fn to_replace(&self) -> impl Iterator<Item = (&PodId, &Failure)> {
        let blocked = self.image_guard.blocked(now());
        blocked.filter(|(_, time, own)| *time >= GRACE && own.why_not_replaced.is_none()).map(|(id, _, own)| (id, own))
    }

    pub fn pod_event(&mut self, event: &Event<Pod>, feed: &Feed) {
        match event {
            Event::Init => self.unlisted = self.image_guard.pods.keys().cloned().collect(),
            Event::InitApply(pod) if pod::is_finished(pod) => {}
            Event::InitApply(pod) | Event::Apply(pod) => {
                self.look_at_waiter(pod, feed);
                self.look_for_acceptance(pod);
            }
            Event::Delete(pod) => {
                let id = pod::id(pod);
                self.image_guard.pods.remove(&id);
                refusal::families(pod)
                    .iter()
                    .for_each(|own| self.refusals.deleted(now(), &id.namespace, own, &id.name));
            }
            Event::InitDone => {
                let gone = std::mem::take(&mut self.unlisted);
                self.image_guard.pods.retain(|id, _| !gone.contains(id));
                self.advance();
            }
        }
    }

    fn look_at_waiter(&mut self, pod: &Pod, feed: &Feed) {
        let Some(image) = pod::waiter(pod).and_then(|waiter| waiter.image.as_deref()) else { return };
        let id = pod::id(pod);
        self.unlisted.remove(&id);
        let is_current = waiter_health::is_same_version(image, &self.image.reference);
        let namespace = Scope::Namespace(id.namespace.clone());
        let node = pod.spec.as_ref().and_then(|spec| spec.node_name.as_deref());
        // Our own waiters are never sent to a foreign node.
        let node = node.filter(|name| feed.nodes.get("", name).is_some_and(|node| node.foreign.is_none()));
        let node = node.filter(|_| image == self.image.reference).map(|name| Scope::Node(name.into()));
        let is_evidence = pod.metadata.deletion_timestamp.is_none() && waiter_health::could_be_ours(pod);
        match waiter_health::of(pod, Timestamp::now()).filter(|_| is_evidence) {
            Some(WaiterHealth::Fails { cause, counts_in }) => {
                if pod::is_finished(pod) {
                    self.announcer.warn(About::Pod(id.clone()), "WaiterFailed", format!("Its waiter failed: {cause}"));
                }
                let why_not_replaced = waiter_health::why_not_replaced(pod);
                // An earlier release's image says nothing of ours, but a replacement must still get no waiter.
                let namespace = (is_current || why_not_replaced.is_none()).then_some(namespace);
                let node = node.filter(|_| waiter_health::is_beyond_tenant(pod, &self.image, &cause));
                let (resource_version, finalizers) = (pod.resource_version(), pod.finalizers().to_vec());
                let failure =
                    Failure { resource_version, finalizers, owner: pod::owner(pod).cloned(), cause, why_not_replaced };
                let scopes = namespace.into_iter().chain(node).collect();
                self.image_guard.failed(id.clone(), now() + counts_in, scopes, failure);
                if pod::is_finished(pod) {
                    self.advance();
                }
            }
            Some(WaiterHealth::Works) if is_current => {
                if image == self.image.reference || self.has_injected(pod) {
                    self.note_sighting(&id, pod);
                }
                let scopes: Vec<_> = node.into_iter().chain([namespace]).collect();
                self.image_guard.ran(&id, now().saturating_sub(age_of(pod)), &scopes);
            }
            Some(WaiterHealth::Untried) => {
                self.image_guard.pods.get_mut(&id).into_iter().for_each(|own| own.failure = None)
            }
            Some(WaiterHealth::Works) | None => drop(self.image_guard.pods.remove(&id)),
        }
        if pod::is_finished(pod) {
            self.image_guard.pods.remove(&id);
        }
    }

    /// Whether this release injected the pod's waiter. In such a pod, another image with our tag is a mirror of ours.
    /// In an older pod it may be the previous release's image.
    fn has_injected(&self, pod: &Pod) -> bool {
        !by_policy::was_injected(pod) && pod.creation_timestamp().is_some_and(|time| time.0 > self.sole_injector_from)
    }

    fn note_sighting(&mut self, id: &PodId, pod: &Pod) {
        let sighting = self.sightings.entry(id.namespace.clone()).or_default();
        let recovered = self.image_guard.pods.contains_key(id).then(Timestamp::now);
        sighting.newest =
            sighting.newest.max(recovered.or(pod.creation_timestamp().map(|time| time.0)).unwrap_or_default());
        let has_secrets = |spec: &&v1::PodSpec| {
            let has = |name: &String| spec.image_pull_secrets.iter().flatten().any(|secret| secret.name == *name);
            !self.image.pull_secrets.is_empty() && self.image.pull_secrets.iter().all(has)
        };
        let account = pod.spec.as_ref().filter(has_secrets).and_then(|spec| spec.service_account_name.clone());
        sighting.service_accounts.extend(account);
    }

    /// For the leader alone, so that a pod which was blocked before it led still gets its Event.
    pub fn tell_of_blocked_pods(&mut self) {
        for (id, _, failure) in self.image_guard.blocked(now()).filter(|(id, ..)| self.told.insert((*id).clone())) {
            let message = format!("{}. The cause: {}", waiter_health::remedy(failure.why_not_replaced), failure.cause);
            tracing::error!(namespace = &*id.namespace, pod = &*id.name, "{message}");
            self.announcer.warn(About::Pod(id.clone()), "WaiterFailed", message);
        }
    }

    /// Begins and ends stops. Their Events name a tenant's pod, so they go to our own namespace.
    pub fn advance(&mut self) {
        let (now, image) = (now(), &self.image.reference);
        self.refusals.forget_old(now);
        self.image_guard.advance(now);
        self.told.retain(|id| self.image_guard.pods.contains_key(id));
        let before = std::mem::replace(&mut self.stops, self.image_guard.stops(now).cloned().collect());
        for scope in self.stops.difference(&before) {
            let mut blocked = self.image_guard.blocked(now);
            let witness = blocked.find(|(id, ..)| self.image_guard.pods[*id].scopes.contains(scope));
            let Some((PodId { namespace, name, .. }, _, Failure { cause, .. })) = witness else { continue };
            let pods = whose_pods(scope);
            let message =
                format!("Pod {namespace}/{name} can't run the image {image}, so {pods} start unpaced: {cause}");
            self.announcer.warn(About::Controller, "InjectionStopped", message);
        }
        for scope in before.difference(&self.stops) {
            let message = format!("The image {image} is given to {} again.", whose_pods(scope));
            tracing::info!("{message}");
            self.announcer.tell(About::Controller, "InjectionResumed", message);
        }
        METRICS.injection_stopped.set((!self.stops.is_empty()).into());
        METRICS.blocked.set(self.image_guard.blocked(now).count() as i64);
    }

    /// An Event from a list counts only if it is recent.
    pub fn failed_create(&mut self, event: &v1::Event, is_news: bool, may_be_for_boost: bool) {
        let (Some(message), Some(owner)) = (&event.message, &event.involved_object.uid) else { return };
        let is_recent = is_news || event.last_timestamp.as_ref().is_some_and(|time| age(time.0) < SUSPENSION);
        if is_recent && !may_be_for_boost && refusal::could_be_ours(message, &self.image) {
            let words: String = message.chars().take(LONGEST_REFUSAL).collect();
            self.refusals.refused(
                now(),
                &event.namespace().unwrap_or_default(),
                &Family::Workload(owner.clone()),
                &words,
            );
        }
    }

    fn look_for_acceptance(&mut self, pod: &Pod) {
        if pod::has_opted_out(pod) {
            return;
        }
        // A pod that nothing has touched yet is new, whatever the API server's clock says.
        let is_new = pod.status.as_ref().is_none_or(|status| status.conditions.is_none());
        let (id, age) = (pod::id(pod), if is_new { 0 } else { age_of(pod) });
        for family in refusal::families(pod) {
            let Some(words) = self.refusals.seen(now(), &id.namespace, &family, age, pod::is_paced(pod)) else {
                continue;
            };
            let message = format!(
                "A pod like this one was not admitted with rampmeter's changes, and this one was without them. So such \
                 pods in namespace {} start unpaced for {}. {}",
                id.namespace,
                duration::text(SUSPENSION),
                if words.is_empty() {
                    "`rampmeter doctor` looks for the cause.".into()
                } else {
                    format!("The refusal: {words}")
                }
            );
            tracing::error!(pod = &*id.name, "{message}");
            self.announcer.warn(About::Pod(id.clone()), "InjectionRefused", message);
        }
    }
}
