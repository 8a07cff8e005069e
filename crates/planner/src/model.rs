//! A discrete-event model of a cluster. Under [`Strategy::Rampmeter`] it drives the real core and the real waiter.

mod agenda;
mod control;
mod cpu;
mod kubelet;
mod probing;
mod replica;
mod waiting;

use std::sync::Arc;

use rampmeter_core::{Limits, MINUTE, Millis, Pacer, Policy, Rate, SECOND};
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use rayon::prelude::*;

use crate::scenario::Placed;
use crate::service::Service;
use crate::{Event, Outcome, Scenario};
use agenda::{Agenda, Happening};
use cpu::Processor;
pub(crate) use kubelet::{LEAST_LATENCY, POD_WORK, WAITER_WORK};
use replica::Replica;

/// The clock starts here, so that what was running already has a past.
const ORIGIN: Millis = 60 * MINUTE;
/// Enough for a workload's replicas to learn from each other much as in the whole cluster.
const CELL_NODES: usize = 500;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Strategy {
    Unpaced,
    /// By hand: so many pods of the whole cluster are created at once, again and again.
    FixedRate(Rate),
    /// No probe ever kills.
    LongProbes,
    Rampmeter,
}

impl Strategy {
    pub fn name(self) -> &'static str {
        match self {
            Self::Unpaced => "unpaced",
            Self::FixedRate(_) => "fixed-rate",
            Self::LongProbes => "long-probes",
            Self::Rampmeter => "rampmeter",
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Run {
    pub strategy: Strategy,
    pub horizon: Millis,
    pub seed: u64,
    pub keeps_timelines: bool,
}

struct Node {
    name: Arc<str>,
    cpu: Processor,
    /// The kubelet looks at its containers once a second, this far into it.
    relist_phase: Millis,
    /// When it will be through with the pods that it has been given.
    set_up_until: Millis,
}

struct Model<'a> {
    scenario: &'a Scenario,
    /// Those of its cell.
    pods: &'a [Placed],
    run: Run,
    now: Millis,
    agenda: Agenda,
    nodes: Vec<Node>,
    replicas: Vec<Replica>,
    pacer: Option<Pacer>,
    /// Those whose CPU has to be divided again.
    disturbed: Vec<usize>,
    ready: usize,
    writes: u64,
    cpu_changes: Vec<f64>,
}

/// The nodes of a large cluster are modelled apart, in cells that each have a controller, unless something ties their
/// pods together. The cells don't depend on the machine, so neither does the result.
fn cells(scenario: &Scenario, strategy: Strategy) -> Vec<Vec<Placed>> {
    let spans_nodes = |policy: &Arc<Policy>| policy.cluster != Limits::default() || !policy.after.is_empty();
    let is_tied = scenario.services.iter().any(|service| service.is_ordered)
        || (strategy == Strategy::Rampmeter && scenario.policies.iter().any(spans_nodes));
    let count = if is_tied { 1 } else { scenario.machines.len().div_ceil(CELL_NODES) };
    let mut cells = vec![Vec::new(); count];
    let steered = scenario.steered_pods.as_ref().filter(|_| strategy == Strategy::Rampmeter);
    steered
        .unwrap_or(&scenario.pods)
        .iter()
        .for_each(|pod| cells[pod.node * count / scenario.machines.len()].push(*pod));
    cells
}

/// `progress` is told how many more pods are Ready.
pub fn simulate(scenario: &Scenario, run: Run, progress: &(dyn Fn(usize) + Sync)) -> Outcome {
    let cells = cells(scenario, run.strategy);
    let of_cell = |pods: &Vec<Placed>| Model::new(scenario, pods, run).finish(progress);
    let outcomes: Vec<_> =
        if cells.len() == 1 { cells.iter().map(of_cell).collect() } else { cells.par_iter().map(of_cell).collect() };
    outcomes.into_iter().reduce(Outcome::merge).expect("a scenario has a node")
}

impl<'a> Model<'a> {
    fn new(scenario: &'a Scenario, pods: &'a [Placed], run: Run) -> Self {
        // A stream for each pod, so that every strategy meets the same luck as far as it can.
        let mut seeds = Xoshiro256PlusPlus::seed_from_u64(run.seed);
        let node = |machine: &crate::Machine| Node {
            name: machine.name.as_str().into(),
            cpu: Processor::new(machine.allocatable.millicores),
            relist_phase: seeds.random_range(0..SECOND),
            set_up_until: 0,
        };
        let nodes = scenario.machines.iter().map(node).collect();
        let first_seed: u64 = seeds.random();
        let mut model = Self {
            scenario,
            pods,
            run,
            now: ORIGIN,
            agenda: Agenda::default(),
            nodes,
            replicas: pods.iter().map(|placed| Replica::new(placed, first_seed.wrapping_add(placed.number))).collect(),
            pacer: None,
            disturbed: Vec::new(),
            ready: 0,
            writes: 0,
            cpu_changes: Vec::new(),
        };
        if run.strategy == Strategy::Rampmeter {
            model.start_controller();
        }
        for (index, placed) in pods.iter().enumerate() {
            model.nodes[placed.node].cpu.reserve(scenario.services[placed.service].pod.share);
            if placed.starts && !model.follows_another(index) {
                let delay = match run.strategy {
                    // Nobody can pace a kubelet's own pods by hand.
                    Strategy::FixedRate(rate) if !model.is_reboot() => {
                        placed.number / Millis::from(rate.pods) * rate.per
                    }
                    _ => 0,
                };
                model.agenda.add(ORIGIN.saturating_add(delay), Happening::Created(index));
            }
        }
        model
    }

