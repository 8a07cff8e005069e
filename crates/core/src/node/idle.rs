//! Who gets an idle ticket. Such a pod leaves on what its waiter sees, seconds before we could know.

use std::collections::BTreeMap;

use super::Node;
use super::entry::Phase;
use super::queue::{LOOK_AHEAD, Queued, candidates};
use super::traffic::Traffic;
use crate::forecast::{Job, is_safe};
use crate::waiter::IDLE_MILLICORES;
use crate::{Millis, SECOND};

const IDLE_TICKETS: usize = 2;
const MOST_IN_A_TURN: usize = 3;
/// A later turn would be overtaken by events, and a ticket that is replaced delays the one that replaces it.
const LAST_TURN: u32 = 2;
/// A forecast is backed by an idle ticket if it looks further ahead than this, or a cost may be out by this much.
const LONG_FORECAST: Millis = 10 * SECOND;
const LOOSE_COST: f64 = 2000.0;

/// Idle CPU says nothing of pods that have yet to begin, of starts that leave room, nor of those that wait. They must
/// fit beside `job` at least if all goes as expected, and for certain where a much larger request would push one aside.
fn fits_beside(traffic: &Traffic, ahead: &[Job], job: Job) -> bool {
    let budget = traffic.budget;
    let leaves_room = |other: &Job| (budget.cores - other.share.least_cores()) * 1000.0 >= IDLE_MILLICORES as f64;
    let is_unproven = |other: &&Job| leaves_room(other) || other.may_be_waiting;
    // A kubelet that is slow to launch them leaves the CPU idle for several turns, and then they all begin together.
    if job.left.known && ahead.len() > 1 && !is_safe(budget, ahead, job) {
        return false;
    }
    let running = traffic.running.iter().filter(is_unproven);
    if running.clone().chain(ahead).any(|other| budget.is_lopsided(job.share, other.share)) {
        return is_safe(budget, &running.chain(ahead).copied().collect::<Vec<_>>(), job);
    }
    let at_best: Vec<_> = running.chain(ahead.iter().filter(is_unproven)).map(|other| other.at_best()).collect();
    is_safe(budget, &at_best, if job.left.known { job } else { job.at_best() })
}

/// The turn of each pod that may go on idle CPU, by its index in the queue.
pub(super) fn turns(node: &Node, now: Millis, traffic: &Traffic, queue: &[Queued]) -> BTreeMap<usize, u32> {
    let is_sure = |job: &Job| job.left.known && job.left.cautious - job.left.expected < LOOSE_COST;
    // An idle ticket is a wasted write where the forecast can be trusted.
    let wanted = match traffic.fed_for {
        _ if node.other_work.fills_cpu() => IDLE_TICKETS,
        0 => IDLE_TICKETS,
        // Only a waiter with an idle ticket watches the CPU.
        _ if node.other_work.needs_reading(now) => 1,
        ..LONG_FORECAST if traffic.running.iter().chain(&traffic.coming).all(is_sure) => 0,
        _ => 1,
    };
    // Pods on their way will end this idle spell themselves.
    let mut next_turn = u32::from(!traffic.coming.is_empty());
    let mut ahead = traffic.coming.clone();
    let mut untimed = traffic.untimed.clone();
    let (mut turns, mut misfits) = (BTreeMap::new(), Vec::new());
    let held = candidates(node, traffic, queue).filter(|(_, entry, _)| matches!(entry.phase, Phase::Held));
    for (index, entry, job) in held.take(LOOK_AHEAD) {
        if (turns.len() >= wanted || next_turn > LAST_TURN) && entry.idle_turn().is_none() {
            break;
        }
        if misfits.contains(&job) || !fits_beside(traffic, &ahead, job) {
            misfits.push(job);
            continue;
        }
        let budget = traffic.budget;
        // A node that is pulling looks idle, so pods that may end up waiting for images must be able to start together.
        if !traffic.images_present.contains(&entry.pod.images) {
            if !is_safe(budget, &untimed, job) {
                continue;
            }
            untimed.push(job);
        }
        // Late news hides that the pods ahead are done, and a short start is done before news of it comes. Otherwise
        // pods that share a turn would fall into step, and leave a gap after every pair.
        let is_blind_to_ahead = traffic.backlog > 0 || job.left.expected < node.latency.lead() as f64;
        if is_blind_to_ahead && next_turn == 1 && ahead.len() < MOST_IN_A_TURN && is_safe(budget, &ahead, job) {
            next_turn = 0;
        } else if ahead.last().is_some_and(|&last| !is_safe(budget, &[last], job)) {
            // A launch can outlast one turn, so pods that would kill each other are kept two apart.
            next_turn += 1;
        }
        ahead.push(job);
        // A later turn than it needs is worth a new ticket only to the pod that could go now.
        let turn = entry
            .idle_turn()
            .filter(|&turn| next_turn > 0 && (next_turn..=next_turn + 2).contains(&turn))
            .unwrap_or(next_turn);
        turns.insert(index, turn);
        next_turn = turn + 1;
    }
    turns
}
