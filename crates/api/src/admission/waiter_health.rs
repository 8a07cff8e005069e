//! What a pod shows about the waiter's image. Kubelets often have brief troubles during a wake, so an error counts
//! against the image only if it is known to be permanent, or has lasted for a while.

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::{ContainerStateTerminated, ContainerStatus, Pod};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use rampmeter_core::Millis;

use crate::admission::inject::{Image, WAITER_MEMORY};
use crate::names::WAITER;
use crate::pod::resources::amount;
use crate::pod::status::{running_since, terminated, trouble, waiter_status};
use crate::pod::{is_finished, owner, waiter};

/// Longer than the first two of the kubelet's back-offs.
const LASTING: SignedDuration = SignedDuration::from_secs(50);
const WORKLOADS: [(&str, &str); 4] =
    [("apps/v1", "ReplicaSet"), ("apps/v1", "StatefulSet"), ("v1", "ReplicationController"), ("batch/v1", "Job")];
/// The words for an image that is gone, and for a registry that can't be reached.
const REGISTRY_FAULTS: [&str; 4] = [": not found", "manifest unknown", "dial tcp", "no such host"];
/// The kubelet's own limit on pulls, and a runtime that is swamped.
const PASSING_CAUSES: [&str; 4] =
    ["pull QPS exceeded", "context deadline exceeded", "context canceled", "failed to reserve container name"];
const LASTING_REASONS: [&str; 9] = [
    "CrashLoopBackOff",
    "CreateContainerError",
    "ErrImageNeverPull",
    "ErrImagePull",
    "ImageInspectError",
    "InvalidImageName",
    "RegistryUnavailable",
    "RunContainerError",
    "SignatureValidationFailed",
];

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum WaiterHealth {
    Untried,
    Works,
    /// With the kubelet's message. A failure that may pass by itself counts only after a time.
    Fails {
        cause: String,
        counts_in: Millis,
    },
}

/// The pod's owner, if that is sure to replace it when it is deleted, and to report when it can't.
pub fn workload(pod: &Pod) -> Option<&OwnerReference> {
    owner(pod).filter(|owner| WORKLOADS.contains(&(&owner.api_version, &owner.kind)))
}

/// Why rampmeter may not delete the pod to free it. The chart's admission policy holds it to this.
pub fn why_not_replaced(pod: &Pod) -> Option<&'static str> {
    let has_run = |app: &ContainerStatus| {
        app.restart_count > 0
            || app.state.as_ref().is_some_and(|state| state.running.is_some() || state.terminated.is_some())
            || app.last_state.as_ref().is_some_and(|state| state.terminated.is_some())
    };
    if workload(pod).is_none() {
        return Some("no owner is sure to replace it");
    }
    let mut apps = pod.status.iter().flat_map(|status| status.container_statuses.iter().flatten());
    apps.any(has_run).then_some("its app has run, and may have left data in it")
}

/// For people: what blocks the pod, and what frees it. A failure that may yet pass is told as well.
pub fn blockage(pod: &Pod) -> Option<String> {
    let is_live = pod.metadata.deletion_timestamp.is_none() && !is_finished(pod);
    let WaiterHealth::Fails { cause, .. } = of(pod, Timestamp::now()).filter(|_| is_live)? else { return None };
    Some(format!("{}. The cause: {cause}", remedy(why_not_replaced(pod))))
}

pub fn remedy(why_not_replaced: Option<&str>) -> String {
    let remedy = match why_not_replaced {
        Some(why) => {
            format!("It stays blocked, since {why}. Make the image available, or delete it and create it again")
        }
        None => "If that lasts, a running controller replaces it. You can also delete it".into(),
    };
    format!("Its waiter can't be pulled or run. {remedy}")
}

/// False for a copy with a change that neither we nor another webhook would make, and that can make it fail.
pub fn could_be_ours(pod: &Pod) -> bool {
    waiter(pod).is_some_and(|own| {
        let memory = amount(own.resources.as_ref().and_then(|resources| resources.limits.as_ref()), "memory");
        let least = WAITER_MEMORY.parse().unwrap_or_default();
        own.args.iter().flatten().skip(1).all(|argument| argument == "--blind")
            && own.image_pull_policy.as_deref() != Some("Never")
            && memory.is_none_or(|limit| limit >= least || limit == Default::default())
    })
}

