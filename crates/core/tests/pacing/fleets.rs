//! The benchmarks' fleets in the model, beside long probes.

use rampmeter_core::{Millis, SECOND};
use rampmeter_sim::Strategy;

use crate::model::{Model, Service};
use crate::wakes::figures;

fn service(replicas: u32, cost: Millis, patience_s: Millis) -> Service {
    Service::new(replicas, cost, patience_s * SECOND)
}

fn large(replicas: u32, cost_s: Millis, patience_s: Millis) -> Service {
    Service { request: 100, ..service(replicas, cost_s * SECOND, patience_s) }.probed_every(5 * SECOND)
}

pub fn morning() -> Vec<Service> {
    vec![service(3, 2000, 15); 10]
}

pub fn legacy() -> Vec<Service> {
    vec![Service { threads: 2, is_legacy: true, ..service(2, 4000, 24) }.probed_every(3 * SECOND); 8]
}

pub fn calm() -> Vec<Service> {
    vec![service(2, 20, 30); 5]
}

pub fn fleet(name: &str, seed: u64) -> Model {
    let small =
        |services: Vec<Service>| Model::congested(1, &services, seed).with(|own| own.machines[0].has_cgroup_v1 = true);
    let big = |services: Vec<Service>| {
        Model::congested(8, &services, seed)
            .with(|own| (own.machines[0].slowness, own.machines[0].lag) = (2.2, 5 * SECOND))
    };
    let pulled = |seconds: Millis, service: Service| Service { pull: Some(seconds * SECOND), ..service };
    match name {
        "morning" => small(morning()),
        "legacy" => small(legacy()),
        "calm" => small(calm()),
        "mixed" => {
            let capped = Service { limit: Some(200), ..service(4, 1500, 25) };
            small([vec![service(2, 6000, 20); 3], vec![service(6, 300, 6); 4], vec![capped; 2]].concat())
        }
        "tiny" => small(vec![service(5, 400, 10); 20]),
        "tails" => small(vec![Service { tail: 2500, ..service(3, 1500, 20) }; 5]),
        "cold" => small(vec![pulled(4, service(2, 3000, 15)); 10]),
        "heavy-images" => {
            small([20, 4, 4, 8].repeat(2).into_iter().map(|pull| pulled(pull, service(3, 1000, 15))).collect())
        }
        "singles" => small(vec![service(1, 3000, 600).probed_every(5 * SECOND); 20]),
        "office" => big(vec![Service { threads: 2, ..large(2, 100, 120) }; 8]),
        "narrow" => big(vec![large(2, 50, 120); 14]),
        "late" => big(vec![Service { threads: 4, wait: 40 * SECOND, ..large(1, 80, 110) }; 16]),
        "estate" => {
            let boots = (0..6).map(|index| Service { threads: 4, wait: 15 * SECOND, ..large(1, 70 + 15 * index, 120) });
            let old = Service { threads: 2, is_legacy: true, request: 250, limit: Some(2000), ..large(2, 90, 100) };
            let quick = Service { wait: 25 * SECOND, is_legacy: true, request: 20, ..large(2, 3, 50) };
            let capped = Service { limit: Some(500), ..large(2, 40, 150) };
            big([boots.collect(), vec![old.probed_every(10 * SECOND); 2], vec![quick; 2], vec![capped]].concat())
                .serving(2000)
        }
        _ => unreachable!(),
    }
}

/// All Ready and the mean, in seconds over three seeds: with long probes, in the first wake and in the learned one.
fn wakes(name: &str) -> [(f64, f64); 3] {
    let mut means = [(0.0, 0.0); 3];
    for seed in 0..3 {
        let mut model = fleet(name, seed);
        let (first, learned) = (figures(&mut model), figures(&mut model.again()));
        let long_probes = figures(&mut fleet(name, seed).by(Strategy::LongProbes));
        for (mean, (all_ready, mean_ready, restarts)) in means.iter_mut().zip([long_probes, first, learned]) {
            assert_eq!(restarts, 0, "{name}, seed {seed}");
            *mean = (mean.0 + all_ready / 3000.0, mean.1 + mean_ready / 3000.0);
        }
    }
    means
}

#[test]
fn on_one_core_the_last_pod_keeps_up_with_long_probes_and_the_others_are_sooner() {
    for (name, part_of_mean, added_to_mean) in [
        ("morning", 0.72, 0.0),
        ("legacy", 0.72, 0.0),
        ("singles", 0.72, 0.0),
        ("mixed", 1.0, 3.0),
        ("cold", 1.0, 3.0),
        ("heavy-images", 1.0, 3.0),
    ] {
        let all @ [long_probes, first, learned] = wakes(name);
        assert!(first.0 <= long_probes.0 + 12.0 && learned.0 <= long_probes.0 + 6.0, "{name}: {all:?}");
        assert!(learned.1 <= long_probes.1 * part_of_mean + added_to_mean, "{name}: {all:?}");
    }
}

#[test]
fn cheap_starts_cost_nothing_once_they_are_learned_and_tails_are_not_waited_for() {
    for name in ["calm", "tiny"] {
        let all @ [long_probes, _, learned] = wakes(name);
        assert!(learned.0 <= long_probes.0 + 2.0, "{name}: {all:?}");
    }
    let all @ [.., learned] = wakes("tails");
    assert!(learned.0 <= 56.0, "{all:?}");
}

#[test]
fn on_eight_cores_with_a_slow_kubelet_the_last_pod_keeps_up_with_long_probes() {
    for name in ["office", "narrow", "late", "estate"] {
        let all @ [long_probes, first, learned] = wakes(name);
        assert!(first.0 <= long_probes.0 + 40.0 && learned.0 <= long_probes.0 + 25.0, "{name}: {all:?}");
    }
}
