//! Particular things that go wrong in a wake.

use std::collections::HashSet;

use rampmeter_core::{
    LongerProbes, MINUTE, Millis, News, Order, Pacer, Pod, Reason, SECOND, Stage, Ticket, Went, Write,
};

use crate::by_hand::ByHand;
use crate::model::{Model, NODE, Service};

const SEEDS: std::ops::Range<u64> = 0..4;

fn slow_starters(workloads: usize) -> Vec<Service> {
    vec![Service::new(3, 2 * SECOND, 15 * SECOND); workloads]
}

fn assert_settles(model: &mut Model, limit: Millis) {
    assert!(model.run_until(limit, Model::all_ready), "{} were Ready", model.ready_times().len());
    assert_eq!(model.restarts(), 0);
}

fn releases_since(model: &Model, time: Millis) -> usize {
    model.log().writes.iter().filter(|(at, write)| *at > time && write.ticket.order == Order::Go).count()
}

#[test]
fn a_wake_keeps_the_cpu_fed() {
    for seed in SEEDS {
        let mut model = Model::new(1, &slow_starters(10), seed);
        let limit = model.floor() * 1.3;
        assert_settles(&mut model, limit as Millis);
    }
}

#[test]
fn a_kubelet_that_is_late_with_everything_causes_no_restart_and_no_self_pacing() {
    for seed in SEEDS {
        let mut model = Model::congested(1, &slow_starters(10), seed);
        let limit = model.floor() * 1.4;
        assert_settles(&mut model, limit as Millis);
        assert!(model.log().reports.iter().all(|report| report.went != Went::SelfPaced));
    }
}

#[test]
fn a_release_that_the_kubelet_missed_is_written_again() {
    let mut model = Model::new(1, &slow_starters(3), 0);
    model.run_until(10 * SECOND, |_| false);
    model.misses_releases = 2;
    assert_settles(&mut model, 40 * SECOND);
    assert!(model.misses_releases == 0 && model.log().reports.iter().all(|report| report.went != Went::SelfPaced));
}

#[test]
fn a_new_leader_renews_every_hold_because_it_cannot_know_their_age() {
    let mut model = Model::new(1, &[Service::new(6, 40 * SECOND, MINUTE)], 0);
    model.run_until(20 * SECOND, |_| false);
    let before = model.log().writes.len();
    model.start_controller();
    model.run_until(21 * SECOND, |_| false);
    let written = model.log().writes[before..].iter().map(|(_, write)| &write.pod.name);
    assert_eq!(written.collect::<HashSet<_>>().len(), 6 - model.log().starts.len());
}

#[test]
fn clocks_an_hour_apart_change_nothing_that_matters() {
    for skew in [-3_600_000, 3_600_000] {
        let mut model = Model::new(1, &slow_starters(10), 0);
        model.clock_skew = skew;
        let limit = model.floor() * 1.5;
        assert_settles(&mut model, limit as Millis);
    }
}

#[test]
fn a_hundred_waiters_pace_themselves_when_the_controller_dies() {
    for seed in SEEDS {
        let mut model = Model::new(1, &slow_starters(34), seed);
        model.run_until(20 * SECOND, |_| false);
        model.pacer = None;
        assert_settles(&mut model, 10 * MINUTE);
        assert!(model.log().reports.iter().filter(|report| report.went == Went::SelfPaced).count() > 80);
    }
}

#[test]
fn a_reboot_is_paced_with_or_without_the_controller() {
    for controller_returns in [true, false] {
        let mut model = Model::new(1, &slow_starters(10), 0);
        model.run_until(2 * MINUTE, |_| false);
        model.pacer = None;
        model.reboot();
        model.run_until(2 * MINUTE + 12 * SECOND, |_| false);
        if controller_returns {
            model.start_controller();
        }
        assert_settles(&mut model, 5 * MINUTE);
    }
}

/// Long starts whose work shows late on eight cores: behind their own wait, or behind a kubelet that lags.
fn starts_that_are_slow_to_show(seed: u64) -> [Model; 3] {
    let plain = Service { threads: 2, ..Service::new(1, 100 * SECOND, 120 * SECOND) };
    [(Service::late(), 0), (Service::late(), 10 * SECOND), (plain, 10 * SECOND)].map(|(service, lag)| {
        let mut model = Model::congested(8, &vec![service; 16], seed).with(|own| own.machines[0].lag = lag);
        assert_settles(&mut model, 10 * MINUTE);
        model
    })
}

#[test]
fn a_reboot_restarts_no_start_that_is_slow_to_show() {
    for (seed, has_controller) in SEEDS.zip([true, false].repeat(2)) {
        for mut model in starts_that_are_slow_to_show(seed) {
            let rebooted = model.now + MINUTE;
            model.run_until(rebooted, |_| false);
            model.pacer.take_if(|_| !has_controller);
            model.reboot();
            assert_settles(&mut model, rebooted + 8 * MINUTE);
        }
    }
}

