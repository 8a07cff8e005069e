//! What the API server adds to a pod: defaults, its LimitRange's, its RuntimeClass's overhead and its priority.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{LimitRangeItem, PodSpec, ResourceRequirements};
use k8s_openapi::api::node::v1::{Overhead, Scheduling};
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use rampmeter_api::pod::resources::{Counting, ResourceList, Side, total};

const BUILT_IN_PRIORITIES: [(&str, i32); 2] =
    [("system-cluster-critical", 2_000_000_000), ("system-node-critical", 2_000_001_000)];

#[derive(Debug, Default)]
pub(super) struct Admission {
    /// By namespace.
    pub limit_ranges: BTreeMap<String, Vec<LimitRangeItem>>,
    pub runtime_classes: BTreeMap<String, (Overhead, Scheduling)>,
    pub priorities: BTreeMap<String, i32>,
    pub default_priority: Option<i32>,
}

fn fill(list: &mut Option<ResourceList>, defaults: &[&Option<ResourceList>]) {
    for (resource, quantity) in defaults.iter().copied().flatten().flatten() {
        list.get_or_insert_default().entry(resource.clone()).or_insert_with(|| quantity.clone());
    }
}

/// A pod with limits of its own requests what its containers do, or else those limits.
fn default_pod_requests(spec: &mut PodSpec) {
    let Some(mut own) = spec.resources.take() else { return };
    if own.limits.as_ref().is_some_and(|limits| !limits.is_empty()) {
        let of_containers = |resource: &str| {
            let millis = total(spec, Side::Requests, resource, Counting { without_overhead: true, status: None })?;
            Some((resource.to_owned(), Quantity(format!("{millis}m"))))
        };
        fill(
            &mut own.requests,
            &[&Some(["cpu", "memory"].into_iter().filter_map(of_containers).collect()), &own.limits],
        );
    }
    spec.resources = Some(own);
}

/// The requests and limits that the API server gives a new pod, under these items of its namespace's LimitRanges.
pub fn fill_in_resources<'a>(spec: &mut PodSpec, items: impl Iterator<Item = &'a LimitRangeItem>) {
    let items: Vec<_> = items.filter(|item| item.type_ == "Container").collect();
    for container in spec.containers.iter_mut().chain(spec.init_containers.iter_mut().flatten()) {
        let ResourceRequirements { requests, limits, .. } = container.resources.get_or_insert_default();
        fill(requests, &[limits]);
        for item in &items {
            fill(limits, &[&item.default, &item.max]);
            fill(requests, &[&item.default_request, &item.default, &item.max, &item.min]);
        }
    }
    default_pod_requests(spec);
}

impl Admission {
    /// Returns the RuntimeClass that the pod names, if its overhead is unknown.
    pub fn admit(&self, namespace: &str, spec: &mut PodSpec, is_stored: bool) -> Option<String> {
        // A stored pod may be older than the LimitRange.
        fill_in_resources(spec, self.limit_ranges.get(namespace).into_iter().flatten().filter(|_| !is_stored));

        let built_in =
            |name: &str| BUILT_IN_PRIORITIES.iter().find(|(known, _)| *known == name).map(|&(_, value)| value);
        spec.priority = spec.priority.or_else(|| match spec.priority_class_name.as_deref() {
            None | Some("") => self.default_priority,
            Some(name) => self.priorities.get(name).copied().or_else(|| built_in(name)),
        });

        let name = spec.runtime_class_name.as_ref().filter(|_| !is_stored)?;
        let Some((overhead, scheduling)) = self.runtime_classes.get(name) else {
            return spec.overhead.is_none().then(|| name.clone());
        };
        fill(&mut spec.overhead, &[&overhead.pod_fixed]);
        spec.node_selector.get_or_insert_default().extend(scheduling.node_selector.clone().unwrap_or_default());
        spec.tolerations.get_or_insert_default().extend(scheduling.tolerations.clone().unwrap_or_default());
        None
    }
}
