//! What the replicas of a workload have in common, kept once for all of them.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use crate::policy::rules::Rules;
use crate::{Labels, Millis, Pod, Terms};

/// A pod's labels, packed, and the policies that they select. The labels are read again only when a policy changes.
#[derive(Clone, Debug, Default)]
pub(super) struct Enrolment {
    labels: Arc<[u8]>,
    pub terms: Terms,
}

/// The parts of a workload's last pod that the next can share.
#[derive(Debug, Default)]
struct Common {
    pods: usize,
    enrolment: Enrolment,
    apps: Arc<[Box<str>]>,
}

#[derive(Debug, Default)]
pub(super) struct Replicas {
    by_workload: FxHashMap<u64, Common>,
    no_labels: Arc<Labels>,
}

impl Replicas {
    pub fn is_empty(&self) -> bool {
        self.by_workload.is_empty()
    }

    /// Takes the labels out of a pod that is about to be kept.
    pub fn add(&mut self, pod: &mut Pod, terms: Terms) -> Enrolment {
        let labels = std::mem::replace(&mut pod.labels, self.no_labels.clone());
        let labels = postcard::to_stdvec(&*labels).expect("labels are plain data");
        let Common { pods, enrolment: common, apps } = self.by_workload.entry(pod.workload).or_default();
        if *common.labels != *labels || !common.terms.is_same(&terms) || *apps != pod.apps {
            (*common, *apps) = (Enrolment { labels: labels.into(), terms }, pod.apps.clone());
        }
        (*pods, pod.apps) = (*pods + 1, apps.clone());
        common.clone()
    }

    pub fn remove(&mut self, pod: &Pod) {
        match self.by_workload.get_mut(&pod.workload) {
            Some(Common { pods: pods @ 2.., .. }) => *pods -= 1,
            _ => drop(self.by_workload.remove(&pod.workload)),
        }
    }

    /// Matches a pod that is kept against the policies as they stand now.
    pub fn enrol_again(&mut self, now: Millis, pod: &Pod, own: &mut Enrolment, rules: &mut Rules) {
        let labels: Labels = postcard::from_bytes(&own.labels).expect("these bytes were made from labels");
        let mut whole = Pod { labels: labels.into(), ..pod.clone() };
        let terms = rules.enrol(now, &whole);
        *own = self.add(&mut whole, terms);
        self.remove(pod);
    }
}
