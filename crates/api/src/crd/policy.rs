//! `StartPolicy` as users write it. The CRD is generated from these types, and their comments are its descriptions.

mod compile;
mod schema;

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use kube::{CustomResource, KubeSchema};
use rampmeter_core::{Millis, Policy};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::pod::status::between;
pub use compile::{Unusable, compile};
pub use schema::{Duration, Quantity};

/// The first condition: whether the policy is in force.
pub const READY: &str = "Ready";
/// Its reason where the policy asks for a boost, and the controller may not resize.
pub const BOOST_NOT_ENABLED: &str = "BoostNotEnabled";

/// The second condition: whether each of its selectors has matched a pod.
pub const MATCHED: &str = "Matched";

/// The fields whose selectors are not among those that have [`matched`](Policy::matched_by), if there are any.
pub fn unmatched(policy: &Policy, matched: &BTreeSet<Option<usize>>) -> Option<String> {
    let own = [(&policy.namespaces, "spec.namespaceSelector"), (&policy.pods, "spec.podSelector")];
    let own: Vec<_> = own.into_iter().filter(|(own, _)| own.is_some()).map(|(_, field)| field).collect();
    let own = (!own.is_empty() && !matched.contains(&None)).then(|| own.join(" with "));
    let after = (0..policy.after.len()).filter(|&index| !matched.contains(&Some(index)));
    let fields: Vec<_> = own.into_iter().chain(after.map(|index| format!("spec.after[{index}]"))).collect();
    (!fields.is_empty()).then(|| fields.join(" or "))
}

/// Rules for starting pods. Every policy that selects a paced pod applies to it, on top of the automatic budget.
#[derive(CustomResource, KubeSchema, Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[kube(
    group = "rampmeter.dev",
    version = "v1alpha1",
    kind = "StartPolicy",
    plural = "startpolicies",
    category = "rampmeter",
    doc = "Rules for starting pods, on top of rampmeter's automatic budget.",
    status = "StartPolicyStatus",
    printcolumn = r#"{"name":"Held","type":"integer","jsonPath":".status.held"}"#,
    printcolumn = r#"{"name":"Starting","type":"integer","jsonPath":".status.starting"}"#,
    printcolumn = r#"{"name":"Ready","type":"string","jsonPath":".status.conditions[?(@.type==\"Ready\")].status"}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#
)]
#[serde(rename_all = "camelCase")]
#[x_kube(validation = Rule::new("!has(self.perNode) || !has(self.holdAt) || self.holdAt != 'Scheduling'")
    .message("can't be used with holdAt: Scheduling, which holds pods before they have a node")
    .field_path(".perNode"))]
pub struct StartPolicySpec {
    /// The namespaces whose pods it applies to. Without it, every paced namespace.
    pub namespace_selector: Option<LabelSelector>,
    /// The pods that it applies to. Without it, every paced pod in those namespaces.
    pub pod_selector: Option<LabelSelector>,
    /// Limits on the selected pods of each node.
    pub per_node: Option<NodeLimits>,
    /// Limits on all the selected pods together.
    pub cluster: Option<Limits>,
    /// Hold the selected pods until the pods that match these are Ready, and such Jobs have succeeded. Outside a wake,
    /// one Ready pod is enough.
    #[schemars(length(max = 32))]
    pub after: Option<Vec<Dependency>>,
    /// Hold each pod for a random time up to this, such as 30s. At most 24h.
    #[x_kube(validation = Rule::new("duration(self) <= duration('24h')").message("must be at most 24h"))]
    pub spread: Option<Duration>,
    /// The longest that a pod is held, before a random 0 to 50% is added: 1s to 24h. Without it, the installation's
    /// maxWait, lengthened as far as a rate or spread needs.
    #[x_kube(validation = schema::second_to_day())]
    pub max_wait: Option<Duration>,
    /// Give each app container and sidecar of new pods at least this long before a probe kills its start: 1s to 24h.
    /// It holds even where longer probes are off.
    #[x_kube(validation = schema::second_to_day())]
    pub min_patience: Option<Duration>,
    /// Node, the default, holds new pods on their node with an init container. Scheduling holds them before they have
    /// one, with a scheduling gate and by cluster, after and spread alone.
    #[schemars(extend("enum" = ["Node", "Scheduling"]))]
    pub hold_at: Option<String>,
    /// Give new pods a preference against nodes on which they would start much later than elsewhere.
    pub steer: Option<bool>,
    /// Evict the selected pods when they are killed because they start together, so that they come back paced. It needs
    /// the chart value rescue.enabled.
    pub rescue: Option<bool>,
    /// Replace the selected pods while they are held, if an idle node would have them Ready much sooner. They are steered
    /// too. It needs the chart value rebalance.enabled.
    pub rebalance: Option<bool>,
    /// Start new pods with their CPU limits raised, and give each its own limits back once it has started. {} is enough.
    /// It needs the chart value boost.enabled.
    pub boost: Option<Boost>,
    /// Keep Karpenter from consolidating a node while selected pods are held or starting on it.
    pub do_not_disrupt: Option<bool>,
}

