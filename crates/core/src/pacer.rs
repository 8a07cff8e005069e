//! The cluster as the controller sees it: events in, tickets and notices out.
//!
//! All of its state can be rebuilt from the cluster, and it decides nothing until it has been.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use crate::cost::Profiles;
use crate::node::{Node, Settings};
use crate::{Millis, Pod, PodId, Reason, Ticket};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Action {
    /// Replaces any earlier write for the pod. If it can't be done, call [`Pacer::write_failed`].
    Write {
        pod: PodId,
        ticket: Ticket,
    },
    Notify {
        pod: PodId,
        notice: Notice,
    },
}

/// Something to tell the pod's owner.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Notice {
    Held {
        reason: Reason,
        ahead: u32,
        starting: u32,
        expected: Millis,
    },
    /// A pod with no waiter began when one with a waiter would have been held.
    WouldHold {
        reason: Reason,
        starting: u32,
    },
    /// A container was restarted after a start in which it had to share the CPU.
    RestartedAfterCrowding {
        restarts: u32,
    },
}

#[derive(Debug)]
pub struct Pacer {
    settings: Settings,
    nodes: BTreeMap<Arc<str>, Node>,
    node_of: BTreeMap<PodId, Arc<str>>,
    profiles: Profiles,
    /// While pods are being listed: those that we knew and that the list has not shown yet.
    unlisted: Option<BTreeSet<PodId>>,
    /// The newest revision seen. An event below it is late.
    revision: u64,
    wakeups: Wakeups,
}

impl Pacer {
    pub fn new(max_wait: Millis) -> Self {
        Self {
            settings: Settings { max_wait, paused: false },
            nodes: BTreeMap::new(),
            node_of: BTreeMap::new(),
            profiles: Profiles::default(),
            unlisted: Some(BTreeSet::new()),
            revision: 0,
            wakeups: Wakeups::default(),
        }
    }

    /// Every pod is about to be shown again. Nothing is decided until [`Pacer::end_list`].
    pub fn begin_list(&mut self) {
        self.unlisted = Some(self.node_of.keys().cloned().collect());
        self.revision = 0;
    }

    pub fn end_list(&mut self, now: Millis) {
        for id in self.unlisted.take().unwrap_or_default() {
            self.remove_pod(now, &id);
        }
    }

    pub fn is_synced(&self) -> bool {
        self.unlisted.is_none()
    }

    pub fn knows(&self, pod: &PodId) -> bool {
        self.node_of.contains_key(pod)
    }

    /// Whether nothing at all is remembered, as it should be once every pod and node is gone.
    pub fn is_empty(&self) -> bool {
        self.nodes.is_empty() && self.node_of.is_empty() && self.profiles.is_empty() && self.wakeups.due.is_empty()
    }

    fn is_late(&mut self, revision: Option<u64>) -> bool {
        let Some(revision) = revision else { return false };
        self.revision = self.revision.max(revision);
        self.is_synced() && revision < self.revision
    }

    /// `revision` orders the events of the pod watch, where the cluster gives one.
    pub fn pod_changed(&mut self, now: Millis, revision: Option<u64>, pod: Pod) -> Option<Notice> {
        if self.is_late(revision) {
            return None;
        }
        if let Some(unlisted) = &mut self.unlisted {
            unlisted.remove(&pod.id);
        }
        let live = self.is_synced();
        self.node_of.insert(pod.id.clone(), pod.node.clone());
        self.wakeups.set(&pod.node, Some(now));
        self.nodes.entry(pod.node.clone()).or_default().observe(now, pod, live, &mut self.profiles)
    }

    /// The pod is deleted or has finished.
    pub fn pod_gone(&mut self, now: Millis, revision: Option<u64>, id: &PodId) {
        if !self.is_late(revision) {
            self.remove_pod(now, id);
        }
    }

    fn remove_pod(&mut self, now: Millis, id: &PodId) {
        if let Some(name) = self.node_of.remove(id) {
            self.change_node(now, &name, |node, profiles| node.remove(now, id, profiles));
        }
    }

    /// `millicores` is what the node's pods can use.
    pub fn node_changed(&mut self, now: Millis, name: &str, millicores: u64, is_ready: bool) {
        self.change_node(now, &name.into(), |node, _| (node.millicores, node.is_ready) = (Some(millicores), is_ready));
    }

    pub fn node_gone(&mut self, now: Millis, name: &str) {
        self.change_node(now, &name.into(), |node, _| (node.millicores, node.is_ready) = (None, true));
    }

    fn change_node(&mut self, now: Millis, name: &Arc<str>, change: impl FnOnce(&mut Node, &mut Profiles)) {
        let node = self.nodes.entry(name.clone()).or_default();
        change(node, &mut self.profiles);
        let is_unused = node.is_unused();
        self.wakeups.set(name, (!is_unused).then_some(now));
        if is_unused {
            self.nodes.remove(name);
        }
    }

    /// While paused, every pod is released as it comes.
    pub fn set_paused(&mut self, now: Millis, paused: bool) {
        if std::mem::replace(&mut self.settings.paused, paused) != paused {
            self.nodes.keys().for_each(|name| self.wakeups.set(name, Some(now)));
        }
    }

    /// The pod's last ticket was not written, or may not have been. It gets no other for `pause`, doubled for each
    /// failure in a row before this one. A `pause` of 0 says that the write was never tried.
    ///
    /// Returns whether this is the first failure in a row.
    pub fn write_failed(&mut self, now: Millis, id: &PodId, pause: Millis) -> bool {
        let mut is_first = false;
        if let Some(name) = self.node_of.get(id).cloned() {
            self.change_node(now, &name, |node, _| is_first = node.take_back(now, id, pause));
        }
        is_first
    }

    /// When [`Pacer::decide`] next has something to do.
    pub fn next_wakeup(&self) -> Option<Millis> {
        self.wakeups.order.first().map(|&(at, _)| at).filter(|_| self.is_synced())
    }

    /// Only the leader calls this. The others keep watching, and so know the costs when they take over.
    pub fn decide(&mut self, now: Millis) -> Vec<Action> {
        let mut actions = Vec::new();
        while let Some(name) = self.wakeups.first_due(now).filter(|_| self.is_synced()) {
            let node = self.nodes.get_mut(&name);
            let next = node.and_then(|node| node.decide(now, self.settings, &mut self.profiles, &mut actions));
            self.wakeups.set(&name, next);
        }
        actions
    }
}

/// When each node is next to be looked at.
#[derive(Debug, Default)]
struct Wakeups {
    due: BTreeMap<Arc<str>, Millis>,
    order: BTreeSet<(Millis, Arc<str>)>,
}

impl Wakeups {
    fn set(&mut self, node: &Arc<str>, at: Option<Millis>) {
        if let Some(old) = self.due.remove(node) {
            self.order.remove(&(old, node.clone()));
        }
        if let Some(at) = at {
            self.due.insert(node.clone(), at);
            self.order.insert((at, node.clone()));
        }
    }

    fn first_due(&self, now: Millis) -> Option<Arc<str>> {
        self.order.first().filter(|&&(at, _)| at <= now).map(|(_, node)| node.clone())
    }
}
