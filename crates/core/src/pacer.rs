//! News in, tickets and notices out. This is bookkeeping around `admit` and `policy`, which take the decisions.
//!
//! All of its state can be rebuilt from the cluster, and it decides nothing before the first full list.

pub mod cluster;
mod entry;
mod foresight;
mod line;
mod node;
mod outbox;
pub mod outlook;
mod readings;
mod replicas;
mod rest;
mod round;
mod steps;
mod tickets;
mod usage;
mod wakeups;

use std::collections::{BTreeMap, BTreeSet};
use std::num::NonZeroU32;
use std::sync::Arc;

use crate::protocol::delivery::Delivery;
use crate::rebalance::Backlog;
use crate::{Avoid, Learned, Millis, Notice, Order, Pod, PodId, QueuedPod, Reason, Ticket, rescue};
use cluster::{Cluster, News};
use outbox::Outbox;
use outlook::{NodeOutlook, PolicyOutlook, Tally};
use tickets::Office;

/// Margin: a small part of what an API server takes.
pub const DEFAULT_WRITES_PER_SECOND: NonZeroU32 = NonZeroU32::new(200).unwrap();

/// The pod gets no other until [`Pacer::write_done`] or [`Pacer::write_failed`] is called.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Write {
    pub pod: PodId,
    pub ticket: Ticket,
    pub lifts_gate: bool,
}

#[derive(Debug)]
pub struct Pacer {
    cluster: Cluster,
    outbox: Outbox,
}

impl Default for Pacer {
    fn default() -> Self {
        Self::new(None, DEFAULT_WRITES_PER_SECOND)
    }
}

impl Pacer {
    /// With no `max_wait`, a hold may last for as long as its queue moves.
    pub fn new(max_wait: Option<Millis>, writes_per_second: NonZeroU32) -> Self {
        let mut cluster = Cluster::default();
        cluster.settings.max_wait = max_wait;
        Self { cluster, outbox: Outbox::new(writes_per_second) }
    }

    /// One that learns no order, and keeps to none that is stored.
    pub fn without_learned_order(mut self) -> Self {
        self.cluster.rules.needs.is_off = true;
        self
    }

    /// Returns what the owner of a pod that has changed should be told.
    pub fn hear(&mut self, now: Millis, news: News) -> Option<Notice> {
        let notice = self.cluster.hear(now, news);
        self.outbox.waiting = self.cluster.waiting;
        notice
    }

    pub fn is_synced(&self) -> bool {
        self.cluster.is_synced
    }

    pub fn knows(&self, pod: &PodId) -> bool {
        self.cluster.node_of(pod).is_some()
    }

    /// Whether nothing at all is remembered, as it should be once every pod and node is gone.
    pub fn is_empty(&self) -> bool {
        self.cluster.is_empty()
    }

    /// When [`Pacer::decide`] next has something to do.
    pub fn next_wakeup(&self) -> Option<Millis> {
        let Cluster { wakeups, gates, is_synced, .. } = &self.cluster;
        wakeups.next().map(|&(at, _)| at).into_iter().chain(gates.due()).min().filter(|_| *is_synced)
    }

    /// Runs the round of the node that has been due longest, or else of the gates. `None` if nothing is due.
    ///
    /// Only the leader calls this. The others keep listening, and so know the costs when they take over.
    pub fn decide(&mut self, now: Millis) -> Option<Vec<(PodId, Notice)>> {
        self.next_wakeup().filter(|&at| at <= now)?;
        let (Cluster { settings, nodes, gates, profiles, rules, wakeups, .. }, mut notices) =
            (&mut self.cluster, vec![]);
        if let Some((_, name)) = wakeups.next().filter(|&&(at, _)| at <= now).cloned() {
            let next = nodes.get_mut(&name).and_then(|node| {
                node.advance(now, profiles);
                round::run(
                    node,
                    profiles,
                    rules,
                    &mut Office { now, settings: *settings, outbox: &mut self.outbox },
                    &mut notices,
                )
            });
            wakeups.set(&name, next);
        } else {
            gates
                .decide(now, *settings, profiles, rules, &mut notices)
                .iter()
                .for_each(|(pod, lifts_gate)| self.outbox.post(pod, (!lifts_gate).then_some(Millis::MAX)));
        }
        Some(notices)
    }