/// Whether the failure would meet any namespace's pod on that node. A pod's owner has many ways to keep a container
/// from running, and can spoil a pull with a secret or a runtime class. So only a plain pull of our own image counts.
pub fn is_beyond_tenant(pod: &Pod, image: &Image, cause: &str) -> bool {
    let Some((spec, own)) = pod.spec.as_ref().zip(waiter(pod)) else { return false };
    own.image.as_ref() == Some(&image.reference)
        && own.image_pull_policy.as_deref() == Some("IfNotPresent")
        && image.pull_secrets.is_empty()
        && spec.image_pull_secrets.as_ref().is_none_or(Vec::is_empty)
        && spec.runtime_class_name.is_none()
        && ["ErrImagePull", "ImagePullBackOff"].iter().any(|reason| cause.starts_with(reason))
        && REGISTRY_FAULTS.iter().any(|words| cause.contains(words))
        // A volume can be an image too, and its failed pull is reported on the container that mounts it.
        && spec.volumes.iter().flatten().all(|volume| volume.image.is_none())
}

/// A mirroring webhook may put another registry in front, flatten the path, or add a digest.
pub fn is_same_version(used: &str, image: &str) -> bool {
    fn version(image: &str) -> Option<&str> {
        image.rsplit('/').next()?.split([':', '@']).skip(1).find(|&part| part != "sha256")
    }
    version(used) == version(image)
}

/// For how long the kubelet has been able to run the waiter. It begins again with a reboot.
fn time_tried(pod: &Pod, now: Timestamp) -> Option<SignedDuration> {
    let status = pod.status.as_ref()?;
    let sandbox = status.conditions.iter().flatten().find(|own| own.type_ == "PodReadyToStartContainers");
    let since = sandbox.and_then(|own| own.last_transition_time.as_ref()).or(status.start_time.as_ref())?;
    let inits = status.init_container_statuses.iter().flatten().take_while(|init| init.name != WAITER);
    let ends = inits.filter_map(|init| Some(terminated(init)?.finished_at.as_ref()?.0));
    Some(now.duration_since(ends.fold(since.0, Timestamp::max)))
}

/// By a signal or a reboot, which says nothing of the image.
fn was_interrupted(end: &ContainerStateTerminated) -> bool {
    let reason = end.reason.as_deref().unwrap_or_default();
    reason.ends_with("Unknown") || (matches!(end.exit_code, 137 | 143) && reason != "OOMKilled")
}

