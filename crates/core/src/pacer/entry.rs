//! One pod on a node: where it is on its way to Ready, and what its ticket says.

use super::replicas::Enrolment;
use crate::estimate::LATEST_NEWS;
use crate::estimate::cost::Job;
use crate::estimate::load::{Meter, Sightings};
use crate::estimate::start::Start;
use crate::protocol::delivery::Delivery;
use crate::{Cost, Millis, Order, Pod, Reason, SECOND, Stage, Terms, Ticket, Told};

/// Measured: an app that isn't running this long after its waiter left is waiting for its image.
const LONGEST_LAUNCH: Millis = 4 * SECOND;
/// Measured: how long a pod takes to be set up when nothing holds it up, such as a volume or our own image.
const USUAL_SETUP: Millis = 5 * SECOND;

#[derive(Clone, Debug, Default)]
pub(super) enum Phase {
    /// Its waiter has yet to run.
    Arriving,
    Held,
    Launching,
    Starting(Box<Start>),
    /// It does not count as a start.
    #[default]
    Settled,
}

/// How far a pod has got as its policies count it: a restart in place is no new start.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Standing {
    #[default]
    Waiting,
    /// Both with the time since when.
    Left(Millis),
    Running(Millis),
    HasBeenReady,
}

/// What we have noted of a pod, beyond what the cluster shows.
#[derive(Clone, Debug, Default)]
pub(super) struct Notes {
    pub phase: Phase,
    pub phase_since: Millis,
    /// When it last began to wait, and when it was last let go or went.
    pub joined_queue: Millis,
    pub left_queue: Millis,
    /// When its waiter began, by the pod's status.
    pub waiter_began: Millis,
    pub standing: Standing,
    /// The latest that its app can have begun.
    pub app_began: Option<Millis>,
    pub held_for: Option<Reason>,
    /// The wait that a policy's rate, or a long queue, may need.
    pub needed_wait: Millis,
    /// The pod has had its Event for this phase.
    pub explained: bool,
    /// No pod with its images ran on the node when it was last queued.
    pub lacks_image: bool,
    /// The CPU time that its app has probably had, although we have yet to hear that it runs.
    pub unseen: f64,
    /// Starts in a row that ended short of Ready, and how the last of them went.
    pub failed_starts: u32,
    pub was_crowded: bool,
    pub idled_until_killed: bool,
    /// Its use of the CPU while it is not starting.
    pub meter: Meter,
    /// Pods are being listed again, and it has not been shown yet.
    pub is_unlisted: bool,
}

#[derive(Clone, Debug)]
pub(super) struct Entry {
    /// Its labels are left out, and are in `enrolment`.
    pub pod: Pod,
    pub enrolment: Enrolment,
    /// As of the last round.
    pub cost: Cost,
    pub delivery: Delivery,
    pub notes: Notes,
}

impl Entry {
    /// A pod that comes from a list, and not `live` from the watch, has a ticket of unknown age. A first ticket has
    /// stood only since its waiter began, which the kubelet may not have reported yet.
    pub fn new(now: Millis, pod: Pod, live: bool) -> Self {
        let is_first = pod.ticket.as_ref().is_some_and(|own| own.reason == Some(Reason::New));
        let listed = (is_first && pod.stage == Stage::Preparing).then(|| now.saturating_sub(LATEST_NEWS));
        let delivery = Delivery::sent_at(if live { Some(now) } else { listed });
        Self { pod, enrolment: Enrolment::default(), cost: Cost::default(), delivery, notes: Notes::default() }
    }

    pub fn terms(&self) -> &Terms {
        &self.enrolment.terms
    }

    pub fn enter(&mut self, now: Millis, phase: Phase) {
        let (was_waiting, was_held, was_released) = (self.is_waiting(), self.is_held(), self.is_released());
        (self.notes.phase, self.notes.phase_since, self.notes.explained) = (phase, now, false);
        match (was_waiting, self.is_waiting()) {
            (false, true) => (self.notes.joined_queue, self.notes.needed_wait) = (now, 0),
            // The waiter has exited, so a ticket that is still unsent is no longer needed.
            (true, false) => self.delivery.abandon(),
            _ => {}
        }
        // A release that came before the waiter counts from when the waiter shows.
        if !(was_held && was_released) && (self.is_released() || (was_waiting && !self.is_waiting())) {
            self.notes.left_queue = now;
        }
        self.notes.unseen = if self.is_coming() { self.notes.unseen } else { 0.0 };
        if !matches!(self.notes.phase, Phase::Settled) {
            self.notes.meter = Meter::default();
        }
    }

