//! One running start: how far it has got.
//!
//! The kubelet's counters give its CPU time every 10 to 20 s. In between it is credited with its share of the node.

use super::cost::{Cost, Job, Source};
use super::counters::{COUNTER_PERIOD, Progress};
use super::load::SMALL_LOAD;
use super::profile::{LONGEST_START_CPU, Sample};
use super::{LATEST_NEWS, ROUNDING, SPREAD};
use crate::{MINUTE, Millis, Patience, Pod, SECOND};

/// Margin: how long a start is taken to last if it has no probes at all.
pub(crate) const SETTLING: Millis = 10 * SECOND;
/// Margin: how long a start is followed if no probe can kill it.
const LONGEST_UNWATCHED: Millis = 10 * MINUTE;
/// Margin: a start that uses less than this part of the CPU that is there for it is taken to be sleeping.
pub(super) const LITTLE: f64 = 0.25;

#[derive(Clone, Debug, Default)]
pub(crate) struct Start {
    began: Millis,
    pub patience: Patience,
    /// What its limit allowed when it began. A boost has ended by the time that its last counters come.
    pub(super) first_most_cores: f64,
    /// We saw it begin, so `offers` covers its whole life.
    pub(super) was_seen_to_begin: bool,
    /// How long it took to turn Ready, by the node's clock.
    pub took: Option<Millis>,
    pub(super) readings: Vec<Progress>,
    /// The cores that were there for it, each with the start's age when that figure began to hold.
    pub(super) offers: Vec<(Millis, f64)>,
    /// Its age when it was last credited.
    served: Millis,
    /// Its last counter, plus what it has been offered since.
    used: f64,
    /// How much later it is for having shared the CPU.
    pub lost: f64,
    /// What it was last seen to use, where that differs from what its workload is thought to.
    seen_cores: Option<f64>,
    /// Since what age it has been seen to sleep.
    pub asleep_since: Option<Millis>,
    /// The sample that its counters have added to its workload's profile so far.
    pub taught: Option<Box<Sample>>,
}

impl Start {
    /// One that we saw begin has had `unseen` CPU time at most. Any other is credited for its whole `age`.
    pub fn new(now: Millis, age: Millis, pod: &Pod, unseen: Option<f64>) -> Self {
        let (began, first_most_cores, was_seen_to_begin) =
            (now.saturating_sub(age), pod.most_cores(), unseen.is_some());
        let (served, used) = unseen.map_or((0, 0.0), |unseen| (age, unseen.min(age as f64)));
        Self { began, patience: pod.patience, first_most_cores, was_seen_to_begin, served, used, ..Self::default() }
    }

    pub fn age(&self, now: Millis) -> Millis {
        now.saturating_sub(self.began)
    }

    /// When we stop following it if nothing else happens. Once its probes have found it Ready, it only waits for its
    /// counters. Otherwise it is followed until a kill would have shown.
    pub fn expires(&self) -> Millis {
        let lasts = match (self.took, self.patience) {
            (Some(took), Patience { ready_signal: Some(_), .. } | Patience { kills_after: None, .. }) => took,
            (_, Patience { kills_after, .. }) => kills_after.unwrap_or(LONGEST_UNWATCHED),
        };
        self.began + lasts.min(LONGEST_START_CPU) + 3 * COUNTER_PERIOD
    }

    /// Whether it would have passed its owner's own patience by now even with no crowd.
    pub fn has_had_its_time(&self, now: Millis) -> bool {
        self.age(now) as f64 - self.lost >= self.patience.own.unwrap_or(SETTLING) as f64
    }

    pub fn offer(&self) -> f64 {
        self.offers.last().map_or(0.0, |&(_, cores)| cores)
    }

    /// Whether it has had all the CPU that it should need, and has failed a probe since.
    fn has_overrun(&self, now: Millis, cost: &Cost) -> bool {
        let Some(signal) = self.patience.ready_signal else { return false };
        let next_try = signal.period + 2 * ROUNDING;
        self.age(now) > signal.delay + next_try && self.used > cost.expected * SPREAD + self.offer() * next_try as f64
    }

