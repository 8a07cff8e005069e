//! The default scheduler's main rule: of the nodes that a pod may land on and fits, the least requested.

mod bars;
pub(crate) mod needs;
mod neighbours;
mod nodes_needed;

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap, HashMap};

use k8s_openapi::api::core::v1::PodSpec;
use rampmeter_core::Requests;

use self::bars::Bars;
pub(crate) use self::bars::Obstacle;
use self::needs::Needs;
pub(crate) use self::neighbours::{Neighbours, affinity_terms};
use crate::{Machine, Workload};

/// What the scheduler scores a pod by where it requests nothing.
const NOMINAL: Requests = Requests { millicores: 100, bytes: 200 << 20 };

#[derive(Clone, Copy, Default)]
struct Taken {
    requests: Requests,
    pods: u32,
    /// Parts in a million of the node's CPU, plus those of its memory. It only grows.
    score: u64,
}

/// The nodes that one set of selectors and tolerations allows.
struct Pool {
    /// A score may be stale, and is then too low.
    emptiest: BinaryHeap<Reverse<(u64, usize)>>,
    /// Nothing as large as this fits any more.
    refused: Option<Requests>,
}

/// Equal for pods that may land on the same nodes.
fn choice(spec: &PodSpec) -> String {
    let node_affinity = spec.affinity.as_ref().map(|affinity| &affinity.node_affinity);
    format!("{:?}", (&spec.node_name, &spec.node_selector, node_affinity, &spec.tolerations))
}

/// Whether it fits wherever its selectors, CPU and memory allow.
pub(crate) fn is_plain(workload: &Workload) -> bool {
    !neighbours::has_rules(workload.spec()) && needs::of(workload.spec()).is_empty() && workload.claims(0).is_empty()
}

pub(crate) struct Scheduler<'a> {
    machines: &'a [Machine],
    taken: Vec<Taken>,
    /// Of each other resource, by node.
    needs_met: HashMap<String, HashMap<usize, u64>>,
    pools: BTreeMap<String, Pool>,
    closed: Option<usize>,
}

impl<'a> Scheduler<'a> {
    pub fn new(machines: &'a [Machine]) -> Self {
        let (needs_met, pools, closed) = Default::default();
        // Pods are Pending from the outset, so they fill each node before the next has come.
        let empty = |machine: &Machine| Taken { score: machine.arrives << 30, ..Taken::default() };
        Self { machines, taken: machines.iter().map(empty).collect(), needs_met, pools, closed }
    }

    pub fn close(&mut self, node: usize) {
        self.closed = Some(node);
        self.pools.clear();
    }

    /// Whether it fits or not, as a pod that is there already does.
    pub fn bind(&mut self, node: usize, requests: Requests, needs: &Needs) {
        self.taken[node] = self.with(node, requests);
        for (name, amount) in needs {
            let met = self.needs_met.entry(name.clone()).or_default().entry(node).or_default();
            *met = met.saturating_add(*amount);
        }
    }

    pub fn fits(&self, node: usize, requests: Requests) -> bool {
        let (machine, Taken { requests, pods, .. }) = (&self.machines[node], self.with(node, requests));
        let room = machine.allocatable;
        pods <= machine.most_pods && requests.millicores <= room.millicores && requests.bytes <= room.bytes
    }

    pub fn lack(&self, node: usize, needs: &Needs) -> Option<Obstacle> {
        let met = |name| self.needs_met.get(name).and_then(|nodes| nodes.get(&node)).copied().unwrap_or(0);
        let lacking =
            needs.iter().find(|(name, own)| own.saturating_add(met(name)) > needs::room(&self.machines[node], name));
        lacking.map(|(name, _)| Obstacle::Resource(name.clone()))
    }

    /// The scheduler's own score for the node, of 100. `None` if the pod doesn't fit.
    pub fn least_requested(&self, node: usize, requests: Requests) -> Option<f64> {
        self.fits(node, requests).then(|| 100.0 - self.with(node, requests).score as f64 / 2e4)
    }

    fn with(&self, node: usize, requests: Requests) -> Taken {
        let (room, taken) = (self.machines[node].allocatable, &self.taken[node]);
        let sum = Requests {
            millicores: taken.requests.millicores.saturating_add(requests.millicores),
            bytes: taken.requests.bytes.saturating_add(requests.bytes),
        };
        let part = |own: u64, nominal, all: u64| if own == 0 { nominal } else { own } as f64 / all.max(1) as f64;
        let parts = part(requests.millicores, NOMINAL.millicores, room.millicores)
            + part(requests.bytes, NOMINAL.bytes, room.bytes);
        Taken {
            requests: sum,
            pods: taken.pods + 1,
            score: taken.score.saturating_add(1 + (parts.min(2.0) * 1e6) as u64),
        }
    }

    /// The node of each replica that finds one.
    pub fn place(&mut self, spec: &PodSpec, requests: Requests, replicas: u32, bars: &mut Bars<'a>) -> Vec<usize> {
        let is_real = self.machines.iter().take(1).any(|machine| machine.landing.is_some());
        let (key, needs) = (if is_real { choice(spec) } else { String::new() }, needs::of(spec));
        let mut pool = self.pools.remove(&key).unwrap_or_else(|| {
            let is_open = |node: usize, machine: &Machine| {
                Some(node) != self.closed && (!machine.is_cordoned || spec.node_name.is_some()) && machine.takes(spec)
            };
            let open = self.machines.iter().enumerate().filter(|&(node, machine)| is_open(node, machine));
            Pool { emptiest: open.map(|(node, _)| Reverse((0, node))).collect(), refused: None }
        });
        // A node that a spread constraint closes may open again with each pod that goes elsewhere.
        let (mut nodes, mut passed_over, mut closed_for_now) = (Vec::new(), Vec::new(), Vec::new());
        let is_hopeless =
            pool.refused.is_some_and(|old| requests.millicores >= old.millicores && requests.bytes >= old.bytes);
        while !is_hopeless && nodes.len() < replicas as usize {
            let Some(entry @ Reverse((score, node))) = pool.emptiest.pop() else {
                pool.refused = if bars.obstacle.is_some() { pool.refused } else { Some(requests) };
                break;
            };
            if score == self.taken[node].score {
                if !self.fits(node, requests) {
                    passed_over.extend((self.taken[node].pods < self.machines[node].most_pods).then_some(entry));
                    continue;
                }
                if let Some(obstacle) = bars.to(&self.machines[node]).or_else(|| self.lack(node, &needs)) {
                    if obstacle == Obstacle::Spread { &mut closed_for_now } else { &mut passed_over }.push(entry);
                    bars.obstacle = Some(obstacle);
                    continue;
                }
                self.bind(node, requests, &needs);
                bars.placed_on(&self.machines[node]);
                nodes.push(node);
                pool.emptiest.extend(closed_for_now.drain(..));
            }
            pool.emptiest.push(Reverse((self.taken[node].score, node)));
        }
        pool.emptiest.extend(passed_over.into_iter().chain(closed_for_now));
        self.pools.insert(key, pool);
        nodes
    }
}
