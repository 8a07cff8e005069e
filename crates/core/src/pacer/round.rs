//! One round on one node: the verdicts on its queue become tickets and notices.

use super::entry::Entry;
use super::line::{Line, Place};
use super::node::{Node, TICK};
use super::tickets::Office;
use super::{rest, usage};
use crate::admit::Verdict;
use crate::estimate::profiles::Profiles;
use crate::estimate::start::Start;
use crate::policy::hold::EXPLAIN_AFTER;
use crate::policy::rules::{Bids, Rules};
use crate::{MINUTE, Millis, Notice, PodId, Reason, SECOND, Ticket, jitter};

/// Margin: the longest time between two rounds. It is well within the margin by which holds are renewed.
const LONGEST_NAP: Millis = SECOND;
/// Margin: releasing a long queue at once would begin a stampede. So the default `maxWait` ends a hold only when no
/// paced pod has turned Ready on the node for this long.
const STANDSTILL: Millis = 10 * MINUTE;
/// Margin: the default `maxWait` ends a hold after this long even if the queue is still moving.
const LONGEST_MOVING_QUEUE: Millis = 120 * MINUTE;

/// Returns when the next round is due.
pub(super) fn run(
    node: &mut Node,
    profiles: &Profiles,
    rules: &mut Rules,
    office: &mut Office,
    notices: &mut Vec<(PodId, Notice)>,
) -> Option<Millis> {
    let now = office.now;
    // A node that is not Ready gets no tickets. They would pile up unread, and be obeyed all at once when it is back.
    if node.is_down {
        rules.set_bids(&node.name, Bids::new());
        return None;
    }
    let next_rest = rest::run(node, rules, office);
    for entry in &mut node.entries {
        release_regardless(entry, office);
        notices.extend(hang(entry, now).map(|notice| (entry.pod.id.clone(), notice)));
    }
    // Releases change the order and the limits for those that stay.
    let line = loop {
        usage::report(node, now, rules);
        let line = Line::of(node, now, profiles, rules);
        let release = |place: &&Place| match place.verdict {
            Some(Verdict::Go(reason)) => office.release(&mut node.entries[place.index], reason),
            _ => false,
        };
        if line.places.iter().filter(release).count() == 0 {
            break line;
        }
    };
    keep_waiting(node, &line, office, notices);
    usage::report(node, now, rules);
    let nap = |place: &Place| match place.verdict {
        Some(Verdict::Wait { expected, .. }) => Some(expected.clamp(TICK, LONGEST_NAP)),
        _ => (place.barrier.is_some() || place.hold.reason == Reason::Needs).then_some(TICK),
    };
    let needs_watching = |entry: &Entry| {
        let is_arriving = entry.is_queued() && entry.has_reason(Reason::New);
        entry.is_held()
            || is_arriving
            || entry.is_starting()
            || (entry.terms().can_hold() && usage::is_starting(entry, now))
    };
    let nap = line.places.iter().filter_map(nap).min().or((node.count(needs_watching) > 0).then_some(LONGEST_NAP));
    rules.set_bids(&node.name, line.bids);
    let expiries = node.entries.iter().filter_map(|entry| entry.start().map(Start::expires));
    nap.map(|nap| now + nap).or_else(|| expiries.chain(next_rest).min())
}

/// The releases that don't depend on the node's load. Every hold ends.
fn release_regardless(entry: &mut Entry, office: &mut Office) {
    if entry.is_released() {
        office.repeat_if_missed(entry);
    } else if entry.is_queued() {
        let longest = jitter::wide(office.max_wait(entry), entry.pod.draw());
        let reasons = [
            (entry.pod.ticket.as_ref().is_some_and(Ticket::is_manual), Reason::Manual),
            (office.settings.paused, Reason::Paused),
            (entry.pod.has_deadline, Reason::Deadline),
            (entry.is_held() && office.now >= entry.notes.phase_since + longest, Reason::MaxWait),
        ];
        reasons.into_iter().find(|&(applies, _)| applies).map(|(_, reason)| office.release(entry, reason));
    }
}

/// Longer probes must not hide a start that its owner's probes would have killed even with no crowd.
fn hang(entry: &mut Entry, now: Millis) -> Option<Notice> {
    let start = entry.start().filter(|start| start.took.is_none() && start.has_had_its_time(now))?;
    let (own, lengthened) = start.patience.own.zip(start.patience.kills_after).filter(|(own, new)| own < new)?;
    (!std::mem::replace(&mut entry.notes.explained, true)).then_some(Notice::Hangs { own, lengthened })
}

fn keep_waiting(node: &mut Node, line: &Line, office: &mut Office, notices: &mut Vec<(PodId, Notice)>) {
    // A first ticket's place is a guess that is about to be replaced. Going behind all of those would leave gaps.
    let placed = node.entries.iter().filter(|own| own.is_queued() && !own.has_reason(Reason::New));
    let mut places = placed.filter_map(|own| own.ticket()?.place).collect();
    for Place { index, barrier, verdict, hold } in &line.places {
        let entry = &mut *node.entries[*index];
        let notes = &mut entry.notes;
        let by_rate =
            barrier.as_ref().map_or(0, |own| own.whole_rate_needs(office.now.saturating_sub(notes.joined_queue)));
        let while_moving = (node.last_ready + STANDSTILL).saturating_sub(notes.joined_queue).min(LONGEST_MOVING_QUEUE);
        let by_queue = if verdict.is_some() && office.settings.max_wait.is_none() { while_moving } else { 0 };
        (notes.needed_wait, notes.held_for) = (notes.needed_wait.max(by_rate).max(by_queue), Some(hold.reason));
        let unless_free = if let Some(Verdict::Wait { unless_free, .. }) = verdict { *unless_free } else { None };
        office.keep_waiting(entry, hold, unless_free, &mut places);
        let is_worth_an_event = entry.is_held() && office.now >= entry.notes.phase_since + EXPLAIN_AFTER;
        if is_worth_an_event && !std::mem::replace(&mut entry.notes.explained, true) {
            notices.push((entry.pod.id.clone(), Notice::Held(hold.clone())));
        }
    }
}