    /// The ticket that we have decided on, or else the one that the cluster shows.
    pub fn ticket(&self) -> Option<&Ticket> {
        self.delivery.pending().or(self.pod.ticket.as_ref())
    }

    /// How long its waiter has run, if it does.
    pub fn waited(&self, now: Millis) -> Option<Millis> {
        self.is_held().then(|| now.saturating_sub(self.notes.waiter_began))
    }

    pub fn told(&self, now: Millis) -> Told {
        Told::of(self.ticket(), self.waited(now).unwrap_or(Millis::MAX))
    }

    pub fn has_reason(&self, reason: Reason) -> bool {
        self.ticket().is_some_and(|ticket| ticket.reason == Some(reason))
    }

    /// The free millicores on its idle ticket, if it has one.
    pub fn when_free(&self) -> Option<u64> {
        self.ticket().filter(|_| self.is_waiting())?.when_free()
    }

    /// Its waiter has yet to exit.
    pub fn is_waiting(&self) -> bool {
        matches!(self.notes.phase, Phase::Arriving | Phase::Held)
    }

    pub fn is_held(&self) -> bool {
        matches!(self.notes.phase, Phase::Held)
    }

    pub fn is_released(&self) -> bool {
        self.is_waiting() && self.ticket().is_some_and(|ticket| ticket.order == Order::Go)
    }

    pub fn is_queued(&self) -> bool {
        self.is_waiting() && !self.is_released()
    }

    /// It has been let go, and its app is not seen to run yet.
    pub fn is_coming(&self) -> bool {
        self.is_released() || matches!(self.notes.phase, Phase::Launching)
    }

    pub fn is_starting(&self) -> bool {
        self.is_coming() || self.start().is_some_and(|start| start.took.is_none())
    }

    /// Whether its waiter has run before, as it has after a reboot.
    pub fn waits_again(&self) -> bool {
        matches!(self.pod.stage, Stage::Waiting { run: 1.., .. })
    }

    /// Whether its waiter should run in a moment. A ticket that is there before it saves the pod two seconds. But the
    /// kubelet could act on it much later, when a policy's limit is full.
    pub fn is_about_to_wait(&self, now: Millis) -> bool {
        self.pod.waiter_is_first && now < self.notes.phase_since + USUAL_SETUP && !self.terms().can_hold()
    }

    /// One that takes far longer than usual is stuck, as on a missing Secret.
    pub fn is_being_set_up(&self, now: Millis) -> bool {
        matches!(self.notes.phase, Phase::Arriving) && now < self.notes.phase_since + 6 * USUAL_SETUP
    }

    pub fn is_pulling(&self, now: Millis) -> bool {
        let awaits_app = matches!(self.notes.phase, Phase::Launching) || (self.pod.awaits_app && self.is_starting());
        awaits_app && now >= self.notes.phase_since + LONGEST_LAUNCH
    }

    pub fn start(&self) -> Option<&Start> {
        if let Phase::Starting(start) = &self.notes.phase { Some(start) } else { None }
    }

    pub fn start_mut(&mut self) -> Option<&mut Start> {
        if let Phase::Starting(start) = &mut self.notes.phase { Some(start) } else { None }
    }

    /// Its whole start, if it were released now.
    pub fn next_job(&self, node_cores: f64, seen: &Sightings) -> Job {
        let (cores, launch) = (self.cost.cores_on(self.pod.share, node_cores), seen.latency(self.notes.lacks_image));
        self.cost.job(self.pod.share, self.pod.patience, cores, 0.0, launch as f64)
    }

    /// What it has yet to do, if it has been let go. Once it has a meter, that tells what it uses.
    pub fn job(&self, now: Millis, node_cores: f64, seen: &Sightings) -> Option<Job> {
        if let Some(start) = self.start() {
            return self.notes.meter.cores.is_none().then(|| start.job(now, &self.pod, &self.cost, node_cores));
        }
        let (job, latency) =
            (self.is_coming().then(|| self.next_job(node_cores, seen))?, seen.latency(self.notes.lacks_image));
        let time = if self.delivery.is_unsent() { 0 } else { now.saturating_sub(self.notes.left_queue) };
        if time > latency + seen.leeway() {
            let delay = (time - latency) as f64;
            let later = Job { begins: job.begins + delay, deadline: job.deadline.map(|at| at + delay), ..job };
            return Some(later.stalled_for(time));
        }
        let unseen = self.notes.unseen.min(job.work);
        let deadline = job.deadline.map(|at| at - time as f64);
        Some(Job { begins: (job.begins - time as f64).max(0.0), unseen, deadline, ..job })
    }
}
