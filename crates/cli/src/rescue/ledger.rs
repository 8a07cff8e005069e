//! Which pods a rescue has evicted, and what has become of their replacements.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fmt;

use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::ResourceExt;
use kube::runtime::watcher::Event;
use rampmeter_api::eviction::rescue::{is_ready, words};
use rampmeter_api::pod;
use rampmeter_api::pod::workload::Owner;
use rampmeter_core::PodId;
use rampmeter_core::rescue::{Case, Finding, Seconds};

use crate::output::{count, full_name, printable};

/// An owner that has made no pod by this long after the old one was gone has been scaled down, or can't.
const REPLACED_WITHIN: Seconds = 30;

struct Member {
    owner: Option<OwnerReference>,
    /// Its namespace and workload. A replacement may belong to a newer ReplicaSet of the same Deployment.
    workload: String,
    revision: Option<String>,
    is_ready: bool,
    is_held: bool,
    is_deleted: bool,
    has_node: bool,
    restarts: i32,
}

impl Member {
    fn of(pod: &Pod) -> Self {
        let workload = Owner::of(pod).map(|own| format!("{} {}/{}", own.kind, pod::id(pod).namespace, own.name));
        let lists = pod.status.iter().flat_map(|own| [&own.init_container_statuses, &own.container_statuses]);
        Self {
            owner: pod::owner(pod).cloned(),
            workload: workload.unwrap_or_default(),
            revision: pod.labels().get("controller-revision-hash").cloned(),
            is_ready: is_ready(pod),
            is_held: pod::is_held(pod),
            is_deleted: pod.metadata.deletion_timestamp.is_some() || pod::is_finished(pod),
            has_node: pod.spec.as_ref().is_some_and(|spec| spec.node_name.is_some()),
            restarts: lists.flatten().flatten().map(|status| status.restart_count).sum(),
        }
    }
}

#[derive(Default)]
struct Debt {
    evicted: usize,
    /// The owners of those pods, by name.
    owners: HashSet<String>,
    /// When the workload last had a pod on its way out or in.
    last_busy: Seconds,
}

#[derive(Default)]
pub struct Ledger {
    members: BTreeMap<PodId, Member>,
    is_listed: bool,
    /// Every pod that a workload had before the first of them was evicted.
    originals: HashSet<PodId>,
    evicted: HashSet<PodId>,
    debts: BTreeMap<String, Debt>,
    /// Replacements that have failed in their turn, with the cause and the remedy.
    failed: HashMap<PodId, (String, &'static str)>,
}

#[derive(Default)]
pub struct Progress {
    evicted: usize,
    ready: usize,
    starting: usize,
    held: usize,
    unscheduled: usize,
    uncreated: usize,
    restarts: i32,
    /// A sentence for each replacement that has failed or never came.
    pub troubles: Vec<String>,
}

impl Progress {
    pub fn is_over(&self) -> bool {
        self.starting + self.held + self.unscheduled + self.uncreated == 0
    }
}

impl fmt::Display for Progress {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{} of {} Ready", self.ready, count(self.evicted, "replacement"))?;
        let others = [
            (self.starting, "starting"),
            (self.held, "held"),
            (self.unscheduled, "with no node"),
            (self.uncreated, "not created yet"),
        ];
        others
            .iter()
            .filter(|(pods, _)| *pods > 0)
            .try_for_each(|(pods, state)| write!(formatter, ", {pods} {state}"))?;
        write!(formatter, ", {}", count(self.restarts as usize, "restart"))
    }
}

impl Ledger {
    pub fn note(&mut self, event: &Event<Pod>) {
        match event {
            Event::Init => (self.members, self.is_listed) = (BTreeMap::new(), false),
            Event::InitApply(pod) | Event::Apply(pod) => {
                let member = Member::of(pod);
                if !self.debts.contains_key(&member.workload) {
                    self.originals.insert(pod::id(pod));
                }
                self.members.insert(pod::id(pod), member);
            }
            Event::Delete(pod) => drop(self.members.remove(&pod::id(pod))),
            Event::InitDone => self.is_listed = true,
        }
    }

