//! What follows when a pod moves from one stage to the next: starts begin, end, and show their cost.

use super::entry::{Entry, Phase};
use super::{Node, traffic};
use crate::cost::Cost;
use crate::profiles::Profiles;
use crate::start::{LATEST_NEWS, LONG_STATUS_LAG, STATUS_LAG, Start};
use crate::{Millis, Notice, Patience, Pod, Stage};

/// A pod that has failed this often is broken rather than starved, and no longer makes others wait.
const HOPELESS_AFTER: u32 = 3;

impl Node {
    pub(super) fn begin_step(
        &mut self,
        now: Millis,
        index: usize,
        live: bool,
        profiles: &mut Profiles,
    ) -> Option<Notice> {
        let entry = &mut self.entries[index];
        profiles.stop_watching(&entry.pod.id);
        if !entry.phase.is_before_release() {
            end_start(entry, now, profiles);
        }
        let pod = entry.pod.clone();
        let (hopeless, was_crowded) = (entry.failed_starts >= HOPELESS_AFTER, entry.was_crowded);
        if let (Stage::Running { age, .. } | Stage::Initializing { age, .. }, true) = (pod.stage, live) {
            self.least_age = self.least_age.min(age);
        }
        let start = |age: Millis, patience, measurable| {
            // Ages come in whole seconds from another clock.
            let lag = age.saturating_sub(self.least_age.saturating_sub(LONG_STATUS_LAG)).min(LATEST_NEWS);
            let began = now.saturating_sub(if live { lag } else { age }.saturating_sub(STATUS_LAG));
            let cost = self.cost(profiles, &pod, &mut None);
            let cost = if patience == pod.patience { cost } else { Cost { wait: 0.0, ..cost } };
            Phase::Starting(Start::new(began, if live { began } else { now }, patience, cost, measurable).into())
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
                self.reprice(profiles);
                traffic::would_hold(self, now, index, self.cost(profiles, &pod, &mut None))
            }
            Stage::Running { run, .. } if live && was_crowded => Some(Notice::RestartedAfterCrowding { restarts: run }),
            _ => None,
        };
        let entry = &mut self.entries[index];
        entry.was_crowded &= notice.is_none();
        entry.enter(now, phase);
        if let (Stage::Waiting { age, .. }, false) = (pod.stage, live) {
            entry.joined_queue = now.saturating_sub(age);
        }
        if live && entry.start().is_some() {
            self.serve_newcomer(now, index);
        }
        notice
    }

    pub(super) fn finish_start(&mut self, now: Millis, index: usize, took: Millis, profiles: &mut Profiles) {
        let Some(entry) = self.entries.get_mut(index).filter(|entry| entry.pod.patience.ready_signal.is_some()) else {
            return;
        };
        if let Some(start) = entry.start() {
            if let Some(sample) = start.sample_at_ready(now, took, entry.pod.share) {
                profiles.learn(now, &entry.pod, sample);
            }
            entry.enter(now, Phase::Settled);
            entry.tail = profiles.tail(&entry.pod).filter(|tail| tail.cpu > 0).map(Box::new);
            self.other_work.start_ended(now, took, entry.pod.patience);
        }
        (entry.failed_starts, entry.was_crowded) = (0, false);
    }
}

/// Ends whatever the pod was doing, short of Ready.
pub(super) fn end_start(entry: &mut Entry, now: Millis, profiles: &mut Profiles) {
    if let Some(start) = entry.start().filter(|start| start.measurable) {
        if let Some(sample) = start.sample_at_end(now) {
            profiles.learn(now, &entry.pod, sample);
        }
        // Without a probe, outliving its count is as near to Ready as a start gets.
        let survived = entry.pod.patience.ready_signal.is_none() && now >= start.expires();
        entry.was_crowded = start.crowded && !survived;
        entry.failed_starts = if survived { 0 } else { entry.failed_starts + 1 };
    }
    entry.enter(now, Phase::Settled);
}

pub(super) fn is_same_step(before: Stage, after: Stage) -> bool {
    match (before, after) {
        (Stage::Initializing { run: a, .. }, Stage::Initializing { run: b, .. })
        | (Stage::Waiting { run: a, .. }, Stage::Waiting { run: b, .. })
        | (Stage::Running { run: a, .. }, Stage::Running { run: b, .. }) => a == b,
        _ => before == after,
    }
}

/// Whether nothing has changed that a decision rests on, the ticket apart.
pub(super) fn is_same_state(before: &Pod, after: &Pod) -> bool {
    let facts = |pod: &Pod| {
        (pod.stage.is_ready(), pod.share, pod.patience, pod.declared_cost, pod.has_deadline, pod.workload, pod.priority)
    };
    is_same_step(before.stage, after.stage) && facts(before) == facts(after) && before.labels == after.labels
}
