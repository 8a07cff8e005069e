//! The policies in force, and what they need to know across nodes.

mod dependencies;
mod ledger;
mod screen;

use std::collections::BTreeMap;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::needs::Needs;
use crate::{Job, Labels, Millis, Pod, PodId, Policy, SECOND, Terms};
use dependencies::Dependencies;
pub use ledger::DepartedStart;
use ledger::Ledger;
pub(crate) use ledger::{Usage, window};
pub(crate) use screen::{Applicant, Barrier, Bids, HANDOVER, Screen};

/// Kubernetes: an autoscaler looks every 15 s, however short its window is, and a pod needs time to show in its
/// metrics.
const SHORTEST_AUTOSCALER_WINDOW: Millis = 40 * SECOND;

#[derive(Debug, Default)]
pub(crate) struct Rules {
    pub ledgers: BTreeMap<Arc<str>, Ledger>,
    pub dependencies: Dependencies,
    pub needs: Needs,
    /// By owner: the scale-down window of an autoscaler that has asked for more than its minimum.
    pub autoscalers: FxHashMap<u64, Millis>,
    namespaces: BTreeMap<Arc<str>, Labels>,
    jobs: BTreeMap<PodId, Job>,
}

impl Rules {
    pub fn set_policy(&mut self, now: Millis, policy: Arc<Policy>, departed: Vec<DepartedStart>) {
        let ledger = self.ledgers.entry(policy.name.clone()).or_default();
        (ledger.policy, ledger.matched) = (policy, Default::default());
        departed.into_iter().for_each(|start| ledger.depart(now, start));
    }

    /// Returns whether that changes anything.
    pub fn set_namespace(&mut self, name: &str, labels: Option<Labels>) -> bool {
        let changed = self.namespaces.get(name) != labels.as_ref();
        match labels {
            Some(labels) => self.namespaces.insert(name.into(), labels),
            None => self.namespaces.remove(name),
        };
        changed
    }

    pub fn set_job(&mut self, id: PodId, job: Option<Job>) {
        self.dependencies.remove_job(&id);
        let Some(job) = job else { return drop(self.jobs.remove(&id)) };
        let unlabelled = Labels::new();
        let namespace = self.namespaces.get(&id.namespace).unwrap_or(&unlabelled);
        for Ledger { policy, matched, .. } in self.ledgers.values_mut() {
            matched.extend(policy.matched_by(namespace, &job.labels));
            self.dependencies.add_job(&id, &job, namespace, policy);
        }
        self.jobs.insert(id, job);
    }

    pub fn enrol_jobs_again(&mut self) {
        self.dependencies.forget_jobs();
        std::mem::take(&mut self.jobs).into_iter().for_each(|(id, job)| self.set_job(id, Some(job)));
    }

    /// Takes note of a new or changed pod. Only a paced one is under any policy.
    pub fn enrol(&mut self, now: Millis, pod: &Pod) -> Terms {
        let unlabelled = Labels::new();
        let namespace = self.namespaces.get(&pod.id.namespace).unwrap_or(&unlabelled);
        for Ledger { policy, matched, .. } in self.ledgers.values_mut() {
            matched.extend(policy.matched_by(namespace, &pod.labels));
        }
        let policies = || self.ledgers.values().map(|ledger| &ledger.policy);
        let terms = Terms::of(policies().filter(|_| pod.is_paced()), namespace, &pod.labels);
        self.dependencies.enrol(now, pod, namespace, &terms, policies());
        terms
    }

    /// How long a pod that an autoscaler has asked for may wait. It must be up before the scale-down window ends,
    /// because the autoscaler leaves Pending pods out of its count. There is no such limit if a policy states
    /// `maxWait`. There is none either unless the workload `is_serving`: with no Ready replica this is a wake, and not
    /// an answer to load.
    pub fn autoscaler_wait(&self, pod: &Pod, terms: &Terms, is_serving: bool) -> Option<Millis> {
        let window = *self.autoscalers.get(&pod.owner?).filter(|_| is_serving && terms.stated_max_wait().is_none())?;
        Some((window.max(SHORTEST_AUTOSCALER_WINDOW) as f64 * (0.4 + 0.2 * pod.draw())) as Millis)
    }

    /// Keeps the start of a pod that is gone in the windows of its policies.
    pub fn depart(&mut self, now: Millis, pod: &PodId, node: &Arc<str>, terms: &Terms, began: Millis) {
        for policy in terms.policies() {
            if let Some(ledger) = self.ledgers.get_mut(&policy.name) {
                ledger.depart(now, DepartedStart { uid: pod.uid.clone(), node: node.clone(), began });
            }
        }
    }

    /// `usage` has an item for each policy that selects a pod of this node.
    pub fn set_usage(&mut self, node: &Arc<str>, mut usage: BTreeMap<Arc<str>, Usage>) {
        for (name, ledger) in &mut self.ledgers {
            ledger.set_usage(node, usage.remove(name).unwrap_or_default());
        }
    }

    pub fn set_bids(&mut self, node: &Arc<str>, mut bids: Bids) {
        for (name, ledger) in &mut self.ledgers {
            ledger.set_bids(node, bids.remove(name).unwrap_or_default());
        }
    }
}