    pub fn is_listed(&self) -> bool {
        self.is_listed
    }

    /// That of a StatefulSet's pod.
    pub fn revision(&self, pod: &PodId) -> Option<&str> {
        self.members.get(pod)?.revision.as_deref()
    }

    pub fn owner(&self, pod: &PodId) -> Option<&OwnerReference> {
        self.members.get(pod)?.owner.as_ref()
    }

    pub fn is_original(&self, pod: &PodId) -> bool {
        self.originals.contains(pod)
    }

    pub fn is_replacement(&self, pod: &PodId) -> bool {
        self.members.contains_key(pod) && !self.is_original(pod)
    }

    pub fn is_evicted(&self, pod: &PodId) -> bool {
        self.evicted.contains(pod)
    }

    /// Whether the pod of this name, in the namespace of `neighbour`, is.
    pub fn is_ready(&self, neighbour: &PodId, name: &str) -> bool {
        let first = PodId { namespace: neighbour.namespace.clone(), name: name.into(), uid: "".into() };
        let mut namesakes = self
            .members
            .range(&first..)
            .take_while(|(id, _)| (&id.namespace, &id.name) == (&first.namespace, &first.name));
        namesakes.any(|(_, member)| member.is_ready && !member.is_deleted)
    }

    pub fn evicted(&mut self, pod: &PodId, now: Seconds) {
        let Some(member) = self.members.get(pod) else { return };
        let debt = self.debts.entry(member.workload.clone()).or_default();
        debt.owners.extend(member.owner.as_ref().map(|owner| owner.name.clone()));
        (debt.evicted, debt.last_busy) = (debt.evicted + 1, now);
        self.evicted.insert(pod.clone());
    }

    /// One that was crowded once may well start at its next try.
    pub fn judge_replacement(&mut self, case: &Case) {
        let may_recover = match case.finding {
            Finding::Interrupted => true,
            Finding::Crowded | Finding::Doomed => case.container.restarts < 2,
            _ => false,
        };
        if !may_recover {
            self.failed.insert(case.pod.id.clone(), (words::finding(case), words::remedy(case)));
        }
    }

