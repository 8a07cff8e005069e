//! The model's state, and its clock.

use std::collections::HashMap;
use std::num::NonZeroU32;
use std::sync::Arc;

use rampmeter_core::rebalance::Rebalancer;
use rampmeter_core::{DEFAULT_WRITES_PER_SECOND, Learned, Millis, Pacer, SECOND};
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};

use crate::agenda::{self, Agenda, Happening};
use crate::counters::NODE_CLOCK;
use crate::cpu::Processor;
use crate::replica::{Replica, State};
use crate::{Cluster, Log, Machine, Placed, Run, Service, Strategy, Trace};

/// The time between two new pods, from a control plane that has a core to itself.
const CREATION: Millis = 200;

pub(crate) struct Node {
    pub cpu: Processor,
    pub pods: Vec<usize>,
    /// The kubelet looks at its containers once a second, this far into it.
    pub relist_phase: Millis,
    /// When it will be through with the pods that it has been given.
    pub set_up_until: Millis,
    /// It pulls one image at a time, and is busy with that until then.
    pub pulls_until: Millis,
    pub last_read: Option<Millis>,
    /// The pods whose counters are new since then.
    pub refreshed: Vec<usize>,
}

pub struct Model {
    pub now: Millis,
    /// `None` while no controller runs.
    pub pacer: Option<Pacer>,
    /// A second replica, which watches and decides nothing.
    pub(crate) standby: Option<Pacer>,
    /// New pods get their waiter from the admission policy.
    pub(crate) is_unattended: bool,
    /// Shows the controller each event twice, with an old one in between. It needs a log.
    pub repeats_events: bool,
    /// The kubelet misses this many more releases, and sees each only with its pod's next change.
    pub misses_releases: u32,
    /// How far the controller's wall clock is ahead of the nodes'.
    pub clock_skew: i64,
    /// How often a hold has run out under a waiter.
    pub lapses: usize,
    pub(crate) write_rate: NonZeroU32,
    pub(crate) log: Option<Log>,
    pub(crate) cluster: Arc<Cluster>,
    pub(crate) pods: Vec<Placed>,
    pub(crate) run: Run,
    pub(crate) agenda: Agenda,
    pub(crate) nodes: Vec<Node>,
    pub(crate) node_named: HashMap<Arc<str>, usize>,
    pub(crate) replicas: Vec<Replica>,
    /// When a service's image is there, by node and service.
    pub(crate) pulls: HashMap<(usize, usize), Millis>,
    /// For each service: its stored profile spares it the waiter.
    pub(crate) is_cheap: Vec<bool>,
    /// The nodes whose CPU has to be divided again.
    pub(crate) disturbed: Vec<usize>,
    /// For each service: a replica answers, or it has none that has to start.
    pub(crate) answers: Vec<bool>,
    pub(crate) rebalancer: Rebalancer,
    pub(crate) boots: u32,
    pub(crate) ready: usize,
    pub(crate) writes: u64,
    cpu_changes: Vec<f64>,
}

pub struct Ending {
    /// When the last pod was Ready, or else the horizon.
    pub ended: Millis,
    pub writes: u64,
    /// By owner.
    pub learned: Vec<(u64, Learned)>,
    /// One for each pod that had to start.
    pub traces: Vec<Trace>,
    /// The change in the number of busy cores in each second.
    pub cpu_changes: Vec<f64>,
}

impl Model {
    /// `pods` are in the order of their creation.
    pub fn new(cluster: Arc<Cluster>, pods: Vec<Placed>, run: Run) -> Self {
        Self::with_arrivals(cluster, pods, run, &[])
    }

