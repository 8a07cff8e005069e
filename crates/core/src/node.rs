//! One node's pods, kept up to date with events and with time. Each event costs work in proportion to its node.

mod entry;
mod queue;
mod round;
mod tickets;

use std::collections::BTreeMap;

use crate::cost::{Cost, Pricer, Profiles};
use crate::share::Budget;
use crate::start::{LATEST_NEWS, LONG_STATUS_LAG, STATUS_LAG, Start};
use crate::{Action, MINUTE, Millis, Notice, Patience, Pod, PodId, Report, Share, Stage, Tier};
use entry::{Entry, Phase};
pub(crate) use round::Settings;

/// The step in which CPU time is handed to starts, and how often a node with a queue is looked at.
const TICK: Millis = 250;
/// Setting up a few containers doesn't fill the CPU for this long.
const TELLING_SATURATION: Millis = 400;
const LOAD_MEMORY: Millis = MINUTE;
/// A pod that has failed this often is broken rather than starved, and no longer makes others wait.
const HOPELESS_AFTER: u32 = 3;

/// The CPU is full of something that is no start: pods that serve, or what they burn after Ready.
#[derive(Clone, Copy, Debug)]
struct OtherWork {
    /// The last start took a good part of its patience.
    is_slowing_starts: bool,
}

#[derive(Debug)]
pub(crate) struct Node {
    /// `None` until the Node object is seen, and after it is gone.
    pub millicores: Option<u64>,
    pub is_ready: bool,
    entries: BTreeMap<PodId, Entry>,
    served_until: Millis,
    last_release: Millis,
    last_start_ended: Millis,
    /// The youngest that news of a start has been. What exceeds a usual lag is the difference between the clocks.
    least_age: Millis,
    other_work: Option<OtherWork>,
    /// Cores that a waiter saw in use beyond what the starts could explain, and when.
    cores_taken: (f64, Millis),
    /// The pod at the head of the queue that doesn't fit, and since when.
    blocked: Option<(PodId, Millis)>,
}

impl Default for Node {
    fn default() -> Self {
        Self {
            millicores: None,
            is_ready: true,
            entries: BTreeMap::new(),
            served_until: 0,
            last_release: 0,
            last_start_ended: 0,
            least_age: Millis::MAX,
            other_work: None,
            cores_taken: (0.0, 0),
            blocked: None,
        }
    }
}

impl Node {
    pub fn is_unused(&self) -> bool {
        self.millicores.is_none() && self.entries.is_empty()
    }

    fn allocatable_cores(&self) -> f64 {
        self.millicores.unwrap_or(1000).max(100) as f64 / 1000.0
    }

