//! The starts that have yet to be written to their namespace's StartLog. Nothing is kept of a pod after that.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::Pod;
use kube::runtime::watcher::Event;
use rampmeter_api::crd::start_log::{Pacing, PodStart, STARTS_KEPT, StartLogSpec, ready_since, runs_once};
use rampmeter_api::names::OBSERVE;
use rampmeter_api::pod;
use rampmeter_core::{MINUTE, Millis, SECOND};

use super::feed::Feed;
use crate::clock;

/// A pod that has been Ready for longer than this is not recorded. It is long enough for a controller that comes up
/// late in a wake.
const RECENT: SignedDuration = SignedDuration::from_mins(5);
/// Starts are collected for this long, so that one write covers many. Until then `report` reads them from the pods.
const GATHERING: Millis = MINUTE;
/// The same once one of those pods has been deleted.
const GATHERING_AFTER_DELETION: Millis = 5 * SECOND;
/// About 2 MiB, however large the wake.
const MOST_UNWRITTEN: usize = 5000;

struct Batch {
    due: Millis,
    log: StartLogSpec,
}

#[derive(Default)]
pub struct UnwrittenStarts {
    namespaces: BTreeMap<String, Batch>,
    count: usize,
}

impl UnwrittenStarts {
    pub fn pod_event(&mut self, event: &Event<Pod>, feed: &Feed) {
        let (Event::InitApply(pod) | Event::Apply(pod) | Event::Delete(pod)) = event else { return };
        let namespace = pod.metadata.namespace.as_deref().unwrap_or_default();
        let (is_observed, is_deleted) =
            (feed.has_pacing(namespace, OBSERVE), pod.metadata.deletion_timestamp.is_some());
        let is_news = ready_since(pod).map_or(is_deleted, |since| Timestamp::now().duration_since(since) < RECENT);
        // Jobs' pods are not recorded, because a CronJob's would soon push the morning's starts out of the log.
        if !is_news || runs_once(pod) || !(is_observed || feed.is_enabled(namespace)) {
            return;
        }
        let Some(mut start) = PodStart::of(pod).filter(|start| !start.is_overwritten) else { return };
        if is_observed && start.pacing == Pacing::None && !pod::has_opted_out(pod) {
            start.pacing = Pacing::Observed;
        }
        start.node_millicores = start.node.as_ref().and_then(|node| Some(feed.nodes.get("", node)?.millicores));
        self.add(clock::now(), namespace, start, is_deleted);
    }

    fn add(&mut self, now: Millis, namespace: &str, start: PodStart, is_deleted: bool) {
        let fresh = || Batch { due: now + GATHERING, log: StartLogSpec::default() };
        let Batch { due, log } = self.namespaces.entry(namespace.into()).or_insert_with(fresh);
        if is_deleted {
            *due = (now + GATHERING_AFTER_DELETION).min(*due);
        }
        if log.starts.contains(&start) {
            return;
        }
        if log.starts.len() < STARTS_KEPT && self.count < MOST_UNWRITTEN {
            log.starts.push(start);
            self.count += 1;
        } else {
            log.incomplete_until = log.incomplete_until.max(Some(start.began));
        }
    }

    /// The batch that has been due longest, with its namespace.
    pub fn take_due(&mut self, now: Millis) -> Option<(String, StartLogSpec)> {
        let due = self.namespaces.iter().filter(|(_, batch)| batch.due <= now);
        let namespace = due.min_by_key(|(_, batch)| batch.due)?.0.clone();
        let Batch { log, .. } = self.namespaces.remove(&namespace)?;
        self.count -= log.starts.len();
        Some((namespace, log))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn start(number: usize) -> PodStart {
        PodStart { pod: number.to_string(), ready: Some(5), ..PodStart::default() }
    }

    #[test]
    fn a_minute_of_starts_is_one_write_and_a_deletion_brings_it_forward() {
        let mut unwritten = UnwrittenStarts::default();
        for (second, number) in [(0, 1), (1, 1), (50, 2)] {
            unwritten.add(second * SECOND, "shop", start(number), false);
        }
        unwritten.add(10 * SECOND, "bank", start(3), true);
        let taken = [14, 15, 59, 60, 600].map(|second| unwritten.take_due(second * SECOND));
        let counts = taken.each_ref().map(|batch| batch.as_ref().map(|(name, log)| (&**name, log.starts.len())));
        assert_eq!(counts, [None, Some(("bank", 1)), None, Some(("shop", 2)), None]);
    }

    #[test]
    fn a_very_large_wake_is_kept_only_in_part_and_its_logs_say_so() {
        let mut unwritten = UnwrittenStarts::default();
        (0..15_000).for_each(|number| unwritten.add(0, &(number % 100).to_string(), start(number), false));
        let logs: Vec<_> = std::iter::from_fn(|| unwritten.take_due(MINUTE)).map(|(_, log)| log).collect();
        assert_eq!(logs.iter().map(|log| log.starts.len()).sum::<usize>(), MOST_UNWRITTEN);
        assert!(logs.iter().all(|log| log.incomplete_until.is_some()));
        assert_eq!(unwritten.count, 0);
    }
}
