//! Seeded wakes on nodes of every size, beside no pacing and long probes.

use rampmeter_core::{MINUTE, Millis, SECOND, Sample, Went};
use rampmeter_sim::{LAUNCH_CPU, Strategy};
use rand::rngs::Xoshiro256PlusPlus;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use crate::model::{Model, Service};

/// Each start takes 10 to 60% of its patience when it is the only one, so every restart could have been avoided.
pub fn generated(cores: u64, seed: u64) -> Model {
    let mut random = Xoshiro256PlusPlus::seed_from_u64(seed);
    let free = cores * [1000, 750, 500, 250][seed as usize % if cores == 1 { 2 } else { 4 }];
    let (mut pods_left, mut fleet): (u32, _) = (random.random_range(20..=100), Vec::new());
    while pods_left > 0 {
        let (replicas, strain) = (random.random_range(1..=pods_left.min(10)), random.random_range(10..=60));
        let mut one_of = |choices: &[u64]| choices.choose(&mut random).copied().unwrap_or_default();
        let (cost, wait) = (one_of(&[1, 2, 4, 8, 15, 30, 60]) * SECOND, one_of(&[0, 0, 0, 2, 10]) * SECOND);
        let (threads, period) = (one_of(&[1, 1, 2]), one_of(&[1, 2, 5, 10]) * SECOND);
        let request = (one_of(&[1, 2, 4, 8]) * free).div_ceil(1000);
        let limit = Some(one_of(&[0, 0, 0, 500, 1000, 2000])).filter(|&limit| limit > request);
        let alone = wait + cost * 1000 / limit.unwrap_or(u64::MAX).min(free).min(1000 * threads);
        let failures = (alone * 100 / strain).max(10 * SECOND).div_ceil(period) + 1;
        fleet.push(Service {
            threads,
            wait,
            failures,
            period,
            request,
            limit,
            pull: Some(0),
            ..Service::new(replicas, cost, 0)
        });
        pods_left -= replicas;
    }
    Model::congested(cores, &fleet, seed)
        .serving(cores * 1000 - free)
        .with(|own| own.machines[0].has_cgroup_v1 = seed.is_multiple_of(3))
}

/// All Ready, the mean time to Ready, and the restarts.
pub fn figures(model: &mut Model) -> (f64, f64, u32) {
    model.run_until(240 * MINUTE, Model::all_ready);
    let ready = model.ready_times();
    (model.now as f64, ready.iter().sum::<Millis>() as f64 / ready.len() as f64, model.restarts())
}

fn median(mut figures: Vec<f64>) -> f64 {
    figures.sort_by(f64::total_cmp);
    figures[figures.len() / 2]
}

#[test]
fn no_wake_restarts_a_pod_and_a_learned_one_keeps_up_with_long_probes() {
    let mut stampedes = 0;
    for cores in [1, 4, 16, 64] {
        let (mut all_ready, mut mean_ready) = (Vec::new(), Vec::new());
        for seed in 0..8 {
            stampedes += u32::from(figures(&mut generated(cores, seed).by(Strategy::Unpaced)).2 > 0);
            let long_probes = figures(&mut generated(cores, seed).by(Strategy::LongProbes));
            let mut model = generated(cores, seed);
            let (first, learned) = (figures(&mut model), figures(&mut model.again()));
            assert_eq!((first.2, learned.2), (0, 0), "{cores} cores, seed {seed}");
            all_ready.push(learned.0 / long_probes.0);
            mean_ready.push(learned.1 / long_probes.1);
        }
        let (all_ready, mean_ready) = (median(all_ready), median(mean_ready));
        assert!(all_ready <= 1.2, "{cores} cores: {all_ready}");
        // On a larger node these fleets hardly compete, and the waiter's own launch is all that shows.
        assert!(cores > 4 || mean_ready < 1.0, "{cores} cores: {mean_ready}");
    }
    assert!(stampedes >= 16, "only {stampedes} of these wakes need pacing");
}

#[test]
fn stored_bounds_hold_the_truth_and_with_counters_closely() {
    let fleet = [
        Service { wait: 25 * SECOND, ..Service::new(2, 3 * SECOND, MINUTE) },
        Service { threads: 4, ..Service::new(2, 30 * SECOND, 2 * MINUTE) }.probed_every(5 * SECOND),
        Service { limit: Some(500), is_legacy: true, ..Service::new(2, 20 * SECOND, 2 * MINUTE) },
        Service { tail: 5 * SECOND, ..Service::new(2, 2 * SECOND, MINUTE) },
    ];
    for (seed, is_read) in (0..8).zip([true, false].repeat(4)) {
        let mut model = Model::congested(8, &fleet, seed).serving(3000).with(|own| own.machines[0].is_read = is_read);
        assert_eq!(figures(&mut model).2, 0);
        let model = model.again();
        for (service, profile) in fleet.iter().zip((0..).map(|index| model.profile(index))) {
            assert_eq!(profile.is_measured(), is_read);
            let truth = service.cost + LAUNCH_CPU;
            let loosest = if is_read && service.tail == 0 { truth * 12 / 10 } else { Millis::MAX };
            let holds = |own: &Sample| own.least <= truth && (truth - 1..=loosest).contains(&own.most);
            assert!(profile.samples.iter().all(holds), "seed {seed}, {service:?}: {profile:?}");
        }
    }
}

