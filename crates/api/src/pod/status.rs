//! Single facts from a pod's status.

use jiff::Timestamp;
use k8s_openapi::api::core::v1::{ContainerStateTerminated, ContainerStatus, Pod, PodStatus};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use rampmeter_core::Millis;

use crate::names::WAITER;

pub(crate) fn running_since(status: &ContainerStatus) -> Option<Timestamp> {
    Some(status.state.as_ref()?.running.as_ref()?.started_at.as_ref()?.0)
}

pub(crate) fn terminated(status: &ContainerStatus) -> Option<&ContainerStateTerminated> {
    status.state.as_ref()?.terminated.as_ref()
}

pub(crate) fn ended_at(status: &ContainerStatus) -> Option<Timestamp> {
    terminated(status)?.finished_at.as_ref().map(|Time(time)| *time)
}

/// The kubelet's reason for a container that is waiting because something went wrong.
pub fn trouble(status: &ContainerStatus) -> Option<&str> {
    let reason = status.state.as_ref()?.waiting.as_ref()?.reason.as_deref();
    reason.filter(|reason| !matches!(*reason, "ContainerCreating" | "PodInitializing"))
}

pub(crate) fn waiter_status(pod: &Pod) -> Option<&ContainerStatus> {
    pod.status.as_ref()?.init_container_statuses.iter().flatten().find(|status| status.name == WAITER)
}

pub(crate) fn between(earlier: Timestamp, later: Timestamp) -> Millis {
    Millis::try_from(later.duration_since(earlier).as_millis()).unwrap_or(0)
}

pub(crate) fn restarts(status: &ContainerStatus) -> u32 {
    status.restart_count.unsigned_abs()
}

pub(crate) fn ready_since(status: &PodStatus) -> Option<Timestamp> {
    let condition = status.conditions.iter().flatten().find(|condition| condition.type_ == "ContainersReady")?;
    condition.last_transition_time.as_ref().map(|Time(time)| *time)
}
