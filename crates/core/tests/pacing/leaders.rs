//! A leader that takes over tickets which another has written, and writes that fail.

use rampmeter_core::{DEFAULT_MAX_WAIT, MINUTE, Millis, News, Pacer, Pod, Reason, SECOND, Stage, Ticket};
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};

use crate::across_nodes::{START, cluster, held, listed};
use crate::by_hand::ByHand;
use crate::model::{Model, Service};
use crate::policies::{at_most, quick, rate};

/// The longest that a policy's holds are sure to outlast, less a ticket's way to its waiter.
const LONGEST_VACANCY: Millis = 40 * SECOND;

fn five_a_minute(pods: u32, seed: u64) -> Model {
    Model::new(4, &[quick(pods)], seed).under([cluster(rate(5, MINUTE))])
}

fn change_leader(model: &mut Model, at: Millis, vacancy: Millis) {
    model.run_until(at, |_| false);
    model.pacer = None;
    model.run_until(at + vacancy, |_| false);
    model.start_controller();
}

fn assert_rate_held(model: &mut Model, earlier_starts: usize, seed: u64) {
    let limit = model.now + 30 * MINUTE;
    assert!(model.run_until(limit, Model::all_ready), "seed {seed}");
    let starts = &model.log().starts[earlier_starts..];
    assert!(starts.windows(6).all(|run| run[5].0 - run[0].0 >= MINUTE), "seed {seed}: {starts:?}");
    assert_eq!(model.lapses, 0, "seed {seed}");
}

#[test]
fn a_rate_holds_through_leaders_that_list_or_have_watched_all_along() {
    for seed in 0..40 {
        let (mut model, mut random) = (five_a_minute(30, seed), Xoshiro256PlusPlus::seed_from_u64(seed));
        while model.now < 5 * MINUTE {
            if random.random() {
                model.start_standby();
            }
            let at = model.now + random.random_range(2 * SECOND..2 * MINUTE);
            change_leader(&mut model, at, random.random_range(0..LONGEST_VACANCY));
        }
        assert_rate_held(&mut model, 0, seed);
    }
}

#[test]
fn a_rate_holds_through_a_change_of_leader_around_a_reboot() {
    for seed in 0..20 {
        let (mut model, mut random) = (five_a_minute(15, seed), Xoshiro256PlusPlus::seed_from_u64(seed));
        if seed % 2 == 0 {
            model.start_standby();
        }
        model.run_until(10 * MINUTE, |_| false);
        model.reboot();
        let at = model.now + random.random_range(0..8 * SECOND);
        change_leader(&mut model, at, random.random_range(0..LONGEST_VACANCY));
        assert_rate_held(&mut model, 15, seed);
    }
}

#[test]
fn a_standby_keeps_the_longer_wait_that_a_rate_was_given() {
    let mut model = five_a_minute(110, 0);
    model.start_standby();
    change_leader(&mut model, 18 * MINUTE, 15 * SECOND);
    assert_rate_held(&mut model, 0, 0);
}

#[test]
fn a_standby_keeps_the_longer_wait_of_a_queue_that_moves() {
    let mut model = Model::new(1, &[Service::new(50, 40 * SECOND, MINUTE)], 0);
    model.start_standby();
    change_leader(&mut model, 22 * MINUTE, 5 * SECOND);
    assert!(model.run_until(45 * MINUTE, Model::all_ready));
    assert_eq!(model.restarts(), 0);
}

/// A pod that its policy holds, and the one that it waits for.
fn blocked(hold_ms: Millis) -> [Pod; 2] {
    let mut ticket = Ticket::first(0, DEFAULT_MAX_WAIT);
    (ticket.hold_ms, ticket.reason) = (hold_ms, Some(Reason::MaxStarting));
    [Pod { ticket: Some(ticket), ..held("a", "a", 0) }, Pod { stage: Stage::Launching, ..held("b", "b", 0) }]
}

/// The first ticket within a minute from `from`, and its time.
fn next_ticket(pacer: &mut Pacer, from: Millis) -> Option<(Millis, Ticket)> {
    (from..from + MINUTE).step_by(250).find_map(|now| Some((now, pacer.writes(now).into_iter().next()?.ticket)))
}

#[test]
fn a_hold_that_a_standby_finds_in_a_second_list_may_be_of_any_age() {
    let [pod, other] = blocked(5 * MINUTE);
    let mut pacer = listed(cluster(at_most(1)), &[pod, other]);
    let now = START + 3 * MINUTE;
    pacer.hear(now, News::BeginList);
    blocked(3 * MINUTE).into_iter().for_each(|pod| drop(pacer.show(now, pod)));
    pacer.hear(now, News::EndList);
    assert_eq!(next_ticket(&mut pacer, now).map(|(at, _)| at), Some(now));
}

#[test]
fn an_inherited_hold_is_renewed_though_the_first_try_fails() {
    let pods = blocked(5 * MINUTE);
    let mut pacer = listed(cluster(at_most(1)), &pods);
    let (at, _) = next_ticket(&mut pacer, START).unwrap();
    pacer.write_failed(at, &pods[0].id, SECOND);
    assert!(next_ticket(&mut pacer, at).is_some_and(|(again, _)| again <= at + 2 * SECOND));
}

#[test]
fn a_waiter_may_have_run_for_a_while_in_a_pod_that_is_listed_as_arriving() {
    let [pod, other] = blocked(0);
    let pod = Pod { stage: Stage::Preparing, ticket: Some(Ticket::first(0, DEFAULT_MAX_WAIT)), ..pod };
    let renewed_after = |is_listed: bool| {
        let mut pod = pod.clone();
        pod.ticket.as_mut().unwrap().hold_ms = 90 * SECOND;
        let mut pacer = listed(cluster(at_most(1)), &[other.clone(), pod.clone()][..1 + usize::from(is_listed)]);
        pacer.show(START, pod);
        next_ticket(&mut pacer, START).unwrap().0 - START
    };
    assert_eq!([false, true].map(renewed_after), [45 * SECOND, 40 * SECOND]);
}

#[test]
fn a_leader_takes_no_longer_wait_from_a_forged_ticket() {
    let [mut pod, other] = blocked(5 * MINUTE);
    let mut pacer = listed(cluster(at_most(1)), &[pod.clone(), other]);
    pod.ticket = next_ticket(&mut pacer, START).map(|(_, ticket)| ticket);
    pacer.show(START + MINUTE, pod.clone());
    let forged = pod.ticket.as_mut().expect("an inherited hold is renewed");
    (forged.hold_ms, forged.max_wait_ms) = (Millis::MAX, Some(Millis::MAX));
    pacer.show(START + MINUTE, pod);
    let (_, answer) = next_ticket(&mut pacer, START + MINUTE).expect("a forged ticket is replaced");
    assert_eq!(answer.max_wait_ms, None);
}
