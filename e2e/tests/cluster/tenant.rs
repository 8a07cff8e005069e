//! A namespace as its owner sees it: the pods that tests put there, and what the API shows of them.

use std::time::Duration;

use anyhow::{Context, Result};
use rampmeter_e2e::{Cluster, Service, wait_for, wait_for_value};
use serde_json::{Value, json};

/// Far more than any single step needs, also on a loaded machine.
pub const TIMEOUT: Duration = Duration::from_secs(90);
pub const TICKET: &str = "rampmeter.dev/ticket";
pub const STARTUP_CPU: &str = "rampmeter.dev/startup-cpu";
/// Longer than any test.
pub const AGES: Duration = Duration::from_secs(600);

#[derive(Clone, Copy)]
pub struct Tenant<'a> {
    pub cluster: &'a Cluster,
    pub namespace: &'a str,
}

/// A service that is Ready at once, with probes that would wait for ages.
pub fn light(name: &str) -> Service {
    Service::new(name, 1, Duration::ZERO, AGES)
}

pub fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

pub fn waiter(pod: &Value) -> Option<&Value> {
    items(&pod["spec"]["initContainers"]).iter().find(|container| container["name"] == "rampmeter")
}

pub fn waiter_state(pod: &Value) -> &Value {
    let status = items(&pod["status"]["initContainerStatuses"]).iter().find(|status| status["name"] == "rampmeter");
    status.map_or(&Value::Null, |status| &status["state"])
}

pub fn is_waiting(pod: &Value) -> bool {
    waiter_state(pod)["running"].is_object()
}

pub fn is_running(pod: &Value) -> bool {
    pod["status"]["containerStatuses"][0]["state"]["running"].is_object()
}

pub fn is_ready(pod: &Value) -> bool {
    pod["status"]["containerStatuses"][0]["ready"] == true
}

/// Null if it has none, or a garbled one.
pub fn ticket(pod: &Value) -> Value {
    embedded(&pod["metadata"]["annotations"][TICKET])
}

/// The waiter's termination message.
pub fn report(pod: &Value) -> Value {
    embedded(&waiter_state(pod)["terminated"]["message"])
}

pub fn time_held(pod: &Value) -> Result<Duration> {
    report(pod)["waitedMs"].as_u64().map(Duration::from_millis).context("the pod's waiter left no report")
}

fn embedded(text: &Value) -> Value {
    text.as_str().and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default()
}

impl<'a> Tenant<'a> {
    pub fn paced(cluster: &'a Cluster, namespace: &'a str) -> Result<Self> {
        cluster.create_paced_namespace(namespace)?;
        Ok(Self { cluster, namespace })
    }

    pub fn kubectl(&self, arguments: &[&str]) -> Result<String> {
        self.cluster.kubectl(&[&["--namespace", self.namespace], arguments].concat())
    }

    pub fn light_pod(&self, name: &str) -> Value {
        light(name).pod(self.namespace)
    }

    /// A light pod that declares the most that is believed without proof, and so holds others for as long as it counts.
    pub fn costly_pod(&self, name: &str) -> Value {
        let mut pod = self.light_pod(name);
        pod["metadata"]["annotations"] = json!({STARTUP_CPU: "2m"});
        pod
    }

    /// A pod that computes for ages. For two minutes, neither a forecast nor idle CPU releases another.
    pub fn hog(&self) -> Value {
        let mut pod = self.costly_pod("hog");
        pod["spec"] = Service { startup_cpu: AGES, ..light("hog") }.pod_spec();
        pod
    }

    pub fn start_hog(&self) -> Result<Value> {
        self.cluster.apply(&self.hog())?;
        self.until("hog", "to run", is_running)
    }

    pub fn create_all(&self, objects: &[Value]) -> Result<()> {
        self.cluster.apply(&json!({"apiVersion": "v1", "kind": "List", "items": objects})).map(drop)
    }

    pub fn deploy(&self, service: &Service) -> Result<()> {
        let mut deployment = service.deployment();
        deployment["metadata"]["namespace"] = self.namespace.into();
        deployment["spec"]["replicas"] = service.replicas.into();
        self.cluster.apply(&deployment).map(drop)
    }

    pub fn pod(&self, name: &str) -> Result<Value> {
        self.find(name)?.with_context(|| format!("there is no pod {name} in {}", self.namespace))
    }

    /// By its own name, or that of the Deployment or Job that made it.
    fn find(&self, name: &str) -> Result<Option<Value>> {
        let is_it = |metadata: &Value| {
            metadata["name"] == name || ["app", "job-name"].iter().any(|k| metadata["labels"][k] == name)
        };
        Ok(self.cluster.pods(self.namespace)?.into_iter().find(|pod| is_it(&pod["metadata"])))
    }

    pub fn until(&self, name: &str, what: &str, condition: impl Fn(&Value) -> bool) -> Result<Value> {
        wait_for_value(&format!("the pod {name} {what}"), TIMEOUT, || Ok(self.find(name)?.filter(&condition)))
    }

    /// Returns the message of the first such Event about an object whose name begins with `name`.
    pub fn until_event(&self, reason: &str, name: &str) -> Result<String> {
        wait_for_value(&format!("a {reason} Event about {name}"), TIMEOUT, || {
            let events = self.events(reason)?;
            let is_about =
                |event: &&Value| event["involvedObject"]["name"].as_str().is_some_and(|n| n.starts_with(name));
            Ok(events.iter().find(is_about).and_then(|event| event["message"].as_str()).map(str::to_owned))
        })
    }

    pub fn events(&self, reason: &str) -> Result<Vec<Value>> {
        let selector = format!("--field-selector=reason={reason}");
        Ok(items(&self.cluster.get(&["events", "--namespace", self.namespace, &selector])?["items"]).to_vec())
    }

    pub fn would_inject(&self, pod: &Value) -> Result<bool> {
        Ok(waiter(&self.cluster.dry_run(pod)?).is_some())
    }

    /// Waits until new pods get a waiter, or until they are accepted without one.
    pub fn until_injecting(&self, wanted: bool) -> Result<()> {
        let description = format!("injection in {} to be {}", self.namespace, if wanted { "on" } else { "off" });
        wait_for(&description, TIMEOUT, || Ok(self.would_inject(&self.light_pod("dry-run"))? == wanted))
    }

    pub fn set_ticket(&self, name: &str, text: &str) -> Result<()> {
        self.kubectl(&["annotate", "--overwrite", "pod", name, &format!("{TICKET}={text}")]).map(drop)
    }
}