#[test]
fn boosted_starts_are_paced_and_learned_at_their_boosted_size() {
    let service = Service { limit: Some(100), boosted: Some(2000), ..Service::new(12, 4 * SECOND, 20 * SECOND) };
    for seed in 0..8 {
        let mut model = Model::congested(1, std::slice::from_ref(&service), seed);
        assert_eq!(figures(&mut model).2, 0);
        // Its counters come after its own limit is back, under which it could never have used so much.
        let model = model.again();
        let (truth, profile) = (service.cost + LAUNCH_CPU, model.profile(0));
        let holds = |own: &Sample| own.least <= truth && truth - 1 <= own.most;
        assert!(profile.is_measured() && profile.samples.iter().all(holds), "seed {seed}: {profile:?}");
    }
}

#[test]
fn starts_that_wait_and_then_compute_are_not_let_go_together() {
    for (seed, is_read) in [(0, true), (1, true), (2, false)] {
        let mut model =
            Model::congested(8, &vec![Service::late(); 16], seed).with(|own| own.machines[0].is_read = is_read);
        assert_eq!(figures(&mut model).2, 0);
        let mut model = model.again();
        let (all_ready, _, restarts) = figures(&mut model);
        assert!(restarts == 0 && (!is_read || all_ready < 1.5 * model.floor()), "seed {seed}: {all_ready}");
    }
}

#[test]
fn a_kubelet_that_lags_lets_no_hold_run_out_and_no_pod_restart() {
    for seed in 0..4 {
        let mut model = Model::congested(8, &vec![Service::late(); 16], seed)
            .with(|own| (own.machines[0].slowness, own.machines[0].lag) = (2.2, 10 * SECOND));
        for _ in 0..2 {
            assert_eq!(figures(&mut model).2, 0, "seed {seed}");
            assert!(model.log().reports.iter().all(|report| report.went != Went::SelfPaced), "seed {seed}");
            model = model.again();
        }
    }
}

#[test]
fn learning_makes_no_wake_with_tails_or_lasting_load_less_safe() {
    for (cores, tail, serves) in [(1, 3, 0), (1, 8, 0), (1, 30, 0), (4, 10, 0), (4, 60, 0), (8, 0, 300)] {
        for seed in 0..4 {
            let fleet = vec![Service { tail: tail * SECOND, serves, ..Service::new(3, 3 * SECOND, 12 * SECOND) }; 6];
            let mut model = Model::congested(cores, &fleet, seed);
            let (first, learned) = (figures(&mut model).2, figures(&mut model.again()).2);
            assert_eq!((first, learned), (0, 0), "{cores} cores, a tail of {tail} s, seed {seed}");
        }
    }
}

#[test]
fn a_small_node_with_no_counters_is_not_taken_to_be_full_for_good() {
    for seed in 0..4 {
        let mut model = Model::congested(1, &vec![Service::new(5, 400, 10 * SECOND); 20], seed)
            .with(|own| own.machines[0].is_read = false);
        let (all_ready, _, restarts) = figures(&mut model);
        assert!(restarts == 0 && all_ready < (5 * MINUTE) as f64, "seed {seed}: {all_ready}, {restarts}");
    }
}

#[test]
fn a_lone_pod_is_not_held_on_a_full_node() {
    for seed in 0..4 {
        let mut model = Model::new(4, &[Service::new(1, 2 * SECOND, 10 * SECOND)], seed).serving(4000);
        assert!(model.run_until(MINUTE, Model::all_released));
        assert!(model.log().reports[0].waited_ms <= 3 * SECOND);
    }
}

#[test]
fn an_observed_wake_teaches_as_much_as_a_paced_one() {
    let mut model = Model::new(4, &[Service::new(3, 5 * SECOND, MINUTE)], 0);
    model = model.with(|own| (own.services[0].pod.has_waiter, own.services[0].pod.is_observed) = (false, true));
    figures(&mut model);
    let cost = model.again().profile(0).cost().unwrap();
    assert!(cost.is_known() && (5000.0..5100.0).contains(&cost.expected), "{cost:?}");
}

#[test]
fn a_start_that_is_killed_teaches_a_lower_bound() {
    let mut model = Model::new(1, &[Service::new(1, 10 * MINUTE, MINUTE)], 0);
    model.run_until(4 * MINUTE, |_| false);
    let killed = model.again().profile(0).samples[0];
    assert!(
        killed.was_killed && (210_000..=240_000).contains(&killed.least) && killed.most > 10 * MINUTE,
        "{killed:?}"
    );
}
