//! Policies on one node, judged by when apps really begin.

use std::sync::Arc;

use rampmeter_core::{Dependency, Labels, Limits, MINUTE, Millis, News, Policy, Rate, SECOND, Selector, Went};

use crate::model::{Model, Service};

#[derive(Debug)]
struct OfService(usize);

impl Selector for OfService {
    fn matches(&self, labels: &Labels) -> bool {
        labels["service"] == self.0.to_string()
    }
}

pub fn quick(replicas: u32) -> Service {
    Service::new(replicas, 50, 30 * SECOND)
}

pub fn per_node(limits: Limits) -> Policy {
    Policy { name: "limits".into(), per_node: limits, ..Policy::default() }
}

pub fn at_most(starting: u32) -> Limits {
    Limits { max_starting: Some(starting), ..Limits::default() }
}

pub fn rate(pods: u32, per: Millis) -> Limits {
    Limits { rate: Some(Rate { pods, per }), ..Limits::default() }
}

/// With no `service`, it selects every pod.
pub fn after(service: Option<usize>, dependency: usize) -> Policy {
    Policy {
        name: format!("{service:?} after {dependency}").into(),
        pods: service.map(|service| Arc::new(OfService(service)) as _),
        after: vec![Dependency { namespaces: None, pods: Arc::new(OfService(dependency)) }],
        ..Policy::default()
    }
}

fn first_start(model: &Model, service: usize) -> Option<Millis> {
    model.log().starts.iter().find(|start| start.1 == service).map(|start| start.0)
}

fn assert_rate(model: &Model, pods: usize, per: Millis) {
    assert!(model.log().starts.len() > pods);
    assert!(model.log().starts.windows(pods + 1).all(|run| run[pods].0 - run[0].0 >= per), "{:?}", model.log().starts);
}

/// Returns the most that were starting together.
fn settle(model: &mut Model, limit: Millis) -> usize {
    let mut most = 0;
    let settled = model.run_until(limit, |model| {
        most = most.max(model.starting());
        model.all_ready()
    });
    assert!(settled && model.restarts() == 0, "{:?}, {} restarts", model.log().starts, model.restarts());
    most
}

#[test]
fn a_rate_is_a_sliding_window_at_either_level() {
    let limits = rate(3, 10 * SECOND);
    for seed in 0..8 {
        let policy = if seed % 2 == 0 { per_node(limits) } else { Policy { cluster: limits, ..Policy::default() } };
        let mut model = Model::new(1, &[quick(12)], seed).under([policy]);
        settle(&mut model, 50 * SECOND);
        assert_rate(&model, 3, 10 * SECOND);
    }
}

#[test]
fn limits_hold_through_a_controller_that_is_replaced_at_any_moment() {
    for stops in (0..30 * SECOND).step_by(1300) {
        let policy = Policy { cluster: at_most(2), ..per_node(rate(3, 10 * SECOND)) };
        let mut model = Model::new(1, &[quick(12)], stops).under([policy]);
        model.run_until(stops, |_| false);
        model.pacer = None;
        model.run_until(stops + stops % 7 * 5 * SECOND, |_| false);
        model.start_controller();
        assert!(settle(&mut model, 2 * MINUTE) <= 2);
        assert_rate(&model, 3, 10 * SECOND);
    }
}

#[test]
fn a_slow_rate_lengthens_the_default_max_wait_but_not_a_stated_one() {
    let slow = per_node(rate(1, 5 * MINUTE));
    let mut model = Model::new(1, &[quick(8)], 0).under([slow.clone()]);
    settle(&mut model, 40 * MINUTE);
    assert_rate(&model, 1, 5 * MINUTE);

    let mut model = Model::new(1, &[quick(8)], 0).under([Policy { max_wait: Some(MINUTE), ..slow }]);
    settle(&mut model, 100 * SECOND);
    assert!(model.log().starts[1].0 >= MINUTE);
}

#[test]
fn max_starting_is_kept_on_a_node_with_room_for_more() {
    for most in [1, 3] {
        let mut model =
            Model::new(8, &vec![Service::new(4, 3 * SECOND, MINUTE); 3], 0).under([per_node(at_most(most))]);
        assert_eq!(settle(&mut model, 2 * MINUTE), most as usize);
    }
}

#[test]
fn a_pod_larger_than_the_requests_limit_goes_alone_and_is_not_starved() {
    let sized = |replicas, request| Service { request, declared: true, ..Service::new(replicas, 2 * SECOND, MINUTE) };
    let limits = Limits { max_starting_millicores: Some(1000), ..Limits::default() };
    let mut model = Model::new(8, &[sized(20, 400), sized(1, 3000)], 0).under([per_node(limits)]);
    assert!(model.run_until(30 * SECOND, |model| first_start(model, 1).is_some()));
    assert!(model.run_until(40 * SECOND, |model| {
        assert!(model.starting() <= 1);
        model.is_ready(1)
    }));
    assert_eq!(settle(&mut model, 2 * MINUTE), 2);
}

