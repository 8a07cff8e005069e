//! What must hold for any fleet. Seeded, so that a failure repeats.

use proptest::collection::vec;
use proptest::prelude::*;
use rampmeter_core::{DEFAULT_MAX_WAIT, MINUTE, Millis, SECOND};

use crate::model::{Model, Service};

const LONG_ENOUGH: Millis = 30 * MINUTE;
/// Five, and the two more that are let in while the new controller knows no costs.
const MOST_STARTING: usize = 7;

/// `strain` is the percentage of its patience that a start needs when it runs alone.
fn service(strain: std::ops::Range<u64>, declared: impl Strategy<Value = bool>) -> impl Strategy<Value = Service> {
    let probe = (prop::sample::select(&[1, 2, 5, 10][..]), 8..30u64);
    let request = prop::sample::select(&[10, 10, 50, 200][..]);
    let limit = prop::option::weighted(0.3, 200..1000u64);
    (1..5u32, strain, probe, request, limit, declared).prop_map(
        |(replicas, strain, (period, patience), request, limit, declared)| {
            let tries = patience.div_ceil(period);
            let cost = tries * period * limit.unwrap_or(1000) * strain / 100;
            let (failures, period) = (tries + 1, period * SECOND);
            Service { failures, period, request, limit, declared, ..Service::new(replicas, cost, 0) }
        },
    )
}

fn known_fleet() -> impl Strategy<Value = Vec<Service>> {
    vec(service(1..70, Just(true)), 1..6)
}

/// The default `maxWait` grows until ten minutes after a pod last turned Ready, and has a random part of up to a half.
fn end_of_every_hold(model: &Model) -> Millis {
    let last_ready = model.ready_times().into_iter().max().unwrap_or(0);
    DEFAULT_MAX_WAIT.max(last_ready + 10 * MINUTE) * 3 / 2 + 10 * SECOND
}

/// The probes would forgive a burst, so only the count shows one.
fn most_starting_after_a_restart(stops: Millis, down_for: Millis, seed: u64) -> usize {
    let mut model = Model::new(1, &vec![Service::new(3, 4 * SECOND, 10 * MINUTE); 8], seed);
    model.run_until(stops, |_| false);
    model.pacer = None;
    model.run_until(stops + down_for, |_| false);
    model.start_controller();
    let mut most = 0;
    assert!(model.run_until(LONG_ENOUGH, |model| {
        most = most.max(model.starting());
        model.all_ready()
    }));
    most
}

/// Here the new controller's first counter of a Ready pod is from the middle of its start.
#[test]
fn a_new_controller_takes_no_past_start_for_serving_load() {
    assert!(most_starting_after_a_restart(32_703, 4301, 9_789_818_624_504_908_640) <= MOST_STARTING);
}

proptest! {
    #![proptest_config(ProptestConfig {
        failure_persistence: None,
        cases: 48,
        ..ProptestConfig::default()
    })]

    #[test]
    fn every_pod_is_released_in_the_end(
        fleet in vec(service(1..200, any::<bool>()), 1..5),
        serving in prop::sample::select(&[0, 700, 1000][..]),
        controller_dies in prop::option::of(0..MINUTE),
        seed: u64,
    ) {
        let mut model = Model::new(1, &fleet, seed).serving(serving);
        if let Some(time) = controller_dies {
            model.run_until(time, |_| false);
            model.pacer = None;
        }
        let mut limit = end_of_every_hold(&model);
        while !model.run_until(limit, Model::all_released) {
            let earlier = std::mem::replace(&mut limit, end_of_every_hold(&model));
            prop_assert!(limit > earlier, "a pod is still held at {earlier}");
        }
    }

    #[test]
    fn no_release_makes_a_known_start_miss_its_patience(fleet in known_fleet(), cores in 1..5u64, seed: u64) {
        let mut model = Model::new(cores, &fleet, seed);
        prop_assert!(model.run_until(LONG_ENOUGH, Model::all_ready));
        prop_assert_eq!(model.restarts(), 0);
    }

    #[test]
    fn like_workloads_of_unknown_cost_start_without_a_restart(
        service in service(1..60, Just(false)),
        workloads in 1..8usize,
        seed: u64,
    ) {
        let mut model = Model::new(1, &vec![service; workloads], seed);
        prop_assert!(model.run_until(LONG_ENOUGH, Model::all_ready));
        prop_assert_eq!(model.restarts(), 0);
    }

    #[test]
    fn a_controller_restarted_at_any_moment_kills_no_start(
        fleet in known_fleet(),
        (stops, down_for) in (0..MINUTE, 0..4 * SECOND),
        seed: u64,
    ) {
        let mut model = Model::new(1, &fleet, seed);
        model.run_until(stops, |_| false);
        model.pacer = None;
        model.run_until(stops + down_for, |_| false);
        model.start_controller();
        prop_assert!(model.run_until(LONG_ENOUGH, Model::all_ready));
        prop_assert_eq!(&model.log().kills, &[], "starts: {:?}", model.log().starts);
    }

    #[test]
    fn a_controller_restarted_at_any_moment_releases_no_burst(stops in 0..MINUTE, down_for in 0..20 * SECOND, seed: u64) {
        let most = most_starting_after_a_restart(stops, down_for, seed);
        prop_assert!(most <= MOST_STARTING, "{most} were starting at once");
    }

    #[test]
    fn repeated_and_late_events_change_nothing(fleet in vec(service(1..90, any::<bool>()), 1..5), seed: u64) {
        let [plain, echoed] = [false, true].map(|echo| {
            let mut model = Model::new(1, &fleet, seed);
            model.repeats_events = echo;
            model.run_until(2 * MINUTE, Model::all_ready);
            model.log().writes.clone()
        });
        prop_assert!(!plain.is_empty());
        prop_assert_eq!(plain, echoed);
    }

    #[test]
    fn nothing_outlives_its_pods_and_node(fleet in known_fleet(), removed_at in 0..MINUTE, seed: u64) {
        let mut model = Model::new(1, &fleet, seed);
        model.run_until(removed_at, |_| false);
        prop_assert!(model.is_forgotten());
    }
}
