//! A boost as it is written on a pod: raised CPU limits, and annotations that tell how to undo them.

mod lend;
mod limit_ranges;
mod withheld;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::{Container, ContainerStatus, Pod};
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use kube::ResourceExt;
use rampmeter_core::{self as core, Millis, PodId, Tail};
use serde_json::{Value, json};

pub use self::lend::{Surroundings, lend, limits_cpu};
pub use self::limit_ranges::LimitRanges;
pub use self::withheld::Withheld;
use crate::names::{BOOST_PREFIX, BOOST_WITHHELD};
use crate::pod::resources::{Side, is_sidecar, millis};
use crate::pod::status::{between, ended_at, terminated, waiter_status};
use crate::pod::{annotation, warmup};

/// The VPA's admission controller leaves this on a pod whose resources it has set.
const VPA_UPDATES: &str = "vpaUpdates";

/// The boost of one container. Its annotation stays after the limit is given back, so that `why` can explain what
/// happened.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Loan {
    pub container: String,
    pub own_millicores: u64,
    pub raised_millicores: u64,
    is_sidecar: bool,
    /// The container still has the raised limit. If somebody else has changed the limit, we leave it alone.
    pub is_open: bool,
    /// A restart is not paced, so it gets no boost.
    pub has_ended_once: bool,
}

fn cpu(container: &Container, side: Side) -> u64 {
    millis(container.resources.as_ref(), side, "cpu")
}

fn key(container: &str) -> String {
    format!("{BOOST_PREFIX}{container}")
}

fn containers(pod: &Pod) -> impl Iterator<Item = &Container> {
    pod.spec.iter().flat_map(|spec| spec.containers.iter().chain(spec.init_containers.iter().flatten()))
}

fn set_limit(pod: &mut Pod, name: &str, millicores: u64) {
    let all = pod
        .spec
        .iter_mut()
        .flat_map(|spec| spec.containers.iter_mut().chain(spec.init_containers.iter_mut().flatten()));
    for limits in all.filter(|own| own.name == name).filter_map(|own| own.resources.as_mut()?.limits.as_mut()) {
        limits.insert("cpu".into(), Quantity(format!("{millicores}m")));
    }
}

fn status<'a>(pod: &'a Pod, name: &str) -> Option<&'a ContainerStatus> {
    let lists = pod.status.iter().flat_map(|status| [&status.container_statuses, &status.init_container_statuses]);
    lists.flatten().flatten().find(|status| status.name == name)
}

/// The container's own limit and its raised one, from the annotation. An annotation whose return would raise the limit
/// is not ours, and is ignored.
fn recorded(pod: &Pod, container: &Container) -> Option<(u64, u64)> {
    let (own, raised) = annotation(pod, &key(&container.name))?.strip_suffix('m')?.split_once("m to ")?;
    Some((own.parse().ok()?, raised.parse().ok()?)).filter(|&(own, raised)| 0 < own && own < raised)
}

pub fn loans(pod: &Pod) -> Vec<Loan> {
    let loan = |container: &Container| {
        let (own, raised) = recorded(pod, container)?;
        // No limit may be below its request, which a VPA may have raised since.
        let own = own.max(cpu(container, Side::Requests));
        let has_ended = |status: &ContainerStatus| status.restart_count > 0 || terminated(status).is_some();
        Some(Loan {
            container: container.name.clone(),
            own_millicores: own,
            raised_millicores: raised,
            is_sidecar: is_sidecar(container),
            is_open: cpu(container, Side::Limits) == raised && own < raised,
            has_ended_once: status(pod, &container.name).is_some_and(has_ended),
        })
    };
    let has_any = pod.annotations().keys().any(|key| key.starts_with(BOOST_PREFIX));
    if has_any { containers(pod).filter_map(loan).collect() } else { Vec::new() }
}

/// The loans that still have to be given back. A pod that has ended uses no CPU, and can't be resized.
pub fn open_loans(pod: &Pod) -> Vec<Loan> {
    let is_live = !crate::pod::is_finished(pod) && pod.metadata.deletion_timestamp.is_none();
    loans(pod).into_iter().filter(|loan| loan.is_open && is_live).collect()
}

/// Why it got no boost, or a smaller one than its policy asks for.
pub fn withheld(pod: &Pod) -> Option<Withheld> {
    Withheld::named(annotation(pod, BOOST_WITHHELD)?)
}

/// Takes our boost off a pod that is being created. Its spec may be a copy of a boosted pod's, or another webhook may
/// have changed it since we first saw it.
pub fn undo(pod: &mut Pod) {
    let own_limit = |container: &Container| {
        let ((own, raised), limit) = (recorded(pod, container)?, cpu(container, Side::Limits));
        // The VPA keeps the ratio of limit to request that it found, and it found our raised limit.
        let is_scaled = limit == raised || (limit > 0 && annotation(pod, VPA_UPDATES).is_some());
        let own = is_scaled.then(|| (limit.saturating_mul(own) / raised).max(cpu(container, Side::Requests)).max(1))?;
        Some((container.name.clone(), own))
    };
    for (name, limit) in containers(pod).filter_map(own_limit).collect::<Vec<_>>() {
        set_limit(pod, &name, limit);
    }
    if let Some(annotations) = &mut pod.metadata.annotations {
        annotations.retain(|key, _| !key.starts_with(BOOST_PREFIX) && key != BOOST_WITHHELD);
    }
}

/// See [`core::boost::time_left`]. `facts` are those of `pod`, and `tail` is its workload's.
pub fn time_left(pod: &Pod, facts: &core::Pod, tail: Option<Tail>, now: Timestamp) -> Option<Millis> {
    let times = [pod.metadata.creation_timestamp.as_ref(), pod.status.as_ref().and_then(|own| own.start_time.as_ref())];
    let free_since = times.into_iter().flatten().map(|time| time.0).chain(waiter_status(pod).and_then(ended_at)).max();
    let after_ready = core::boost::after_ready(warmup::declared(pod).ok().flatten(), tail);
    core::boost::time_left(facts, free_since.map_or(0, |since| between(since, now)), after_ready)
}

/// A strategic merge patch for the `resize` subresource of this pod, and of no successor of the same name.
pub fn return_patch(pod: &PodId, loans: &[Loan]) -> Value {
    let mut patch = json!({"metadata": {"uid": &*pod.uid}, "spec": {}});
    for (field, is_sidecar) in [("containers", false), ("initContainers", true)] {
        let item = |loan: &Loan| json!({"name": loan.container, "resources": {"limits": {"cpu": format!("{}m", loan.own_millicores)}}});
        let items: Vec<_> = loans.iter().filter(|loan| loan.is_sidecar == is_sidecar).map(item).collect();
        if !items.is_empty() {
            patch["spec"][field] = items.into();
        }
    }
    patch
}
