//! Finds the queued pods that their policies hold.
//!
//! The queue is walked in order, and each pod is counted against the limits as if it had gone. So all the pods that
//! pass can go together, and a large pod is not starved by small ones behind it.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

use super::dependencies::Unmet;
use super::ledger::{Bid, Ledger, Level};
use super::{Rules, Usage};
use crate::{Awaited, Limits, MINUTE, Millis, Pod, Rate, Reason, Requests, SECOND, Terms};

/// Measured: no app begins sooner than this after its release is decided.
const SHORTEST_RELEASE: Millis = 300;
/// Measured: from a place coming free to the next start in it, for estimates.
pub(crate) const HANDOVER: Millis = 3 * SECOND;
/// Margin: bounds what one node adds to the cluster's line.
const MOST_BIDS: usize = 4;
/// Margin: a pod that is further back than this in the cluster's line just waits.
const MOST_BIDS_AHEAD: usize = 256;

#[derive(Clone, Debug)]
pub(crate) struct Barrier {
    pub reason: Reason,
    pub policy: Arc<str>,
    pub awaited: Option<Awaited>,
    pub expected: Millis,
    /// How long a rate could hold the pod if it were the last in the queue.
    pub rate_needs: Millis,
}

impl Barrier {
    pub fn new(reason: Reason, policy: &Arc<str>, expected: Millis) -> Self {
        Self { reason, policy: policy.clone(), awaited: None, expected, rate_needs: 0 }
    }

    /// The whole wait that a rate may need of a pod that has `waited`. In whole minutes, so that it seldom changes.
    pub fn whole_rate_needs(&self, waited: Millis) -> Millis {
        if self.rate_needs == 0 { 0 } else { (waited + self.rate_needs).next_multiple_of(MINUTE) + MINUTE }
    }
}

pub(crate) type Bids = BTreeMap<Arc<str>, Vec<Bid>>;

/// A queued pod, with a waiter or a gate.
pub(crate) struct Applicant<'a> {
    pub pod: &'a Pod,
    pub terms: &'a Terms,
    pub joined_queue: Millis,
    pub is_after_reboot: bool,
    /// The ledgers count this pod already.
    pub has_claim: bool,
    pub expected_cost: f64,
    /// This and the priority order it against the pods of other queues.
    pub due: Millis,
    pub place: usize,
}

pub(crate) struct Screen<'a> {
    now: Millis,
    rules: &'a Rules,
    /// The queue's name in the ledgers.
    node: Arc<str>,
    levels: &'static [Level],
    /// The use of each limit, with the pods that were walked past, and the number of those.
    counted: BTreeMap<(Arc<str>, Level), (Usage, u32)>,
    /// For the cluster limits that pods were kept back by.
    pub bids: Bids,
}

impl<'a> Screen<'a> {
    pub fn on_node(now: Millis, rules: &'a Rules, node: Arc<str>) -> Self {
        let levels = &[Level::Node, Level::Cluster];
        Self { now, rules, node, levels, counted: BTreeMap::new(), bids: Bids::new() }
    }

    /// For pods that have no node yet. `queue` must be the name of none.
    pub fn before_nodes(now: Millis, rules: &'a Rules, queue: Arc<str>) -> Self {
        Self { levels: &[Level::Cluster], ..Self::on_node(now, rules, queue) }
    }

    /// The barrier that holds the pod regardless of what else is starting.
    pub fn own_barrier(&self, own: &Applicant) -> Option<Barrier> {
        let unmet = self.rules.dependencies.unmet(self.now, own.pod, own.joined_queue, own.is_after_reboot);
        let after = unmet.map(|Unmet { policy, awaited, grace_left }| Barrier {
            awaited,
            ..Barrier::new(Reason::After, &policy, grace_left)
        });
        after.or_else(|| {
            let policy = own.terms.longest_spread()?;
            let left = (own.joined_queue + (policy.spread as f64 * own.pod.draw()) as Millis).checked_sub(self.now)?;
            Some(Barrier::new(Reason::Spread, &policy.name, left))
        })
    }

