//! How many of a workload's pods its namespace's ResourceQuotas admit.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{PodSpec, ResourceQuotaSpec};
use rampmeter_api::pod::resources::{Counting, Side, amount, tier, total};
use rampmeter_core::Tier;

/// What has been admitted under each quota of the input.
pub(crate) struct Quotas<'a> {
    all: &'a BTreeMap<(String, String), ResourceQuotaSpec>,
    /// In thousandths, by the quota's key and the resource.
    used: BTreeMap<(&'a (String, String), &'a str), u64>,
}

fn covers(quota: &ResourceQuotaSpec, pod: &PodSpec) -> bool {
    let class = pod.priority_class_name.as_ref().filter(|name| !name.is_empty());
    let is_in = |scope: &str| match scope {
        "BestEffort" => tier(pod) == Tier::BestEffort,
        "NotBestEffort" => tier(pod) != Tier::BestEffort,
        "Terminating" => pod.active_deadline_seconds.is_some(),
        "NotTerminating" => pod.active_deadline_seconds.is_none(),
        "PriorityClass" => class.is_some(),
        _ => false,
    };
    let mut selected = quota.scope_selector.iter().flat_map(|own| own.match_expressions.iter().flatten());
    quota.scopes.iter().flatten().all(|scope| is_in(scope))
        && selected.all(|own| {
            match (own.operator.as_str(), own.values.iter().flatten().any(|name| Some(name) == class)) {
                ("In", is_listed) => is_listed,
                ("NotIn", is_listed) => !is_listed,
                (operator, _) => is_in(&own.scope_name) == (operator == "Exists"),
            }
        })
}

/// In thousandths. `None` where the pod is refused, as a quota on CPU or memory does one with a container that doesn't
/// state its own.
fn usage(pod: &PodSpec, name: &str) -> Option<u64> {
    let (side, resource) = match name.split_once('.') {
        _ if matches!(name, "pods" | "count/pods") => return Some(1000),
        Some(("limits", resource)) => (Side::Limits, resource),
        Some(("requests", resource)) => (Side::Requests, resource),
        _ => (Side::Requests, name),
    };
    let mut containers = pod.containers.iter().chain(pod.init_containers.iter().flatten());
    let is_stated = containers.all(|own| {
        let list = own
            .resources
            .as_ref()
            .and_then(|own| if side == Side::Limits { own.limits.as_ref() } else { own.requests.as_ref() });
        amount(list, resource).is_some()
    });
    let is_admitted = is_stated || pod.resources.is_some() || !matches!(resource, "cpu" | "memory");
    is_admitted.then(|| total(pod, side, resource, Counting::default()).unwrap_or(0))
}

impl<'a> Quotas<'a> {
    pub fn new(all: &'a BTreeMap<(String, String), ResourceQuotaSpec>) -> Self {
        Self { all, used: BTreeMap::new() }
    }

    /// Returns how many of `wanted` are admitted, and the name of the quota that keeps any others out.
    pub fn admit(&mut self, namespace: &str, pod: &PodSpec, wanted: u32) -> (u32, Option<&'a str>) {
        let quotas =
            self.all.range((namespace.to_owned(), String::new())..).take_while(|((own, _), _)| own == namespace);
        let (mut admitted, mut cause, mut claims) = (wanted, None, Vec::new());
        for (key, quota) in quotas.filter(|(_, quota)| covers(quota, pod)) {
            for name in quota.hard.iter().flat_map(BTreeMap::keys) {
                let (slot, each) = ((key, name.as_str()), usage(pod, name));
                let hard = amount(quota.hard.as_ref(), name).map_or(u64::MAX, |hard| hard.millis());
                let left = hard.saturating_sub(self.used.get(&slot).copied().unwrap_or(0));
                let room = each.map_or(0, |each| left.checked_div(each).unwrap_or(u64::MAX));
                if room < u64::from(admitted) {
                    (admitted, cause) = (room as u32, Some(key.1.as_str()));
                }
                claims.push((slot, each.unwrap_or(0)));
            }
        }
        for (slot, each) in claims {
            let used = self.used.entry(slot).or_default();
            *used = used.saturating_add(each.saturating_mul(admitted.into()));
        }
        (admitted, cause)
    }
}
