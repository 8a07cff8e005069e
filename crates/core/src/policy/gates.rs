//! Pods that are held before they have a node, by a scheduling gate. Only their policies decide when it is lifted.

use std::collections::BTreeMap;
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};

use super::hold::{EXPLAIN_AFTER, Hold, Notice, Settings};
use super::rules::{Applicant, Barrier, Bids, HANDOVER, Rules, Screen, Usage};
use super::told::{QueuedPod, Told};
use crate::admit::order::{Turn, take_turns};
use crate::estimate::profiles::Profiles;
use crate::pod::fingerprint;
use crate::protocol::delivery::Delivery;
use crate::{Gate, MINUTE, Millis, Pod, PodId, Reason, SECOND, Terms, Ticket, jitter};

/// The ledgers count by node. Gated pods have no node, so they are counted under this name, which no node can have.
const QUEUE: &str = "";
/// Margin: how long a pod whose gate is lifted keeps its place while it finds no node.
const LONGEST_SCHEDULING: Millis = 30 * SECOND;
/// Margin: the shortest time between two rounds.
const SHORTEST_PAUSE: Millis = 100;
/// Margin: a round looks at every gated pod, so a long queue is looked at less often.
const PODS_A_MILLISECOND: usize = 20;
/// Margin: the longest pause between failed writes. A gated pod can't go by itself, so we must keep trying.
const LONGEST_RETRY: Millis = MINUTE;

#[derive(Debug)]
struct Gated {
    pod: Pod,
    terms: Terms,
    joined_queue: Millis,
    delivery: Delivery,
    rate_needs: Millis,
    held_for: Option<Reason>,
    explained: bool,
}

impl Gated {
    fn is_lifted(&self) -> bool {
        self.pod.gate == Gate::Lifted || self.delivery.pending().is_some_and(Ticket::may_let_go)
    }

    fn is_starting(&self, now: Millis) -> bool {
        self.is_lifted() && self.delivery.sent(now).is_some_and(|lifted| now < lifted + LONGEST_SCHEDULING)
    }

    /// The groups that take turns: its workload, and then its namespace.
    fn groups(&self) -> [u64; 2] {
        [self.pod.workload, fingerprint(&self.pod.id.namespace)]
    }

    fn told(&self, now: Millis) -> Told {
        Told::of(self.delivery.pending().or(self.pod.ticket.as_ref()), now.saturating_sub(self.joined_queue))
    }

    /// Why it goes whatever its limits say.
    fn overdue(&self, now: Millis, settings: Settings) -> Option<Reason> {
        let waited = now.saturating_sub(self.joined_queue);
        let max_wait = settings.max_wait(&self.terms, self.rate_needs);
        let reasons =
            [(settings.paused, Reason::Paused), (waited >= jitter::wide(max_wait, self.pod.draw()), Reason::MaxWait)];
        reasons.into_iter().find_map(|(applies, reason)| applies.then_some(reason))
    }
}

/// The unscheduled pods that have or had our gate.
#[derive(Debug, Default)]
pub(crate) struct Gates {
    pods: BTreeMap<PodId, Gated>,
    /// When a pod of each group last went.
    last_turns: FxHashMap<u64, Millis>,
    /// When each policy's next gate may be lifted. Pods that go together also end together, and their nodes would stand
    /// idle until the next ones began.
    next_lift: BTreeMap<Arc<str>, Millis>,
    due: Option<Millis>,
}

impl Gates {
    pub fn is_empty(&self) -> bool {
        self.pods.is_empty()
    }

    pub fn due(&self) -> Option<Millis> {
        self.due
    }

    /// A pod that is seen `live` is new, whatever the API server's clock says.
    pub fn observe(&mut self, now: Millis, pod: &Pod, terms: Terms, live: bool) {
        let age = match pod.gate {
            _ if pod.is_deleted => return self.remove(&pod.id),
            Gate::None => return self.remove(&pod.id),
            Gate::Closed { age_seconds, .. } if !live => Millis::from(age_seconds) * SECOND,
            Gate::Closed { .. } | Gate::Lifted => 0,
        };
        let gated = self.pods.entry(pod.id.clone()).or_insert_with(|| {
            let (delivery, (rate_needs, held_for, explained)) = (Delivery::sent_at(Some(now)), Default::default());
            let (pod, terms, joined_queue) = (pod.clone(), terms.clone(), now.saturating_sub(age));
            Gated { pod, terms, joined_queue, delivery, rate_needs, held_for, explained }
        });
        gated.delivery.see(gated.pod.ticket.as_ref(), pod.ticket.as_ref(), Some(now));
        (gated.pod, gated.terms) = (pod.clone(), terms);
        self.wake(now);
    }

