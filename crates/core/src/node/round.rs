//! One round of decisions on one node: who goes now, who may go on idle CPU, and who holds.
//!
//! The forecast keeps the CPU fed ahead of time, which hides the seconds that a release takes. Idle tickets cover
//! for it where it is too cautious: where costs are unknown, or pods wait instead of computing.

use super::entry::{Entry, Phase};
use super::line::Line;
use super::queue::{LOOK_AHEAD, candidates};
use super::tickets::Office;
use super::{Node, TICK, idle, rest};
use crate::forecast::{Job, is_safe};
use crate::rules::Rules;
use crate::{Action, Hold, MINUTE, Millis, Order, Reason, SECOND, Ticket, jitter};

/// How long a pod that doesn't fit may be overtaken.
const OVERTAKING_TIME: Millis = 30 * SECOND;
/// After this long with no start of ours, one goes even if pods that we don't pace keep the node busy.
const STALL: Millis = 20 * SECOND;
/// Well within the margin by which holds are renewed.
const LONGEST_NAP: Millis = 1500;
/// While the next pod doesn't fit. News of a start cuts it short.
const BLOCKED_NAP: Millis = 750;
/// The part of a node that starts can count on whatever else it is doing.
const UNSEEN_PART: f64 = 0.25;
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
    rules: &mut Rules,
    actions: &mut Vec<Action>,
) -> Option<Millis> {
    let places = node.entries.iter().filter(|entry| entry.is_queued()).filter_map(Entry::place).collect();
    let mut office = Office { now, default_max_wait: settings.max_wait, actions, places };
    let next_rest = rest::run(node, rules, &mut office);
    release_regardless(node, settings, &mut office);

    let mut next_release = None;
    loop {
        node.report_usage(now, rules);
        if !node.entries.iter().any(Entry::is_queued) {
            rules.set_bids(&node.name, Default::default());
            break;
        }
        // Each release changes the order, the limits and the forecast.
        let line = Line::of(node, now, rules);
        let next = next_to_go(node, now, &line).map(|index| (index, Reason::Room));
        if let Some((index, reason)) =
            next.or_else(|| Some((due_for_autoscaler(node, now, rules, &line)?, Reason::Autoscaler)))
        {
            office.release(&mut node.entries[line.queue[index].index], reason);
            node.last_release = now;
            continue;
        }
        keep_waiting(node, &line, &mut office);
        node.report_usage(now, rules);
        next_release = line
            .queue
            .iter()
            .filter(|queued| queued.can_go)
            .map(|queued| match queued.barrier {
                Some(_) => TICK,
                None => line
                    .traffic
                    .fed_for
                    .saturating_sub(node.entries[queued.index].cost.wait as Millis)
                    .clamp(if line.traffic.fed_for == 0 { BLOCKED_NAP } else { TICK }, LONGEST_NAP),
            })
            .min();
        rules.set_bids(&node.name, line.bids);
        break;
    }
    if let Some(pause) = next_release {
        return Some(now + pause);
    }
    let needs_watching = |entry: &Entry| {
        matches!(entry.phase, Phase::Held)
            || entry.is_starting()
            || (entry.is_queued() && entry.has_reason(Reason::New))
            || (entry.terms.can_hold() && entry.is_starting_under_policy(now))
    };
    node.entries
        .iter()
        .any(needs_watching)
        .then_some(now + if rules.ledgers.is_empty() { LONGEST_NAP } else { SECOND })
        .or(next_rest)
}

/// The releases that don't depend on the node's load, and the taking back of those that nobody answered.
fn release_regardless(node: &mut Node, settings: Settings, office: &mut Office) {
    let now = office.now;
    for entry in node.entries.iter_mut().filter(|entry| entry.phase.is_before_release()) {
        let is_manual = entry.pod.ticket.as_ref().is_some_and(Ticket::is_manual);
        let (held_for, max_wait) = (now.saturating_sub(entry.phase_since), entry.max_wait(settings.max_wait));
        let overdue = matches!(entry.phase, Phase::Held)
            && held_for >= max_wait
            && held_for >= jitter::wide(max_wait, entry.pod.draw());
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
                let hold =
                    Hold { reason: Reason::Busy, policy: None, awaited: None, ahead: 0, starting: 0, expected: 0 };
                office.keep_waiting(entry, Order::Hold, hold);
                match entry.phase {
                    Phase::Held => entry.retry_at = now + UNANSWERED_PAUSE,
                    _ => entry.missed_early_release = true,
                }
            }
            _ => {}
        }
    }
}

fn next_to_go(node: &mut Node, now: Millis, Line { traffic, queue, .. }: &Line) -> Option<usize> {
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
    if traffic.fed_for as f64 > head_job.left.wait || node.other_work.forbids_release(traffic.any_paced) {
        return None;
    }
    // Until a waiter has told of the node's load, half of it may be taken, or more by starts that need little of it.
    if node.other_work.is_unseen(now)
        && traffic.coming.len() as f64 >= (traffic.budget.cores / 2.0).max(2.0)
        && !(head_job.left.known && traffic.has_room_on(UNSEEN_PART, head_job))
    {
        return None;
    }
    if traffic.has_room_for(head_job) {
        node.blocked = None;
        return Some(head);
    }

    let head_may_be_leaving = head_entry.idle_turn().is_some();
    let head_id = head_entry.pod.id.clone();
    let blocked_since = node.blocked.take().filter(|(id, _)| *id == head_id).map_or(now, |(_, since)| since);
    node.blocked = Some((head_id, blocked_since));
    if now >= blocked_since + OVERTAKING_TIME {
        return None;
    }
    let beside_head = [&traffic.coming[..], &[head_job]].concat();
    let mut tried = vec![head_job];
    candidates(node, traffic, queue)
        .filter(|&(_, _, job)| (!tried.contains(&job)).then(|| tried.push(job)).is_some())
        .take(LOOK_AHEAD)
        .find(|&(_, _, job)| {
            traffic.has_room_for(job) && (!head_may_be_leaving || is_safe(traffic.budget, &beside_head, job))
        })
        .map(|(index, _, _)| index)
}

/// Such a pod goes whether or not the CPU is fed. Where it doesn't fit, one goes now and then all the same.
fn due_for_autoscaler(node: &Node, now: Millis, rules: &Rules, Line { traffic, queue, .. }: &Line) -> Option<usize> {
    queue.iter().position(|queued| {
        let entry = &node.entries[queued.index];
        let wait = rules.autoscaler_wait(&entry.pod, &entry.terms, entry.is_serving);
        let is_due = wait.is_some_and(|wait| now >= entry.joined_queue + wait);
        let fits = || traffic.has_room_for(entry.future_job(entry.cost, node.latency.begins()));
        queued.can_go && is_due && (now >= node.last_release + STALL || fits())
    })
}

fn keep_waiting(node: &mut Node, line: &Line, office: &mut Office) {
    let turns = idle::turns(node, office.now, &line.traffic, &line.queue);
    for (place, (queued, hold)) in line.queue.iter().zip(line.holds(node)).enumerate() {
        let entry = &mut node.entries[queued.index];
        let waited = office.now.saturating_sub(entry.joined_queue);
        entry.rate_needs = entry.rate_needs.max(queued.barrier.as_ref().map_or(0, |own| own.whole_rate_needs(waited)));
        office.keep_waiting(entry, turns.get(&place).map_or(Order::Hold, |&turn| Order::Idle { turn }), hold);
    }
}