    /// The longest of its limits' barriers and the caller's `further` one.
    pub fn shared_barrier(&mut self, own: &Applicant, further: Option<Barrier>) -> Option<Barrier> {
        let (rules, levels, requests) = (self.rules, self.levels, own.pod.requests);
        let (priority, node) = (Reverse(own.pod.priority), self.node.clone());
        let bid = Bid { priority, due: own.due, node, place: own.place, requests };
        let policies = if own.has_claim { &[] } else { own.terms.policies() };
        let ledgers = policies.iter().filter_map(|policy| rules.ledgers.get(&policy.name));
        let limits = ledgers.flat_map(|ledger| levels.iter().map(move |&level| (ledger, level)));
        let limits = limits.filter(|(ledger, level)| level.limits(&ledger.policy) != Limits::default());
        let verdicts: Vec<_> =
            limits.map(|(ledger, level)| (ledger, level, self.judge(ledger, level, &bid, own.expected_cost))).collect();

        let passes = further.is_none() && verdicts.iter().all(|(.., barrier)| barrier.is_none());
        for (ledger, level, barrier) in verdicts.iter().filter(|(.., barrier)| passes || barrier.is_some()) {
            let (usage, walked_past) = self.counted(ledger, *level);
            usage.add_start(requests, true);
            *walked_past += 1;
            let bids = self.bids.entry(ledger.policy.name.clone()).or_default();
            if barrier.is_some() && *level == Level::Cluster && bids.len() < MOST_BIDS {
                bids.push(bid.clone());
            }
        }
        let barriers = verdicts.into_iter().filter_map(|(.., barrier)| barrier).chain(further);
        barriers.reduce(|one, other| {
            let rate_needs = one.rate_needs.max(other.rate_needs);
            Barrier { rate_needs, ..std::cmp::max_by_key(other, one, |barrier| barrier.expected) }
        })
    }

    fn counted(&mut self, ledger: &Ledger, level: Level) -> &mut (Usage, u32) {
        let per = level.limits(&ledger.policy).rate.map_or(0, |rate| rate.per);
        let since = (self.now + SHORTEST_RELEASE).saturating_sub(per);
        let key = (ledger.policy.name.clone(), level);
        self.counted.entry(key).or_insert_with(|| (ledger.usage(level, &self.node, since), 0))
    }

    fn judge(&mut self, ledger: &Ledger, level: Level, bid: &Bid, cost: f64) -> Option<Barrier> {
        let (now, limits, held_here) = (self.now, level.limits(&ledger.policy), ledger.held_on(&bid.node).max(1));
        let held = if level == Level::Cluster { ledger.total().held.max(1) } else { held_here };
        let (counted, walked_past) = self.counted(ledger, level);
        let mut usage = Usage { starts: Vec::new(), ..*counted };
        let better_bids = ledger.better_bids_elsewhere(bid).filter(|_| level == Level::Cluster).take(MOST_BIDS_AHEAD);
        let is_far_back = level == Level::Cluster
            && better_bids.map(|other| usage.add_start(other.requests, true)).count() == MOST_BIDS_AHEAD;
        // Assume that other nodes' queues move at the same speed as this one.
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
            let expected = rounds * (cost + HANDOVER as f64);
            Some(Barrier::new(reason, &ledger.policy.name, expected as Millis))
        })
    }
}

/// A pod that is larger than a limit goes alone.
fn has_room(limits: Limits, usage: &Usage, requests: Requests) -> bool {
    let fits = |most: Option<u64>, used: u128, own| most.is_none_or(|most| used + u128::from(own) <= most.into());
    usage.starting == 0
        || (fits(limits.max_starting_millicores, usage.millicores, requests.millicores)
            && fits(limits.max_starting_bytes, usage.bytes, requests.bytes))
}

/// How long until a full window has let `excess` other pods go and has room for one more.
fn until_free(now: Millis, rate: Rate, starts: &[Millis], excess: usize) -> Millis {
    let (rounds, place) = (excess / rate.pods as usize, excess % rate.pods as usize);
    let first_free = starts.get(place).map_or(rate.per, |began| (began + rate.per).saturating_sub(now));
    first_free + rounds as Millis * (rate.per + HANDOVER)
}
