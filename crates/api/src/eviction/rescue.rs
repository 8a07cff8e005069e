//! A Pod as a rescue sees it, and the eviction that replaces it.

pub mod words;

use std::sync::Arc;

use k8s_openapi::api::core::v1::{Container, ContainerStatus, Pod, PodCondition, PodSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::ResourceExt;
use kube::api::{DeleteParams, EvictParams, PostParams, Preconditions};
use rampmeter_core::rescue::{self, End, Maker, Probe, Role, Seconds};
use rampmeter_core::{PodId, Reason, SECOND, Tier, Went};

use crate::admission::{boost, shield};
use crate::pod::probes::{failures, kills_after, schedule};
use crate::pod::resources::is_sidecar;
use crate::pod::status::{running_since, terminated, trouble, waiter_status};
use crate::pod::workload::Owner;
use crate::pod::{self, sidecars, slow};

/// The cluster autoscaler's annotation, by which a pod's owner says that its local data may be lost.
pub const SAFE_TO_EVICT: &str = "cluster-autoscaler.kubernetes.io/safe-to-evict";
const BACK_OFF: &str = "CrashLoopBackOff";
/// The kubelet's reason for the containers that a `RestartAllContainers` rule has ended.
const RESTARTING_ALL: &str = "RestartingAllContainers";
/// Keeps an absurd timeout or grace period from making every end look like a probe's kill.
const LONGEST_SLACK: Seconds = 600;

fn second(time: &Option<Time>) -> Option<Seconds> {
    time.as_ref().map(|time| time.0.as_second())
}

fn condition<'a>(pod: &'a Pod, name: &str) -> Option<&'a PodCondition> {
    pod.status.as_ref()?.conditions.iter().flatten().find(|condition| condition.type_ == name)
}

pub fn is_ready(pod: &Pod) -> bool {
    condition(pod, "Ready").is_some_and(|ready| ready.status == "True")
}

fn probe(container: &Container, spec: &PodSpec) -> Option<Probe> {
    let probe = container.startup_probe.as_ref().or(container.liveness_probe.as_ref())?;
    let (period, timeout) =
        ((schedule(probe).period / SECOND) as Seconds, Seconds::from(probe.timeout_seconds.unwrap_or(1)));
    let overruns = Seconds::max(timeout - period, 0) * failures(probe) as Seconds;
    let grace_period = probe.termination_grace_period_seconds.or(spec.termination_grace_period_seconds).unwrap_or(30);
    Some(Probe {
        is_startup: container.startup_probe.is_some(),
        patience: (kills_after(container)? / SECOND).min(i32::MAX as u64) as Seconds,
        slack: 2 * period + timeout + overruns.min(LONGEST_SLACK) + grace_period.min(LONGEST_SLACK),
    })
}

/// Such a restart runs the waiter again, as a reboot does.
fn has_restarted_all(pod: &Pod) -> bool {
    let lists = pod.status.iter().flat_map(|status| [&status.init_container_statuses, &status.container_statuses]);
    lists.flatten().flatten().any(|status| {
        let end = status.last_state.as_ref().and_then(|state| state.terminated.as_ref());
        [trouble(status), end.and_then(|end| end.reason.as_deref())].contains(&Some(RESTARTING_ALL))
    })
}

