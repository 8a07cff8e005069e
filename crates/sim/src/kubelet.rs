//! What the kubelet does with a pod: sets it up, runs its app, kills it, backs off, and tells of it.
//!
//! The latencies were measured on a real node, and are the same for every fleet.

use std::ops::Range;

use rampmeter_core::{Exit, Gate, MINUTE, Millis, SECOND};

use crate::agenda::Happening;
use crate::counters::{Cached, HOUSEKEEPING, NODE_CLOCK};
use crate::probing::Probing;
use crate::replica::State;
use crate::{Activity, Model, Service, Strategy};

/// The kubelet's and runtime's own work for a pod, and more for its waiter. They get through pods at this rate.
pub const POD_WORK: Millis = 350;
pub const WAITER_WORK: Millis = 250;
/// Before the first app runs, and after the last has passed its probe.
pub const LEAST_LATENCY: Millis = 3 * SECOND;
/// From a pod's arrival to its first container's first instruction.
const SET_UP: Range<Millis> = 1000..1600;
/// From the kubelet's decision to run a container to its first instruction.
const LAUNCH: Range<Millis> = 150..350;
/// What the runtime burns in the pod's own cgroup to run a container.
pub const LAUNCH_CPU: Millis = 40;
/// How much later than usual everything may be while pods are being set up.
const CONGESTION: Range<Millis> = 0..1200;
const FIRST_BACK_OFF: Millis = 10 * SECOND;
const LONGEST_BACK_OFF: Millis = 5 * MINUTE;
/// The pause between syncs of a pod that is in back-off.
const RESYNC: Range<Millis> = 10 * SECOND..15 * SECOND;
/// For its first moments the kubelet starts each probe's ticker at random within its period.
const SCATTER: Range<Millis> = 0..MINUTE;

impl Model {
    fn node_of(&self, pod: usize) -> usize {
        self.pods[pod].node
    }

    fn slowed(&self, pod: usize, time: Millis) -> Millis {
        (time as f64 * self.cluster.machines[self.node_of(pod)].slowness) as Millis
    }

    pub(crate) fn has_waiter(&self, pod: usize) -> bool {
        self.run.strategy == Strategy::Rampmeter
            && self.service(pod).pod.has_waiter
            && !self.is_cheap[self.pods[pod].service]
    }

    pub(crate) fn record(&mut self, pod: usize, activity: Activity) {
        if self.run.keeps_timelines {
            self.replicas[pod].trace.timeline.push((self.now - self.cluster.origin, activity));
        }
    }

    pub(crate) fn congestion(&mut self, pod: usize) -> Millis {
        let (node, lag) = (self.node_of(pod), self.cluster.machines[self.node_of(pod)].lag);
        let is_congested = self.now < self.nodes[node].set_up_until + 2 * lag;
        if is_congested { self.replicas[pod].between(CONGESTION) + lag } else { 0 }
    }

    /// When the kubelet sees what a container did at `time`.
    fn relist_after(&self, pod: usize, time: Millis) -> Millis {
        let phase = self.nodes[self.node_of(pod)].relist_phase;
        (time + 1 - phase).next_multiple_of(SECOND) + phase
    }

    /// When the kubelet acts on what the pod has just done. It also tells the API server then.
    pub(crate) fn notice(&mut self, pod: usize) -> Millis {
        let time = self.relist_after(pod, self.now) + self.congestion(pod);
        if self.run.strategy == Strategy::Rampmeter {
            self.agenda.add(time, Happening::Status(pod));
        }
        time
    }

    pub(crate) fn launch_at(&mut self, pod: usize, time: Millis) {
        let launch = self.replicas[pod].between(LAUNCH);
        let begins = time + self.slowed(pod, launch);
        self.agenda.add(begins, Happening::AppBegins(pod));
    }

    pub(crate) fn is_paced(&self, pod: usize) -> bool {
        self.run.strategy == Strategy::Rampmeter && self.service(pod).pod.is_paced()
    }

    pub(crate) fn created(&mut self, pod: usize) {
        if self.is_paced(pod) && self.service(pod).pod.gate != Gate::None && self.boots == 0 {
            self.record(pod, Activity::Held);
            return self.store(pod);
        }
        self.bound(pod);
    }