    pub fn wake(&mut self, now: Millis) {
        self.due = self.due.or(Some(now));
    }

    /// The ledgers go on counting the pod until the next round, which errs on the safe side.
    pub fn remove(&mut self, id: &PodId) {
        self.pods.remove(id);
    }

    pub fn delivery(&mut self, id: &PodId) -> Option<&mut Delivery> {
        self.pods.get_mut(id).map(|gated| &mut gated.delivery)
    }

    pub fn report_usage(&self, now: Millis, rules: &mut Rules) {
        let mut usages = BTreeMap::<_, Usage>::new();
        for gated in self.pods.values() {
            for policy in gated.terms.policies() {
                let usage = usages.entry(policy.name.clone()).or_default();
                usage.held += u32::from(!gated.is_lifted());
                if gated.is_starting(now) {
                    usage.add_start(gated.pod.requests, true);
                }
            }
        }
        rules.set_usage(&QUEUE.into(), usages);
    }

    /// Higher priority goes first, and then groups take turns. Pods that have another gate too go last, because they
    /// would take a place and not start.
    fn order(&self) -> Vec<(&Gated, Millis)> {
        let mut closed: Vec<_> = self.pods.values().filter(|gated| !gated.is_lifted()).collect();
        closed.sort_by_key(|gated| gated.joined_queue);
        let turn = |(index, own): (usize, &&Gated)| Turn::new(index, own.pod.priority, own.groups(), own.joined_queue);
        let mut line: Vec<_> = closed.iter().enumerate().map(turn).collect();
        take_turns(&mut line, &self.last_turns);
        let mut queue: Vec<_> = line.iter().map(|turn| (closed[turn.index], turn.due)).collect();
        let is_kept = |gated: &Gated| matches!(gated.pod.gate, Gate::Closed { is_last: false, .. });
        queue.sort_by_key(|&(gated, _)| is_kept(gated));
        queue
    }

    /// The closed gates in order, each with what keeps it closed.
    fn line(&self, now: Millis, profiles: &Profiles, rules: &Rules) -> (Vec<(PodId, Option<Barrier>)>, Bids) {
        let mut screen = Screen::before_nodes(now, rules, QUEUE.into());
        let judge = |(place, (gated, due)): (usize, (&Gated, Millis))| {
            let (Gated { pod, terms, joined_queue, .. }, expected_cost) = (gated, profiles.work(&gated.pod));
            let (joined_queue, is_after_reboot, has_claim) = (*joined_queue, false, false);
            let applicant =
                Applicant { pod, terms, joined_queue, is_after_reboot, has_claim, expected_cost, due, place };
            // A pod whose write keeps failing is not counted against the limits, so it does not block the others.
            let barrier = screen.own_barrier(&applicant);
            let barrier = barrier
                .or_else(|| (now >= gated.delivery.retry_at).then(|| screen.shared_barrier(&applicant, None))?);
            (gated.pod.id.clone(), barrier)
        };
        let line = self.order().into_iter().enumerate().map(judge).collect();
        (line, screen.bids)
    }

    fn hold(&self, rules: &Rules, id: &PodId, ahead: usize, barrier: Option<Barrier>) -> Hold {
        let ledgers = self.pods[id].terms.policies().iter().filter_map(|policy| rules.ledgers.get(&policy.name));
        let starting = ledgers.map(|ledger| ledger.total().starting).max().unwrap_or(0);
        Hold { ahead: ahead as u32, ..Hold::of(barrier.as_ref(), Reason::New, starting) }
    }

    pub fn outlook(&self, now: Millis, profiles: &Profiles, rules: &Rules) -> Vec<QueuedPod> {
        let queued = |(ahead, (pod, barrier))| {
            let (hold, told) = (self.hold(rules, &pod, ahead, barrier), self.pods[&pod].told(now));
            QueuedPod { pod, is_held: true, hold, told }
        };
        self.line(now, profiles, rules).0.into_iter().enumerate().map(queued).collect()
    }

