//! Waking a fleet and timing how its pods become Ready.
//!
//! It measures whatever the cluster has installed.

use std::collections::BTreeMap;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use serde_json::{Value, json};

use super::estimates::{Asker, Estimates};
use super::{CONTAINER, Fleet, Program, Service, tomcat};
use crate::cluster::ServedImage;
use crate::{Cluster, Image, Run, Signal, allowing_for_emulation, wait_for};

/// No probe of the fleets runs more often, so looking more often would only load the control plane.
const POLL_PERIOD: Duration = Duration::from_secs(1);

/// The state of a fleet at one moment of a wake.
#[derive(Clone, Copy, Debug)]
pub struct Progress {
    pub elapsed: Duration,
    pub pods: usize,
    pub ready: usize,
    /// Pods whose app is running but not yet Ready.
    pub starting: usize,
    pub restarts: u64,
}

/// How a wake went.
#[derive(Clone, Copy, Debug)]
pub struct Measurement {
    pub pods: usize,
    pub ready: usize,
    /// Restarts of app containers, other than the one that a reboot or a crash itself causes.
    pub restarts: u64,
    /// `None` if the time limit came first, as is `mean_ready`.
    pub all_ready: Option<Duration>,
    pub mean_ready: Option<Duration>,
    pub elapsed: Duration,
    pub floor: Duration,
    pub estimates: Estimates,
}

impl Measurement {
    /// The time until all were Ready, as a multiple of the floor.
    pub fn over_floor(&self) -> Option<f64> {
        self.all_ready.map(|time| time.div_duration_f64(self.floor))
    }
}

/// A fleet's Deployments, in a namespace of their own.
pub struct DeployedFleet<'a> {
    cluster: &'a Cluster,
    fleet: Fleet,
    namespace: String,
}

impl Fleet {
    /// Creates the fleet asleep, in a new namespace that has opted in to pacing.
    pub fn deploy<'a>(&self, cluster: &'a Cluster, namespace: &str) -> Result<DeployedFleet<'a>> {
        cluster.create_paced_namespace(namespace)?;
        self.create_in(cluster, namespace)
    }

    /// Creates the fleet asleep, in a new namespace that has not opted in.
    pub fn deploy_unpaced<'a>(&self, cluster: &'a Cluster, namespace: &str) -> Result<DeployedFleet<'a>> {
        cluster.create_namespace(namespace, &[])?;
        self.create_in(cluster, namespace)
    }

    fn create_in<'a>(&self, cluster: &'a Cluster, namespace: &str) -> Result<DeployedFleet<'a>> {
        self.serve_images(cluster)?;
        let settings =
            self.services.iter().any(|service| service.program != Program::SlowStarter).then(tomcat::settings);
        let items: Vec<_> = settings.into_iter().chain(self.services.iter().map(Service::deployment)).collect();
        let list = json!({"apiVersion": "v1", "kind": "List", "items": items}).to_string();
        cluster.command("kubectl").args(["create", "-n", namespace, "-f", "-"]).run_with_input(list.as_bytes())?;
        Ok(DeployedFleet { cluster, fleet: self.clone(), namespace: namespace.to_owned() })
    }

    fn serve_images(&self, cluster: &Cluster) -> Result<()> {
        if self.pull_time().is_zero() {
            return Ok(());
        }
        let (base, mut images) = (Image::slow_starter(&[])?, Vec::new());
        for Service { name, pull_time, .. } in &self.services {
            if let Some(download_time) = *pull_time {
                images.push(ServedImage { name: Some(name.clone()), image: base.marked(name)?, download_time });
            }
        }
        cluster.serve_images(images)
    }
}

