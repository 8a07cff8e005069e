//! One pod of the model.

use std::ops::Range;

use rampmeter_core::waiter::Waiter;
use rampmeter_core::{Gate, Millis, PodId, Report, Stage, Ticket};
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};

use crate::outcome::Trace;
use crate::scenario::Placed;

pub(super) struct Waiting {
    pub waiter: Waiter,
    pub began: Millis,
    /// Its next poll, and whether it watches the CPU until then.
    pub polls: Millis,
    pub watches_cpu: bool,
    /// The agenda may still hold older wake-ups than this one.
    pub due: Millis,
    pub hold_ends: Millis,
}

pub(super) enum State {
    SetUp,
    Waiting(Box<Waiting>),
    Launching,
    Running { began: Millis, answers: bool, ready: Option<Millis> },
    BackOff,
}

/// What the API server has of a pod.
pub(super) struct Stored {
    pub id: PodId,
    pub gate: Gate,
    pub ticket: Option<Ticket>,
    pub report: Option<Report>,
    pub stage: Stage,
    pub created: Millis,
}

pub(super) struct Replica {
    pub state: State,
    pub trace: Trace,
    /// When its probes' tickers were started.
    pub probe_phase: Millis,
    /// The ticket that its waiter can read.
    pub volume: Option<Ticket>,
    /// `None` where no controller looks.
    pub stored: Option<Box<Stored>>,
    random: Xoshiro256PlusPlus,
}

impl Replica {
    pub fn new(placed: &Placed, seed: u64) -> Self {
        Self {
            state: State::SetUp,
            trace: Trace {
                service: placed.service,
                node: placed.node,
                ready_at: None,
                restarts: 0,
                timeline: Vec::new(),
            },
            probe_phase: 0,
            volume: None,
            stored: None,
            random: Xoshiro256PlusPlus::seed_from_u64(seed),
        }
    }

    pub fn between(&mut self, range: Range<Millis>) -> Millis {
        self.random.random_range(range)
    }

    pub fn draw(&mut self) -> f64 {
        self.random.random()
    }
}
