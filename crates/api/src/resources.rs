//! A pod's requests and its claim on the CPU, counted as the kubelet counts them.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{Container, PodSpec, ResourceRequirements};
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use rampmeter_core::{Requests, Share, Tier};

use crate::quantity::Amount;

pub(crate) type ResourceList = BTreeMap<String, Quantity>;

/// The API server has validated every quantity, so one that can't be read counts as absent.
pub(crate) fn amount(list: Option<&ResourceList>, resource: &str) -> Option<Amount> {
    list?.get(resource)?.0.parse().ok()
}

#[derive(Clone, Copy)]
enum Side {
    Requests,
    Limits,
}

/// In thousandths, with 0 for what is not set.
fn millis(resources: Option<&ResourceRequirements>, side: Side, resource: &str) -> u64 {
    let list = resources.and_then(|resources| match side {
        Side::Requests => resources.requests.as_ref(),
        Side::Limits => resources.limits.as_ref(),
    });
    amount(list, resource).map_or(0, Amount::millis)
}

pub(crate) fn is_sidecar(init_container: &Container) -> bool {
    init_container.restart_policy.as_deref() == Some("Always")
}

/// The larger of what runs together in the end and the peak among the init containers, unless the pod states its own.
fn request(spec: &PodSpec, resource: &str) -> u64 {
    if let Some(own) = amount(spec.resources.as_ref().and_then(|own| own.requests.as_ref()), resource) {
        return own.millis();
    }
    let of = |container: &Container| millis(container.resources.as_ref(), Side::Requests, resource);
    let (mut sidecars, mut peak) = (0u64, 0);
    for container in spec.init_containers.iter().flatten() {
        let together = sidecars.saturating_add(of(container));
        peak = peak.max(together);
        if is_sidecar(container) {
            sidecars = together;
        }
    }
    spec.containers.iter().map(of).fold(sidecars, u64::saturating_add).max(peak)
}

fn overhead(spec: &PodSpec, resource: &str) -> u64 {
    amount(spec.overhead.as_ref(), resource).map_or(0, Amount::millis)
}

pub fn requests(spec: &PodSpec) -> Requests {
    let total = |resource| request(spec, resource).saturating_add(overhead(spec, resource));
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

fn tier(spec: &PodSpec) -> Tier {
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
    let (tier, overhead) = (tier(spec), overhead(spec, "cpu"));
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
