//! A Node, trimmed to its budget and to what decides who lands there.

mod labels;

use std::collections::BTreeMap;
use std::sync::Arc;

use k8s_openapi::api::core::v1::{
    Node, NodeSelector, NodeSelectorRequirement, NodeSelectorTerm, NodeSpec, PodSpec, Taint, Toleration,
};
use kube::ResourceExt;

use self::labels::NodeLabels;
use crate::cluster::kubelet::Endpoint;
use crate::pod::resources::amount;
use crate::quantity::Amount;

const ARCH: &str = "kubernetes.io/arch";
pub const HOSTNAME: &str = "kubernetes.io/hostname";
const OS: &str = "kubernetes.io/os";
/// In-place resize is on by default from Kubernetes 1.33.
const FIRST_MINOR_WITH_RESIZE: u16 = 33;
const STARTUP_TAINTS: [&str; 3] = ["uninitialized", "unregistered", "not-ready"];

#[derive(Clone, Debug, PartialEq)]
pub struct NodeFacts {
    /// Allocatable, not capacity: the rest is kept for the system.
    pub millicores: u64,
    pub reserved_millicores: u64,
    /// Its allocatable memory and pods.
    pub bytes: u64,
    pub most_pods: u64,
    pub is_ready: bool,
    pub kubelet: Option<Endpoint>,
    /// As it is now, with passing taints and a cordon.
    pub landing: Landing,
    pub foreign: Option<ForeignNode>,
}

impl NodeFacts {
    pub fn cpus(&self) -> u64 {
        (self.millicores + self.reserved_millicores).div_ceil(1000)
    }
}

/// A node that can't run the waiter's image.
pub type ForeignNode = Landing;

/// What decides which pods may land on a node.
#[derive(Clone, Debug, PartialEq)]
pub struct Landing {
    pub name: Arc<str>,
    labels: NodeLabels,
    taints: Vec<Taint>,
    /// The 34 of `v1.34.1`, if its kubelet says.
    pub(crate) kubelet_minor: Option<u16>,
}

pub(crate) fn is_foreign(label: &str, value: &str, architectures: &[String]) -> bool {
    (label == OS && value != "linux") || (label == ARCH && !architectures.iter().any(|known| known == value))
}

pub fn facts(node: &Node, architectures: &[String]) -> NodeFacts {
    let status = node.status.as_ref();
    let mut conditions = status.into_iter().flat_map(|status| status.conditions.iter().flatten());
    let labels = node.metadata.labels.as_ref();
    let foreign = labels.into_iter().flatten().any(|(key, value)| is_foreign(key, value, architectures));
    // Taints for a node's condition or start-up are temporary, and pods will land on the node once they are gone.
    let passes =
        |key: &str| key.starts_with("node.kubernetes.io/") || STARTUP_TAINTS.iter().any(|end| key.ends_with(end));
    let cpu = |list| amount(list, "cpu").map_or(1000, Amount::millis);
    let millicores = cpu(status.and_then(|status| status.allocatable.as_ref()));
    let units = |name| amount(status.and_then(|status| status.allocatable.as_ref()), name).map_or(0, Amount::units);
    let mut landing = Landing::of(node);
    if node.spec.as_ref().is_some_and(|spec| spec.unschedulable == Some(true)) {
        let (key, effect) = ("node.kubernetes.io/unschedulable".into(), "NoSchedule".into());
        landing.taints.push(Taint { key, effect, ..Taint::default() });
    }
    NodeFacts {
        millicores,
        reserved_millicores: cpu(status.and_then(|status| status.capacity.as_ref())).saturating_sub(millicores),
        bytes: units("memory"),
        most_pods: units("pods"),
        is_ready: !conditions.any(|condition| condition.type_ == "Ready" && condition.status != "True"),
        kubelet: status.and_then(Endpoint::of),
        foreign: foreign.then(|| ForeignNode {
            taints: landing.taints.iter().filter(|taint| !passes(&taint.key)).cloned().collect(),
            ..landing.clone()
        }),
        landing,
    }
}

/// Whether a pod with this node selector and no tolerations could be scheduled here.
pub fn is_open_to(node: &Node, selector: &BTreeMap<String, String>) -> bool {
    let has_label = |(key, value)| node.metadata.labels.as_ref().and_then(|labels| labels.get(key)) == Some(value);
    let is_closed = |spec: &NodeSpec| {
        spec.unschedulable == Some(true) || spec.taints.iter().flatten().any(|taint| taint.effect != "PreferNoSchedule")
    };
    !node.spec.as_ref().is_some_and(is_closed) && selector.iter().all(has_label)
}

/// Whether the node meets a required node affinity. One with no terms requires nothing.
pub fn meets_affinity(node: &Node, required: &NodeSelector) -> bool {
    required.node_selector_terms.is_empty() || Landing::of(node).meets_any(&required.node_selector_terms)
}

pub(crate) fn required_terms(spec: &PodSpec) -> Option<&[NodeSelectorTerm]> {
    let affinity = spec.affinity.as_ref()?.node_affinity.as_ref()?;
    Some(&affinity.required_during_scheduling_ignored_during_execution.as_ref()?.node_selector_terms)
}

/// Whether the pod selects nodes by more than their operating system and architecture.
pub fn chooses_nodes(spec: &PodSpec) -> bool {
    let requirements = required_terms(spec).into_iter().flatten().flat_map(|t| t.match_expressions.iter().flatten());
    let mut keys = spec.node_selector.iter().flat_map(BTreeMap::keys).chain(requirements.map(|own| &own.key));
    keys.any(|key| ![OS, ARCH].contains(&key.as_str()))
}

