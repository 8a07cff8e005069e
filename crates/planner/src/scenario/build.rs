//! From an inventory to a scenario: each workload's pods are admitted and placed, and the event picks those that start.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use rampmeter_sim::Placed;

use super::{Assumptions, Event, Gaps, MOST_PODS, Refusal, Scenario, ScenarioError};
use crate::placement::{Neighbours, Scheduler, affinity_terms, needs};
use crate::quota::Quotas;
use crate::service::Service;
use crate::{Inventory, Kind, Workload, cron};

struct Builder<'a> {
    scenario: Scenario,
    scheduler: Scheduler<'a>,
    neighbours: Neighbours<'a>,
    quotas: Quotas<'a>,
    inventory: &'a Inventory,
    /// The input's own nodes by name, if it tells where pods are.
    real_nodes: BTreeMap<&'a str, usize>,
    /// One for each of the scenario's services.
    workloads: Vec<&'a Workload>,
    /// For each of its pods: which of its workload's replicas it is.
    replicas: Vec<usize>,
}

/// Nobody scales a node's own pods to zero, nor an operator's, nor a cluster's own. A downscaler does park DaemonSets.
fn stays_up(workload: &Workload, inventory: &Inventory) -> bool {
    let is_clusters_own = workload.is_stored && inventory.is_system(&workload.namespace) && workload.replicas > 0;
    ((workload.kind == Kind::DaemonSet || is_clusters_own) && !workload.is_asleep)
        || (workload.is_implied && workload.kind == Kind::Pod)
}

fn service(workload: &Workload, inventory: &Inventory, assumed: &Assumptions) -> Option<Service> {
    Service::of(workload, inventory, &inventory.namespace_labels(&workload.namespace), assumed)
}

/// The CronJobs of the worst minute, and that minute in words.
fn firing<'a>(inventory: &'a Inventory, assumed: &Assumptions) -> Option<(String, Vec<&'a Workload>)> {
    let scheduled = inventory
        .workloads
        .iter()
        .filter(|own| !own.is_left_out && inventory.shows(&own.namespace))
        .filter_map(|own| Some((own, own.schedule.as_ref()?.as_ref().ok()?)));
    let mut weights = BTreeMap::<_, u64>::new();
    for (workload, schedule) in scheduled.clone() {
        let cpu = service(workload, inventory, assumed).map_or(0, |service| service.start.cpu);
        *weights.entry(schedule).or_default() += cpu * u64::from(workload.awake_replicas).min(MOST_PODS);
    }
    let (minute, schedules) = cron::worst_minute(&weights)?;
    let schedules: BTreeSet<_> = schedules.into_iter().collect();
    Some((
        minute,
        scheduled.filter(|(_, schedule)| schedules.contains(schedule)).map(|(workload, _)| workload).collect(),
    ))
}

impl<'a> Builder<'a> {
    fn add(&mut self, workload: &'a Workload, assumed: &Assumptions, starts: bool) {
        let labels = self.scenario.namespaces.entry(workload.namespace.as_str().into());
        let labels = labels.or_insert_with(|| self.inventory.namespace_labels(&workload.namespace));
        let Some(service) = Service::of(workload, self.inventory, labels, assumed) else { return };
        let (index, requests, machines) = (self.workloads.len(), service.pod.requests, &self.inventory.machines);
        let is_told_of = starts && service.is_shown;
        self.scenario.services.push(service);
        self.workloads.push(workload);
        let is_located = !starts && !self.real_nodes.is_empty() && (workload.is_stored || !workload.live.is_empty());
        if is_located || workload.kind == Kind::DaemonSet {
            let needs = needs::of(workload.spec());
            let has_room =
                |node: usize| self.scheduler.fits(node, requests) && self.scheduler.lack(node, &needs).is_none();
            let node_of = |replica: usize| self.real_nodes.get(workload.live[replica].node.as_deref()?).copied();
            let pods: Vec<_> = match is_located {
                true => (0..workload.live.len()).filter_map(|replica| Some((node_of(replica)?, replica))).collect(),
                false => (0..machines.len())
                    .filter(|&own| machines[own].takes(workload.spec()) && has_room(own))
                    .zip(0..)
                    .collect(),
            };
            pods.iter().for_each(|&(node, _)| self.scheduler.bind(node, requests, &needs));
            self.quotas.admit(&workload.namespace, workload.spec(), pods.len() as u32);
            return self.keep(index, pods, starts);
        }
        let sleeps_on = !starts && self.scenario.event == Event::Wake && (workload.is_asleep || workload.replicas == 0);
        let wanted = if sleeps_on { 0 } else { workload.awake_replicas };
        let admitted = self.admit(index, wanted, is_told_of);
        self.place(index, 0..admitted as usize, starts);
    }