#[test]
fn the_controller_may_die_among_learned_starts_that_are_slow_to_show() {
    for seed in SEEDS {
        for mut model in starts_that_are_slow_to_show(seed).map(Model::again) {
            model.run_until(40 * SECOND, |_| false);
            model.pacer = None;
            assert_settles(&mut model, 8 * MINUTE);
        }
    }
}

#[test]
fn a_pod_that_does_not_fit_yet_is_told_of_the_work_ahead_of_it() {
    let own_probes = Service { longer_probes: LongerProbes::Off, ..Service::new(3, 2 * SECOND, 15 * SECOND) };
    let (mut model, mut behind_refused) = (Model::new(1, &vec![own_probes; 10], 0), 0);
    for now in (1..30).map(|seconds| seconds * SECOND) {
        model.run_until(now, |_| false);
        let last = model.pacer().outlook(now).remove(0).queue.pop().expect("some still wait");
        behind_refused += u32::from(last.hold.reason == Reason::Patience);
        assert!(last.hold.expected > 10 * SECOND, "at {now}: {last:?}");
    }
    assert!(behind_refused > 0);
}

#[test]
fn pods_that_waited_for_an_image_do_not_start_together() {
    for seed in SEEDS {
        let slow_pull = Service { pull: Some(MINUTE), ..Service::new(12, 3 * SECOND, 15 * SECOND) };
        let mut model = Model::new(1, &[vec![slow_pull], slow_starters(2)].concat(), seed);
        model.run_until(MINUTE, |_| false);
        assert_eq!(model.ready_times().len(), 6, "pods with other images go ahead");
        assert_settles(&mut model, 3 * MINUTE);
    }
}

#[test]
fn what_pods_burn_after_ready_kills_no_later_start() {
    for seed in SEEDS {
        let warming = Service { tail: 4 * SECOND, ..Service::new(3, 2 * SECOND, 15 * SECOND) };
        assert_settles(&mut Model::new(1, &vec![warming; 5], seed), 3 * MINUTE);
    }
}

#[test]
fn pods_that_never_start_do_not_stop_the_queue() {
    let broken = Service::new(2, 60 * MINUTE, 15 * SECOND);
    let mut model = Model::new(1, &[vec![broken], slow_starters(4)].concat(), 0);
    assert!(model.run_until(4 * MINUTE, |model| model.ready_times().len() == 12));
}

#[test]
fn a_node_that_is_busy_with_other_work_still_starts_its_pods() {
    let mut model = Model::new(1, &vec![Service::new(2, SECOND, 30 * SECOND); 4], 0).serving(800);
    assert_settles(&mut model, 3 * MINUTE);
}

#[test]
fn a_node_that_is_not_ready_gets_no_tickets_and_no_burst_afterwards() {
    let mut model = Model::new(1, &slow_starters(10), 0);
    model.run_until(15 * SECOND, |_| false);
    model.pacer().set_node(15 * SECOND, NODE, 1000, false);
    model.run_until(45 * SECOND, |_| false);
    assert_eq!(releases_since(&model, 15 * SECOND), 0);
    model.pacer().set_node(45 * SECOND, NODE, 1000, true);
    assert_settles(&mut model, 3 * MINUTE);
}

#[test]
fn releases_go_on_after_writes_that_failed_and_none_arrives_stale() {
    let model = Model::new(1, &[Service { declared: true, ..Service::new(10, 8 * SECOND, 15 * SECOND) }], 0);
    let mut pacer = Pacer::default();
    pacer.set_node(0, NODE, 1000, true);
    pacer.hear(0, News::EndList);
    for index in 0..10 {
        pacer.show(0, Pod { stage: Stage::Waiting { run: 0, age: 0 }, ..model.pod(index) });
    }
    let mut written = Vec::new();
    // For a minute the API server takes nothing.
    for now in (0..MINUTE + 3 * SECOND).step_by(500) {
        for Write { pod, ticket, .. } in pacer.writes(now) {
            if now < MINUTE {
                pacer.write_failed(now, &pod, 0);
            } else {
                written.push((pod, ticket.order));
            }
        }
    }
    assert_eq!(written.iter().map(|(pod, _)| pod).collect::<HashSet<_>>().len(), 10);
    assert_eq!(written.iter().filter(|(_, order)| *order == Order::Go).count(), 1);
}

#[test]
fn a_wake_comes_through_a_minute_in_which_no_ticket_is_written() {
    for seed in SEEDS {
        let mut model = Model::new(1, &slow_starters(20), seed);
        model.run_until(15 * SECOND, |_| false);
        model.pacer = None;
        model.run_until(75 * SECOND, |_| false);
        model.start_controller();
        assert_settles(&mut model, 4 * MINUTE);
    }
}

