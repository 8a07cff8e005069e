//! One pod of the model.

use std::ops::Range;

use rampmeter_core::waiter::Waiter;
use rampmeter_core::{Exit, Gate, Millis, Pod, PodId, Report, Stage, Ticket};
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};

use crate::Placed;
use crate::counters::Cached;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Activity {
    SetUp,
    Held,
    Starting,
    /// A start that ended in a kill.
    Wasted,
    BackOff,
    Ready,
    /// It has been deleted, as only a real pod is.
    Gone,
}

#[derive(Clone, Debug)]
pub struct Trace {
    /// Its [`Placed::number`].
    pub number: u64,
    pub service: usize,
    pub node: usize,
    pub ready_at: Option<Millis>,
    pub restarts: u32,
    /// Those of them that followed the app's own exit.
    pub exits: u32,
    /// How long its app's last run took to answer.
    pub took: Millis,
    /// When each began. Empty unless the run keeps timelines.
    pub timeline: Vec<(Millis, Activity)>,
}

pub(crate) struct Waiting {
    pub waiter: Waiter,
    pub began: Millis,
    /// Its next poll, and whether it watches the CPU until then.
    pub polls: Millis,
    pub watches_cpu: bool,
    /// The agenda may still hold older wake-ups than this one.
    pub due: Millis,
    pub hold_ends: Millis,
}

pub(crate) enum State {
    SetUp,
    Waiting(Box<Waiting>),
    Launching,
    Running { began: Millis, answers: bool, ready: Option<Millis> },
    BackOff,
}

/// What the API server has of a pod.
pub(crate) struct Stored {
    pub id: PodId,
    pub gate: Gate,
    pub ticket: Option<Ticket>,
    pub report: Option<Report>,
    pub stage: Stage,
    /// When the kubelet told of `stage`, and when the app that it tells of began.
    pub told: Millis,
    pub began: Option<Millis>,
    pub last_exit: Option<Exit>,
    pub created: Millis,
    /// Stands in for its service's.
    pub edited: Option<Box<Pod>>,
}

pub(crate) struct Replica {
    pub state: State,
    pub trace: Trace,
    /// When its probes' tickers were started.
    pub probe_phase: Millis,
    /// The ticket that its waiter can read.
    pub volume: Option<Ticket>,
    /// `None` where no controller looks.
    pub stored: Option<Box<Stored>>,
    /// The CPU time of its tasks that have ended, and the part of it that earlier runs of its app used.
    pub used: f64,
    pub used_before_run: f64,
    /// It is in the first half of its start, and has yet to look for what it needs.
    pub is_unchecked: bool,
    pub last_exit: Option<Exit>,
    /// How often it has been replaced.
    pub moves: u32,
    /// The counters of the pod and of its app.
    pub cached: [Cached; 2],
    random: Xoshiro256PlusPlus,
}

impl Replica {
    pub fn new(placed: &Placed, seed: u64) -> Self {
        Self {
            state: State::SetUp,
            trace: Trace {
                number: placed.number,
                service: placed.service,
                node: placed.node,
                ready_at: None,
                restarts: 0,
                exits: 0,
                took: 0,
                timeline: Vec::new(),
            },
            probe_phase: 0,
            volume: None,
            stored: None,
            used: 0.0,
            used_before_run: 0.0,
            is_unchecked: false,
            last_exit: None,
            moves: 0,
            cached: Default::default(),
            random: Xoshiro256PlusPlus::seed_from_u64(seed),
        }
    }

    /// Nothing of it runs, and its next waiter will find the ticket that the API server has.
    pub fn go_down(&mut self) {
        self.state = State::SetUp;
        self.volume = self.stored.as_ref().and_then(|stored| stored.ticket.clone());
    }

    pub fn between(&mut self, range: Range<Millis>) -> Millis {
        self.random.random_range(range)
    }

    pub fn draw(&mut self) -> f64 {
        self.random.random()
    }
}
