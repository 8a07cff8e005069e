//! Generated clusters of 2 to 96 cores a node, each woken twice in the planner.

use anyhow::Result;
use rampmeter_core::{Millis, Requests, SECOND};
use rampmeter_planner::{Assumptions, Event, Machine, Outcome, Reader, Run, Scenario, Start, Strategy, simulate};
use rand::rngs::Xoshiro256PlusPlus;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use serde_json::{Value, json};

const CORES: [u64; 8] = [2, 4, 8, 16, 32, 48, 64, 96];
const HORIZON: Millis = 4 * 3600 * SECOND;

/// Its start takes 10 to 60% of its patience when it runs alone, so every restart could have been avoided.
fn workload(random: &mut Xoshiro256PlusPlus, index: usize, replicas: u32, cores: u64) -> (Value, Start) {
    let mut one_of = |choices: &[u64]| choices.choose(random).copied().unwrap_or_default();
    let start = Start {
        cpu: one_of(&[1, 2, 4, 8, 15, 30, 60]) * SECOND,
        wait: one_of(&[0, 0, 0, 2, 10]) * SECOND,
        millicores: one_of(&[1000, 1000, 2000]),
        tail: 0,
    };
    let (request, period) = (one_of(&[1, 2, 4, 8]) * cores, one_of(&[1, 2, 5, 10]));
    let limit = Some(one_of(&[0, 0, 0, 500, 1000, 2000])).filter(|&limit| limit > request);
    let patience = (start.time_on(limit.unwrap_or(u64::MAX)) * 100 / random.random_range(10..=60)).max(10 * SECOND);
    let container = json!({
        "resources": {"requests": {"cpu": format!("{request}m")}, "limits": {"cpu": limit.map(|limit| format!("{limit}m"))}},
        "image": format!("app-{index}"),
        "startupProbe": {"periodSeconds": period, "failureThreshold": patience.div_ceil(period * SECOND) + 1},
    });
    let spec = json!({"replicas": replicas, "template": {"spec": {"containers": [container]}}});
    (json!({"kind": "Deployment", "metadata": {"name": index.to_string()}, "spec": spec}), start)
}

fn scenario(seed: u64) -> Result<Scenario> {
    let (mut random, mut reader) = (Xoshiro256PlusPlus::seed_from_u64(seed), Reader::new(None));
    let (cores, nodes) = (CORES[seed as usize % CORES.len()], random.random_range(1..=3));
    let (mut pods_left, mut starts): (u32, _) = (nodes * random.random_range(20..=100), Vec::new());
    while pods_left > 0 {
        let replicas = random.random_range(1..=pods_left.min(10));
        let (deployment, start) = workload(&mut random, starts.len(), replicas, cores);
        reader.add("a generated cluster", deployment);
        starts.push(start);
        pods_left -= replicas;
    }
    let size = Requests { millicores: cores * 1000, bytes: cores << 32 };
    let inventory =
        reader.finish(|machines| machines.extend((0..nodes).map(|node| Machine::made_up(node.to_string(), size))));
    let mut scenario = Scenario::new(&inventory, Event::Wake, &Assumptions { startup_cpu: SECOND, hides_costs: true })?;
    scenario.change_starts(|name, start| *start = name.parse().map_or(*start, |index: usize| starts[index]));
    Ok(scenario)
}

#[derive(Default)]
struct Wakes {
    over_bound: Vec<f64>,
    over_bound_in_order: Vec<f64>,
    with_restarts: usize,
    writes: u64,
    pods: usize,
}

impl Wakes {
    fn add(&mut self, scenario: &Scenario, outcome: &Outcome) {
        self.over_bound.push(outcome.ended as f64 / scenario.lower_bound(false) as f64);
        self.over_bound_in_order.push(outcome.ended as f64 / scenario.lower_bound(true) as f64);
        self.with_restarts += usize::from(outcome.restarts() > 0);
        self.writes += outcome.writes;
        self.pods += scenario.starting_pods();
    }

    fn json(mut self) -> Value {
        let rounded = |figure: f64| (figure * 100.0).round() / 100.0;
        let percentile = |ratios: &mut Vec<f64>, percent: usize| {
            ratios.sort_by(f64::total_cmp);
            rounded(ratios[ratios.len() * percent / 100])
        };
        json!({
            "clusters_with_restarts": self.with_restarts,
            "median_over_bound": percentile(&mut self.over_bound, 50),
            "p90_over_bound": percentile(&mut self.over_bound, 90),
            "median_over_bound_in_order": percentile(&mut self.over_bound_in_order, 50),
            "p90_over_bound_in_order": percentile(&mut self.over_bound_in_order, 90),
            "writes_per_pod": rounded(self.writes as f64 / self.pods as f64),
        })
    }
}

pub fn measure(clusters: u64) -> Result<Value> {
    let (mut first, mut learned) = (Wakes::default(), Wakes::default());
    for seed in 0..clusters {
        let mut scenario = scenario(seed)?;
        for (wakes, seed) in [(&mut first, seed), (&mut learned, seed + clusters)] {
            let run = Run { strategy: Strategy::Rampmeter, horizon: HORIZON, seed, keeps_timelines: false };
            let outcome = simulate(&scenario, run, &|_| {});
            wakes.add(&scenario, &outcome);
            scenario.remember(&outcome);
        }
    }
    Ok(json!({"clusters": clusters, "first": first.json(), "learned": learned.json()}))
}
