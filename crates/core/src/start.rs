//! One running start, and how much CPU it has had.
//!
//! Nothing on the node measures that for us. It is worked out from who else was starting, and corrected by probes and
//! by waiters that saw the CPU idle.

use std::collections::VecDeque;

use crate::cost::Cost;
use crate::forecast::Job;
use crate::{MINUTE, Millis, Patience, ReadySignal, SECOND, Sample, Share};

/// How long the kubelet usually takes to tell of a change, and the most that we allow for.
pub(crate) const STATUS_LAG: Millis = 500;
pub(crate) const LONG_STATUS_LAG: Millis = 1500;
/// What a kubelet that is setting up dozens of pods can take.
pub(crate) const LATEST_NEWS: Millis = 5 * SECOND;
/// "Well inside its patience": the rest is for what the model leaves out.
const USABLE_PATIENCE: f64 = 0.9;
/// How long a start counts if it has no probes at all.
const SETTLING: Millis = 10 * SECOND;
/// How long it counts if no probe kills it. It may be waiting for a peer that we hold.
const UNWATCHED: Millis = MINUTE;
/// The part of a known wait that a start confirms just by not being Ready sooner.
const WAIT_KEPT: f64 = 0.95;
const FAR_SHORT: f64 = 0.6;
const LONGEST_COUNT: Millis = 5 * MINUTE;

/// Whether a start is computing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Activity {
    Waiting,
    /// It has had even its cautious cost.
    Overdue,
    Possible,
    Likely,
}

#[derive(Clone, Debug)]
pub(crate) struct Start {
    began: Millis,
    /// This and `cost` are refreshed by the node as it learns more.
    pub patience: Patience,
    pub cost: Cost,
    /// CPU time had so far, at recent points in time. Never empty.
    served: VecDeque<(Millis, f64)>,
    /// The same, if it has one thread and every other start is as costly as it may be.
    served_at_least: f64,
    /// Until when it is taken to have stopped computing, because the CPU was seen idle.
    quiet_until: Millis,
    /// When the CPU was last seen idle.
    idle_at: Option<Millis>,
    /// The most cores that it can have used when a waiter saw the node with CPU to spare.
    pub cores_seen: Option<f64>,
    /// We saw it begin, so what it is served is its cost.
    pub measurable: bool,
    /// It has had less CPU than it would have had alone.
    pub crowded: bool,
    /// The longest backlog that the kubelet has had meanwhile. A Ready that is late by this much proves nothing.
    pub backlog: Millis,
}

/// How long a start may take, if a probe would kill it.
pub(crate) fn time_allowed(patience: Patience) -> Option<f64> {
    patience.kills_after.map(|time| time as f64 * USABLE_PATIENCE - STATUS_LAG as f64)
}

impl Start {
    /// For a start that we only now learn of, `served` is 0: that overstates what is left, which is the safe side.
    pub fn new(began: Millis, served_from: Millis, patience: Patience, cost: Cost, measurable: bool) -> Self {
        let served = VecDeque::from([(served_from, 0.0)]);
        Self {
            began,
            patience,
            cost,
            served,
            served_at_least: 0.0,
            quiet_until: 0,
            idle_at: None,
            cores_seen: None,
            measurable,
            crowded: false,
            backlog: 0,
        }
    }

    /// When it stops counting, Ready or not.
    pub fn expires(&self) -> Millis {
        let time = match self.patience {
            // The kill comes up to a period later than the soonest that it can.
            Patience { kills_after: Some(time), ready_signal } => {
                time.saturating_add(ready_signal.map_or(0, |signal| signal.period))
            }
            Patience { kills_after: None, ready_signal: Some(_) } => UNWATCHED,
            Patience { kills_after: None, ready_signal: None } => SETTLING,
        };
        self.began + time.min(LONGEST_COUNT)
    }

    fn latest(&self) -> (Millis, f64) {
        self.served[self.served.len() - 1]
    }

    fn served_at(&self, time: Millis) -> f64 {
        match self.served.partition_point(|&(at, _)| at <= time) {
            0 => self.served[0].1,
            next if next == self.served.len() => self.latest().1,
            next => {
                let ((from, before), (to, after)) = (self.served[next - 1], self.served[next]);
                before + (after - before) * (time - from) as f64 / (to - from) as f64
            }
        }
    }