    pub(crate) fn bound(&mut self, pod: usize) {
        self.record(pod, Activity::SetUp);
        if let Some(stored) =
            self.replicas[pod].stored.as_mut().filter(|stored| matches!(stored.gate, Gate::Closed { .. }))
        {
            stored.gate = Gate::Lifted;
            self.show(pod);
        }
        let work = self.slowed(pod, POD_WORK + if self.has_waiter(pod) { WAITER_WORK } else { 0 });
        let node = self.node_of(pod);
        let arrives = self.nodes[node].set_up_until.max(self.now);
        self.nodes[node].set_up_until = arrives + work;
        self.agenda.add(arrives, Happening::Arrives(pod));
        if self.cluster.machines[node].lag > 0 && self.replicas[pod].stored.is_none() {
            self.store(pod);
        }
    }

    pub(crate) fn arrives(&mut self, pod: usize) {
        let begins = self.now + self.replicas[pod].between(SET_UP) + self.congestion(pod);
        let scatter = if self.boots > 0 { self.replicas[pod].between(SCATTER) } else { 0 };
        self.replicas[pod].probe_phase = begins - LAUNCH.end - scatter;
        self.agenda
            .add(begins, if self.has_waiter(pod) { Happening::WaiterBegins(pod) } else { Happening::AppBegins(pod) });
        if self.replicas[pod].stored.is_none() {
            self.store(pod);
        }
    }

    fn probing(&self, pod: usize, began: Millis) -> Probing {
        let service = self.service(pod);
        let probes = if self.is_paced(pod) { service.paced_probes } else { service.probes };
        Probing { probes, phase: self.replicas[pod].probe_phase, began, seen: self.relist_after(pod, began) }
    }

    pub(crate) fn app_begins(&mut self, pod: usize) {
        let (now, placed, replica) = (self.now, self.pods[pod], &mut self.replicas[pod]);
        if let pull @ 1.. = self.cluster.services[placed.service].pull {
            let busy_until = &mut self.nodes[placed.node].pulls_until;
            let arrives = *self.pulls.entry((placed.node, placed.service)).or_insert_with(|| {
                *busy_until = now.max(*busy_until) + pull;
                *busy_until
            });
            if now < arrives {
                return self.agenda.add(arrives, Happening::AppBegins(pod));
            }
        }
        if let Some(log) = self.log.as_mut().filter(|_| !matches!(replica.state, State::BackOff)) {
            log.starts.push((now, placed.service));
        }
        replica.state = State::Running { began: now, answers: false, ready: None };
        replica.used_before_run = replica.used;
        replica.cached[1] = Cached { counter: None, refreshes: now + replica.between(HOUSEKEEPING) };
        self.record(pod, Activity::Starting);
        self.notice(pod);
        let run = self.replicas[pod].trace.restarts;
        match self.service(pod).start.wait {
            0 => self.computes(pod, run),
            wait => self.agenda.add(self.now + wait, Happening::Computes(pod, run)),
        }
        if let Some(time) = self.probing(pod, self.now).last_try().filter(|_| self.run.strategy != Strategy::LongProbes)
        {
            self.agenda.add(time, Happening::LastProbe(pod, run));
        }
    }

    /// The CPU limit of its start and tail, if that is raised. A boost works once.
    pub(crate) fn boosted_millicores(&self, pod: usize) -> Option<u64> {
        let is_first_run = self.pods[pod].starts && !self.cluster.is_reboot && self.replicas[pod].trace.restarts == 0;
        self.service(pod).boosted_millicores.filter(|_| is_first_run && self.is_paced(pod))
    }

    fn burn(&mut self, pod: usize, millicores: u64, work: f64) {
        let (mut share, node) = (self.service(pod).pod.share, self.node_of(pod));
        share.limit_millicores = self.boosted_millicores(pod).filter(|_| work.is_finite()).or(share.limit_millicores);
        let cores = millicores.min(share.limit_millicores.unwrap_or(u64::MAX)).max(10) as f64 / 1000.0;
        self.nodes[node].cpu.add(self.now, pod, share, cores, work);
        self.disturbed.push(node);
    }