impl DeployedFleet<'_> {
    /// Scales the fleet up, and watches until every pod is Ready or `limit` has passed.
    pub fn wake(&self, limit: Duration, progress: impl FnMut(Progress)) -> Result<Measurement> {
        let began = self.scale_up()?;
        self.watch(began, limit, progress)
    }

    /// The first half of [`DeployedFleet::wake`], for tests that interfere. Returns when the wake began.
    pub fn scale_up(&self) -> Result<Instant> {
        let began = Instant::now();
        self.fleet.services.iter().try_for_each(|service| self.scale(service))?;
        Ok(began)
    }

    /// The second half of [`DeployedFleet::wake`]. It carries on through an outage of the API server.
    pub fn watch(&self, began: Instant, limit: Duration, progress: impl FnMut(Progress)) -> Result<Measurement> {
        self.measure(began, limit, &BTreeMap::new(), progress)
    }

    /// A wake by hand: `batch` more pods at the start of every `period`.
    pub fn wake_at_rate(
        &self,
        (batch, period): (usize, Duration),
        limit: Duration,
        mut progress: impl FnMut(Progress),
    ) -> Result<Measurement> {
        let steps = |service: &Service| {
            (1..=service.replicas).map(|replicas| Service { replicas, ..service.clone() }).collect::<Vec<_>>()
        };
        let mut owed = self.fleet.services.iter().flat_map(steps).enumerate().peekable();
        let (began, mut outcome) = (Instant::now(), Ok(()));
        let mut scale = || {
            while let Some((_, step)) = owed.next_if(|(index, _)| period * (index / batch) as u32 <= began.elapsed()) {
                outcome = std::mem::replace(&mut outcome, Ok(())).and_then(|()| self.scale(&step));
            }
        };
        scale();
        let measurement = self.watch(began, limit, |state| {
            scale();
            progress(state);
        });
        outcome.and(measurement)
    }

    /// Brings the fleet up a service at a time, which needs no pacing.
    pub fn wake_in_turn(&self) -> Result<()> {
        self.fleet.services.iter().try_for_each(|service| {
            self.scale(service)?;
            let deployment = format!("deployment/{}", service.name);
            self.cluster.kubectl(&["rollout", "status", "-n", &self.namespace, &deployment, "--timeout=5m"]).map(drop)
        })
    }

    /// Cuts the node's power under the running fleet, and watches it come back.
    pub fn reboot(&self, limit: Duration, progress: impl FnMut(Progress)) -> Result<Measurement> {
        let (excused, began) = (self.after_one_more_restart()?, Instant::now());
        self.cluster.reboot_node()?;
        self.measure(began, limit, &excused, progress)
    }

    /// Kills every app container of the running fleet at once, and watches them come back.
    pub fn crash(&self, limit: Duration, progress: impl FnMut(Progress)) -> Result<Measurement> {
        let excused = self.after_one_more_restart()?;
        self.measure(self.kill_apps()?, limit, &excused, progress)
    }

    /// The first half of [`DeployedFleet::crash`]. Returns when the kills began.
    pub fn kill_apps(&self) -> Result<Instant> {
        let (pods, began) = (self.cluster.pods(&self.namespace)?, Instant::now());
        pods.iter().try_for_each(|pod| self.cluster.signal_pod(pod, Signal::KILL))?;
        Ok(began)
    }

    fn after_one_more_restart(&self) -> Result<BTreeMap<String, u64>> {
        Ok(self.apps()?.into_iter().map(|(pod, app)| (pod, app.restarts + 1)).collect())
    }

    /// Scales the fleet to zero, and returns once its pods are gone, and any images that they pulled.
    pub fn sleep(&self) -> Result<()> {
        self.cluster.kubectl(&["scale", "-n", &self.namespace, "deployment", "--all", "--replicas=0"])?;
        wait_for("the fleet's pods to go", Duration::from_secs(180), || {
            Ok(self.cluster.pods(&self.namespace)?.is_empty())
        })?;
        if self.fleet.pull_time().is_zero() { Ok(()) } else { self.cluster.remove_pulled_images() }
    }

    /// Returns once every workload's StartProfile is stored.
    pub fn until_learned(&self) -> Result<()> {
        wait_for("the profiles to be stored", Duration::from_secs(90), || {
            let names = self.cluster.kubectl(&["get", "startprofiles", "-n", &self.namespace, "-oname"])?;
            Ok(names.lines().count() >= self.fleet.services.len())
        })
    }

    fn scale(&self, service: &Service) -> Result<()> {
        let replicas = format!("--replicas={}", service.replicas);
        self.cluster.kubectl(&["scale", "-n", &self.namespace, "deployment", &service.name, &replicas]).map(drop)
    }

    fn apps(&self) -> Result<BTreeMap<String, App>> {
        Ok(self.cluster.pods(&self.namespace)?.iter().filter_map(App::of).collect())
    }

    /// `excused` has the restart count with which each pod comes back from a kill. Below it, its status is stale.
    fn measure(
        &self,
        began: Instant,
        limit: Duration,
        excused: &BTreeMap<String, u64>,
        mut progress: impl FnMut(Progress),
    ) -> Result<Measurement> {
        let pods = self.fleet.pods();
        let (mut ready_since, mut asker) = (BTreeMap::new(), Asker::default());
        loop {
            let mut apps: BTreeMap<_, _> = match self.cluster.pods(&self.namespace) {
                Ok(pods) => pods.iter().inspect(|pod| _ = asker.ask_about(pod)).filter_map(App::of).collect(),
                Err(error) if began.elapsed() >= limit => return Err(error).context("cannot watch the fleet"),
                Err(_) => {
                    thread::sleep(allowing_for_emulation(POLL_PERIOD));
                    continue;
                }
            };
            let elapsed = began.elapsed();
            let excused = |pod: &String| excused.get(pod).copied().unwrap_or(0);
            apps.retain(|pod, app| app.restarts >= excused(pod));
            ready_since = (apps.iter().filter(|(_, app)| app.ready))
                .map(|(pod, _)| (pod.clone(), ready_since.get(pod).copied().unwrap_or(elapsed)))
                .collect();

            let ready = ready_since.len();
            let starting = apps.values().filter(|app| app.running && !app.ready).count();
            let restarts = apps.iter().map(|(pod, app)| app.restarts - excused(pod)).sum();
            progress(Progress { elapsed, pods, ready, starting, restarts });
            if ready >= pods || elapsed >= limit {
                let all_ready = (ready >= pods).then_some(elapsed);
                let mean_ready = all_ready.and(ready_since.values().sum::<Duration>().checked_div(ready as u32));
                return Ok(Measurement {
                    pods,
                    ready,
                    restarts,
                    all_ready,
                    mean_ready,
                    elapsed,
                    floor: self.fleet.floor(),
                    estimates: asker.estimates,
                });
            }
            thread::sleep(allowing_for_emulation(POLL_PERIOD));
        }
    }
}

struct App {
    ready: bool,
    running: bool,
    restarts: u64,
}

impl App {
    fn of(pod: &Value) -> Option<(String, Self)> {
        let status =
            pod["status"]["containerStatuses"].as_array()?.iter().find(|status| status["name"] == CONTAINER)?;
        let app = Self {
            ready: status["ready"] == true,
            running: status["state"]["running"].is_object(),
            restarts: status["restartCount"].as_u64()?,
        };
        Some((pod["metadata"]["name"].as_str()?.to_owned(), app))
    }
}
