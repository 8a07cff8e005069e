//! Generated clusters of 2 to 96 cores a node, some of it taken by serving pods. Each is woken twice in the planner, and
//! once more with no pacing and probes that never kill.

use std::collections::BTreeMap;

use anyhow::Result;
use rampmeter_core::{MINUTE, Millis, Requests, SECOND};
use rampmeter_planner::{Assumptions, Event, Machine, Outcome, Reader, Run, Scenario, Start, Strategy, simulate};
use rand::rngs::Xoshiro256PlusPlus;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use serde_json::{Value, json};

const CORES: [u64; 8] = [2, 4, 8, 16, 32, 48, 64, 96];
/// The part of each node that serving pods use, and request.
const SERVING_PERCENT: [u64; 4] = [0, 25, 50, 75];
const SERVING: &str = "serving";
const HORIZON: Millis = 4 * 3600 * SECOND;
/// Starts compete in a cluster if, under long probes, their mean time to Ready is at least this many times what it is
/// with unlimited CPU. The pacer has no part in that, so a change to it never moves a cluster between the groups.
const COMPETING_SLOWDOWN: f64 = 1.5;
/// With this many times its cores, a node has more than all its pods' threads can use.
const UNLIMITED: u64 = 1000;

/// Its start takes 10 to 60% of its patience when it is the only one, so every restart could have been avoided.
fn workload(random: &mut Xoshiro256PlusPlus, index: usize, replicas: u32, free_millicores: u64) -> (Value, Start) {
    let mut one_of = |choices: &[u64]| choices.choose(random).copied().unwrap_or_default();
    let start = Start {
        cpu: one_of(&[1, 2, 4, 8, 15, 30, 60]) * SECOND,
        wait: one_of(&[0, 0, 0, 2, 10]) * SECOND,
        millicores: one_of(&[1000, 1000, 2000]),
        tail: 0,
    };
    let (request, period) = ((one_of(&[1, 2, 4, 8]) * free_millicores).div_ceil(1000), one_of(&[1, 2, 5, 10]));
    let limit = Some(one_of(&[0, 0, 0, 500, 1000, 2000])).filter(|&limit| limit > request);
    let alone = start.time_on(limit.unwrap_or(u64::MAX).min(free_millicores));
    let patience = (alone * 100 / random.random_range(10..=60)).max(10 * SECOND);
    let container = json!({
        "resources": {"requests": {"cpu": format!("{request}m")}, "limits": {"cpu": limit.map(|limit| format!("{limit}m"))}},
        "image": format!("app-{index}"),
        "startupProbe": {"periodSeconds": period, "failureThreshold": patience.div_ceil(period * SECOND) + 1},
    });
    let spec = json!({"replicas": replicas, "template": {"spec": {"containers": [container]}}});
    (json!({"kind": "Deployment", "metadata": {"name": index.to_string()}, "spec": spec}), start)
}

fn cores_of(seed: u64) -> u64 {
    CORES[seed as usize % CORES.len()]
}

fn scenario(seed: u64) -> Result<Scenario> {
    let (mut random, mut reader) = (Xoshiro256PlusPlus::seed_from_u64(seed), Reader::new(None));
    let (cores, nodes) = (cores_of(seed), random.random_range(1..=3));
    let serving = cores * 10 * SERVING_PERCENT[seed as usize / CORES.len() % SERVING_PERCENT.len()];
    let container = json!({"image": SERVING, "resources": {"requests": {"cpu": format!("{serving}m")}}});
    let spec = json!({"template": {"spec": {"containers": [container]}}});
    reader.add("a generated cluster", json!({"kind": "DaemonSet", "metadata": {"name": SERVING}, "spec": spec}));
    let (mut pods_left, mut starts): (u32, _) = (nodes * random.random_range(20..=100), Vec::new());
    while pods_left > 0 {
        let replicas = random.random_range(1..=pods_left.min(10));
        let (deployment, start) = workload(&mut random, starts.len(), replicas, cores * 1000 - serving);
        reader.add("a generated cluster", deployment);
        starts.push(start);
        pods_left -= replicas;
    }
    let size = Requests { millicores: cores * 1000, bytes: cores << 32 };
    let inventory =
        reader.finish(|machines| machines.extend((0..nodes).map(|node| Machine::made_up(node.to_string(), size))));
    let mut scenario = Scenario::new(&inventory, Event::Wake, &Assumptions { startup_cpu: SECOND, hides_costs: true })?;
    scenario.change_starts(|name, start| *start = name.parse().map_or(*start, |index: usize| starts[index]));
    scenario.set_serving_load(SERVING, serving);
    scenario.stays_up = MINUTE;
    Ok(scenario)
}

fn wake(scenario: &Scenario, strategy: Strategy, seed: u64) -> Outcome {
    simulate(scenario, Run { strategy, horizon: HORIZON, seed, keeps_timelines: false }, &|_| {})
}

fn mean(outcome: &Outcome) -> f64 {
    outcome.mean_ready().unwrap_or(HORIZON) as f64
}

