//! What one start costs, in milliseconds of CPU time, and the work that it gives its node.

use super::SPREAD;
use super::tail::Tail;
use crate::{MINUTE, Millis, Patience, SECOND, Share};

/// Margin: a start is assumed to use this many cores until something shows otherwise.
pub(crate) const UNSEEN_CORES: f64 = 2.0;
/// Margin: the part of its patience that a start may be planned to take. The rest is for what the forecast leaves out.
const USABLE_PATIENCE: f64 = 0.9;
/// Margin: stands in for the patience of a pod that no probe kills.
const NOMINAL_PATIENCE: Millis = 15 * SECOND;
/// Margin: more patience than this usually means a generous owner, and not a long start.
const LONGEST_TELLING_PATIENCE: Millis = 2 * MINUTE;
/// Margin: a start that is still computing may need this many times what it has used.
const MAY_NEED: f64 = 4.0;
/// Margin: a declared cost that is out by more than this factor is wrong, and not merely rough.
const PLAINLY_WRONG: f64 = 2.0;
/// Measured: from the end of a start's work until the kubelet has probed it and stamped it Ready.
pub(super) const READY_LAG: f64 = 1500.0;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Source {
    /// Nothing is known.
    #[default]
    Guess,
    /// Every start was killed, so the true cost may be any amount higher.
    LowerBound,
    OtherVersion,
    WallTime,
    Declared,
    Counters,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Cost {
    pub source: Source,
    pub expected: f64,
    /// What its starts have shown that it needs at least, and at most.
    pub bounds: (f64, f64),
    /// The time in which it sleeps before it computes.
    pub wait: f64,
    /// The most cores that it has been seen to use at once. In a crowd it uses fewer than it could.
    pub cores: Option<f64>,
    pub tail: Tail,
}

/// Work for the CPU: a start that is running or about to, or the tail of one. Times are milliseconds from now.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Job {
    pub share: Share,
    /// The most that it can use at once.
    pub cores: f64,
    /// How long its app has run, and when it begins to compute.
    pub age: Millis,
    pub begins: f64,
    /// The CPU time that it needs until it is Ready, and after that.
    pub work: f64,
    pub tail: f64,
    /// The part of `work` that is probably done already, by an app that we have yet to hear of.
    pub unseen: f64,
    /// What it may need beyond that, and when it must be Ready if a probe would kill it.
    pub margin: f64,
    pub deadline: Option<f64>,
    pub is_guess: bool,
    /// It should be computing and is not: it waits for a database, an image or a kubelet.
    pub is_stalled: bool,
}

impl Cost {
    /// The one ranking of sources. A declared cost gives the CPU time, unless the workload's starts refute it.
    pub fn rank(declared: Option<Millis>, learned: Option<Self>) -> Self {
        let (cost, declared) = (learned.unwrap_or_default(), declared.map(|cpu| cpu as f64));
        let (least, most) = cost.bounds;
        let is_refuted = |cpu: &f64| least > cpu * PLAINLY_WRONG || most * PLAINLY_WRONG < *cpu;
        let may_refute = !matches!(cost.source, Source::Guess | Source::OtherVersion);
        let declared = declared.filter(|cpu| !(may_refute && is_refuted(cpu)));
        declared.map_or(cost, |expected| Self { expected, source: Source::Declared, ..cost })
    }

    /// A learned cost, as it holds for a pod of the same version or of another.
    pub fn in_version(self, is_same: bool) -> Self {
        if is_same { self } else { Self { source: Source::OtherVersion, ..self } }
    }

    /// It has been measured or declared.
    pub fn is_known(&self) -> bool {
        matches!(self.source, Source::Counters | Source::Declared)
    }

    /// It comes from starts of this very version that turned Ready.
    pub fn is_timed(&self) -> bool {
        matches!(self.source, Source::Counters | Source::WallTime)
    }

    /// The CPU time that it surely needs. Wall time may have been spent waiting, so only its lower bound counts.
    pub fn least(&self) -> f64 {
        match self.source {
            Source::Counters | Source::Declared => self.expected,
            Source::WallTime | Source::LowerBound => self.bounds.0,
            Source::Guess | Source::OtherVersion => 0.0,
        }
    }

    /// The least time that it takes on an idle node. Threads that nobody has seen may fill its limit, or the node.
    pub fn time_alone(&self, share: Share, node_cores: f64) -> Millis {
        let cores = Self { cores: self.cores.or(Some(node_cores)), ..*self }.cores_on(share, node_cores);
        (self.wait + self.least() / cores).ceil() as Millis
    }

    /// Whether probes of this `patience` surely kill it even on an idle node, which pacing can't prevent.
    pub fn is_too_slow_alone(&self, share: Share, node_cores: f64, patience: Millis) -> bool {
        self.time_alone(share, node_cores) > patience
    }

    /// The most that it may use at once.
    pub fn cores_on(&self, share: Share, node_cores: f64) -> f64 {
        self.cores.unwrap_or(UNSEEN_CORES).min(share.most_cores()).min(node_cores)
    }

    /// A start on so many `cores` that has `used` this much CPU time, and whose app runs at `launch`.
    ///
    /// The owner's own patience tells how long it is meant to take. That caps any figure which no counter has borne
    /// out, and half of it is the guess. Both grow with what the start really uses.
    pub(crate) fn job(&self, share: Share, patience: Patience, cores: f64, used: f64, launch: f64) -> Job {
        let own = patience.own.unwrap_or(NOMINAL_PATIENCE).max(SECOND);
        let speed = cores.max(share.most_cores().min(1.0));
        let cap = own.min(LONGEST_TELLING_PATIENCE) as f64 * speed;
        let is_claim = self.source != Source::Counters && self.expected - used > cap.max(MAY_NEED * used);
        let is_guess = is_claim || matches!(self.source, Source::Guess | Source::LowerBound);
        let guess = self.expected.clamp(cap / 2.0, cap) - used;
        let if_long = (MAY_NEED * used).min(own as f64 * speed - used).max(used / MAY_NEED);
        // A cost from wall time has had the usual lag taken off. But a quick kubelet may have had none.
        let lag = if self.source == Source::WallTime { READY_LAG.min(self.expected) } else { 0.0 };
        Job {
            share,
            cores,
            age: -launch as Millis,
            begins: (launch + self.wait).max(0.0),
            work: if is_guess { guess.max(if_long) } else { (self.expected - used).max(0.0) },
            tail: self.tail.cpu as f64,
            unseen: 0.0,
            margin: if is_guess { 0.0 } else { lag.max(self.expected * (SPREAD - 1.0)) },
            deadline: patience.kills_after.map(|patience| launch + patience as f64 * USABLE_PATIENCE),
            is_guess,
            is_stalled: false,
        }
    }
}

impl Job {
    pub fn is_computing(&self) -> bool {
        self.begins == 0.0 && !self.is_stalled && self.work > self.unseen
    }

    /// What has kept it for so long is expected to keep it as long again.
    pub fn stalled_for(self, time: Millis) -> Self {
        Self { begins: self.begins.max(time as f64), is_stalled: true, ..self }
    }
}