#[test]
fn headroom_is_left_at_every_moment_or_on_one_core_on_average() {
    let policy = Policy { headroom: 50, ..Policy::default() };
    let capped = Service { limit: Some(1000), ..Service::new(12, 6 * SECOND, MINUTE) };
    assert_eq!(settle(&mut Model::new(8, std::slice::from_ref(&capped), 0).under([policy.clone()]), 2 * MINUTE), 4);
    let mut model = Model::new(1, &[capped], 0).under([policy]);
    assert_eq!(settle(&mut model, 3 * MINUTE), 1);
    assert!(model.floor() / (model.now as f64) < 0.55, "{}", model.now);
}

#[test]
fn a_spread_scatters_starts_over_its_time() {
    let mut model = Model::new(8, &[quick(20)], 0).under([Policy { spread: MINUTE, ..Policy::default() }]);
    settle(&mut model, 65 * SECOND);
    assert!(
        model.log().starts[3].0 < 30 * SECOND && model.log().starts[16].0 > 30 * SECOND,
        "{:?}",
        model.log().starts
    );
}

fn assert_backends_follow(model: &mut Model) {
    let (earlier, limit) = (model.log().starts.len(), model.now + MINUTE);
    assert!(model.run_until(limit, |model| model.is_ready(1)));
    assert!(model.log().starts[earlier..].iter().all(|start| start.1 == 1), "{:?}", model.log().starts);
    settle(model, limit + MINUTE);
}

#[test]
fn backends_follow_their_database_in_a_wake_and_after_a_reboot_with_or_without_the_controller() {
    let fleet = [Service { priority: 10, ..quick(6) }, Service::new(2, 3 * SECOND, 30 * SECOND)];
    // A policy that selects the database too is the smallest cycle.
    for (seed, selected) in [(0, Some(0)), (1, None), (2, Some(0)), (3, Some(0))] {
        let mut model = Model::new(1, &fleet, seed).under([after(selected, 1)]);
        assert_backends_follow(&mut model);
        let now = model.now;
        model.run_until(now + 40 * SECOND, |_| false);
        model.pacer.take_if(|_| seed >= 2);
        model.reboot();
        assert_backends_follow(&mut model);
    }
}

#[test]
fn a_database_that_is_created_a_few_seconds_later_still_goes_first() {
    let fleet = [quick(12), Service::new(1, 10 * SECOND, 30 * SECOND)];
    let mut model = Model::congested(1, &fleet, 0).under([after(Some(0), 1)]);
    assert_backends_follow(&mut model);
}

#[test]
fn a_dependency_that_never_comes_holds_briefly_and_one_that_is_never_ready_until_max_wait() {
    let mut model = Model::new(1, &[quick(2)], 0).under([after(Some(0), 7)]);
    settle(&mut model, 25 * SECOND);

    let policy = Policy { max_wait: Some(2 * MINUTE), ..after(Some(0), 1) };
    let mut model = Model::new(1, &[quick(2), Service::new(1, 60 * MINUTE, 5 * SECOND)], 0).under([policy]);
    assert!(model.run_until(200 * SECOND, |model| model.is_ready(0)));
    assert!(first_start(&model, 0) >= Some(2 * MINUTE));
}

#[test]
fn a_cycle_holds_nobody_but_those_who_come_after_it() {
    let policies = [after(Some(0), 1), after(Some(1), 2), after(Some(2), 0), after(Some(3), 0)];
    let mut model = Model::new(1, &vec![quick(2); 4], 0).under(policies);
    assert!(model.run_until(14 * SECOND, |model| model.is_ready(0)));
    assert_eq!(first_start(&model, 3), None);
    settle(&mut model, 25 * SECOND);
}

#[test]
fn pods_under_a_policy_pace_themselves_if_no_controller_comes_back() {
    let mut model = Model::new(1, &[quick(6)], 0).under([per_node(rate(1, 10 * MINUTE))]);
    model.pacer = None;
    settle(&mut model, 3 * MINUTE);
    assert!(
        model.log().starts[0].0 > MINUTE && model.log().reports.iter().all(|report| report.went == Went::SelfPaced)
    );
}

#[test]
fn a_deleted_policy_holds_no_longer_and_leaves_nothing_behind() {
    let mut model = Model::new(1, &vec![quick(3); 2], 0).under([per_node(rate(1, 10 * MINUTE)), after(Some(0), 1)]);
    model.run_until(20 * SECOND, |_| false);
    assert_eq!(model.log().starts.len(), 1);
    model.pacer().hear(20 * SECOND, News::PolicyGone("limits".into()));
    settle(&mut model, 35 * SECOND);
    assert!(model.is_forgotten());
}
