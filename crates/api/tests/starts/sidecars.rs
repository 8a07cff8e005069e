//! Sidecars behind the waiter are part of the pod's one start, and those ahead of it are not.

use rampmeter_api::names::WAITER;
use rampmeter_core::{Basis, ContainerCounter, Counter, News, Pod, PodCounters, PodId, Reason, SECOND, Stage};
use serde_json::{Value, json};

use crate::kubelet::{Kubelet, millis, probe, waiter};

fn proxy() -> Value {
    json!({"name": "proxy", "restartPolicy": "Always", "startupProbe": probe(20)})
}

fn with(inits: Value) -> Kubelet {
    Kubelet::new(json!({"initContainers": inits, "containers": [{"name": "app", "startupProbe": probe(60)}]}))
}

/// Its proxy runs from second 2.
fn paced() -> Kubelet {
    let mut kubelet = with(json!([waiter(), proxy()]));
    kubelet.pass_waiter().at(2).run("proxy").report();
    kubelet
}

/// Ready at second 15.
fn serving() -> Kubelet {
    let mut kubelet = paced();
    kubelet.at(9).answer("proxy").at(10).run("app").report();
    kubelet.at(15).answer("app").report();
    kubelet
}

fn running(run: u32, age: u64, ready_after: Option<u64>) -> Stage {
    Stage::Running { run, age: age * SECOND, ready_after: ready_after.map(|took| took * SECOND) }
}

fn seen(pod: Pod) -> (Stage, Option<u64>, bool, Option<u64>) {
    (pod.stage, pod.began_on_node, pod.began_apart, pod.patience.kills_after.map(|patience| patience / SECOND))
}

#[test]
fn the_start_begins_with_the_sidecar_and_carries_on_through_the_app() {
    let mut kubelet = with(json!([waiter(), proxy()]));
    let launching = kubelet.pass_waiter().report();
    assert_eq!(*launching.apps, ["proxy".into(), "app".into()]);
    assert_eq!(seen(launching), (Stage::Launching, None, false, Some(20)));

    let began = Some(millis(2));
    assert_eq!(seen(kubelet.at(2).run("proxy").report()), (running(0, 0, None), began, false, Some(20)));
    assert_eq!(seen(kubelet.at(9).answer("proxy").report()), (running(0, 7, None), began, false, Some(60)));
    // The app's probes count from its own beginning.
    assert_eq!(seen(kubelet.at(10).run("app").report()), (running(0, 8, None), began, false, Some(68)));
    assert_eq!(kubelet.at(70).counts(), (true, true));
    assert_eq!(seen(kubelet.answer("app").report()), (running(0, 68, Some(68)), began, false, Some(20)));
    assert_eq!(kubelet.counts(), (false, false));
}

#[test]
fn the_sidecars_cpu_is_learned_with_the_apps() {
    let mut kubelet = serving();
    let container = |name: &str, created, cpu| ContainerCounter {
        name: name.into(),
        created: Some(millis(created)),
        counter: Counter { cpu, at: millis(20) },
    };
    let containers = vec![container("app", 10, 4000), container("proxy", 2, 6000)];
    let counters = PodCounters { namespace: "shop".into(), name: "web-0".into(), pod: None, containers };
    kubelet.controller.hear(millis(21), News::KubeletRead("node".into(), [counters].into()));
    let (.., learned) = kubelet.controller.unstored_profiles(millis(21)).remove(0);
    assert!(learned.profile.samples.iter().any(|sample| sample.basis == Basis::Counters(10_000)), "{learned:?}");
}

#[test]
fn a_sidecars_probe_does_not_tell_when_an_app_without_one_is_up() {
    let mut kubelet = Kubelet::new(json!({"initContainers": [waiter(), proxy()], "containers": [{"name": "app"}]}));
    assert_eq!(kubelet.pass_waiter().at(2).run("proxy").report().patience.kills_after, Some(20 * SECOND));
    assert_eq!(kubelet.at(3).answer("proxy").run("app").answer("app").report().patience, Default::default());
    assert_eq!((kubelet.at(5).counts(), kubelet.at(13).counts()), ((true, true), (false, false)));
}

