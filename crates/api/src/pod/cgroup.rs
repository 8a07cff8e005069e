//! What the kubelet writes into a pod's cgroup.

use k8s_openapi::api::core::v1::{Container, PodSpec};
use rampmeter_core::Tier;
pub use rampmeter_core::{cpu_shares as shares, cpu_weight as weight};

use crate::pod::resources::{Counting, Side, is_sidecar, millis, requests, tier, total};

pub const PERIOD_MICROS: u64 = 100_000;
const LEAST_QUOTA_MICROS: u64 = 1000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PodCgroup {
    pub shares: u64,
    pub quota_micros: Option<u64>,
    pub memory_bytes: Option<u64>,
}

/// The pod's limit, which it has only if none of its containers is unlimited. As in the kubelet, a limited sidecar
/// hides an unlimited init container that follows it.
fn limit(spec: &PodSpec, resource: &str) -> Option<u64> {
    let is_limited = |container: &Container| millis(container.resources.as_ref(), Side::Limits, resource) > 0;
    let inits = spec.init_containers.iter().flatten();
    let all_limited = spec.containers.iter().all(is_limited)
        && inits.take_while(|init| !(is_sidecar(init) && is_limited(init))).all(is_limited);
    let is_declared = all_limited || millis(spec.resources.as_ref(), Side::Limits, resource) > 0;
    total(spec, Side::Limits, resource, Counting::default()).filter(|_| is_declared)
}

impl PodCgroup {
    pub fn of(spec: &PodSpec) -> Self {
        let quota = |millicores: u64| (millicores.saturating_mul(PERIOD_MICROS) / 1000).max(LEAST_QUOTA_MICROS);
        Self {
            shares: shares(if tier(spec) == Tier::BestEffort { 0 } else { requests(spec).millicores }),
            quota_micros: limit(spec, "cpu").map(quota),
            memory_bytes: limit(spec, "memory").map(|millis| millis.div_ceil(1000)),
        }
    }
}
