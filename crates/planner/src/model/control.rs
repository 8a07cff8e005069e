//! The controller's side: what the watch shows the real core, and its tickets' way to the node.

use std::ops::Range;

use rampmeter_core::{Action, DEFAULT_MAX_WAIT, Gate, Millis, Pacer, Pod, PodId, SECOND, Stage};

use super::agenda::Happening;
use super::replica::{State, Stored};
use super::{Model, ORIGIN};

/// From a decision to the file in the pod's volume, as measured on a real node.
const TICKET_DELAY: Range<Millis> = 100..1100;
/// From a decision to lift a gate until the pod has its node.
const SCHEDULING: Millis = 100;
/// The pods that the webhook takes to be ahead of a new one, on a large wake.
const LONGEST_BACKLOG: usize = 110;

impl Model<'_> {
    /// It finds the pods that were there before, and leaves them the holds that they keep for a reboot.
    pub(super) fn start_controller(&mut self) {
        let mut pacer = Pacer::new(DEFAULT_MAX_WAIT);
        for machine in self.pods.iter().map(|pod| &self.scenario.machines[pod.node]) {
            pacer.node_changed(self.now, &machine.name, machine.allocatable.millicores, true);
        }
        for (name, labels) in &self.scenario.namespaces {
            pacer.namespace_changed(self.now, name, Some(labels.clone()));
        }
        self.scenario.policies.iter().for_each(|policy| pacer.policy_changed(self.now, policy.clone()));
        self.scenario.profiles.iter().for_each(|(&owner, learned)| pacer.profile_stored(owner, Some(learned.clone())));
        self.pacer = Some(pacer);
        let is_reboot = self.is_reboot();
        for (pod, _) in self.pods.iter().enumerate().filter(|(_, placed)| is_reboot || !placed.starts) {
            self.replicas[pod].state = State::Running { began: 0, answers: true, ready: Some(SECOND) };
            self.store(pod);
        }
        self.pacer.iter_mut().for_each(|pacer| pacer.end_list(ORIGIN));
        self.decide();
        self.writes = 0;
        for (replica, _) in self.replicas.iter_mut().zip(self.pods).filter(|(_, placed)| placed.starts) {
            replica.state = State::SetUp;
            replica.volume = replica.stored.as_ref().and_then(|stored| stored.ticket.clone());
        }
    }

    /// The pod's name is its number, which is how a ticket finds its way back.
    pub(super) fn store(&mut self, pod: usize) {
        if self.pacer.is_none() {
            return;
        }
        let (service, name) = (self.service(pod), pod.to_string().into());
        let id = PodId { namespace: service.pod.id.namespace.clone(), uid: std::sync::Arc::clone(&name), name };
        let ticket = self.has_waiter(pod).then(|| {
            service.terms.first_ticket((self.pods[pod].number as usize).min(LONGEST_BACKLOG), DEFAULT_MAX_WAIT)
        });
        let stage = self.stage(pod).unwrap_or(Stage::Preparing);
        let gate =
            if stage != Stage::Preparing && service.pod.gate != Gate::None { Gate::Lifted } else { service.pod.gate };
        let replica = &mut self.replicas[pod];
        replica.volume.clone_from(&ticket);
        replica.stored = Some(Stored { id, gate, ticket, report: None, stage, created: self.now }.into());
        self.show(pod);
    }

    /// Times on a node come in whole seconds.
    fn stage(&self, pod: usize) -> Option<Stage> {
        let (replica, whole) = (&self.replicas[pod], |time: Millis| time / SECOND * SECOND);
        let boots = u32::from(self.is_reboot() && self.now > ORIGIN);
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

    pub(super) fn send_status(&mut self, pod: usize) {
        if let (Some(stage), Some(stored)) = (self.stage(pod), &mut self.replicas[pod].stored) {
            stored.stage = stage;
            self.show(pod);
        }
    }

    pub(super) fn show(&mut self, pod: usize) {
        let template = &self.service(pod).pod;
        let (Some(stored), Some(pacer)) = (&self.replicas[pod].stored, &mut self.pacer) else { return };
        let facts = Pod {
            id: stored.id.clone(),
            node: (!matches!(stored.gate, Gate::Closed { .. })).then(|| self.nodes[self.pods[pod].node].name.clone()),
            gate: stored.gate,
            created: (stored.created / SECOND) as i64,
            ticket: stored.ticket.clone(),
            report: stored.report,
            stage: stored.stage,
            labels: template.labels.clone(),
            ..*template
        };
        pacer.pod_changed(self.now, None, facts);
    }

    pub(super) fn decide(&mut self) {
        for action in self.pacer.as_mut().map(|pacer| pacer.decide(self.now)).unwrap_or_default() {
            self.writes += 1;
            let lifts_gate = matches!(action, Action::Lift { .. });
            let (Action::Write { pod, ticket } | Action::Lift { pod, ticket }) = action else { continue };
            let pod: usize = pod.name.parse().expect("the model names each pod by its number");
            if lifts_gate {
                self.agenda.add(self.now + SCHEDULING, Happening::Bound(pod));
            } else if !matches!(self.replicas[pod].state, State::Running { .. }) {
                let arrives = self.now + self.replicas[pod].between(TICKET_DELAY) + self.congestion(pod);
                self.agenda.add(arrives, Happening::TicketArrives(pod, ticket.clone().into()));
            }
            // Its echo on the watch decides nothing, so the core sees it with the pod's next change.
            self.replicas[pod].stored.iter_mut().for_each(|stored| stored.ticket = Some(ticket.clone()));
        }
    }
}
