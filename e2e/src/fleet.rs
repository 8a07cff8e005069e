//! Fleets of slow starters: Deployments whose pods need a known amount of processor time before they answer probes.

mod estimates;
mod measure;
mod shapes;
mod tomcat;

use std::path::PathBuf;
use std::time::Duration;

use serde_json::{Value, json};

pub use self::estimates::Estimates;
pub use self::measure::{DeployedFleet, Measurement, Progress};
use crate::REGISTRY;

/// On every node. Its container serves port 8080, and reads `WAIT_MS`, `CPU_MS`, `TAIL_MS` and `THREADS`.
pub const SLOW_STARTER_IMAGE: &str = "rampmeter.test/slowstart:1";
const CONTAINER: &str = "app";

/// Which probe kills a pod that starts too slowly.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Probes {
    Startup,
    /// A delayed liveness probe beside a readiness probe, as workloads older than startup probes have.
    LivenessOnly,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Program {
    SlowStarter,
    /// With the path of `java`. Its start takes what it takes.
    Tomcat(PathBuf),
}

/// One Deployment of slow starters.
#[derive(Clone, Debug)]
pub struct Service {
    pub name: String,
    pub replicas: u32,
    /// How long a pod does nothing before it begins to compute.
    pub wait: Duration,
    /// The processor time that a pod needs before it answers.
    pub startup_cpu: Duration,
    /// The processor time that it uses after that.
    pub tail_cpu: Duration,
    pub threads: u32,
    /// How long its probes wait before the kubelet kills it.
    pub patience: Duration,
    pub probes: Probes,
    pub probe_period: Duration,
    pub cpu_request: String,
    pub cpu_limit: Option<String>,
    pub image: String,
    /// How long its image takes to pull, if that is not on the node at any wake. [`Service::pulled_in`] sets it.
    pub pull_time: Option<Duration>,
    pub program: Program,
    /// The only node that its pods may run on.
    pub node: Option<String>,
    /// Its pods exit halfway through their start unless this service answers on the same node.
    pub needs: Option<String>,
    /// Other services may need it. It then has one replica, and a name that is unique on its node.
    pub is_needed: bool,
}

impl Service {
    /// A single-threaded service with a small request, no limit, and a startup probe every second.
    pub fn new(name: &str, replicas: u32, startup_cpu: Duration, patience: Duration) -> Self {
        Self {
            name: name.to_owned(),
            replicas,
            wait: Duration::ZERO,
            startup_cpu,
            tail_cpu: Duration::ZERO,
            threads: 1,
            patience,
            probes: Probes::Startup,
            probe_period: Duration::from_secs(1),
            cpu_request: "10m".to_owned(),
            cpu_limit: None,
            image: SLOW_STARTER_IMAGE.to_owned(),
            pull_time: None,
            program: Program::SlowStarter,
            node: None,
            needs: None,
            is_needed: false,
        }
    }

    /// The same service with an image of its own, which the first node has to pull at every wake.
    pub fn pulled_in(self, time: Duration) -> Self {
        Self { image: format!("{REGISTRY}/{}:1", self.name), pull_time: Some(time), ..self }
    }

    /// Its Deployment, scaled to zero.
    pub fn deployment(&self) -> Value {
        let labels = json!({"app": self.name});
        json!({
            "apiVersion": "apps/v1",
            "kind": "Deployment",
            "metadata": {"name": self.name},
            "spec": {
                "replicas": 0,
                "selector": {"matchLabels": labels},
                "template": {"metadata": {"labels": labels}, "spec": self.pod_spec()},
            },
        })
    }

    /// A single pod with the service's name.
    pub fn pod(&self, namespace: &str) -> Value {
        let metadata = json!({"name": self.name, "namespace": namespace});
        json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": self.pod_spec()})
    }

