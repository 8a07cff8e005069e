//! What one policy's pods are using of its limits, on each node and in all.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use crate::{Limits, Millis, Policy, Requests};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Level {
    Node,
    Cluster,
}

impl Level {
    pub fn limits(self, policy: &Policy) -> Limits {
        match self {
            Self::Node => policy.per_node,
            Self::Cluster => policy.cluster,
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Usage {
    pub held: u32,
    /// The pods that have been released and are not Ready yet.
    pub starting: u32,
    /// How many of those have no running app yet. Each could begin at any moment.
    pub unseen: u32,
    /// Wide enough for any sum, so that totals can be kept by difference.
    pub millicores: u128,
    pub bytes: u128,
    /// The latest that recent starts can have begun, in order.
    pub starts: Vec<Millis>,
}

impl Usage {
    pub fn add_start(&mut self, requests: Requests, is_unseen: bool) {
        self.starting += 1;
        self.unseen += u32::from(is_unseen);
        self.millicores += u128::from(requests.millicores);
        self.bytes += u128::from(requests.bytes);
    }
}

/// A pod's place in the line for a cluster-wide limit. Without it, the node that is looked at first would always win.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Bid {
    pub priority: Reverse<i32>,
    pub due: Millis,
    pub node: Arc<str>,
    pub place: usize,
    pub requests: Requests,
}

/// A start that a rate still counts, though its pod is gone. A list of pods would not show it to a new controller.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DepartedStart {
    pub uid: Arc<str>,
    pub node: Arc<str>,
    pub began: Millis,
}

#[derive(Debug, Default)]
pub(crate) struct Ledger {
    pub policy: Arc<Policy>,
    /// See [`Policy::matched_by`]. It holds every match since the policy was last set.
    pub matched: BTreeSet<Option<usize>>,
    total: Usage,
    nodes: BTreeMap<Arc<str>, Usage>,
    departed: BTreeMap<Arc<str>, DepartedStart>,
    bids: BTreeSet<Bid>,
    bids_by_node: BTreeMap<Arc<str>, Vec<Bid>>,
}

/// For how long a start counts towards any of the policy's rates.
pub(crate) fn window(policy: &Policy) -> Millis {
    [policy.per_node.rate, policy.cluster.rate].into_iter().flatten().map(|rate| rate.per).max().unwrap_or(0)
}

impl Ledger {
    pub fn total(&self) -> &Usage {
        &self.total
    }

    pub fn held_on(&self, node: &str) -> u32 {
        self.nodes.get(node).map_or(0, |usage| usage.held)
    }

    /// With the starts that began after `since`.
    pub fn usage(&self, level: Level, node: &str, since: Millis) -> Usage {
        let mut usage = match level {
            Level::Node => self.nodes.get(node).cloned().unwrap_or_default(),
            Level::Cluster => self.total.clone(),
        };
        let departed = self.departed.values().filter(|start| level == Level::Cluster || *start.node == *node);
        usage.starts.extend(departed.map(|start| start.began));
        usage.starts.retain(|&began| began > since);
        usage.starts.sort();
        usage
    }

    pub fn set_usage(&mut self, node: &Arc<str>, new: Usage) {
        let (old, total) = (self.nodes.remove(node).unwrap_or_default(), &mut self.total);
        total.held = total.held - old.held + new.held;
        total.starting = total.starting - old.starting + new.starting;
        total.unseen = total.unseen - old.unseen + new.unseen;
        total.millicores = total.millicores - old.millicores + new.millicores;
        total.bytes = total.bytes - old.bytes + new.bytes;
        if old.starts != new.starts {
            for began in &old.starts {
                total.starts.remove(total.starts.partition_point(|other| other < began));
            }
            for &began in &new.starts {
                total.starts.insert(total.starts.partition_point(|&other| other < began), began);
            }
        }
        if new != Usage::default() {
            self.nodes.insert(node.clone(), new);
        }
    }

    pub fn depart(&mut self, now: Millis, start: DepartedStart) {
        let window = window(&self.policy);
        if start.began + window > now {
            self.departed.retain(|_, start| start.began + window > now);
            self.departed.entry(start.uid.clone()).or_insert(start);
        }
    }

    pub fn departed(&self, now: Millis) -> impl Iterator<Item = &DepartedStart> {
        self.departed.values().filter(move |start| start.began + window(&self.policy) > now)
    }

    pub fn set_bids(&mut self, node: &Arc<str>, bids: Vec<Bid>) {
        for old in self.bids_by_node.remove(node).unwrap_or_default() {
            self.bids.remove(&old);
        }
        if !bids.is_empty() {
            self.bids.extend(bids.iter().cloned());
            self.bids_by_node.insert(node.clone(), bids);
        }
    }

    pub fn better_bids_elsewhere<'a>(&'a self, bid: &'a Bid) -> impl Iterator<Item = &'a Bid> {
        self.bids.range(..bid).filter(|other| other.node != bid.node)
    }
}
