//! A pod's requests, limits and claim on the CPU, counted as the kubelet counts them.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{Container, PodSpec, PodStatus, ResourceRequirements};
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use rampmeter_core::{Requests, Share, Tier};

use crate::quantity::Amount;

pub type ResourceList = BTreeMap<String, Quantity>;

/// The API server has validated every quantity, so one that can't be read counts as absent.
pub fn amount(list: Option<&ResourceList>, resource: &str) -> Option<Amount> {
    list?.get(resource)?.0.parse().ok()
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    Requests,
    Limits,
}

impl Side {
    fn of(self, resources: Option<&ResourceRequirements>) -> Option<&ResourceList> {
        match self {
            Self::Requests => resources?.requests.as_ref(),
            Self::Limits => resources?.limits.as_ref(),
        }
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Counting<'a> {
    pub without_overhead: bool,
    /// With it, a container that is being resized counts at the larger of its sizes.
    pub status: Option<&'a PodStatus>,
}

/// In thousandths, with 0 for what is not set.
pub(crate) fn millis(resources: Option<&ResourceRequirements>, side: Side, resource: &str) -> u64 {
    amount(side.of(resources), resource).map_or(0, Amount::millis)
}

pub fn is_sidecar(init_container: &Container) -> bool {
    init_container.restart_policy.as_deref() == Some("Always")
}

fn of_container(container: &Container, side: Side, resource: &str, status: Option<&PodStatus>) -> Option<u64> {
    let wanted = amount(side.of(container.resources.as_ref()), resource);
    let statuses = status.into_iter().flat_map(|pod| [&pod.container_statuses, &pod.init_container_statuses]);
    let Some(own) = statuses.flatten().flatten().find(|own| own.name == container.name && own.resources.is_some())
    else {
        return wanted.map(Amount::millis);
    };
    let mut conditions = status.into_iter().flat_map(|pod| pod.conditions.iter().flatten());
    let is_refused =
        conditions.any(|own| own.type_ == "PodResizePending" && own.reason.as_deref() == Some("Infeasible"));
    let allocated = amount(own.allocated_resources.as_ref().filter(|_| side == Side::Requests), resource);
    let running = amount(side.of(own.resources.as_ref()), resource);
    wanted.filter(|_| !is_refused).max(running).max(allocated).map(Amount::millis)
}

fn sum(one: Option<u64>, other: Option<u64>) -> Option<u64> {
    one.into_iter().chain(other).reduce(u64::saturating_add)
}

/// The pod's total, in thousandths. `None` if nothing in the pod names the resource. It is the larger of two figures:
/// the sum of the containers that run together in the end, and the peak among the init containers. A pod-level figure
/// replaces both. Overhead is added, but does not create a limit where there is none.
pub fn total(spec: &PodSpec, side: Side, resource: &str, counting: Counting) -> Option<u64> {
    let (mut sidecars, mut peak) = (None, None);
    for container in spec.init_containers.iter().flatten() {
        let together =
            sum(sidecars, of_container(container, side, resource, counting.status.filter(|_| is_sidecar(container))));
        peak = peak.max(together);
        if is_sidecar(container) {
            sidecars = together;
        }
    }
    let steady =
        spec.containers.iter().map(|app| of_container(app, side, resource, counting.status)).fold(sidecars, sum);
    let may_be_own = matches!(resource, "cpu" | "memory") || resource.starts_with("hugepages-");
    let own = amount(side.of(spec.resources.as_ref()).filter(|_| may_be_own), resource).map(Amount::millis);
    let total = own.or(steady.max(peak));
    let takes_overhead = !counting.without_overhead && (side == Side::Requests || total > Some(0));
    sum(total, amount(spec.overhead.as_ref().filter(|_| takes_overhead), resource).map(Amount::millis))
}

/// The [`total`] of every resource.
pub fn totals(spec: &PodSpec, side: Side, counting: Counting) -> BTreeMap<String, u64> {
    let containers = spec.containers.iter().chain(spec.init_containers.iter().flatten());
    let lists =
        containers.map(|container| &container.resources).chain([&spec.resources]).map(|own| side.of(own.as_ref()));
    let names = lists.chain([spec.overhead.as_ref()]).flatten().flat_map(BTreeMap::keys);
    names.filter_map(|name| Some((name.clone(), total(spec, side, name, counting)?))).collect()
}

pub fn requests(spec: &PodSpec) -> Requests {
    let total = |resource| total(spec, Side::Requests, resource, Counting::default()).unwrap_or(0);
    Requests { millicores: total("cpu"), bytes: total("memory").div_ceil(1000) }
}

/// The most that the apps and sidecars can use. Finished init containers don't matter: their limits are their own.
fn cpu_limit(spec: &PodSpec) -> Option<u64> {
    let sidecars = spec.init_containers.iter().flatten().filter(|container| is_sidecar(container));
    let limited = |limit: u64| (limit > 0).then_some(limit);
    let mut limits = spec
        .containers
        .iter()
        .chain(sidecars)
        .map(|container| limited(millis(container.resources.as_ref(), Side::Limits, "cpu")));
    let containers = limits.try_fold(0u64, |sum, limit| Some(sum.saturating_add(limit?)));
    containers.into_iter().chain(limited(millis(spec.resources.as_ref(), Side::Limits, "cpu"))).min()
}

pub fn tier(spec: &PodSpec) -> Tier {
    let pairs = |resources: Option<&ResourceRequirements>| {
        ["cpu", "memory"].map(|name| (millis(resources, Side::Requests, name), millis(resources, Side::Limits, name)))
    };
    let own = pairs(spec.resources.as_ref());
    let containers = spec.containers.iter().chain(spec.init_containers.iter().flatten());
    let all: Vec<_> =
        if own == [(0, 0); 2] { containers.flat_map(|c| pairs(c.resources.as_ref())).collect() } else { own.into() };
    if all.iter().all(|&pair| pair == (0, 0)) {
        Tier::BestEffort
    } else if all.iter().all(|&(request, limit)| request == limit && limit > 0) {
        Tier::Guaranteed
    } else {
        Tier::Burstable
    }
}

/// Overhead is added to the request, and to the limit where there is one. It plays no part in the tier, and a
/// BestEffort pod gets the least weight whatever its overhead.
pub fn cpu_share(spec: &PodSpec) -> Share {
    let (tier, overhead) = (tier(spec), amount(spec.overhead.as_ref(), "cpu").map_or(0, Amount::millis));
    Share {
        tier,
        request_millicores: if tier == Tier::BestEffort { 0 } else { requests(spec).millicores },
        limit_millicores: cpu_limit(spec).map(|limit| limit.saturating_add(overhead)),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn share(spec: Value) -> (Tier, u64, Option<u64>) {
        let share = cpu_share(&serde_json::from_value(spec).unwrap());
        (share.tier, share.request_millicores, share.limit_millicores)
    }

    fn container(request: &str, limit: &str) -> Value {
        json!({"name": "c", "resources": {"requests": {"cpu": request}, "limits": {"cpu": limit}}})
    }

    #[test]
    fn overhead_is_added_to_the_request_and_to_a_limit_that_exists() {
        let with = |container| json!({"containers": [container], "overhead": {"cpu": "250m"}});
        assert_eq!(share(with(container("100m", "200m"))), (Tier::Burstable, 350, Some(450)));
        assert_eq!(share(with(container("100m", "0"))), (Tier::Burstable, 350, None));
        assert_eq!(share(with(json!({"name": "c"}))), (Tier::BestEffort, 0, None));
    }

    #[test]
    fn an_init_container_counts_with_the_sidecars_before_it() {
        let mut sidecar = container("100m", "100m");
        sidecar["restartPolicy"] = json!("Always");
        let with = |init: Value| json!({"containers": [container("50m", "300m")], "initContainers": init});
        assert_eq!(share(with(json!([sidecar, container("1", "0")]))), (Tier::Burstable, 1100, Some(400)));
        assert_eq!(share(with(json!([container("1", "0"), sidecar]))).1, 1000);
    }

    #[test]
    fn pod_level_resources_replace_the_containers() {
        let own = json!({"cpu": "2", "memory": "1Gi"});
        let spec = json!({"containers": [container("1", "0")], "resources": {"requests": own, "limits": own}});
        assert_eq!(share(spec), (Tier::Guaranteed, 2000, Some(2000)));
    }
}
