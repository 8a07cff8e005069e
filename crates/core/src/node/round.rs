//! One round of decisions on one node: who goes now, who may go on idle CPU, and who holds.
//!
//! The forecast keeps the CPU fed ahead of time, which hides the seconds that a release takes. Idle tickets cover
//! for it where it is too cautious: where costs are unknown, or pods wait instead of computing.

use std::collections::{BTreeMap, BTreeSet};

use super::entry::{Entry, Phase, RELEASE_LATENCY};
use super::queue::{self, Queued};
use super::tickets::{Office, Wait};
use super::{Node, TICK};
use crate::cost::Pricer;
use crate::forecast::{Job, fed_until, is_safe};
use crate::share::Budget;
use crate::{Action, MINUTE, Millis, Notice, Order, PodId, Reason, SECOND, Stage, jitter};

/// Work kept in hand beyond a release's latency, since that varies by about this much.
const RESERVE: Millis = 1000;
/// How many workloads behind a pod that doesn't fit are tried in its stead, and for how long.
const LOOK_AHEAD: usize = 8;
const OVERTAKING_TIME: Millis = 30 * SECOND;
/// After this long with no start of ours, one goes even if pods that we don't pace keep the node busy.
const STALL: Millis = 20 * SECOND;
const IDLE_TICKETS: usize = 2;
/// A later turn would be overtaken by events, and a ticket that is replaced delays the one that replaces it.
const LAST_TURN: u32 = 2;
/// A forecast is backed by an idle ticket if it looks further ahead than this, or a cost may be out by this much.
const LONG_FORECAST: Millis = 10 * SECOND;
const LOOSE_COST: f64 = 2000.0;
/// The kubelet pulls one image at a time, so more released pods would only queue there and lose their order.
const MOST_PULLING: usize = 4;
/// A pull that has taken this long no longer keeps an otherwise idle node from starting something else.
const LONG_PULL: Millis = MINUTE;
const UNANSWERED_PAUSE: Millis = MINUTE;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Settings {
    pub max_wait: Millis,
    pub paused: bool,
}

/// The starts that are running or on their way.
struct Traffic {
    budget: Budget,
    running: Vec<Job>,
    coming: Vec<Job>,
    /// They hold their place, but feed nothing.
    pulling: Vec<Job>,
    /// Those of them that have not been at it for long.
    newly_pulling: Vec<Job>,
    images_awaited: BTreeSet<u64>,
    /// Some pod on the node runs these, so they need no pull.
    images_present: BTreeSet<u64>,
    /// Starts on their way whose image may have to be pulled: they could begin at any time.
    untimed: Vec<Job>,
    any_paced: bool,
}

impl Traffic {
    fn of(node: &Node, now: Millis, pricer: &Pricer) -> Self {
        let images = |wanted: &dyn Fn(&Entry) -> bool| -> BTreeSet<u64> {
            node.entries.values().filter(|entry| wanted(entry)).map(|entry| entry.pod.images).collect()
        };
        let images_in_use = images(&|entry| matches!(entry.pod.stage, Stage::Running { .. }));
        let is_pulling = |entry: &Entry| entry.is_pulling(now, images_in_use.contains(&entry.pod.images));
        let images_awaited = images(&is_pulling);
        let mut traffic = Self {
            budget: node.budget(),
            running: Vec::new(),
            coming: Vec::new(),
            pulling: Vec::new(),
            newly_pulling: Vec::new(),
            images_present: &images_in_use - &images_awaited,
            images_awaited,
            untimed: Vec::new(),
            any_paced: false,
        };
        for entry in node.entries.values() {
            if let Some(job) = entry.start().and_then(|start| start.job(now, entry.pod.share)) {
                traffic.running.push(job);
                traffic.any_paced |= entry.pod.has_waiter && entry.failed_starts == 0;
            } else if is_pulling(entry) {
                let job = entry.future_job(pricer.cost(&entry.pod), RELEASE_LATENCY);
                traffic.pulling.push(job);
                traffic.newly_pulling.extend((now < entry.phase_since + LONG_PULL).then_some(job));
                traffic.untimed.push(job);
            } else if let Some(job) = entry.coming_job(now, pricer.cost(&entry.pod)) {
                traffic.add(entry, job);
            }
        }
        traffic
    }

