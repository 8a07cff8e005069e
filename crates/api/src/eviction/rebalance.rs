//! The held pods that may be moved, and the nodes that would surely take them. In doubt, a pod stays where it is.

use k8s_openapi::api::core::v1::{Pod, PodSpec, Volume};
use kube::ResourceExt;
use rampmeter_core::rebalance::Backlog;
use rampmeter_core::rescue::Maker;

use crate::admission::steer;
use crate::cluster::node::{NodeFacts, required_terms};
use crate::eviction::rescue;
use crate::pod;
use crate::pod::resources::{Counting, Side, totals};

pub const HOW_TO_ENABLE: &str = "To have such pods moved, set the chart value `rebalance.enabled=true`, and put \
                                 `rebalance: true` in a StartPolicy.";

/// Whether its selectors, its tolerations, and a node's CPU and memory are all that decide where it can go, and it can
/// be steered.
pub fn is_free_to_move(spec: &PodSpec) -> bool {
    let containers = || spec.containers.iter().chain(spec.init_containers.iter().flatten());
    let has_host_port = containers().flat_map(|own| own.ports.iter().flatten()).any(|port| port.host_port > Some(0));
    let is_made_anew = |own: &Volume| {
        let Volume { name, config_map, secret, projected, downward_api, empty_dir, .. } = own.clone();
        *own == Volume { name, config_map, secret, projected, downward_api, empty_dir, ..Volume::default() }
    };
    let has_pod_rules =
        spec.affinity.as_ref().is_some_and(|own| own.pod_affinity.is_some() || own.pod_anti_affinity.is_some());
    // Only these operators are worked out for a node.
    let has_plain_terms = required_terms(spec).into_iter().flatten().all(|term| {
        let mut rules = term.match_expressions.iter().flatten();
        term.match_fields.is_none() && rules.all(|rule| !matches!(rule.operator.as_str(), "Gt" | "Lt"))
    });
    steer::may_steer(spec)
        && has_plain_terms
        && !(has_pod_rules || has_host_port || spec.host_network == Some(true))
        && spec.topology_spread_constraints.iter().flatten().count() + spec.resource_claims.iter().flatten().count()
            == 0
        && spec.scheduler_name.as_deref().is_none_or(|name| name == "default-scheduler")
        && spec.volumes.iter().flatten().all(is_made_anew)
        && totals(spec, Side::Requests, Counting::default()).keys().all(|name| name == "cpu" || name == "memory")
}

#[derive(Debug)]
pub struct Movable {
    /// Its `resourceVersion`.
    pub revision: String,
    /// Only what chooses its nodes.
    spec: PodSpec,
    /// The hostnames that it was steered away from.
    pub avoided: Vec<String>,
}

impl Movable {
    /// `None` unless it is held, its app has never run, and its owner would replace it.
    pub fn of(pod: &Pod) -> Option<Self> {
        let mut apps = pod.status.iter().flat_map(|status| status.container_statuses.iter().flatten());
        let may_go = pod::is_held(pod)
            && pod::ticket(pod).is_some_and(|ticket| !ticket.may_let_go())
            && matches!(rescue::maker(pod), Maker::Replicas | Maker::StatefulSet)
            && !rescue::is_protected(pod)
            && apps.all(|app| app.restart_count == 0 && app.container_id.is_none());
        let mut spec = PodSpec { node_name: None, ..pod.spec.as_ref().filter(|_| may_go)?.clone() };
        let avoided = steer::undo(&mut spec);
        let PodSpec { node_selector, affinity, tolerations, .. } = Some(spec).filter(is_free_to_move)?;
        let spec = PodSpec { node_selector, affinity, tolerations, ..PodSpec::default() };
        Some(Self { revision: pod.resource_version()?, spec, avoided })
    }

    /// `backlog` is the node's, with the pod on it.
    pub fn is_accepted_by(&self, node: &NodeFacts, backlog: &Backlog) -> bool {
        let Backlog { requested, pods, .. } = backlog;
        let has_room = requested.millicores <= node.millicores
            && requested.bytes <= node.bytes
            && u64::from(*pods) <= node.most_pods;
        has_room
            && node.foreign.is_none()
            && !steer::is_ruled_out_by(&node.landing)
            && node.landing.could_receive(&self.spec)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::admission::inject::patched;
    use crate::names::TICKET;

    fn held(change: Value) -> Pod {
        let owner = json!({"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "web", "controller": true});
        let ticket = json!({TICKET: r#"{"v":1,"seq":1,"order":"hold"}"#});
        let mut pod = json!({
            "metadata": {"resourceVersion": "7", "ownerReferences": [owner], "annotations": ticket},
            "spec": {
                "nodeName": "a",
                "containers": [{"name": "app", "resources": {"requests": {"cpu": "1"}}}],
                "initContainers": [{"name": "rampmeter", "args": ["wait"]}],
                "volumes": [{"name": "scratch", "emptyDir": {}}],
            },
        });
        json_patch::merge(&mut pod, &change);
        serde_json::from_value(pod).unwrap()
    }

    #[test]
    fn a_pod_stays_if_anything_ties_it_or_nothing_would_replace_it() {
        assert!(Movable::of(&held(json!({}))).is_some());
        let app = |fields: Value| json!({"spec": {"containers": [fields]}});
        let job = json!({"apiVersion": "batch/v1", "kind": "Job", "name": "once", "controller": true});
        for change in [
            json!({"metadata": {"ownerReferences": null}}),
            json!({"metadata": {"ownerReferences": [job]}}),
            json!({"metadata": {"annotations": {rescue::SAFE_TO_EVICT: "false"}}}),
            json!({"metadata": {"annotations": {"karpenter.sh/do-not-disrupt": "true"}}}),
            json!({"metadata": {"annotations": {TICKET: r#"{"v":1,"seq":2,"order":"go"}"#}}}),
            json!({"status": {"containerStatuses": [{"name": "app", "restartCount": 1}]}}),
            json!({"spec": {"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]}}),
            json!({"spec": {"volumes": [{"name": "data", "hostPath": {"path": "/data"}}]}}),
            json!({"spec": {"affinity": {"podAntiAffinity": {}}}}),
            json!({"spec": {"topologySpreadConstraints": [{"whenUnsatisfiable": "DoNotSchedule"}]}}),
            json!({"spec": {"schedulerName": "other"}}),
            app(json!({"name": "app", "ports": [{"containerPort": 80, "hostPort": 80}]})),
            app(json!({"name": "app", "resources": {"requests": {"example.com/fpga": "1"}}})),
        ] {
            assert!(Movable::of(&held(change.clone())).is_none(), "{change}");
        }
    }

    #[test]
    fn a_steered_pod_shows_where_it_was_not_meant_to_land() {
        let pod = held(json!({}));
        let steered = patched(&pod, &steer::away_from(pod.spec.as_ref().unwrap(), &[vec!["a".into()]])).unwrap();
        assert_eq!(Movable::of(&steered).unwrap().avoided, ["a"]);
    }
}
