//! What a Pod says of itself: our marks on it, its resources, its probes and how far it has got.

pub mod cgroup;
pub(crate) mod patience;
pub mod probes;
pub mod resources;
pub mod sidecars;
pub mod slow;
pub(crate) mod stage;
pub(crate) mod status;
pub mod warmup;
pub mod workload;

use std::hash::{DefaultHasher, Hash, Hasher};

use jiff::SignedDuration;
use k8s_openapi::api::core::v1::{Container, Pod};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use rampmeter_core::{MINUTE, Millis, PodId, Report, Ticket};

pub use self::status::trouble;
use self::status::{terminated, waiter_status};
use crate::names::{CHEAP, DISABLED, GATE, NO_WAITER, PACING, STARTUP_CPU, TICKET, WAITER};

const LONGEST_STARTUP_CPU: Millis = 60 * MINUTE;
/// The API server's limit on a pod's annotations, less room for the longest ticket.
const ANNOTATION_ROOM: usize = 256 * 1024 - 1536;

pub fn id(pod: &Pod) -> PodId {
    let text = |field: &Option<String>| field.as_deref().unwrap_or_default().into();
    PodId { namespace: text(&pod.metadata.namespace), name: text(&pod.metadata.name), uid: text(&pod.metadata.uid) }
}

pub fn annotation<'a>(pod: &'a Pod, name: &str) -> Option<&'a str> {
    pod.metadata.annotations.as_ref()?.get(name).map(String::as_str)
}

pub(crate) fn has_room_for_annotations(pod: &Pod, more: &[(String, String)]) -> bool {
    let all = pod.metadata.annotations.iter().flatten().chain(more.iter().map(|(key, text)| (key, text)));
    all.map(|(key, text)| key.len() + text.len()).sum::<usize>() <= ANNOTATION_ROOM
}

pub fn has_opted_out(pod: &Pod) -> bool {
    let label = pod.metadata.labels.as_ref().and_then(|labels| labels.get(PACING)).map(String::as_str);
    [label, annotation(pod, PACING)].contains(&Some(DISABLED))
}

pub fn ticket(pod: &Pod) -> Option<Ticket> {
    Ticket::parse(annotation(pod, TICKET)?).ok()
}

/// What its waiter said as it left.
pub fn report(pod: &Pod) -> Option<Report> {
    let end = terminated(waiter_status(pod)?)?;
    let left_on_node = end.finished_at.as_ref().and_then(|time| time.0.as_millisecond().try_into().ok());
    Some(Report { left_on_node, ..Report::parse(end.message.as_deref()?)? })
}

/// The kubelet's reason, if the waiter can't be run.
pub fn waiter_trouble(pod: &Pod) -> Option<&str> {
    trouble(waiter_status(pod)?)
}

/// A merge patch that gives this pod, and no successor of the same name, a ticket.
pub fn ticket_patch(pod: &PodId, ticket: &Ticket) -> serde_json::Value {
    serde_json::json!({"metadata": {"uid": &*pod.uid, "annotations": {TICKET: ticket.to_text()}}})
}

/// The same as a strategic merge patch that also removes our gate, and no other.
pub fn lift_patch(pod: &PodId, ticket: &Ticket) -> serde_json::Value {
    let mut patch = ticket_patch(pod, ticket);
    patch["spec"] = serde_json::json!({"schedulingGates": [{"name": GATE, "$patch": "delete"}]});
    patch
}

pub(crate) fn gates(pod: &Pod) -> impl Iterator<Item = &str> {
    pod.spec.iter().flat_map(|spec| spec.scheduling_gates.iter().flatten()).map(|gate| gate.name.as_str())
}

pub fn is_gated(pod: &Pod) -> bool {
    gates(pod).any(|name| name == GATE)
}

/// Whether it was admitted with no waiter because its start is cheap. A mark beside a waiter or gate is a copied one.
pub fn is_marked_cheap(pod: &Pod) -> bool {
    annotation(pod, NO_WAITER) == Some(CHEAP) && waiter(pod).is_none() && !is_gated(pod)
}

/// Whether it has a waiter, is too cheap for one, or has or had our gate. A ticket with no waiter to read it is the mark
/// of a gate.
pub fn is_paced(pod: &Pod) -> bool {
    waiter(pod).is_some() || is_gated(pod) || annotation(pod, TICKET).is_some() || is_marked_cheap(pod)
}

pub fn owner(pod: &Pod) -> Option<&OwnerReference> {
    pod.metadata.owner_references.iter().flatten().find(|owner| owner.controller == Some(true))
}

/// The name alone is not enough: a user may have a container of that name.
pub(crate) fn is_waiter(container: &Container) -> bool {
    let first_argument = container.args.iter().flatten().next();
    container.name == WAITER && container.command.is_none() && first_argument.is_some_and(|verb| verb == "wait")
}

pub fn waiter(pod: &Pod) -> Option<&Container> {
    pod.spec.as_ref()?.init_containers.iter().flatten().find(|container| is_waiter(container))
}

/// Whether its gate is closed, or its waiter is running or has yet to run.
pub fn is_held(pod: &Pod) -> bool {
    let has_left = waiter_status(pod).and_then(terminated).is_some();
    (is_gated(pod) || (waiter(pod).is_some() && !has_left))
        && !is_finished(pod)
        && pod.metadata.deletion_timestamp.is_none()
}

pub fn is_finished(pod: &Pod) -> bool {
    matches!(pod.status.as_ref().and_then(|status| status.phase.as_deref()), Some("Succeeded" | "Failed"))
}

#[derive(Debug, thiserror::Error)]
#[error("{}. It is ignored", self.fault())]
pub struct BadStartupCpu(String);

impl BadStartupCpu {
    pub fn fault(&self) -> String {
        format!("{STARTUP_CPU} is {:?}, and must be a CPU time between 1ms and 1h, such as 20s or 1m30s", self.0)
    }
}

pub fn declared_cost(pod: &Pod) -> Result<Option<Millis>, BadStartupCpu> {
    annotation(pod, STARTUP_CPU).map(parse_cost).transpose()
}

pub fn parse_cost(text: &str) -> Result<Millis, BadStartupCpu> {
    let cost = text.trim().parse::<SignedDuration>().ok().and_then(|cost| Millis::try_from(cost.as_millis()).ok());
    let cost = cost.filter(|cost| (1..=LONGEST_STARTUP_CPU).contains(cost));
    cost.ok_or_else(|| BadStartupCpu(text.chars().take(40).collect()))
}

/// Good within one process only.
pub(crate) fn fingerprint(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_declared_cost_is_read_as_people_type_it_or_refused_by_name() {
        let read = |text: &str| {
            declared_cost(&serde_json::from_value(json!({"metadata": {"annotations": {STARTUP_CPU: text}}})).unwrap())
        };
        for text in ["90s", "1m30s", "1.5m", "90000ms", " 90 s\n", "1m 30s", "90 seconds"] {
            assert_eq!(read(text).unwrap(), Some(90_000), "{text}");
        }
        for text in ["", "20", "-5s", "0s", "9999h", "soon"] {
            assert!(read(text).unwrap_err().to_string().contains(&format!("{text:?}")), "{text}");
        }
    }
}
