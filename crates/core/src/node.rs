//! One node's pods, kept up to date with events and with time. Each event costs work in proportion to its node.

mod entry;
mod history;
mod idle;
mod kubelet;
mod line;
mod load;
mod queue;
mod rest;
mod round;
mod screen;
mod standing;
mod steps;
mod tickets;
mod traffic;

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::cost::{Cost, Pricer, Profiles};
use crate::rules::Rules;
use crate::share::Budget;
use crate::start::{STATUS_LAG, Start};
use crate::{Action, Millis, Notice, Pod, PodId, SECOND, Share, Stage, Tally, Terms, Tier, Went};
use entry::{Entry, Phase};
use kubelet::Latency;
use load::OtherWork;
pub(crate) use round::Settings;
use steps::{end_start, is_same_step};

/// The step in which CPU time is handed to starts, and how often a node with a queue is looked at.
const TICK: Millis = 250;

#[derive(Debug)]
pub(crate) struct Node {
    name: Arc<str>,
    /// `None` until the Node object is seen, and after it is gone.
    pub millicores: Option<u64>,
    pub is_ready: bool,
    entries: BTreeMap<PodId, Entry>,
    served_until: Millis,
    last_release: Millis,
    /// The youngest that news of a start has been. What exceeds a usual lag is the difference between the clocks.
    least_age: Millis,
    latency: Latency,
    other_work: OtherWork,
    /// The pod at the head of the queue that doesn't fit, and since when.
    blocked: Option<(PodId, Millis)>,
}

impl Node {
    pub fn new(name: Arc<str>) -> Self {
        Self {
            name,
            millicores: None,
            is_ready: true,
            entries: BTreeMap::new(),
            served_until: 0,
            last_release: 0,
            least_age: Millis::MAX,
            latency: Latency::default(),
            other_work: OtherWork::default(),
            blocked: None,
        }
    }

    pub fn is_unused(&self) -> bool {
        self.millicores.is_none() && self.entries.is_empty()
    }

    fn allocatable_cores(&self) -> f64 {
        self.millicores.unwrap_or(1000).max(100) as f64 / 1000.0
    }

    fn budget(&self) -> Budget {
        let burstable = self.entries.values().map(|entry| entry.pod.share).filter(|s| s.tier == Tier::Burstable);
        let (all, taken) = (self.allocatable_cores(), self.other_work.cores(self.served_until));
        Budget {
            // Starts get a share by weight even of a full node.
            cores: (all - taken).max(all / 4.0).max(all.min(1.0)),
            burstable_millicores: burstable.fold(0, |sum, share| sum.saturating_add(share.request_millicores)),
        }
    }