#[test]
fn a_deadline_that_is_added_to_a_held_pod_releases_it() {
    let mut model = Model::new(1, &[Service { declared: true, ..Service::new(3, 40 * SECOND, MINUTE) }], 0);
    model.run_until(10 * SECOND, |_| false);
    let held = (0..3).find(|&index| matches!(model.pod(index).stage, Stage::Waiting { .. })).unwrap();
    model.edit(held, |pod| pod.has_deadline = true);
    model.run_until(15 * SECOND, |_| false);
    let released_for: Vec<_> = model.log().reports.iter().map(|report| report.released_for).collect();
    assert_eq!(released_for, [Some(Reason::Room), Some(Reason::Deadline)]);
}

#[test]
fn a_pause_releases_everything_that_is_held() {
    let mut model = Model::new(1, &slow_starters(10), 0);
    model.run_until(10 * SECOND, |_| false);
    model.pacer().hear(10 * SECOND, News::Paused(true));
    assert!(model.run_until(13 * SECOND, Model::all_released));
}

#[test]
fn a_forged_or_garbled_ticket_is_replaced() {
    let forged = Ticket::parse(r#"{"v":1,"seq":18446744073709551615,"order":"hold","holdMs":99999999999}"#).ok();
    let mut model = Model::new(1, &slow_starters(10), 0);
    model.run_until(10 * SECOND, |_| false);
    model.edit(28, |pod| pod.ticket = forged);
    model.edit(29, |pod| pod.ticket = None);
    assert_settles(&mut model, 90 * SECOND);
    assert!(model.log().reports.iter().all(|report| matches!(report.went, Went::Ticket | Went::Idle)));
}

#[test]
fn one_workloads_absurd_cost_does_not_hold_the_others() {
    let mut model = Model::new(1, &slow_starters(6), 0);
    (0..3).for_each(|index| model.edit(index, |pod| pod.declared_cost = Some(60 * MINUTE)));
    assert_settles(&mut model, 2 * MINUTE);
}

#[test]
fn serving_load_on_a_large_node_is_taken_off_its_budget() {
    for seed in SEEDS {
        let mut model = Model::new(8, &vec![Service::new(4, 6 * SECOND, 25 * SECOND); 8], seed).serving(6000);
        assert_settles(&mut model, 4 * MINUTE);
    }
}

#[test]
fn a_pod_whose_tickets_are_refused_is_tried_ever_less_often() {
    let mut model = Model::new(1, &slow_starters(2), 0);
    model.run_until(SECOND, |_| false);
    let pacer = model.pacer();
    pacer.hear(SECOND, News::Paused(true));
    let Some(Write { pod, .. }) = pacer.writes(SECOND).pop() else { panic!("nothing was written") };
    assert!(pacer.write_failed(SECOND, &pod, MINUTE));
    let is_retry = |write: &Write| write.pod == pod;
    let mut retries = Vec::new();
    for now in (SECOND..20 * MINUTE).step_by(1000) {
        if pacer.writes(now).iter().any(is_retry) {
            retries.push(now / MINUTE);
            assert!(!pacer.write_failed(now, &pod, MINUTE));
        }
    }
    assert_eq!(retries, [1, 3, 7, 15]);
}

#[test]
fn a_stream_of_short_starts_leaves_long_ones_well_inside_their_patience() {
    for seed in 0..8 {
        let long = Service { declared: true, priority: 1, ..Service::new(2, 6 * SECOND, 20 * SECOND) };
        let long = Service { longer_probes: LongerProbes::Off, ..long };
        let short = Service { declared: true, ..Service::new(6, 400, 10 * SECOND) };
        let mut model = Model::congested(1, &[vec![long], vec![short; 6]].concat(), seed);
        assert_settles(&mut model, 2 * MINUTE);
        let began = model.log().starts.iter().filter(|start| start.1 == 0).map(|start| start.0);
        let longest = began.zip(model.ready_times()).map(|(began, ready)| ready.saturating_sub(began)).max();
        assert!(longest < Some(18 * SECOND), "seed {seed}: {longest:?}");
    }
}

#[test]
fn a_short_guess_and_a_busy_kubelet_let_in_no_more_unknown_starts() {
    for seed in SEEDS {
        let mut model = Model::new(1, &[Service::new(10, 1500, 8 * SECOND)], seed);
        model.run_until(2 * SECOND, |_| false);
        let releases = model.log().writes.iter().filter(|(_, write)| write.ticket.may_let_go());
        assert_eq!(releases.count(), 3, "seed {seed}");
    }
}