/// The pods keep their nodes, their limits, their probes and their kubelets.
fn starts_compete(seed: u64, long_probes: &Outcome) -> Result<bool> {
    let mut roomy = scenario(seed)?;
    roomy.machines.iter_mut().for_each(|machine| machine.allocatable.millicores *= UNLIMITED);
    Ok(mean(long_probes) >= COMPETING_SLOWDOWN * mean(&wake(&roomy, Strategy::LongProbes, seed)))
}

#[derive(Default)]
struct Wakes {
    over_bound: Vec<f64>,
    over_bound_in_order: Vec<f64>,
    /// Both over those of long probes.
    all_ready: Vec<f64>,
    mean_ready_by_cores: BTreeMap<u64, Vec<f64>>,
    /// The mean over that of long probes where starts compete, and the seconds that it adds to it elsewhere.
    mean_ready_competing: Vec<f64>,
    mean_ready_added_elsewhere: Vec<f64>,
    /// By seed.
    with_restarts: Vec<u64>,
    writes: u64,
    pods: usize,
}

impl Wakes {
    fn add(&mut self, seed: u64, scenario: &Scenario, outcome: &Outcome, long_probes: &Outcome, compete: bool) {
        self.over_bound.push(outcome.ended as f64 / scenario.lower_bound(false) as f64);
        self.over_bound_in_order.push(outcome.ended as f64 / scenario.lower_bound(true) as f64);
        if compete {
            self.mean_ready_competing.push(mean(outcome) / mean(long_probes));
        } else {
            self.mean_ready_added_elsewhere.push((mean(outcome) - mean(long_probes)) / SECOND as f64);
        }
        self.all_ready.push(outcome.ended as f64 / long_probes.ended as f64);
        self.mean_ready_by_cores.entry(cores_of(seed)).or_default().push(mean(outcome) / mean(long_probes));
        self.with_restarts.extend((outcome.restarts() > 0).then_some(seed));
        self.writes += outcome.writes;
        self.pods += outcome.ready_pods();
    }

    fn json(mut self) -> Value {
        let rounded = |figure: f64| (figure * 100.0).round() / 100.0;
        let percentile = |ratios: &mut Vec<f64>, percent: usize| {
            ratios.sort_by(f64::total_cmp);
            ratios.get(ratios.len() * percent / 100).copied().map(rounded)
        };
        let mut mean_ready: Vec<_> = self.mean_ready_by_cores.values().flatten().copied().collect();
        let by_cores = self.mean_ready_by_cores.iter_mut().map(|(cores, ratios)| (cores, percentile(ratios, 50)));
        let by_cores: BTreeMap<_, _> = by_cores.collect();
        json!({
            "clusters_with_restarts": self.with_restarts.len(),
            "seeds_with_restarts": self.with_restarts,
            "median_over_bound": percentile(&mut self.over_bound, 50),
            "p90_over_bound": percentile(&mut self.over_bound, 90),
            "median_over_bound_in_order": percentile(&mut self.over_bound_in_order, 50),
            "p90_over_bound_in_order": percentile(&mut self.over_bound_in_order, 90),
            "median_over_long_probes": percentile(&mut self.all_ready, 50),
            "p90_over_long_probes": percentile(&mut self.all_ready, 90),
            "median_mean_over_long_probes": percentile(&mut mean_ready, 50),
            "median_mean_over_long_probes_by_cores": by_cores,
            "p90_mean_over_long_probes": percentile(&mut mean_ready, 90),
            "median_mean_over_long_probes_where_starts_compete": percentile(&mut self.mean_ready_competing, 50),
            "median_mean_seconds_added_elsewhere": percentile(&mut self.mean_ready_added_elsewhere, 50),
            "writes_per_pod": rounded(self.writes as f64 / self.pods as f64),
        })
    }
}

pub fn measure(clusters: u64) -> Result<Value> {
    let (mut first, mut learned, mut unpaced_with_restarts) = (Wakes::default(), Wakes::default(), 0);
    let mut competing = 0;
    for seed in 0..clusters {
        let mut scenario = scenario(seed)?;
        let long_probes = wake(&scenario, Strategy::LongProbes, seed);
        let compete = starts_compete(seed, &long_probes)?;
        competing += u32::from(compete);
        unpaced_with_restarts += u32::from(wake(&scenario, Strategy::Unpaced, seed).restarts() > 0);
        for (wakes, luck) in [(&mut first, seed), (&mut learned, seed + clusters)] {
            let outcome = wake(&scenario, Strategy::Rampmeter, luck);
            wakes.add(seed, &scenario, &outcome, &long_probes, compete);
            scenario.remember(&outcome);
        }
    }
    let (first, learned) = (first.json(), learned.json());
    Ok(json!({
        "clusters": clusters,
        "clusters_where_starts_compete": competing,
        "unpaced_with_restarts": unpaced_with_restarts,
        "first": first,
        "learned": learned,
    }))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Serving pods use three quarters of these nodes, and the first releases come before any counter shows that.
    #[test]
    fn the_first_releases_of_a_wake_survive_a_load_that_has_yet_to_be_seen() -> Result<()> {
        for seed in [121, 314, 667, 824] {
            let mut scenario = scenario(seed)?;
            scenario.remember(&wake(&scenario, Strategy::Rampmeter, seed));
            assert_eq!(wake(&scenario, Strategy::Rampmeter, seed + 1000).restarts(), 0, "seed {seed}");
        }
        Ok(())
    }
}
