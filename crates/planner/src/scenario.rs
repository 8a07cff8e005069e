//! What is to be modelled: the nodes, the pods on them, and which of those have to start.

mod build;
mod gaps;

use std::collections::BTreeMap;
use std::sync::Arc;

use rampmeter_core::{Labels, Learned, Millis, Policy};
use rampmeter_sim::{LEAST_LATENCY, POD_WORK, Placed, Trace, WAITER_WORK};

pub(crate) use self::gaps::Gaps;
use crate::placement::Obstacle;
use crate::service::{Lent, Service};
use crate::words::count;
use crate::{Inventory, Machine, Outcome, Source, Start};

const MOST_PODS: u64 = 1_000_000;

/// A node that is not named is the one with the most pods.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Event {
    Wake,
    Reboot(Option<String>),
    Drain(Option<String>),
    /// The minute in which CronJobs begin the most work. The scenario finds it, and puts it in words.
    Cron(Option<String>),
}

#[derive(Clone, Debug)]
pub struct Assumptions {
    /// For workloads whose cost is not known.
    pub startup_cpu: Millis,
    /// The pods take what the input says, but the controller has to find that out.
    pub hides_costs: bool,
}

#[derive(Debug, thiserror::Error)]
pub enum ScenarioError {
    #[error("the input has no node: describe them with --nodes, --node-cpu and --node-memory")]
    NoNodes,
    #[error("there is no node {0}")]
    NoSuchNode(String),
    #[error("the input has {0} pods, and a plan takes {MOST_PODS} at most")]
    TooManyPods(u64),
    #[error(
        "no pod has to start. A workload at zero replicas needs an autoscaler, kube-green's Secret or the annotation \
         downscaler/original-replicas in the input{}",
        if *has_cron_jobs { ". CronJobs are planned by --event cron" } else { "" }
    )]
    NothingStarts { has_cron_jobs: bool },
    #[error("the input has no CronJob whose schedule can be read and ever fires")]
    NoCronJobs,
}

#[derive(Clone, Debug)]
pub(crate) enum Refusal {
    /// With its name.
    Quota(String),
    /// With the rule that is broken.
    LimitRange(String),
}

#[derive(Debug)]
pub struct Scenario {
    /// With its node named.
    pub event: Event,
    pub machines: Vec<Machine>,
    pub(crate) services: Vec<Service>,
    /// In the order in which they are created.
    pub(crate) pods: Vec<Placed>,
    /// When each is created, by its number. Empty where all are created at once.
    pub(crate) arrivals: Vec<Millis>,
    /// The same pods under rampmeter, where a policy steers some of them.
    pub(crate) steered_pods: Option<Vec<Placed>>,
    /// How many replicas of a service find no node, and what kept them off one that had room.
    pub(crate) unplaced: BTreeMap<usize, (u32, Option<Obstacle>)>,
    /// How many are not even created, and by what.
    pub(crate) refused: BTreeMap<usize, (u32, Refusal)>,
    pub(crate) gaps: Gaps,
    pub(crate) policies: Vec<Arc<Policy>>,
    /// What the controller knows from the outset, by owner.
    pub(crate) profiles: BTreeMap<u64, Learned>,
    pub(crate) namespaces: BTreeMap<Arc<str>, Labels>,
    /// How long the pods stay once all are Ready. The controller goes on learning meanwhile.
    pub stays_up: Millis,
    /// See [`Inventory::pull`].
    pub(crate) pull: Millis,
}

impl Scenario {
    pub(crate) fn empty(event: Event, machines: Vec<Machine>, inventory: &Inventory) -> Self {
        Self {
            event,
            machines,
            services: Vec::new(),
            pods: Vec::new(),
            arrivals: Vec::new(),
            steered_pods: None,
            unplaced: BTreeMap::new(),
            refused: BTreeMap::new(),
            gaps: Gaps::default(),
            policies: inventory.policies.clone(),
            profiles: inventory.profiles.clone(),
            namespaces: BTreeMap::new(),
            stays_up: 0,
            pull: inventory.pull,
        }
    }

    fn node(&self, name: Option<&str>) -> Result<usize, ScenarioError> {
        let Some(name) = name else {
            let mut counts = vec![0; self.machines.len()];
            self.pods.iter().for_each(|pod| counts[pod.node] += 1);
            return (0..counts.len()).rev().max_by_key(|&node| counts[node]).ok_or(ScenarioError::NoNodes);
        };
        self.machines
            .iter()
            .position(|machine| machine.name == name)
            .ok_or_else(|| ScenarioError::NoSuchNode(name.into()))
    }

    /// The next run's controller knows what this one's learned.
    pub fn remember(&mut self, outcome: &Outcome) {
        self.profiles.extend(outcome.learned.iter().cloned());
    }

    /// Changes what starts really take, given their workload's name, and tells the controller nothing.
    pub fn change_starts(&mut self, change: impl Fn(&str, &mut Start)) {
        self.services.iter_mut().for_each(|service| change(&service.name, &mut service.start));
    }

    /// Makes each pod of a workload use this much CPU once it has started.
    pub fn set_serving_load(&mut self, workload: &str, millicores: u64) {
        let named = self.services.iter_mut().filter(|service| service.name == workload);
        named.for_each(|service| service.serves_millicores = millicores);
    }

