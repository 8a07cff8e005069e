//! The controller's side: what the watch shows the real core, and its tickets' way to the node.

use std::ops::Range;

use rampmeter_core::{DEFAULT_MAX_WAIT, Gate, Millis, News, Order, Pacer, Pod, PodId, SECOND, Share, Stage, Write};

use crate::agenda::Happening;
use crate::counters::NODE_CLOCK;
use crate::replica::{State, Stored};
use crate::{Machine, Model, Strategy};

/// From a decision to the file in the pod's volume, as measured on a real node.
const TICKET_DELAY: Range<Millis> = 100..1100;
/// From a decision to lift a gate until the pod has its node.
const SCHEDULING: Millis = 100;
/// The pods that the webhook takes to be ahead of a new one, on a large wake.
const LONGEST_BACKLOG: usize = 110;

impl Model {
    /// The standby takes over, or else a controller that knows only what the cluster shows.
    pub fn start_controller(&mut self) {
        let pacer = self.standby.take().unwrap_or_else(|| self.listed());
        (self.pacer, self.is_unattended) = (Some(pacer), false);
        for node in &mut self.nodes {
            (node.last_read, node.refreshed) = (None, node.pods.clone());
        }
    }

    pub(crate) fn listed(&self) -> Pacer {
        let (mut pacer, cluster) = (Pacer::new(None, self.write_rate), &self.cluster);
        let machines = self.node_named.values().map(|&node| &cluster.machines[node]);
        let nodes = machines.filter(|machine| cluster.origin + machine.arrives <= self.now).map(Machine::news);
        let namespaces =
            cluster.namespaces.iter().map(|(name, own)| News::Namespace(name.to_string(), Some(own.clone())));
        let policies = cluster.policies.iter().map(|policy| News::Policy(policy.clone(), Vec::new()));
        let profiles = cluster.profiles.iter().map(|(&owner, learned)| News::Profile(owner, Some(learned.clone())));
        let revision = self.log.as_ref().map(|log| log.events.len() as u64);
        let pods = (0..self.pods.len()).filter_map(|pod| Some(News::Pod(revision, self.facts(pod)?.into())));
        for news in nodes.chain(namespaces).chain(policies).chain(profiles).chain(pods).chain([News::EndList]) {
            pacer.hear(self.now, news);
        }
        pacer
    }

    /// The pod's name is its number, which is how a ticket finds its way back.
    pub(crate) fn store(&mut self, pod: usize) {
        if self.run.strategy != Strategy::Rampmeter {
            return;
        }
        let (service, name) = (self.service(pod), pod.to_string().into());
        let uid = match self.replicas[pod].moves {
            0 => std::sync::Arc::clone(&name),
            moves => format!("{name}-{moves}").into(),
        };
        let id = PodId { namespace: service.pod.id.namespace.clone(), uid, name };
        let ticket = self.has_waiter(pod).then(|| {
            if self.is_unattended {
                return service.terms.unattended_ticket(DEFAULT_MAX_WAIT);
            }
            let backlog = (self.pods[pod].number as usize).min(LONGEST_BACKLOG);
            let ticket = service.terms.first_ticket(backlog, DEFAULT_MAX_WAIT);
            ticket.lengthened_by(self.pacer.as_ref().map_or(0, Pacer::write_backlog))
        });
        let stage = self.stage(pod).unwrap_or(Stage::Preparing);
        let gate =
            if stage != Stage::Preparing && service.pod.gate != Gate::None { Gate::Lifted } else { service.pod.gate };
        let (now, began) = (self.now, self.began(pod));
        let replica = &mut self.replicas[pod];
        replica.volume.clone_from(&ticket);
        replica.stored = Some(
            Stored {
                id,
                gate,
                ticket,
                report: None,
                stage,
                told: now,
                began,
                last_exit: None,
                created: now,
                edited: None,
            }
            .into(),
        );
        self.show(pod);
    }

    /// Times on a node come in whole seconds.
    fn stage(&self, pod: usize) -> Option<Stage> {
        let (replica, whole) = (&self.replicas[pod], |time: Millis| time / SECOND * SECOND);
        let boots = self.boots;
        Some(match replica.state {
            State::SetUp => return None,
            State::Waiting(ref waiting) => Stage::Waiting { run: boots, age: self.now - whole(waiting.began) },
            State::Launching => Stage::Launching,
            State::BackOff => Stage::Stopped,
            State::Running { began, ready, .. } => {
                let is_unprobed = self.service(pod).pod.patience.ready_signal.is_none();
                let ready_after = if is_unprobed { Some(0) } else { ready.map(|ready| whole(ready) - whole(began)) };
                Stage::Running { run: boots + replica.trace.restarts, age: self.now - whole(began), ready_after }
            }
        })
    }

