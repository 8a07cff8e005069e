//! Pods that should have been paced and were not, most often because no replica ran when they were created.

use jiff::Timestamp;
use k8s_openapi::api::core::v1::{Namespace, Pod};
use kube::ResourceExt;
use rampmeter_core::{DEFAULT_MAX_WAIT, HoldAt, LongerProbes, Ticket};

use crate::admission::inject::{Exemption, Habits, Image, Surroundings, inject};
use crate::cluster::node::ForeignNode;
use crate::names::{ENABLED, PACING};
use crate::pod;

/// The latest that the namespace can have opted in: the last write by whoever owns the label.
pub fn enabled_since(namespace: &Namespace) -> Option<Timestamp> {
    namespace.labels().get(PACING).filter(|value| *value == ENABLED)?;
    let owners = namespace.managed_fields().iter().filter(|entry| {
        entry.fields_v1.as_ref().is_some_and(|own| own.0["f:metadata"]["f:labels"].get(format!("f:{PACING}")).is_some())
    });
    let written = owners.filter_map(|entry| Some(entry.time.as_ref()?.0)).min();
    written.or(namespace.creation_timestamp().map(|time| time.0))
}

/// Whether a live pod was not admitted for pacing, though its namespace had opted in when it was created.
pub fn is_suspect(pod: &Pod, enabled_since: Option<Timestamp>) -> bool {
    let is_live = !pod::is_finished(pod) && pod.metadata.deletion_timestamp.is_none();
    let is_new_enough = pod.creation_timestamp().zip(enabled_since).is_some_and(|(made, since)| made.0 >= since);
    is_live && is_new_enough && !pod::is_paced(pod)
}

/// Why the webhook would have passed this stored pod over, if it would. Its Job is the caller's to look at.
pub fn exemption(pod: &Pod, architectures: &[String], foreign_nodes: &[ForeignNode]) -> Option<Exemption> {
    let around = Surroundings {
        namespace: pod.metadata.namespace.as_deref().unwrap_or_default(),
        image: &Image { reference: String::new(), architectures: architectures.into(), pull_secrets: Vec::new() },
        minimums: &[],
        foreign_nodes,
        first_ticket: Ticket::first(0, DEFAULT_MAX_WAIT),
        min_patience: None,
        hold_at: HoldAt::Node,
        can_hold: false,
        longer_probes: LongerProbes::Off,
        habits: Habits::default(),
    };
    // The webhook saw it before it had a node.
    let mut unscheduled = pod.clone();
    unscheduled.spec.iter_mut().for_each(|spec| spec.node_name = None);
    inject(&unscheduled, &around).err()
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn only_a_pod_from_after_the_label_was_missed() {
        let at = |hour: u32| format!("2026-01-01T{hour:02}:00:00Z");
        let written = |hour, label: &str| json!({"time": at(hour), "fieldsV1": {"f:metadata": {"f:labels": {format!("f:{label}"): {}}}}});
        let fields = [written(5, PACING), written(9, "team")];
        let metadata = json!({"creationTimestamp": at(1), "labels": {PACING: ENABLED}, "managedFields": fields});
        let since = enabled_since(&from_value(json!({"metadata": metadata})).unwrap());
        let pod = |hour| from_value(json!({"metadata": {"creationTimestamp": at(hour)}})).unwrap();
        assert_eq!([4, 6].map(|hour| is_suspect(&pod(hour), since)), [false, true]);
        assert!(!is_suspect(&pod(6), enabled_since(&Namespace::default())));
    }
}