    fn pricer<'a>(&self, profiles: &'a Profiles) -> Pricer<'a> {
        Pricer::new(profiles, self.budget(), self.entries.values().map(|entry| &entry.pod))
    }

    /// `live` says that the event is news. Otherwise it comes from a list, and may tell of something long past.
    /// Returns what an observer would want to know.
    pub fn observe(
        &mut self,
        now: Millis,
        pod: Pod,
        terms: Terms,
        live: bool,
        profiles: &mut Profiles,
    ) -> Option<Notice> {
        self.advance(now, profiles);
        let id = pod.id.clone();
        profiles.add_pod(&pod);
        let before = match self.entries.get_mut(&id) {
            Some(entry) => Some(std::mem::replace(&mut entry.pod, pod)),
            None => self.entries.insert(id.clone(), Entry::new(now, pod)).map(|entry| entry.pod),
        };
        if let Some(before) = &before {
            profiles.remove_pod(before);
        }
        let entry = self.entries.get_mut(&id)?;
        entry.reconcile_ticket(now);
        let (stage, report) = (entry.pod.stage, entry.pod.report);
        // An age comes in whole seconds, and news that is live needs no trust in the node's clock.
        let skew = if live { self.least_age } else { 0 };
        let age = if let Stage::Running { age, .. } = stage { age.saturating_sub(skew) } else { 0 };
        entry.terms = terms;
        entry.update_standing(now, now.saturating_sub(age.saturating_sub(SECOND)));

        let was_waiting = entry.phase.is_before_release();
        let has_left = matches!(stage, Stage::Launching | Stage::Running { .. });
        let went_on_ticket = report.is_some_and(|report| report.went == Went::Ticket);
        if live
            && went_on_ticket
            && stage == Stage::Launching
            && entry.is_released()
            && entry.ticket_since > entry.phase_since
        {
            self.latency.waiter_left_after(now - entry.ticket_since);
        }
        let fresh_report = report.filter(|_| live && was_waiting && has_left);
        if let Some(report) = fresh_report {
            self.seen_load(now.saturating_sub(STATUS_LAG), report);
        }
        let mut notice = None;
        if !before.as_ref().is_some_and(|before| is_same_step(before.stage, stage)) {
            notice = self.begin_step(now, &id, live && before.is_some(), profiles);
        }
        if let Stage::Running { ready_after: Some(took), .. } = stage {
            self.finish_start(now, &id, took, profiles);
        }
        notice.or(fresh_report.map(Notice::Left))
    }

    pub fn remove(&mut self, now: Millis, id: &PodId, profiles: &mut Profiles, rules: &mut Rules) {
        self.advance(now, profiles);
        if let Some(entry) = self.entries.remove(id) {
            profiles.remove_pod(&entry.pod);
            if let Some(began) = entry.last_start(now) {
                rules.depart(now, id, &self.name, &entry.terms, began);
            }
        }
    }

    /// Matches pods again, after a policy or the labels of their namespace have changed. Returns whether any was here.
    pub fn enrol_again(&mut self, now: Millis, namespace: Option<&str>, rules: &mut Rules) -> bool {
        let entries = self.entries.values_mut();
        let affected = entries.filter(|entry| namespace.is_none_or(|name| name == &*entry.pod.id.namespace));
        affected.map(|entry| entry.terms = rules.enrol(now, &entry.pod)).count() > 0
    }

    pub fn report_usage(&self, now: Millis, rules: &mut Rules) {
        if !rules.ledgers.is_empty() {
            rules.set_usage(&self.name, self.usage(now));
        }
    }

    pub fn add_to(&self, now: Millis, tally: &mut Tally) {
        for entry in self.entries.values() {
            tally.starting += u32::from(entry.is_starting());
            if entry.is_queued() && matches!(entry.phase, Phase::Held) {
                *tally.held.entry(entry.held_for).or_default() += 1;
                tally.longest_hold = tally.longest_hold.max(now.saturating_sub(entry.joined_queue));
            }
        }
    }

    /// Returns whether this is the pod's first failed write in a row.
    pub fn take_back(&mut self, now: Millis, id: &PodId, pause: Millis) -> bool {
        self.entries.get_mut(id).is_some_and(|entry| entry.take_back(now, pause))
    }

    /// Returns when to call it again.
    pub fn decide(
        &mut self,
        now: Millis,
        settings: Settings,
        profiles: &mut Profiles,
        rules: &mut Rules,
        actions: &mut Vec<Action>,
    ) -> Option<Millis> {
        self.advance(now, profiles);
        // Tickets would pile up unread, and be obeyed all at once when the node is back.
        if !self.is_ready {
            rules.set_bids(&self.name, BTreeMap::new());
            return None;
        }
        let pricer = self.pricer(profiles);
        self.reprice(&pricer);
        round::run(self, now, settings, &pricer, rules, actions)
    }

    fn reprice(&mut self, pricer: &Pricer) {
        for entry in self.entries.values_mut() {
            if let (Phase::Starting(start), Stage::Running { .. }) = (&mut entry.phase, entry.pod.stage) {
                (start.cost, start.patience) = (pricer.cost(&entry.pod), entry.pod.patience);
            }
        }
    }

    /// Hands out the CPU time that has passed, and drops what has stopped counting.
    fn advance(&mut self, now: Millis, profiles: &mut Profiles) {
        while self.served_until < now {
            let counting = self.entries.values().any(|entry| entry.start().is_some());
            let until = if counting { now.min(self.served_until + TICK) } else { now };
            if counting {
                self.serve(until);
            }
            self.served_until = until;
            for entry in self.entries.values_mut().filter(|entry| entry.expires().is_some_and(|at| at <= until)) {
                end_start(entry, until, profiles);
            }
        }
    }

    /// The starts that should still be computing divide the CPU. One that should be done, though its probe has not
    /// said so, takes nothing from them; but it is credited with what it would get, in case it is not.
    fn serve(&mut self, until: Millis) {
        let (budget, now) = (self.budget(), self.served_until);
        let backlog = self.backlog(now);
        let mut starts: Vec<(Share, &mut Start)> = Vec::new();
        for entry in self.entries.values_mut() {
            match &mut entry.phase {
                Phase::Starting(start) if start.is_quiet(now) => start.serve(until, 0.0, 0.0),
                Phase::Starting(start) => starts.push((entry.pod.share, start)),
                _ => {}
            }
        }
        let cores_among = |is_computing: fn(Cost) -> bool| -> Vec<f64> {
            let computing: Vec<_> = starts.iter().map(|(_, start)| is_computing(start.left(now))).collect();
            let shares = starts.iter().map(|&(share, _)| share);
            let theirs: Vec<_> = shares.clone().zip(&computing).filter_map(|(share, is)| is.then_some(share)).collect();
            let mut among_computing = budget.divide(&theirs).into_iter();
            let among_all = budget.divide(&shares.collect::<Vec<_>>()).into_iter().zip(computing);
            among_all.map(|(cores, is)| is.then(|| among_computing.next()).flatten().unwrap_or(cores)).collect()
        };
        let (likely, least) = (cores_among(|left| left.expected > 0.0), cores_among(|left| left.cautious > 0.0));
        for (((share, start), cores), least_cores) in starts.into_iter().zip(likely).zip(least) {
            start.serve(until, cores, least_cores.min(cores).min(share.least_cores()));
            start.backlog = start.backlog.max(backlog);
            start.crowded |= cores < 0.9 * budget.alone(&share).min(1.0);
        }
    }
}
