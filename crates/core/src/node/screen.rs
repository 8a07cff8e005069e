//! Which of a node's queued pods their policies keep back.
//!
//! The queue is walked in order, and each pod is counted against the limits as if it had gone. So those that pass can
//! all go, and a pod that needs much room is not starved by small ones behind it.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

use super::Node;
use super::entry::Entry;
use super::queue::Queued;
use super::traffic::Traffic;
use crate::rules::{Bid, Ledger, Level, Rules, Unmet, Usage};
use crate::{Limits, Millis, PodId, Rate, Reason, Requests, SECOND};

/// No app begins sooner than this after its release is decided.
const SHORTEST_RELEASE: Millis = 300;
/// From a place coming free to the next start in it, for estimates.
const HANDOVER: Millis = 3 * SECOND;
const MOST_BIDS: usize = 4;
/// A pod that is further back than this in the cluster's line just waits.
const MOST_BIDS_AHEAD: usize = 256;

#[derive(Clone, Debug)]
pub(super) struct Barrier {
    pub reason: Reason,
    pub policy: Arc<str>,
    pub awaited: Option<PodId>,
    pub expected: Millis,
    /// How long a rate could keep it, were it the last of all.
    pub rate_needs: Millis,
}

impl Barrier {
    fn new(reason: Reason, policy: &Arc<str>, expected: Millis) -> Self {
        Self { reason, policy: policy.clone(), awaited: None, expected, rate_needs: 0 }
    }
}

pub(super) type Bids = BTreeMap<Arc<str>, Vec<Bid>>;

struct Screen<'a> {
    node: &'a Node,
    now: Millis,
    rules: &'a Rules,
    traffic: &'a Traffic,
    /// The use of each limit, with the pods that were walked past, and the number of those.
    counted: BTreeMap<(Arc<str>, Level), (Usage, u32)>,
    /// The cores that those which passed will want.
    cores_ahead: f64,
    bids: Bids,
}

/// Sets the barriers, moves those pods to the back, and returns their bids for cluster limits.
pub(super) fn apply(node: &Node, now: Millis, rules: &Rules, traffic: &Traffic, queue: &mut [Queued]) -> Bids {
    if rules.ledgers.is_empty() {
        return Bids::new();
    }
    let mut screen =
        Screen { node, now, rules, traffic, counted: BTreeMap::new(), cores_ahead: 0.0, bids: Bids::new() };
    for (place, queued) in queue.iter_mut().enumerate() {
        let entry = &node.entries[queued.index];
        if entry.terms.can_hold() {
            queued.barrier = screen.own_barrier(entry);
            if queued.barrier.is_none() && queued.can_go && !traffic.waits_for_image(entry) {
                queued.barrier = screen.shared_barrier(entry, queued, place);
            }
        }
    }
    queue.sort_by_key(|queued| (!queued.can_go, queued.barrier.is_some()));
    screen.bids
}