/// Whether the pod names a platform that the image lacks. An autoscaler may add such a node for it.
pub(crate) fn asks_for_foreign_node(spec: &PodSpec, architectures: &[String]) -> bool {
    let requirements = required_terms(spec).into_iter().flatten().flat_map(|t| t.match_expressions.iter().flatten());
    // A list that also names one of our platforms just means "any of these", so it is judged by the nodes that exist.
    let only_foreign = |requirement: &NodeSelectorRequirement| {
        let mut values = requirement.values.iter().flatten();
        requirement.operator == "In" && values.all(|value| is_foreign(&requirement.key, value, architectures))
    };
    spec.os.as_ref().is_some_and(|os| os.name != "linux")
        || spec.node_selector.iter().flatten().any(|(key, value)| is_foreign(key, value, architectures))
        || requirements.into_iter().any(only_foreign)
}

fn tolerates(toleration: &Toleration, taint: &Taint) -> bool {
    let matches =
        |field: &Option<String>, value: &str| field.as_deref().is_none_or(|own| own.is_empty() || own == value);
    let any_value = toleration.operator.as_deref().is_some_and(|operator| !matches!(operator, "Equal" | ""));
    matches(&toleration.key, &taint.key)
        && matches(&toleration.effect, &taint.effect)
        && (any_value || toleration.value.as_deref().unwrap_or("") == taint.value.as_deref().unwrap_or(""))
}

impl Landing {
    pub fn of(node: &Node) -> Self {
        let taints = node.spec.iter().flat_map(|spec| spec.taints.iter().flatten());
        let version = node.status.as_ref().and_then(|status| Some(&status.node_info.as_ref()?.kubelet_version));
        Self {
            name: node.metadata.name.as_deref().unwrap_or_default().into(),
            labels: NodeLabels::new(node.labels()),
            taints: taints.filter(|taint| taint.effect != "PreferNoSchedule").cloned().collect(),
            kubelet_minor: version.and_then(|version| version.split('.').nth(1)?.parse().ok()),
        }
    }

    pub(crate) fn can_resize(&self) -> bool {
        self.kubelet_minor.is_none_or(|minor| minor >= FIRST_MINOR_WITH_RESIZE)
    }

    pub fn label(&self, key: &str) -> Option<&str> {
        self.labels.get(key)
    }

    pub fn has_label(&self, key: &str) -> bool {
        self.label(key).is_some()
    }

    /// Its labels for the operating system and the architecture.
    pub(crate) fn platform(&self) -> BTreeMap<String, String> {
        [OS, ARCH].into_iter().filter_map(|key| Some((key.into(), self.label(key)?.into()))).collect()
    }

    pub(crate) fn taint_keys(&self) -> Vec<String> {
        self.taints.iter().map(|taint| taint.key.clone()).collect()
    }

    /// Whether Kubernetes itself keeps new pods off it, for a cordon or a shortage.
    pub fn is_closed(&self) -> bool {
        self.taints.iter().any(|taint| taint.key.starts_with("node.kubernetes.io/"))
    }

    /// Not always its name.
    pub fn hostname(&self) -> &str {
        self.label(HOSTNAME).unwrap_or(&self.name)
    }

    /// In doubt, yes.
    pub fn could_receive(&self, spec: &PodSpec) -> bool {
        if let Some(name) = spec.node_name.as_ref().filter(|name| !name.is_empty()) {
            return **name == *self.name;
        }
        self.is_selected_by(spec)
            && self.taints.iter().all(|taint| spec.tolerations.iter().flatten().any(|own| tolerates(own, taint)))
    }

    /// By the pod's node selector and required node affinity alone.
    pub fn is_selected_by(&self, spec: &PodSpec) -> bool {
        spec.node_selector.iter().flatten().all(|(key, value)| self.label(key) == Some(value))
            && required_terms(spec).is_none_or(|terms| self.meets_any(terms))
    }

    pub fn meets_any(&self, terms: &[NodeSelectorTerm]) -> bool {
        terms.iter().any(|term| term.match_expressions.iter().flatten().all(|requirement| self.meets(requirement)))
    }

    fn meets(&self, requirement: &NodeSelectorRequirement) -> bool {
        let value = self.label(&requirement.key);
        let listed = requirement.values.iter().flatten().any(|listed| Some(listed.as_str()) == value);
        match requirement.operator.as_str() {
            "In" => listed,
            "NotIn" => !listed,
            "Exists" => value.is_some(),
            "DoesNotExist" => value.is_none(),
            _ => true,
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn an_affinity_chooses_nodes_unless_it_names_only_their_platform() {
        let chooses = |key: &str| {
            let terms = json!({"nodeSelectorTerms": [{"matchExpressions": [{"key": key, "operator": "Exists"}]}]});
            let affinity = json!({"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": terms}});
            chooses_nodes(&from_value(json!({"affinity": affinity})).unwrap())
        };
        assert_eq!([chooses("pool"), chooses(ARCH)], [true, false]);
    }

    #[test]
    fn a_node_meets_an_affinity_through_any_one_term() {
        let node = from_value(json!({"metadata": {"labels": {"pool": "b"}}})).unwrap();
        let meets = |pools: &[&str]| {
            let term = |pool| json!({"matchExpressions": [{"key": "pool", "operator": "In", "values": [pool]}]});
            meets_affinity(
                &node,
                &from_value(json!({"nodeSelectorTerms": pools.iter().map(term).collect::<Vec<_>>()})).unwrap(),
            )
        };
        assert_eq!([meets(&[]), meets(&["a"]), meets(&["a", "b"])], [true, false, true]);
    }
}
