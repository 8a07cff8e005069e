//! The stored StartProfiles, and what writing one needs to know of its workload.

use std::collections::HashMap;

use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use kube::core::DeserializeGuard;
use kube::runtime::watcher::Event;
use rampmeter_api::admission::inject::Habits;
use rampmeter_api::crd::profile::{StartProfile, Version};
use rampmeter_api::pod;
use rampmeter_api::pod::workload::Owner;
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
    habits: Habits,
    /// Their owners, mixed into one number that changes when they do.
    needs: u64,
}

impl Outline {
    fn of(Learned { workload, profile }: &Learned) -> Self {
        Self {
            workload: *workload,
            cost: profile.cost().map_or(0.0, |cost| cost.expected + cost.wait + cost.tail.cpu as f64),
            tail: profile.tail(),
            sureness: (profile.confidence(), profile.is_measured()),
            habits: Habits::of(profile),
            needs: profile.needs.iter().fold(0, |all, need| all ^ need.owner),
        }
    }

    fn is_like(&self, other: &Self) -> bool {
        let tail = |own: &Self| own.tail.map_or(0.0, |tail| (tail.lasts + SHORT_TAIL) as f64);
        let is_near = |old: f64, new: f64| old.max(new) <= MUCH * old.min(new);
        (self.workload, self.sureness, self.habits, self.needs)
            == (other.workload, other.sureness, other.habits, other.needs)
            && is_near(self.cost, other.cost)
            && is_near(tail(self), tail(other))
    }
}

#[derive(PartialEq)]
struct Stored {
    owner: u64,
    outline: Outline,
    /// Such as `Deployment/web`, where that relies on the kill.
    permit_entry: Option<Box<str>>,
}

#[derive(Default)]
pub struct Profiles {
    /// `None` where it can't be read.
    stored: Mirror<Option<Stored>>,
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
            let ((owner, learned), Owner { kind, name, .. }) = (learned.as_ref()?, &own.0.as_ref().ok()?.spec.workload);
            let permit_entry = learned.profile.relies_on_kill.then(|| format!("{kind}/{name}").into());
            Some(Stored { owner: *owner, outline: Outline::of(learned), permit_entry })
        });
        if let Some((owner, learned)) = learned {
            return vec![News::Profile(owner, Some(learned))];
        }
        let gone: Vec<_> = replaced.into_iter().filter_map(|(_, old)| Some(News::Profile(old??.owner, None))).collect();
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

    /// The workloads of the namespace that have lately been starting, by their keys.
    pub fn neighbours(&self, namespace: &str) -> HashMap<u64, Owner> {
        let subjects = self.subjects.values().filter(|subject| subject.namespace == namespace);
        subjects.map(|subject| (subject.owner.key(namespace), subject.owner.clone())).collect()
    }

    pub fn forget_old_subjects(&mut self) {
        self.subjects.retain(|_, subject| clock::now() < subject.last_seen + SUBJECT_LIFE);
    }

    fn outline(&self, namespace: &str, owner: &Owner) -> Option<&Outline> {
        Some(&self.stored.get(namespace, &StartProfile::name_for(owner))?.as_ref()?.outline)
    }

    pub fn tail(&self, namespace: &str, owner: &Owner) -> Option<Tail> {
        self.outline(namespace, owner)?.tail
    }

    pub fn habits(&self, namespace: &str, pod: &Pod) -> Option<Habits> {
        let owner = Owner::of(pod)?;
        let outline = self.outline(namespace, &owner)?;
        Some(outline.habits.in_version(Version::of(pod)?.key(owner.key(namespace)) == outline.workload))
    }

    pub fn relying_on_kill<'a>(&'a self, namespace: &'a str) -> impl Iterator<Item = &'a str> {
        self.stored.in_namespace(namespace).filter_map(|stored| stored.as_ref()?.permit_entry.as_deref())
    }

    /// The subject, and whether the profile differs much from the stored one.
    pub fn compare(&self, learned: &Learned) -> Option<(Subject, bool)> {
        let subject = self.subjects.get(&learned.workload)?;
        let stored = self.outline(&subject.namespace, &subject.owner);
        let is_alike = stored.is_some_and(|stored| stored.is_like(&Outline::of(learned)));
        Some((subject.clone(), !is_alike))
    }
}
