//! The waiter's logic. It obeys its ticket. If the ticket runs out it paces itself, and at a deadline it goes whatever
//! happens.
//!
//! Idle tickets and self-pacing work in the same way. The waiters on a node can't talk to each other, but they all see
//! the same idle CPU time. So each one goes when enough idle time has passed for those ahead of it to have gone.

use super::reason::Reason;
use super::ticket::{DEFAULT_MAX_WAIT, FIRST_HOLD, IDLE_MILLICORES, LONGEST_HOLD, Order, Report, Ticket, Went};
use crate::{MINUTE, Millis, SECOND, jitter};

/// Kubernetes: CRI-O can misreport a quicker exit as a failure.
pub const SHORTEST_LIFE: Millis = 100;
/// Margin: the idle time that the first in line must see. It is longer than a brief pause between two bursts of work.
const FIRST_TURN: Millis = 200;
/// Measured: idle time that each pod ahead is given. The kubelet needs about this long from a waiter's exit to its
/// app's start, and until then the CPU still looks idle.
const TURN: Millis = 1200;
/// Kubernetes: the kubelet's default limit on pods: the queue to assume when no ticket gave a place.
const FULL_NODE: u32 = 110;
/// Margin: less idle CPU than this is noise.
const SATURATED_MILLICORES: u64 = 150;
/// Margin: how much faster turns may pass on many idle cores. Capped, since a node that is pulling images looks idle.
const MOST_CORES: u64 = 4;
/// Margin: where places are guessed, most are empty. Turns are then sped up until the node is idle for only this part
/// of the time that it is busy. The pods that go during one launch bring a few seconds of work, however many pods wait.
const IDLE_PART: f64 = 1.0 / 3.0;
/// Margin: that speed is worked out as if this much busy time had been seen already, so one long gap doesn't set it.
const ASSUMED_BUSY: Millis = 4 * SECOND;
/// Margin: how long the first in line waits on a node that is never idle.
const FIRST_DEADLINE: Millis = 4 * MINUTE;
/// Margin: spreads a full node's deadlines up to 15 minutes.
const DEADLINE_SPACING: Millis = 6 * SECOND;
/// Margin: no ticket or policy can hold a pod for longer.
pub(crate) const LONGEST_MAX_WAIT: Millis = 24 * 60 * MINUTE;

/// Margin: most waiters are far back in the queue, where waking up is their whole cost.
const HOLD_POLL: Millis = 600;
/// Margin: well below the time that a launch takes.
const FRONT_POLL: Millis = 100;

/// The CPUs that this pod may use, since the last step.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Load {
    pub idle_millicores: u64,
    pub busy_millicores: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cpu {
    Seen(Load),
    /// Not measured over this step.
    Unmeasured,
    /// The counters are missing, frozen or not the node's.
    Blind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    /// With `watch_cpu`, the next step wants the load over this sleep.
    Sleep {
        duration: Millis,
        watch_cpu: bool,
    },
    Go(Report),
}

/// Its clock starts at 0 with the process.
#[derive(Clone, Debug)]
pub struct Waiter {
    draw: f64,
    /// The last readable ticket. An unreadable one changes nothing.
    ticket: Option<Ticket>,
    held_for: Option<Reason>,
    hold_ends: Millis,
    last_step: Millis,
    idle_seen: Millis,
    idle_spell: Millis,
    /// The time with no idle CPU since it began to pace itself.
    busy_seen: Millis,
    saturated_for: Millis,
}

impl Waiter {
    /// `draw` is uniform on `[0, 1)`.
    pub fn new(draw: f64) -> Self {
        Self {
            draw,
            ticket: None,
            held_for: None,
            hold_ends: FIRST_HOLD,
            last_step: 0,
            idle_seen: 0,
            idle_spell: 0,
            busy_seen: 0,
            saturated_for: 0,
        }
    }

    pub fn step(&mut self, now: Millis, ticket: Option<&Ticket>, cpu: Cpu) -> Step {
        let elapsed = now.saturating_sub(std::mem::replace(&mut self.last_step, now));
        let is_saturated = matches!(cpu, Cpu::Seen(load) if load.idle_millicores <= SATURATED_MILLICORES.max(load.busy_millicores / 20));
        self.saturated_for = if is_saturated { self.saturated_for + elapsed } else { 0 };
        let idle_now = match ticket.filter(|&ticket| Some(ticket) != self.ticket.as_ref()) {
            Some(ticket) => {
                self.hold_ends = now + ticket.hold_ms.min(LONGEST_HOLD);
                self.ticket = Some(ticket.clone());
                let is_telling = ticket.order != Order::Go && ticket.reason != Some(Reason::New);
                self.held_for = ticket.held_for.or(ticket.reason.filter(|_| is_telling)).or(self.held_for);
                (self.idle_seen, self.idle_spell, self.busy_seen) = (0, 0, 0);
                false
            }
            None => self.count_idle(now, elapsed, cpu),
        };
        let Some(went) = self.verdict(now, idle_now) else {
            return self.sleep(now);
        };
        if now < SHORTEST_LIFE {
            return Step::Sleep { duration: SHORTEST_LIFE - now, watch_cpu: true };
        }
        let busy_millicores = if let Cpu::Seen(load) = cpu { Some(load.busy_millicores) } else { None };
        let released_for = self.ticket.as_ref().filter(|_| went == Went::Ticket).and_then(|ticket| ticket.reason);
        let (saturated_ms, held_for) = (self.saturated_for, self.held_for);
        Step::Go(Report { busy_millicores, saturated_ms, released_for, held_for, ..Report::new(went, now) })
    }