    /// The spec of its pods, whose one container is called `app`.
    pub fn pod_spec(&self) -> Value {
        let mut container = json!({
            "name": CONTAINER,
            "image": self.image,
            "env": [
                {"name": "CPU_MS", "value": self.startup_cpu.as_millis().to_string()},
                {"name": "TAIL_MS", "value": self.tail_cpu.as_millis().to_string()},
                {"name": "THREADS", "value": self.threads.to_string()},
                {"name": "WAIT_MS", "value": self.wait.as_millis().to_string()},
            ],
            "resources": {"requests": {"cpu": self.cpu_request}},
        });
        if let Some(limit) = &self.cpu_limit {
            container["resources"]["limits"] = json!({"cpu": limit});
        }

        let (period, patience) = (self.probe_period.as_secs().max(1), self.patience.as_secs());
        let probe = |period: u64, failures: u64, delay: u64| {
            json!({
                "httpGet": {"port": 8080},
                "periodSeconds": period,
                "failureThreshold": failures,
                "initialDelaySeconds": delay,
            })
        };
        match self.probes {
            Probes::Startup => {
                container["startupProbe"] = probe(period, patience / period, 0);
                container["livenessProbe"] = probe(5, 3, 0);
            }
            Probes::LivenessOnly => {
                container["readinessProbe"] = probe(period, 3, 0);
                container["livenessProbe"] = probe(period, 3, patience.saturating_sub(3 * period));
            }
        }
        let mut spec = json!({"terminationGracePeriodSeconds": 1, "containers": [container]});
        if let Some(node) = &self.node {
            spec["nodeSelector"] = json!({"kubernetes.io/hostname": node});
        }
        self.add_locks(&mut spec);
        if let Program::Tomcat(java) = &self.program {
            tomcat::run_in(&mut spec, java);
        }
        spec
    }

    /// The node has no Service network, so a service shows that it is up by locking a file of the node.
    fn add_locks(&self, spec: &mut Value) {
        let locks = [("NEEDS", self.needs.as_ref()), ("PROVIDES", self.is_needed.then_some(&self.name))];
        for (setting, service) in locks {
            let (Some(service), Some(env)) = (service, spec["containers"][0]["env"].as_array_mut()) else { continue };
            env.push(json!({"name": setting, "value": format!("/locks/{service}")}));
            spec["containers"][0]["volumeMounts"] = json!([{"name": "locks", "mountPath": "/locks"}]);
            spec["volumes"] = json!([{"name": "locks", "hostPath": {"path": "/run/locks"}}]);
        }
    }
}

/// Services that are woken together.
#[derive(Clone, Debug)]
pub struct Fleet {
    pub services: Vec<Service>,
}

impl Fleet {
    /// The same fleet with every probe waiting for `patience`.
    pub fn with_patience(mut self, patience: Duration) -> Self {
        self.services.iter_mut().for_each(|service| service.patience = patience);
        self
    }

    /// The same fleet with every pod on `node`.
    pub fn on_node(mut self, node: &str) -> Self {
        self.services.iter_mut().for_each(|service| service.node = Some(node.to_owned()));
        self
    }

    /// The fleet awake, for the planner: its Deployments, each with the cost of its start.
    pub fn manifest(&self) -> Value {
        let awake = |service: &Service| {
            let (mut deployment, cost) = (service.deployment(), format!("{}ms", service.startup_cpu.as_millis()));
            deployment["spec"]["replicas"] = service.replicas.into();
            deployment["spec"]["template"]["metadata"]["annotations"] = json!({"rampmeter.dev/startup-cpu": cost});
            deployment
        };
        json!({"apiVersion": "v1", "kind": "List", "items": self.services.iter().map(awake).collect::<Value>()})
    }

    pub fn pods(&self) -> usize {
        self.services.iter().map(|service| service.replicas as usize).sum()
    }

    /// How long the registry's one link takes for all its images.
    pub fn pull_time(&self) -> Duration {
        self.services.iter().filter_map(|service| service.pull_time).sum()
    }

    /// The fleet's start-up work. On one core, no wake can take less.
    pub fn floor(&self) -> Duration {
        self.services.iter().map(|service| service.startup_cpu * service.replicas).sum()
    }
}
