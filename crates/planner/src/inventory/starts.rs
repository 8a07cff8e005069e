//! The starts that are on record, in pods' statuses and in StartLogs, and the bursts in which they came.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use rampmeter_api::crd::start_log::{PodStart, Seconds, StartLogSpec};
use rampmeter_api::pod::{self, probes};
use rampmeter_core::rescue::Cause;
use rampmeter_core::{Millis, SECOND};

/// A wake is over once no pod has been on its way to Ready for this long.
const QUIET: i64 = 30;
/// A pod that is not Ready this long after its release is broken, and keeps no wake going.
const LONGEST_START: Seconds = 300;
/// The last wake is the latest burst with at least half as many starts as the largest of this long a time before it.
const DAY: SignedDuration = SignedDuration::from_hours(24);

#[derive(Clone, Debug)]
pub(crate) struct Recorded {
    pub namespace: String,
    pub start: PodStart,
    pub has_opted_out: bool,
}

impl Recorded {
    pub fn full_name(&self) -> String {
        format!("{}/{}", self.namespace, self.start.pod)
    }

    /// As in `Deployment shop/web`.
    pub fn workload(&self) -> String {
        self.start.workload.replacen('/', &format!(" {}/", self.namespace), 1)
    }

    pub fn millicores(&self) -> Option<u64> {
        self.start.node_millicores.filter(|&millicores| millicores > 0)
    }

    pub fn restarts(&self) -> u64 {
        self.start.restarts.unwrap_or(0).max(0) as u64
    }

    /// What ended its last failed run. Without its workload's `template`, a signal is taken for a probe's.
    pub fn cause_of_restart(&self, template: Option<&Pod>) -> Option<Cause> {
        let run = self.start.failure.as_ref().filter(|_| self.restarts() > 0)?;
        // Both times are rounded down.
        let length = (run.until.saturating_sub(run.from).max(0) as Millis + 1) * SECOND;
        let was_due = template.map_or(run.exit_code != 0, |pod| {
            probes::containers(pod).filter_map(|own| probes::own_patience(pod, own)).any(|patience| length >= patience)
        });
        Some(Cause::of(run.exit_code, run.reason.as_deref() == Some("OOMKilled"), was_due))
    }

    /// Neither Ready nor gone.
    pub fn is_unfinished(&self) -> bool {
        self.start.ready.is_none() && self.start.ended.is_none()
    }

    pub fn age(&self, now: Timestamp) -> Seconds {
        (now.as_second() - self.start.began.as_second()).clamp(0, Seconds::MAX.into()) as Seconds
    }

    fn is_job(&self) -> bool {
        ["Job/", "CronJob/"].iter().any(|kind| self.start.workload.starts_with(kind))
    }

    /// A start that begins by then belongs to the same burst.
    fn keeps_open_until(&self, now: Timestamp) -> i64 {
        let PodStart { began, held, released, ready, ended, .. } = self.start;
        let given_up =
            (held.is_none() || released.is_some()).then(|| released.unwrap_or(0).saturating_add(LONGEST_START));
        began.as_second() + i64::from(ready.or(ended).or(given_up).unwrap_or(Seconds::MAX).min(self.age(now))) + QUIET
    }
}

/// Starts that came together, in the order in which they began. It is never empty.
pub(crate) type Burst = Vec<Recorded>;

/// The place of the last burst that is large enough to be a wake.
pub(crate) fn last_wake(bursts: &[Burst]) -> Option<usize> {
    let latest = bursts.last()?[0].start.began;
    let is_recent = |burst: &&Burst| latest.duration_since(burst[0].start.began) < DAY;
    let largest = bursts.iter().filter(is_recent).map(Vec::len).max()?;
    bursts.iter().rposition(|burst| 2 * burst.len() >= largest)
}

#[derive(Debug, Default)]
pub struct Starts {
    /// By when they began, namespace and name.
    starts: BTreeMap<(Timestamp, String, String), Recorded>,
    /// Until when each namespace's log has dropped starts.
    dropped_until: BTreeMap<String, Timestamp>,
    /// Some StartLogs could not be read.
    pub is_partial: bool,
}

impl Starts {
    /// Add pods before logs.
    pub(super) fn add_pod(&mut self, pod: &Pod) {
        let (Some(start), Some(namespace)) = (PodStart::of(pod), pod.namespace()) else { return };
        let key = (start.began, namespace.clone(), start.pod.clone());
        self.starts.insert(key, Recorded { namespace, start, has_opted_out: pod::has_opted_out(pod) });
    }

    pub(super) fn add_log(&mut self, namespace: &str, log: StartLogSpec) {
        self.dropped_until.extend(log.incomplete_until.map(|time| (namespace.into(), time)));
        for mut stored in log.starts {
            match self.starts.entry((stored.began, namespace.into(), stored.pod.clone())) {
                Entry::Occupied(mut live) => {
                    stored.update(live.get().start.clone());
                    live.get_mut().start = stored;
                }
                Entry::Vacant(gone) => {
                    gone.insert(Recorded { namespace: namespace.into(), start: stored, has_opted_out: false });
                }
            }
        }
    }

    /// Oldest first. Jobs run all day long, so they join a burst and neither begin nor prolong one, unless every start
    /// `since` some time is wanted.
    pub(crate) fn bursts(
        &self,
        is_wanted: impl Fn(&str) -> bool,
        since: Option<Timestamp>,
        now: Timestamp,
    ) -> Vec<Burst> {
        let starts = self.starts.values().filter(|own| is_wanted(&own.namespace) && !own.start.is_overwritten);
        let (mut bursts, mut open_until) = (Vec::<Burst>::new(), i64::MIN);
        for own in starts.filter(|own| since.is_none_or(|since| own.start.began >= since)) {
            let is_within = own.start.began.as_second() <= open_until;
            let counts = since.is_some() || !own.is_job();
            if counts {
                open_until = open_until.max(own.keeps_open_until(now));
            }
            match bursts.last_mut().filter(|_| is_within) {
                Some(burst) => burst.push(own.clone()),
                None => bursts.extend(counts.then(|| vec![own.clone()])),
            }
        }
        bursts
    }

    /// Whether starts may be missing from `burst`, or else from all the time `since` then.
    pub(crate) fn lacks_some(
        &self,
        is_wanted: impl Fn(&str) -> bool,
        burst: Option<&Burst>,
        since: Option<Timestamp>,
        now: Timestamp,
    ) -> bool {
        // A start that is lost may have been what began the burst.
        let opened = burst.map(|burst| burst[0].start.began.as_second() - i64::from(LONGEST_START) - QUIET);
        let from = opened.or(since.map(Timestamp::as_second)).unwrap_or(i64::MIN);
        let until = burst.and_then(|burst| burst.iter().map(|own| own.keeps_open_until(now)).max()).unwrap_or(i64::MAX);
        let overwritten = self.starts.values().filter(|own| own.start.is_overwritten && is_wanted(&own.namespace));
        self.is_partial
            || self.dropped_until.iter().any(|(namespace, time)| is_wanted(namespace) && time.as_second() >= from)
            || overwritten.map(|own| own.start.began.as_second()).any(|began| (from..=until).contains(&began))
    }
}
