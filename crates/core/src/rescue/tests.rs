use super::*;
use crate::{Source, Tier};

const NOW: Seconds = 10_000;
const PATIENCE: Seconds = 15;

fn container() -> Container {
    Container {
        name: "app".into(),
        role: Role::App,
        probe: Some(Probe { is_startup: true, patience: PATIENCE, slack: 4 }),
        tells_when_up: true,
        has_answered: false,
        readiness_changed: Some(NOW - 5000),
        running_since: None,
        last_end: None,
        restarts: 0,
        is_in_back_off: false,
        trouble: None,
        is_paced: false,
        is_paceable: true,
    }
}

/// An unpaced pod of a Deployment of its own.
fn pod(number: u64, container: Container) -> Pod {
    let name: Arc<str> = format!("web-{number:03}").into();
    Pod {
        id: PodId { namespace: "shop".into(), uid: name.clone(), name },
        revision: "1".into(),
        labels: Arc::default(),
        maker: Maker::Replicas,
        owner: number,
        created: NOW - 5000,
        priority: 0,
        share: Share { tier: Tier::Burstable, request_millicores: 10, limit_millicores: None },
        is_ready: false,
        has_been_up: false,
        is_paced: false,
        had_room: false,
        is_exempt: false,
        has_local_data: false,
        is_protected: false,
        may_be_boosted: false,
        has_had_boost: false,
        was_seen_crowded: false,
        boosted_millicores: None,
        is_deleted: false,
        gone: None,
        containers: vec![container],
        cost: None,
        has_ready_replica: false,
    }
}

fn ended(number: u64, ago: Seconds, after: Seconds, exit_code: i32) -> Pod {
    let last_end = Some(End { run: NOW - ago - after..NOW - ago, exit_code, is_out_of_memory: false });
    pod(number, Container { last_end, restarts: 2, is_in_back_off: true, ..container() })
}

fn killed(number: u64, ago: Seconds) -> Pod {
    ended(number, ago, PATIENCE + 1, 137)
}

fn herd(count: u64) -> Vec<Pod> {
    (0..count).map(|number| killed(number, 20)).collect()
}

fn node(cores: f64, pods: Vec<Pod>) -> Node {
    Node { cores: Some(cores), is_closed: false, pods }
}

fn findings(node: &Node) -> Vec<Finding> {
    let mut cases = node.cases(NOW);
    cases.sort_by_key(|case| &case.pod.id);
    cases.iter().map(|case| case.finding).collect()
}

/// Of a pod that is beside three that crowd each other on one core.
fn finding_in_a_crowd(pod: Pod) -> Option<Finding> {
    findings(&node(1.0, [herd(3), vec![pod]].concat())).get(3).copied()
}

fn cost(seconds: f64) -> Option<Cost> {
    let expected = seconds * SECOND as f64;
    Some(Cost { expected, source: Source::Counters, cores: Some(1.0), ..Cost::default() })
}

#[test]
fn kills_are_put_down_to_a_crowd_only_if_the_starts_overlapped_and_lacked_cpu() {
    assert_eq!(findings(&node(1.0, herd(3))), [Finding::Crowded; 3]);
    assert_eq!(findings(&node(16.0, herd(3))), [Finding::KilledAlone; 3]);
    assert_eq!(findings(&node(1.0, vec![killed(0, 20), killed(1, 60)])), [Finding::KilledAlone; 2]);
    assert_eq!(findings(&node(1.0, vec![killed(0, 3600), killed(1, 3600)])), []);

    let crowd = node(1.0, herd(30)).cases(NOW)[0].crowd;
    assert_eq!((crowd.others, crowd.cpu_in(PATIENCE)), (29, 500));
}

#[test]
fn a_pod_with_a_fault_of_its_own_is_named_even_in_a_crowd() {
    let mut out_of_memory = killed(9, 20);
    out_of_memory.containers[0].last_end.as_mut().unwrap().is_out_of_memory = true;
    let unconfigured = pod(9, Container { trouble: Some("CreateContainerConfigError".into()), ..container() });
    for pod in [ended(9, 20, 1, 1), ended(9, 20, PATIENCE + 1, 1), out_of_memory, unconfigured] {
        assert_eq!(finding_in_a_crowd(pod), Some(Finding::OwnFault));
    }
    assert_eq!(finding_in_a_crowd(Pod { cost: cost(20.0), ..killed(9, 20) }), Some(Finding::TooSlow));
    assert_eq!(finding_in_a_crowd(Pod { cost: cost(2.0), ..killed(9, 20) }), Some(Finding::Crowded));

    // The crowd left it all that its limit allows.
    let mut capped = killed(9, 20);
    capped.share.limit_millicores = Some(100);
    assert_eq!(finding_in_a_crowd(capped), Some(Finding::KilledAlone));
}

