//! Fleets of slow starters: Deployments whose pods need a known amount of processor time before they answer probes.

mod measure;
mod tomcat;

use std::path::PathBuf;
use std::time::Duration;

use serde_json::{Value, json};

pub use self::measure::{DeployedFleet, Measurement, Progress};

/// On every node. Its container takes `CPU_MS`, `TAIL_MS` and `THREADS` from the environment, and serves port 8080.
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
    pub program: Program,
}

impl Service {
    /// A single-threaded service with a small request, no limit, and a startup probe every second.
    pub fn new(name: &str, replicas: u32, startup_cpu: Duration, patience: Duration) -> Self {
        Self {
            name: name.to_owned(),
            replicas,
            startup_cpu,
            tail_cpu: Duration::ZERO,
            threads: 1,
            patience,
            probes: Probes::Startup,
            probe_period: Duration::from_secs(1),
            cpu_request: "10m".to_owned(),
            cpu_limit: None,
            image: SLOW_STARTER_IMAGE.to_owned(),
            program: Program::SlowStarter,
        }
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
        if let Program::Tomcat(java) = &self.program {
            tomcat::run_in(&mut spec, java);
        }
        spec
    }
}

/// Services that are woken together.
#[derive(Clone, Debug)]
pub struct Fleet {
    pub services: Vec<Service>,
}

impl Fleet {
    /// Thirty equal pods: 60 s of work, and each is killed after 15 s.
    pub fn morning() -> Self {
        Self { services: copies(10, service("svc", 3, 2000, 15)) }
    }

    /// Sixteen pods on two threads each, with no startup probes.
    pub fn legacy() -> Self {
        let old = Service {
            probes: Probes::LivenessOnly,
            probe_period: Duration::from_secs(3),
            threads: 2,
            ..service("svc", 2, 4000, 24)
        };
        Self { services: copies(8, old) }
    }

    /// Heavy, light and CPU-capped pods, for which no fixed number of concurrent starts is right.
    pub fn mixed() -> Self {
        let capped = Service { cpu_limit: Some("200m".to_owned()), ..service("capped", 4, 1500, 25) };
        let kinds =
            [copies(3, service("heavy", 2, 6000, 20)), copies(4, service("light", 6, 300, 6)), copies(2, capped)];
        Self { services: kinds.concat() }
    }

    /// Ten pods that need no pacing.
    pub fn calm() -> Self {
        Self { services: copies(5, service("svc", 2, 20, 30)) }
    }

    /// The same fleet with every probe waiting for `patience`.
    pub fn with_patience(mut self, patience: Duration) -> Self {
        self.services.iter_mut().for_each(|service| service.patience = patience);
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

    /// The fleet's start-up work. On the node's one core, no wake can take less.
    pub fn floor(&self) -> Duration {
        self.services.iter().map(|service| service.startup_cpu * service.replicas).sum()
    }
}

fn service(name: &str, replicas: u32, cpu_ms: u64, patience_s: u64) -> Service {
    Service::new(name, replicas, Duration::from_millis(cpu_ms), Duration::from_secs(patience_s))
}

fn copies(count: u32, service: Service) -> Vec<Service> {
    (0..count).map(|index| Service { name: format!("{}-{index}", service.name), ..service.clone() }).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fleets_keep_the_sizes_that_published_figures_rest_on() {
        let fleets = [Fleet::morning(), Fleet::legacy(), Fleet::mixed(), Fleet::calm()];
        let sizes = fleets.map(|fleet| (fleet.pods(), fleet.floor().as_millis()));
        assert_eq!(sizes, [(30, 60_000), (16, 64_000), (38, 55_200), (10, 200)]);
    }
}
