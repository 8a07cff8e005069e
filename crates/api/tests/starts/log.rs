//! What a pod's status still tells of its start.

use rampmeter_api::crd::start_log::{Pacing, PodStart};
use rampmeter_core::{Reason, Went};
use serde_json::{Value, json};

const HOUR: i64 = 3600;

fn at(second: i64) -> String {
    jiff::Timestamp::from_second(1_767_247_200 + second).unwrap().to_string()
}

fn running(from: i64) -> Value {
    json!({"running": {"startedAt": at(from)}})
}

fn ended(from: i64, until: i64, reason: &str) -> Value {
    json!({"terminated": {"startedAt": at(from), "finishedAt": at(until), "exitCode": 137, "reason": reason}})
}

fn backing_off() -> Value {
    json!({"waiting": {"reason": "CrashLoopBackOff"}})
}

/// It got its node after 1 s, and was set up after 3 s.
fn pod(restarts: u32, before: Value, state: Value, (ready, since): (&str, i64)) -> Value {
    let condition = |kind, status, since| json!({"type": kind, "status": status, "lastTransitionTime": at(since)});
    json!({
        "metadata": {"name": "web", "creationTimestamp": at(0)},
        "spec": {"nodeName": "a", "containers": [{"name": "app"}]},
        "status": {
            "conditions": [
                condition("PodScheduled", "True", 1),
                condition("PodReadyToStartContainers", "True", 3),
                condition("ContainersReady", ready, since),
            ],
            "containerStatuses": [{"name": "app", "restartCount": restarts, "lastState": before, "state": state}],
        },
    })
}

fn with_waiter(mut pod: Value, restarts: u32, from: i64, until: i64) -> Value {
    let mut state = ended(from, until, "Completed");
    state["terminated"]["message"] = r#"{"went":"ticket","waitedMs":1,"heldFor":"patience"}"#.into();
    pod["spec"]["initContainers"] = json!([{"name": "rampmeter", "args": ["wait"]}]);
    pod["status"]["initContainerStatuses"] = json!([{"name": "rampmeter", "restartCount": restarts, "state": state}]);
    pod
}

fn start(pod: Value) -> PodStart {
    PodStart::of(&serde_json::from_value(pod).unwrap()).unwrap()
}

#[test]
fn a_held_pod_tells_each_step() {
    let own = start(with_waiter(pod(0, json!({}), running(41), ("True", 45)), 0, 3, 40));
    assert_eq!([own.scheduled, own.held, own.released, own.launched, own.ready], [1, 3, 40, 41, 45].map(Some));
    assert_eq!((own.pacing, own.held_for, own.went), (Pacing::Waiter, Some(Reason::Patience), Some(Went::Ticket)));
}

#[test]
fn a_gate_is_taken_to_have_held_its_pod_until_it_was_scheduled() {
    let mut gated = pod(0, json!({}), running(4), ("True", 6));
    gated["metadata"]["annotations"] =
        json!({"rampmeter.dev/ticket": r#"{"v":1,"seq":1,"order":"go","reason":"room","heldFor":"rate"}"#});
    let own = start(gated);
    assert_eq!(
        (own.pacing, own.held, own.released, own.held_for),
        (Pacing::Gate, Some(0), Some(1), Some(Reason::Rate))
    );
}

#[test]
fn a_crash_loop_is_part_of_the_start_while_it_lasts_and_afterwards() {
    let looping = start(pod(3, ended(90, 105, "Error"), backing_off(), ("False", 1)));
    assert_eq!((looping.launched, looping.restarts, looping.ready), (Some(3), Some(3), None));
    let over = start(pod(4, ended(90, 105, "Error"), running(150), ("True", 153)));
    assert_eq!([over.launched, over.restarts, over.relaunched, over.ready], [3, 4, 150, 153].map(Some));
    // With no readiness probe it is Ready whenever it runs.
    let unprobed = start(pod(3, ended(90, 105, "Error"), backing_off(), ("False", 106)));
    assert_eq!([looping.is_overwritten, over.is_overwritten, unprobed.is_overwritten], [false; 3]);
}

#[test]
fn what_happens_hours_later_is_no_part_of_the_start() {
    for later in [
        pod(0, json!({}), running(4), ("True", 3 * HOUR)),
        pod(0, json!({}), running(4), ("False", 3 * HOUR)),
        pod(1, ended(4, 3 * HOUR, "OOMKilled"), running(3 * HOUR + 1), ("True", 3 * HOUR + 5)),
        pod(2, ended(3 * HOUR, 3 * HOUR + 15, "Error"), backing_off(), ("False", 3 * HOUR)),
    ] {
        let own = start(later.clone());
        assert_eq!((own.is_overwritten, own.ready, own.restarts), (true, None, None), "{later}");
    }
}

#[test]
fn a_reboot_is_a_new_start_with_no_restart() {
    let rebooted = pod(1, ended(4, HOUR, "Unknown"), running(HOUR + 31), ("True", HOUR + 35));
    let (paced, unpaced) = (start(with_waiter(rebooted.clone(), 1, HOUR + 5, HOUR + 30)), start(rebooted));
    assert_eq!((paced.began.to_string(), paced.released, paced.ready), (at(HOUR + 5), Some(25), Some(30)));
    assert_eq!((unpaced.began.to_string(), unpaced.ready), (at(HOUR), Some(35)));
    assert_eq!([paced.restarts, unpaced.restarts], [None; 2]);
}

#[test]
fn only_a_pod_that_was_never_ready_ends_with_its_deletion() {
    let deleted = |unready_since| {
        let mut pod = pod(0, json!({}), ended(4, 61, "Error"), ("False", unready_since));
        (pod["metadata"]["deletionTimestamp"], pod["metadata"]["deletionGracePeriodSeconds"]) =
            (at(90).into(), 30.into());
        start(pod)
    };
    assert_eq!([1, 62].map(deleted).map(|own| (own.ended, own.is_overwritten)), [(Some(60), false), (None, true)]);
}

#[test]
fn a_sidecar_behind_the_waiter_begins_the_start_and_its_restarts_count() {
    let mut meshed = with_waiter(pod(0, json!({}), running(30), ("True", 33)), 0, 3, 10);
    let sidecar =
        json!({"name": "proxy", "restartCount": 1, "lastState": ended(11, 21, "Error"), "state": running(22)});
    meshed["spec"]["initContainers"].as_array_mut().unwrap().push(json!({"name": "proxy", "restartPolicy": "Always"}));
    meshed["status"]["initContainerStatuses"].as_array_mut().unwrap().push(sidecar);
    let own = start(meshed);
    assert_eq!([own.launched, own.restarts, own.ready], [11, 1, 33].map(Some));
}

#[test]
fn a_jobs_start_is_over_once_it_runs() {
    let mut job = pod(0, json!({}), ended(4, HOUR, "Completed"), ("False", HOUR));
    (job["spec"]["restartPolicy"], job["status"]["phase"]) = ("Never".into(), "Succeeded".into());
    job["metadata"]["ownerReferences"] = json!([{"kind": "Job", "name": "backup-29970720", "controller": true}]);
    let own = start(job);
    assert_eq!((&*own.workload, own.ready, own.ended, own.failure), ("CronJob/backup", Some(4), None, None));
}
