//! A cluster that serves MutatingAdmissionPolicy, and the permit from which rampmeter's policy injects.

use anyhow::Result;
use rampmeter_e2e::{Cluster, Dist, Options};
use serde_json::{Value, json};

use crate::{as_root, beside_others_with, from_kubernetes};

pub fn on_cluster_with_policies(test: impl FnOnce(&Cluster) -> Result<()>) -> Result<()> {
    from_kubernetes(34, || as_root(|| Cluster::start_with(Options::with_mutating_policies())?.diagnosed(test)))
}

pub fn beside_others_with_policies(test: impl FnOnce(&Cluster) -> Result<()>) -> Result<()> {
    from_kubernetes(34, || beside_others_with(Options::with_mutating_policies(), test))
}

pub fn is_by_policy(pod: &Value) -> bool {
    pod["metadata"]["annotations"]["rampmeter.dev/injected-by"] == "policy"
}

pub fn spec(cluster: &Cluster) -> Result<Value> {
    Ok(cluster.get(&["injectionpermit", "rampmeter"])?["spec"].take())
}

/// Writes the permit as a controller would that had seen a waiter run in each of these namespaces.
pub fn grant(cluster: &Cluster, namespaces: &[String]) -> Result<()> {
    let mut spec = json!({
        "image": format!("{}:{}", Dist::REPOSITORY, Dist::TAG),
        "architectures": ["amd64"],
        "pullSecrets": [],
        "paused": false,
        "foreignNodes": [],
    });
    for name in namespaces {
        let uid = cluster.get(&["namespace", name])?["metadata"]["uid"].take();
        spec["namespaces"][name] = json!({"uid": uid, "ticket": r#"{"v":1,"seq":0,"order":"hold","reason":"new"}"#});
    }
    let metadata = json!({"name": "rampmeter"});
    let permit =
        json!({"apiVersion": "rampmeter.dev/v1alpha1", "kind": "InjectionPermit", "metadata": metadata, "spec": spec});
    cluster.kubectl(&["wait", "--for=condition=Established", "crd/injectionpermits.rampmeter.dev"])?;
    cluster.apply(&permit).map(drop)
}

pub fn change(cluster: &Cluster, spec: Value) -> Result<()> {
    let patch = json!({"spec": spec}).to_string();
    cluster.kubectl(&["patch", "injectionpermit/rampmeter", "--type=merge", "--patch", &patch]).map(drop)
}
