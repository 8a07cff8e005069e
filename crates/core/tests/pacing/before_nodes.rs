//! Scheduling gates and steering, with pods moved from stage to stage by hand.

use std::sync::Arc;

use rampmeter_core::{Gate, HoldAt, Limits, MINUTE, News, Notice, Pacer, Pod, Policy, Reading, SECOND, Stage};

use crate::across_nodes::{READY, START, cluster, held, listed, released};
use crate::by_hand::ByHand;
use crate::policies::at_most;

fn gated(name: &str, priority: i32) -> Pod {
    let gate = Gate::Closed { age_seconds: 0, is_last: true };
    Pod { node: None, has_waiter: false, stage: Stage::Preparing, gate, ..held(name, "", priority) }
}

fn one_at_a_time() -> Policy {
    Policy { hold_at: HoldAt::Scheduling, ..cluster(at_most(1)) }
}

#[test]
fn a_lifted_pod_keeps_its_place_until_ready_but_not_for_ever_without_a_node() {
    let pods = [gated("c", 1), gated("a", 3), gated("b", 2)];
    let mut pacer = listed(one_at_a_time(), &pods);
    assert_eq!(released(&mut pacer, START), ["a"]);
    let bound = Pod { node: Some("node".into()), gate: Gate::Lifted, ..pods[1].clone() };
    pacer.show(START + 2 * SECOND, bound.clone());
    assert!(released(&mut pacer, START + MINUTE).is_empty());
    pacer.show(START + 2 * MINUTE, Pod { stage: READY, ..bound });
    assert_eq!(released(&mut pacer, START + 2 * MINUTE), ["b"]);
    assert!(released(&mut pacer, START + 2 * MINUTE + 20 * SECOND).is_empty());
    assert_eq!(released(&mut pacer, START + 3 * MINUTE), ["c"]);
    pods.iter().for_each(|pod| pacer.delete(START + 4 * MINUTE, &pod.id));
    pacer.writes(START + 4 * MINUTE);
    assert!(pacer.is_empty() && pacer.next_wakeup().is_none());
}

#[test]
fn a_new_leader_counts_the_gates_that_the_last_one_lifted() {
    let unscheduled = Pod { gate: Gate::Lifted, ..gated("lifted", 0) };
    for lifted in [unscheduled.clone(), Pod { node: Some("node".into()), ..unscheduled }] {
        let mut pacer = listed(one_at_a_time(), &[lifted.clone(), gated("a", 2), gated("b", 1)]);
        assert!(released(&mut pacer, START).is_empty());
        pacer.show(START + 5 * SECOND, Pod { node: Some("node".into()), stage: READY, ..lifted });
        assert_eq!(released(&mut pacer, START + 5 * SECOND), ["a"]);
    }
}

#[test]
fn max_wait_a_pause_and_the_end_of_its_policy_each_lift_a_gate() {
    let ways: [fn(&mut Pacer); 3] = [
        |pacer| pacer.set_policy(START, Policy { max_wait: Some(30 * SECOND), ..one_at_a_time() }),
        |pacer| drop(pacer.hear(START, News::Paused(true))),
        |pacer| drop(pacer.hear(START, News::PolicyGone("all".into()))),
    ];
    for way in ways {
        let starting = Pod { node: Some("node".into()), gate: Gate::Lifted, ..gated("starting", 0) };
        let mut pacer = listed(one_at_a_time(), &[starting, gated("next", 0)]);
        assert!(released(&mut pacer, START + MINUTE).is_empty());
        way(&mut pacer);
        assert_eq!(released(&mut pacer, START + 2 * MINUTE), ["next"]);
    }
}

#[test]
fn a_gate_that_cannot_be_lifted_or_is_not_the_last_lets_others_go_first() {
    let kept = Pod { gate: Gate::Closed { age_seconds: 0, is_last: false }, ..gated("kept", 9) };
    let pods = [gated("refused", 2), gated("next", 1), kept];
    let mut pacer = listed(one_at_a_time(), &pods);
    assert_eq!(released(&mut pacer, START), ["refused"]);
    assert!(pacer.write_failed(START + 2 * SECOND, &pods[0].id, MINUTE));
    assert_eq!(released(&mut pacer, START + 4 * SECOND), ["next"]);
}

#[test]
fn a_pod_that_had_our_gate_is_not_told_that_it_would_have_been_held() {
    let notice_beside_a_long_start = |gate| {
        let running = Stage::Running { run: 0, age: 0, ready_after: None };
        let costly = |name| Pod { declared_cost: Some(20 * SECOND), ..held(name, "node", 0) };
        let bound = Pod { has_waiter: false, gate, stage: Stage::Preparing, ..costly("new") };
        let mut pacer = listed(cluster(Limits::default()), &[Pod { stage: running, ..costly("long") }, bound.clone()]);
        pacer.show(START + SECOND, Pod { stage: running, ..bound })
    };
    assert!(matches!(notice_beside_a_long_start(Gate::None), Some(Notice::WouldHold { starting: 1, .. })));
    assert_eq!(notice_beside_a_long_start(Gate::Lifted), None);
}

#[test]
fn pods_are_steered_from_backlog_from_load_and_from_those_just_steered() {
    let nodes = || ["a", "b"].map(Arc::from);
    let slow = |name: &str, node| Pod { declared_cost: Some(8 * SECOND), ..held(name, node, 0) };
    let with = |pods: &[Pod]| {
        let mut pacer = listed(cluster(Limits::default()), pods);
        nodes().iter().for_each(|node: &Arc<str>| pacer.set_node(START, node, 1000, true));
        pacer
    };
    let (new, only_a) = (slow("new", ""), vec![vec![Arc::from("a")]]);
    assert!(with(&[slow("one", "a")]).steer(START, &new, nodes(), false).is_empty());
    assert_eq!(with(&[slow("one", "a"), slow("two", "a")]).steer(START, &new, nodes(), false), only_a);

    let mut loaded = with(&[]);
    loaded.hear(START, News::NodeMeasured("a".into(), Reading { ended: START, window: 15 * SECOND, millicores: 900 }));
    assert_eq!(loaded.steer(START, &new, nodes(), false), only_a);

    let mut idle = Pod { stage: READY, ..slow("idle", "b") };
    idle.requests.millicores = 500;
    let mut pacer = with(&[idle]);
    assert!((0..5).all(|_| pacer.steer(START, &new, nodes(), true).is_empty()));
    assert_eq!([(); 3].map(|()| pacer.steer(START, &new, nodes(), false)), [vec![], vec![], only_a]);
    assert!(pacer.steer(START + MINUTE, &new, nodes(), false).is_empty());
}
