//! Cluster limits over several nodes, with pods moved from stage to stage by hand.

use rampmeter_core::{Limits, MINUTE, Millis, News, Order, Pacer, Pod, Policy, Reason, SECOND, Stage};

use crate::by_hand::ByHand;
use crate::model::Model;
use crate::policies::{after, at_most, quick, rate};

pub const START: Millis = 60 * MINUTE;
pub const READY: Stage = Stage::Running { run: 0, age: 0, ready_after: Some(0) };

pub fn held(name: &str, node: &str, priority: i32) -> Pod {
    let mut pod = Model::new(1, &[quick(1)], 0).pod(0);
    (pod.id.name, pod.id.uid) = (name.into(), name.into());
    Pod { node: Some(node.into()), owner: None, priority, stage: Stage::Waiting { run: 0, age: 0 }, ..pod }
}

pub fn cluster(limits: Limits) -> Policy {
    Policy { name: "all".into(), cluster: limits, ..Policy::default() }
}

pub fn listed(policy: Policy, pods: &[Pod]) -> Pacer {
    let mut pacer = Pacer::default();
    pacer.set_policy(START, policy);
    pods.iter().for_each(|pod| drop(pacer.show(START, pod.clone())));
    pacer.hear(START, News::EndList);
    pacer
}

/// The pods that are allowed to leave within two seconds from `from`.
pub fn released(pacer: &mut Pacer, from: Millis) -> Vec<String> {
    let writes = (from..from + 2 * SECOND).step_by(50).flat_map(|now| pacer.writes(now));
    writes.filter(|write| write.ticket.may_let_go()).map(|write| write.pod.name.to_string()).collect()
}

#[test]
fn the_free_place_goes_to_the_highest_priority_on_any_node() {
    let mut pods: Vec<_> =
        [3, 1, 4, 2].map(|rank| held(&format!("p{rank}"), &format!("node-{}", rank * 3 % 5), rank)).into();
    pods.push(Pod { stage: Stage::Launching, ..held("p0", "node-0", 0) });
    let mut pacer = listed(cluster(at_most(1)), &pods);
    assert!(released(&mut pacer, START).is_empty());
    for (round, [ends, next]) in [["p0", "p4"], ["p4", "p3"], ["p3", "p2"], ["p2", "p1"]].into_iter().enumerate() {
        let now = START + 2 * SECOND * (round as Millis + 1);
        let pod = pods.iter().find(|pod| &*pod.id.name == ends).unwrap();
        pacer.show(now, Pod { stage: READY, ..pod.clone() });
        assert_eq!(released(&mut pacer, now), [next]);
    }
}

#[test]
fn a_dead_node_gives_its_places_back() {
    let pods = [
        Pod { stage: Stage::Launching, ..held("lost", "dead", 0) },
        held("urgent", "dead", 9),
        held("next", "live", 0),
    ];
    let mut pacer = listed(cluster(at_most(1)), &pods);
    assert!(released(&mut pacer, START).is_empty());
    pacer.set_node(START + 2 * SECOND, "dead", 1000, false);
    assert_eq!(released(&mut pacer, START + 2 * SECOND), ["next"]);
}

#[test]
fn starts_of_finished_and_deleted_pods_still_count_for_the_next_controller() {
    let (policy, next) = (cluster(rate(2, MINUTE)), held("next", "c", 0));
    let finished = Pod { stage: Stage::Finished { age: Some(10 * SECOND) }, ..held("finished", "a", 0) };
    let deleted = Pod { stage: READY, ..held("deleted", "b", 0) };
    let mut first = listed(policy.clone(), &[finished.clone(), deleted.clone()]);
    first.delete(START, &deleted.id);

    let mut second = listed(policy.clone(), &[finished, next]);
    let departed = first.policy_outlooks(START)["all"].departed.clone();
    second.hear(START, News::Policy(policy.into(), departed));
    assert!(released(&mut second, START + 46 * SECOND).is_empty());
    assert_eq!(released(&mut second, START + 49 * SECOND), ["next"]);
}

#[test]
fn a_dependency_counts_while_it_has_no_node_but_not_in_another_namespace_or_while_deleted() {
    let database = Pod { node: None, has_waiter: false, stage: Stage::Preparing, ..held("database", "", 0) };
    let mut foreign = database.clone();
    foreign.id.namespace = "other".into();
    let backend = Pod { labels: Model::new(1, &vec![quick(1); 2], 0).pod(1).labels, ..held("backend", "a", 0) };
    for (database, holds) in [(foreign, false), (Pod { is_deleted: true, ..database.clone() }, false), (database, true)]
    {
        let mut pacer = listed(after(Some(1), 0), &[database, backend.clone()]);
        assert_eq!(released(&mut pacer, START + 30 * SECOND).is_empty(), holds);
    }
}

#[test]
fn a_pod_that_an_autoscaler_asked_for_passes_a_full_cpu_but_no_rule_of_its_user() {
    for (limits, reasons) in [(Limits::default(), vec![Some(Reason::Autoscaler)]), (rate(1, 10 * MINUTE), vec![])] {
        let long = |name| {
            let mut pod = Pod { declared_cost: Some(100 * SECOND), ..held(name, "a", 0) };
            (pod.patience.own, pod.patience.kills_after) = (Some(5 * MINUTE), Some(10 * MINUTE));
            pod
        };
        let starting = Pod { stage: Stage::Running { run: 0, age: 0, ready_after: None }, ..long("starting") };
        let pods = [Pod { stage: READY, ..long("first") }, starting, Pod { owner: Some(7), ..long("asked") }];
        let mut pacer = listed(cluster(limits), &pods);
        pacer.hear(START, News::Autoscaler(7, Some(MINUTE)));
        let writes = (START..START + MINUTE).step_by(1000).flat_map(|now| pacer.writes(now));
        let releases = writes.filter(|write| write.ticket.order == Order::Go).map(|write| write.ticket.reason);
        assert_eq!(releases.take(1).collect::<Vec<_>>(), reasons);
    }
}
