//! One round of decisions on one node: who goes now, who may go on idle CPU, and who holds.
//!
//! The forecast keeps the CPU fed ahead of time, which hides the seconds that a release takes. Idle tickets cover
//! for it where it is too cautious: where costs are unknown, or pods wait instead of computing.

use std::collections::BTreeSet;

use super::entry::{Entry, Phase, RELEASE_LATENCY};
use super::queue::{self, LOOK_AHEAD, Queued, candidates};
use super::tickets::{Office, Wait};
use super::traffic::Traffic;
use super::{Node, TICK, idle};
use crate::cost::Pricer;
use crate::forecast::{Job, is_safe};
use crate::{Action, MINUTE, Millis, Order, Reason, SECOND, jitter};

/// How long a pod that doesn't fit may be overtaken.
const OVERTAKING_TIME: Millis = 30 * SECOND;
/// After this long with no start of ours, one goes even if pods that we don't pace keep the node busy.
const STALL: Millis = 20 * SECOND;
const UNANSWERED_PAUSE: Millis = MINUTE;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Settings {
    pub max_wait: Millis,
    pub paused: bool,
}

/// Returns when the next round is due.
pub(super) fn run(
    node: &mut Node,
    now: Millis,
    settings: Settings,
    pricer: &Pricer,
    actions: &mut Vec<Action>,
) -> Option<Millis> {
    let places = node.entries.values().filter(|entry| entry.is_queued()).filter_map(Entry::place).collect();
    let mut office = Office { now, max_wait: settings.max_wait, actions, places };
    let next_rest = office.rest(node);
    release_regardless(node, settings, &mut office);

    let mut queue = queue::order(node, now, pricer);
    if !queue.is_empty() {
        let mut traffic = Traffic::of(node, now, pricer);
        while let Some(index) = next_to_go(node, now, &traffic, &queue) {
            let Queued { id, cost, .. } = queue.remove(index);
            let entry = node.entries.get_mut(&id)?;
            office.release(entry, Reason::Room);
            traffic.add(entry, entry.future_job(cost, RELEASE_LATENCY));
            node.last_release = now;
            queue = queue::order(node, now, pricer);
        }
        keep_waiting(node, &traffic, &queue, &mut office);
    }
    if queue.iter().any(|queued| queued.can_go) {
        return Some(now + TICK);
    }
    let watching = node.entries.values().any(|entry| matches!(entry.phase, Phase::Held) || entry.is_released());
    watching.then_some(now + SECOND).or(next_rest)
}

/// The releases that don't depend on the node's load, and the taking back of those that nobody answered.
fn release_regardless(node: &mut Node, settings: Settings, office: &mut Office) {
    let now = office.now;
    for entry in node.entries.values_mut().filter(|entry| matches!(entry.phase, Phase::Held | Phase::Arriving)) {
        let is_manual = entry.pod.ticket.as_ref().is_some_and(|ticket| ticket.reason == Some(Reason::Manual));
        let overdue = matches!(entry.phase, Phase::Held)
            && now >= entry.phase_since.saturating_add(jitter::wide(settings.max_wait, entry.draw()));
        let reason = [
            (is_manual, Reason::Manual),
            (settings.paused, Reason::Paused),
            (entry.pod.has_deadline, Reason::Deadline),
            (overdue, Reason::MaxWait),
        ]
        .into_iter()
        .find_map(|(applies, reason)| applies.then_some(reason));
        match reason {
            Some(reason) if entry.is_queued() => office.release(entry, reason),
            None if entry.is_unanswered(now) => {
                let wait = Wait { order: Order::Hold, reason: Reason::Busy, place: 0, expected: 0, starting: 0 };
                office.keep_waiting(entry, wait);
                match entry.phase {
                    Phase::Held => entry.retry_at = now + UNANSWERED_PAUSE,
                    _ => entry.missed_early_release = true,
                }
            }
            _ => {}
        }
    }
}

fn next_to_go(node: &mut Node, now: Millis, traffic: &Traffic, queue: &[Queued]) -> Option<usize> {
    let (head, head_entry, head_job) = candidates(node, traffic, queue).next()?;
    if !traffic.any_paced && now >= node.last_release.max(head_entry.phase_since) + STALL {
        // Its own risk is now worth taking, but not that of a start whose cost we know.
        let protected = |job: &Job| Job { time_allowed: job.time_allowed.filter(|_| job.left.known), ..*job };
        let others: Vec<_> = traffic.running.iter().chain(&traffic.newly_pulling).map(protected).collect();
        let unprotected = Job { time_allowed: head_job.time_allowed.filter(|_| head_job.left.known), ..head_job };
        if is_safe(traffic.budget, &others, unprotected) {
            return Some(head);
        }
    }
    // A full CPU loses nothing by waiting, and the forecast doesn't know what a start would be up against.
    if traffic.fed_for() > 0 || node.other_work.forbids_release(traffic.any_paced) {
        return None;
    }
    if traffic.has_room_for(head_job) {
        node.blocked = None;
        return Some(head);
    }

    let head_may_be_leaving = head_entry.idle_turn().is_some();
    let head_id = &queue[head].id;
    let blocked_since = node.blocked.take().filter(|(id, _)| id == head_id).map_or(now, |(_, since)| since);
    node.blocked = Some((head_id.clone(), blocked_since));
    if now >= blocked_since + OVERTAKING_TIME {
        return None;
    }
    let beside_head = [&traffic.coming[..], &[head_job]].concat();
    let mut tried = BTreeSet::from([node.entries[head_id].pod.workload]);
    candidates(node, traffic, queue)
        .filter(|(_, entry, _)| tried.insert(entry.pod.workload))
        .take(LOOK_AHEAD)
        .find(|&(_, _, job)| {
            traffic.has_room_for(job) && (!head_may_be_leaving || is_safe(traffic.budget, &beside_head, job))
        })
        .map(|(index, _, _)| index)
}

fn keep_waiting(node: &mut Node, traffic: &Traffic, queue: &[Queued], office: &mut Office) {
    let turns = idle::turns(node, traffic, queue);
    let fed_for = traffic.fed_for();
    let mut work_ahead = 0.0;
    for (place, queued) in queue.iter().enumerate() {
        let Some(entry) = node.entries.get_mut(&queued.id) else { continue };
        let reason = match fed_for {
            _ if traffic.waits_for_image(entry) => Reason::Image,
            0 if place == 0 && queued.can_go => Reason::Patience,
            _ => Reason::Busy,
        };
        let wait = Wait {
            order: turns.get(&place).map_or(Order::Hold, |&turn| Order::Idle { turn }),
            reason,
            place: place as u32,
            expected: fed_for.saturating_add((work_ahead / traffic.budget.cores) as Millis),
            starting: traffic.count(),
        };
        office.keep_waiting(entry, wait);
        work_ahead += queued.cost.expected;
    }
}
