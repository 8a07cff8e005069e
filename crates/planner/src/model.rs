//! Runs a scenario on the simulator.

use std::collections::HashMap;
use std::sync::Arc;

use rampmeter_core::needs::reaches;
use rampmeter_core::{Limits, MINUTE, Millis, Policy};
use rampmeter_sim::{Cluster, Ending, Machine, Model, Placed, Run, Strategy};
use rayon::prelude::*;

use crate::{Event, Outcome, Scenario};

/// The clock starts here, so that what was running already has a past.
const ORIGIN: Millis = 60 * MINUTE;
/// Enough for a workload's replicas to learn from each other much as in the whole cluster, and few enough to stay in
/// the processor's cache.
const CELL_NODES: usize = 50;

/// The nodes of a large cluster are modelled apart, in cells that each have a controller, unless something ties their
/// pods together. The cells don't depend on the machine, so neither does the result.
fn cells(scenario: &Scenario, strategy: Strategy, has_needs: bool) -> Vec<Vec<Placed>> {
    let spans_nodes =
        |policy: &Arc<Policy>| policy.cluster != Limits::default() || !policy.after.is_empty() || policy.rebalance;
    let is_tied = has_needs
        || scenario.services.iter().any(|service| service.is_ordered)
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

/// For each service, the others that its profile says it needs. A cycle is a wrong guess, since none of it could start.
fn needs(scenario: &Scenario) -> Vec<Vec<usize>> {
    let needs_of = |owner: u64| {
        scenario
            .profiles
            .get(&owner)
            .into_iter()
            .flat_map(|own| &own.profile.needs)
            .map(|need| need.owner)
            .collect::<Vec<_>>()
    };
    let places: HashMap<_, _> = scenario.services.iter().map(|own| own.pod.owner).zip(0..).collect();
    let of_owner = |owner: u64| {
        let acyclic = needs_of(owner).into_iter().filter(|&other| !reaches(other, owner, needs_of));
        acyclic.filter_map(|other| places.get(&Some(other)).copied()).collect()
    };
    scenario.services.iter().map(|own| own.pod.owner.map(of_owner).unwrap_or_default()).collect()
}

fn machine(own: &crate::Machine) -> Machine {
    let (arrives, bytes, most_pods) = (own.arrives, own.allocatable.bytes, own.most_pods);
    Machine { arrives, bytes, most_pods, ..Machine::new(&own.name, own.allocatable.millicores) }
}

/// `progress` is told how many more pods are Ready.
pub fn simulate(scenario: &Scenario, run: Run, progress: &(dyn Fn(usize) + Sync)) -> Outcome {
    let cluster = Arc::new(Cluster {
        machines: scenario.machines.iter().map(machine).collect(),
        services: scenario
            .services
            .iter()
            .zip(needs(scenario))
            .map(|(own, needs)| own.simulated(needs, scenario.pull))
            .collect(),
        policies: scenario.policies.clone(),
        profiles: scenario.profiles.clone(),
        namespaces: scenario.namespaces.clone(),
        origin: ORIGIN,
        is_reboot: matches!(scenario.event, Event::Reboot(_)),
        creates_at_once: false,
    });
    let of_cell = |pods: Vec<Placed>| {
        let Ending { ended, writes, learned, traces, cpu_changes } =
            Model::with_arrivals(cluster.clone(), pods, run, &scenario.arrivals).finish(scenario.stays_up, progress);
        Outcome { strategy: run.strategy, ended, writes, restarts_of_others: 0, learned, traces, cpu_changes }
    };
    let cells = cells(scenario, run.strategy, cluster.services.iter().any(|own| !own.needs.is_empty()));
    let outcomes: Vec<_> = if cells.len() == 1 {
        cells.into_iter().map(of_cell).collect()
    } else {
        cells.into_par_iter().map(of_cell).collect()
    };
    outcomes
        .into_iter()
        .reduce(Outcome::merge)
        .expect("a scenario has a node")
        .only_of(|own| scenario.services[own.service].is_shown)
}