/// `None` if it has no waiter.
pub fn of(pod: &Pod, now: Timestamp) -> Option<WaiterHealth> {
    waiter(pod)?;
    let Some(status) = waiter_status(pod) else { return Some(WaiterHealth::Untried) };
    let last_end = status.last_state.as_ref().and_then(|state| state.terminated.as_ref());
    let (what, words, is_known_to_last) = match (terminated(status), trouble(status)) {
        (Some(end), _) if end.exit_code == 0 => return Some(WaiterHealth::Works),
        (Some(end), _) if !was_interrupted(end) => {
            (format!("exit status {}", end.exit_code), end.message.as_ref(), true)
        }
        (None, Some("CrashLoopBackOff")) if last_end.is_some_and(was_interrupted) => {
            return Some(WaiterHealth::Untried);
        }
        (None, Some(reason)) if reason != "RestartingAllContainers" => {
            let words = status.state.as_ref().and_then(|state| state.waiting.as_ref()?.message.as_ref());
            // Recent kubelets repeat the failed pull in the back-off's message.
            let names_cause =
                words.is_some_and(|words| words.contains("ErrImagePull") || words.contains("runAsNonRoot"));
            (reason.into(), words, LASTING_REASONS.contains(&reason) || names_cause)
        }
        // A binary that can't run is shown as running for a moment on each retry, so only a first run counts as
        // success.
        (None, None) if running_since(status).is_some() && status.restart_count == 0 => {
            return Some(WaiterHealth::Works);
        }
        _ => return Some(WaiterHealth::Untried),
    };
    let may_pass = words.is_some_and(|words| PASSING_CAUSES.iter().any(|cause| words.contains(cause)));
    let left = LASTING - time_tried(pod, now).unwrap_or_default();
    let counts_in = if is_known_to_last && !may_pass { 0 } else { left.as_millis().try_into().unwrap_or(0) };
    let cause = words.map_or_else(|| what.clone(), |words| format!("{what}: {words}"));
    Some(WaiterHealth::Fails { cause, counts_in })
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn pod(state: Value) -> Value {
        let waiter =
            json!({"name": WAITER, "image": "rampmeter:2", "imagePullPolicy": "IfNotPresent", "args": ["wait"]});
        json!({
            "spec": {"containers": [], "initContainers": [waiter]},
            "status": {"startTime": Timestamp::UNIX_EPOCH, "initContainerStatuses": [{"name": WAITER, "state": state}]},
        })
    }

    fn health(state: Value, minutes: i64) -> Option<WaiterHealth> {
        of(&serde_json::from_value(pod(state)).unwrap(), Timestamp::UNIX_EPOCH + SignedDuration::from_mins(minutes))
    }

    fn waiting(reason: &str, message: &str) -> Value {
        json!({"waiting": {"reason": reason, "message": message}})
    }

    #[test]
    fn nothing_that_a_tenant_can_cause_reaches_beyond_its_namespace() {
        const GONE: &str = "ErrImagePull: rampmeter:2: not found";
        let image = Image { reference: "rampmeter:2".into(), architectures: vec![], pull_secrets: vec![] };
        let reaches = |cause, change: fn(&mut Value)| {
            let mut pod = pod(Value::Null);
            change(&mut pod["spec"]);
            is_beyond_tenant(&serde_json::from_value(pod).unwrap(), &image, cause)
        };
        assert!(reaches(GONE, |_| {}));
        for cause in ["exit status 137", "RunContainerError: x: not found", "ErrImagePull: 401 Unauthorized"] {
            assert!(!reaches(cause, |_| {}), "{cause}");
        }
        assert!(!reaches(GONE, |spec| spec["imagePullSecrets"] = json!([{"name": "bad"}])));
        assert!(!reaches(GONE, |spec| spec["runtimeClassName"] = "odd".into()));
        assert!(!reaches(GONE, |spec| spec["volumes"] = json!([{"name": "v", "image": {"reference": "gone"}}])));
        assert!(!reaches(GONE, |spec| spec["initContainers"][0]["image"] = "mirror.test/rampmeter:2".into()));
    }

    #[test]
    fn a_pod_whose_app_ran_before_a_reboot_is_not_replaced() {
        let mut pod = pod(waiting("ErrImagePull", "not found"));
        let is_replaced = |pod: &Value| why_not_replaced(&serde_json::from_value(pod.clone()).unwrap()).is_none();
        assert!(!is_replaced(&pod));
        let owner =
            json!({"apiVersion": "apps/v1", "kind": "StatefulSet", "name": "db", "uid": "1", "controller": true});
        pod["metadata"] = json!({"ownerReferences": [owner]});
        assert!(is_replaced(&pod));
        pod["status"]["containerStatuses"] = json!([{"name": "app", "lastState": {"terminated": {"exitCode": 255}}}]);
        assert!(!is_replaced(&pod));
    }

    #[test]
    fn a_waiter_that_was_interrupted_has_not_failed() {
        let ended = |code, reason| health(json!({"terminated": {"exitCode": code, "reason": reason}}), 0);
        assert_eq!(ended(255, "Error"), Some(WaiterHealth::Fails { cause: "exit status 255".into(), counts_in: 0 }));
        assert_eq!(ended(255, "Unknown"), Some(WaiterHealth::Untried));
        assert_eq!(ended(143, "Error"), Some(WaiterHealth::Untried));
        assert_eq!(ended(0, "Completed"), Some(WaiterHealth::Works));
    }

    #[test]
    fn a_state_that_passes_by_itself_counts_only_once_it_has_lasted() {
        for (reason, message, counts_at_once_and_later) in [
            ("ErrImagePull", "pull QPS exceeded", [false, true]),
            ("ImagePullBackOff", "Back-off pulling image", [false, true]),
            ("ImagePullBackOff", "Back-off pulling image: ErrImagePull: pull QPS exceeded", [false, true]),
            ("ImagePullBackOff", "Back-off pulling image: ErrImagePull: not found", [true, true]),
            ("CreateContainerConfigError", "services have not yet been read at least once", [false, true]),
            ("CreateContainerConfigError", "container has runAsNonRoot and image will run as root", [true, true]),
            ("CreateContainerError", "context deadline exceeded", [false, true]),
            ("SomethingNew", "", [false, true]),
            ("RestartingAllContainers", "", [false, false]),
        ] {
            let counts = |minutes| {
                matches!(health(waiting(reason, message), minutes), Some(WaiterHealth::Fails { counts_in: 0, .. }))
            };
            assert_eq!([0, 5].map(counts), counts_at_once_and_later, "{reason}: {message}");
        }
    }
}
