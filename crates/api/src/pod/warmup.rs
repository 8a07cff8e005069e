//! What a pod's warm-up is judged by. Times are milliseconds since 1970.

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::{ContainerStatus, Pod, PodSpec};
use rampmeter_core::warmup::LONGEST_WINDOW;
use rampmeter_core::{Millis, SECOND};

use crate::names::WARMUP;
use crate::pod::annotation;
use crate::pod::resources::{Counting, Side, amount, is_sidecar, total};
use crate::pod::status::{between, running_since};

/// After a restart the kubelet can be this late in saying that the pod is not Ready.
const LATE_CONDITION: Millis = 5 * SECOND;
const LOOPING_AFTER: i32 = 3;

#[derive(Debug, thiserror::Error)]
#[error("{WARMUP} is {0:?}, and must be a duration with its unit, such as 45s or 2m")]
pub struct BadWarmup(String);

pub fn declared(pod: &Pod) -> Result<Option<Millis>, BadWarmup> {
    let Some(text) = annotation(pod, WARMUP) else { return Ok(None) };
    let parsed = if text.trim() == "0" { Some(SignedDuration::ZERO) } else { text.trim().parse().ok() };
    let window = parsed.and_then(|window| Millis::try_from(window.as_millis()).ok());
    window.map(Some).ok_or_else(|| BadWarmup(text.chars().take(40).collect()))
}

pub fn millis(time: Timestamp) -> Millis {
    between(Timestamp::UNIX_EPOCH, time)
}

fn statuses(pod: &Pod) -> impl Iterator<Item = &ContainerStatus> {
    let lists = pod.status.iter().flat_map(|status| [&status.container_statuses, &status.init_container_statuses]);
    lists.flatten().flatten()
}

/// When a running container last started, and the latest that the pod can have first been Ready after that.
pub fn run(pod: &Pod) -> Option<(Millis, Option<Millis>)> {
    let status = pod.status.as_ref()?;
    status.container_statuses.iter().flatten().find_map(running_since)?;
    let began = millis(statuses(pod).filter_map(running_since).max()?);
    let ready = status.conditions.iter().flatten().find(|condition| condition.type_ == "Ready");
    let first_ready = ready.and_then(|ready| match millis(ready.last_transition_time.as_ref()?.0) {
        since if ready.status == "True" => Some(since.max(began)),
        // The pod was Ready before it turned unready, and its status no longer says since when. It must still count, or
        // load that makes pods unready would be hidden.
        since => (since > began + LATE_CONDITION).then_some(began),
    });
    Some((began, first_ready))
}

/// Whether it keeps being restarted before it could be warm, as under load that its liveness probe can't bear.
pub fn is_looping(pod: &Pod) -> bool {
    let last_run = |status: &ContainerStatus| {
        let end = status.last_state.as_ref()?.terminated.as_ref()?;
        Some(between(end.started_at.as_ref()?.0, end.finished_at.as_ref()?.0))
    };
    let mut restarted =
        statuses(pod).filter(|status| status.restart_count >= LOOPING_AFTER && running_since(status).is_some());
    restarted.any(|status| last_run(status).is_some_and(|lasted| lasted < LONGEST_WINDOW))
}

/// The CPU request as the HPA counts it: the pod's own with overhead, or else those of apps and sidecars without.
/// `None` where one of those has none.
pub fn request_millicores(spec: &PodSpec) -> Option<u64> {
    if spec.resources.as_ref().is_some_and(|own| amount(own.requests.as_ref(), "cpu").is_some()) {
        return total(spec, Side::Requests, "cpu", Counting::default()).filter(|&total| total > 0);
    }
    let mut containers =
        spec.containers.iter().chain(spec.init_containers.iter().flatten().filter(|own| is_sidecar(own)));
    let sum = containers.try_fold(0u64, |sum, container| {
        Some(sum.saturating_add(amount(container.resources.as_ref()?.requests.as_ref(), "cpu")?.millis()))
    });
    sum.filter(|&sum| sum > 0)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn a_restart_begins_a_new_run_and_turning_unready_does_not() {
        let at = |second: i64| Timestamp::from_second(second).unwrap().to_string();
        let of = |began, ready: &str, since| {
            let app = json!({"name": "app", "state": {"running": {"startedAt": at(began)}}});
            let ready = json!({"type": "Ready", "status": ready, "lastTransitionTime": at(since)});
            run(&serde_json::from_value(json!({"status": {"containerStatuses": [app], "conditions": [ready]}}))
                .unwrap())
        };
        assert_eq!(of(10, "True", 30), Some((10_000, Some(30_000))));
        assert_eq!(of(10, "False", 90), Some((10_000, Some(10_000))));
        assert_eq!(of(89, "False", 90), Some((89_000, None)));
        assert_eq!(of(89, "True", 30), Some((89_000, Some(89_000))));
    }

    #[test]
    fn the_request_is_counted_as_the_autoscaler_counts_it() {
        let container = |cpu: &str| json!({"name": "c", "resources": {"requests": {"cpu": cpu}}});
        let mut sidecar = container("50m");
        sidecar["restartPolicy"] = "Always".into();
        let mut spec = json!({
            "containers": [container("100m")], "initContainers": [container("4"), sidecar], "overhead": {"cpu": "7m"},
        });
        let request = |spec: &Value| request_millicores(&serde_json::from_value(spec.clone()).unwrap());
        assert_eq!(request(&spec), Some(150));
        spec["containers"][0]["resources"] = json!({});
        assert_eq!(request(&spec), None);
        spec["resources"] = json!({"requests": {"cpu": "5"}});
        assert_eq!(request(&spec), Some(5007));
    }
}