    /// What it has yet to do. Once it is Ready, that is at most its tail.
    pub fn job(&self, now: Millis, pod: &Pod, cost: &Cost, node_cores: f64) -> Job {
        let cores = Cost { cores: self.seen_cores.or(cost.cores), ..*cost }.cores_on(pod.share, node_cores);
        let cost = if self.has_overrun(now, cost) { Cost { source: Source::Guess, ..*cost } } else { *cost };
        let mut job = cost.job(pod.share, self.patience, cores, self.used, -(self.age(now) as f64));
        job.tail = (job.tail - (self.used - cost.expected).max(0.0)).max(0.0);
        if self.took.is_some() {
            return Job { begins: 0.0, work: 0.0, margin: 0.0, deadline: None, is_guess: false, ..job };
        }
        job.begins = if self.proven() as f64 > cost.expected * LITTLE { 0.0 } else { job.begins };
        self.asleep_since.map_or(job, |since| job.stalled_for(self.age(now).saturating_sub(since)))
    }

    /// Whether it was last seen to sleep while most of the CPU that it wanted was there for it.
    pub fn has_idled(&self) -> bool {
        self.asleep_since.is_some() && self.offer() > LITTLE.min(self.first_most_cores / 2.0)
    }

    fn proven(&self) -> Millis {
        self.readings.last().map_or(0, |reading| reading.cpu)
    }

    /// Credits it with `offer` cores until `now`, if its `job` has begun.
    pub fn serve(&mut self, now: Millis, job: &Job, offer: f64) {
        if self.offer() != offer {
            self.offers.push((if self.offers.is_empty() { 0 } else { self.served }, offer));
        }
        let time = self.age(now).saturating_sub(self.served) as f64;
        self.served = self.age(now);
        if job.begins == 0.0 && !job.is_stalled {
            self.used += offer * time;
            self.lost += if job.work > 0.0 { time * (1.0 - offer / job.cores) } else { 0.0 };
        }
    }

    /// The CPU time that was there for it between two ages.
    pub(super) fn offered(&self, from: Millis, until: Millis) -> f64 {
        let add = |(sum, until): (f64, Millis), &(since, cores): &(Millis, f64)| {
            (sum + cores * until.saturating_sub(since.max(from)) as f64, until.min(since))
        };
        self.offers.iter().rev().fold((0.0, until), add).0
    }

    /// A waiter has seen free cores while the node's starts used only this `part` of what we thought.
    pub fn saw_free_cores(&mut self, part: f64) {
        if part < LITTLE {
            self.asleep_since.get_or_insert(0);
        } else if part * SPREAD < 1.0 {
            self.seen_cores = Some(self.offer() * part);
        }
    }

    pub fn read(&mut self, now: Millis, reading: Progress, cost: &Cost) {
        let last = self.readings.last().copied().unwrap_or_default();
        // A counter that is stamped in the future would look like one from after Ready, and every later one would be
        // ignored.
        if reading.at <= last.at || reading.cpu < last.cpu || reading.latest > self.age(now) + 2 * LATEST_NEWS {
            return;
        }
        self.readings.push(reading);
        let from = last.at.max(cost.wait as Millis);
        if let Some(time) = reading.at.checked_sub(from).filter(|&time| time >= COUNTER_PERIOD / 4) {
            let [used, offered] =
                [(reading.cpu - last.cpu) as f64, self.offered(from, reading.at)].map(|cpu| cpu / time as f64);
            let was_asleep = self.asleep_since.take();
            if used < SMALL_LOAD.min(offered * LITTLE) {
                self.asleep_since = was_asleep.or(Some(from));
            } else if was_asleep.is_none() {
                // A crowd that we don't see would look the same, so counters show it to be no narrower than a thread.
                let is_plain = used * SPREAD < offered || used > offered * SPREAD;
                self.seen_cores = is_plain.then_some(used).or(self.seen_cores).map(|cores| cores.max(1.0));
            }
        }
        let since = if reading.cpu as f64 > cost.expected * LITTLE { reading.at } else { reading.at.max(from) };
        self.used = reading.cpu as f64 + self.asleep_since.map_or(self.offered(since, self.served), |_| 0.0);
    }
}
