//! The real waiter, on the model's clock.
//!
//! Under a live hold it can only poll, so those polls are put off until something has changed, and then run together.

use rampmeter_core::waiter::{Cpu, Load, Step, Waiter};
use rampmeter_core::{Millis, Order, Report, SECOND, Ticket};

use crate::agenda::{Happening, rounded};
use crate::counters::NODE_CLOCK;
use crate::replica::{State, Waiting};
use crate::{Activity, Model};

/// A waiter does not believe a longer hold.
const LONGEST_NAP: Millis = 10 * rampmeter_core::MINUTE;
/// From a pod's creation until its volumes are there.
const MOUNTING: Millis = 3 * SECOND;

fn is_hold(ticket: Option<&Ticket>) -> bool {
    ticket.is_none_or(|ticket| ticket.order != Order::Go)
}

impl Model {
    pub(crate) fn waiter_begins(&mut self, pod: usize) {
        self.record(pod, Activity::Held);
        let (now, replica) = (self.now, &mut self.replicas[pod]);
        let (waiter, hold) = (Waiter::new(replica.draw()), replica.volume.as_ref().map_or(0, |ticket| ticket.hold_ms));
        let waiting = Waiting { waiter, began: now, polls: now, watches_cpu: false, due: now, hold_ends: now + hold };
        replica.state = State::Waiting(waiting.into());
        self.notice(pod);
        self.waiter_wakes(pod);
    }

    /// A kubelet that lags mounts a pod's volume early, and looks at it again only well after the waiter has begun.
    fn keeps_first_volume(&self, pod: usize) -> bool {
        let (lag, replica) = (self.cluster.machines[self.pods[pod].node].lag, &self.replicas[pod]);
        let is_mounted = replica.stored.as_ref().is_some_and(|stored| self.now > stored.created + lag + MOUNTING);
        match &replica.state {
            State::SetUp => lag > 0 && is_mounted,
            State::Waiting(waiting) => self.now < waiting.began + 2 * lag,
            _ => false,
        }
    }

    pub(crate) fn ticket_arrives(&mut self, pod: usize, ticket: Option<Ticket>) {
        if self.keeps_first_volume(pod) {
            return self.agenda.add(self.now + SECOND, Happening::TicketArrives(pod, ticket.map(Box::new)));
        }
        self.poll_until(pod, self.now - 1);
        let replica = &mut self.replicas[pod];
        // The kubelet writes the newest that it has, so a late one undoes nothing.
        let is_newest = replica.stored.as_ref().is_some_and(|stored| stored.ticket == ticket);
        if !is_newest && replica.volume.as_ref().zip(ticket.as_ref()).is_some_and(|(old, new)| old.seq > new.seq) {
            return;
        }
        if let State::Waiting(waiting) = &mut replica.state {
            self.lapses += usize::from(self.now > waiting.hold_ends && is_hold(replica.volume.as_ref()));
            waiting.hold_ends = self.now + ticket.as_ref().map_or(0, |ticket| ticket.hold_ms.min(LONGEST_NAP));
        }
        replica.volume = ticket;
        self.sleep(pod);
    }

    pub(crate) fn waiter_wakes(&mut self, pod: usize) {
        if matches!(&self.replicas[pod].state, State::Waiting(waiting) if waiting.due <= self.now) {
            self.poll_until(pod, self.now);
            self.sleep(pod);
        }
    }

    fn sleep(&mut self, pod: usize) {
        let replica = &mut self.replicas[pod];
        let State::Waiting(waiting) = &mut replica.state else { return };
        let is_held = replica.volume.as_ref().is_some_and(|ticket| !ticket.may_let_go());
        waiting.due = rounded(waiting.polls.max(if is_held { waiting.hold_ends } else { 0 }));
        self.agenda.add(waiting.due, Happening::WaiterWakes(pod));
    }

    fn poll_until(&mut self, pod: usize, time: Millis) {
        let (cpu, replica) = (&self.nodes[self.pods[pod].node].cpu, &mut self.replicas[pod]);
        let State::Waiting(waiting) = &mut replica.state else { return };
        while waiting.polls <= time {
            let load = waiting.watches_cpu.then(|| cpu.busy_at(waiting.polls - 1)).map_or(Cpu::Unmeasured, |busy| {
                let [idle_millicores, busy_millicores] = [cpu.cores - busy, busy].map(|cores| (cores * 1000.0) as u64);
                Cpu::Seen(Load { idle_millicores, busy_millicores })
            });
            match waiting.waiter.step(waiting.polls - waiting.began, replica.volume.as_ref(), load) {
                Step::Sleep { duration, watch_cpu } => {
                    (waiting.polls, waiting.watches_cpu) = (waiting.polls + duration, watch_cpu)
                }
                Step::Go(report) => {
                    let machine = &self.cluster.machines[self.pods[pod].node];
                    let (cpus, version) = (machine.millicores.div_ceil(1000), 2 - u8::from(machine.has_cgroup_v1));
                    let left_on_node = Some(NODE_CLOCK + waiting.polls / SECOND * SECOND);
                    let report = Report { cpus: Some(cpus), cgroup: Some(version), left_on_node, ..report };
                    self.lapses += usize::from(waiting.polls > waiting.hold_ends && is_hold(replica.volume.as_ref()));
                    self.log.iter_mut().for_each(|log| log.reports.push(report));
                    replica.state = State::Launching;
                    replica.stored.iter_mut().for_each(|stored| stored.report = Some(report));
                    let noticed = self.notice(pod);
                    return self.launch_at(pod, noticed);
                }
            }
        }
    }
}
