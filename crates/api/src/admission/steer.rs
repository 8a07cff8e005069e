//! Steering as a preferred node affinity.

use std::sync::Arc;

use json_patch::Patch;
use k8s_openapi::api::core::v1::{NodeSelectorRequirement, PodSpec};
use rampmeter_core::{AVOID_WEIGHTS, NEUTRAL_WEIGHT};
use serde_json::json;

use crate::admission::inject::{add, patch};
use crate::cluster::node::{HOSTNAME, Landing};
use crate::names::STEERED;

const PREFERRED: &str = "preferredDuringSchedulingIgnoredDuringExecution";
const KARPENTER_POOL: &str = "karpenter.sh/nodepool";
/// A node doesn't show Karpenter's version, but Kubernetes 1.33 needs 1.5 or later.
const FIRST_MINOR_OF_KARPENTER_1_5: u16 = 33;

/// Not where the pod has a node, or a preference that ours would outweigh.
pub fn may_steer(spec: &PodSpec) -> bool {
    fn any<T>(terms: Option<&Option<Vec<T>>>) -> bool {
        terms.and_then(Option::as_ref).is_some_and(|terms| !terms.is_empty())
    }
    let has_preference = spec.affinity.as_ref().is_some_and(|own| {
        any(own.node_affinity.as_ref().map(|own| &own.preferred_during_scheduling_ignored_during_execution))
            || any(own.pod_affinity.as_ref().map(|own| &own.preferred_during_scheduling_ignored_during_execution))
            || any(own.pod_anti_affinity.as_ref().map(|own| &own.preferred_during_scheduling_ignored_during_execution))
    });
    let mut spreads = spec.topology_spread_constraints.iter().flatten();
    spec.node_name.as_ref().is_none_or(String::is_empty)
        && !has_preference
        && !spreads.any(|spread| spread.when_unsatisfiable == "ScheduleAnyway")
}

/// Takes our preferences out of a pod that was steered, and returns the hostnames that they avoided.
pub(crate) fn undo(spec: &mut PodSpec) -> Vec<String> {
    let Some(affinity) = spec.affinity.as_mut().and_then(|own| own.node_affinity.as_mut()) else { return Vec::new() };
    let terms = &mut affinity.preferred_during_scheduling_ignored_during_execution;
    let rules: Vec<NodeSelectorRequirement> =
        terms.iter().flatten().flat_map(|term| term.preference.match_expressions.clone().unwrap_or_default()).collect();
    if rules.first().is_none_or(|first| first.key != STEERED) {
        return Vec::new();
    }
    *terms = None;
    rules.into_iter().flat_map(|rule| rule.values.unwrap_or_default()).collect()
}

/// Whether pods that could land on this node must not be steered. Before 1.5, Karpenter added no node for a pod whose
/// affinity names nodes, even as a preference. Such a pod would stay Pending if it fitted nowhere.
pub fn is_ruled_out_by(node: &Landing) -> bool {
    node.has_label(KARPENTER_POOL) && node.kubelet_minor < Some(FIRST_MINOR_OF_KARPENTER_1_5)
}

/// The nodes to choose among, if the pod may be steered there.
pub fn candidates<'a>(spec: &PodSpec, nodes: impl Iterator<Item = &'a Landing>) -> Option<Vec<Arc<str>>> {
    let open = nodes.filter(|node| node.could_receive(spec));
    open.map(|node| (!is_ruled_out_by(node)).then(|| node.name.clone())).collect()
}

/// `hostnames` are those of the core's `Avoid`.
pub fn away_from(spec: &PodSpec, hostnames: &[Vec<String>]) -> Patch {
    if hostnames.is_empty() {
        return Patch::default();
    }
    let term = |weight: i32, expression| json!({"weight": weight, "preference": {"matchExpressions": [expression]}});
    let avoid = |(nodes, weight)| term(weight, json!({"key": HOSTNAME, "operator": "NotIn", "values": nodes}));
    let neutral = term(NEUTRAL_WEIGHT, json!({"key": STEERED, "operator": "DoesNotExist"}));
    let terms: Vec<_> = [neutral].into_iter().chain(hostnames.iter().zip(AVOID_WEIGHTS).map(avoid)).collect();
    patch(vec![match spec.affinity.as_ref().map(|affinity| &affinity.node_affinity) {
        None => add("/spec/affinity", json!({"nodeAffinity": {PREFERRED: terms}})),
        Some(None) => add("/spec/affinity/nodeAffinity", json!({PREFERRED: terms})),
        Some(Some(_)) => add(&format!("/spec/affinity/nodeAffinity/{PREFERRED}"), terms.into()),
    }])
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;

    fn spec(mut fields: Value) -> PodSpec {
        fields["containers"] = json!([]);
        serde_json::from_value(fields).unwrap()
    }

    #[test]
    fn a_pod_with_a_wish_of_its_own_is_left_alone() {
        let near = json!([{"weight": 1, "podAffinityTerm": {"topologyKey": HOSTNAME}}]);
        let spread = json!([{"maxSkew": 1, "topologyKey": HOSTNAME, "whenUnsatisfiable": "ScheduleAnyway"}]);
        for own in [
            json!({"nodeName": "a"}),
            json!({"affinity": {"nodeAffinity": {PREFERRED: [{"weight": 1, "preference": {}}]}}}),
            json!({"affinity": {"podAntiAffinity": {PREFERRED: near}}}),
            json!({"topologySpreadConstraints": spread}),
        ] {
            assert!(!may_steer(&spec(own.clone())), "{own}");
        }
        assert!(may_steer(&spec(json!({"nodeSelector": {"pool": "a"}, "affinity": {"nodeAffinity": {}}}))));
    }

    #[test]
    fn a_pod_that_could_land_on_a_node_of_an_old_karpenter_is_not_steered() {
        let with = |version: &str| {
            [json!({"pool": "fixed"}), json!({KARPENTER_POOL: "spot"})].map(|labels| {
            let node = json!({"metadata": {"name": "a", "labels": labels}, "status": {"nodeInfo": {"kubeletVersion": version}}});
            Landing::of(&serde_json::from_value(node).unwrap())
        })
        };
        assert!(candidates(&spec(json!({})), with("v1.33.0-eks-802817d").iter()).is_some());
        let nodes = with("v1.32.9");
        assert!(candidates(&spec(json!({})), nodes.iter()).is_none());
        assert_eq!(candidates(&spec(json!({"nodeSelector": {"pool": "fixed"}})), nodes.iter()), Some(vec!["a".into()]));
    }

    #[test]
    fn requirements_stay_and_the_heaviest_preference_excludes_no_node() {
        let required = json!({"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": []}});
        for own in [json!({}), json!({"affinity": {}}), json!({"affinity": {"nodeAffinity": required}})] {
            let (spec, mut pod) = (spec(own.clone()), json!({"spec": own}));
            assert!(away_from(&spec, &[]).is_empty());
            json_patch::patch(&mut pod, &away_from(&spec, &[vec!["a".into()]])).unwrap();
            let affinity = pod["spec"]["affinity"]["nodeAffinity"].as_object_mut().unwrap();
            let terms = affinity.remove(PREFERRED).unwrap();
            assert_eq!(*affinity, own["affinity"]["nodeAffinity"].as_object().cloned().unwrap_or_default());
            assert_eq!(terms[0]["preference"]["matchExpressions"][0]["operator"], "DoesNotExist");
            assert!(terms[0]["weight"].as_i64() > terms[1]["weight"].as_i64());
        }
    }
}