    /// `arrivals` says how long after the outset each pod is created, by its [`Placed::number`].
    pub fn with_arrivals(cluster: Arc<Cluster>, pods: Vec<Placed>, run: Run, arrivals: &[Millis]) -> Self {
        // Each pod has its own random stream, so that every strategy gets the same random delays as far as possible.
        let mut seeds = Xoshiro256PlusPlus::seed_from_u64(run.seed);
        let node = |machine: &Machine| Node {
            cpu: Processor::new(machine.millicores, machine.has_cgroup_v1),
            pods: Vec::new(),
            relist_phase: seeds.random_range(0..SECOND),
            set_up_until: 0,
            pulls_until: 0,
            last_read: None,
            refreshed: Vec::new(),
        };
        let nodes = cluster.machines.iter().map(node).collect();
        let first_seed: u64 = seeds.random();
        let mut model = Self {
            now: cluster.origin,
            pacer: None,
            standby: None,
            is_unattended: false,
            repeats_events: false,
            misses_releases: 0,
            clock_skew: 0,
            lapses: 0,
            write_rate: DEFAULT_WRITES_PER_SECOND,
            log: None,
            run,
            agenda: Agenda::default(),
            nodes,
            node_named: pods.iter().map(|pod| (cluster.machines[pod.node].name.clone(), pod.node)).collect(),
            replicas: pods.iter().map(|placed| Replica::new(placed, first_seed.wrapping_add(placed.number))).collect(),
            pulls: HashMap::new(),
            is_cheap: cluster.services.iter().map(|service| cluster.is_cheap(service)).collect(),
            disturbed: Vec::new(),
            answers: vec![true; cluster.services.len()],
            rebalancer: Rebalancer::default(),
            boots: 0,
            ready: 0,
            writes: 0,
            cpu_changes: Vec::new(),
            cluster,
            pods,
        };
        for starts in [true, false] {
            model.pods.iter().filter(|pod| pod.starts == starts).for_each(|pod| model.answers[pod.service] = !starts);
        }
        (0..model.pods.len()).for_each(|pod| model.place(pod));
        if model.may_rebalance() {
            model.node_named.extend(model.cluster.machines.iter().map(|machine| machine.name.clone()).zip(0..));
        }
        if run.strategy == Strategy::Rampmeter {
            model.start_controller();
            // It leaves the pods that were there the holds that they keep for a reboot.
            model.decide();
            model.writes = 0;
            model.agenda.add(model.now, Happening::Reads);
            for (node, machine) in model.cluster.machines.iter().enumerate().filter(|(_, own)| own.arrives > 0) {
                model.agenda.add(model.now + machine.arrives, Happening::NodeArrives(node));
            }
            if model.may_rebalance() {
                model.agenda.add(model.now, Happening::Rebalances);
            }
        }
        model.boots = u32::from(model.cluster.is_reboot);
        (0..model.pods.len()).for_each(|pod| model.plan_creation(pod, arrivals));
        model.divide_cpu();
        model
    }

    /// Keeps a [`Log`], and shows the controller the echo of each ticket that it writes.
    pub fn logged(self) -> Self {
        Self { log: Some(Log::default()), ..self }
    }

    /// Starts the controller afresh, with another limit on its writes.
    pub fn limit_writes(&mut self, per_second: NonZeroU32) {
        self.write_rate = per_second;
        self.start_controller();
    }

    pub(crate) fn place(&mut self, pod: usize) {
        let (placed, share) = (self.pods[pod], self.service(pod).pod.share);
        self.nodes[placed.node].pods.push(pod);
        self.nodes[placed.node].cpu.reserve(share);
        if !placed.starts || self.cluster.is_reboot {
            self.replicas[pod].state = State::Running { began: 0, answers: true, ready: Some(SECOND) };
            self.store(pod);
        }
        if !placed.starts {
            self.replicas[pod].used = (self.service(pod).serves_millicores * (NODE_CLOCK + self.now) / 1000) as f64;
            self.serve(pod);
        }
    }

    fn plan_creation(&mut self, pod: usize, arrivals: &[Millis]) {
        let placed = self.pods[pod];
        if placed.starts {
            self.replicas[pod].go_down();
        }
        if placed.starts && !self.follows_another(pod) {
            let delay = match self.run.strategy {
                // Nobody can pace a kubelet's own pods by hand.
                Strategy::FixedRate(rate) if self.boots == 0 => placed.number / Millis::from(rate.pods) * rate.per,
                _ if self.cluster.machines[placed.node].lag > 0 => placed.number * CREATION,
                _ => arrivals.get(placed.number as usize).copied().unwrap_or(0),
            };
            let delay = delay.max(self.cluster.machines[placed.node].arrives);
            self.agenda.add(self.now.saturating_add(delay), Happening::Created(pod));
            if self.cluster.creates_at_once && delay == 0 && self.replicas[pod].stored.is_none() {
                self.store(pod);
            }
        }
    }