    /// Those that are told of.
    pub fn starting_pods(&self) -> usize {
        self.pods.iter().filter(|pod| pod.starts && self.services[pod.service].is_shown).count()
    }

    pub fn unplaced_pods(&self) -> usize {
        self.unplaced.values().map(|&(count, _)| count as usize).sum()
    }

    pub fn refused_pods(&self) -> usize {
        self.refused.values().map(|&(count, _)| count as usize).sum()
    }

    pub(crate) fn misses_deadline(&self, trace: &Trace, outcome: &Outcome) -> bool {
        self.services[trace.service].deadline.is_some_and(|deadline| trace.ready_at.unwrap_or(outcome.ended) > deadline)
    }

    /// The pods of Jobs that are not done by their `activeDeadlineSeconds`.
    pub fn missed_deadlines(&self, outcome: &Outcome) -> usize {
        outcome.traces.iter().filter(|trace| self.misses_deadline(trace, outcome)).count()
    }

    /// Each service that has a pod to start, with the CPU of the smallest node that one is on.
    pub(crate) fn starting_services(&self) -> impl Iterator<Item = (&Service, u64)> {
        let mut smallest = BTreeMap::new();
        for pod in self.pods.iter().filter(|pod| pod.starts) {
            let least = smallest.entry(pod.service).or_insert(u64::MAX);
            *least = self.machines[pod.node].allocatable.millicores.min(*least);
        }
        smallest.into_iter().map(|(service, millicores)| (&self.services[service], millicores))
    }

    pub(crate) fn shown_services(&self) -> impl Iterator<Item = (&Service, u64)> {
        self.starting_services().filter(|(service, _)| service.is_shown)
    }

    /// A pod that comes back after a reboot has used its boost up.
    pub(crate) fn boost_of(&self, service: &Service) -> Lent {
        if matches!(self.event, Event::Reboot(_)) { Lent::default() } else { service.boost }
    }

    /// The name of each workload that starts, the CPU time of its start, and where that figure is from.
    pub fn costs(&self) -> impl Iterator<Item = (&str, Millis, Source)> {
        let cpu = |own: &Service| if own.source == Source::KilledStarts { own.least } else { own.start.cpu };
        self.shown_services().map(move |(service, _)| (service.title.as_str(), cpu(service), service.source))
    }

    /// The starts whose cost is not known, in any namespace.
    pub(crate) fn guessed(&self) -> impl Iterator<Item = &Service> {
        self.starting_services().map(|(service, _)| service).filter(|service| service.source.is_guess())
    }

    pub fn rests_on_guess(&self) -> bool {
        self.guessed().next().is_some()
    }

    /// The time that the busiest node's CPU needs for its starts. Nothing but steering can be quicker.
    pub fn floor(&self) -> Millis {
        let mut work = vec![0; self.machines.len()];
        self.pods
            .iter()
            .filter(|pod| pod.starts)
            .for_each(|pod| work[pod.node] += self.services[pod.service].start.cpu);
        let times = work.iter().zip(&self.machines).map(|(work, machine)| work * 1000 / machine.allocatable.millicores);
        times.max().unwrap_or(0)
    }

    /// The same with serving load, limits, waits, probe periods and the kubelet's latencies: the best that any pacer could expect.
    /// With `in_order`, it also counts that a kubelet sets up its pods one after another, in an order that no pacer
    /// chooses.
    pub fn lower_bound(&self, in_order: bool) -> Millis {
        let (mut nodes, mut longest) = (vec![(0, 0); self.machines.len()], 0);
        let mut free: Vec<_> = self.machines.iter().map(|machine| machine.allocatable.millicores).collect();
        for pod in self.pods.iter().filter(|pod| !pod.starts) {
            free[pod.node] = free[pod.node].saturating_sub(self.services[pod.service].serves_millicores).max(1);
        }
        for pod in self.pods.iter().filter(|pod| pod.starts) {
            let (service, millicores) = (&self.services[pod.service], free[pod.node]);
            let (set_up, cpu_done) = &mut nodes[pod.node];
            let arrives = if in_order { *set_up } else { 0 };
            let period = service.probes.startup.or(service.probes.readiness).map_or(0, |probe| probe.period);
            *cpu_done = arrives.max(*cpu_done) + service.start.cpu * 1000 / millicores;
            *set_up += POD_WORK + WAITER_WORK;
            let alone = arrives
                + service.start.time_on(service.millicores_with(self.boost_of(service)).min(millicores))
                + period / 2;
            longest = longest.max(alone).max(*cpu_done).max(*set_up);
        }
        longest + LEAST_LATENCY
    }

    pub fn title(&self) -> String {
        let (pods, nodes) = (count(self.starting_pods(), "pod"), count(self.machines.len(), "node"));
        match &self.event {
            Event::Wake => format!("A wake of {pods} on {nodes}"),
            Event::Reboot(node) => format!("A reboot of {}, with {pods}", node.as_deref().unwrap_or_default()),
            Event::Cron(minute) => {
                format!("The CronJobs of {}, with {pods} on {nodes}", minute.as_deref().unwrap_or_default())
            }
            Event::Drain(node) => format!("A drain of {}, which moves {pods}", node.as_deref().unwrap_or_default()),
        }
    }
}