    fn budget(&self) -> Budget {
        let burstable = self.entries.values().map(|entry| entry.pod.share).filter(|s| s.tier == Tier::Burstable);
        let (all, (taken, seen)) = (self.allocatable_cores(), self.cores_taken);
        let taken = if self.served_until < seen + LOAD_MEMORY { taken } else { 0.0 };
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
    pub fn observe(&mut self, now: Millis, pod: Pod, live: bool, profiles: &mut Profiles) -> Option<Notice> {
        self.advance(now, profiles);
        let id = pod.id.clone();
        profiles.add_pod(pod.workload);
        let before = match self.entries.get_mut(&id) {
            Some(entry) => Some(std::mem::replace(&mut entry.pod, pod)),
            None => self.entries.insert(id.clone(), Entry::new(now, pod)).map(|entry| entry.pod),
        };
        if let Some(before) = &before {
            profiles.remove_pod(before.workload);
        }
        let entry = self.entries.get_mut(&id)?;
        entry.reconcile_ticket(now);
        let (stage, report) = (entry.pod.stage, entry.pod.report);

        let was_waiting = matches!(entry.phase, Phase::Held | Phase::Arriving);
        let has_left = matches!(stage, Stage::Launching | Stage::Running { .. });
        if let Some(report) = report.filter(|_| live && was_waiting && has_left) {
            self.seen_load(now.saturating_sub(STATUS_LAG), report);
        }
        let mut notice = None;
        if !before.as_ref().is_some_and(|before| is_same_step(before.stage, stage)) {
            notice = self.begin_step(now, &id, live && before.is_some(), profiles);
        }
        if let Stage::Running { ready_after: Some(took), .. } = stage {
            self.finish_start(now, &id, took, profiles);
        }
        notice
    }

    pub fn remove(&mut self, now: Millis, id: &PodId, profiles: &mut Profiles) {
        self.advance(now, profiles);
        if let Some(entry) = self.entries.remove(id) {
            profiles.remove_pod(entry.pod.workload);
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
        actions: &mut Vec<Action>,
    ) -> Option<Millis> {
        self.advance(now, profiles);
        // Tickets would pile up unread, and be obeyed all at once when the node is back.
        if !self.is_ready {
            return None;
        }
        let pricer = self.pricer(profiles);
        for entry in self.entries.values_mut() {
            if let (Phase::Starting(start), Stage::Running { .. }) = (&mut entry.phase, entry.pod.stage) {
                (start.cost, start.patience) = (pricer.cost(&entry.pod), entry.pod.patience);
            }
        }
        round::run(self, now, settings, &pricer, actions)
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
            start.serve(until, cores, least_cores.min(cores));
            start.crowded |= cores < 0.9 * budget.alone(&share).min(1.0);
        }
    }

    /// Load that no start explains is other work. A start that would have shown as more load was not computing.
    fn seen_load(&mut self, time: Millis, report: Report) {
        let Some(busy_millicores) = report.busy_millicores else { return };
        let since = time.saturating_sub(TELLING_SATURATION);
        let mut starts = self.entries.values().filter_map(Entry::start);
        let is_explained = since < self.last_start_ended || starts.any(|start| start.was_active(since));
        if report.saturated_ms == 0 {
            self.other_work = None;
        } else if report.saturated_ms >= TELLING_SATURATION && !is_explained {
            self.other_work.get_or_insert(OtherWork { is_slowing_starts: true });
        }
        let begun = |entry: &&Entry| matches!(entry.phase, Phase::Launching | Phase::Starting(_));
        let starts_cores: f64 = self.entries.values().filter(begun).map(|entry| entry.pod.share.most_cores()).sum();
        let unexplained = busy_millicores as f64 / 1000.0 - starts_cores;
        // Beside starts it is only a lower bound, which may not undo a fresh reading.
        if starts_cores == 0.0 || unexplained > self.allocatable_cores() - self.budget().cores {
            self.cores_taken = (unexplained.max(0.0), time);
        }
        let cores = self.allocatable_cores();
        for entry in self.entries.values_mut() {
            let would_show = entry.pod.share.least_cores().min(cores) * 1000.0;
            if let (Phase::Starting(start), true) = (&mut entry.phase, (busy_millicores as f64) < would_show / 2.0) {
                start.seen_idle(time);
            }
        }
    }

    fn begin_step(&mut self, now: Millis, id: &PodId, live: bool, profiles: &mut Profiles) -> Option<Notice> {
        let entry = self.entries.get_mut(id)?;
        end_start(entry, now, profiles);
        let pod = entry.pod.clone();
        let (hopeless, was_crowded) = (entry.failed_starts >= HOPELESS_AFTER, entry.was_crowded);
        if let (Stage::Running { age, .. } | Stage::Initializing { age, .. }, true) = (pod.stage, live) {
            self.least_age = self.least_age.min(age);
        }
        let start = |age: Millis, patience, measurable| {
            // Ages come in whole seconds from another clock.
            let lag = age.saturating_sub(self.least_age.saturating_sub(LONG_STATUS_LAG)).min(LATEST_NEWS);
            let began = now.saturating_sub(if live { lag } else { age }.saturating_sub(STATUS_LAG));
            let cost = self.pricer(profiles).cost(&pod);
            Phase::Starting(Start::new(began, if live { began } else { now }, patience, cost, measurable))
        };
        let phase = match pod.stage {
            Stage::Preparing if pod.has_waiter => Phase::Arriving,
            Stage::Waiting { .. } => Phase::Held,
            Stage::Launching if pod.has_waiter => Phase::Launching,
            Stage::Initializing { age, .. } if !hopeless => start(age, Patience::default(), false),
            Stage::Running { ready_after: Some(_), .. } if !live && pod.patience.ready_signal.is_some() => {
                Phase::Settled
            }
            Stage::Running { age, .. } if !hopeless => start(age, pod.patience, live && !pod.began_apart),
            _ => Phase::Settled,
        };
        let notice = match pod.stage {
            Stage::Running { run: 0, .. } if live && !pod.has_waiter => {
                round::would_hold(self, now, id, &self.pricer(profiles))
            }
            Stage::Running { run, .. } if live && was_crowded => Some(Notice::RestartedAfterCrowding { restarts: run }),
            _ => None,
        };
        let entry = self.entries.get_mut(id)?;
        entry.was_crowded &= notice.is_none();
        entry.enter(now, phase);
        if live && entry.start().is_some() {
            self.serve(now);
        }
        notice
    }

    fn finish_start(&mut self, now: Millis, id: &PodId, took: Millis, profiles: &mut Profiles) {
        let Some(entry) = self.entries.get_mut(id).filter(|entry| entry.pod.patience.ready_signal.is_some()) else {
            return;
        };
        if let Some(start) = entry.start() {
            if let Some(sample) = start.sample_at_ready(now, took, entry.pod.share) {
                profiles.learn(entry.pod.workload, sample);
            }
            entry.enter(now, Phase::Settled);
            self.last_start_ended = now;
            if let Some(other_work) = &mut self.other_work {
                other_work.is_slowing_starts =
                    entry.pod.patience.kills_after.is_some_and(|patience| took > patience / 4);
            }
        }
        (entry.failed_starts, entry.was_crowded) = (0, false);
    }
}

/// Ends whatever the pod was doing, short of Ready.
fn end_start(entry: &mut Entry, now: Millis, profiles: &mut Profiles) {
    if let Some(start) = entry.start().filter(|start| start.measurable) {
        if let Some(sample) = start.sample_at_end(now) {
            profiles.learn(entry.pod.workload, sample);
        }
        // Without a probe, outliving its count is as near to Ready as a start gets.
        let survived = entry.pod.patience.ready_signal.is_none() && now >= start.expires();
        entry.was_crowded = start.crowded && !survived;
        entry.failed_starts = if survived { 0 } else { entry.failed_starts + 1 };
    }
    entry.enter(now, Phase::Settled);
}

fn is_same_step(before: Stage, after: Stage) -> bool {
    match (before, after) {
        (Stage::Initializing { run: a, .. }, Stage::Initializing { run: b, .. })
        | (Stage::Running { run: a, .. }, Stage::Running { run: b, .. }) => a == b,
        _ => before == after,
    }
}