#[derive(JsonSchema, Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Boost {
    /// The highest that a container's limit is raised to, such as 4 or 1500m. Without it, 2 or twice its own limit,
    /// whichever is more.
    pub cpu: Option<Quantity>,
}

#[derive(JsonSchema, Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Limits {
    /// A sliding window: no span of `per` holds more than `pods` starts.
    pub rate: Option<Rate>,
    /// The most pods between their release and Ready.
    #[schemars(range(min = 1, max = 1_000_000))]
    pub max_starting: Option<i32>,
    /// The most that starting pods request together, overhead included. A larger pod goes alone.
    pub max_starting_requests: Option<Requests>,
}

#[derive(JsonSchema, Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct NodeLimits {
    #[serde(flatten)]
    pub limits: Limits,
    /// The part of the node's CPU that starts leave free for serving pods: 0% to 99%.
    #[schemars(regex(pattern = r"^[0-9]{1,2}%$"))]
    pub headroom: Option<String>,
}

#[derive(KubeSchema, Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Rate {
    /// How many pods may start.
    #[schemars(range(min = 1, max = 10_000))]
    pub pods: i32,
    /// The window, such as 1m: 1s to 24h.
    #[x_kube(validation = schema::second_to_day())]
    pub per: Duration,
}

#[derive(JsonSchema, Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Requests {
    /// Such as 8 or 500m.
    pub cpu: Option<Quantity>,
    /// Such as 16Gi.
    pub memory: Option<Quantity>,
}

#[derive(JsonSchema, Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Dependency {
    /// The pods that must be Ready first. They need not be paced.
    pub pod_selector: LabelSelector,
    /// Where to look for them. Without it, the policy's namespaceSelector; without that, the held pod's namespace.
    pub namespace_selector: Option<LabelSelector>,
}

// Kubernetes' own selector type has no size limits, and without them the API server rejects a validation rule on it as
// too costly.
#[derive(JsonSchema, Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct LabelSelector {
    /// Labels that must all be present.
    pub match_labels: Option<BTreeMap<String, String>>,
    /// Requirements that must all be met.
    #[schemars(length(max = 64))]
    pub match_expressions: Option<Vec<Requirement>>,
}

#[derive(KubeSchema, Clone, Debug, PartialEq, Serialize, Deserialize)]
#[x_kube(validation = Rule::new("(self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) > 0)")
    .message("must be given for In and NotIn, and only for those")
    .field_path(".values"))]
pub struct Requirement {
    /// The label's name.
    #[schemars(length(min = 1, max = 317))]
    pub key: String,
    /// In, NotIn, Exists or DoesNotExist.
    #[schemars(extend("enum" = ["In", "NotIn", "Exists", "DoesNotExist"]))]
    pub operator: String,
    /// For In and NotIn.
    pub values: Option<Vec<String>>,
}

#[derive(JsonSchema, Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct StartPolicyStatus {
    /// The generation of the spec that this tells of.
    pub observed_generation: Option<i64>,
    /// Selected pods that are waiting, for whatever reason.
    pub held: Option<i64>,
    /// Selected pods between their release and Ready.
    pub starting: Option<i64>,
    /// Ready is False, and says why, where the policy can't be used and is ignored. Matched is False where a selector
    /// has matched no pod.
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Option<Vec<Condition>>,
    /// Starts that a rate still counts though their pods are gone, kept for the next controller.
    pub departed_starts: Option<Vec<DepartedStart>>,
}

#[derive(JsonSchema, Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Condition {
    pub r#type: String,
    pub status: String,
    pub reason: String,
    pub message: String,
    pub observed_generation: Option<i64>,
    #[schemars(with = "String", extend("format" = "date-time"))]
    pub last_transition_time: Timestamp,
}

#[derive(JsonSchema, Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct DepartedStart {
    pub uid: String,
    pub node: String,
    #[schemars(with = "String", extend("format" = "date-time"))]
    pub began: Timestamp,
}

impl StartPolicyStatus {
    /// On the core's clock, which stands at `now` at `wall_time`.
    pub fn departed(&self, now: Millis, wall_time: Timestamp) -> impl Iterator<Item = rampmeter_core::DepartedStart> {
        self.departed_starts.iter().flatten().map(move |start| rampmeter_core::DepartedStart {
            uid: start.uid.as_str().into(),
            node: start.node.as_str().into(),
            began: now.saturating_sub(between(start.began, wall_time)),
        })
    }
}