    /// Whether its hold had run out by the last step.
    pub fn is_pacing_itself(&self) -> bool {
        self.order() != Order::Go && self.last_step > self.hold_ends
    }

    fn order(&self) -> Order {
        self.ticket.as_ref().map_or(Order::Hold, |ticket| ticket.order)
    }

    fn when_free(&self) -> Option<u64> {
        self.ticket.as_ref()?.when_free()
    }

    /// The waiter's place in the queue. One that is unknown, or beyond a full node's pods, is drawn at random.
    fn place(&self) -> f64 {
        let given = self.ticket.as_ref().and_then(|ticket| ticket.place).filter(|&place| place < FULL_NODE);
        given.map_or(self.draw * f64::from(FULL_NODE), f64::from)
    }

    fn place_is_guess(&self) -> bool {
        self.ticket.as_ref().is_none_or(|ticket| ticket.place.is_none() || ticket.reason == Some(Reason::New))
    }

    /// The idle time that the pods ahead are given when it paces itself.
    fn turns_ahead(&self) -> Millis {
        (self.place() * TURN as f64) as Millis
    }

    /// How much faster turns may pass where places are guessed. Most such places are empty, and the work that past
    /// turns have brought shows how many are not.
    fn speed_among_empty_places(&self) -> f64 {
        let speed = self.idle_seen as f64 / (IDLE_PART * (self.busy_seen + ASSUMED_BUSY) as f64);
        speed.clamp(1.0, MOST_CORES as f64)
    }

    /// Returns whether the CPU is idle now.
    fn count_idle(&mut self, now: Millis, elapsed: Millis, cpu: Cpu) -> bool {
        let self_pacing = now > self.hold_ends;
        let wanted = self.when_free().filter(|_| !self_pacing).unwrap_or(IDLE_MILLICORES);
        let speed = match cpu {
            _ if !self_pacing && self.when_free().is_none() => return false,
            Cpu::Seen(load) if load.idle_millicores >= wanted => {
                self.idle_spell += elapsed;
                let cores = (load.idle_millicores / 1000).clamp(1, MOST_CORES) as f64;
                if self_pacing && self.place_is_guess() { cores.max(self.speed_among_empty_places()) } else { cores }
            }
            // With nothing to watch, turns pass with time alone.
            Cpu::Blind if self_pacing => 1.0,
            _ => {
                self.idle_spell = 0;
                self.busy_seen += if self_pacing { elapsed } else { 0 };
                return false;
            }
        };
        // Idle time that was counted under the hold must not give the waiter a head start on those ahead of it.
        if self_pacing || self.order() != Order::Hold {
            self.idle_seen += (elapsed as f64 * speed) as Millis;
        }
        true
    }

    fn verdict(&self, now: Millis, idle_now: bool) -> Option<Went> {
        let turn_has_come = |ahead: Millis| idle_now && self.idle_seen >= FIRST_TURN + ahead;
        let max_wait = self.ticket.as_ref().and_then(|ticket| ticket.max_wait_ms).unwrap_or(DEFAULT_MAX_WAIT);
        let spacing = ((self.place() + self.draw) * DEADLINE_SPACING as f64) as Millis;
        let deadline = Millis::min(
            self.hold_ends + FIRST_DEADLINE + spacing,
            jitter::wide(max_wait.min(LONGEST_MAX_WAIT), self.draw),
        );
        match self.order() {
            Order::Go => Some(Went::Ticket),
            Order::Idle { turn } if turn_has_come(Millis::from(turn) * TURN) => Some(Went::Idle),
            // On a large node a few cores are often free for a moment, so they must stay free for a while.
            Order::Hold if now <= self.hold_ends && idle_now && self.idle_spell >= FIRST_TURN => Some(Went::Idle),
            _ if now > self.hold_ends && turn_has_come(self.turns_ahead()) => Some(Went::SelfPaced),
            _ if now >= deadline => Some(Went::Deadline),
            _ => None,
        }
    }