    fn delivery(&mut self, pod: &PodId) -> Option<&mut Delivery> {
        match self.knows(pod) {
            true => self.cluster.entry_mut(pod).map(|entry| &mut entry.delivery),
            false => self.cluster.gates.delivery(pod),
        }
    }

    /// The write to begin now, if the rate allows one.
    pub fn next_write(&mut self, now: Millis) -> Option<Write> {
        while self.outbox.next_slot()? <= now {
            let (pod, longer) = (self.outbox.pop(now)?, self.outbox.lengthen(0));
            let is_gated = !self.knows(&pod);
            let Some(ticket) = self.delivery(&pod).and_then(|delivery| delivery.send(now)) else { continue };
            if ticket.order != Order::Go && ticket.reason != Some(Reason::Started) {
                *ticket = ticket.clone().lengthened_by(longer);
            }
            let ticket = ticket.clone();
            self.outbox.count_write(now);
            return Some(Write { lifts_gate: is_gated && ticket.order == Order::Go, pod, ticket });
        }
        None
    }

    /// When [`Pacer::next_write`] may next have something to give. It may be in the past.
    pub fn next_write_at(&self) -> Option<Millis> {
        self.outbox.next_slot()
    }

    /// Whether a release is waiting to be written. Less urgent writes give way while one is.
    pub fn has_unsent_releases(&self) -> bool {
        self.outbox.has_releases()
    }

    /// How much longer a new pod's first hold should be, since so many pods may need a write. Every replica can answer.
    pub fn write_backlog(&self) -> Millis {
        self.outbox.lengthen(0)
    }

    pub fn write_done(&mut self, pod: &PodId) {
        if self.delivery(pod).is_some_and(Delivery::written) {
            self.outbox.post(pod, None);
        }
    }

    /// The pod's ticket was not written, or may not have been. It gets no other for `pause`, doubled for each failure
    /// in a row before this one. Returns whether this is the first.
    pub fn write_failed(&mut self, now: Millis, pod: &PodId, pause: Millis) -> bool {
        let is_first = self.delivery(pod).is_some_and(|delivery| delivery.failed(now, pause));
        self.write_done(pod);
        self.look_again(now, pod);
        is_first
    }

    /// Gives up the tickets that are not on their way yet, for a driver that can't write for now. By the time that it
    /// can they would be stale, and would arrive together.
    pub fn abandon_writes(&mut self, now: Millis) {
        while let Some(pod) = self.outbox.pop(now) {
            self.delivery(&pod).into_iter().for_each(Delivery::abandon);
            self.look_again(now, &pod);
        }
    }

    fn look_again(&mut self, now: Millis, pod: &PodId) {
        match self.cluster.node_of(pod).cloned() {
            Some(name) => self.cluster.change(now, &name, |_, _| {}),
            None => self.cluster.gates.wake(now),
        }
    }

    /// The profiles that have changed since they were stored, each with its owner and the time of the change. Call it
    /// now and then even if they can't be stored, since it also forgets those that never were.
    pub fn unstored_profiles(&mut self, now: Millis) -> Vec<(u64, Millis, Learned)> {
        self.cluster.profiles.unstored(now)
    }

    /// The pods whose tails are being learned with no counters, and which want [`News::PodMeasured`].
    pub fn warming(&self, now: Millis) -> Vec<PodId> {
        let has_counters =
            |pod| self.cluster.node_of(pod).is_some_and(|own| self.cluster.nodes[own].seen.has_counters(now));
        self.cluster.profiles.watched(now).filter(|pod| !has_counters(pod)).cloned().collect()
    }

    /// The nodes whose kubelets should be read: those where a pod is held, starts or warms up.
    pub fn kubelets_to_read(&self, now: Millis) -> Vec<Arc<str>> {
        let Cluster { nodes, wakeups, profiles, .. } = &self.cluster;
        let active =
            wakeups.nodes().filter(|&name| nodes.get(name).is_some_and(|own| readings::wants_counters(own, now)));
        let warming = profiles.watched(now).filter_map(|pod| self.cluster.node_of(pod));
        active.chain(warming).cloned().collect::<BTreeSet<_>>().into_iter().collect()
    }

