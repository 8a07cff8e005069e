//! What the pacer knows of the cluster, and the news that changes it.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::entry::Entry;
use super::node::Node;
use super::replicas::{Enrolment, Replicas};
use super::wakeups::Wakeups;
use super::{line, readings, usage};
use crate::estimate::profiles::Profiles;
use crate::pod::fingerprint;
use crate::policy::gates::Gates;
use crate::policy::hold::Settings;
use crate::policy::rules::{Bids, Rules};
use crate::policy::steer::Steering;
use crate::{DepartedStart, Job, Labels, Learned, Millis, Notice, Pod, PodCounters, PodId, Policy, Reading, Stage};

pub enum News {
    /// Every pod is about to be shown again. Nothing is decided until the list ends.
    BeginList,
    EndList,
    /// Both with the revision that orders the events of the pod watch, where the cluster gives one.
    Pod(Option<u64>, Box<Pod>),
    PodGone(Option<u64>, PodId),
    /// `millicores` is what its pods are given, and `cpus` what the machine has.
    Node {
        name: String,
        millicores: u64,
        cpus: u64,
        is_ready: bool,
    },
    NodeGone(String),
    /// While paused, every pod is released as it comes.
    Paused(bool),
    Namespace(String, Option<Labels>),
    /// With the starts of deleted pods that an earlier controller has saved.
    Policy(Arc<Policy>, Vec<DepartedStart>),
    PolicyGone(String),
    /// A Job that no CronJob has made, by its namespace and name.
    Job(PodId, Option<Job>),
    /// What the cluster has stored for a [`Pod::owner`].
    Profile(u64, Option<Learned>),
    /// The scale-down window of a [`Pod::owner`]'s autoscaler, while that wants more than its minimum.
    Autoscaler(u64, Option<Millis>),
    /// It may leave out the pods whose counters have not changed.
    KubeletRead(Arc<str>, Vec<PodCounters>),
    PodMeasured(PodId, Reading),
    /// The reading leaves out what the system uses of its own reserve.
    NodeMeasured(String, Reading),
}

#[derive(Debug, Default)]
pub(super) struct Cluster {
    pub settings: Settings,
    pub nodes: HashMap<Arc<str>, Node>,
    /// Keyed by a hash of the pod's id, which is a sixth of its size.
    node_of: FxHashMap<u64, Arc<str>>,
    replicas: Replicas,
    /// Pods with no node yet, each with whether a new list has yet to show it. Another may have to wait for one.
    unscheduled: BTreeMap<PodId, Box<(Pod, Enrolment, bool)>>,
    pub gates: Gates,
    pub steering: Steering,
    pub profiles: Profiles,
    pub rules: Rules,
    pub is_synced: bool,
    /// The newest revision seen. An event that is no newer is late or repeated.
    revision: u64,
    pub wakeups: Wakeups,
    /// The pods whose waiters have yet to exit.
    pub waiting: usize,
}

impl Cluster {
    pub fn is_empty(&self) -> bool {
        let has_no_pods = self.node_of.is_empty() && self.unscheduled.is_empty() && self.replicas.is_empty();
        let has_no_rules = self.rules.dependencies.is_empty() && self.rules.needs.is_empty() && self.gates.is_empty();
        has_no_pods
            && has_no_rules
            && self.nodes.is_empty()
            && self.profiles.is_empty()
            && self.wakeups.next().is_none()
    }

    pub fn node_of(&self, pod: &PodId) -> Option<&Arc<str>> {
        self.node_of.get(&fingerprint(pod))
    }

    pub fn unscheduled(&self) -> impl Iterator<Item = &Pod> {
        self.unscheduled.values().map(|kept| &kept.0)
    }

    pub fn entry_mut(&mut self, pod: &PodId) -> Option<&mut Entry> {
        let node = self.nodes.get_mut(self.node_of.get(&fingerprint(pod))?)?;
        node.find(pod).ok().map(|index| &mut *node.entries[index])
    }

