//! How far a pod has got, from its containers' states.
//!
//! The pod's conditions and phase can't be used. After a reboot they stay as they were while the containers start
//! again.

mod start;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::{ContainerStatus, Pod};
use rampmeter_core::rescue::Cause;
use rampmeter_core::{Exit, Stage};

pub(crate) use self::start::{Member, Start, State};
use crate::pod::status::{between, ended_at, restarts, running_since, terminated, trouble, waiter_status};

pub(crate) fn last_exit(pod: &Pod) -> Option<Exit> {
    let apps = pod.status.iter().flat_map(|status| status.container_statuses.iter().flatten());
    let ends = apps.filter_map(|app| terminated(app).or_else(|| app.last_state.as_ref()?.terminated.as_ref()));
    let end = ends.max_by_key(|end| &end.finished_at)?;
    let (began, ended) = (end.started_at.as_ref()?.0, end.finished_at.as_ref()?.0);
    // A runtime gives other reasons for a container that it could not run, or finds gone after a reboot.
    let is_own = matches!(end.reason.as_deref(), Some("Error" | "Completed"))
        && matches!(Cause::of(end.exit_code, false, false), Cause::Exit(_));
    is_own.then(|| Exit { at: between(Timestamp::UNIX_EPOCH, ended), lasted: between(began, ended) })
}

fn was_unready_when_deleted(pod: &Pod) -> bool {
    let grace_period = pod.metadata.deletion_grace_period_seconds.unwrap_or(0);
    let deleted = pod.metadata.deletion_timestamp.as_ref().map(|end| end.0.as_second().saturating_sub(grace_period));
    let mut conditions = pod.status.iter().flat_map(|status| status.conditions.iter().flatten());
    conditions.any(|own| {
        let changed = own.last_transition_time.as_ref().map(|time| time.0.as_second());
        own.type_ == "ContainersReady" && own.status == "False" && changed < deleted
    })
}

pub(crate) fn stage(pod: &Pod, has_waiter: bool, now: Timestamp) -> Stage {
    if crate::pod::is_finished(pod) {
        let apps = pod.status.iter().flat_map(|status| status.container_statuses.iter().flatten());
        let began = apps.filter_map(|app| Some(terminated(app)?.started_at.as_ref()?.0)).max();
        return Stage::Finished { age: began.map(|began| between(began, now)) };
    }
    let waiter = waiter_status(pod).filter(|_| has_waiter);
    if pod.metadata.deletion_timestamp.is_some() {
        // An app that is slow to obey SIGTERM goes on with its start, and takes the CPU from its replacement.
        return match Start::of(pod, waiter).stage(now).filter(|_| was_unready_when_deleted(pod)) {
            Some(Stage::Running { run, age, .. }) => Stage::Running { run, age, ready_after: None },
            _ => Stage::Stopped,
        };
    }
    let Some(status) = &pod.status else { return Stage::Preparing };
    if let Some((waiter, began)) = waiter.zip(waiter.and_then(running_since)) {
        return Stage::Waiting { run: restarts(waiter), age: between(began, now) };
    }
    let start = Start::of(pod, waiter);
    if let Some(running) = start.stage(now) {
        return running;
    }
    let mut inits = status.init_container_statuses.iter().flatten().filter(|init| start.member(&init.name).is_none());
    let last_running = inits.clone().enumerate().filter_map(|(index, init)| Some((index, init, running_since(init)?)));
    // A sidecar that is up keeps running beside whatever comes next.
    let is_up_sidecar = |init: &ContainerStatus| {
        let mut specs = pod.spec.iter().flat_map(|spec| spec.init_containers.iter().flatten());
        init.started == Some(true)
            && specs.any(|spec| spec.name == init.name && crate::pod::resources::is_sidecar(spec))
    };
    if let Some((index, init, began)) = last_running.filter(|(_, init, _)| !is_up_sidecar(init)).last() {
        return Stage::Initializing { run: restarts(init).wrapping_add(index as u32), age: between(began, now) };
    }
    if start.has_stopped() || inits.any(|init| trouble(init).is_some()) {
        return Stage::Stopped;
    }
    if waiter.and_then(ended_at).is_some() { Stage::Launching } else { Stage::Preparing }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::names::WAITER;

    fn at(second: u32) -> String {
        format!("2026-01-01T00:00:{second:02}Z")
    }

    fn running(since: u32) -> Value {
        json!({"running": {"startedAt": at(since)}})
    }

    fn ended(at_second: u32) -> Value {
        json!({"terminated": {"exitCode": 0, "finishedAt": at(at_second)}})
    }

    fn waiting(reason: &str) -> Value {
        json!({"waiting": {"reason": reason}})
    }

    fn stage_of(own_init: Value, waiter: Value, app: Value, ready: bool) -> Stage {
        let status = |name, state| json!({"name": name, "state": state, "ready": ready, "restartCount": 1});
        let pod = json!({"status": {
            "conditions": [{"type": "ContainersReady", "status": "True", "lastTransitionTime": at(25)}],
            "initContainerStatuses": [status("migrate", own_init), status(WAITER, waiter)],
            "containerStatuses": [status("app", app)],
        }});
        stage(&serde_json::from_value(pod).unwrap(), true, at(30).parse().unwrap())
    }

    #[test]
    fn a_pod_passes_through_each_stage() {
        let next = || waiting("PodInitializing");
        assert_eq!(stage_of(next(), next(), next(), false), Stage::Preparing);
        assert_eq!(stage_of(running(1), next(), next(), false), Stage::Initializing { run: 1, age: 29_000 });
        assert!(matches!(stage_of(ended(2), running(3), next(), false), Stage::Waiting { run: 1, .. }));
        assert_eq!(stage_of(ended(2), ended(20), next(), false), Stage::Launching);
        let runs = |ready_after| Stage::Running { run: 1, age: 10_000, ready_after };
        assert_eq!(stage_of(ended(2), ended(20), running(20), false), runs(None));
        assert_eq!(stage_of(ended(2), ended(20), running(20), true), runs(Some(5000)));
    }

    #[test]
    fn only_an_apps_own_exit_counts_as_one() {
        let exit = |reason: &str, code: i32| {
            let end = json!({"reason": reason, "exitCode": code, "startedAt": at(3), "finishedAt": at(5)});
            let pod = json!({"status": {"containerStatuses": [{"name": "app", "lastState": {"terminated": end}}]}});
            last_exit(&serde_json::from_value(pod).unwrap()).map(|exit| exit.lasted)
        };
        let ends = [("Error", 1), ("Error", 137), ("OOMKilled", 1), ("Unknown", 255), ("StartError", 128)];
        assert_eq!(ends.map(|(reason, code)| exit(reason, code)), [Some(2000), None, None, None, None]);
    }

    #[test]
    fn a_failed_pull_or_a_crash_stops_it() {
        for app in [waiting("ErrImagePull"), waiting("CrashLoopBackOff"), ended(22)] {
            assert_eq!(stage_of(ended(2), ended(20), app, false), Stage::Stopped);
        }
    }

    #[test]
    fn after_a_reboot_the_apps_old_state_is_passed_over() {
        assert!(matches!(stage_of(ended(2), running(10), running(5), true), Stage::Waiting { run: 1, .. }));
        assert_eq!(stage_of(ended(2), ended(20), running(5), true), Stage::Launching);
        assert_eq!(stage_of(ended(2), ended(20), ended(8), false), Stage::Launching);
    }
}
