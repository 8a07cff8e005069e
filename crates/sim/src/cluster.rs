//! What is to be simulated.

use std::collections::BTreeMap;
use std::sync::Arc;

use rampmeter_core::{Labels, Learned, Millis, News, Pod, Policy, Rate, Terms};

#[derive(Clone, Debug, Default)]
pub struct Cluster {
    pub machines: Vec<Machine>,
    pub services: Vec<Service>,
    pub policies: Vec<Arc<Policy>>,
    /// What the controller knows from the outset, by owner.
    pub profiles: BTreeMap<u64, Learned>,
    pub namespaces: BTreeMap<Arc<str>, Labels>,
    /// The clock begins here. Pods that don't start have been running since 0.
    pub origin: Millis,
    /// The pods that start have run before, and their node has just come back.
    pub is_reboot: bool,
    /// Otherwise pods are created no faster than their kubelet sets them up, as by a control plane that is short of CPU.
    pub creates_at_once: bool,
}

impl Cluster {
    pub(crate) fn is_cheap(&self, Service { pod, terms, .. }: &Service) -> bool {
        let stored = pod.owner.and_then(|owner| self.profiles.get(&owner)).filter(|own| own.workload == pod.workload);
        let is_lengthened = pod.patience.own.is_none() || pod.patience.own < pod.patience.kills_after;
        pod.has_waiter && is_lengthened && !terms.can_hold() && stored.is_some_and(|own| own.profile.is_cheap())
    }
}

#[derive(Clone, Debug)]
pub struct Machine {
    pub name: Arc<str>,
    pub millicores: u64,
    pub has_cgroup_v1: bool,
    /// The controller can read its kubelet's counters.
    pub is_read: bool,
    /// Multiplies the time that its kubelet and runtime work on a pod.
    pub slowness: f64,
    /// How far its kubelet falls behind while it sets pods up. The control plane doesn't wait for such a kubelet.
    pub lag: Millis,
    /// How long after the outset it joins the cluster.
    pub arrives: Millis,
    /// Its memory and its pod limit, which matter only to pods that are moved.
    pub bytes: u64,
    pub most_pods: u32,
}

impl Machine {
    pub fn new(name: &str, millicores: u64) -> Self {
        Self {
            name: name.into(),
            millicores,
            has_cgroup_v1: false,
            is_read: true,
            slowness: 1.0,
            lag: 0,
            arrives: 0,
            bytes: u64::MAX,
            most_pods: u32::MAX,
        }
    }

    pub(crate) fn news(&self) -> News {
        News::Node { name: self.name.to_string(), millicores: self.millicores, cpus: 0, is_ready: true }
    }
}

#[derive(Clone, Debug)]
pub struct Service {
    pub start: Start,
    /// The CPU that it uses for good once its start and tail are over.
    pub serves_millicores: u64,
    /// How long its image takes to arrive on a node.
    pub pull: Millis,
    pub probes: Probes,
    /// As the webhook lengthens them.
    pub paced_probes: Probes,
    /// Its CPU limit while it is boosted. That of `pod` is its own.
    pub boosted_millicores: Option<u64>,
    pub terms: Terms,
    /// As the controller would see a replica, once the webhook has been at it.
    pub pod: Pod,
    /// Each replica is created once the one before it is Ready.
    pub is_ordered: bool,
    /// Its app exits halfway through its start, unless each of these services answers.
    pub needs: Vec<usize>,
    /// Its owner would replace a pod, and any node with room would take that.
    pub is_movable: bool,
}

/// What one start really takes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Start {
    pub cpu: Millis,
    /// Time in which it doesn't compute, taken to come first.
    pub wait: Millis,
    /// The most that it can use at once.
    pub millicores: u64,
    /// CPU time that it burns after it answers.
    pub tail: Millis,
}

impl Start {
    pub fn of_one_thread(cpu: Millis) -> Self {
        Self { cpu, wait: 0, millicores: 1000, tail: 0 }
    }

    /// How long it takes with this much CPU to itself.
    pub fn time_on(&self, millicores: u64) -> Millis {
        self.wait + self.cpu * 1000 / self.millicores.min(millicores)
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Probe {
    pub delay: Millis,
    pub period: Millis,
    pub failures: u64,
}

#[derive(Clone, Copy, Debug)]
pub struct Probes {
    pub startup: Option<Probe>,
    pub liveness: Option<Probe>,
    pub readiness: Option<Probe>,
}

impl Probes {
    pub fn killer(&self) -> Option<Probe> {
        self.startup.or(self.liveness)
    }

    /// The soonest that a start can be killed.
    pub fn patience(&self) -> Option<Millis> {
        self.killer().map(|probe| probe.delay.saturating_add(probe.period.saturating_mul(probe.failures - 1)))
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Placed {
    pub service: usize,
    pub node: usize,
    /// Otherwise it is Ready from the outset.
    pub starts: bool,
    /// Its place among those that start.
    pub number: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Strategy {
    Unpaced,
    /// By hand: so many pods of the whole cluster are created at once, again and again.
    FixedRate(Rate),
    /// No probe ever kills.
    LongProbes,
    Rampmeter,
}

impl Strategy {
    pub fn name(self) -> &'static str {
        match self {
            Self::Unpaced => "unpaced",
            Self::FixedRate(_) => "fixed-rate",
            Self::LongProbes => "long-probes",
            Self::Rampmeter => "rampmeter",
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Run {
    pub strategy: Strategy,
    pub horizon: Millis,
    pub seed: u64,
    pub keeps_timelines: bool,
}