    pub fn serve(&mut self, until: Millis, cores: f64, least_cores: f64) {
        let (last, served) = self.latest();
        if until > last {
            self.served.push_back((until, served + cores * (until - last) as f64));
            self.served_at_least += least_cores * (until - last) as f64;
        }
        let needed = self.patience.ready_signal.map_or(0, |signal| signal.period) + LONG_STATUS_LAG + 2 * LATEST_NEWS;
        while self.served.len() > 2 && self.served[1].0 + needed < until {
            self.served.pop_front();
        }
    }

    pub fn served(&self) -> f64 {
        self.latest().1
    }

    /// It was credited with CPU time that turns out to have been another's.
    pub fn debit(&mut self, time: f64) {
        self.served_at_least = (self.served_at_least - time).max(0.0);
    }

    /// The CPU time that it had had at a probe which it must have failed, if its answer reaches us within `lag`.
    fn proven_need(&self, now: Millis, lag: Millis) -> f64 {
        let Some(ReadySignal { delay, period }) = self.patience.ready_signal else { return 0.0 };
        let failed_probe = now.saturating_sub(period + lag);
        if failed_probe < self.began + delay { 0.0 } else { self.served_at(failed_probe) }
    }

    /// What is left. A start that has outrun a figure is taken to have a good part of the way still to go, and
    /// as much again if the figure was a guess.
    pub fn left(&self, now: Millis) -> Cost {
        let served = self.latest().1;
        let proven =
            if served > self.cost.expected { self.proven_need(now, LONG_STATUS_LAG + self.backlog) } else { 0.0 };
        let left = |total: f64, served: f64, overrun| if proven > total { overrun } else { (total - served).max(0.0) };
        let expected = left(self.cost.expected, served, if self.cost.known { proven * 0.3 } else { proven });
        let belies_guess = !self.cost.known && proven > 2.0 * self.cost.expected;
        let cautious = if belies_guess { self.cost.worst } else { self.cost.cautious };
        let cautious = left(cautious, self.served_at_least, proven * 0.3).max(expected);
        let worst = left(self.cost.worst, self.served_at_least, proven * 0.5).max(cautious);
        Cost { expected, cautious, worst, wait: self.wait_left(now), ..self.cost }
    }

    pub fn activity(&self, now: Millis) -> Activity {
        if self.is_quiet(now) || self.wait_left(now) > 0.0 {
            return Activity::Waiting;
        }
        match (self.latest().1 >= self.cost.expected).then(|| self.left(now)) {
            Some(left) if left.cautious == 0.0 => Activity::Overdue,
            Some(left) if left.expected == 0.0 => Activity::Possible,
            _ => Activity::Likely,
        }
    }

    /// Of the wait that its workload is known to begin with.
    pub fn wait_left(&self, now: Millis) -> f64 {
        (self.cost.wait - now.saturating_sub(self.began) as f64).max(0.0)
    }

    /// Whether it is sure to be computing at `time`, as far as anything is.
    pub fn is_midway(&self, time: Millis) -> bool {
        time >= self.began + STATUS_LAG && self.wait_left(time) == 0.0 && self.latest().1 < self.cost.expected
    }

    /// Whether it may have been using the CPU at `time`.
    pub fn was_active(&self, time: Millis) -> bool {
        self.began <= time && !self.is_quiet(time)
    }

    pub fn is_quiet(&self, now: Millis) -> bool {
        now < self.quiet_until
    }

    /// `None` if it has nothing left to ask of the CPU.
    pub fn job(&self, now: Millis, share: Share) -> Option<Job> {
        let left = self.left(now);
        let used = now.saturating_sub(self.began) as f64 + left.wait;
        let (share, time_allowed) = (share.up_to(left.cores), time_allowed(self.patience).map(|time| time - used));
        (!self.is_quiet(now) && left.worst > 0.0).then_some(Job {
            share,
            begins: left.wait,
            left,
            time_allowed,
            may_be_waiting: left.wait > 0.0 || self.idle_at.is_some(),
        })
    }