    fn add(&mut self, entry: &Entry, job: Job) {
        self.coming.push(job);
        self.any_paced = true;
        if !self.images_present.contains(&entry.pod.images) {
            self.untimed.push(job);
        }
    }

    /// How long until the next release is needed.
    fn fed_for(&self) -> Millis {
        let until = fed_until(self.budget, &[&self.running[..], &self.coming].concat());
        (until as Millis).saturating_sub(RELEASE_LATENCY + RESERVE)
    }

    fn has_room_for(&self, job: Job) -> bool {
        is_safe(self.budget, &[&self.running[..], &self.coming, &self.pulling].concat(), job)
    }

    fn waits_for_image(&self, entry: &Entry) -> bool {
        let images = &entry.pod.images;
        self.images_awaited.contains(images)
            || (self.pulling.len() >= MOST_PULLING && !self.images_present.contains(images))
    }

    fn count(&self) -> u32 {
        (self.running.len() + self.coming.len() + self.pulling.len()) as u32
    }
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

fn candidates<'a>(
    node: &'a Node,
    traffic: &'a Traffic,
    queue: &'a [Queued],
) -> impl Iterator<Item = (usize, &'a Entry, Job)> {
    queue.iter().enumerate().filter(|(_, queued)| queued.can_go).filter_map(|(index, queued)| {
        let entry = &node.entries[&queued.id];
        (!traffic.waits_for_image(entry)).then(|| (index, entry, entry.future_job(queued.cost, RELEASE_LATENCY)))
    })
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
    if traffic.fed_for() > 0 || node.other_work.is_some_and(|work| work.is_slowing_starts || traffic.any_paced) {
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

/// The turn of each pod that may go on idle CPU, by its index in the queue.
fn idle_turns(node: &Node, traffic: &Traffic, queue: &[Queued]) -> BTreeMap<usize, u32> {
    let is_sure = |job: &Job| job.left.known && job.left.cautious - job.left.expected < LOOSE_COST;
    // An idle ticket is a wasted write where the forecast can be trusted.
    let wanted = match traffic.fed_for() {
        _ if node.other_work.is_some() => IDLE_TICKETS,
        0 => IDLE_TICKETS,
        ..LONG_FORECAST if traffic.running.iter().chain(&traffic.coming).all(is_sure) => 0,
        _ => 1,
    };
    // Pods on their way will end this idle spell themselves.
    let mut next_turn = u32::from(!traffic.coming.is_empty());
    let mut just_ahead = traffic.coming.last().copied();
    let mut untimed = traffic.untimed.clone();
    let mut turns = BTreeMap::new();
    let held = candidates(node, traffic, queue).filter(|(_, entry, _)| matches!(entry.phase, Phase::Held));
    for (index, entry, job) in held.take(LOOK_AHEAD) {
        if (turns.len() >= wanted || next_turn > LAST_TURN) && entry.idle_turn().is_none() {
            break;
        }
        // A node that is pulling looks idle, so pods that may end up waiting for images must be able to start together.
        if !traffic.images_present.contains(&entry.pod.images) {
            if !is_safe(traffic.budget, &untimed, job) {
                continue;
            }
            untimed.push(job);
        }
        // A launch can outlast one turn, so pods that would kill each other are kept two apart.
        if just_ahead.replace(job).is_some_and(|ahead| !is_safe(traffic.budget, &[ahead], job)) {
            next_turn += 1;
        }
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

fn keep_waiting(node: &mut Node, traffic: &Traffic, queue: &[Queued], office: &mut Office) {
    let turns = idle_turns(node, traffic, queue);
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

/// What we would have said to this pod, which has just begun with no waiter.
pub(super) fn would_hold(node: &Node, now: Millis, id: &PodId, pricer: &Pricer) -> Option<Notice> {
    let (entry, traffic) = (node.entries.get(id)?, Traffic::of(node, now, pricer));
    let reason = if !traffic.has_room_for(entry.future_job(pricer.cost(&entry.pod), 0)) {
        Reason::Patience
    } else if traffic.fed_for() > 0 {
        Reason::Busy
    } else {
        return None;
    };
    Some(Notice::WouldHold { reason, starting: traffic.count() })
}
