//! Which pods the kubelet removes first: under memory pressure, and to admit a critical pod.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{Pod, PodSpec};
use rampmeter_api::pod::annotation;
use rampmeter_api::pod::resources::{Counting, Side, tier, total, totals};
use rampmeter_core::Tier;

use crate::{Machine, Resident};

const CRITICAL_PRIORITY: i32 = 2_000_000_000;

pub fn priority(pod: &Pod) -> i32 {
    pod.spec.as_ref().and_then(|spec| spec.priority).unwrap_or(0)
}

pub fn is_critical(pod: &Pod) -> bool {
    let is_static = annotation(pod, "kubernetes.io/config.source").is_some_and(|source| source != "api");
    is_static || annotation(pod, "kubernetes.io/config.mirror").is_some() || priority(pod) >= CRITICAL_PRIORITY
}

/// In thousandths. Here, unlike anywhere else, overhead is added only to a request that is not zero.
fn request(pod: &Pod, resource: &str) -> u64 {
    let of = |spec: &PodSpec, without_overhead| {
        total(spec, Side::Requests, resource, Counting { without_overhead, status: None }).unwrap_or(0)
    };
    match &pod.spec {
        _ if resource == "pods" => 1000,
        Some(spec) if of(spec, true) > 0 => of(spec, false),
        _ => 0,
    }
}

pub fn memory_request(pod: &Pod) -> u64 {
    request(pod, "memory").div_ceil(1000)
}

/// The first to go comes first. QoS plays no part, and critical pods, which come last, are never evicted.
pub fn sort_for_eviction(residents: &mut [Resident]) {
    residents.sort_by_cached_key(|resident| {
        let excess = resident.usage.map(|usage| i128::from(usage) - i128::from(memory_request(resident.pod)));
        let is_within_request = excess.is_some_and(|excess| excess <= 0);
        (is_critical(resident.pod), excess.is_some(), is_within_request, priority(resident.pod), Reverse(excess))
    });
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum NoPreemption {
    #[error(
        "it is not critical, so the kubelet removes no pod for it. Only static pods and the system priority classes are"
    )]
    NotCritical,
    #[error("the kubelet would refuse it: the pods that it may remove free too little {0}")]
    TooLarge(String),
}

/// What is still lacking of each resource, in thousandths. Never zero.
#[derive(Clone)]
struct Need(BTreeMap<String, u64>);

impl Need {
    fn after<'a>(&self, removed: impl IntoIterator<Item = &'a &'a Pod>) -> Self {
        let mut need = self.0.clone();
        for pod in removed {
            need.iter_mut().for_each(|(resource, lack)| *lack = lack.saturating_sub(request(pod, resource)));
        }
        need.retain(|_, lack| *lack > 0);
        Self(need)
    }

    fn distance(&self, pod: &Pod) -> f64 {
        let left =
            |(resource, &lack): (&String, &u64)| lack.saturating_sub(request(pod, resource)) as f64 / lack as f64;
        self.0.iter().map(left).map(|part| part * part).sum()
    }

    fn victims(mut self, mut pods: Vec<&Pod>) -> Vec<&Pod> {
        let mut victims = Vec::new();
        while !self.0.is_empty() {
            let rank = |index: usize| {
                let pod = pods[index];
                (self.distance(pod), request(pod, "memory"), request(pod, "cpu"), Reverse(index))
            };
            let best = (0..pods.len()).map(rank).reduce(|best, other| if other < best { other } else { best });
            let Some((.., Reverse(index))) = best else { break };
            victims.push(pods.swap_remove(index));
            self = self.after(victims.last());
        }
        victims
    }
}

/// In the order in which they are killed. `others` are the node's pods.
pub fn preemption<'a>(pod: &Pod, machine: &Machine, others: &[&'a Pod]) -> Result<Vec<&'a Pod>, NoPreemption> {
    if !is_critical(pod) {
        return Err(NoPreemption::NotCritical);
    }
    let requests = |pod: &Pod| {
        let counting = Counting { without_overhead: false, status: pod.status.as_ref() };
        let mut requests = pod.spec.as_ref().map(|spec| totals(spec, Side::Requests, counting)).unwrap_or_default();
        requests.insert("pods".into(), 1000);
        requests
    };
    let all: Vec<_> = others.iter().copied().chain([pod]).map(requests).collect();
    let room = [
        ("cpu", machine.allocatable.millicores),
        ("memory", machine.allocatable.bytes.saturating_mul(1000)),
        ("pods", u64::from(machine.most_pods) * 1000),
    ];
    let wanted = room.into_iter().filter(|(resource, _)| requests(pod).get(*resource).is_some_and(|&own| own > 0));
    let lack = |(resource, room): (&str, u64)| {
        let used =
            all.iter().filter_map(|requests| requests.get(resource)).fold(0, |sum: u64, &own| sum.saturating_add(own));
        (resource.to_owned(), used.saturating_sub(room))
    };
    let need = Need(wanted.map(lack).collect()).after([]);

    let may_go = |other: &&Pod| !is_critical(other) || priority(other) < priority(pod);
    let [best_effort, burstable, guaranteed] = [Tier::BestEffort, Tier::Burstable, Tier::Guaranteed].map(|class| {
        let is_in_class = |other: &&Pod| other.spec.as_ref().map(tier) == Some(class);
        others.iter().copied().filter(may_go).filter(is_in_class).collect::<Vec<_>>()
    });
    if let Some((resource, _)) = need.after(best_effort.iter().chain(&burstable).chain(&guaranteed)).0.pop_first() {
        return Err(NoPreemption::TooLarge(resource));
    }
    let guaranteed = need.after(best_effort.iter().chain(&burstable)).victims(guaranteed);
    let burstable = need.after(best_effort.iter().chain(&guaranteed)).victims(burstable);
    let best_effort = need.after(burstable.iter().chain(&guaranteed)).victims(best_effort);
    Ok([best_effort, burstable, guaranteed].concat())
}
