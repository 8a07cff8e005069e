//! Steered pods placed again: by the real core's preferences or, for comparison, by a measured load that is old.

use std::sync::Arc;

use rampmeter_api::admission::steer;
use rampmeter_core::{AVOID_WEIGHTS, Avoid, Gate, NEUTRAL_WEIGHT, News, Pacer, Pod, PodId, Stage};
use rampmeter_sim::Placed;

use crate::placement::Scheduler;
use crate::{Event, Scenario};

/// The default scheduler's weight for node affinity, beside 1 for what is requested.
const AFFINITY_WEIGHT: f64 = 2.0;
/// The defaults of Trimaran's TargetLoadPacking.
const TARGET_PERCENT: f64 = 40.0;
const REQUEST_MULTIPLIER: f64 = 1.5;

trait Scoring {
    /// One for each of `nodes`, which come with the scheduler's own score.
    fn scores(&mut self, pod: &Pod, nodes: &[(usize, f64)]) -> Vec<f64>;
    fn bound(&mut self, pod: &Pod, placed: Placed);
}

struct Steered {
    pacer: Pacer,
    names: Vec<Arc<str>>,
}

fn preference(avoid: &Avoid, node: &Arc<str>) -> f64 {
    let met = avoid.iter().zip(AVOID_WEIGHTS).filter(|(nodes, _)| !nodes.contains(node));
    f64::from(NEUTRAL_WEIGHT + met.map(|(_, weight)| weight).sum::<i32>())
}

impl Scoring for Steered {
    fn scores(&mut self, pod: &Pod, nodes: &[(usize, f64)]) -> Vec<f64> {
        let avoid = self.pacer.steer(0, pod, nodes.iter().map(|&(node, _)| self.names[node].clone()), false);
        let preferences: Vec<_> = nodes.iter().map(|&(node, _)| preference(&avoid, &self.names[node])).collect();
        let best = preferences.iter().copied().fold(1.0, f64::max);
        nodes.iter().zip(preferences).map(|((_, own), liked)| own + AFFINITY_WEIGHT * 100.0 * liked / best).collect()
    }

    fn bound(&mut self, pod: &Pod, placed: Placed) {
        if placed.starts {
            let name: Arc<str> = placed.number.to_string().into();
            let id = PodId { namespace: pod.id.namespace.clone(), uid: name.clone(), name };
            let (node, stage) = (Some(self.names[placed.node].clone()), Stage::Preparing);
            let pod = Pod { id, node, stage, has_waiter: true, gate: Gate::None, ..pod.clone() };
            self.pacer.hear(0, News::Pod(None, pod.into()));
        }
    }
}

/// The load that was last measured is that of the idle nodes, and pods bound since are added at a prediction.
struct LoadPacking {
    /// Each node's predicted use, and what it has.
    millicores: Vec<(f64, f64)>,
}

fn predicted(pod: &Pod) -> f64 {
    match (pod.share.limit_millicores, pod.share.request_millicores) {
        (Some(limit), _) => limit as f64,
        (None, 0) => 1000.0,
        (None, request) => request as f64 * REQUEST_MULTIPLIER,
    }
}

impl Scoring for LoadPacking {
    fn scores(&mut self, pod: &Pod, nodes: &[(usize, f64)]) -> Vec<f64> {
        let score = |&(node, _): &(usize, f64)| match 100.0 * (self.millicores[node].0 + predicted(pod))
            / self.millicores[node].1
        {
            percent if percent <= TARGET_PERCENT => {
                TARGET_PERCENT + (100.0 - TARGET_PERCENT) * percent / TARGET_PERCENT
            }
            percent => (TARGET_PERCENT * (100.0 - percent) / (100.0 - TARGET_PERCENT)).max(0.0),
        };
        nodes.iter().map(score).map(f64::round).collect()
    }

    fn bound(&mut self, pod: &Pod, placed: Placed) {
        self.millicores[placed.node].0 += if placed.starts { predicted(pod) } else { 0.0 };
    }
}

impl Scenario {
    pub(crate) fn steer(&mut self) {
        // Pods are steered as they are created, when later nodes don't exist yet.
        let has_no_choice = matches!(self.event, Event::Reboot(_)) || self.machines.iter().any(|own| own.arrives > 0);
        if has_no_choice || self.services.iter().all(|service| service.steered_spec.is_none()) {
            return;
        }
        let mut pacer = Pacer::default();
        for own in &self.machines {
            let (name, millicores) = (own.name.to_string(), own.allocatable.millicores);
            pacer.hear(0, News::Node { name, millicores, cpus: 0, is_ready: true });
        }
        for (&owner, learned) in &self.profiles {
            pacer.hear(0, News::Profile(owner, Some(learned.clone())));
        }
        let names = self.machines.iter().map(|machine| machine.name.as_str().into()).collect();
        self.place_again(Steered { pacer, names });
    }

    /// Under rampmeter, the pods that a policy steers are placed as Trimaran's TargetLoadPacking would instead.
    pub fn pack_by_delayed_load(&mut self) {
        let millicores = self.machines.iter().map(|machine| (0.0, machine.allocatable.millicores as f64)).collect();
        self.place_again(LoadPacking { millicores });
    }

    /// All other pods keep their nodes.
    fn place_again(&mut self, mut scoring: impl Scoring) {
        let (mut scheduler, mut pods) = (Scheduler::new(&self.machines), self.pods.clone());
        let barred: Vec<_> =
            self.machines.iter().flat_map(|own| &own.landing).filter(|own| steer::is_ruled_out_by(own)).collect();
        let specs = self.services.iter().map(|service| service.steered_spec.as_deref());
        let specs: Vec<_> =
            specs.map(|spec| spec.filter(|spec| !barred.iter().any(|node| node.could_receive(spec)))).collect();
        let spec = |placed: &Placed| specs[placed.service].filter(|_| placed.starts);
        let (steered, others): (Vec<_>, Vec<_>) = pods.iter_mut().partition(|placed| spec(placed).is_some());
        for placed in others.into_iter().chain(steered) {
            let pod = &self.services[placed.service].pod;
            if let Some(spec) = spec(placed) {
                let is_drained = |name: &String| matches!(&self.event, Event::Drain(Some(own)) if own == name);
                let open = self.machines.iter().enumerate();
                let open = open.filter(|(_, own)| !own.is_cordoned && !is_drained(&own.name) && own.takes(spec));
                let nodes: Vec<_> =
                    open.filter_map(|(node, _)| Some((node, scheduler.least_requested(node, pod.requests)?))).collect();
                let best = nodes.iter().zip(scoring.scores(pod, &nodes)).max_by(|(_, a), (_, b)| a.total_cmp(b));
                placed.node = best.map_or(placed.node, |(&(node, _), _)| node);
            }
            scheduler.bind(placed.node, pod.requests, &Vec::new());
            scoring.bound(pod, *placed);
        }
        self.steered_pods = Some(pods);
    }
}
