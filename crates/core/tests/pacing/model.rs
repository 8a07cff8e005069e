//! A one-node cluster on a virtual clock, with the real core and waiters and the kubelet's latencies.
//!
//! It shares no arithmetic with the core's forecast, so that it can catch the forecast out.

use std::collections::VecDeque;
use std::sync::Arc;

use rampmeter_core::waiter::{Cpu, Load, Step, Waiter};
use rampmeter_core::*;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

const STEP: Millis = 50;
pub const NODE: &str = "node";

#[derive(Clone, Debug)]
pub struct Service {
    pub replicas: u32,
    pub cost: Millis,
    pub tail: Millis,
    /// Probe tries before the kill.
    pub failures: u64,
    pub period: Millis,
    pub request: u64,
    pub limit: Option<u64>,
    pub declared: bool,
    /// How long its own image takes to arrive. With `None` it shares one that is on the node.
    pub pull: Option<Millis>,
    pub priority: i32,
    pub namespace: &'static str,
}

impl Service {
    pub fn new(replicas: u32, cost: Millis, patience: Millis) -> Self {
        let (failures, period) = (patience / SECOND, SECOND);
        Self {
            replicas,
            cost,
            tail: 0,
            failures,
            period,
            request: 10,
            limit: None,
            declared: false,
            pull: None,
            priority: 0,
            namespace: "test",
        }
    }

    fn cores(&self) -> f64 {
        self.limit.map_or(1.0, |limit| limit as f64 / 1000.0).min(1.0)
    }
}

enum State {
    Uncreated { until: Millis },
    Sandbox { until: Millis },
    Waiting { waiter: Waiter, began: Millis, wakes: Millis, idle_then: Option<(Millis, f64)> },
    Launching { since: Millis },
    Running { began: Millis, done: f64, failures: u64, ready: Option<Millis> },
    BackOff { until: Millis },
}

struct Replica {
    service: usize,
    pod: Pod,
    state: State,
    /// Tickets on their way to the waiter's volume; the first is the one that it can read.
    volume: VecDeque<(Millis, Option<Ticket>)>,
    phase: Millis,
    runs: u32,
    boots: u32,
    /// When the kubelet gets round to telling of its last change.
    news_due: Option<Millis>,
}

pub struct Model {
    pub now: Millis,
    pub pacer: Option<Pacer>,
    pub restarts: u32,
    pub actions: Vec<(Millis, Action)>,
    pub reports: Vec<Report>,
    /// When each app began, and its service.
    pub starts: Vec<(Millis, usize)>,
    policies: Vec<Arc<Policy>>,
    /// CPU that other work takes before any pod gets some.
    pub other_cores: f64,
    /// Show the pacer each event twice, with an old one in between.
    pub echo: bool,
    /// How far the controller's wall clock is ahead of the node's.
    pub clock_skew: i64,
    /// Until then the kubelet is short of CPU, and late with everything.
    congested_until: Millis,
    cores: f64,
    services: Vec<Service>,
    replicas: Vec<Replica>,
    images_arrive: Vec<Option<Millis>>,
    history: Vec<Pod>,
    idle: f64,
    random: StdRng,
}

impl Model {
    pub fn new(cores: u64, services: &[Service], seed: u64) -> Self {
        Self::with_setup_time(cores, services, seed, None)
    }

    /// As measured where the kubelet and the control plane share one core.
    pub fn congested(cores: u64, services: &[Service], seed: u64) -> Self {
        Self::with_setup_time(cores, services, seed, Some(600))
    }