#[test]
fn replicas_that_failed_though_they_had_room_are_replaced_again_only_if_asked_or_known_to_start() {
    let paced = |change: fn(Pod) -> Pod| {
        node(1.0, herd(3).into_iter().map(|pod| change(Pod { is_paced: true, had_room: true, ..pod })).collect())
    };
    let failed = paced(|pod| pod);
    assert_eq!(findings(&failed), [Finding::FailedPaced; 3]);
    let wanted = |again| failed.cases(NOW)[0].needs_replacing(Consent { again, ..Consent::default() });
    assert_eq!([false, true].map(wanted), [false, true]);

    assert_eq!(findings(&paced(|pod| Pod { has_ready_replica: true, ..pod })), [Finding::Crowded; 3]);
    assert_eq!(findings(&paced(|pod| Pod { has_been_up: true, ..pod })), [Finding::Crowded; 3]);
    assert_eq!(findings(&paced(|pod| Pod { had_room: false, ..pod })), [Finding::Crowded; 3]);
}

#[test]
fn a_pod_that_is_too_slow_without_a_boost_is_replaced_unless_a_boost_has_failed_it() {
    let finding = |change: fn(&mut Pod)| {
        let mut pod = Pod { boosted_millicores: Some(2000), cost: cost(4.0), ..killed(0, 5) };
        pod.share.limit_millicores = Some(100);
        change(&mut pod);
        findings(&node(4.0, vec![pod]))[0]
    };
    assert_eq!(finding(|_| {}), Finding::NeedsBoost);
    assert_eq!(finding(|pod| pod.boosted_millicores = None), Finding::TooSlow);
    assert_eq!(finding(|pod| pod.cost = cost(400.0)), Finding::TooSlow);
    assert_eq!(finding(|pod| pod.cost = cost(0.1)), Finding::KilledAlone);
    assert_eq!(finding(|pod| (pod.cost, pod.has_had_boost) = (None, true)), Finding::FailedPaced);
    assert_eq!(finding(|pod| (pod.cost, pod.has_had_boost, pod.has_been_up) = (None, true, true)), Finding::NeedsBoost);
}

#[test]
fn a_kill_whose_crowd_no_longer_shows_is_explained_by_its_replicas() {
    assert_eq!(finding_in_a_crowd(killed(9, 100)), Some(Finding::KilledAlone));
    assert_eq!(finding_in_a_crowd(Pod { owner: 0, ..killed(9, 100) }), Some(Finding::Crowded));
}

#[test]
fn containers_that_restart_together_are_doomed_only_if_their_costs_do_not_fit() {
    let restarted = |count: u64, cost: Option<Cost>| {
        let pod = |number| {
            let mut pod =
                Pod { cost, is_paced: true, had_room: true, has_been_up: true, ..ended(number, 2, 3000, 137) };
            (pod.containers[0].running_since, pod.containers[0].is_in_back_off) = (Some(NOW - 1), false);
            pod
        };
        findings(&node(1.0, (0..count).map(pod).collect()))
    };
    assert_eq!(restarted(30, cost(2.0)), [Finding::Doomed; 30]);
    assert_eq!(restarted(5, cost(2.0)), [Finding::Interrupted; 5]);
    assert_eq!(restarted(30, None), [Finding::Interrupted; 30]);
}

#[test]
fn an_unpaced_first_start_goes_the_way_of_neighbours_with_as_much_patience() {
    let starting = |number, patience, is_paced| {
        let probe = Some(Probe { is_startup: true, patience, slack: 4 });
        pod(number, Container { running_since: Some(NOW - 5), probe, is_paced, ..container() })
    };
    let late = vec![starting(7, PATIENCE, false), starting(8, 600, false), starting(9, PATIENCE, true)];
    assert_eq!(findings(&node(1.0, late.clone())), []);
    assert_eq!(findings(&node(1.0, [herd(3), late].concat()))[3..], [Finding::Doomed]);
}

