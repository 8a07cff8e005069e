//! `doNotDisrupt`: keeps Karpenter from consolidating a node while its pods are held or starting.
//!
//! The annotation holds a duration and never `true`, so it runs out by itself if no controller takes it off.

use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use rampmeter_core::boost::time_to_start;
use rampmeter_core::{DEFAULT_MAX_WAIT, MINUTE, Millis, PodId, Policy, Terms};
use serde_json::{Value, json};

use crate::names::SHIELD;
use crate::pod::{annotation, has_room_for_annotations, is_paced, patience, ticket};

const DO_NOT_DISRUPT: &str = "karpenter.sh/do-not-disrupt";
/// How far a moving queue and a rate can lengthen a `maxWait` that no policy states.
const LONGEST_IN_A_QUEUE: Millis = 120 * MINUTE;
const LONGEST_UNDER_A_RATE: Millis = 24 * 60 * MINUTE;

/// A value that the pod's owner has set is not ours.
pub fn is_up(pod: &Pod) -> bool {
    annotation(pod, SHIELD).is_some_and(|ours| annotation(pod, DO_NOT_DISRUPT) == Some(ours))
}

/// Whether the pod's owner has asked that it not be disrupted.
pub fn is_owners(pod: &Pod) -> bool {
    annotation(pod, DO_NOT_DISRUPT).is_some_and(|value| value != "false") && !is_up(pod)
}

/// The most that the `maxWait` of a first ticket can grow to. The controller has no right to lengthen a shield later.
fn longest_max_wait(first: Millis, terms: &Terms) -> Millis {
    let any = |has: fn(&Policy) -> bool| terms.policies().iter().any(|policy| has(policy));
    if any(|policy| policy.max_wait.is_some()) {
        first
    } else if any(|policy| policy.per_node.rate.or(policy.cluster.rate).is_some()) {
        LONGEST_UNDER_A_RATE
    } else {
        first.max(LONGEST_IN_A_QUEUE)
    }
}

/// For a new pod that has its first ticket, or is too cheap to be held.
pub fn raise(pod: &mut Pod, terms: &Terms) {
    let (Some(spec), true, None) = (&pod.spec, is_paced(pod), annotation(pod, DO_NOT_DISRUPT)) else { return };
    // Up to half of `maxWait` is added to it at random.
    let longest_hold = ticket(pod)
        .map_or(0, |own| longest_max_wait(own.max_wait_ms.unwrap_or(DEFAULT_MAX_WAIT), terms).saturating_mul(3) / 2);
    let lasts = longest_hold + time_to_start(patience::of_pod(pod, spec, None));
    let notes = [DO_NOT_DISRUPT, SHIELD].map(|key| (key.to_owned(), format!("{}m", lasts.div_ceil(MINUTE))));
    if has_room_for_annotations(pod, &notes) {
        pod.annotations_mut().extend(notes);
    }
}

/// For a pod that is being created from a copied spec, or is shown to the webhook again.
pub fn undo(pod: &mut Pod) {
    let is_up = is_up(pod);
    if let Some(annotations) = &mut pod.metadata.annotations {
        annotations.retain(|key, _| key != SHIELD && !(is_up && key == DO_NOT_DISRUPT));
    }
}

/// A merge patch for this pod, and for no successor of the same name.
pub fn removal_patch(pod: &PodId) -> Value {
    json!({"metadata": {"uid": &*pod.uid, "annotations": {DO_NOT_DISRUPT: null, SHIELD: null}}})
}