fn container(pod: &Pod, spec: &PodSpec, status: &ContainerStatus) -> Option<rescue::Container> {
    let inits = spec.init_containers.iter().flatten().filter(|init| !pod::is_waiter(init));
    let inits = inits.map(|init| (init, if is_sidecar(init) { Role::Sidecar } else { Role::Init }));
    let (own, role) =
        inits.chain(spec.containers.iter().map(|app| (app, Role::App))).find(|(own, _)| own.name == status.name)?;
    let is_paced = pod::is_paced(pod) && !sidecars::unpaced(pod).contains(&&*own.name);
    // Anything that a paced container did before the waiter exited happened before the node's last reboot.
    let waiter = waiter_status(pod).filter(|_| is_paced && role != Role::Init && pod::waiter(pod).is_some());
    let boot = waiter.map_or(Seconds::MIN, |waiter| {
        terminated(waiter).and_then(|end| second(&end.finished_at)).unwrap_or(Seconds::MAX)
    });
    let is_always_restarted = match role {
        Role::App => own.restart_policy.as_ref().or(spec.restart_policy.as_ref()).is_none_or(|own| own == "Always"),
        _ => role == Role::Sidecar,
    };
    let ended = [&status.state, &status.last_state].into_iter().flatten().find_map(|state| state.terminated.as_ref());
    let ended = ended.filter(|end| end.reason.as_deref() != Some(RESTARTING_ALL));
    let last_end = ended.filter(|end| end.exit_code != 0 || is_always_restarted).and_then(|end| {
        let run = second(&end.started_at)?..second(&end.finished_at)?;
        Some(End { run, exit_code: end.exit_code, is_out_of_memory: end.reason.as_deref() == Some("OOMKilled") })
    });
    // A container that could not even be started has 1970 as its beginning.
    let last_end =
        last_end.map(|end| if end.run.start > 0 { end } else { End { run: end.run.end..end.run.end, ..end } });
    let tells_when_up = own.startup_probe.is_some() || own.readiness_probe.is_some();
    Some(rescue::Container {
        name: own.name.as_str().into(),
        role,
        probe: probe(own, spec),
        tells_when_up,
        has_answered: (tells_when_up && status.ready) || (own.startup_probe.is_some() && status.started == Some(true)),
        readiness_changed: condition(pod, "ContainersReady").and_then(|ready| second(&ready.last_transition_time)),
        running_since: running_since(status).map(|time| time.as_second()).filter(|&began| began >= boot),
        last_end: last_end.filter(|end| end.run.start >= boot || has_restarted_all(pod)),
        restarts: status.restart_count,
        is_in_back_off: trouble(status) == Some(BACK_OFF),
        trouble: trouble(status).filter(|&reason| reason != BACK_OFF && reason != RESTARTING_ALL).map(Box::from),
        is_paced,
        is_paceable: role == Role::App || sidecars::paceable(spec).any(|sidecar| sidecar.name == own.name),
    })
}

pub(crate) fn maker(pod: &Pod) -> Maker {
    match pod::owner(pod).map(|owner| (owner.api_version.as_str(), owner.kind.as_str())) {
        None => Maker::Nobody,
        Some(("apps/v1", "ReplicaSet") | ("v1", "ReplicationController")) => Maker::Replicas,
        Some(("apps/v1", "StatefulSet")) => Maker::StatefulSet,
        Some((_, "Job")) => Maker::Job,
        Some((_, "DaemonSet" | "Node")) => Maker::NodeAgent,
        Some(_) => Maker::Unknown,
    }
}

/// Its owner has marked it as not to be evicted.
pub fn is_protected(pod: &Pod) -> bool {
    pod::annotation(pod, SAFE_TO_EVICT) == Some("false") || shield::is_owners(pod)
}

/// One whose data is deleted with the pod.
fn has_local_volume(pod: &Pod) -> bool {
    let mut volumes = pod.spec.iter().flat_map(|spec| spec.volumes.iter().flatten());
    volumes.any(|own| {
        own.empty_dir.is_some()
            || own.ephemeral.is_some()
            || own.csi.as_ref().is_some_and(|csi| csi.read_only != Some(true))
    })
}

/// A pod that has never been Ready has been unready since before its init containers were done.
fn has_been_ready(pod: &Pod) -> bool {
    let since =
        |name| condition(pod, name).and_then(|own| Some((own.status == "True", second(&own.last_transition_time)?)));
    match (since("ContainersReady"), since("Initialized")) {
        (Some((is_ready, changed)), Some((true, initialized))) => is_ready || changed > initialized,
        _ => false,
    }
}

fn had_room(pod: &Pod) -> bool {
    match pod::report(pod) {
        Some(report) => report.went == Went::Idle || report.released_for == Some(Reason::Room),
        None if pod::is_marked_cheap(pod) => false,
        None => pod::is_paced(pod) && pod::ticket(pod).is_none_or(|ticket| ticket.reason == Some(Reason::Room)),
    }
}

