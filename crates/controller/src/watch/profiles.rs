//! The stored StartProfiles, and what writing one needs to know of its workload.

use std::collections::HashMap;

use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use kube::core::DeserializeGuard;
use kube::runtime::watcher::Event;
use rampmeter_api::owner::Owner;
use rampmeter_api::pod;
use rampmeter_api::profile::{StartProfile, Version};
use rampmeter_core::{Confidence, Learned, MINUTE, Millis, News, SECOND, Tail};

use super::mirror::Mirror;
use crate::clock;

/// Two figures that differ by more than this factor are worth an early write.
const MUCH: f64 = 1.2;
/// Tails are measured in steps of about this.
const SHORT_TAIL: Millis = 15 * SECOND;
/// Longer than the core keeps a profile that is not stored.
const SUBJECT_LIFE: Millis = 60 * MINUTE;

/// What a profile needs beyond the figures, and the core doesn't keep.
#[derive(Clone)]
pub struct Subject {
    pub namespace: String,
    pub owner: Owner,
    /// Where the pod names its owner itself.
    pub owner_uid: Option<String>,
    pub version: Version,
    last_seen: Millis,
}

/// What is kept here of a profile. The core has its starts.
#[derive(PartialEq)]
struct Outline {
    workload: u64,
    cost: f64,
    tail: Option<Tail>,
    sureness: (Confidence, bool),
}

impl Outline {
    fn of(Learned { workload, profile }: &Learned) -> Self {
        Self {
            workload: *workload,
            cost: profile.cost().map_or(0.0, |cost| cost.expected + cost.wait + cost.tail.cpu as f64),
            tail: profile.tail(),
            sureness: (profile.confidence(), profile.is_measured()),
        }
    }

    fn is_like(&self, other: &Self) -> bool {
        let tail = |own: &Self| own.tail.map_or(0.0, |tail| (tail.lasts + SHORT_TAIL) as f64);
        let is_near = |old: f64, new: f64| old.max(new) <= MUCH * old.min(new);
        (self.workload, self.sureness) == (other.workload, other.sureness)
            && is_near(self.cost, other.cost)
            && is_near(tail(self), tail(other))
    }
}

#[derive(Default)]
pub struct Profiles {
    /// Each with its owner. `None` where it can't be read.
    stored: Mirror<Option<(u64, Outline)>>,
    /// By workload.
    subjects: HashMap<u64, Subject>,
    /// Counts the profiles that have gone.
    pub deletions: u64,
}

impl Profiles {
    pub fn is_synced(&self) -> bool {
        self.stored.is_synced()
    }

    pub fn apply(&mut self, event: &Event<DeserializeGuard<StartProfile>>) -> Vec<News> {
        let is_in_its_place = |own: &&StartProfile| own.name_any() == StartProfile::name_for(&own.spec.workload);
        let mut learned = None;
        let replaced = self.stored.replace(event, |own| {
            learned = own.0.as_ref().ok().filter(is_in_its_place).map(StartProfile::learned);
            learned.as_ref().map(|(owner, learned)| (*owner, Outline::of(learned)))
        });
        if let Some((owner, learned)) = learned {
            return vec![News::Profile(owner, Some(learned))];
        }
        let gone: Vec<_> = replaced.into_iter().filter_map(|(_, old)| Some(News::Profile(old??.0, None))).collect();
        self.deletions += gone.len() as u64;
        gone
    }

    pub fn pod_is_starting(&mut self, workload: u64, pod: &Pod) {
        if let Some(subject) = self.subjects.get_mut(&workload) {
            subject.last_seen = clock::now();
        } else if let (Some(owner), Some(version)) = (Owner::of(pod), Version::of(pod)) {
            let owner_uid = pod::owner(pod).filter(|direct| direct.kind == owner.kind).map(|direct| direct.uid.clone());
            let namespace = pod.namespace().unwrap_or_default();
            self.subjects.insert(workload, Subject { namespace, owner, owner_uid, version, last_seen: clock::now() });
        }
    }

    pub fn forget_old_subjects(&mut self) {
        self.subjects.retain(|_, subject| clock::now() < subject.last_seen + SUBJECT_LIFE);
    }

    pub fn tail(&self, namespace: &str, owner: &Owner) -> Option<Tail> {
        self.stored.get(namespace, &StartProfile::name_for(owner))?.as_ref()?.1.tail
    }

    /// The subject, and whether the profile differs much from the stored one.
    pub fn compare(&self, learned: &Learned) -> Option<(Subject, bool)> {
        let subject = self.subjects.get(&learned.workload)?;
        let stored = self.stored.get(&subject.namespace, &StartProfile::name_for(&subject.owner));
        let is_alike = stored.and_then(Option::as_ref).is_some_and(|(_, stored)| stored.is_like(&Outline::of(learned)));
        Some((subject.clone(), !is_alike))
    }
}