    fn finish(mut self, progress: &dyn Fn(usize)) -> Outcome {
        let wanted = self.pods.iter().filter(|pod| pod.starts).count();
        while self.ready < wanted {
            let before = self.ready;
            if !self.step() {
                self.now = ORIGIN + self.run.horizon;
                break;
            }
            if self.ready > before {
                progress(self.ready - before);
            }
        }
        let learned = self.pacer.iter_mut().flat_map(|pacer| pacer.unstored_profiles(ORIGIN));
        let starters = self.replicas.into_iter().zip(self.pods).filter(|(_, placed)| placed.starts);
        Outcome {
            strategy: self.run.strategy,
            ended: self.now - ORIGIN,
            writes: self.writes,
            learned: learned.map(|(owner, _, learned)| (owner, learned)).collect(),
            traces: starters.map(|(replica, _)| replica.trace).collect(),
            cpu_changes: self.cpu_changes,
        }
    }

    fn is_reboot(&self) -> bool {
        matches!(self.scenario.event, Event::Reboot(_))
    }

    fn service(&self, pod: usize) -> &'a Service {
        &self.scenario.services[self.pods[pod].service]
    }

    /// Whether it is created only once the pod before it is Ready.
    fn follows_another(&self, pod: usize) -> bool {
        let pair = pod.checked_sub(1).and_then(|before| self.pods.get(before..=pod));
        let is_sibling = pair.is_some_and(|pair| pair[0].starts && pair[0].service == pair[1].service);
        is_sibling && self.service(pod).is_ordered && !self.is_reboot()
    }

    /// Returns whether anything happened before the horizon.
    fn step(&mut self) -> bool {
        let decision = self.pacer.as_ref().and_then(Pacer::next_wakeup).map(agenda::rounded);
        let next = self.agenda.next_time().into_iter().chain(decision).min();
        let Some(next) = next.filter(|&next| next <= ORIGIN + self.run.horizon) else { return false };
        self.now = self.now.max(next);
        for happening in self.agenda.take_until(self.now) {
            match happening {
                Happening::Created(pod) => self.created(pod),
                Happening::Bound(pod) => self.bound(pod),
                Happening::Arrives(pod) => self.arrives(pod),
                Happening::WaiterBegins(pod) => self.waiter_begins(pod),
                Happening::WaiterWakes(pod) => self.waiter_wakes(pod),
                Happening::TicketArrives(pod, ticket) => self.ticket_arrives(pod, *ticket),
                Happening::AppBegins(pod) => self.app_begins(pod),
                Happening::Computes(pod, run) => self.computes(pod, run),
                Happening::WorkEnds(node) => self.work_ends(node),
                Happening::LastProbe(pod, run) => self.last_probe(pod, run),
                Happening::Ready(pod) => self.turns_ready(pod),
                Happening::Status(pod) => self.send_status(pod),
            }
        }
        self.divide_cpu();
        self.decide();
        true
    }

    fn divide_cpu(&mut self) {
        self.disturbed.sort_unstable();
        self.disturbed.dedup();
        let (second, part) = (((self.now - ORIGIN) / SECOND) as usize, (self.now % SECOND) as f64 / SECOND as f64);
        for node in self.disturbed.drain(..) {
            let cpu = &mut self.nodes[node].cpu;
            let before = cpu.busy_at(self.now);
            if let Some(due) = cpu.divide(self.now) {
                self.agenda.add(due, Happening::WorkEnds(node));
            }
            let change = cpu.busy_at(self.now) - before;
            self.cpu_changes.resize(self.cpu_changes.len().max(second + 2), 0.0);
            self.cpu_changes[second] += change * (1.0 - part);
            self.cpu_changes[second + 1] += change * part;
        }
    }
}