    pub(crate) fn stop(&mut self, pod: usize) {
        let node = self.node_of(pod);
        self.replicas[pod].used += self.nodes[node].cpu.used_by(self.now, pod);
        self.nodes[node].cpu.remove(self.now, pod);
        self.disturbed.push(node);
    }

    pub(crate) fn computes(&mut self, pod: usize, run: u32) {
        if self.replicas[pod].trace.restarts == run {
            let start = self.service(pod).start;
            self.replicas[pod].is_unchecked = !self.service(pod).needs.is_empty();
            let cpu = if self.replicas[pod].is_unchecked { start.cpu / 2 } else { start.cpu };
            self.burn(pod, start.millicores, (cpu + LAUNCH_CPU) as f64);
        }
    }

    fn check_needs(&mut self, pod: usize) {
        let State::Running { began, .. } = self.replicas[pod].state else { return };
        let Service { needs, start, .. } = self.service(pod);
        if needs.iter().all(|&service| self.answers[service]) {
            return self.burn(pod, start.millicores, start.cpu.div_ceil(2) as f64);
        }
        self.kill(pod);
        let replica = &mut self.replicas[pod];
        replica.last_exit = Some(Exit { at: NODE_CLOCK + self.now, lasted: self.now - began });
        replica.trace.exits += 1;
    }

    pub(crate) fn serve(&mut self, pod: usize) {
        if let millicores @ 1.. = self.service(pod).serves_millicores {
            self.burn(pod, millicores, f64::INFINITY);
        }
    }

    pub(crate) fn work_ends(&mut self, node: usize) {
        let Some(finished) = self.nodes[node].cpu.take_finished(self.now) else { return };
        self.disturbed.push(node);
        for (pod, used) in finished {
            self.replicas[pod].used += used;
            if std::mem::take(&mut self.replicas[pod].is_unchecked) {
                self.check_needs(pod);
                continue;
            }
            let start = self.service(pod).start;
            if let State::Running { began, answers: answers @ false, .. } = &mut self.replicas[pod].state {
                (*answers, self.answers[self.pods[pod].service]) = (true, true);
                let began = *began;
                self.replicas[pod].trace.took = self.now - began;
                // The sync that writes the status waits for a relist.
                let ready = self.relist_after(pod, self.probing(pod, began).ready(self.now)) + self.congestion(pod);
                self.agenda.add(ready, Happening::Ready(pod));
                if start.tail > 0 {
                    self.burn(pod, start.millicores, start.tail as f64);
                    continue;
                }
            }
            self.serve(pod);
        }
    }

    pub(crate) fn turns_ready(&mut self, pod: usize) {
        self.record(pod, Activity::Ready);
        let replica = &mut self.replicas[pod];
        if let State::Running { ready, .. } = &mut replica.state {
            (*ready, replica.trace.ready_at) = (Some(self.now), Some(self.now - self.cluster.origin));
            self.ready += 1;
        }
        self.send_status(pod);
        if self.follows_another(pod + 1) {
            self.created(pod + 1);
        }
    }

    pub(crate) fn last_probe(&mut self, pod: usize, run: u32) {
        let replica = &self.replicas[pod];
        if replica.trace.restarts == run && matches!(replica.state, State::Running { answers: false, .. }) {
            self.kill(pod);
        }
    }

    pub(crate) fn kill(&mut self, pod: usize) {
        let (run, replica) = (self.replicas[pod].trace.restarts, &mut self.replicas[pod]);
        (replica.state, replica.trace.restarts, replica.last_exit) = (State::BackOff, run + 1, None);
        replica.trace.timeline.last_mut().into_iter().for_each(|(_, activity)| *activity = Activity::Wasted);
        self.record(pod, Activity::BackOff);
        self.log.iter_mut().for_each(|log| log.kills.push((self.now, pod)));
        self.stop(pod);

        // The first restart is at once. The back-off itself has no jitter, but only a sync can end it.
        let back_off =
            run.checked_sub(1).map_or(0, |doublings| (FIRST_BACK_OFF << doublings.min(8)).min(LONGEST_BACK_OFF));
        let mut sync = self.notice(pod);
        while sync < self.now + back_off {
            sync += self.replicas[pod].between(RESYNC);
        }
        self.launch_at(pod, sync);
    }
}
