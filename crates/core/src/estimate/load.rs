//! What has been seen of a node: the load of the pods that are not starting, and how long its kubelet takes.

use super::cost::UNSEEN_CORES;
use super::counters::{COUNTER_PERIOD, Counter};
use crate::{MINUTE, Millis, SECOND};

/// Margin: a pod that uses less than this many cores gets them whatever its weight, so it needs no claim of its own.
pub(crate) const SMALL_LOAD: f64 = 0.05;
/// Margin: how long a figure for a node's load is believed.
const LOAD_MEMORY: Millis = MINUTE;
/// Measured: from deciding on a release to the app's first instruction. The kubelet refreshes the ticket, sees the
/// waiter's exit and launches the app.
const USUAL_LATENCY: Millis = 2200;

/// One pod's use, from its cgroup's counter.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Meter {
    last: Option<Counter>,
    pub cores: Option<f64>,
}

impl Meter {
    /// Returns the length of the time that `cores` now covers, if the counter is new and believable.
    pub fn read(&mut self, counter: Counter, node_cpus: f64) -> Option<Millis> {
        if self.last.is_some_and(|last| counter.at.abs_diff(last.at) < COUNTER_PERIOD / 4) {
            return None;
        }
        let last = self.last.replace(counter)?;
        let window = counter.at.checked_sub(last.at)?;
        let cores = counter.cpu.checked_sub(last.cpu)? as f64 / window as f64;
        self.cores = Some(Some(cores).filter(|&cores| cores <= node_cpus)?);
        Some(window)
    }
}

#[derive(Debug, Default)]
pub(crate) struct Sightings {
    /// How many CPUs its pods share, by its waiters' affinity mask.
    pub shared_cpus: Option<u64>,
    pub has_cgroup_v1: bool,
    pub counters_read: Option<Millis>,
    /// The cores that are surely used by something other than starts, and when. It is used where there are no counters.
    other_load: Option<(f64, Millis)>,
    /// The cores that its starts used, each, when a waiter last saw free ones.
    pub width: Option<f64>,
    /// Running means of what releases took beyond the usual: with the image on the node, and without.
    delays: [Millis; 2],
    /// How long the last pod took from its arrival to its waiter.
    pub set_up: Millis,
}

impl Sightings {
    pub fn has_counters(&self, now: Millis) -> bool {
        self.counters_read.is_some_and(|read| now < read + LOAD_MEMORY)
    }

    pub fn has_other_load(&self, now: Millis) -> bool {
        self.other_load.is_some_and(|(_, seen)| now < seen + LOAD_MEMORY)
    }

    pub fn other_load(&self, now: Millis) -> f64 {
        self.other_load.filter(|&(_, seen)| now < seen + LOAD_MEMORY).map_or(0.0, |(cores, _)| cores)
    }

    /// At `time`, `busy` cores were in use, of which starts may have used `starts`.
    pub fn saw_load(&mut self, time: Millis, busy: f64, starts: f64) {
        self.other_load = Some((self.other_load(time).clamp((busy - starts).max(0.0), busy), time));
    }

    /// What a start is taken to use here, even if it has been seen to use less: that may have been in a crowd.
    pub fn least_cores(&self) -> f64 {
        self.width.map_or(UNSEEN_CORES, |cores| cores.clamp(1.0, UNSEEN_CORES))
    }

    pub fn latency(&self, lacks_image: bool) -> Millis {
        USUAL_LATENCY + self.delays[usize::from(lacks_image)]
    }

    /// One slow release may be chance, so each counts as at most three times the mean, or a minute.
    pub fn saw_release_take(&mut self, time: Millis, lacks_image: bool) {
        let delay = time.min(3 * self.latency(lacks_image)).min(MINUTE).saturating_sub(USUAL_LATENCY);
        self.delays[usize::from(lacks_image)] = (2 * self.delays[usize::from(lacks_image)] + delay) / 3;
    }

    /// A released pod that is this much later than the latency has stalled. A slow kubelet is slow with every step.
    pub fn leeway(&self) -> Millis {
        self.set_up.clamp(2 * SECOND, MINUTE)
    }
}
