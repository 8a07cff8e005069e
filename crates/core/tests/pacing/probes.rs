//! What longer probes protect, and what they must not hide.

use rampmeter_core::{LongerProbes, MINUTE, Millis, Notice, SECOND};

use crate::fleets::{legacy, morning};
use crate::model::{Model, Service};
use crate::wakes::figures;

#[test]
fn patience_grows_fourfold_by_one_to_five_minutes_and_to_any_floor() {
    let longer = |setting: LongerProbes, floor| [5, 60, 600].map(|own| setting.patience(own * SECOND, floor) / SECOND);
    assert_eq!(longer(LongerProbes::Auto, None), [65, 240, 900]);
    assert_eq!(longer(LongerProbes::By(10 * SECOND), None), [15, 70, 610]);
    assert_eq!(longer(LongerProbes::Off, Some(2 * MINUTE)), [120, 120, 600]);
}

#[test]
fn a_cost_from_wall_time_is_safe_for_short_starts_with_little_patience() {
    let fragile = [Service { longer_probes: LongerProbes::Off, ..Service::new(10, 1500, 8 * SECOND) }];
    for (seed, slowness) in (0..60).zip([0.0, 0.25, 1.0].into_iter().cycle()) {
        let mut model = Model::congested(1, &fragile, seed).with(|cluster| cluster.machines[0].slowness = slowness);
        assert_eq!(figures(&mut model).2, 0, "seed {seed}");
    }
}

#[test]
fn with_their_own_probes_pods_are_still_paced_with_no_restart() {
    for (seed, fleet) in (0..16).zip([morning(), legacy()].into_iter().cycle()) {
        let fleet: Vec<_> = fleet.into_iter().map(|own| Service { longer_probes: LongerProbes::Off, ..own }).collect();
        let mut model = Model::congested(1, &fleet, seed);
        assert_eq!((figures(&mut model).2, figures(&mut model.again()).2), (0, 0), "seed {seed}");
    }
}

#[test]
fn apps_that_all_restart_in_place_come_back_with_no_further_restart() {
    let mut model = Model::congested(1, &morning(), 0);
    model.run_until(3 * MINUTE, |_| false);
    model.kill_apps();
    assert!(model.run_until(5 * MINUTE, Model::all_ready));
    assert_eq!(model.restarts(), 30);
}

fn hangs(model: &Model) -> Vec<Millis> {
    model.log().notices.iter().filter(|(_, own)| matches!(own, Notice::Hangs { .. })).map(|(time, _)| *time).collect()
}

#[test]
fn a_start_that_hangs_is_named_at_its_own_patience_and_a_crowded_one_is_not() {
    let mut model = Model::new(1, &[Service { wait: 60 * MINUTE, ..Service::new(1, SECOND, 20 * SECOND) }], 0);
    model.run_until(MINUTE, |_| false);
    let ages: Vec<_> = hangs(&model).iter().map(|time| (time - model.log().starts[0].0) / SECOND).collect();
    assert!(matches!(ages[..], [18..=21]), "{ages:?}");

    let mut model = Model::congested(1, &morning(), 0);
    model.run_until(3 * MINUTE, |_| false);
    model.kill_apps();
    assert!(model.run_until(5 * MINUTE, Model::all_ready));
    assert_eq!(hangs(&model), [0; 0]);
}

#[test]
fn only_a_workload_that_idled_until_killed_and_then_came_up_relies_on_the_kill() {
    let relies = |first_run: Service, is_cured: bool| {
        let mut model = Model::new(1, &[first_run], 0);
        assert!(model.run_until(5 * MINUTE, |model| model.restarts() == 1));
        if is_cured {
            model.change_start(0, rampmeter_sim::Start::of_one_thread(SECOND));
        }
        model.run_until(6 * MINUTE, |_| false);
        model.again().profile(0).relies_on_kill
    };
    let idles = Service { wait: 60 * MINUTE, ..Service::new(1, SECOND, 20 * SECOND) };
    let computes = Service::new(1, 60 * MINUTE, 20 * SECOND);
    assert_eq!([relies(idles.clone(), true), relies(idles, false), relies(computes, true)], [true, false, false]);
}

#[test]
fn a_start_is_cheap_if_it_needs_its_node_for_less_time_than_a_waiter_does() {
    let is_cheap = |cores, cost, tail| {
        let mut model = Model::congested(cores, &[Service { tail, ..Service::new(3, cost, MINUTE) }], 0);
        figures(&mut model);
        model.again().profile(0).is_cheap()
    };
    let cases = [(1, 400, 0), (1, 1000, 0), (1, 100, 5000), (8, 2000, 0), (8, 8000, 0)];
    assert_eq!(cases.map(|(cores, cost, tail)| is_cheap(cores, cost, tail)), [true, false, false, true, false]);
}
