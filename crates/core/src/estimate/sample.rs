//! What one start shows of its workload's cost, once it has ended.

use super::counters::Progress;
use super::load::SMALL_LOAD;
use super::profile::{Basis, LONGEST_START_CPU, Sample, UNMETERED};
use super::start::{LITTLE, Start};
use super::{LATEST_NEWS, ROUNDING};
use crate::Millis;

impl Start {
    /// The sample from a start that turned Ready. It could use `most_cores`, and used `cores_after` once it was Ready.
    pub fn sample(&self, most_cores: f64, cpus: f64, cores_after: f64) -> Option<Sample> {
        let (took, most_cores) = (self.took?, most_cores.max(self.first_most_cores).min(cpus));
        let ended = took + ROUNDING;
        // A counter is a lower bound only if a probe surely failed after it was read, however late Ready was reported.
        let before = |time: Millis| self.readings.iter().rfind(|reading| reading.latest <= time).copied();
        let least = self.last_failure(2).and_then(before).map_or(0, |reading| reading.cpu);
        let last = before(ended).unwrap_or_default();
        let by_time = last.cpu + ((ended - last.earliest) as f64 * most_cores) as Millis;
        let Some(&after) = self.readings.iter().find(|reading| reading.earliest >= ended) else {
            let offered = last.cpu + self.offered(last.at, took.max(ROUNDING / 2)) as Millis;
            return self.was_seen_to_begin.then(|| Sample::new(Basis::WallTime(offered.min(by_time)), least, by_time));
        };
        let most = after.cpu.min(by_time);
        // `cores_after` was seen later, maybe with more room. Until `after` it ran no faster than it had while starting.
        let burnt = (cores_after.min(after.cores_since(last)) * (after.at - took) as f64) as Millis;
        let cpu = after.cpu.saturating_sub(burnt).clamp(last.cpu, most);
        let unread = (cores_after * UNMETERED.saturating_sub(after.at - took) as f64) as Millis;
        // CPU that it used after Ready is left out, because it would look like more threads.
        let cores = self.widest(if cores_after > LITTLE { last.at } else { ended }).map(|own| own.min(most_cores));
        Some(Sample {
            wait: self.wait(cpu, cores.unwrap_or(0.0).max(1.0)),
            most_wait: took.saturating_sub((cpu as f64 / most_cores) as Millis),
            millicores: cores.map(|cores| (cores * 1000.0) as u64),
            cpu_after: if cores_after > SMALL_LOAD { after.cpu - cpu + unread } else { after.cpu - most },
            ..Sample::new(Basis::Counters(cpu), least, most)
        })
    }

    /// The sample from a start that has ended, if its probes were due to kill it. Otherwise it crashed.
    pub fn sample_of_kill(&self, now: Millis) -> Option<Sample> {
        let is_unready = self.took.is_none() || self.patience.ready_signal.is_none();
        self.patience.kills_after.filter(|&patience| is_unready && self.age(now) + ROUNDING >= patience)?;
        let last = self.readings.last().copied().unwrap_or_default();
        let cpu = last.cpu + self.asleep_since.map_or(self.offered(last.at, self.age(now)) as Millis, |_| 0);
        let basis = if self.readings.is_empty() { Basis::WallTime(cpu) } else { Basis::Counters(cpu) };
        Some(Sample { was_killed: true, ..Sample::new(basis, last.cpu, LONGEST_START_CPU.max(last.cpu)) })
    }

    /// An age at which it still failed its probes. A kubelet that is short of CPU reports Ready late.
    fn last_failure(&self, periods: u64) -> Option<Millis> {
        let signal = self.patience.ready_signal?;
        self.took?.checked_sub(signal.period.saturating_mul(periods) + LATEST_NEWS).filter(|&age| age >= signal.delay)
    }

    /// The most cores that it used between two counters, if its work was over by `ended`.
    fn widest(&self, ended: Millis) -> Option<f64> {
        let readings = std::iter::once(Progress::default()).chain(self.readings.iter().copied());
        let spans = readings.zip(&self.readings).filter(|(from, _)| from.at < ended);
        // Over a short time, rounding and a tail would be most of the figure.
        spans
            .map(|(from, to)| (to.cpu - from.cpu) as f64 / (to.at.min(ended) - from.at).max(2 * ROUNDING) as f64)
            .reduce(f64::max)
    }

    /// How long it slept at first. Its early counters tell that, or else the last probe that it failed.
    fn wait(&self, cpu: Millis, cores: f64) -> Millis {
        let early = self.readings.partition_point(|reading| (reading.cpu as f64) < cpu as f64 * LITTLE);
        let marks = self.readings.iter().take(early + 1).filter(|own| (own.cpu as f64) < cpu as f64 * (1.0 - LITTLE));
        let last_failure = self.last_failure(1).filter(|_| early == 0).map(|age| (age, cpu));
        let marks = marks.map(|own| (own.at, own.cpu)).chain(last_failure);
        let began = marks.map(|(age, cpu)| self.began_computing(age, cpu, cores)).max();
        began.filter(|&age| age > ROUNDING && self.was_seen_to_begin).unwrap_or(0)
    }

    /// When it must have begun, to have used `cpu` by that `age` on at most so many `cores`.
    fn began_computing(&self, mut age: Millis, cpu: Millis, cores: f64) -> Millis {
        let mut left = cpu as f64;
        for &(from, offer) in self.offers.iter().rev() {
            let had = age.saturating_sub(from) as f64 * offer.min(cores);
            if had >= left && from < age {
                return age - (left / offer.min(cores)) as Millis;
            }
            (left, age) = (left - had, age.min(from));
        }
        0
    }
}
