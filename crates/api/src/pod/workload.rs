//! The workload that outlives a pod's replicas and rollouts, told from the pod alone.

use k8s_openapi::api::core::v1::Pod;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::pod;

/// A CronJob names its Jobs by the minutes since 1970.
const SCHEDULE_DIGITS: usize = 8;

#[derive(JsonSchema, Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Owner {
    /// Such as apps/v1.
    pub api_version: String,
    /// Such as Deployment.
    pub kind: String,
    /// Its name, in the profile's namespace.
    pub name: String,
}

impl Owner {
    /// `None` for a bare pod, a node's own, and that of a Job which runs once.
    pub fn of(pod: &Pod) -> Option<Self> {
        let direct = pod::owner(pod)?;
        let hash = pod.metadata.labels.as_ref().and_then(|labels| labels.get("pod-template-hash"));
        let is_schedule = |end: &str| end.len() == SCHEDULE_DIGITS && end.bytes().all(|digit| digit.is_ascii_digit());
        let (kind, name) = match (direct.kind.as_str(), direct.name.rsplit_once('-')) {
            ("ReplicaSet", Some((name, end))) if hash.is_some_and(|hash| hash == end) => ("Deployment", name),
            ("Job", Some((name, end))) if is_schedule(end) => ("CronJob", name),
            ("Job" | "Node", _) => return None,
            (kind, _) => (kind, direct.name.as_str()),
        };
        Some(Self { api_version: direct.api_version.clone(), kind: kind.into(), name: name.into() })
    }

    /// The core's `Pod::owner`. Profiles store it for the workloads that they need, so it must never change.
    pub fn key(&self, namespace: &str) -> u64 {
        let digest = Sha256::digest([namespace, &self.kind, &self.name].join("/"));
        u64::from_be_bytes(*digest.first_chunk().expect("a digest is longer"))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_key_is_the_same_in_every_release() {
        let owner = Owner { api_version: "apps/v1".into(), kind: "StatefulSet".into(), name: "db".into() };
        assert_eq!(format!("{:016x}", owner.key("shop")), "7d10d97123b71b9c");
    }

    #[test]
    fn a_pod_is_traced_to_what_outlives_it() {
        let of = |kind: &str, name: &str| {
            let owners = json!([{"apiVersion": "v", "kind": kind, "name": name, "uid": "u", "controller": true}]);
            let pod = json!({"metadata": {"ownerReferences": owners, "labels": {"pod-template-hash": "5d8f"}}});
            Owner::of(&serde_json::from_value(pod).unwrap()).map(|owner| format!("{} {}", owner.kind, owner.name))
        };
        assert_eq!(of("ReplicaSet", "web-api-5d8f").unwrap(), "Deployment web-api");
        assert_eq!(of("ReplicaSet", "web-api").unwrap(), "ReplicaSet web-api");
        assert_eq!(of("StatefulSet", "db-5d8f").unwrap(), "StatefulSet db-5d8f");
        assert_eq!(of("Job", "backup-29970720").unwrap(), "CronJob backup");
        assert_eq!(of("Job", "migrate-2"), None);
    }
}
