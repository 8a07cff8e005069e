//! Fleets on one simulated node.

use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use rampmeter_core::*;
use rampmeter_sim::{self as sim, Cluster, Machine, Placed, Probe, Probes, Run, Start, Strategy};

pub const NODE: &str = "node";

#[derive(Clone, Debug)]
pub struct Service {
    pub replicas: u32,
    pub cost: Millis,
    pub threads: u64,
    pub wait: Millis,
    pub tail: Millis,
    /// The millicores that it uses once it has started.
    pub serves: u64,
    /// Probe tries before the kill.
    pub failures: u64,
    pub period: Millis,
    /// It has liveness and readiness probes in place of a startup probe.
    pub is_legacy: bool,
    pub request: u64,
    pub limit: Option<u64>,
    pub boosted: Option<u64>,
    pub declared: bool,
    pub longer_probes: LongerProbes,
    /// How long its own image takes to arrive. With `None` it shares one that is on the node.
    pub pull: Option<Millis>,
    pub priority: i32,
    pub namespace: &'static str,
    /// The services without which it exits.
    pub needs: Vec<usize>,
}

impl Service {
    pub fn new(replicas: u32, cost: Millis, patience: Millis) -> Self {
        Self {
            replicas,
            cost,
            threads: 1,
            wait: 0,
            tail: 0,
            serves: 0,
            failures: patience / SECOND,
            period: SECOND,
            is_legacy: false,
            request: 10,
            limit: None,
            boosted: None,
            declared: false,
            longer_probes: LongerProbes::Auto,
            pull: None,
            priority: 0,
            namespace: "test",
            needs: Vec::new(),
        }
    }

    /// One pod that leaves the CPU idle for 40 s, and then computes on four threads.
    pub fn late() -> Self {
        Self { threads: 4, wait: 40 * SECOND, ..Self::new(1, 80 * SECOND, 110 * SECOND) }
    }

    /// With the same patience.
    pub fn probed_every(self, period: Millis) -> Self {
        Self { period, failures: self.failures * self.period / period, ..self }
    }

    fn simulated(&self, index: usize) -> sim::Service {
        let own = (self.failures - 1) * self.period;
        let longer = self.longer_probes.patience(own, None).next_multiple_of(self.period);
        let pod = Pod {
            id: PodId { namespace: self.namespace.into(), name: "".into(), uid: "".into() },
            node: None,
            labels: Labels::from([("service".into(), index.to_string())]).into(),
            requests: Requests { millicores: self.request, bytes: 0 },
            is_deleted: false,
            workload: index as u64,
            owner: Some(index as u64),
            is_of_job: false,
            images: self.pull.map_or(u64::MAX, |_| index as u64),
            priority: self.priority,
            created: 0,
            share: Share { tier: Tier::Burstable, request_millicores: self.request, limit_millicores: self.limit },
            patience: Patience {
                kills_after: Some(longer),
                own: Some(own),
                ready_signal: Some(ReadySignal { delay: 0, period: self.period }),
            },
            declared_cost: self.declared.then_some(self.cost),
            has_deadline: false,
            has_waiter: true,
            is_cheap: false,
            waiter_is_first: true,
            gate: Gate::None,
            ticket: None,
            report: None,
            stage: Stage::Preparing,
            last_exit: None,
            began_apart: false,
            awaits_app: false,
            can_exceed_limit: false,
            began_on_node: None,
            apps: ["app".into()].into(),
            is_observed: false,
        };
        let probe = Some(Probe { delay: 0, period: self.period, failures: self.failures });
        let (new, old) = (probe.filter(|_| !self.is_legacy), probe.filter(|_| self.is_legacy));
        let probes = Probes { startup: new, liveness: old, readiness: old };
        sim::Service {
            start: Start { cpu: self.cost, wait: self.wait, millicores: 1000 * self.threads, tail: self.tail },
            serves_millicores: self.serves,
            pull: self.pull.unwrap_or(0),
            probes,
            paced_probes: Probes {
                startup: new.map(|probe| Probe { failures: longer / self.period + 1, ..probe }),
                liveness: old.map(|probe| Probe { delay: longer - own, ..probe }),
                ..probes
            },
            boosted_millicores: self.boosted,
            terms: Terms::default(),
            pod,
            is_ordered: false,
            needs: self.needs.clone(),
            is_movable: true,
        }
    }
}

/// The methods that take it whole begin the wake afresh.
pub struct Model {
    model: sim::Model,
    cluster: Cluster,
    pods: Vec<Placed>,
    run: Run,
}

impl Deref for Model {
    type Target = sim::Model;

    fn deref(&self) -> &sim::Model {
        &self.model
    }
}

impl DerefMut for Model {
    fn deref_mut(&mut self) -> &mut sim::Model {
        &mut self.model
    }
}

impl Model {
    /// All pods are created at once, and the kubelet is quick.
    pub fn new(cores: u64, services: &[Service], seed: u64) -> Self {
        let replicas = services.iter().enumerate().flat_map(|(index, own)| vec![index; own.replicas as usize]);
        let pods = replicas.zip(0..).map(|(service, number)| Placed { service, node: 0, starts: true, number });
        let cluster = Cluster {
            machines: vec![Machine { slowness: 0.25, ..Machine::new(NODE, cores * 1000) }],
            services: services.iter().enumerate().map(|(index, own)| own.simulated(index)).collect(),
            creates_at_once: true,
            ..Cluster::default()
        };
        let run = Run { strategy: Strategy::Rampmeter, horizon: 60 * MINUTE, seed, keeps_timelines: false };
        Self::of(cluster, pods.collect(), run)
    }