    /// For a pod that is being created, and may land on any of the nodes of these `names`.
    pub fn steer(
        &mut self,
        now: Millis,
        pod: &Pod,
        names: impl IntoIterator<Item = Arc<str>>,
        is_dry_run: bool,
    ) -> Avoid {
        let Cluster { nodes, profiles, steering, .. } = &mut self.cluster;
        let crowding = |name: Arc<str>| outlook::crowding(nodes.get_mut(&name)?, now, profiles).map(|own| (name, own));
        let crowding = names.into_iter().filter_map(crowding).collect();
        steering.steer(now, pod, crowding, is_dry_run, profiles.work(pod))
    }

    /// For a [`crate::rebalance::Rebalancer`]. It is empty while no pod is held.
    pub fn backlogs(&mut self, now: Millis) -> Vec<Backlog> {
        let is_held = |name| self.cluster.nodes.get(name).is_some_and(|node| node.count(entry::Entry::is_held) > 0);
        if !self.is_synced() || self.cluster.settings.paused || !self.cluster.wakeups.nodes().any(is_held) {
            return Vec::new();
        }
        let pending = self.cluster.unscheduled().filter(|pod| !pod.is_deleted).filter_map(|pod| pod.owner).collect();
        let Cluster { nodes, profiles, .. } = &mut self.cluster;
        let mut all: Vec<_> =
            nodes.values_mut().filter_map(|node| outlook::backlog(node, now, profiles, &pending)).collect();
        all.sort_by(|a, b| a.node.cmp(&b.node));
        all
    }

    /// How each node stands, with nothing decided.
    pub fn outlook(&mut self, now: Millis) -> Vec<NodeOutlook> {
        let Cluster { nodes, gates, profiles, rules, .. } = &mut self.cluster;
        gates.report_usage(now, rules);
        let mut nodes: Vec<_> = nodes.values_mut().map(|node| outlook::of(node, now, profiles, rules)).collect();
        nodes.sort_by(|a, b| a.name.cmp(&b.name));
        nodes
    }

    /// The pods behind our scheduling gate, in order. Call [`Pacer::outlook`] first on a pacer that only looks on.
    pub fn gated(&self, now: Millis) -> Vec<QueuedPod> {
        self.cluster.gates.outlook(now, &self.cluster.profiles, &self.cluster.rules)
    }

    pub fn policy_outlooks(&self, now: Millis) -> BTreeMap<Arc<str>, PolicyOutlook> {
        let outlooks = self.cluster.rules.ledgers.iter().map(|(name, ledger)| {
            let (total, departed) = (ledger.total(), ledger.departed(now).cloned().collect());
            (
                name.clone(),
                PolicyOutlook { held: total.held, starting: total.starting, departed, matched: ledger.matched.clone() },
            )
        });
        outlooks.collect()
    }

    pub fn tally(&self, now: Millis) -> Tally {
        let (Cluster { nodes, wakeups, gates, .. }, mut tally) = (&self.cluster, Tally::default());
        for entry in wakeups.nodes().filter_map(|name| nodes.get(name)).flat_map(|node| &node.entries) {
            tally.starting += u32::from(entry.is_starting());
            if entry.is_queued() && entry.is_held() {
                *tally.held.entry(entry.notes.held_for.unwrap_or(Reason::New)).or_default() += 1;
                tally.longest_hold = tally.longest_hold.max(now.saturating_sub(entry.notes.joined_queue));
            }
        }
        Tally { gated: gates.waits(now).count() as u32, oldest_gate: gates.waits(now).max().unwrap_or(0), ..tally }
    }

    /// Fills in the node's size and its pods' costs. `None` for a node that is not Ready, whose pods' statuses are stale.
    pub fn for_rescue(&self, name: &str, mut seen: rescue::Node) -> Option<rescue::Node> {
        let (node, profiles) = (self.cluster.nodes.get(name).filter(|node| !node.is_down)?, &self.cluster.profiles);
        for pod in &mut seen.pods {
            let Ok(own) = node.find(&pod.id).map(|index| &node.entries[index].pod) else { continue };
            pod.cost = Some(profiles.cost(own));
            // A pod with no probe of its start is Ready even while it is failing.
            pod.has_ready_replica = own.patience.ready_signal.is_some() && profiles.is_serving(own);
        }
        Some(rescue::Node { cores: node.millicores.map(|_| node.allocatable_cores()), ..seen })
    }
}
