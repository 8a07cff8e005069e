//! The starts that are on record, and which of them make up a wake.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use rampmeter_api::names::{ENABLED, OBSERVE, PACING};
use rampmeter_api::pod;
use rampmeter_api::start_log::{Pacing, PodStart, Seconds, StartLog};

use crate::Inventory;

/// A wake is over once no pod has been on its way to Ready for this long.
const QUIET: i64 = 30;
/// A pod that is not Ready this long after its release is broken, and keeps no wake going.
const LONGEST_START: Seconds = 300;
/// The last wake is the latest burst with at least half as many starts as the largest of this long a time before it.
const DAY: SignedDuration = SignedDuration::from_hours(24);

#[derive(Clone, Debug)]
pub(super) struct Recorded {
    pub namespace: String,
    pub start: PodStart,
    has_opted_out: bool,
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

    /// Neither Ready nor gone.
    pub fn is_unfinished(&self) -> bool {
        self.start.ready.is_none() && self.start.ended.is_none()
    }

    pub fn age(&self, now: Timestamp) -> Seconds {
        (now.as_second() - self.start.began.as_second()).clamp(0, Seconds::MAX.into()) as Seconds
    }

    /// Why nothing held it, to follow "because". `None` if it was paced.
    pub fn unpaced_because(&self, inventory: &Inventory) -> Option<&'static str> {
        Some(match self.start.pacing {
            Pacing::Waiter | Pacing::Gate | Pacing::Cheap => return None,
            Pacing::Observed => "their namespace was only observed",
            _ if self.has_opted_out => "they have opted out",
            _ if self.start.workload.starts_with("DaemonSet/") => "they belong to their nodes",
            _ if label(inventory, &self.namespace) == Some(ENABLED) => {
                "they are exempt, or were created while pacing was off (`rampmeter why` tells which)"
            }
            _ => "their namespace has not opted in",
        })
    }

    fn is_job(&self) -> bool {
        ["Job/", "CronJob/"].iter().any(|kind| self.start.workload.starts_with(kind))
    }

    fn busy_until(&self, now: Timestamp) -> i64 {
        let PodStart { began, held, released, ready, ended, .. } = self.start;
        let given_up =
            (held.is_none() || released.is_some()).then(|| released.unwrap_or(0).saturating_add(LONGEST_START));
        began.as_second() + i64::from(ready.or(ended).or(given_up).unwrap_or(Seconds::MAX).min(self.age(now)))
    }
}

pub(super) fn label<'a>(inventory: &'a Inventory, namespace: &str) -> Option<&'a str> {
    inventory.namespaces.get(namespace)?.get(PACING).map(String::as_str)
}

#[derive(Default)]
pub struct History {
    left_out: Vec<String>,
    /// By when they began, namespace and name.
    starts: BTreeMap<(Timestamp, String, String), Recorded>,
    incomplete_until: Option<Timestamp>,
}

/// Jobs run all day long, so they join a wake and neither begin nor prolong one.
fn bursts(starts: impl Iterator<Item = Recorded>, now: Timestamp, keeps_lone_jobs: bool) -> Vec<Vec<Recorded>> {
    let (mut bursts, mut open_until) = (Vec::<Vec<_>>::new(), i64::MIN);
    for own in starts {
        let is_within = own.start.began.as_second() <= open_until;
        let counts = keeps_lone_jobs || !own.is_job();
        if counts {
            open_until = open_until.max(own.busy_until(now) + QUIET);
        }
        match bursts.last_mut().filter(|_| is_within) {
            Some(burst) => burst.push(own),
            None => bursts.extend(counts.then(|| vec![own])),
        }
    }
    bursts
}

fn last_wake(mut bursts: Vec<Vec<Recorded>>) -> Option<Vec<Recorded>> {
    let latest = bursts.last()?[0].start.began;
    bursts.retain(|burst| latest.duration_since(burst[0].start.began) < DAY);
    let largest = bursts.iter().map(Vec::len).max()?;
    bursts.into_iter().rfind(|burst| 2 * burst.len() >= largest)
}

impl History {
    /// One that passes over these namespaces.
    pub fn without<'a>(namespaces: impl Iterator<Item = &'a str>) -> Self {
        Self { left_out: namespaces.map(String::from).collect(), ..Self::default() }
    }

    fn entry(&mut self, namespace: &str, start: &PodStart) -> Option<Entry<'_, (Timestamp, String, String), Recorded>> {
        let is_wanted = !self.left_out.iter().any(|name| name == namespace);
        is_wanted.then(|| self.starts.entry((start.began, namespace.into(), start.pod.clone())))
    }

    /// Add pods before logs.
    pub fn add_pod(&mut self, pod: &Pod) {
        let (Some(start), Some(namespace)) = (PodStart::of(pod), pod.namespace()) else { return };
        if let Some(entry) = self.entry(&namespace, &start) {
            entry.or_insert(Recorded { namespace, start, has_opted_out: pod::has_opted_out(pod) });
        }
    }

    pub fn add_log(&mut self, log: StartLog) {
        let namespace = log.namespace().unwrap_or_default();
        self.incomplete_until = self.incomplete_until.max(log.spec.incomplete_until);
        for mut stored in log.spec.starts {
            match self.entry(&namespace, &stored) {
                Some(Entry::Occupied(mut live)) => {
                    stored.update(live.get().start.clone());
                    live.get_mut().start = stored;
                }
                Some(Entry::Vacant(gone)) => {
                    gone.insert(Recorded { namespace: namespace.clone(), start: stored, has_opted_out: false });
                }
                None => {}
            }
        }
    }

    /// With whether some starts of that time are no longer on record.
    pub(super) fn choose(
        self,
        inventory: &Inventory,
        since: Option<Timestamp>,
        now: Timestamp,
    ) -> (Vec<Vec<Recorded>>, bool) {
        let sizes: BTreeMap<_, _> =
            inventory.machines.iter().map(|own| (&own.name, own.allocatable.millicores)).collect();
        let complete = |mut own: Recorded| {
            let start = &mut own.start;
            start.node_millicores = start.node_millicores.or_else(|| sizes.get(start.node.as_ref()?).copied());
            if start.pacing == Pacing::None && !own.has_opted_out && label(inventory, &own.namespace) == Some(OBSERVE) {
                start.pacing = Pacing::Observed;
            }
            own
        };
        let starts = self.starts.into_values().filter(|own| since.is_none_or(|since| own.start.began >= since));
        let (overwritten, starts): (Vec<_>, Vec<_>) = starts.partition(|own| own.start.is_overwritten);
        let mut chosen = bursts(starts.into_iter().map(complete), now, since.is_some());
        if since.is_none() {
            chosen = last_wake(chosen).into_iter().collect();
        }
        let first = since.or(chosen.first().map(|burst| burst[0].start.began));
        let last = chosen.last().and_then(|burst| burst.last()).map(|own| own.start.began).filter(|_| since.is_none());
        let is_within =
            |time: Timestamp| first.is_some_and(|first| time >= first) && last.is_none_or(|last| time <= last);
        let has_dropped = self.incomplete_until.zip(first).is_some_and(|(until, first)| until >= first);
        (chosen, has_dropped || overwritten.iter().any(|own| is_within(own.start.began)))
    }
}