    pub fn progress(&mut self, now: Seconds) -> Progress {
        let mut by_workload = HashMap::<&str, Vec<_>>::new();
        for (id, member) in self.members.iter().filter(|(_, member)| self.debts.contains_key(&member.workload)) {
            by_workload.entry(&member.workload).or_default().push((id, member));
        }
        let mut progress = Progress::default();
        for (workload, debt) in &mut self.debts {
            let members = by_workload.remove(workload.as_str()).unwrap_or_default();
            if members.iter().any(|(id, _)| self.evicted.contains(*id)) {
                debt.last_busy = now;
            }
            let is_overdue = now - debt.last_busy >= REPLACED_WITHIN;
            // In a rolling update, a new pod may be created before the old one is evicted. It counts as the
            // replacement.
            let stands_in =
                |own: &Member| is_overdue && own.owner.as_ref().is_some_and(|own| !debt.owners.contains(&own.name));
            let new =
                members.iter().filter(|(id, own)| (!self.originals.contains(*id) || stands_in(own)) && !own.is_deleted);
            let mut new: Vec<_> = new.collect();
            new.sort_by_key(|(id, member)| (self.originals.contains(*id), !member.is_ready));
            new.truncate(debt.evicted);
            for &&(id, member) in &new {
                progress.restarts += member.restarts;
                match self.failed.get(id) {
                    _ if member.is_ready => progress.ready += 1,
                    Some((cause, remedy)) => {
                        let words = format!("The replacement {} failed too, because {cause}. {remedy}", full_name(id));
                        progress.troubles.push(printable(&words));
                    }
                    None if !member.has_node => progress.unscheduled += 1,
                    None if member.is_held => progress.held += 1,
                    None => progress.starting += 1,
                }
            }
            match debt.evicted - new.len() {
                0 => {}
                missing if !is_overdue => progress.uncreated += missing,
                // Old and new pods of a rolling update were both evicted, and its surge is not made again.
                _ if debt.owners.len() > 1 && !new.is_empty() => debt.evicted = new.len(),
                missing => progress.troubles.push(format!(
                    "{workload} has not replaced {}. If it was not scaled down, its Events tell why.",
                    count(missing, "pod")
                )),
            }
            progress.evicted += debt.evicted;
        }
        progress
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn pod(name: &str, hash: &str, ready: &str) -> Pod {
        let owner = json!({"kind": "ReplicaSet", "name": format!("web-{hash}"), "controller": true});
        let labels = json!({"pod-template-hash": hash});
        let metadata = json!({"namespace": "shop", "name": name, "ownerReferences": [owner], "labels": labels});
        let status = json!({"conditions": [{"type": "Ready", "status": ready}]});
        serde_json::from_value(json!({"metadata": metadata, "spec": {"nodeName": "a"}, "status": status})).unwrap()
    }

    fn after_an_eviction() -> Ledger {
        let (mut ledger, caught) = (Ledger::default(), pod("caught", "old", "False"));
        [pod("serving", "old", "True"), caught.clone()].into_iter().for_each(|own| ledger.note(&Event::Apply(own)));
        ledger.evicted(&pod::id(&caught), 0);
        ledger.note(&Event::Delete(caught));
        ledger
    }

    #[test]
    fn a_new_pod_of_any_version_is_the_replacement_and_one_that_was_there_is_not() {
        let mut ledger = after_an_eviction();
        assert_eq!(ledger.progress(1).to_string(), "0 of 1 replacement Ready, 1 not created yet, 0 restarts");
        ledger.note(&Event::Apply(pod("new", "newer", "False")));
        assert!(!ledger.progress(600).is_over());
        ledger.note(&Event::Init);
        [pod("serving", "old", "True"), pod("new", "newer", "True")]
            .map(Event::InitApply)
            .iter()
            .for_each(|own| ledger.note(own));
        assert_eq!(ledger.progress(601).to_string(), "1 of 1 replacement Ready, 0 restarts");
    }

    #[test]
    fn the_surge_of_a_rolling_update_stands_in_for_a_replacement_that_never_comes() {
        let (mut ledger, caught) = (Ledger::default(), pod("caught", "old", "False"));
        [pod("surge", "newer", "True"), caught.clone()].into_iter().for_each(|own| ledger.note(&Event::Apply(own)));
        ledger.evicted(&pod::id(&caught), 0);
        ledger.note(&Event::Delete(caught));
        assert!(!ledger.progress(1).is_over());
        assert_eq!(ledger.progress(REPLACED_WITHIN).to_string(), "1 of 1 replacement Ready, 0 restarts");
    }

    #[test]
    fn an_evicted_surge_is_owed_no_replacement() {
        let (mut ledger, caught) = (Ledger::default(), [pod("caught", "old", "False"), pod("surge", "newer", "False")]);
        caught.iter().for_each(|own| ledger.note(&Event::Apply(own.clone())));
        for own in caught {
            ledger.evicted(&pod::id(&own), 0);
            ledger.note(&Event::Delete(own));
        }
        ledger.note(&Event::Apply(pod("new", "newer", "True")));
        let progress = ledger.progress(REPLACED_WITHIN);
        assert!(progress.is_over() && progress.troubles.is_empty(), "{:?}", progress.troubles);
    }

    #[test]
    fn an_owner_that_makes_no_replacement_is_named_and_not_waited_for() {
        let progress = after_an_eviction().progress(REPLACED_WITHIN);
        assert!(progress.is_over() && progress.troubles[0].starts_with("Deployment shop/web has not replaced 1 pod"));
    }
}
