//! What waiters' reports, and readings where the cluster has them, tell of a node's load.

use super::Node;
use super::entry::{Entry, Phase};
use crate::{MINUTE, Millis, Patience, Reading, Report};

/// Setting up a few containers doesn't fill the CPU for this long.
const TELLING_SATURATION: Millis = 400;
const SPARE_CORES: f64 = 0.5;
const LOAD_MEMORY: Millis = MINUTE;

/// Load that no start explains: pods that serve, or what they burn after Ready.
#[derive(Debug, Default)]
pub(super) struct OtherWork {
    cores: f64,
    cores_seen: Millis,
    fills_cpu: bool,
    /// Since it has filled the CPU, no start has ended, or the last one took over half of its patience.
    slows_starts: bool,
    last_start_ended: Millis,
    last_report: Option<Millis>,
}

impl OtherWork {
    pub fn cores(&self, now: Millis) -> f64 {
        if now < self.cores_seen + LOAD_MEMORY { self.cores } else { 0.0 }
    }

    pub fn fills_cpu(&self) -> bool {
        self.fills_cpu
    }

    pub fn is_unseen(&self, now: Millis) -> bool {
        self.last_report.is_none_or(|time| now >= time + LOAD_MEMORY)
    }

    /// Whether a part of the budget would soon be handed back for want of a reading.
    pub fn needs_reading(&self, now: Millis) -> bool {
        self.cores(now) >= 1.0 && now >= self.cores_seen + LOAD_MEMORY / 3
    }

    pub fn last_start_ended(&self) -> Millis {
        self.last_start_ended
    }

    /// On a full CPU starts go one at a time, and slow ones wait for it to be idle.
    pub fn forbids_release(&self, is_any_starting: bool) -> bool {
        self.fills_cpu && (self.slows_starts || is_any_starting)
    }

    pub fn start_ended(&mut self, now: Millis, took: Millis, patience: Patience) {
        self.last_start_ended = now;
        self.slows_starts = patience.kills_after.is_some_and(|patience| took > patience / 2);
    }
}

impl Node {
    /// Only a window with no start in it shows the other work.
    pub fn measured(&mut self, reading: Reading) {
        let has_begun = |entry: &Entry| entry.start().is_some_and(|start| start.was_active(reading.ended));
        let other = &mut self.other_work;
        let is_plain = other.last_start_ended < reading.began() && !self.entries.iter().any(has_begun);
        if is_plain && reading.ended > other.cores_seen {
            (other.cores, other.cores_seen) = (reading.millicores as f64 / 1000.0, reading.ended);
            other.last_report = other.last_report.max(Some(reading.ended));
        }
    }

    pub(super) fn seen_load(&mut self, time: Millis, report: Report) {
        self.other_work.last_report = Some(time);
        let Some(busy_millicores) = report.busy_millicores else { return };
        let (busy, all) = (busy_millicores as f64 / 1000.0, self.allocatable_cores());
        let other = &mut self.other_work;

        let since = time.saturating_sub(TELLING_SATURATION);
        let mut starts = self.entries.iter().filter_map(Entry::start);
        let is_explained = since < other.last_start_ended || starts.any(|start| start.was_active(since));
        if report.saturated_ms == 0 {
            other.fills_cpu = false;
        } else if report.saturated_ms >= TELLING_SATURATION && !is_explained && !other.fills_cpu {
            (other.fills_cpu, other.slows_starts) = (true, true);
        }

        let begun = self.entries.iter().filter(|entry| matches!(entry.phase, Phase::Launching | Phase::Starting(_)));
        let starts_cores: f64 = begun.map(|entry| entry.pod.share.most_cores()).sum();
        // Beside starts it is only a lower bound, which may not undo a fresh reading.
        if starts_cores == 0.0 || busy - starts_cores > other.cores(time) {
            (other.cores, other.cores_seen) = (busy - starts_cores, time);
        } else if report.saturated_ms > 0 && other.cores(time) >= 1.0 {
            // With less other work, the starts that the budget allows would not fill the CPU.
            other.cores_seen = time;
        }

        // With CPU to spare, each start uses what it can: at most the load, less the least that the others use.
        let is_midway = |entry: &Entry| entry.start().is_some_and(|start| start.is_midway(time));
        let surplus = busy
            - self
                .entries
                .iter()
                .filter(|entry| is_midway(entry))
                .map(|entry| entry.pod.share.least_cores())
                .sum::<f64>();
        // With less load than that, one of them is not computing after all.
        if busy + SPARE_CORES <= all && surplus > -SPARE_CORES / 2.0 {
            for entry in self.entries.iter_mut().filter(|entry| is_midway(entry)) {
                let cores = (entry.pod.share.least_cores() + surplus).min(entry.pod.share.most_cores());
                if let Phase::Starting(start) = &mut entry.phase {
                    start.cores_seen = Some(start.cores_seen.unwrap_or(0.0).max(cores));
                }
            }
        }

        // A start that would have shown as more load than this was not computing.
        for entry in self.entries.iter_mut().filter(|entry| busy < entry.pod.share.least_cores().min(all) / 2.0) {
            if let Phase::Starting(start) = &mut entry.phase {
                start.seen_idle(time);
            }
        }
    }
}
