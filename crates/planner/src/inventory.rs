//! What the input holds: workloads, nodes, the pods on them, and the rules that apply.

mod admission;
pub(crate) mod autoscaler;
mod history;
mod key;
mod limit_ranges;
mod machine;
mod makers;
mod owners;
mod reader;
mod replica;
pub(crate) mod scalers;
mod spelling;
pub(crate) mod starts;
mod volumes;
mod workload;

use std::collections::BTreeMap;
use std::sync::Arc;

use k8s_openapi::api::core::v1::{Pod, ResourceQuotaSpec};
use rampmeter_api::admission::boost::{LimitRanges, Surroundings, Withheld, limits_cpu};
use rampmeter_api::admission::inject::SYSTEM_NAMESPACES;
use rampmeter_api::cluster::node::ForeignNode;
use rampmeter_core::{Labels, Learned, LongerProbes, Millis, Policy};

use crate::Problem;
pub use admission::fill_in_resources;
use autoscaler::Autoscaler;
pub use machine::Machine;
pub use reader::{KINDS, Reader};
pub use scalers::SLEEP_SECRET_PREFIX;
use starts::Starts;
use volumes::Volumes;
pub use workload::{Kind, Workload};

#[derive(Debug, Default)]
pub struct Inventory {
    /// The one namespace that is told of, if others have been read beside it.
    pub scope: Option<String>,
    /// rampmeter's own namespace.
    pub home: String,
    pub workloads: Vec<Workload>,
    pub machines: Vec<Machine>,
    pub(crate) foreign_nodes: Vec<ForeignNode>,
    pub(crate) volumes: Volumes,
    pub starts: Starts,
    /// Pods that have a node and have not ended.
    pub(crate) bound: Vec<Pod>,
    /// The memory that pods use, by namespace and name.
    pub(crate) usage: BTreeMap<(String, String), u64>,
    pub(crate) namespaces: BTreeMap<String, Labels>,
    pub(crate) policies: Vec<Arc<Policy>>,
    /// As rampmeter's own Deployment has it, if that is in the input.
    pub(crate) longer_probes: LongerProbes,
    /// By namespace.
    limit_ranges: BTreeMap<String, LimitRanges>,
    /// By namespace and name.
    pub(crate) quotas: BTreeMap<(String, String), ResourceQuotaSpec>,
    /// By owner.
    pub(crate) profiles: BTreeMap<u64, Learned>,
    /// By namespace and name.
    pub(crate) autoscalers: BTreeMap<(String, String), Autoscaler>,
    /// Objects that look as if they make pods, and whose pods are not in the input.
    pub not_planned: Vec<String>,
    /// Fields that would change the plan if they were spelt and placed rightly.
    pub misspelt: Vec<String>,
    /// How long each workload's image takes to pull, on a node that has yet to run it.
    pub pull: Millis,
    /// What the user may not list in the cluster.
    pub unread: Vec<String>,
    /// What was passed over or assumed.
    pub notes: Vec<String>,
    pub problems: Vec<Problem>,
}

/// A pod on a node, or `copies` of one.
#[derive(Clone, Copy, Debug)]
pub struct Resident<'a> {
    pub pod: &'a Pod,
    pub copies: u32,
    pub usage: Option<u64>,
}

impl Inventory {
    pub fn shows(&self, namespace: &str) -> bool {
        self.scope.as_deref().is_none_or(|scope| scope == namespace)
    }

    /// Kubernetes' own or rampmeter's, unless it was asked for.
    pub(crate) fn is_system(&self, namespace: &str) -> bool {
        (SYSTEM_NAMESPACES.contains(&namespace) || namespace == self.home) && self.scope.as_deref() != Some(namespace)
    }

    /// By node. An input with no pod on any node is taken for one nameless node that holds every replica.
    pub fn residents(&self) -> BTreeMap<Option<&str>, Vec<Resident<'_>>> {
        let mut nodes = BTreeMap::<_, Vec<_>>::new();
        let replicas =
            self.workloads.iter().filter(|workload| self.bound.is_empty() && !workload.kind.runs_to_its_end());
        let replicas = replicas.map(|own| (&own.pod, if own.kind == Kind::DaemonSet { 1 } else { own.replicas }));
        for (pod, copies) in self.bound.iter().map(|pod| (pod, 1)).chain(replicas).filter(|&(_, copies)| copies > 0) {
            let node = pod.spec.as_ref().and_then(|spec| spec.node_name.as_deref()).filter(|_| !self.bound.is_empty());
            let usage = self.usage.get(&key::key(&pod.metadata)).copied();
            nodes.entry(node).or_default().push(Resident { pod, copies, usage });
        }
        nodes
    }

    /// `name` may have a namespace or a kind before it, with a slash. Returns whether any workload has it.
    pub fn state_cost(&mut self, name: &str, cpu: Millis) -> bool {
        let (before, name) = name.rsplit_once('/').map_or((None, name), |(before, name)| (Some(before), name));
        let is_meant = |own: &&mut Workload| {
            own.name == name
                && before.is_none_or(|word| word == own.namespace || word.eq_ignore_ascii_case(&own.kind.to_string()))
        };
        self.workloads.iter_mut().filter(is_meant).map(|own| own.stated_cost = Some(cpu)).count() > 0
    }

    /// The first node is there at once, and the last after `period`.
    pub fn spread_arrivals(&mut self, period: Millis) {
        let gaps = self.machines.len().saturating_sub(1).max(1) as Millis;
        (0..)
            .zip(&mut self.machines)
            .for_each(|(place, machine)| machine.arrives = period.saturating_mul(place) / gaps);
    }

    pub(crate) fn boost_surroundings(&self, namespace: &str) -> Surroundings<'_> {
        let nodes = self.machines.iter().map(|own| (own.landing.as_ref(), own.allocatable.millicores));
        let mut quotas =
            self.quotas.range((namespace.to_owned(), String::new())..).take_while(|((own, _), _)| own == namespace);
        Surroundings {
            obstacle: quotas.any(|(_, quota)| limits_cpu(quota)).then_some(Withheld::Quota),
            limit_ranges: self.limit_ranges.get(namespace).cloned().unwrap_or_default(),
            nodes: nodes.collect(),
        }
    }

    /// With the label that Kubernetes gives every namespace.
    pub(crate) fn namespace_labels(&self, name: &str) -> Labels {
        let mut labels = self.namespaces.get(name).cloned().unwrap_or_default();
        labels.insert("kubernetes.io/metadata.name".into(), name.into());
        labels
    }
}
