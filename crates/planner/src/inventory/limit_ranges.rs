//! The pods that the API server refuses for their namespace's LimitRanges.

use k8s_openapi::api::core::v1::{LimitRangeItem, PodSpec};
use rampmeter_api::pod::resources::{Counting, ResourceList, Side, amount, total};

/// `figures` gives a resource's request and limit, in thousandths.
fn breach(item: &LimitRangeItem, figures: impl Fn(&str) -> [Option<u64>; 2]) -> Option<String> {
    let first = |rule: &str, bounds: &Option<ResourceList>, is_broken: &dyn Fn([Option<u64>; 2], u64) -> bool| {
        let breaks =
            |name: &&String| amount(bounds.as_ref(), name).is_some_and(|own| is_broken(figures(name), own.millis()));
        bounds.iter().flat_map(ResourceList::keys).find(breaks).map(|name| format!("its {rule} for {name}"))
    };
    let is_over_ratio = |[request, limit]: [Option<u64>; 2], ratio: u64| {
        request
            .zip(limit)
            .is_none_or(|(request, limit)| u128::from(limit) * 1000 > u128::from(request) * u128::from(ratio))
    };
    first("max", &item.max, &|[request, limit], max| limit.is_none() || request.max(limit) > Some(max))
        .or_else(|| first("min", &item.min, &|[request, _], min| request < Some(min)))
        .or_else(|| first("maxLimitRequestRatio", &item.max_limit_request_ratio, &is_over_ratio))
        .or_else(|| first("default limit", &item.default, &|[request, limit], _| limit.is_some() && request > limit))
}

/// The rule that the pod breaks, once it has its defaults.
pub(super) fn refusal(spec: &PodSpec, items: &[LimitRangeItem]) -> Option<String> {
    let containers = || spec.containers.iter().chain(spec.init_containers.iter().flatten());
    let of_pod = |name: &str| {
        [Side::Requests, Side::Limits]
            .map(|side| total(spec, side, name, Counting { without_overhead: true, status: None }))
    };
    items.iter().find_map(|item| match item.type_.as_str() {
        "Container" => containers().filter_map(|own| own.resources.as_ref()).find_map(|own| {
            breach(item, |name| [&own.requests, &own.limits].map(|list| Some(amount(list.as_ref(), name)?.millis())))
        }),
        "Pod" => breach(item, of_pod),
        _ => None,
    })
}