    /// Returns how many of the pods the API server lets in.
    fn admit(&mut self, service: usize, wanted: u32, is_told_of: bool) -> u32 {
        let workload = self.workloads[service];
        let (admitted, refusal) = match &workload.refusal {
            Some(rule) => (0, Some(Refusal::LimitRange(rule.clone()))),
            None => {
                let (admitted, quota) = self.quotas.admit(&workload.namespace, workload.spec(), wanted);
                (admitted, quota.map(|name| Refusal::Quota(name.into())))
            }
        };
        let refused = refusal.filter(|_| is_told_of && admitted < wanted);
        self.scenario.refused.extend(refused.map(|refusal| (service, (wanted - admitted, refusal))));
        admitted
    }

    fn place(&mut self, service: usize, replicas: Range<usize>, starts: bool) {
        let (workload, requests) = (self.workloads[service], self.scenario.services[service].pod.requests);
        let (mut bars, mut pods, volumes) = (self.neighbours.bars(workload), Vec::new(), &self.inventory.volumes);
        // Only replicas with volumes of their own differ.
        let step = if workload.claims(0) == workload.claims(1) { replicas.len().max(1) } else { 1 };
        for first in replicas.clone().step_by(step) {
            let claims = workload.claims(first);
            bars.volumes =
                claims.iter().filter_map(|claim| volumes.node_affinity(&workload.namespace, claim)).collect();
            pods.extend(
                self.scheduler.place(workload.spec(), requests, step as u32, &mut bars).into_iter().zip(first..),
            );
        }
        if let (missing @ 1.., true) = (replicas.len() - pods.len(), starts && self.scenario.services[service].is_shown)
        {
            let unplaced = self.scenario.unplaced.entry(service).or_default();
            *unplaced = (unplaced.0 + missing as u32, bars.obstacle);
        }
        self.keep(service, pods, starts);
    }

    /// Each pod is its node and which replica it is.
    fn keep(&mut self, service: usize, pods: Vec<(usize, usize)>, starts: bool) {
        let (nodes, replicas): (Vec<_>, Vec<_>) = pods.into_iter().unzip();
        self.neighbours.add(self.workloads[service], &nodes);
        self.scenario.pods.extend(nodes.into_iter().map(|node| Placed { service, node, starts, number: 0 }));
        self.replicas.extend(replicas);
    }

    fn drain(&mut self, node: usize) {
        self.scheduler.close(node);
        self.neighbours.empty(node);
        let pods = std::mem::take(&mut self.scenario.pods).into_iter().zip(std::mem::take(&mut self.replicas));
        let (evicted, staying): (Vec<_>, Vec<_>) = pods.partition(|(pod, _)| pod.node == node);
        (self.scenario.pods, self.replicas) = staying.into_iter().unzip();
        for (Placed { service, .. }, replica) in evicted {
            let workload = self.workloads[service];
            // Nothing replaces a pod that has no owner.
            let is_replaced = !matches!(workload.kind, Kind::DaemonSet | Kind::Pod);
            match &workload.refusal {
                Some(rule) if is_replaced && self.scenario.services[service].is_shown => {
                    self.scenario.refused.entry(service).or_insert((0, Refusal::LimitRange(rule.clone()))).0 += 1;
                }
                None if is_replaced => self.place(service, replica..replica + 1, true),
                _ => {}
            }
        }
    }

    /// A serving pod whose use nobody has measured is taken to use what it requests, as the controller takes it to.
    /// Returns whether that comes to a notable part of a node where pods start.
    fn assume_loads(&mut self) -> bool {
        let Scenario { pods, services, machines, .. } = &mut self.scenario;
        let (busy, mut assumed): (BTreeSet<_>, _) =
            (pods.iter().filter(|pod| pod.starts).map(|pod| pod.node).collect(), vec![0; machines.len()]);
        let serving = pods.iter().filter(|pod| !pod.starts && busy.contains(&pod.node));
        for pod in serving.filter(|pod| self.workloads[pod.service].serving_millicores().is_none()) {
            let service = &mut services[pod.service];
            service.serves_millicores = service.pod.share.request_millicores;
            assumed[pod.node] += service.serves_millicores;
        }
        assumed.iter().zip(machines).any(|(load, machine)| load * 10 > machine.allocatable.millicores)
    }
}

