//! `InjectionPermit`: where the chart's MutatingAdmissionPolicy may add a waiter. The comments are the CRD's
//! descriptions.

mod renew;

use std::collections::BTreeMap;

use jiff::Timestamp;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use self::renew::{Evidence, NamespaceEvidence, Sighting, renew};

#[derive(CustomResource, JsonSchema, Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[kube(
    group = "rampmeter.dev",
    version = "v1alpha1",
    kind = "InjectionPermit",
    category = "rampmeter",
    doc = "Where a waiter may be added while no replica of rampmeter runs. The controller writes it.",
    printcolumn = r#"{"name":"Image","type":"string","jsonPath":".spec.image"}"#,
    printcolumn = r#"{"name":"Paused","type":"boolean","jsonPath":".spec.paused"}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#
)]
#[serde(rename_all = "camelCase")]
pub struct InjectionPermitSpec {
    /// An image that has been seen to run as a waiter.
    pub image: String,
    /// The architectures that it has.
    pub architectures: Vec<String>,
    /// The pull secrets that go with it.
    pub pull_secrets: Vec<String>,
    /// Pacing is paused, so no pod gets a waiter.
    pub paused: bool,
    /// When the image failed beyond one namespace. No pod gets a waiter until that of a later pod has run.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>")]
    pub doubted_since: Option<Timestamp>,
    /// The kinds of node that can't run the image. A pod that could land on one gets no waiter.
    pub foreign_nodes: Vec<ForeignKind>,
    /// The namespaces where a waiter has run, by name.
    #[schemars(extend("x-kubernetes-map-type" = "atomic"))]
    pub namespaces: BTreeMap<String, NamespacePermit>,
}

#[derive(JsonSchema, Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ForeignKind {
    /// Their labels for the operating system and the architecture.
    pub labels: BTreeMap<String, String>,
    /// The keys of their lasting taints.
    pub taints: Vec<String>,
    /// To within a day. Nodes that are away for the night come back, so they are kept for two weeks.
    #[schemars(with = "String")]
    pub last_seen: Timestamp,
}

#[derive(JsonSchema, Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct NamespacePermit {
    /// A namespace that is made again has no permit.
    pub uid: String,
    /// The first ticket of its pods.
    pub ticket: String,
    /// With pull secrets: the service accounts whose pods have been accepted with them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub service_accounts: Vec<String>,
    /// The longest minPatience of the StartPolicies that select all its pods.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub min_patience_seconds: Option<i64>,
    /// The workloads whose StartProfile has keepsOwnProbes, such as Deployment/web.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub keep_own_probes: Vec<String>,
    /// Why its pods get no waiter all the same.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub withheld: Option<String>,
    /// When the waiter was refused or failed here.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>")]
    pub doubted_since: Option<Timestamp>,
}