    fn with_setup_time(cores: u64, services: &[Service], seed: u64, setup_time: Option<Millis>) -> Self {
        let mut random = StdRng::seed_from_u64(seed);
        let mut replicas = Vec::new();
        for (index, service) in services.iter().enumerate() {
            let created = setup_time.map(|time| time * replicas.len() as Millis);
            for replica in 0..service.replicas {
                let name = format!("{index}-{replica}");
                let ticket = Some(Ticket::first(replicas.len(), DEFAULT_MAX_WAIT));
                let pod = Pod {
                    id: PodId { namespace: service.namespace.into(), name: name.as_str().into(), uid: name.into() },
                    node: Some(NODE.into()),
                    labels: Labels::from([("service".into(), index.to_string())]).into(),
                    requests: Requests { millicores: service.request, bytes: 0 },
                    is_deleted: false,
                    workload: index as u64,
                    owner: None,
                    images: service.pull.map_or(u64::MAX, |_| index as u64),
                    priority: service.priority,
                    created: created.map_or(index as i64 / 5, |time| (time / SECOND) as i64),
                    share: Share {
                        tier: Tier::Burstable,
                        request_millicores: service.request,
                        limit_millicores: service.limit,
                    },
                    patience: Patience {
                        kills_after: Some((service.failures - 1) * service.period),
                        ready_signal: Some(ReadySignal { delay: 0, period: service.period }),
                    },
                    declared_cost: service.declared.then_some(service.cost),
                    has_deadline: false,
                    has_waiter: true,
                    waiter_is_first: true,
                    gate: Gate::None,
                    ticket: ticket.clone(),
                    report: None,
                    stage: Stage::Preparing,
                    began_apart: false,
                };
                let state = match created {
                    Some(until) => State::Uncreated { until },
                    None => {
                        State::Sandbox { until: 1500 + 120 * replicas.len() as Millis + random.random_range(0..800) }
                    }
                };
                let (volume, phase) = (VecDeque::from([(0, ticket)]), random.random_range(0..200) * STEP);
                replicas.push(Replica { service: index, pod, state, volume, phase, runs: 0, boots: 0, news_due: None });
            }
        }
        let mut model = Self {
            now: 0,
            pacer: None,
            restarts: 0,
            actions: Vec::new(),
            reports: Vec::new(),
            starts: Vec::new(),
            policies: Vec::new(),
            other_cores: 0.0,
            echo: false,
            clock_skew: 0,
            congested_until: setup_time.map_or(0, |time| time * replicas.len() as Millis + 3 * SECOND),
            cores: cores as f64,
            services: services.to_vec(),
            replicas: Vec::new(),
            images_arrive: vec![None; services.len()],
            history: Vec::new(),
            idle: 0.0,
            random,
        };
        model.start_controller();
        model.replicas = replicas;
        if setup_time.is_none() {
            (0..model.replicas.len()).for_each(|index| model.publish(index));
        }
        model
    }

    /// As if the policies had been there when the pods were created.
    pub fn under(mut self, policies: impl IntoIterator<Item = Policy>) -> Self {
        self.policies = policies.into_iter().map(Arc::new).collect();
        for (index, replica) in self.replicas.iter_mut().enumerate() {
            let terms = Terms::of(&self.policies, &Labels::new(), &replica.pod.labels);
            replica.pod.ticket = Some(terms.first_ticket(index, DEFAULT_MAX_WAIT));
            replica.volume = VecDeque::from([(0, replica.pod.ticket.clone())]);
        }
        self.start_controller();
        self
    }

    /// A controller that knows only what the cluster shows.
    pub fn start_controller(&mut self) {
        let mut pacer = Pacer::new(DEFAULT_MAX_WAIT);
        pacer.node_changed(self.now, NODE, self.cores as u64 * 1000, true);
        self.policies.iter().for_each(|policy| pacer.policy_changed(self.now, policy.clone()));
        for replica in self.replicas.iter().filter(|replica| !matches!(replica.state, State::Uncreated { .. })) {
            let mut pod = replica.pod.clone();
            if let (Stage::Running { age, .. }, State::Running { began, .. }) = (&mut pod.stage, &replica.state) {
                *age = self.now - began / SECOND * SECOND;
            }
            if let (Stage::Waiting { age, .. }, State::Waiting { began, .. }) = (&mut pod.stage, &replica.state) {
                *age = self.now - began;
            }
            pacer.pod_changed(self.now, Some(self.history.len() as u64), pod);
        }
        assert_eq!(pacer.decide(self.now), [], "nothing is decided before the first sync");
        pacer.end_list(self.now);
        self.pacer = Some(pacer);
    }

    pub fn reboot(&mut self) {
        for replica in &mut self.replicas {
            replica.state = State::Sandbox { until: self.now + self.random.random_range(3000..8000) };
            (replica.boots, replica.runs) = (replica.boots + 1, replica.runs + 1);
        }
    }