    fn sleep(&self, now: Millis) -> Step {
        let on_idle_ticket = self.when_free().is_some();
        let self_pacing = now >= self.hold_ends;
        let turn_is_near = self_pacing && self.idle_seen + 2 * TURN >= self.turns_ahead();
        // On a calm node the release comes within the first seconds, so poll quickly then. Watch the CPU too, because
        // this report may be all that the controller learns of the node's load.
        let release_is_near = !self_pacing && now < FIRST_HOLD / 2;
        let duration = if on_idle_ticket || turn_is_near || release_is_near { FRONT_POLL } else { HOLD_POLL };
        Step::Sleep { duration, watch_cpu: on_idle_ticket || self_pacing || release_is_near }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const IDLE: Cpu = Cpu::Seen(Load { idle_millicores: 950, busy_millicores: 50 });
    const BUSY: Cpu = Cpu::Seen(Load { idle_millicores: 0, busy_millicores: 1000 });

    fn ticket(order: Order, hold_ms: Millis, place: Option<u32>) -> Ticket {
        let mut ticket = Ticket::new(order, Reason::Busy);
        (ticket.hold_ms, ticket.place) = (hold_ms, place);
        ticket
    }

    fn run(draw: f64, ticket_at: impl Fn(Millis) -> Option<Ticket>, cpu_at: impl Fn(Millis) -> Cpu) -> Report {
        let (mut waiter, mut now, mut cpu) = (Waiter::new(draw), 0, Cpu::Unmeasured);
        loop {
            match waiter.step(now, ticket_at(now).as_ref(), cpu) {
                Step::Go(report) => return report,
                Step::Sleep { duration, watch_cpu } => {
                    now += duration;
                    cpu = if watch_cpu { cpu_at(now) } else { Cpu::Unmeasured };
                }
            }
        }
    }

    #[test]
    fn go_is_obeyed_after_the_shortest_life() {
        let report = run(0.5, |_| Some(ticket(Order::Go, 0, None)), |_| BUSY);
        assert_eq!((report.went, report.waited_ms), (Went::Ticket, SHORTEST_LIFE));
    }

    #[test]
    fn an_idle_ticket_waits_for_idle_cpu_and_its_turn() {
        let cpu = |now| if now > 5000 { IDLE } else { BUSY };
        let [first, second] = [0, 1].map(|turn| run(0.5, |_| Some(ticket(Order::Idle { turn }, 20_000, None)), cpu));
        assert_eq!((first.went, first.waited_ms, first.busy_millicores), (Went::Idle, 5000 + FIRST_TURN, Some(50)));
        assert_eq!(second.waited_ms, first.waited_ms + TURN);
    }

    #[test]
    fn a_hold_that_names_free_cores_ends_when_so_many_stay_free() {
        let mut hold = ticket(Order::Hold, MINUTE, Some(3));
        hold.free_millicores = Some(3600);
        let free = |now: Millis| match now {
            3000 | 8001.. => 4000,
            _ => 3000,
        };
        let cpu = |now| Cpu::Seen(Load { idle_millicores: free(now), busy_millicores: 8000 - free(now) });
        let report = run(0.5, |_| Some(hold.clone()), cpu);
        assert_eq!((report.went, report.waited_ms), (Went::Idle, 8000 + FIRST_TURN));
    }

    #[test]
    fn a_live_hold_outranks_idle_cpu_and_then_places_go_in_turn() {
        let went_at = |place| run(0.5, |_| Some(ticket(Order::Hold, 30_000, Some(place))), |_| IDLE);
        assert_eq!(went_at(0).went, Went::SelfPaced);
        assert!(went_at(0).waited_ms > 30_000);
        assert!((0..20).all(|place| went_at(place + 1).waited_ms >= went_at(place).waited_ms + SECOND));
    }

    #[test]
    fn on_a_busy_node_deadlines_are_spread_from_4_to_15_minutes() {
        let went_at = |place| run(0.1, |_| Some(ticket(Order::Hold, 0, Some(place))), |_| BUSY);
        assert_eq!(went_at(0).went, Went::Deadline);
        assert_eq!([0, 55, 109].map(|place| went_at(place).waited_ms / MINUTE), [4, 9, 14]);
    }

    #[test]
    fn endless_renewals_end_at_max_wait() {
        let renewed = |now| {
            let mut ticket = ticket(Order::Hold, MINUTE, Some(5));
            ticket.seq = now / (10 * SECOND);
            Some(ticket)
        };
        assert_eq!([0.0, 0.99].map(|draw| run(draw, renewed, |_| IDLE).waited_ms / MINUTE), [15, 22]);
    }

    #[test]
    fn an_absurd_ticket_cannot_hold_for_ever() {
        let absurd = ticket(Order::Idle { turn: u32::MAX }, Millis::MAX, Some(u32::MAX)).with_max_wait(Millis::MAX);
        assert!(run(0.99, |_| Some(absurd.clone()), |_| BUSY).waited_ms < 26 * MINUTE);
    }

    #[test]
    fn with_no_ticket_or_counters_it_goes_after_a_random_delay() {
        let [early, late] = [0.1, 0.9].map(|draw| run(draw, |_| None, |_| Cpu::Blind));
        assert_eq!((early.went, late.went), (Went::SelfPaced, Went::SelfPaced));
        assert!(early.waited_ms > FIRST_HOLD && late.waited_ms > early.waited_ms + MINUTE);
    }
}
