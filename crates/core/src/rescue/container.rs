//! What one container's status shows of its starts.
//!
//! A status keeps the last two runs, and not why they ended. A run counts as killed by a probe if a signal ended it at
//! about the time when that probe gives up.

use std::ops::Range;

use super::Seconds;

/// Kubernetes: twice the kubelet's longest back-off. An older end is not part of a loop.
pub(super) const RECENT: Seconds = 600;
/// Margin: how long a start that no probe kills is taken to compute.
const UNWATCHED: Seconds = 60;
/// Measured: what a busy kubelet adds to a kill, or to a restart that has no back-off.
const KUBELET_DELAY: Seconds = 15;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Init,
    Sidecar,
    App,
}

/// The probe that can kill a start.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Probe {
    /// Otherwise it is the liveness probe.
    pub is_startup: bool,
    /// The soonest that it kills.
    pub patience: Seconds,
    /// What a late first try, its timeouts and the grace period can add to that.
    pub slack: Seconds,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct End {
    pub run: Range<Seconds>,
    pub exit_code: i32,
    pub is_out_of_memory: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Container {
    pub name: Box<str>,
    pub role: Role,
    pub probe: Option<Probe>,
    /// If false, the pod is Ready as soon as it runs, and only outliving its liveness probe shows that it is up.
    pub tells_when_up: bool,
    pub has_answered: bool,
    /// When its pod last turned Ready, or stopped being so.
    pub readiness_changed: Option<Seconds>,
    pub running_since: Option<Seconds>,
    /// How its last run ended, if it is restarted afterwards and the node has not rebooted since.
    pub last_end: Option<End>,
    pub restarts: i32,
    pub is_in_back_off: bool,
    /// The kubelet's reason, if it can't be run at all.
    pub trouble: Option<Box<str>>,
    /// Its first run waited for a waiter or a gate.
    pub is_paced: bool,
    /// In a new pod, its first run would wait for a waiter or a gate.
    pub is_paceable: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    Probe,
    OutOfMemory,
    /// This and the next hold the exit code.
    Exit(i32),
    Signal(i32),
}

impl Cause {
    /// `was_due` says that the run lasted until a probe of its start could kill it.
    pub fn of(exit_code: i32, is_out_of_memory: bool, was_due: bool) -> Self {
        let is_signal = matches!(exit_code, 137 | 143);
        match exit_code {
            _ if is_out_of_memory => Self::OutOfMemory,
            // An app that handles SIGTERM exits with 0.
            code if was_due && (is_signal || code == 0) => Self::Probe,
            code if is_signal => Self::Signal(code),
            code => Self::Exit(code),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Crash {
    pub run: Range<Seconds>,
    pub cause: Cause,
    /// Its start was over by then.
    pub had_come_up: bool,
}

impl Container {
    pub fn patience(&self) -> Option<Seconds> {
        self.probe.as_ref().map(|probe| probe.patience)
    }

    fn longest_start(&self) -> Seconds {
        self.probe.as_ref().map_or(UNWATCHED, |probe| probe.patience + probe.slack + KUBELET_DELAY)
    }

    fn is_up(&self, now: Seconds) -> bool {
        self.running_since.is_some_and(|began| self.has_answered || now - began > self.longest_start())
    }

    /// Whether it is computing its start. A plain init container never counts, because it may only be waiting for
    /// something.
    pub(super) fn is_starting(&self, now: Seconds) -> bool {
        let could_be = self.role != Role::Init && (self.tells_when_up || self.last_end.is_some());
        could_be && self.running_since.is_some() && !self.is_up(now)
    }

    pub(super) fn is_about_to_restart(&self, now: Seconds) -> bool {
        let has_just_ended = self.last_end.as_ref().is_some_and(|end| now - end.run.end < KUBELET_DELAY);
        has_just_ended && self.role != Role::Init && self.running_since.is_none() && self.trouble.is_none()
    }

    pub(super) fn is_at_risk(&self, now: Seconds) -> bool {
        let is_unpaced = !self.is_paced || self.last_end.is_some();
        is_unpaced && self.probe.is_some() && (self.is_starting(now) || self.is_about_to_restart(now))
    }

    /// When it may have been computing, in this run and the one before.
    pub(super) fn starting_times(&self, now: Seconds) -> impl Iterator<Item = Range<Seconds>> {
        let end = if self.is_starting(now) { Some(now) } else { self.readiness_changed };
        let runs = self.running_since.map(|began| began..end.unwrap_or(began)).into_iter();
        let runs = runs.chain(self.last_end.as_ref().map(|end| end.run.clone())).filter(|_| self.role != Role::Init);
        runs.map(|run| run.start..run.end.min(run.start + self.longest_start()))
    }

    /// How its last run ended, unless it has come up since.
    pub fn crash(&self, now: Seconds) -> Option<Crash> {
        let end = self.last_end.as_ref().filter(|end| !self.is_up(now) && now - end.run.end < RECENT)?;
        // Both times are rounded down.
        let length = end.run.end - end.run.start + 1;
        // A pod that stopped being Ready as this run ended was Ready during it.
        let was_ready = self.tells_when_up
            && self.readiness_changed.is_some_and(|time| time > end.run.start.midpoint(end.run.end) + 1);
        let had_come_up = was_ready || length > self.longest_start();
        let was_due = !had_come_up && self.patience().is_some_and(|patience| length >= patience);
        let cause = Cause::of(end.exit_code, end.is_out_of_memory, was_due);
        Some(Crash { run: end.run.clone(), cause, had_come_up })
    }
}
