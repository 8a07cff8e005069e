//! What tests do to a running model, and what they can see of it.

use std::sync::Arc;

use rampmeter_core::{Millis, News, Notice, Pacer, Pod, Report, SECOND, Write};

use crate::Start;
use crate::agenda::{Agenda, Happening};
use crate::model::Model;
use crate::replica::State;

#[derive(Default)]
pub struct Log {
    pub writes: Vec<(Millis, Write)>,
    pub notices: Vec<(Millis, Notice)>,
    pub reports: Vec<Report>,
    /// When each app began, other than by a restart, and its service.
    pub starts: Vec<(Millis, usize)>,
    /// When, and which pod.
    pub kills: Vec<(Millis, usize)>,
    /// Every event of the pod watch.
    pub(crate) events: Vec<Pod>,
}

impl Model {
    /// Every node goes down, and is back in a few seconds.
    pub fn reboot(&mut self) {
        (self.agenda, self.boots, self.ready) = (Agenda::default(), self.boots + 1, 0);
        self.agenda.add(self.now, Happening::Reads);
        for pod in 0..self.pods.len() {
            self.stop(pod);
            self.replicas[pod].go_down();
            self.agenda.add(self.now + 2 * SECOND, Happening::Created(pod));
        }
    }

    /// No replica runs, until [`Model::start_controller`].
    pub fn fall_asleep(&mut self) {
        (self.pacer, self.is_unattended) = (None, true);
    }

    /// A second replica watches from now on, until [`Model::start_controller`] makes it the leader.
    pub fn start_standby(&mut self) {
        self.standby = Some(self.listed());
    }

    /// Deletes everything, as the cluster would show it.
    pub fn dismantle(&mut self) {
        let nodes = self.cluster.machines.iter().map(|machine| News::NodeGone(machine.name.to_string()));
        let pods = self.replicas.iter_mut().filter_map(|replica| Some(News::PodGone(None, replica.stored.take()?.id)));
        nodes.chain(pods).collect::<Vec<_>>().into_iter().for_each(|news| self.tell(news));
    }

    /// Tells the controller, if one runs.
    pub fn tell(&mut self, news: News) {
        if let Some(pacer) = &mut self.pacer {
            pacer.hear(self.now, news);
        }
    }

    /// From now on the service's starts take this.
    pub fn change_start(&mut self, service: usize, start: Start) {
        Arc::make_mut(&mut self.cluster).services[service].start = start;
    }

    /// Every app is killed, and restarts in place.
    pub fn kill_apps(&mut self) {
        self.ready = 0;
        (0..self.pods.len()).for_each(|pod| self.kill(pod));
    }

    /// Changes a pod behind the controller's back.
    pub fn edit(&mut self, pod: usize, change: impl FnOnce(&mut Pod)) {
        let mut facts = self.pod(pod);
        change(&mut facts);
        self.agenda.add(self.now + SECOND, Happening::TicketArrives(pod, facts.ticket.clone().map(Box::new)));
        let stored = self.replicas[pod].stored.as_mut().expect("the pod has been created");
        (stored.ticket, stored.edited) = (facts.ticket.clone(), Some(facts.into()));
        self.show(pod);
    }

    /// As the API server has it.
    pub fn pod(&self, pod: usize) -> Pod {
        self.facts(pod).expect("the pod has been created")
    }

    /// `None` until it has been created.
    pub fn try_pod(&self, pod: usize) -> Option<Pod> {
        self.facts(pod)
    }

    pub fn pacer(&mut self) -> &mut Pacer {
        self.pacer.as_mut().expect("a controller runs")
    }

    pub fn log(&self) -> &Log {
        self.log.as_ref().expect("the model keeps a log")
    }

    /// For each pod that has to start: its service, and when it turned Ready if it is.
    pub fn ready_times(&self) -> impl Iterator<Item = (usize, Option<Millis>)> {
        let starters = self.pods.iter().zip(&self.replicas).filter(|(placed, _)| placed.starts);
        starters.map(|(placed, own)| {
            (placed.service, if let State::Running { ready, .. } = own.state { ready } else { None })
        })
    }

    pub fn all_ready(&self) -> bool {
        self.ready_times().all(|(_, ready)| ready.is_some())
    }

    /// How many apps run and are not Ready.
    pub fn starting(&self) -> usize {
        self.replicas.iter().filter(|replica| matches!(replica.state, State::Running { ready: None, .. })).count()
    }

    pub fn restarts(&self) -> u32 {
        self.replicas.iter().map(|replica| replica.trace.restarts).sum()
    }
}
