//! A healthy cluster for the unit tests to spoil: one node of one core, and the paced namespace `shop`.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::{Namespace, Node};
use rampmeter_api::names::{ENABLED, PACING};
use rampmeter_core::Policy;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::finding::{Finding, Level, Read};
use super::survey::{Installation, Stored, Survey};

/// The first second of 2026.
const NOW: Timestamp = Timestamp::constant(1_767_225_600, 0);

pub fn from<T: DeserializeOwned>(value: Value) -> T {
    serde_json::from_value(value).unwrap()
}

pub fn ago(seconds: i64) -> Value {
    (NOW - SignedDuration::from_secs(seconds)).to_string().into()
}

pub fn levels(findings: Read<Vec<Finding>>) -> Vec<Level> {
    findings.unwrap().iter().map(|finding| finding.level).collect()
}

pub fn nodes(cpu: &str) -> Read<BTreeMap<String, Node>> {
    Ok([("node".into(), from(json!({"status": {"allocatable": {"cpu": cpu}}})))].into())
}

pub fn namespaces(labels: &[(&str, &str)]) -> Read<BTreeMap<String, Namespace>> {
    Ok(labels
        .iter()
        .map(|&(name, value)| (name.into(), from(json!({"metadata": {"labels": {PACING: value}}}))))
        .collect())
}

pub fn survey() -> Survey {
    Survey {
        now: NOW,
        scope: None,
        installation: Ok(Installation { namespace: "rampmeter".into(), is_paused: false, webhooks: Vec::new() }),
        controller: Ok(None),
        replicas: Ok(Vec::new()),
        policies: Ok(Vec::new()),
        nodes: nodes("1"),
        node_facts: Default::default(),
        namespaces: namespaces(&[("shop", ENABLED)]),
        pods: Ok(Vec::new()),
        other_pods: Ok(()),
        deployments: Ok(Vec::new()),
        stateful_sets: Ok(Vec::new()),
        jobs: Ok(Vec::new()),
        cron_jobs: Ok(Vec::new()),
        autoscalers: Ok(Vec::new()),
        serves_warm_cpu: false,
        profiles: Ok(Vec::new()),
        limit_ranges: Ok(Vec::new()),
        quotas: Ok(Vec::new()),
    }
}

pub fn boosting() -> Read<Vec<Stored>> {
    Ok(vec![("boost".into(), Ok(Policy { boost: Some(Default::default()), ..Policy::default() }.into()))])
}

pub fn with_pods(pods: impl IntoIterator<Item = Value>) -> Survey {
    Survey { pods: Ok(pods.into_iter().map(from).collect()), ..survey() }
}

/// A container whose probes allow 20 s.
pub fn app() -> Value {
    json!({"name": "app", "startupProbe": {"periodSeconds": 1, "failureThreshold": 21}})
}

/// A paced pod of the Deployment `web`, in back-off since its probe killed it for the third time.
pub fn killed_pod(namespace: &str, name: &str, seconds_ago: i64) -> Value {
    let owner = json!({"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "web-5d8", "controller": true});
    let ended = json!({"exitCode": 143, "startedAt": ago(seconds_ago + 21), "finishedAt": ago(seconds_ago)});
    let state = json!({"waiting": {"reason": "CrashLoopBackOff"}});
    let status = json!({"name": "app", "restartCount": 2, "state": state, "lastState": {"terminated": ended}});
    let labels = json!({"pod-template-hash": "5d8"});
    let left = json!({"name": "rampmeter", "state": {"terminated": {"exitCode": 0, "finishedAt": ago(7200)}}});
    json!({
        "metadata": {"namespace": namespace, "name": name, "labels": labels, "ownerReferences": [owner]},
        "spec": {"nodeName": "node", "containers": [app()], "initContainers": [{"name": "rampmeter", "args": ["wait"]}]},
        "status": {"containerStatuses": [status], "initContainerStatuses": [left]},
    })
}

/// The same where it is the sidecar `proxy` that was killed. `inits` names its init containers.
pub fn killed_sidecar(name: &str, inits: &[&str]) -> Value {
    let mut pod = killed_pod("shop", name, 10);
    let init = |&name: &&str| match name {
        "proxy" => json!({"name": name, "restartPolicy": "Always", "startupProbe": app()["startupProbe"]}),
        _ => json!({"name": name, "args": ["wait"]}),
    };
    pod["spec"]["initContainers"] = inits.iter().map(init).collect();
    pod["status"] = json!({"initContainerStatuses": [pod["status"]["containerStatuses"][0], pod["status"]["initContainerStatuses"][0]]});
    pod["status"]["initContainerStatuses"][0]["name"] = "proxy".into();
    pod
}
