//! What follows when a pod moves from one stage to the next: starts begin, end, and show their cost.

use super::entry::{Entry, Phase, Standing};
use crate::estimate::load::Sightings;
use crate::estimate::profiles::Profiles;
use crate::estimate::start::Start;
use crate::estimate::{LATEST_NEWS, SPREAD};
use crate::{Gate, Millis, Notice, Pod, SECOND, Sample, Stage};

/// Margin: a pod that has failed this often is broken rather than starved, and no longer makes others wait.
/// But an app that exits by itself may only have lacked its database, so its next run is still measured as a start.
const HOPELESS_AFTER: u32 = 3;

/// Where samples go, with what they need to know of the node: its CPUs, and the cores that it has for starts.
pub(super) struct Lessons<'a> {
    pub profiles: &'a mut Profiles,
    pub cpus: f64,
    pub free_cores: f64,
}

impl Lessons<'_> {
    /// Teaches what a start that is Ready has shown so far. Its wall time serves its replicas until its counters come.
    pub fn learn(&mut self, now: Millis, entry: &mut Entry) {
        let (pod, cores_after) = (&entry.pod, entry.notes.meter.cores.unwrap_or(0.0));
        let Phase::Starting(start) = &mut entry.notes.phase else { return };
        let Some(sample) = start.sample(pod.most_cores(), self.cpus, cores_after).filter(|_| !pod.began_apart) else {
            return;
        };
        let old = start.taught.as_deref().copied();
        let node_millicores = old.map_or(Some((self.free_cores * 1000.0) as u64), |old| old.node_millicores);
        let sample = Sample { node_millicores, ..sample };
        // With no probe of its start, its time says nothing.
        if sample.is_measured() || (old.is_none() && start.patience.ready_signal.is_some()) {
            self.profiles.learn(now, pod, old.filter(Sample::is_measured), sample);
            start.taught = Some(sample.into());
        }
    }
}

pub(super) fn is_same_step(before: Stage, after: Stage) -> bool {
    match (before, after) {
        (Stage::Initializing { run: a, .. }, Stage::Initializing { run: b, .. })
        | (Stage::Waiting { run: a, .. }, Stage::Waiting { run: b, .. })
        | (Stage::Running { run: a, .. }, Stage::Running { run: b, .. }) => a == b,
        _ => before == after,
    }
}

/// Whether nothing that a decision depends on has changed, apart from the ticket and the policies.
pub(super) fn is_same_state(before: &Pod, after: &Pod) -> bool {
    let facts = |pod: &Pod| {
        (pod.stage.is_ready(), pod.share, pod.patience, pod.declared_cost, pod.has_deadline, pod.workload, pod.priority)
    };
    is_same_step(before.stage, after.stage) && facts(before) == facts(after)
}

/// The pod is at a new step. `live` says that it has only just got there.
pub(super) fn begin(
    now: Millis,
    entry: &mut Entry,
    live: bool,
    seen: &mut Sightings,
    profiles: &mut Profiles,
) -> Option<Notice> {
    profiles.stop_watching(&entry.pod.id);
    end_start(now, entry, profiles);
    let (pod, notes) = (&entry.pod, &entry.notes);
    let phase = match pod.stage {
        Stage::Preparing if pod.has_waiter => Phase::Arriving,
        Stage::Waiting { .. } => Phase::Held,
        Stage::Launching if pod.has_waiter => Phase::Launching,
        Stage::Running { ready_after: Some(_), .. } if !live && pod.patience.ready_signal.is_some() => Phase::Settled,
        Stage::Running { age, .. } if notes.failed_starts < HOPELESS_AFTER || pod.last_exit.is_some() => {
            // Ages are rounded up by half a second on average, and come from another clock.
            let age = if live { age.min(LATEST_NEWS) } else { age }.saturating_sub(SECOND / 2);
            Phase::Starting(Start::new(now, age, pod, live.then_some(notes.unseen)).into())
        }
        _ => Phase::Settled,
    };
    match (&notes.phase, &phase) {
        (Phase::Arriving, Phase::Held | Phase::Launching) if live => seen.set_up = now - notes.phase_since,
        (Phase::Held | Phase::Launching, Phase::Starting(start)) if live && entry.is_coming() => {
            seen.saw_release_take((now - notes.left_queue).saturating_sub(start.age(now)), notes.lacks_image);
        }
        _ => {}
    }
    entry.enter(now, phase);
    match entry.pod.stage {
        Stage::Waiting { age, .. } => {
            entry.notes.waiter_began = now.saturating_sub(age);
            entry.notes.joined_queue = if live { entry.notes.joined_queue } else { entry.notes.waiter_began };
        }
        Stage::Running { run, .. } if std::mem::take(&mut entry.notes.was_crowded) && live => {
            return Some(Notice::RestartedAfterCrowding { restarts: run });
        }
        _ => {}
    }
    None
}

fn end_start(now: Millis, entry: &mut Entry, profiles: &mut Profiles) {
    let Some(start) = entry.start() else { return };
    let kill = start.sample_of_kill(now).filter(|_| !entry.pod.is_deleted);
    if kill.is_some() || start.took.is_none() {
        kill.filter(|_| !entry.pod.began_apart).into_iter().for_each(|own| profiles.learn(now, &entry.pod, None, own));
        let (age, has_idled) = (start.age(now) as f64, kill.is_some() && start.has_idled());
        (entry.notes.was_crowded, entry.notes.idled_until_killed) = (age > (age - start.lost) * SPREAD, has_idled);
        entry.notes.failed_starts += 1;
    }
}

/// Its probes have found it Ready, or it has outlived them.
pub(super) fn come_up(now: Millis, entry: &mut Entry, profiles: &mut Profiles) {
    if std::mem::take(&mut entry.notes.idled_until_killed) {
        profiles.learn_reliance_on_kill(now, &entry.pod);
    }
    entry.notes.failed_starts = 0;
}

/// Brings the pod's standing with its policies up to date. `began` is the latest that a running app can have begun.
pub(super) fn update_standing(now: Millis, Entry { pod, notes, .. }: &mut Entry, began: Millis) {
    // A lifted gate counts like a waiter that has exited, except that it does not come back after a reboot.
    let is_lifted = pod.gate == Gate::Lifted;
    notes.standing = match (pod.stage, notes.standing) {
        (Stage::Preparing | Stage::Waiting { .. }, _) if !is_lifted => Standing::Waiting,
        (Stage::Running { .. }, Standing::Waiting | Standing::Left(_)) => {
            Standing::Running(*notes.app_began.insert(began))
        }
        (Stage::Launching, Standing::Running(_) | Standing::HasBeenReady) => Standing::Left(now),
        (stage, Standing::Waiting) if is_lifted || stage == Stage::Launching || pod.report.is_some() => {
            Standing::Left(now)
        }
        (_, standing) => standing,
    };
    if pod.stage.is_ready() {
        notes.standing = Standing::HasBeenReady;
    }
}