    /// The CPU was idle at `time`, so this start was not computing. If its next probe fails all the same, it was
    /// waiting for something, and counts again.
    pub fn seen_idle(&mut self, time: Millis) {
        if time < self.began + STATUS_LAG || self.is_quiet(time) {
            return;
        }
        self.idle_at = Some(time);
        if self.wait_left(time) > 0.0 {
            return;
        }
        let served = self.served_at(time);
        self.served.iter_mut().for_each(|point| point.1 = point.1.min(served));
        self.served_at_least = self.served_at_least.min(served);
        // So far short of its known cost, it is waiting for something, and its work is still to come.
        let is_far_short = self.cost.known && served + (LONG_STATUS_LAG as f64) < self.cost.expected * FAR_SHORT;
        self.quiet_until = match self.patience.ready_signal {
            Some(_) if is_far_short => self.quiet_until,
            Some(ReadySignal { delay, period }) => time.max(self.began + delay) + period + 2 * LONG_STATUS_LAG,
            None => Millis::MAX,
        };
    }

    /// How long it was taken to be done, if it has failed a probe since. It may have computed all that time.
    fn wrongly_quiet(&self, ready_at: Millis) -> Millis {
        let Some((idle_at, signal)) = self.idle_at.zip(self.patience.ready_signal) else { return 0 };
        let was_not_done = idle_at.max(self.began + signal.delay) + signal.period + LONG_STATUS_LAG < ready_at;
        if was_not_done { ready_at.min(self.quiet_until).saturating_sub(idle_at) } else { 0 }
    }

    /// What it shows by turning Ready now, `took` after it began by the node's clock.
    pub fn sample_at_ready(&self, now: Millis, took: Millis, share: Share) -> Option<Sample> {
        // The node's clock counts whole seconds, so it only corrects news that was held up.
        let ready_at = now.min(self.began + took + SECOND);
        let unwatched = took.saturating_sub(now.saturating_sub(self.began) + SECOND);
        let uncredited =
            unwatched as f64 * share.least_cores() + self.wrongly_quiet(ready_at) as f64 * share.most_cores();
        let most = self.served_at(ready_at) + uncredited;
        // A backlog delays the stamp too, though by less than the news.
        let least = self.proven_need(ready_at, 2 * STATUS_LAG + self.backlog * 2 / 5).min(most);
        // After a longer silence we no longer know who shared the CPU with whom.
        let timely = (now - ready_at).max(unwatched) <= LATEST_NEWS;
        (self.measurable && timely).then(|| self.sample(least, most, ready_at, share))
    }

    fn sample(&self, least: f64, most: f64, ready_at: Millis, share: Share) -> Sample {
        let took = ready_at.saturating_sub(self.began) as f64;
        // Idle CPU before a probe that it went on to fail shows a wait. Without such news a known wait fades.
        let last_failure =
            self.patience.ready_signal.map(|signal| (signal.delay, signal.period + 2 * LONG_STATUS_LAG + self.backlog));
        let is_proof = |&idle_at: &Millis| {
            last_failure.is_some_and(|(delay, lag)| idle_at.max(self.began + delay) + lag < ready_at)
        };
        let seen_wait = self.idle_at.filter(is_proof).map_or(0, |idle_at| idle_at - self.began) as f64;
        let wait = seen_wait.max(self.cost.wait * WAIT_KEPT).min(took);
        // It was credited with more cores than it turned out to use.
        let cores = self.cores_seen.map(|cores| cores.max(1.0)).filter(|_| share.most_cores() > 1.0);
        let scale = cores.map_or(1.0, |cores| (cores * took / most.max(1.0)).min(1.0));
        let least = if wait > self.cost.wait { least - (wait - self.cost.wait) * share.most_cores() } else { least };
        let millicores = cores.map(|cores| (cores * 10.0).round() as u64 * 100);
        Sample { wait: wait as Millis, millicores, ..Sample::between(least.max(0.0) * scale, most * scale) }
    }

    /// What it shows by being over without ever having been seen Ready.
    pub fn sample_at_end(&self, now: Millis) -> Option<Sample> {
        let served = self.latest().1;
        let out_of_patience = self.patience.kills_after.is_some_and(|time| now.saturating_sub(self.began) >= time);
        let sample = match self.patience.ready_signal {
            // Idle CPU is the only end that such a start has.
            None if self.is_quiet(now) => Some(Sample::between(served / 2.0, served)),
            Some(_) if out_of_patience && !self.is_quiet(now) => {
                Some(Sample { was_killed: self.crowded, ..Sample::between(served, 2.0 * served) })
            }
            _ => None,
        };
        sample.filter(|_| self.measurable)
    }
}
