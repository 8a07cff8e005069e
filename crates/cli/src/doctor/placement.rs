//! Whether a replica's node will still be up at night. Labels only hint at that, so this never finds a fault.

use std::collections::BTreeSet;

use k8s_openapi::api::core::v1::Node;
use kube::ResourceExt;
use rampmeter_api::cluster::node::chooses_nodes;

use super::finding::{Check, Finding, Read};
use super::survey::Survey;
use crate::output::some_of;

const SPOT_LABELS: [(&str, &str); 5] = [
    ("karpenter.sh/capacity-type", "spot"),
    ("eks.amazonaws.com/capacityType", "SPOT"),
    ("cloud.google.com/gke-spot", "true"),
    ("cloud.google.com/gke-preemptible", "true"),
    ("kubernetes.azure.com/scalesetpriority", "spot"),
];
const POOL_LABELS: [&str; 4] = [
    "karpenter.sh/nodepool",
    "eks.amazonaws.com/nodegroup",
    "cloud.google.com/gke-nodepool",
    "kubernetes.azure.com/agentpool",
];
const REMOVAL_TAINTS: [&str; 3] =
    ["DeletionCandidateOfClusterAutoscaler", "ToBeDeletedByClusterAutoscaler", "karpenter.sh/disrupted"];
const KEEP_ANNOTATIONS: [&str; 2] =
    ["cluster-autoscaler.kubernetes.io/scale-down-disabled", "karpenter.sh/do-not-disrupt"];

/// Where the replicas are.
pub enum Placement {
    Nowhere,
    /// With the name of a node that seems to stay up.
    Staying(String),
    /// With what may take each node away.
    AtRisk(Vec<String>),
}

pub fn of(survey: &Survey) -> Read<Placement> {
    let staying = survey.replicas.as_ref()?.iter().filter(|pod| pod.metadata.deletion_timestamp.is_none());
    let specs: Vec<_> = staying.filter_map(|pod| pod.spec.as_ref()).collect();
    let is_chosen = specs.iter().any(|spec| chooses_nodes(spec));
    let names: BTreeSet<_> = specs.iter().filter_map(|spec| spec.node_name.as_ref()).collect();
    let nodes = survey.nodes.as_ref()?;

    let mut risks = Vec::new();
    for (name, node) in names.into_iter().filter_map(|name| nodes.get_key_value(name)) {
        match risk(node, is_chosen) {
            Some(risk) => risks.push(format!("{name} {risk}")),
            None => return Ok(Placement::Staying(name.clone())),
        }
    }
    Ok(if risks.is_empty() { Placement::Nowhere } else { Placement::AtRisk(risks) })
}

pub fn check(survey: &Survey) -> Read<Vec<Finding>> {
    Ok(vec![match of(survey)? {
        Placement::Nowhere => Check::Placement.skipped("No replica is on a node."),
        Placement::Staying(name) => Check::Placement.ok(format!("Nothing suggests that {name} goes away at night.")),
        Placement::AtRisk(risks) => Check::Placement.warning(
            format!("Every replica's node may be gone at night: {}.", some_of(&risks)),
            "Wakes are slower with no replica, or unpaced: see `night`. Set the chart's nodeSelector to nodes that stay up.",
        ),
    }])
}

/// Whether its cluster adds and removes nodes.
pub fn is_in_pool(node: &Node) -> bool {
    POOL_LABELS.iter().any(|key| node.labels().contains_key(*key))
}

/// An operator who has chosen the nodes knows better than we do whether their pool stays.
fn risk(node: &Node, is_chosen: bool) -> Option<&'static str> {
    let has_label = |key: &str, value: &str| node.labels().get(key).is_some_and(|own| own == value);
    let spec = node.spec.clone().unwrap_or_default();
    let is_kept = KEEP_ANNOTATIONS.iter().any(|key| node.annotations().get(*key).is_some_and(|value| value == "true"))
        || has_label("kubernetes.azure.com/mode", "system");
    let risks = [
        (spec.taints.iter().flatten().any(|taint| REMOVAL_TAINTS.contains(&&*taint.key)), "is marked for removal"),
        (spec.unschedulable == Some(true), "is cordoned"),
        (SPOT_LABELS.iter().any(|(key, value)| has_label(key, value)), "is a spot node"),
        (is_in_pool(node) && !is_kept && !is_chosen, "is in a pool that may scale to zero"),
    ];
    risks.into_iter().find_map(|(applies, risk)| applies.then_some(risk))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::doctor::finding::Level;
    use crate::doctor::fixtures::{from, levels, survey};

    fn on(nodes: &[&Value], selector: Value) -> Level {
        let replica = |index: usize| from(json!({"spec": {"nodeName": index.to_string(), "nodeSelector": selector}}));
        let replicas = Ok((0..nodes.len()).map(replica).collect());
        let nodes =
            Ok(nodes.iter().enumerate().map(|(index, &node)| (index.to_string(), from(node.clone()))).collect());
        levels(check(&Survey { replicas, nodes, ..survey() }))[0]
    }

    #[test]
    fn one_node_that_stays_is_enough() {
        let spot = json!({"metadata": {"labels": {"cloud.google.com/gke-spot": "true"}}});
        let leaving = json!({"spec": {"taints": [{"key": "ToBeDeletedByClusterAutoscaler", "effect": "NoSchedule"}]}});
        assert_eq!(on(&[&spot, &leaving], json!({"pool": "chosen"})), Level::Warning);
        assert_eq!(on(&[&spot, &json!({})], json!({})), Level::Ok);
        assert_eq!(on(&[], json!({})), Level::Skipped);
    }

    #[test]
    fn a_pool_is_doubted_until_it_is_chosen_or_its_node_is_kept() {
        let mut node = json!({"metadata": {"labels": {"karpenter.sh/nodepool": "default"}}});
        assert_eq!(on(&[&node], json!({})), Level::Warning);
        assert_eq!(on(&[&node], json!({"karpenter.sh/nodepool": "default"})), Level::Ok);
        node["metadata"]["annotations"] = json!({"karpenter.sh/do-not-disrupt": "true"});
        assert_eq!(on(&[&node], json!({})), Level::Ok);
    }
}