impl Screen<'_> {
    /// What holds it whoever else is starting.
    fn own_barrier(&self, entry: &Entry) -> Option<Barrier> {
        let unmet = self.rules.dependencies.unmet(self.now, &entry.pod.id, entry.joined_queue, entry.waits_again());
        let after = unmet.map(|Unmet { policy, pod, grace_left }| Barrier {
            awaited: pod,
            ..Barrier::new(Reason::After, &policy, grace_left)
        });
        after.or_else(|| {
            let policy = entry.terms.longest_spread()?;
            let left = (entry.joined_queue + (policy.spread as f64 * entry.draw()) as Millis).checked_sub(self.now)?;
            Some(Barrier::new(Reason::Spread, &policy.name, left))
        })
    }

    fn shared_barrier(&mut self, entry: &Entry, queued: &Queued, place: usize) -> Option<Barrier> {
        let (rules, requests) = (self.rules, entry.pod.requests);
        let bid = Bid {
            priority: Reverse(entry.pod.priority),
            due: queued.due,
            node: self.node.name.clone(),
            place,
            requests,
        };
        // One with a claim is in the ledgers already.
        let policies = if entry.has_claim(self.now) { &[] } else { entry.terms.policies() };
        let ledgers = policies.iter().filter_map(|policy| rules.ledgers.get(&policy.name));
        let limits = ledgers.flat_map(|ledger| [(ledger, Level::Node), (ledger, Level::Cluster)]);
        let limits = limits.filter(|(ledger, level)| level.limits(&ledger.policy) != Limits::default());
        let verdicts: Vec<_> =
            limits.map(|(ledger, level)| (ledger, level, self.judge(ledger, level, &bid, entry))).collect();

        let headroom = self.headroom(entry);
        let passes = headroom.is_none() && verdicts.iter().all(|(.., barrier)| barrier.is_none());
        for (ledger, level, barrier) in verdicts.iter().filter(|(.., barrier)| passes || barrier.is_some()) {
            let (usage, walked_past) = self.counted(ledger, *level);
            usage.add_start(requests, true);
            *walked_past += 1;
            let bids = self.bids.entry(ledger.policy.name.clone()).or_default();
            if barrier.is_some() && *level == Level::Cluster && bids.len() < MOST_BIDS {
                bids.push(bid.clone());
            }
        }
        self.cores_ahead += if passes { self.cores_wanted(entry) } else { 0.0 };
        let barriers = verdicts.into_iter().filter_map(|(.., barrier)| barrier).chain(headroom);
        barriers.reduce(|one, other| {
            let rate_needs = one.rate_needs.max(other.rate_needs);
            Barrier { rate_needs, ..std::cmp::max_by_key(other, one, |barrier| barrier.expected) }
        })
    }

    fn counted(&mut self, ledger: &Ledger, level: Level) -> &mut (Usage, u32) {
        let per = level.limits(&ledger.policy).rate.map_or(0, |rate| rate.per);
        let since = (self.now + SHORTEST_RELEASE).saturating_sub(per);
        let key = (ledger.policy.name.clone(), level);
        self.counted.entry(key).or_insert_with(|| (ledger.usage(level, &self.node.name, since), 0))
    }

    fn judge(&mut self, ledger: &Ledger, level: Level, bid: &Bid, entry: &Entry) -> Option<Barrier> {
        let (now, limits, held_here) = (self.now, level.limits(&ledger.policy), ledger.held_on(&bid.node).max(1));
        let held = if level == Level::Cluster { ledger.total().held.max(1) } else { held_here };
        let (counted, walked_past) = self.counted(ledger, level);
        let mut usage = Usage { starts: Vec::new(), ..*counted };
        let better_bids = ledger.better_bids_elsewhere(bid).filter(|_| level == Level::Cluster).take(MOST_BIDS_AHEAD);
        let is_far_back = level == Level::Cluster
            && better_bids.map(|other| usage.add_start(other.requests, true)).count() == MOST_BIDS_AHEAD;
        // Other nodes' queues are taken to move in step with this one.
        let ahead_elsewhere = *walked_past as usize * (held / held_here).saturating_sub(1) as usize;

        let by_rate = limits.rate.and_then(|rate| {
            let taken = counted.starts.len() + usage.unseen as usize;
            let excess = taken.checked_sub(rate.pods as usize).or(is_far_back.then_some(0))?;
            let expected = until_free(now, rate, &counted.starts, excess + ahead_elsewhere);
            let rate_needs = Millis::from(held / rate.pods + 1) * (rate.per + HANDOVER);
            Some(Barrier { rate_needs, ..Barrier::new(Reason::Rate, &ledger.policy.name, expected) })
        });
        by_rate.or_else(|| {
            let (reason, at_once) = match limits.max_starting {
                Some(most) if usage.starting >= most || is_far_back => (Reason::MaxStarting, most),
                _ if is_far_back || !has_room(limits, &usage, bid.requests) => {
                    (Reason::MaxStartingRequests, usage.starting.saturating_sub(*walked_past))
                }
                _ => return None,
            };
            let rounds = (usage.starting as usize + ahead_elsewhere) as f64 / f64::from(at_once.max(1));
            let expected = rounds * (entry.cost.expected + HANDOVER as f64);
            Some(Barrier::new(reason, &ledger.policy.name, expected as Millis))
        })
    }

    fn cores_wanted(&self, entry: &Entry) -> f64 {
        entry.pod.share.most_cores().min(self.node.allocatable_cores())
    }

    /// Nothing can slow a start down. One that would take the headroom even alone goes alone, after a pause that
    /// leaves the headroom on average.
    fn headroom(&self, entry: &Entry) -> Option<Barrier> {
        let policy = entry.terms.policies().iter().filter(|p| p.headroom > 0).max_by_key(|policy| policy.headroom)?;
        let allowed = self.node.allocatable_cores() * (1.0 - f64::from(policy.headroom) / 100.0);
        let (wanted, work) = (self.cores_wanted(entry), entry.cost.expected);
        let expected = if self.traffic.any_paced || self.cores_ahead > 0.0 {
            let in_use = self.traffic.cores_wanted() + self.cores_ahead;
            (in_use + wanted > allowed).then_some((work / allowed) as Millis)?
        } else {
            let pause = (work / allowed - work / wanted) as Millis;
            let ends = self.node.other_work.last_start_ended() + pause;
            ends.checked_sub(self.now + self.node.latency.begins()).filter(|_| pause > 0)?
        };
        Some(Barrier::new(Reason::Headroom, &policy.name, expected))
    }
}

/// A pod that is larger than a limit goes alone.
fn has_room(limits: Limits, usage: &Usage, requests: Requests) -> bool {
    let fits = |most: Option<u64>, used: u128, own| most.is_none_or(|most| used + u128::from(own) <= most.into());
    usage.starting == 0
        || (fits(limits.max_starting_millicores, usage.millicores, requests.millicores)
            && fits(limits.max_starting_bytes, usage.bytes, requests.bytes))
}

/// How long until a full window has let `excess` others go, and has a place again.
fn until_free(now: Millis, rate: Rate, starts: &[Millis], excess: usize) -> Millis {
    let (rounds, place) = (excess / rate.pods as usize, excess % rate.pods as usize);
    let first_free = starts.get(place).map_or(rate.per, |began| (began + rate.per).saturating_sub(now));
    first_free + rounds as Millis * (rate.per + HANDOVER)
}
