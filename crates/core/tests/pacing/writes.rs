//! Wakes that need more writes than the rate allows.

use std::num::NonZeroU32;

use rampmeter_core::{
    DEFAULT_MAX_WAIT, Gate, Limits, MINUTE, Millis, News, Order, Pacer, Pod, Policy, Reason, SECOND, Stage, Ticket,
    Write,
};

use crate::across_nodes::{READY, START, cluster, held};
use crate::by_hand::ByHand;
use crate::model::{Model, Service};
use crate::policies::{at_most, rate};

/// Ten pods on each node, with the controller's default of 200 writes a second for 5,000 nodes.
fn assert_no_hold_runs_out(nodes: u32, policy: Option<Policy>, seed: u64) {
    let node = Model::new(2, &vec![Service::new(2, 10 * SECOND, 30 * SECOND); 5], seed).under(policy);
    let mut model = node.with(|cluster| cluster.creates_at_once = false).on_nodes(nodes as usize);
    let per_second = NonZeroU32::new(nodes / 25).unwrap();
    model.limit_writes(per_second);
    while !model.all_ready() && model.now < 30 * MINUTE {
        let limit = model.now + SECOND;
        while model.step(limit) {}
    }
    println!("{} holds ran out, {} restarts, {} s", model.lapses, model.restarts(), model.now / SECOND);
    assert_eq!((model.lapses, model.restarts()), (0, 0));
    let one_write_each = Millis::from(10 * nodes / per_second) * SECOND;
    assert!(model.now < one_write_each * 5 / 4, "{}", model.now);
}

#[test]
fn no_hold_runs_out_in_a_wake_that_outruns_the_write_rate() {
    assert_no_hold_runs_out(100, None, 0);
    assert_no_hold_runs_out(100, Some(Policy { per_node: at_most(2), ..Policy::default() }), 1);
}

#[test]
#[ignore = "slow"]
fn no_hold_runs_out_when_5000_nodes_wake_at_once() {
    assert_no_hold_runs_out(5000, None, 0);
}

#[test]
fn holds_are_renewed_in_time_behind_a_queue_that_hardly_moves() {
    let node = Model::new(2, &[Service::new(8, SECOND, 30 * SECOND)], 0).under([cluster(rate(5, MINUTE))]);
    let mut model = node.with(|cluster| cluster.creates_at_once = false).on_nodes(25);
    model.limit_writes(NonZeroU32::MIN);
    while model.step(30 * MINUTE) {}
    let started = model.ready_times().filter(|(_, ready)| ready.is_some()).count();
    assert_eq!(model.lapses, 0);
    assert!((120..=150).contains(&started), "{started}");
}

/// It makes one write a second.
fn slow_writer(limits: Limits, pods: &[Pod]) -> Pacer {
    let mut pacer = Pacer::new(None, NonZeroU32::MIN);
    pacer.set_policy(START, cluster(limits));
    pacer.hear(START, News::EndList);
    pods.iter().for_each(|pod| drop(pacer.show(START, pod.clone())));
    pacer
}

/// Decides, and then makes every write that waits.
fn written(pacer: &mut Pacer, now: Millis) -> Vec<(String, Ticket)> {
    pacer.decide_all(now);
    let mut writes = Vec::new();
    while let Some(at) = pacer.next_write_at() {
        if let Some(Write { pod, ticket, .. }) = pacer.next_write(at.max(now)) {
            pacer.write_done(&pod);
            writes.push((pod.name.to_string(), ticket));
        }
    }
    writes
}

fn names(writes: &[(String, Ticket)]) -> Vec<&str> {
    writes.iter().map(|(name, _)| &**name).collect()
}

/// A pod on a node of its own, which gets its first hold and then its waiter.
fn hold(pacer: &mut Pacer, name: &str, hold_ms: Millis) -> Pod {
    let mut ticket = Ticket::first(0, DEFAULT_MAX_WAIT);
    ticket.hold_ms = hold_ms;
    let pod = Pod { ticket: Some(ticket), ..held(name, name, 0) };
    pacer.show(START, Pod { stage: Stage::Preparing, ..pod.clone() });
    pacer.show(START, pod.clone());
    pod
}