/// With the name of its node. `None` for a pod that has none, or has ended. `is_exempt` tells whether a pod
/// like it would get no waiter.
pub fn facts(pod: &Pod, is_exempt: impl FnOnce() -> bool) -> Option<(&str, rescue::Pod)> {
    let spec = pod.spec.as_ref().filter(|_| !pod::is_finished(pod))?;
    let node = spec.node_name.as_deref().filter(|name| !name.is_empty())?;
    let lists = pod.status.iter().flat_map(|status| [&status.init_container_statuses, &status.container_statuses]);
    let containers: Vec<_> = lists.flatten().flatten().filter_map(|status| container(pod, spec, status)).collect();
    let (id, is_ready) = (pod::id(pod), is_ready(pod));
    let can_be_killed_unseen = containers.iter().any(|own| own.probe.is_some() && !own.tells_when_up);
    // Only a pod that is not Ready is ever evicted, so skip this work for the others.
    let may_be_evicted = !is_ready && (!pod::is_paced(pod) || containers.iter().any(|own| own.last_end.is_some()));
    let (loans, share) = (boost::loans(pod), slow::share(pod)?);
    let is_boostable = share.tier == Tier::Burstable && (boost::withheld(pod).is_none() || !loans.is_empty());
    let facts = rescue::Pod {
        revision: pod.resource_version().unwrap_or_default().into(),
        labels: Arc::new(if may_be_evicted { pod.labels().clone() } else { Default::default() }),
        maker: maker(pod),
        owner: Owner::of(pod).map_or_else(|| pod::fingerprint(&id), |owner| owner.key(&id.namespace)),
        id,
        created: second(&pod.metadata.creation_timestamp).unwrap_or(0),
        priority: spec.priority.unwrap_or(0),
        share,
        is_ready,
        has_been_up: has_been_ready(pod) && !can_be_killed_unseen,
        is_paced: pod::is_paced(pod),
        had_room: had_room(pod),
        is_exempt: may_be_evicted && !pod::is_paced(pod) && is_exempt(),
        has_local_data: has_local_volume(pod) && pod::annotation(pod, SAFE_TO_EVICT) != Some("true"),
        is_protected: is_protected(pod),
        may_be_boosted: may_be_evicted && is_boostable && loans.iter().all(|loan| !loan.is_open),
        has_had_boost: !loans.is_empty(),
        was_seen_crowded: false,
        boosted_millicores: None,
        is_deleted: pod.metadata.deletion_timestamp.is_some(),
        gone: None,
        containers,
        cost: None,
        has_ready_replica: false,
    };
    Some((node, facts))
}

/// It is refused with a conflict if the pod has changed since we judged it, as one that has just turned Ready has.
pub fn eviction(pod: &PodId, revision: &str, is_dry_run: bool) -> EvictParams {
    let resource_version = (!is_dry_run).then(|| revision.into());
    let preconditions = Preconditions { uid: Some(pod.uid.to_string()), resource_version };
    EvictParams {
        delete_options: Some(DeleteParams { preconditions: Some(preconditions), ..DeleteParams::default() }),
        post_options: PostParams { dry_run: is_dry_run, field_manager: None },
    }
}

/// Why an eviction was not carried out.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Refusal {
    /// The pod has changed or is gone, so it has to be judged again.
    Changed,
    /// With the API server's words, which name the budget.
    Budget(String),
    Other(String),
}

impl Refusal {
    pub fn of(status: &kube::core::Status) -> Self {
        let mut causes = status.details.iter().flat_map(|details| &details.causes);
        match causes.find(|cause| cause.reason == "DisruptionBudget") {
            Some(cause) => Self::Budget(cause.message.clone()),
            None if matches!(status.code, 404 | 409) => Self::Changed,
            None => Self::Other(status.message.clone()),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    /// Its app ended, and then its waiter ran again.
    fn seen(annotations: Value, waiters_last_reason: &str) -> rescue::Pod {
        let end = |from: u32, reason: &str| {
            let [began, ended] = [from, from + 5].map(|second| format!("2026-01-01T00:00:{second}Z"));
            json!({"terminated": {"exitCode": 1, "reason": reason, "startedAt": began, "finishedAt": ended}})
        };
        let pod = json!({
            "metadata": {"annotations": annotations},
            "spec": {"nodeName": "a", "initContainers": [{"name": "rampmeter", "args": ["wait"]}], "containers": [{"name": "app"}]},
            "status": {
                "initContainerStatuses": [{"name": "rampmeter", "state": end(30, "Completed"), "lastState": end(10, waiters_last_reason)}],
                "containerStatuses": [{"name": "app", "lastState": end(20, "Error")}],
            },
        });
        let pod: Pod = serde_json::from_value(pod).unwrap();
        facts(&pod, || false).unwrap().1
    }

    #[test]
    fn an_owners_mark_protects_a_pod_and_our_own_shield_does_not() {
        const KEY: &str = "karpenter.sh/do-not-disrupt";
        let is_protected = |annotations| seen(annotations, "Completed").is_protected;
        assert!(
            [json!({SAFE_TO_EVICT: "false"}), json!({KEY: "true"}), json!({KEY: "2h"})].into_iter().all(is_protected)
        );
        let ours = json!({KEY: "20m", "rampmeter.dev/shield": "20m"});
        assert!(
            ![json!({}), json!({SAFE_TO_EVICT: "true"}), json!({KEY: "false"}), ours].into_iter().any(is_protected)
        );
    }

    #[test]
    fn a_reboot_wipes_out_an_earlier_crash_and_a_restart_of_all_containers_does_not() {
        let has_crashed = |reason| seen(json!({}), reason).containers[0].last_end.is_some();
        assert_eq!(["Completed", RESTARTING_ALL].map(has_crashed), [false, true]);
    }
}