    /// Deletes everything, as the cluster would show it.
    pub fn dismantle(&mut self) {
        let Some(pacer) = &mut self.pacer else { return };
        pacer.node_gone(self.now, NODE);
        self.replicas.drain(..).for_each(|replica| pacer.pod_gone(self.now, None, &replica.pod.id));
    }

    /// Changes a pod behind the controller's back.
    pub fn edit(&mut self, index: usize, change: impl FnOnce(&mut Pod)) {
        let replica = &mut self.replicas[index];
        change(&mut replica.pod);
        replica.volume.push_back((self.now + SECOND, replica.pod.ticket.clone()));
        self.publish(index);
    }

    pub fn pacer(&mut self) -> &mut Pacer {
        self.pacer.as_mut().unwrap()
    }

    pub fn ready_times(&self) -> Vec<Millis> {
        let ready = |replica: &Replica| if let State::Running { ready, .. } = replica.state { ready } else { None };
        self.replicas.iter().filter_map(ready).collect()
    }

    pub fn is_ready(&self, service: usize) -> bool {
        let mut own = self.replicas.iter().filter(|replica| replica.service == service);
        own.all(|replica| matches!(replica.state, State::Running { ready: Some(_), .. }))
    }

    pub fn pod(&self, index: usize) -> Pod {
        self.replicas[index].pod.clone()
    }

    pub fn all_ready(&self) -> bool {
        self.ready_times().len() == self.replicas.len()
    }

    pub fn all_released(&self) -> bool {
        self.reports.len() >= self.replicas.len()
    }

    pub fn starting(&self) -> usize {
        self.replicas.iter().filter(|replica| matches!(replica.state, State::Running { ready: None, .. })).count()
    }

    /// The time that the CPU alone needs.
    pub fn floor(&self) -> f64 {
        let work = |service: &Service| u64::from(service.replicas) * (service.cost + service.tail);
        self.services.iter().map(work).sum::<Millis>() as f64 / self.cores
    }

    /// Returns whether `done` came true before `limit`.
    pub fn run_until(&mut self, limit: Millis, mut done: impl FnMut(&Self) -> bool) -> bool {
        while !done(self) {
            if self.now >= limit {
                return false;
            }
            self.now += STEP;
            self.burn();
            (0..self.replicas.len()).for_each(|index| self.step_replica(index));
            self.control();
        }
        true
    }

    fn burn(&mut self) {
        let mut hungry: Vec<(&Service, &mut f64)> = Vec::new();
        for replica in &mut self.replicas {
            let service = &self.services[replica.service];
            if let State::Running { done, .. } = &mut replica.state
                && *done < (service.cost + service.tail) as f64
            {
                hungry.push((service, done));
            }
        }
        // The water level at which the weighted, capped shares use up the CPU.
        let free = (self.cores - self.other_cores).max(0.0);
        let given = |service: &Service, level: f64| service.cores().min(level * service.request as f64);
        let (mut low, mut high) = (0.0, 1.0);
        for _ in 0..24 {
            let level = (low + high) / 2.0;
            let used: f64 = hungry.iter().map(|(service, _)| given(service, level)).sum();
            if used > free { high = level } else { low = level }
        }
        self.idle += free * STEP as f64;
        for (service, done) in hungry {
            let used = (given(service, low) * STEP as f64).min((service.cost + service.tail) as f64 - *done + 1e-6);
            *done += used;
            self.idle -= used;
        }
    }

    /// The extra time that the kubelet takes over something, at most `longest`.
    fn delay(&mut self, longest: Millis) -> Millis {
        if self.now < self.congested_until { self.random.random_range(0..=longest) } else { 0 }
    }

