//! The real waiter, on the model's clock.
//!
//! Under a live hold it can only poll, so those polls are put off until something has changed, and then run together.

use rampmeter_core::waiter::{Cpu, Load, Step, Waiter};
use rampmeter_core::{Millis, Order, Ticket};

use super::Model;
use super::agenda::{Happening, rounded};
use super::replica::{State, Waiting};
use crate::outcome::Activity;

impl Model<'_> {
    pub(super) fn waiter_begins(&mut self, pod: usize) {
        self.record(pod, Activity::Held);
        let (now, replica) = (self.now, &mut self.replicas[pod]);
        let (waiter, hold) = (Waiter::new(replica.draw()), replica.volume.as_ref().map_or(0, |ticket| ticket.hold_ms));
        let waiting = Waiting { waiter, began: now, polls: now, watches_cpu: false, due: now, hold_ends: now + hold };
        replica.state = State::Waiting(waiting.into());
        self.notice(pod);
        self.waiter_wakes(pod);
    }

    pub(super) fn ticket_arrives(&mut self, pod: usize, ticket: Ticket) {
        self.poll_until(pod, self.now - 1);
        let replica = &mut self.replicas[pod];
        // The kubelet writes the newest that it has, so a late one undoes nothing.
        if replica.volume.as_ref().is_some_and(|old| old.seq > ticket.seq) {
            return;
        }
        if let State::Waiting(waiting) = &mut replica.state {
            waiting.hold_ends = self.now + ticket.hold_ms;
        }
        replica.volume = Some(ticket);
        self.sleep(pod);
    }

    pub(super) fn waiter_wakes(&mut self, pod: usize) {
        if matches!(&self.replicas[pod].state, State::Waiting(waiting) if waiting.due <= self.now) {
            self.poll_until(pod, self.now);
            self.sleep(pod);
        }
    }

    fn sleep(&mut self, pod: usize) {
        let replica = &mut self.replicas[pod];
        let State::Waiting(waiting) = &mut replica.state else { return };
        let is_held = replica.volume.as_ref().is_some_and(|ticket| ticket.order == Order::Hold);
        waiting.due = rounded(waiting.polls.max(if is_held { waiting.hold_ends } else { 0 }));
        self.agenda.add(waiting.due, Happening::WaiterWakes(pod));
    }

    fn poll_until(&mut self, pod: usize, time: Millis) {
        let (cpu, replica) = (&self.nodes[self.pods[pod].node].cpu, &mut self.replicas[pod]);
        let State::Waiting(waiting) = &mut replica.state else { return };
        while waiting.polls <= time {
            let load = waiting.watches_cpu.then(|| cpu.busy_at(waiting.polls - 1)).map_or(Cpu::Unmeasured, |busy| {
                let [idle_millicores, busy_millicores] =
                    [cpu.cores() - busy, busy].map(|cores| (cores * 1000.0) as u64);
                Cpu::Seen(Load { idle_millicores, busy_millicores })
            });
            match waiting.waiter.step(waiting.polls - waiting.began, replica.volume.as_ref(), load) {
                Step::Sleep { duration, watch_cpu } => {
                    (waiting.polls, waiting.watches_cpu) = (waiting.polls + duration, watch_cpu)
                }
                Step::Go(report) => {
                    replica.state = State::Launching;
                    replica.stored.iter_mut().for_each(|stored| stored.report = Some(report));
                    let noticed = self.notice(pod);
                    return self.launch_at(pod, noticed);
                }
            }
        }
    }
}