    /// Returns whether it is time for one more of the pods under these terms.
    fn take_slot(next_lift: &mut BTreeMap<Arc<str>, Millis>, now: Millis, pause: Millis, terms: &Terms) -> bool {
        let limited = terms.policies().iter().filter_map(|policy| Some((&policy.name, policy.cluster.max_starting?)));
        let is_time = limited.clone().all(|(name, _)| next_lift.get(name).is_none_or(|&next| next <= now));
        for (name, most) in limited.filter(|_| is_time) {
            let next = next_lift.entry(name.clone()).or_default();
            *next = now.saturating_sub(pause).max(*next) + HANDOVER / Millis::from(most);
        }
        is_time
    }

    /// Returns the pods that have a new ticket, each with whether it lifts their gate.
    pub fn decide(
        &mut self,
        now: Millis,
        settings: Settings,
        profiles: &Profiles,
        rules: &mut Rules,
        notices: &mut Vec<(PodId, Notice)>,
    ) -> Vec<(PodId, bool)> {
        for Gated { delivery, .. } in self.pods.values_mut() {
            delivery.retry_at = delivery.retry_at.min(now + LONGEST_RETRY);
        }
        self.report_usage(now, rules);
        let pause = SHORTEST_PAUSE.max((self.pods.len() / PODS_A_MILLISECOND) as Millis);
        let ((line, bids), mut writes) = (self.line(now, profiles, rules), Vec::new());
        for (ahead, (id, barrier)) in line.into_iter().enumerate() {
            let Some(gated) = self.pods.get_mut(&id).filter(|gated| now >= gated.delivery.retry_at) else { continue };
            let waited = now.saturating_sub(gated.joined_queue);
            if let Some(barrier) = &barrier {
                gated.rate_needs = gated.rate_needs.max(barrier.whole_rate_needs(waited));
                gated.held_for = Some(barrier.reason);
            }
            let is_its_turn = barrier.is_none() && Self::take_slot(&mut self.next_lift, now, pause, &gated.terms);
            if let Some(reason) = is_its_turn.then_some(Reason::Room).or_else(|| gated.overdue(now, settings)) {
                gated.delivery.decide(Ticket::release(reason, gated.held_for), gated.pod.ticket.as_ref());
                self.last_turns.extend(gated.groups().map(|group| (group, now)));
                writes.push((id, true));
            } else if barrier.is_some() && waited >= EXPLAIN_AFTER {
                let (hold, age) = (
                    Hold::of(barrier.as_ref(), Reason::New, 0),
                    now.saturating_sub(gated.delivery.sent(now).unwrap_or(0)),
                );
                if gated.told(now).is_outdated_by(&hold, &id.namespace, age) {
                    let ticket =
                        Ticket::hold(hold.reason, 0, ahead as u32).explaining(&hold, &id.namespace, Some(waited));
                    gated.delivery.decide(ticket, gated.pod.ticket.as_ref());
                    writes.push((id.clone(), false));
                }
                if !std::mem::replace(&mut gated.explained, true) {
                    notices.push((id.clone(), Notice::Held(self.hold(rules, &id, ahead, barrier))));
                }
            }
        }
        self.report_usage(now, rules);
        rules.set_bids(&QUEUE.into(), bids);
        let is_busy = self.pods.values().any(|gated| !gated.is_lifted() || gated.is_starting(now));
        self.due = is_busy.then_some(now + pause);
        let groups: FxHashSet<_> = self.pods.values().flat_map(Gated::groups).collect();
        self.last_turns.retain(|group, _| groups.contains(group));
        self.next_lift.retain(|policy, _| is_busy && rules.ledgers.contains_key(policy));
        writes
    }

    /// How long each pod has been gated, by what the cluster shows, so that the figures are right on a standby too.
    pub fn waits(&self, now: Millis) -> impl Iterator<Item = Millis> {
        self.pods
            .values()
            .filter(|own| own.pod.gate != Gate::Lifted)
            .map(move |own| now.saturating_sub(own.joined_queue))
    }
}