    pub(crate) fn send_status(&mut self, pod: usize) {
        let (began, last_exit) = (self.began(pod), self.replicas[pod].last_exit);
        if let (Some(stage), Some(stored)) = (self.stage(pod), &mut self.replicas[pod].stored) {
            (stored.stage, stored.told, stored.began, stored.last_exit) = (stage, self.now, began, last_exit);
            self.show(pod);
        }
    }

    fn began(&self, pod: usize) -> Option<Millis> {
        if let State::Running { began, .. } = self.replicas[pod].state {
            Some(NODE_CLOCK + began / SECOND * SECOND)
        } else {
            None
        }
    }

    pub(crate) fn facts(&self, pod: usize) -> Option<Pod> {
        let stored = self.replicas[pod].stored.as_ref()?;
        let (template, mut stage) = (stored.edited.as_deref().unwrap_or(&self.service(pod).pod), stored.stage);
        if let Stage::Running { age, .. } | Stage::Waiting { age, .. } = &mut stage {
            *age = (*age + self.now - stored.told).saturating_add_signed(self.clock_skew);
        }
        let node = &self.cluster.machines[self.pods[pod].node].name;
        let is_cheap = self.is_cheap[self.pods[pod].service];
        let has_started = stage.is_ready() && template.patience.ready_signal.is_some();
        let limit_millicores =
            self.boosted_millicores(pod).filter(|_| !has_started).or(template.share.limit_millicores);
        Some(Pod {
            id: stored.id.clone(),
            share: Share { limit_millicores, ..template.share },
            node: (!matches!(stored.gate, Gate::Closed { .. })).then(|| node.clone()),
            gate: stored.gate,
            has_waiter: template.has_waiter && !is_cheap,
            is_cheap: template.is_cheap || is_cheap,
            created: (stored.created / SECOND) as i64,
            ticket: stored.ticket.clone(),
            report: stored.report.filter(|_| !matches!(stage, Stage::Preparing | Stage::Waiting { .. })),
            stage,
            began_on_node: stored.began,
            last_exit: stored.last_exit,
            labels: template.labels.clone(),
            apps: template.apps.clone(),
            ..*template
        })
    }

    pub(crate) fn show(&mut self, pod: usize) {
        let Some(facts) = self.facts(pod) else { return };
        if let Some(standby) = &mut self.standby {
            standby.hear(self.now, News::Pod(None, facts.clone().into()));
        }
        let Some(pacer) = &mut self.pacer else { return };
        let Some(log) = &mut self.log else { return drop(pacer.hear(self.now, News::Pod(None, facts.into()))) };
        log.events.push(facts);
        let newest = log.events.len();
        for revision in [newest, newest.div_ceil(2), newest].into_iter().take(if self.repeats_events { 3 } else { 1 }) {
            pacer.hear(self.now, News::Pod(Some(revision as u64), log.events[revision - 1].clone().into()));
        }
    }

    pub(crate) fn decide(&mut self) {
        while let Some(notices) = self.pacer.as_mut().and_then(|pacer| pacer.decide(self.now)) {
            // Each becomes an Event.
            self.writes += notices.len() as u64;
            self.log.iter_mut().for_each(|log| log.notices.extend(notices.iter().map(|own| (self.now, own.1.clone()))));
        }
        while let Some(write) = self.pacer.as_mut().and_then(|pacer| pacer.next_write(self.now)) {
            self.carry_out(write);
        }
    }

    fn carry_out(&mut self, write: Write) {
        self.writes += 1;
        self.log.iter_mut().for_each(|log| log.writes.push((self.now, write.clone())));
        let Write { pod, ticket, lifts_gate } = write;
        self.pacer.iter_mut().for_each(|pacer| pacer.write_done(&pod));
        let pod: usize = pod.name.parse().expect("the model names each pod by its number");
        if lifts_gate {
            self.agenda.add(self.now + SCHEDULING, Happening::Bound(pod));
        } else if self.misses_releases > 0 && ticket.order == Order::Go {
            self.misses_releases -= 1;
        } else if !matches!(self.replicas[pod].state, State::Running { .. }) {
            let arrives = self.now + self.replicas[pod].between(TICKET_DELAY) + self.congestion(pod);
            self.agenda.add(arrives, Happening::TicketArrives(pod, Some(ticket.clone().into())));
        }
        self.replicas[pod].stored.iter_mut().for_each(|stored| stored.ticket = Some(ticket.clone()));
        // Seeing its own write come back changes none of the controller's decisions, so that event can wait for the
        // pod's next change.
        if self.log.is_some() || self.standby.is_some() {
            self.show(pod);
        }
    }
}