#[test]
fn only_an_unready_pod_that_comes_back_whole_and_paced_may_be_evicted() {
    let obstacle = |change: fn(&mut Node), consent: Consent| {
        let mut node = node(1.0, herd(3));
        change(&mut node);
        node.cases(NOW)[0].obstacle(consent)
    };
    let all = Consent { local_data: true, stateful_sets: true, again: true };
    assert_eq!(obstacle(|_| {}, Consent::default()), None);
    assert_eq!(obstacle(|node| node.pods[0].is_ready = true, all), Some(Obstacle::Ready));
    assert_eq!(obstacle(|node| node.pods[0].maker = Maker::Nobody, all), Some(Obstacle::Bare));
    assert_eq!(obstacle(|node| node.pods[0].maker = Maker::Job, all), Some(Obstacle::Job));
    assert_eq!(obstacle(|node| node.pods[0].is_exempt = true, all), Some(Obstacle::Exempt));
    assert_eq!(obstacle(|node| node.pods[0].is_protected = true, all), Some(Obstacle::Protected));
    assert_eq!(obstacle(|node| node.is_closed = true, all), Some(Obstacle::NodeClosed));
    let by_consent = |change| [Consent::default(), all].map(|consent| obstacle(change, consent));
    assert_eq!(by_consent(|node| node.pods[0].has_local_data = true), [Some(Obstacle::LocalData), None]);
    assert_eq!(by_consent(|node| node.pods[0].maker = Maker::StatefulSet), [Some(Obstacle::StatefulSet), None]);
}

#[test]
fn evicted_pods_still_explain_the_kill_of_the_last_one_and_are_forgotten_in_time() {
    let mut recent = Recent::default();
    herd(3).into_iter().for_each(|pod| recent.changed(NOW, "node", pod));
    herd(2).iter().for_each(|pod| recent.gone(NOW, "node", &pod.id));
    assert_eq!(findings(&node(1.0, recent.on("node"))), [Finding::Crowded]);
    recent.forget_old(NOW + 3600);
    assert_eq!(recent.on("node"), []);
}

fn steps(automatic: &mut Automatic, now: Seconds, node: &Node) -> Vec<Step> {
    let step = |case: Case| {
        let step = automatic.step(now, &case)?;
        if step == Step::Evict {
            automatic.evicted(now, case.pod);
        }
        Some(step)
    };
    node.cases(NOW).into_iter().filter_map(step).collect()
}

#[test]
fn an_automatic_rescue_is_bounded_in_rate_and_leaves_stateful_sets_alone() {
    let (mut automatic, crowded) = (Automatic::default(), node(1.0, herd(200)));
    assert_eq!(steps(&mut automatic, NOW, &crowded).len(), 110);
    assert_eq!(steps(&mut automatic, NOW + 59, &crowded), []);
    automatic.missed(&crowded.pods[0].id);
    assert_eq!(steps(&mut automatic, NOW + 59, &crowded), [Step::Evict]);

    let stateful = herd(3).into_iter().map(|pod| Pod { maker: Maker::StatefulSet, ..pod }).collect();
    assert_eq!(steps(&mut Automatic::default(), NOW, &node(1.0, stateful)), []);
}

#[test]
fn an_automatic_rescue_gives_up_on_a_workload_that_it_does_not_help() {
    let round = |created: Seconds, has_been_up: bool| {
        let replica = |number| Pod { owner: 0, created, has_been_up, ..killed(created as u64 + number, 20) };
        node(1.0, vec![replica(0), replica(1)])
    };
    let mut automatic = Automatic::default();
    assert_eq!(steps(&mut automatic, 100, &round(0, false)), [Step::Evict; 2]);
    assert_eq!(steps(&mut automatic, 200, &round(101, false)), [Step::GiveUp]);
    assert_eq!(steps(&mut automatic, 3000, &round(101, false)), []);

    // Pods that come up, and are then killed in a crowd time after time.
    let mut automatic = Automatic::default();
    let rounds = [100, 200, 300, 400].map(|now| steps(&mut automatic, now, &round(now - 50, true))[0]);
    assert_eq!(rounds, [Step::Evict, Step::Evict, Step::Evict, Step::GiveUp]);
}
