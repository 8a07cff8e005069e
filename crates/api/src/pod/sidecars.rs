//! Native sidecars: which of them the waiter goes ahead of, and which it can't.
//!
//! A plain init container may wait for a database, and must not hold a place meanwhile. So the waiter never goes ahead
//! of one, and a sidecar that is listed before one starts unpaced.

use k8s_openapi::api::core::v1::{Container, Pod, PodSpec};

use crate::pod::is_waiter;
use crate::pod::probes::kills_after;
use crate::pod::resources::is_sidecar;

/// What a pod's owner can do about a sidecar that is ahead of a plain init container.
pub const REMEDY: &str = "Move the sidecar behind the plain init containers, or hold the pod at scheduling.";

fn inits(spec: &PodSpec) -> &[Container] {
    spec.init_containers.as_deref().unwrap_or_default()
}

fn is_killable(init: &Container) -> bool {
    is_sidecar(init) && kills_after(init).is_some()
}

/// The sidecars that a waiter would be put ahead of, whether or not the pod has one.
pub fn paceable(spec: &PodSpec) -> impl Iterator<Item = &Container> {
    let last_plain = inits(spec).iter().rposition(|init| !is_sidecar(init) && !is_waiter(init));
    let behind = inits(spec)[last_plain.map_or(0, |index| index + 1)..].iter();
    behind.filter(|init| !is_waiter(init)).skip_while(|init| !is_killable(init))
}

/// The sidecars that start between the pod's waiter and its apps, with no plain init container to wait for.
pub(crate) fn paced(spec: &PodSpec) -> &[Container] {
    let inits = inits(spec);
    let last_plain = inits.iter().rposition(|init| !is_sidecar(init)).filter(|_| inits.iter().any(is_waiter));
    last_plain.map_or(&[], |index| &inits[index + 1..])
}

/// The names of the sidecars that start ahead of the pod's waiter, though their probes can kill them. A pod with no
/// waiter has none.
pub fn unpaced(pod: &Pod) -> Vec<&str> {
    let inits = pod.spec.as_ref().map_or(&[][..], inits);
    let ahead = &inits[..inits.iter().position(is_waiter).unwrap_or(0)];
    ahead.iter().filter(|init| is_killable(init)).map(|init| init.name.as_str()).collect()
}