impl Scenario {
    pub fn new(inventory: &Inventory, event: Event, assumed: &Assumptions) -> Result<Self, ScenarioError> {
        Self::waking(inventory, event, assumed, &|namespace| inventory.shows(namespace))
    }

    /// In a wake, only the namespaces for which `wakes` holds do.
    pub(crate) fn waking(
        inventory: &Inventory,
        mut event: Event,
        assumed: &Assumptions,
        wakes: &dyn Fn(&str) -> bool,
    ) -> Result<Self, ScenarioError> {
        let (machines, is_wake) = (&inventory.machines, event == Event::Wake);
        let starts = |own: &Workload| {
            own.kind == Kind::CronJob || (is_wake && wakes(&own.namespace) && !stays_up(own, inventory))
        };
        let mut workloads: Vec<_> =
            inventory.workloads.iter().filter(|own| !own.kind.runs_to_its_end() && !own.is_left_out).collect();
        // Pods that run already or are tied to a node are there first, and those that follow others come last. In
        // between, as in the scheduler's queue, higher priority goes first.
        workloads.sort_by_key(|own| {
            let is_free = own.kind != Kind::DaemonSet && own.spec().node_name.is_none();
            let (is_new, follows) = (starts(own) || own.live.is_empty(), !affinity_terms(own.spec()).is_empty());
            (is_new, is_free, starts(own), follows, std::cmp::Reverse(own.spec().priority.unwrap_or(0)))
        });
        if let Event::Cron(minute) = &mut event {
            let (when, cron_jobs) = firing(inventory, assumed).ok_or(ScenarioError::NoCronJobs)?;
            *minute = Some(when);
            workloads.extend(cron_jobs);
        }
        let pods = |own: &&Workload| {
            if own.kind == Kind::DaemonSet { machines.len() as u64 } else { own.awake_replicas.into() }
        };
        match workloads.iter().map(pods).sum() {
            _ if machines.is_empty() => return Err(ScenarioError::NoNodes),
            count if count > MOST_PODS => return Err(ScenarioError::TooManyPods(count)),
            _ => {}
        }

        let real_nodes =
            machines.iter().zip(0..).filter(|(own, _)| own.landing.is_some() && !inventory.bound.is_empty());
        let mut builder = Builder {
            scenario: Self::empty(event.clone(), machines.clone(), inventory),
            scheduler: Scheduler::new(machines),
            neighbours: Neighbours::new(inventory),
            quotas: Quotas::new(&inventory.quotas),
            inventory,
            real_nodes: real_nodes.map(|(own, node)| (own.name.as_str(), node)).collect(),
            workloads: Vec::new(),
            replicas: Vec::new(),
        };
        workloads.into_iter().for_each(|workload| builder.add(workload, assumed, starts(workload)));
        if let Event::Reboot(name) | Event::Drain(name) = &event {
            let node = builder.scenario.node(name.as_deref())?;
            let name = Some(machines[node].name.clone());
            if matches!(event, Event::Reboot(_)) {
                builder.scenario.event = Event::Reboot(name);
                builder.scenario.pods.iter_mut().for_each(|pod| pod.starts = pod.node == node);
            } else {
                builder.scenario.event = Event::Drain(name);
                builder.drain(node);
            }
        }
        let assumes_load = builder.assume_loads();
        let mut scenario = builder.scenario;
        scenario.gaps = Gaps::of(&scenario, &builder.workloads, inventory, assumes_load);
        let left_out = scenario.unplaced.len() + scenario.refused.len() + scenario.gaps.not_planned.len();
        if is_wake && scenario.starting_pods() + left_out == 0 {
            let has_cron_jobs =
                inventory.workloads.iter().any(|own| own.kind == Kind::CronJob && inventory.shows(&own.namespace));
            return Err(ScenarioError::NothingStarts { has_cron_jobs });
        }
        if assumed.hides_costs {
            scenario.profiles.clear();
        }
        scenario.pods.iter_mut().filter(|pod| pod.starts).zip(0..).for_each(|(pod, number)| pod.number = number);
        scenario.steer();
        Ok(scenario)
    }
}