    fn step_replica(&mut self, index: usize) {
        let (sync_delay, news_delay) = (self.delay(1200), self.delay(self.now / 2).min(self.delay(self.now)));
        let (now, replica) = (self.now, &mut self.replicas[index]);
        let service = &self.services[replica.service];
        while replica.volume.get(1).is_some_and(|&(at, _)| at <= now) {
            replica.volume.pop_front();
        }
        // The kubelet notices containers that have come or gone once a second.
        let relists = now.is_multiple_of(SECOND);
        let started = State::Running { began: now, done: 0.0, failures: 0, ready: None };
        match &mut replica.state {
            State::Uncreated { until } if now >= *until => {
                replica.state = State::Sandbox { until: now + 1200 + sync_delay };
                return self.publish(index);
            }
            State::Sandbox { until } if now >= *until => {
                let waiter = Waiter::new(self.random.random());
                replica.state = State::Waiting { waiter, began: now, wakes: now, idle_then: None };
            }
            State::Waiting { waiter, began, wakes, idle_then } if now >= *wakes => {
                let cpu = idle_then.map_or(Cpu::Unmeasured, |(then, idle)| {
                    let idle_millicores = ((self.idle - idle) * 1000.0 / (now - then) as f64) as u64;
                    let busy_millicores = (self.cores as u64 * 1000).saturating_sub(idle_millicores);
                    Cpu::Seen(Load { idle_millicores, busy_millicores })
                });
                match waiter.step(now - *began, replica.volume[0].1.as_ref(), cpu) {
                    Step::Sleep { duration, watch_cpu } => {
                        (*wakes, *idle_then) = (now + duration, watch_cpu.then_some((now, self.idle)));
                    }
                    Step::Go(report) => {
                        replica.pod.report = Some(report);
                        self.reports.push(report);
                        replica.state = State::Launching { since: (now + 100).next_multiple_of(SECOND) + sync_delay };
                    }
                }
            }
            State::Launching { since } if now >= *since + 200 => {
                let arrives = *self.images_arrive[replica.service].get_or_insert(now + service.pull.unwrap_or(0));
                if now >= arrives {
                    self.starts.push((now, replica.service));
                    replica.state = started;
                }
            }
            State::BackOff { until } if now >= *until => replica.state = started,
            State::Running { done, failures, ready: ready @ None, .. }
                if (now + replica.phase).is_multiple_of(service.period) =>
            {
                *failures += 1;
                if *done >= service.cost as f64 {
                    *ready = Some(now + sync_delay);
                } else if *failures >= service.failures {
                    replica.state = State::BackOff { until: now + (SECOND << (3 * replica.runs).min(8)) };
                    replica.runs += 1;
                    self.restarts += 1;
                }
            }
            _ => {}
        }
        let stage = match replica.state {
            State::Uncreated { .. } | State::Sandbox { .. } => replica.pod.stage,
            State::Waiting { .. } => Stage::Waiting { run: replica.boots, age: 0 },
            State::Launching { .. } => Stage::Launching,
            State::BackOff { .. } => Stage::Stopped,
            State::Running { began, ready, .. } => {
                let ready_after = ready.filter(|&at| at <= now).map(|at| (at / SECOND - began / SECOND) * SECOND);
                let age = (now - began / SECOND * SECOND).saturating_add_signed(self.clock_skew);
                Stage::Running { run: replica.runs, age, ready_after }
            }
        };
        let ageless = |stage| match stage {
            Stage::Running { run, ready_after, .. } => Stage::Running { run, age: 0, ready_after },
            other => other,
        };
        if relists && ageless(stage) != ageless(replica.pod.stage) {
            replica.news_due.get_or_insert((now + news_delay).min(self.congested_until + 2 * SECOND));
        }
        if replica.news_due.take_if(|due| *due <= now).is_some() {
            replica.pod.stage = stage;
            self.publish(index);
        }
    }

    fn publish(&mut self, index: usize) {
        self.history.push(self.replicas[index].pod.clone());
        let Some(pacer) = &mut self.pacer else { return };
        let newest = self.history.len();
        let revisions = if self.echo { vec![newest, newest.div_ceil(2), newest] } else { vec![newest] };
        for revision in revisions {
            pacer.pod_changed(self.now, Some(revision as u64), self.history[revision - 1].clone());
        }
    }

    fn control(&mut self) {
        let Some(pacer) = &mut self.pacer else { return };
        for action in pacer.decide(self.now) {
            if let Action::Write { pod, ticket } = &action {
                let index = self.replicas.iter().position(|replica| replica.pod.id == *pod).unwrap();
                let arrives = self.now + self.random.random_range(100..600) + self.delay(1200);
                self.replicas[index].pod.ticket = Some(ticket.clone());
                self.replicas[index].volume.push_back((arrives, Some(ticket.clone())));
                self.publish(index);
            }
            self.actions.push((self.now, action));
        }
    }
}