    /// As measured where the kubelet and the control plane share one core.
    pub fn congested(cores: u64, services: &[Service], seed: u64) -> Self {
        Self::new(cores, services, seed)
            .with(|cluster| (cluster.creates_at_once, cluster.machines[0].slowness) = (false, 1.0))
    }

    fn of(cluster: Cluster, pods: Vec<Placed>, run: Run) -> Self {
        Self { model: sim::Model::new(Arc::new(cluster.clone()), pods.clone(), run).logged(), cluster, pods, run }
    }

    pub fn with(mut self, change: impl FnOnce(&mut Cluster)) -> Self {
        change(&mut self.cluster);
        Self::of(self.cluster, self.pods, self.run)
    }

    pub fn by(self, strategy: Strategy) -> Self {
        Self::of(self.cluster, self.pods, Run { strategy, ..self.run })
    }

    pub fn under(self, policies: impl IntoIterator<Item = Policy>) -> Self {
        self.with(|cluster| {
            cluster.policies = policies.into_iter().map(Arc::new).collect();
            for service in &mut cluster.services {
                service.terms = Terms::of(&cluster.policies, &Labels::new(), &service.pod.labels);
            }
        })
    }

    /// So many copies of the node, each with workloads of its own in a namespace of its own, and with no log.
    pub fn on_nodes(self, nodes: usize) -> sim::Model {
        let (mut cluster, mut pods) = (Cluster { machines: vec![], services: vec![], ..self.cluster.clone() }, vec![]);
        for node in 0..nodes {
            let (first, name) = (cluster.services.len(), Arc::<str>::from(format!("{node:04}")));
            cluster.machines.push(Machine { name: name.clone(), ..self.cluster.machines[0] });
            for mut service in self.cluster.services.iter().cloned() {
                let workload = cluster.services.len() as u64;
                (service.pod.id.namespace, service.pod.workload, service.pod.owner) = (name.clone(), workload, None);
                cluster.services.push(service);
            }
            for &placed in &self.pods {
                pods.push(Placed { node, service: first + placed.service, number: pods.len() as u64, ..placed });
            }
        }
        sim::Model::new(Arc::new(cluster), pods, self.run)
    }

    /// Adds a pod that we don't pace, and that has long been using what it requests.
    pub fn serving(mut self, millicores: u64) -> Self {
        let service = self.cluster.services.len();
        let mut own =
            Service { serves: millicores, request: millicores, ..Service::new(1, 0, MINUTE) }.simulated(service);
        (own.pod.has_waiter, own.pod.images) = (false, 0);
        self.pods.push(Placed { service, node: 0, starts: false, number: 0 });
        self.with(|cluster| cluster.services.push(own))
    }

    /// The next wake, a minute after this one is over, under a controller that has stored what this one learned.
    pub fn again(mut self) -> Self {
        let now = self.now;
        self.run_until(now + MINUTE, |_| false);
        let learned = self.pacer().unstored_profiles(0);
        self.run.seed += 1000;
        self.with(|cluster| cluster.profiles.extend(learned.into_iter().map(|(owner, _, own)| (owner, own))))
    }

    /// Deletes everything, and lets the profiles lapse that nobody has stored.
    pub fn is_forgotten(&mut self) -> bool {
        self.dismantle();
        let much_later = self.now + 60 * MINUTE;
        self.pacer().unstored_profiles(much_later);
        self.pacer().is_empty()
    }

    /// What was stored for the service before this wake.
    pub fn profile(&self, service: u64) -> &Profile {
        &self.cluster.profiles[&service].profile
    }

    pub fn ready_times(&self) -> Vec<Millis> {
        self.model.ready_times().filter_map(|(_, ready)| ready).collect()
    }

    pub fn is_ready(&self, service: usize) -> bool {
        self.model.ready_times().all(|(own, ready)| own != service || ready.is_some())
    }

    pub fn all_ready(&self) -> bool {
        self.model.all_ready()
    }

    pub fn all_released(&self) -> bool {
        self.log().reports.len() >= self.model.ready_times().count()
    }

    /// Returns whether `done` came true before `limit`.
    pub fn run_until(&mut self, limit: Millis, mut done: impl FnMut(&Self) -> bool) -> bool {
        while !done(self) {
            if !self.model.step(limit) {
                return false;
            }
        }
        true
    }

    /// The time that the CPU alone needs.
    pub fn floor(&self) -> f64 {
        let (mut work, mut millicores) = (0, self.cluster.machines[0].millicores);
        for (placed, service) in self.pods.iter().map(|placed| (placed, &self.cluster.services[placed.service])) {
            work += if placed.starts { service.start.cpu + sim::LAUNCH_CPU + service.start.tail } else { 0 };
            millicores -= if placed.starts { 0 } else { service.serves_millicores };
        }
        (work * 1000) as f64 / millicores as f64
    }
}
