//! The holds that started pods keep for their node's next boot.
//!
//! The controller may go down with the node. Then these holds bring back dependencies and higher priorities first, and
//! their places make pods of one rank take turns.

use std::collections::BTreeSet;

use super::entry::Entry;
use super::node::Node;
use super::tickets::Office;
use crate::policy::rules::Rules;
use crate::protocol::ticket::{FIRST_HOLD, LONGEST_HOLD, POLICY_HOLD};
use crate::{Millis, Reason, SECOND, Stage};

/// Margin: the hold is written this long after the start began. A write makes the kubelet resync the pod, which can
/// delay its Ready, so a short start is left to finish first.
const REST_AFTER: Millis = 10 * SECOND;
/// Margin: the head start that a dependency gets. A higher priority gets half of it.
const LEAD: Millis = 20 * SECOND;

/// Its hold and its place, if it has them.
fn resting(entry: &Entry) -> Option<(Millis, u32)> {
    let ticket = entry.ticket().filter(|_| entry.has_reason(Reason::Started))?;
    Some((ticket.hold_ms, ticket.place?))
}

/// Returns when the next pod is due to get its hold.
pub(super) fn run(node: &mut Node, rules: &Rules, office: &mut Office) -> Option<Millis> {
    let paced = || node.entries.iter().filter(|entry| entry.pod.has_waiter);
    let priorities: BTreeSet<_> = paced().map(|entry| entry.pod.priority).collect();
    let (mut taken, mut next_due): (BTreeSet<_>, _) =
        (paced().filter_map(|entry| resting(entry)).collect(), Vec::new());
    for entry in
        node.entries.iter_mut().filter(|own| own.pod.has_waiter && matches!(own.pod.stage, Stage::Running { .. }))
    {
        let ranks = 2 * rules.dependencies.depth(&entry.pod.id) + priorities.range(entry.pod.priority..).count() - 1;
        // Under a policy it gives the controller time to come back.
        let first = if entry.terms().can_hold() { POLICY_HOLD / 2 } else { FIRST_HOLD };
        let hold = (first + ranks as Millis * LEAD / 2).min(LONGEST_HOLD);
        let due =
            entry.delivery.retry_at.max(if entry.is_starting() { entry.notes.phase_since + REST_AFTER } else { 0 });
        match resting(entry) {
            Some((told, _)) if told == hold => {}
            _ if office.now < due => next_due.push(due),
            _ => office.rest(entry, hold, (0..).find(|&place| taken.insert((hold, place))).unwrap_or_default()),
        }
    }
    next_due.into_iter().min()
}