    /// Runs until all are Ready, and then for `stays_up`. `progress` is told how many more pods are Ready.
    pub fn finish(mut self, stays_up: Millis, progress: &dyn Fn(usize)) -> Ending {
        let (wanted, origin) = (self.pods.iter().filter(|pod| pod.starts).count(), self.cluster.origin);
        let mut told = 0;
        while self.ready < wanted && self.step(origin + self.run.horizon) {
            if self.ready > told {
                progress(self.ready - std::mem::replace(&mut told, self.ready));
            }
        }
        let (ended, writes, cpu_changes) = (self.now - origin, self.writes, std::mem::take(&mut self.cpu_changes));
        let starters = self.replicas.iter().zip(&self.pods).filter(|(_, placed)| placed.starts);
        let traces = starters.map(|(replica, _)| replica.trace.clone()).collect();
        while stays_up > 0 && self.step(origin + ended + stays_up) {}
        let learned = self.pacer.iter_mut().flat_map(|pacer| pacer.unstored_profiles(origin));
        Ending {
            ended,
            writes,
            learned: learned.map(|(owner, _, learned)| (owner, learned)).collect(),
            traces,
            cpu_changes,
        }
    }

    pub(crate) fn service(&self, pod: usize) -> &Service {
        &self.cluster.services[self.pods[pod].service]
    }

    /// Whether it is created only once the pod before it is Ready.
    pub(crate) fn follows_another(&self, pod: usize) -> bool {
        let pair = pod.checked_sub(1).and_then(|before| self.pods.get(before..=pod));
        let is_sibling = pair.is_some_and(|pair| pair[0].starts && pair[0].service == pair[1].service);
        is_sibling && self.service(pod).is_ordered && self.boots == 0
    }

    /// Returns whether anything happened by `limit`. If not, the clock moves on to it.
    pub fn step(&mut self, limit: Millis) -> bool {
        let wakeups = self.pacer.iter().flat_map(|pacer| [pacer.next_wakeup(), pacer.next_write_at()]).flatten();
        let next = wakeups.map(agenda::rounded).chain(self.agenda.next_time()).min();
        let Some(next) = next.filter(|&next| next <= limit) else {
            self.now = self.now.max(limit);
            return false;
        };
        self.now = self.now.max(next);
        for happening in self.agenda.take_until(self.now) {
            match happening {
                Happening::Created(pod) => self.created(pod),
                Happening::Bound(pod) => self.bound(pod),
                Happening::Arrives(pod) => self.arrives(pod),
                Happening::WaiterBegins(pod) => self.waiter_begins(pod),
                Happening::WaiterWakes(pod) => self.waiter_wakes(pod),
                Happening::TicketArrives(pod, ticket) => self.ticket_arrives(pod, ticket.map(|ticket| *ticket)),
                Happening::AppBegins(pod) => self.app_begins(pod),
                Happening::Computes(pod, run) => self.computes(pod, run),
                Happening::WorkEnds(node) => self.work_ends(node),
                Happening::LastProbe(pod, run) => self.last_probe(pod, run),
                Happening::Ready(pod) => self.turns_ready(pod),
                Happening::Status(pod) => self.send_status(pod),
                Happening::Reads => self.read_kubelets(),
                Happening::NodeArrives(node) => self.tell(self.cluster.machines[node].news()),
                Happening::Rebalances => self.rebalance(),
            }
        }
        self.divide_cpu();
        self.decide();
        true
    }

    fn divide_cpu(&mut self) {
        self.disturbed.sort_unstable();
        self.disturbed.dedup();
        let (second, part) =
            (((self.now - self.cluster.origin) / SECOND) as usize, (self.now % SECOND) as f64 / SECOND as f64);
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
