//! One node's pods, kept up to date with events and with time. Each event costs work in proportion to its node.

use std::sync::Arc;

use super::entry::{Entry, Phase};
use super::replicas::Enrolment;
use super::steps::{self, Lessons};
use crate::cpu::{Cpu, LEAST_PART};
use crate::estimate::load::{SMALL_LOAD, Sightings};
use crate::estimate::profiles::Profiles;
use crate::policy::steer::Crowding;
use crate::{Cost, Millis, Notice, Pod, PodId, SECOND, Stage, Tier};

/// Margin: the step in which CPU time is handed to starts, and the shortest between two rounds. It is well below every
/// latency of the kubelet.
pub(super) const TICK: Millis = 250;

#[derive(Debug, Default)]
pub(super) struct Node {
    pub name: Arc<str>,
    /// `None` until the Node object is seen, and after it is gone.
    pub millicores: Option<u64>,
    /// The machine's CPUs, or 0 where we have not been told.
    pub capacity: u64,
    pub is_down: bool,
    /// In the order of their ids. Each is boxed, because a growing list of whole entries would fragment the heap.
    #[expect(clippy::vec_box)]
    pub entries: Vec<Box<Entry>>,
    served_until: Millis,
    /// When a paced pod was last seen to be starting, and when one last turned Ready.
    pub last_start: Millis,
    pub last_ready: Millis,
    pub seen: Sightings,
    /// A cached answer for steering, with the time until which it holds.
    pub crowding: Option<(Millis, Crowding)>,
}

impl Node {
    pub fn named(name: Arc<str>) -> Self {
        Self { name, ..Self::default() }
    }

    pub fn allocatable_cores(&self) -> f64 {
        self.millicores.unwrap_or(1000).max(100) as f64 / 1000.0
    }

    /// The cores that its pods share.
    pub fn cores(&self) -> f64 {
        self.allocatable_cores().min(self.seen.shared_cpus.map_or(f64::INFINITY, |cpus| cpus as f64))
    }

    /// The most cores that a pod could use here.
    pub fn cpus(&self) -> f64 {
        self.allocatable_cores().ceil().max(self.capacity as f64)
    }

    /// Its CPU, with the load of the pods that are not starting.
    pub fn cpu(&self, now: Millis) -> Cpu {
        let (all, has_counters) = (self.cores(), self.seen.has_counters(now));
        let burstable = self.entries.iter().map(|entry| entry.pod.share).filter(|share| share.tier == Tier::Burstable);
        let burstable_millicores = burstable.fold(0, |sum: u64, share| sum.saturating_add(share.request_millicores));
        let mut cpu = Cpu { has_cgroup_v1: self.seen.has_cgroup_v1, burstable_millicores, ..Cpu::idle(all) };
        let has_own_cores = |entry: &Entry| all < self.allocatable_cores() && entry.pod.share.may_be_exclusive();
        for entry in self.entries.iter().filter(|entry| has_counters && !has_own_cores(entry)) {
            match entry.notes.meter.cores.unwrap_or(0.0) {
                cores @ ..SMALL_LOAD => cpu.cores -= cores,
                cores => cpu.serving.push(cpu.claim(entry.pod.share, cores)),
            }
        }
        let unmetered = if has_counters { 0.0 } else { self.seen.other_load(now) };
        Cpu { cores: (cpu.cores - unmetered).max(all * LEAST_PART), ..cpu }
    }

    /// Its `cpu` until its load is first seen, as when a wake has just begun: running pods may use what they request.
    pub fn wary_cpu(&self, now: Millis, cpu: &Cpu) -> Cpu {
        let is_load_seen = match self.seen.has_counters(now) {
            true => self.count(|entry| entry.notes.meter.cores.is_some()) > 0,
            false => self.seen.has_other_load(now),
        };
        let unseen = self.entries.iter().filter(|entry| !is_load_seen && !entry.is_waiting() && !entry.is_starting());
        let requested = unseen.map(|entry| entry.pod.share.request_millicores as f64 / 1000.0).sum::<f64>();
        Cpu { cores: (cpu.cores - requested).max(self.cores() * LEAST_PART), ..cpu.clone() }
    }

