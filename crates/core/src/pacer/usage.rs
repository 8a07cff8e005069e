//! How a node's pods count towards their policies' limits.
//!
//! A policy may be protecting a database and not the CPU, so it counts a start from the release until Ready.

use std::collections::BTreeMap;

use super::entry::{Entry, Standing};
use super::node::Node;
use crate::policy::rules::{Rules, Usage, window};
use crate::{MINUTE, Millis, Stage};

/// Margin: a pod stops counting after this long, or after its patience if that is longer. By then it is broken, or is
/// waiting for a pod that we hold.
const LONGEST_START: Millis = 5 * MINUTE;

pub(super) fn is_starting(entry: &Entry, now: Millis) -> bool {
    let is_recent = |since: Millis| now < since.saturating_add(entry.pod.patience.own.unwrap_or(0).max(LONGEST_START));
    match entry.notes.standing {
        Standing::Waiting => entry.when_free().is_some() || (entry.is_released() && is_recent(entry.notes.left_queue)),
        Standing::Left(since) | Standing::Running(since) => entry.pod.stage != Stage::Stopped && is_recent(since),
        Standing::HasBeenReady => false,
    }
}

/// When its app began, for a pod that is gone. A quick one can come and go between two reports.
pub(super) fn last_start(entry: &Entry, now: Millis) -> Option<Millis> {
    let may_have_run =
        entry.is_coming() || entry.when_free().is_some() || matches!(entry.notes.standing, Standing::Left(_));
    may_have_run.then_some(now).or(entry.notes.app_began)
}

/// Tells the ledgers what this node's pods use of each policy that selects one of them.
pub(super) fn report(node: &Node, now: Millis, rules: &mut Rules) {
    let mut usages = BTreeMap::<_, Usage>::new();
    for entry in &node.entries {
        for policy in entry.terms().policies() {
            let usage = usages.entry(policy.name.clone()).or_default();
            usage.held += u32::from(entry.is_queued() && entry.is_held());
            usage.starts.extend(entry.notes.app_began.filter(|began| began + window(policy) > now));
            // Pods on a dead node must not use up a cluster-wide limit.
            if !node.is_down && is_starting(entry, now) {
                usage.add_start(entry.pod.requests, !matches!(entry.notes.standing, Standing::Running(_)));
            }
        }
    }
    usages.values_mut().for_each(|usage| usage.starts.sort());
    rules.set_usage(&node.name, usages);
}
