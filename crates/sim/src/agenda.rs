//! What is due to happen, in order.

use std::collections::BTreeMap;

use rampmeter_core::{Millis, Ticket};

/// Well below any latency in the model. Things that fall in one step share the work that follows from them.
const STEP: Millis = 50;

/// Each names a pod, or for `WorkEnds` and `NodeArrives` a node. A run number tells whether it has been overtaken by a kill.
pub(crate) enum Happening {
    Created(usize),
    Bound(usize),
    Arrives(usize),
    WaiterBegins(usize),
    WaiterWakes(usize),
    TicketArrives(usize, Option<Box<Ticket>>),
    AppBegins(usize),
    Computes(usize, u32),
    WorkEnds(usize),
    LastProbe(usize, u32),
    Ready(usize),
    Status(usize),
    Reads,
    NodeArrives(usize),
    Rebalances,
}

pub(crate) fn rounded(time: Millis) -> Millis {
    time.div_ceil(STEP).saturating_mul(STEP)
}

#[derive(Default)]
pub(crate) struct Agenda(BTreeMap<Millis, Vec<Happening>>);

impl Agenda {
    pub fn add(&mut self, time: Millis, happening: Happening) {
        self.0.entry(rounded(time)).or_default().push(happening);
    }

    pub fn next_time(&self) -> Option<Millis> {
        self.0.keys().next().copied()
    }

    pub fn take_until(&mut self, now: Millis) -> Vec<Happening> {
        self.0.first_entry().filter(|first| *first.key() <= now).map(|first| first.remove()).unwrap_or_default()
    }
}
