//! A wake that a test interferes with: where its pods are, and whether they started in a burst.

use std::cell::Cell;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use rampmeter_e2e::{Cluster, DeployedFleet, Fleet, Measurement, Service, wait_for};
use serde_json::Value;

use crate::tenant::{report, ticket, waiter_state};

pub const NAMESPACE: &str = "fleet";
/// Far beyond what anything here takes, so that only a real failure meets it.
pub const TIMEOUT: Duration = Duration::from_secs(180);
/// What self-pacing may cost a fleet.
pub const FEW_RESTARTS: u64 = 3;
/// The kubelet starts a released herd within this time.
const BURST_SECONDS: i64 = 3;

pub fn fragile(name: &str, replicas: u32) -> Service {
    Service::new(name, replicas, Duration::from_millis(1500), Duration::from_secs(8))
}

pub fn fragile_fleet(pods: u32) -> Fleet {
    Fleet { services: vec![fragile("fragile", pods)] }
}

/// The fewest pods that are all killed if they start together on the node's one core.
fn herd(fleet: &Fleet) -> usize {
    let survivors = |service: &Service| service.patience.div_duration_f64(service.startup_cpu) as usize;
    fleet.services.iter().map(survivors).min().unwrap_or_default() + 1
}

/// Whether the controller found room for the pod, knowing that its probes are longer.
fn may_overlap(pod: &Value) -> bool {
    report(pod)["releasedFor"] == "room" && pod["metadata"]["annotations"]["probes.rampmeter.dev/app"].is_string()
}

fn app_status(pod: &Value) -> &Value {
    &pod["status"]["containerStatuses"][0]
}

pub fn time(stamp: &Value) -> Result<Timestamp> {
    Ok(stamp.as_str().with_context(|| format!("{stamp} is not a time"))?.parse()?)
}

/// How many of the fleet's pods are in each state.
#[derive(Clone, Copy, Debug, Default)]
pub struct Tally {
    pub pods: usize,
    pub held: usize,
    /// Their waiter has exited.
    pub gone: usize,
    pub ready: usize,
    pub restarts: u64,
}

pub struct Wake<'a> {
    cluster: &'a Cluster,
    fleet: DeployedFleet<'a>,
    size: usize,
    herd: usize,
    began: Instant,
}

impl<'a> Wake<'a> {
    /// Returns once every pod exists, and so has met the webhook.
    pub fn begin(cluster: &'a Cluster, fleet: &Fleet) -> Result<Self> {
        let deployed = fleet.deploy(cluster, NAMESPACE)?;
        let wake =
            Self { cluster, began: deployed.scale_up()?, fleet: deployed, size: fleet.pods(), herd: herd(fleet) };
        wake.until("every pod to be created", |tally| tally.pods == wake.size)?;
        let unpaced = wake.count(|pod| pod["spec"]["initContainers"][0]["name"] != "rampmeter")?;
        ensure!(unpaced == 0, "{unpaced} pods got no waiter");
        Ok(wake)
    }

    /// Returns once the first app has been let go and a herd is held behind it.
    pub fn midway(cluster: &'a Cluster, fleet: &Fleet) -> Result<Self> {
        let wake = Self::begin(cluster, fleet)?;
        wake.until("the middle of the wake", |tally| tally.gone > 0 && tally.held + tally.gone == wake.size)?;
        wake.require_held_herd()?;
        Ok(wake)
    }

    pub fn elapsed(&self) -> Duration {
        self.began.elapsed()
    }

    pub fn pods(&self) -> Result<Vec<Value>> {
        self.cluster.pods(NAMESPACE)
    }

    pub fn count(&self, matches: impl Fn(&Value) -> bool) -> Result<usize> {
        Ok(self.pods()?.iter().filter(|pod| matches(pod)).count())
    }

    pub fn tally(&self) -> Result<Tally> {
        let pods = self.pods()?;
        let count = |matches: fn(&Value) -> bool| pods.iter().filter(|pod| matches(pod)).count();
        Ok(Tally {
            pods: pods.len(),
            held: count(|pod| waiter_state(pod)["running"].is_object()),
            gone: count(|pod| waiter_state(pod)["terminated"].is_object()),
            ready: count(|pod| app_status(pod)["ready"] == true),
            restarts: pods.iter().filter_map(|pod| app_status(pod)["restartCount"].as_u64()).sum(),
        })
    }

    pub fn until(&self, description: &str, condition: impl Fn(Tally) -> bool) -> Result<Tally> {
        let last = Cell::new(Tally::default());
        let outcome = wait_for(description, TIMEOUT, || {
            last.set(self.tally()?);
            Ok(condition(last.get()))
        });
        outcome.with_context(|| format!("the wake stands at {:?}", last.get()))?;
        Ok(last.get())
    }

    /// A fault shows nothing about bursts unless enough pods are left to make one.
    pub fn require_held_herd(&self) -> Result<()> {
        let tally = self.tally()?;
        ensure!(tally.held >= self.herd, "too few pods are still held for this test to mean anything: {tally:?}");
        Ok(())
    }

    /// Returns the most apps that began within a few seconds of each other, and fails if they make a herd.
    /// The controller lets starts with longer probes overlap on purpose, so those are a herd only if all go at once.
    pub fn require_no_burst(&self) -> Result<usize> {
        let pods = self.pods()?;
        let began = |pod: &Value| Some(time(&app_status(pod)["state"]["running"]["startedAt"]).ok()?.as_second());
        let mut most = 0;
        for first in pods.iter().filter_map(began) {
            let is_in_burst = |pod: &&Value| began(pod).is_some_and(|at| (first..first + BURST_SECONDS).contains(&at));
            let burst: Vec<_> = pods.iter().filter(is_in_burst).collect();
            let unplanned = burst.iter().filter(|pod| !may_overlap(pod)).count();
            let lines: Vec<_> = burst.iter().map(|pod| format!("{} {}", report(pod), ticket(pod))).collect();
            let is_herd = unplanned >= self.herd || burst.len() >= self.size.max(self.herd);
            ensure!(!is_herd, "these began within {BURST_SECONDS} s:\n{}", lines.join("\n"));
            most = most.max(burst.len());
        }
        ensure!(most > 0, "no app is running");
        Ok(most)
    }

    /// Waits until every pod is Ready, and judges how they got there.
    pub fn finish(&self, most_restarts: u64) -> Result<Measurement> {
        let measurement = self.fleet.watch(self.began, self.elapsed() + TIMEOUT, |_| {})?;
        self.judge(measurement, most_restarts)
    }

    /// Cuts the node's power, and judges how the fleet comes back.
    pub fn reboot(&self, most_restarts: u64) -> Result<Measurement> {
        self.judge(self.fleet.reboot(TIMEOUT, |_| {})?, most_restarts)
    }

    fn judge(&self, measurement: Measurement, most_restarts: u64) -> Result<Measurement> {
        let Measurement { pods, restarts, elapsed, .. } = measurement;
        let over_floor = measurement.over_floor().with_context(|| format!("not all are Ready: {measurement:?}"))?;
        let self_paced = self.count(|pod| report(pod)["went"] == "selfPaced")?;
        println!(
            "{pods} Ready in {elapsed:.1?} ({over_floor:.2} x floor), {restarts} restarts, {self_paced} self-paced"
        );
        println!("at most {} starts in {BURST_SECONDS} s", self.require_no_burst()?);
        ensure!(restarts <= most_restarts, "{restarts} restarts, where at most {most_restarts} are allowed");
        Ok(measurement)
    }
}