fn exempt(name: &str) -> Pod {
    Pod { has_deadline: true, ..held(name, name, 0) }
}

#[test]
fn releases_take_turns_with_holds_in_the_order_of_their_ends_and_resting_holds_come_last() {
    let mut pacer = slow_writer(at_most(1), &[Pod { stage: READY, ..held("a", "a", 0) }]);
    for (name, seconds) in [("b", 40), ("c", 20), ("d", 30)] {
        hold(&mut pacer, name, seconds * SECOND);
    }
    pacer.show(START, Pod { stage: Stage::Launching, ..held("starting", "other", 0) });
    for name in ["x", "y"] {
        let pod = hold(&mut pacer, name, 5 * MINUTE);
        pacer.show(START, Pod { has_deadline: true, ..pod });
    }
    assert_eq!(names(&written(&mut pacer, START)), ["c", "x", "d", "y", "b", "a"]);
}

#[test]
fn a_pod_gets_only_its_newest_ticket_and_none_while_one_is_on_its_way() {
    let starting = Pod { stage: Stage::Launching, ..held("starting", "other", 0) };
    let pod = Pod { ticket: None, ..held("a", "a", 0) };
    let mut pacer = slow_writer(at_most(1), &[starting, pod.clone()]);
    pacer.decide_all(START);
    assert!(matches!(pacer.next_write(START), Some(Write { ticket, .. }) if ticket.order == Order::Hold));
    pacer.decide_all(START + MINUTE);
    pacer.hear(START + MINUTE, News::Paused(true));
    pacer.decide_all(START + MINUTE);
    assert_eq!((pacer.next_write(START + MINUTE), pacer.next_write_at()), (None, None));
    assert!(!pacer.write_failed(START + MINUTE, &pod.id, MINUTE), "the newer ticket takes its place");
    let reasons: Vec<_> = written(&mut pacer, START + MINUTE).into_iter().map(|(_, ticket)| ticket.reason).collect();
    assert_eq!(reasons, [Some(Reason::Paused)]);
}

#[test]
fn a_release_that_waits_to_be_written_is_not_taken_for_unanswered() {
    let mut pacer = slow_writer(at_most(1), &[held("a", "a", 0)]);
    (0..120).for_each(|second| pacer.decide_all(START + second * SECOND));
    assert!(pacer.has_unsent_releases());
    assert!(matches!(&written(&mut pacer, START + 2 * MINUTE)[..], [(_, ticket)] if ticket.may_let_go()));
}

#[test]
fn a_pod_that_has_started_meanwhile_gets_no_stale_release() {
    let mut pacer = slow_writer(Limits::default(), &[exempt("a")]);
    pacer.decide_all(START);
    pacer.show(START, Pod { stage: Stage::Launching, ..exempt("a") });
    assert_eq!(written(&mut pacer, START), []);
}

#[test]
fn a_lift_keeps_its_place_while_it_waits_and_abandoned_writes_are_decided_again() {
    let gate = Gate::Closed { age_seconds: 0, is_last: true };
    let gated = |name| Pod { node: None, has_waiter: false, gate, stage: Stage::Preparing, ..held(name, "", 0) };
    let mut pacer = slow_writer(at_most(2), &[exempt("a"), gated("b"), gated("c")]);
    (0..60).for_each(|second| pacer.decide_all(START + second * SECOND));
    assert_eq!(pacer.policy_outlooks(START + MINUTE)["all"].starting, 2);
    pacer.abandon_writes(START + MINUTE);
    assert_eq!((pacer.next_write_at(), pacer.has_unsent_releases()), (None, false));
    let mut writes = written(&mut pacer, START + MINUTE);
    writes.retain(|(_, ticket)| ticket.may_let_go());
    writes.sort_by(|a, b| a.0.cmp(&b.0));
    assert_eq!(names(&writes), ["a", "b"]);
}
