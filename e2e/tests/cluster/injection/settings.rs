//! What a namespace can demand of its pods through Kubernetes' own admission.

use anyhow::Result;
use rampmeter_e2e::{Cluster, wait_for};
use serde_json::{Value, json};

use super::mesh;
use super::pods::RUNTIME_CLASSES;
use crate::tenant::{TIMEOUT, items};

pub struct Setting {
    pub name: &'static str,
    labels: Value,
    /// Kinds and specs.
    objects: Vec<(&'static str, Value)>,
}

impl Setting {
    pub fn plain(&self) -> String {
        format!("{}-plain", self.name)
    }

    pub fn paced(&self) -> String {
        format!("{}-paced", self.name)
    }
}

pub fn all() -> Vec<Setting> {
    let amounts = |cpu: &str, memory: &str| json!({"cpu": cpu, "memory": memory});
    let range = |item: Value| ("LimitRange", json!({"limits": [item]}));
    let min = range(json!({"type": "Container", "min": amounts("100m", "64Mi")}));
    let max = range(json!({"type": "Container", "max": amounts("200m", "256Mi")}));
    let ratio = range(json!({"type": "Container", "maxLimitRequestRatio": amounts("2", "2")}));
    let defaults = range(json!({
        "type": "Container",
        "default": {"cpu": "500m", "memory": "256Mi", "ephemeral-storage": "1Gi"},
        "defaultRequest": amounts("20m", "20Mi"),
    }));
    let whole_pod = range(json!({
        "type": "Pod",
        "min": amounts("100m", "64Mi"),
        "max": amounts("500m", "512Mi"),
        "maxLimitRequestRatio": amounts("2", "2"),
    }));
    // A dry run is charged but uses nothing up, so the largest pods that pass fill it exactly.
    let hard =
        json!({"requests.cpu": "200m", "requests.memory": "256Mi", "limits.cpu": "500m", "limits.memory": "256Mi"});
    let quota = ("ResourceQuota", json!({"hard": hard}));

    let warn = || json!({"pod-security.kubernetes.io/warn": "restricted"});
    let enforce = || json!({"pod-security.kubernetes.io/enforce": "restricted"});
    [
        ("open", warn(), vec![]),
        ("restricted", enforce(), vec![]),
        ("min", warn(), vec![min.clone()]),
        ("max", warn(), vec![max]),
        ("ratio", warn(), vec![ratio.clone()]),
        ("defaults", warn(), vec![defaults]),
        ("pod-range", warn(), vec![whole_pod]),
        ("quota", warn(), vec![quota]),
        ("strict", enforce(), vec![min, ratio]),
        ("mesh", json!({mesh::LABEL: "on"}), vec![]),
    ]
    .map(|(name, labels, objects)| Setting { name, labels, objects })
    .into()
}

pub fn create(cluster: &Cluster, settings: &[Setting]) -> Result<()> {
    let class = |name| json!({"apiVersion": "node.k8s.io/v1", "kind": "RuntimeClass", "metadata": {"name": name}, "handler": name});
    let [plain, mut virtual_machine] = RUNTIME_CLASSES.map(class);
    virtual_machine["overhead"] = json!({"podFixed": {"cpu": "50m", "memory": "64Mi"}});
    let mut objects = vec![plain, virtual_machine];

    for setting in settings {
        let mut paced = setting.labels.clone();
        paced["rampmeter.dev/pacing"] = "enabled".into();
        for (namespace, labels) in [(setting.plain(), &setting.labels), (setting.paced(), &paced)] {
            let metadata = json!({"name": namespace, "labels": labels});
            objects.push(json!({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata}));
            for (index, (kind, spec)) in setting.objects.iter().enumerate() {
                let metadata = json!({"name": format!("rule-{index}"), "namespace": namespace});
                objects.push(json!({"apiVersion": "v1", "kind": kind, "metadata": metadata, "spec": spec}));
            }
        }
    }
    cluster.apply(&json!({"apiVersion": "v1", "kind": "List", "items": objects}))?;

    wait_for("every namespace's service account and quota", TIMEOUT, || {
        let all = |arguments: &[&str]| cluster.get(&[arguments, &["--all-namespaces"]].concat());
        let (accounts, quotas) =
            (all(&["serviceaccounts", "--field-selector=metadata.name=default"])?, all(&["quota"])?);
        Ok(items(&accounts["items"]).len() == items(&all(&["namespaces"])?["items"]).len()
            && items(&quotas["items"]).iter().all(|quota| quota["status"]["used"].is_object()))
    })
}
