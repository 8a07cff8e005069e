//! A start that costs less than a waiter gets none. Its longer probes protect it, and a mark shows that it was admitted.

use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use rampmeter_core::{Millis, SECOND};

use crate::names::{CHEAP, NO_WAITER, TICKET};
use crate::pod::{declared_cost, waiter};

/// An owner who declares this much knows better than the profile.
const DECLARED_DEAR: Millis = SECOND;

/// Whether nothing about the pod itself calls for a waiter.
pub(crate) fn suits(pod: &Pod) -> bool {
    waiter(pod).is_none() && declared_cost(pod).ok().flatten().is_none_or(|cost| cost < DECLARED_DEAR)
}

pub(crate) fn mark(pod: &mut Pod) {
    pod.annotations_mut().insert(NO_WAITER.into(), CHEAP.into());
    // A copied ticket would tell of a gate.
    pod.annotations_mut().remove(TICKET);
}

/// For a pod that is being created from a copied spec, or is shown to the webhook again.
pub fn undo(pod: &mut Pod) {
    pod.metadata.annotations.iter_mut().for_each(|all| drop(all.remove(NO_WAITER)));
}