#[test]
fn a_killed_sidecar_is_a_failed_start() {
    let mut kubelet = paced();
    for run in 1..=3 {
        let killed = 40 * u64::from(run) - 17;
        assert_eq!(kubelet.at(killed).exit("proxy", 143).report().stage, Stage::Stopped);
        assert_eq!(kubelet.wait("proxy", "CrashLoopBackOff").report().stage, Stage::Stopped);
        assert_eq!(kubelet.at(killed + 19).run("proxy").report().stage, running(run, 0, None));
        assert_eq!(kubelet.counts().0, run < 3);
    }
    let pod = kubelet.at(130).answer("proxy").run("app").report();
    assert_eq!((pod.stage, pod.began_apart), (running(3, 8, None), false));
}

#[test]
fn a_later_restart_of_the_sidecar_or_the_app_is_a_start_of_its_own() {
    for (name, patience) in [("proxy", 20), ("app", 60)] {
        let mut kubelet = serving();
        assert_eq!(kubelet.at(100).exit(name, 1).report().stage, Stage::Stopped);
        let restarted = kubelet.at(101).run(name).report();
        assert_eq!(seen(restarted), (running(1, 0, None), Some(millis(101)), true, Some(patience)));
    }
}

#[test]
fn after_a_reboot_it_is_one_start_again() {
    let mut kubelet = serving();
    kubelet.at(100).exit("proxy", 255).exit("app", 255).report();
    assert_eq!(kubelet.at(101).pass_waiter().report().stage, Stage::Launching);
    assert_eq!(kubelet.at(103).run("proxy").report().stage, running(1, 0, None));
    assert_eq!(kubelet.at(109).answer("proxy").wait("app", "PodInitializing").report().stage, running(1, 6, None));
    assert_eq!(seen(kubelet.at(110).run("app").report()), (running(1, 7, None), Some(millis(103)), false, Some(67)));
}

#[test]
fn containers_that_are_still_shown_as_running_after_a_reboot_are_passed_over() {
    let mut kubelet = serving();
    let launching = kubelet.at(101).pass_waiter().report();
    assert_eq!(seen(launching), (Stage::Launching, None, false, Some(20)));
    assert_eq!(kubelet.at(103).exit("proxy", 255).run("proxy").report().stage, running(1, 0, None));
}

#[test]
fn an_app_that_cannot_be_pulled_or_has_done_its_work_ends_the_start() {
    assert_eq!(paced().at(5).answer("proxy").wait("app", "ErrImagePull").report().stage, Stage::Stopped);
    let mut job = Kubelet::new(
        json!({"restartPolicy": "Never", "initContainers": [waiter(), proxy()], "containers": [{"name": "app"}]}),
    );
    job.pass_waiter().at(2).run("proxy").answer("proxy").run("app").report();
    assert_eq!(job.at(4).exit("app", 0).report().stage, Stage::Stopped);
}

#[test]
fn a_sidecar_ahead_of_the_waiter_or_with_none_is_no_part_of_the_start() {
    for inits in [json!([proxy(), waiter()]), json!([proxy()])] {
        let has_waiter = inits[1]["name"] == WAITER;
        let mut kubelet = with(inits);
        assert_eq!(kubelet.at(1).run("proxy").report().stage, Stage::Initializing { run: 0, age: 0 });
        assert_eq!(kubelet.at(3).counts(), (false, false));
        assert_eq!(kubelet.answer("proxy").report().stage, Stage::Preparing);
        if has_waiter {
            kubelet.pass_waiter();
        }
        let pod = kubelet.at(10).run("app").report();
        assert_eq!(*pod.apps, ["app".into()]);
        assert_eq!(seen(pod), (running(0, 0, None), Some(millis(10)), false, Some(60)));
    }
}

#[test]
fn replicas_wait_for_an_image_that_is_pulled_behind_a_sidecar() {
    let mut kubelet = paced();
    let pulling = kubelet.at(3).answer("proxy").report();
    let id = PodId { name: "web-1".into(), uid: "2".into(), ..pulling.id.clone() };
    let replica = Pod { id, stage: Stage::Waiting { run: 0, age: 0 }, awaits_app: false, report: None, ..pulling };
    kubelet.controller.hear(millis(3), News::Pod(None, replica.into()));
    let is_held_for_image = |kubelet: &mut Kubelet, second| {
        kubelet.controller.outlook(millis(second))[0].queue.iter().any(|pod| pod.hold.reason == Reason::Image)
    };
    assert!(is_held_for_image(&mut kubelet, 50));
    kubelet.at(55).run("app").report();
    assert!(!is_held_for_image(&mut kubelet, 55));
}