    pub fn hear(&mut self, now: Millis, news: News) -> Option<Notice> {
        if let News::Pod(Some(revision), _) | News::PodGone(Some(revision), _) = news {
            // A deletion may carry the revision of the pod's last change, and does no harm if it is repeated.
            let is_news = revision > self.revision || (revision == self.revision && matches!(news, News::PodGone(..)));
            self.revision = self.revision.max(revision);
            (!self.is_synced || is_news).then_some(())?;
        }
        match news {
            News::BeginList => {
                (self.is_synced, self.revision) = (false, 0);
                self.unscheduled.values_mut().for_each(|kept| kept.2 = true);
                self.nodes.values_mut().flat_map(|node| &mut node.entries).for_each(|own| own.notes.is_unlisted = true);
            }
            News::EndList => {
                let entries = self.nodes.values().flat_map(|node| &node.entries).filter(|own| own.notes.is_unlisted);
                let gone = self
                    .unscheduled
                    .values()
                    .filter(|kept| kept.2)
                    .map(|kept| &kept.0)
                    .chain(entries.map(|own| &own.pod));
                gone.map(|pod| pod.id.clone()).collect::<Vec<_>>().iter().for_each(|id| self.remove_pod(now, id));
                self.is_synced = true;
            }
            News::Pod(_, pod) => return self.observe(now, *pod),
            News::PodGone(_, id) => self.remove_pod(now, &id),
            News::Node { name, millicores, cpus, is_ready } => self.change(now, &name.into(), |node, _| {
                (node.millicores, node.capacity, node.is_down) = (Some(millicores), cpus, !is_ready);
            }),
            News::NodeGone(name) => {
                self.change(now, &name.into(), |node, _| (node.millicores, node.is_down) = (None, false))
            }
            News::Paused(paused) if std::mem::replace(&mut self.settings.paused, paused) != paused => {
                self.nodes.keys().for_each(|name| self.wakeups.set(name, Some(now)));
            }
            News::Namespace(name, labels) => {
                if self.rules.set_namespace(&name, labels) && !self.rules.ledgers.is_empty() {
                    self.enrol_again(now, Some(&name));
                }
            }
            News::Policy(policy, departed) => {
                self.rules.set_policy(now, policy, departed);
                self.enrol_again(now, None);
            }
            News::PolicyGone(name) if self.rules.ledgers.remove(&*name).is_some() => self.enrol_again(now, None),
            News::Paused(_) | News::PolicyGone(_) => {}
            News::Job(id, job) => self.rules.set_job(id, job),
            News::Profile(owner, learned) => self.profiles.stored(owner, learned),
            News::Autoscaler(owner, Some(window)) => drop(self.rules.autoscalers.insert(owner, window)),
            News::Autoscaler(owner, None) => drop(self.rules.autoscalers.remove(&owner)),
            News::KubeletRead(name, pods) => {
                self.change(now, &name, |node, profiles| readings::read(node, now, &pods, profiles))
            }
            News::PodMeasured(pod, reading) => self.profiles.measured(now, &pod, reading),
            News::NodeMeasured(name, reading) => {
                // Only a window in which nothing was starting shows the node's other load.
                let node = self.nodes.get_mut(&*name).filter(|node| node.last_start < reading.began())?;
                if node.count(|entry| entry.start().is_some()) == 0 {
                    node.seen.saw_load(reading.ended, reading.millicores as f64 / 1000.0, 0.0);
                    node.crowding = None;
                }
            }
        }
        None
    }

    /// Brings the node up to `now`, changes it, and has it looked at.
    pub fn change<T>(&mut self, now: Millis, name: &Arc<str>, change: impl FnOnce(&mut Node, &mut Profiles) -> T) -> T {
        let node = self.nodes.entry(name.clone()).or_insert_with(|| Node::named(name.clone()));
        node.advance(now, &mut self.profiles);
        self.waiting -= node.count(Entry::is_waiting);
        let result = change(node, &mut self.profiles);
        (self.waiting, node.crowding) = (self.waiting + node.count(Entry::is_waiting), None);
        usage::report(node, now, &mut self.rules);
        let is_unused = node.millicores.is_none() && node.entries.is_empty();
        self.wakeups.set(name, (!is_unused).then_some(now));
        if is_unused {
            self.nodes.remove(name);
            self.rules.set_bids(name, Bids::new());
        }
        result
    }