    pub fn lessons<'a>(&self, now: Millis, profiles: &'a mut Profiles) -> Lessons<'a> {
        Lessons { profiles, cpus: self.cpus(), free_cores: self.cpu(now).unused() }
    }

    pub fn find(&self, id: &PodId) -> Result<usize, usize> {
        self.entries.binary_search_by(|entry| entry.pod.id.cmp(id))
    }

    pub fn count(&self, is_wanted: impl Fn(&Entry) -> bool) -> usize {
        self.entries.iter().filter(|entry| is_wanted(entry)).count()
    }

    pub fn cost(&self, profiles: &Profiles, pod: &Pod) -> Cost {
        let cost = profiles.cost(pod);
        Cost { cores: Some(cost.cores.unwrap_or(0.0).max(self.seen.least_cores())), ..cost }
    }

    /// Brings the costs of the pods that are under way up to date.
    pub fn reprice(&mut self, profiles: &Profiles) {
        for index in 0..self.entries.len() {
            if !matches!(self.entries[index].notes.phase, Phase::Settled) {
                self.entries[index].cost = self.cost(profiles, &self.entries[index].pod);
            }
        }
    }

    /// Returns whether the event may call for a new decision, which seeing our own ticket come back does not. `live`
    /// says that it has just come from the watch. Otherwise it comes from a list, and may describe something long past.
    pub fn observe(
        &mut self,
        now: Millis,
        mut pod: Pod,
        enrolment: Enrolment,
        live: bool,
        profiles: &mut Profiles,
    ) -> (bool, Option<Notice>) {
        profiles.add_pod(&pod);
        pod.node = Some(self.name.clone());
        let found = self.find(&pod.id);
        let index = found.unwrap_or_else(|index| index);
        let before = if found.is_ok() {
            // Keep the old id, whose strings other structures share.
            pod.id = self.entries[index].pod.id.clone();
            Some(std::mem::replace(&mut self.entries[index].pod, pod))
        } else {
            self.entries.insert(index, Entry::new(now, pod, live).into());
            None
        };
        before.iter().for_each(|before| profiles.remove_pod(before));
        let entry = &mut *self.entries[index];
        let (ticket, stage) = (entry.pod.ticket.as_ref(), entry.pod.stage);
        let has_new_ticket =
            before.as_ref().is_some_and(|old| entry.delivery.see(old.ticket.as_ref(), ticket, live.then_some(now)));
        // A standby has not worked out how long the queue needs, so it keeps the longer `maxWait` on the ticket. A leader
        // has its own figure, and a different one is forged.
        if has_new_ticket && entry.notes.held_for.is_none() {
            entry.notes.needed_wait = ticket.and_then(|ticket| ticket.max_wait_ms).unwrap_or(0);
        }
        if has_new_ticket && entry.is_released() {
            entry.notes.left_queue = now;
        }
        let is_same = before.as_ref().is_some_and(|before| steps::is_same_state(before, &entry.pod));
        let is_news = has_new_ticket || !is_same || !entry.terms().is_same(&enrolment.terms);
        (entry.enrolment, entry.notes.is_unlisted) = (enrolment, false);
        let age = if let (Stage::Running { age, .. }, false) = (stage, live) { age.saturating_sub(SECOND) } else { 0 };
        steps::update_standing(now, entry, now.saturating_sub(age));
        if entry.is_starting() && entry.pod.has_waiter && entry.notes.failed_starts == 0 {
            self.last_start = now;
        }

        let has_left = matches!(stage, Stage::Launching | Stage::Running { .. });
        let report = entry.pod.report.filter(|_| has_left && (entry.is_waiting() || before.is_none()));
        if let Some(report) = report {
            // A pod with exclusive cores sees only those, and an old report may be from before others were given away.
            let cpus = report.cpus.filter(|&cpus| cpus > 0 && live && !entry.pod.share.may_be_exclusive());
            self.seen.shared_cpus = cpus.or(self.seen.shared_cpus);
            self.seen.has_cgroup_v1 = report.cgroup.map_or(self.seen.has_cgroup_v1, |version| version == 1);
        }
        let mut notice = report.filter(|_| live && before.is_some()).map(Notice::Left);
        if !before.as_ref().is_some_and(|before| steps::is_same_step(before.stage, stage)) {
            let live = live && before.is_some();
            notice = notice.or(steps::begin(now, entry, live, &mut self.seen, profiles));
        }
        self.entries[index].cost = self.cost(profiles, &self.entries[index].pod);
        self.serve(now, 0);
        self.follow_start(now, index, live && before.is_some_and(|before| !before.stage.is_ready()), profiles);
        (is_news, notice)
    }

    fn follow_start(&mut self, now: Millis, index: usize, was_unready: bool, profiles: &mut Profiles) {
        let (mut lessons, entry) = (self.lessons(now, profiles), &mut *self.entries[index]);
        let (patience, stage) = (entry.pod.patience, entry.pod.stage);
        let is_over = stage.is_ready() && patience.ready_signal.is_some();
        if let Some(start) = entry.start_mut().filter(|start| start.took.is_none() && !is_over) {
            start.patience = patience;
        }
        let Stage::Running { ready_after: Some(took), .. } = stage else { return };
        if was_unready && entry.start().is_some() {
            self.last_ready = if entry.pod.has_waiter { now } else { self.last_ready };
            lessons.profiles.watch(now, &entry.pod);
        }
        if is_over {
            if let Some(start) = entry.start_mut().filter(|start| start.took.is_none()) {
                start.took = Some(took);
                lessons.learn(now, entry);
            }
            steps::come_up(now, entry, lessons.profiles);
        }
    }

    /// Hands out the CPU time that has passed, and stops following the starts that are over.
    pub fn advance(&mut self, now: Millis, profiles: &mut Profiles) {
        // A standby may not have looked for a long time.
        let step = TICK.max(now.saturating_sub(self.served_until) / 20);
        while self.served_until < now {
            let time = step.min(now - self.served_until);
            self.served_until += time;
            self.serve(self.served_until, time);
        }
        for entry in &mut self.entries {
            let Some(start) = entry.start_mut() else { continue };
            // With no probe of its start, it is taken to be done when its owner's probes would have tried it.
            let is_unprobed = start.patience.ready_signal.is_none();
            let is_done = is_unprobed && start.took.is_none() && start.has_had_its_time(now);
            start.took = start.took.or(is_done.then_some(start.age(now)));
            let has_expired = now >= start.expires();
            entry.notes.failed_starts = if is_done { 0 } else { entry.notes.failed_starts };
            if has_expired {
                entry.enter(now, Phase::Settled);
                is_unprobed.then(|| steps::come_up(now, entry, profiles));
            }
        }
    }

    /// Divides the CPU among the starts. One that should be done or asleep takes nothing from the others, but is still
    /// told what it could have had.
    fn serve(&mut self, now: Millis, time: Millis) {
        if self.entries.iter().all(|entry| entry.start().is_none() && !entry.is_coming()) {
            return;
        }
        let (cpu, seen) = (self.cpu(now), &self.seen);
        let mut jobs: Vec<_> =
            self.entries.iter_mut().filter_map(|entry| Some((entry.job(now, cpu.cores, seen)?, entry))).collect();
        let computing = jobs.iter().map(|(job, _)| job).filter(|job| job.is_computing());
        let division = cpu.divide(computing.map(|job| cpu.claim(job.share, job.cores)));
        for (job, entry) in &mut jobs {
            let offer = division.cores(cpu.claim(job.share, job.cores));
            match entry.start_mut() {
                Some(start) => start.serve(now, job, offer),
                None if job.is_computing() => entry.notes.unseen += offer * time as f64,
                None => {}
            }
        }
    }
}
