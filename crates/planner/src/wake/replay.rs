//! The same wake in the model, with the pods of observed namespaces paced.

use std::collections::{BTreeMap, BTreeSet};

use rampmeter_api::crd::start_log::Pacing;
use rampmeter_api::names::{DISABLED, PACING};
use rampmeter_core::{MINUTE, Millis, Requests, SECOND};
use rampmeter_sim::{Activity, Placed, Trace};

use super::between;
use super::services::{NO_GUESS, Services};
use crate::inventory::starts::Recorded;
use crate::service::Service;
use crate::{Event, Inventory, Machine, Outcome, Run, Scenario, Strategy, simulate};

const HORIZON: Millis = 6 * 60 * MINUTE;
/// Stands in for the patience of a pod that no probe kills.
const NOMINAL_PATIENCE: Millis = 20 * SECOND;

pub(super) struct Replay {
    pub scenario: Scenario,
    pub outcome: Outcome,
    /// The names of the scenario's pods.
    pods: Vec<String>,
    /// The workloads whose cost is not known.
    pub guessed: Vec<String>,
}

/// A pod that was deleted before it was Ready gives way to its replacement. One that had none, as when a stampede is
/// scaled to zero, stays.
fn without_replaced(burst: &[Recorded]) -> Vec<&Recorded> {
    let (mut kept, mut ended) = (Vec::<Option<_>>::new(), BTreeMap::<_, BTreeSet<_>>::new());
    for own in burst {
        let (began, earlier) = (own.start.began.as_second(), ended.entry(own.workload()).or_default());
        if let Some((_, index)) = earlier.first().copied().filter(|&(time, _): &(i64, usize)| time <= began + 1) {
            earlier.pop_first();
            kept[index] = None;
        }
        earlier.extend(own.start.ended.map(|after| (began + i64::from(after), kept.len())));
        kept.push(Some(own));
    }
    kept.into_iter().flatten().collect()
}

/// Each of these pods is created when it really was, on the node that it really got.
pub(super) fn scenario(burst: &[Recorded], inventory: &Inventory, known: &Services) -> (Scenario, Vec<String>) {
    let mut scenario = Scenario::empty(Event::Wake, Vec::new(), inventory);
    let (mut nodes, mut services, mut names) = (BTreeMap::new(), BTreeMap::new(), Vec::new());
    for own in without_replaced(burst) {
        let (Some(node), Some(millicores)) = (&own.start.node, own.millicores()) else { continue };
        let is_paced = own.start.pacing != Pacing::None;
        let service = *services.entry((own.workload(), is_paced)).or_insert_with(|| {
            scenario.services.push(service(own, is_paced, inventory, known)?);
            scenario.namespaces.insert(own.namespace.as_str().into(), inventory.namespace_labels(&own.namespace));
            Some(scenario.services.len() - 1)
        });
        let Some(service) = service else { continue };
        let node = *nodes.entry(node).or_insert_with(|| {
            scenario.machines.push(Machine::made_up(node.clone(), Requests { millicores, bytes: 0 }));
            scenario.machines.len() - 1
        });
        scenario.pods.push(Placed { service, node, starts: true, number: names.len() as u64 });
        scenario.arrivals.push(between(burst[0].start.began, own.start.began));
        names.push(own.full_name());
    }
    (scenario, names)
}

fn service(own: &Recorded, is_paced: bool, inventory: &Inventory, known: &Services) -> Option<Service> {
    let mut workload = known.workload(own)?.clone();
    // When each pod came is on record.
    workload.is_ordered = false;
    if !is_paced {
        workload.pod.metadata.labels.get_or_insert_default().insert(PACING.into(), DISABLED.into());
    }
    let mut service = Service::of(&workload, inventory, &inventory.namespace_labels(&own.namespace), &NO_GUESS)?;
    if service.source.is_guess() {
        let limit = service.pod.share.limit_millicores.unwrap_or(1000).min(1000);
        let fitting = service.probes.patience().unwrap_or(NOMINAL_PATIENCE) / 2 * limit / 1000;
        service.start.cpu = known.usual_cost().map_or(fitting, |usual| usual.min(fitting)).max(service.least).max(1);
    }
    Some(service)
}

fn time_held(trace: &Trace, ended: Millis) -> Millis {
    let ends = trace.timeline.iter().skip(1).map(|&(time, _)| time).chain([ended]);
    let spans = trace.timeline.iter().zip(ends).filter(|((_, activity), _)| *activity == Activity::Held);
    spans.map(|(&(from, _), to)| to.saturating_sub(from)).sum()
}

impl Replay {
    /// Of the burst with the most observed pods. `None` if there are none.
    pub fn of(bursts: &[Vec<Recorded>], inventory: &Inventory, known: &Services) -> Option<Self> {
        let observed = |burst: &&Vec<Recorded>| burst.iter().filter(|own| own.start.pacing == Pacing::Observed).count();
        let burst = bursts.iter().filter(|burst| observed(burst) > 0).max_by_key(observed)?;
        let (scenario, pods) = scenario(burst, inventory, known);
        let mut guessed: Vec<_> = burst.iter().filter(|own| known.is_guess(own)).map(Recorded::workload).collect();
        guessed.sort();
        guessed.dedup();
        let run = Run { strategy: Strategy::Rampmeter, horizon: HORIZON, seed: 1, keeps_timelines: true };
        (!pods.is_empty()).then(|| Self { outcome: simulate(&scenario, run, &|_| {}), scenario, pods, guessed })
    }

    /// Each pod's name, and how long it was held.
    pub fn holds(&self) -> impl Iterator<Item = (&str, Millis)> {
        self.outcome
            .traces
            .iter()
            .map(|trace| (self.pods[trace.number as usize].as_str(), time_held(trace, self.outcome.ended)))
    }
}
