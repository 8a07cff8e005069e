//! Wakes that begin with no controller, so that no waiter knows its place.

use rampmeter_core::{MINUTE, Millis, SECOND};

use crate::model::{Model, Service};

/// The median time as a multiple of the floor. No pod restarts.
fn wake(service: &Service, cores: u64, controller_returns: Option<Millis>) -> f64 {
    let run = |seed| {
        let mut model = Model::congested(cores, std::slice::from_ref(service), seed);
        model.fall_asleep();
        if let Some(time) = controller_returns {
            model.run_until(time, |_| false);
            model.start_controller();
        }
        assert!(model.run_until(30 * MINUTE, Model::all_ready));
        assert_eq!(model.restarts(), 0, "seed {seed}");
        model.now as f64 / model.floor()
    };
    let mut times: Vec<_> = (0..15).map(run).collect();
    times.sort_by(f64::total_cmp);
    times[times.len() / 2]
}

#[test]
fn waiters_with_no_place_wake_a_node_until_the_controller_is_back_or_without_it() {
    let few = Service::new(30, 2 * SECOND, 15 * SECOND);
    assert!(wake(&few, 1, Some(25 * SECOND)) <= 1.5);
    assert!(wake(&few, 1, None) <= 2.2);
    assert!(wake(&Service::new(60, 20 * SECOND, 60 * SECOND), 8, None) <= 1.5);
}

#[test]
fn starts_that_need_most_of_their_patience_or_sleep_first_survive_with_no_controller() {
    let fragile = [
        (1, Service::new(20, 6 * SECOND, 10 * SECOND)),
        (8, Service { threads: 2, ..Service::new(16, 100 * SECOND, 120 * SECOND) }),
        (8, Service { replicas: 16, ..Service::late() }),
    ];
    fragile.iter().for_each(|(cores, service)| assert!(wake(service, *cores, None) < 2.2));
}