    fn observe(&mut self, now: Millis, mut pod: Pod) -> Option<Notice> {
        let (live, terms, id) = (self.is_synced, self.rules.enrol(now, &pod), pod.id.clone());
        if let Stage::Finished { age } = pod.stage {
            if let (Some(node), Some(age), None) = (&pod.node, age, self.node_of(&id)) {
                self.rules.depart(now, &id, node, &terms, now.saturating_sub(age));
            }
            self.remove_pod(now, &id);
            return None;
        }
        let enrolment = self.replicas.add(&mut pod, terms);
        let unscheduled = self.unscheduled.remove(&id).map(|kept| kept.0);
        unscheduled.iter().for_each(|before| self.replicas.remove(before));
        let Some(name) = pod.node.clone() else {
            self.rules.needs.observe(now, unscheduled.as_ref(), &pod, live, &mut self.profiles);
            self.gates.observe(now, &pod, enrolment.terms.clone(), live);
            self.unscheduled.insert(id, (pod, enrolment, false).into());
            return None;
        };
        let name = self.nodes.get(&name).map_or(name, |node| node.name.clone());
        if self.node_of.insert(fingerprint(&id), name.clone()).is_none() {
            self.gates.remove(&id);
            self.steering.bound(pod.workload);
        }
        let due = self.wakeups.of(&name);
        let (before, (is_news, notice)) = self.change(now, &name, |node, profiles| {
            let before = node.find(&id).ok().map(|index| node.entries[index].pod.clone());
            let has_run = before.as_ref().is_none_or(|before| matches!(before.stage, Stage::Running { .. }));
            let begins_unpaced =
                live && !has_run && !pod.is_paced() && matches!(pod.stage, Stage::Running { run: 0, .. });
            let (is_news, mut notice) = node.observe(now, pod, enrolment, live, profiles);
            if let Some(Notice::Left(report)) = notice {
                readings::reported(node, now, report);
            } else if let (Ok(index), true) = (node.find(&id), begins_unpaced) {
                notice = line::would_hold(node, now, &node.entries[index]);
            }
            (before, (is_news, notice))
        });
        before.iter().for_each(|before| self.replicas.remove(before));
        if let Some(node) = self.nodes.get(&name)
            && let Ok(index) = node.find(&id)
        {
            let (before, pod) = (before.as_ref().or(unscheduled.as_ref()), &node.entries[index].pod);
            self.rules.needs.observe(now, before, pod, live, &mut self.profiles);
        }
        self.wakeups.set(&name, if is_news { Some(now) } else { due });
        notice
    }

    fn remove_pod(&mut self, now: Millis, id: &PodId) {
        if let Some(kept) = self.unscheduled.remove(id) {
            self.replicas.remove(&kept.0);
            self.rules.needs.remove(now, &kept.0);
        }
        self.gates.remove(id);
        self.rules.dependencies.remove(now, id);
        let Some(name) = self.node_of.remove(&fingerprint(id)) else { return };
        let Some(entry) = self.change(now, &name, |node, _| node.find(id).ok().map(|at| node.entries.remove(at)))
        else {
            return;
        };
        self.profiles.remove_pod(&entry.pod);
        self.profiles.stop_watching(id);
        self.replicas.remove(&entry.pod);
        self.rules.needs.remove(now, &entry.pod);
        usage::last_start(&entry, now).inspect(|&began| self.rules.depart(now, id, &name, entry.terms(), began));
    }

    /// Matches pods again, after a policy or the labels of one namespace have changed.
    fn enrol_again(&mut self, now: Millis, namespace: Option<&str>) {
        self.rules.enrol_jobs_again();
        for (pod, enrolment, _) in self.unscheduled.values_mut().map(Box::as_mut) {
            self.replicas.enrol_again(now, pod, enrolment, &mut self.rules);
            self.gates.observe(now, pod, enrolment.terms.clone(), false);
        }
        for (name, node) in &mut self.nodes {
            let affected =
                node.entries.iter_mut().filter(|own| namespace.is_none_or(|name| name == &*own.pod.id.namespace));
            if affected.map(|own| self.replicas.enrol_again(now, &own.pod, &mut own.enrolment, &mut self.rules)).count()
                > 0
            {
                usage::report(node, now, &mut self.rules);
                self.wakeups.set(name, Some(now));
            }
        }
    }
}
