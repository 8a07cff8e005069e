//! What is known of boosts: where one is safe, and which pods have a raised limit or a shield to be taken back.

use std::collections::{BTreeMap, HashMap};

use jiff::Timestamp;
use k8s_openapi::api::core::v1::{self, Pod};
use kube::ResourceExt;
use kube::runtime::watcher::Event;
use rampmeter_api::admission::boost::{self, LimitRanges, Loan, Surroundings, Withheld};
use rampmeter_api::admission::shield;
use rampmeter_api::pod;
use rampmeter_api::pod::workload::Owner;
use rampmeter_core::{self as core, MINUTE, Millis, PodId, SECOND};

use super::feed::Feed;
use super::mirror::Mirror;
use crate::clock;

/// How long a workload goes unboosted after a refusal. It is as long as the API server keeps the Event.
const AFTER_REFUSAL: Millis = 60 * MINUTE;
/// By this long after a refusal, the Events of all the boosted pods that were tried have come.
const NEWS_LAG: Millis = 3 * SECOND;

/// What is to be taken back from one pod.
#[derive(Clone, Debug, Default)]
pub struct Owed {
    pub loans: Vec<Loan>,
    pub is_shielded: bool,
}

struct Borrower {
    owed: Owed,
    /// `None` while the pod is held.
    due: Option<Millis>,
    /// Turning unready again doesn't put its time off.
    has_been_ready: bool,
    /// A write has failed, and is not tried again before this.
    retry: Millis,
}

#[derive(Default)]
pub struct Boosts {
    pub limit_ranges: Mirror<LimitRanges>,
    /// Whether each counts CPU limits.
    pub quotas: Mirror<bool>,
    /// Whether the API server has `pods/resize`. `None` until it has been asked.
    pub can_resize: Option<bool>,
    /// When a pod was first refused, by its owner's UID.
    refusals: HashMap<String, Millis>,
    borrowers: BTreeMap<PodId, Borrower>,
}

impl Boosts {
    pub fn surroundings<'a>(&self, feed: &'a Feed, is_enabled: bool, namespace: &str, pod: &Pod) -> Surroundings<'a> {
        let refused = pod::owner(pod).and_then(|owner| self.refusals.get(&owner.uid));
        let obstacles = [
            (!is_enabled, Withheld::NotEnabled),
            (self.can_resize.is_none() || !self.quotas.is_synced(), Withheld::Unsure),
            (self.can_resize == Some(false), Withheld::NoResize),
            (self.quotas.in_namespace(namespace).any(|&limits_cpu| limits_cpu), Withheld::Quota),
            (refused.is_some_and(|&time| clock::now() < time + AFTER_REFUSAL), Withheld::Refused),
        ];
        Surroundings {
            obstacle: obstacles.into_iter().find(|&(applies, _)| applies).map(|(_, obstacle)| obstacle),
            limit_ranges: LimitRanges::together(self.limit_ranges.in_namespace(namespace)),
            nodes: feed.nodes.in_namespace("").map(|node| (Some(&node.landing), node.millicores)).collect(),
        }
    }

    /// Notes a refused pod. An admission policy need not give its reason, so the raised limit is suspected before the
    /// waiter is. Returns whether the refused pod may have been boosted.
    pub(super) fn failed_create(&mut self, event: &v1::Event, feed: &Feed) -> bool {
        let is_by_policy = event.message.as_ref().is_some_and(|message| message.contains("denied"));
        let may_boost = || feed.terms_of_any_pod(&event.namespace().unwrap_or_default()).boost().is_some();
        let Some(owner) = event.involved_object.uid.clone().filter(|_| is_by_policy && may_boost()) else {
            return false;
        };
        self.refusals.retain(|_, time| clock::now() < *time + AFTER_REFUSAL);
        clock::now() < *self.refusals.entry(owner).or_insert_with(clock::now) + NEWS_LAG
    }

    pub(super) fn pod_event(&mut self, event: &Event<Pod>, facts: Option<&core::Pod>, feed: &Feed) {
        match (event, facts) {
            (Event::Init, _) => self.borrowers.clear(),
            (Event::InitApply(pod) | Event::Apply(pod), Some(facts)) => self.pod_changed(pod, facts, feed),
            (Event::Delete(pod), _) => drop(self.borrowers.remove(&pod::id(pod))),
            _ => {}
        }
    }

    fn pod_changed(&mut self, pod: &Pod, facts: &core::Pod, feed: &Feed) {
        let before = self.borrowers.remove(&facts.id);
        let owed = Owed { loans: boost::open_loans(pod), is_shielded: shield::is_up(pod) && !pod::is_finished(pod) };
        if owed.loans.is_empty() && !owed.is_shielded {
            return;
        }
        let tail = Owner::of(pod).and_then(|owner| feed.profiles.tail(&pod.namespace().unwrap_or_default(), &owner));
        let due = boost::time_left(pod, facts, tail, Timestamp::now()).map(|left| clock::now() + left);
        let settled = before.as_ref().filter(|before| before.has_been_ready);
        let borrower = Borrower {
            owed,
            due: due.into_iter().chain(settled.and_then(|before| before.due)).min(),
            has_been_ready: facts.stage.is_ready() || settled.is_some(),
            retry: before.map_or(0, |before| before.retry),
        };
        self.borrowers.insert(facts.id.clone(), borrower);
    }

    pub fn has_borrowers(&self) -> bool {
        !self.borrowers.is_empty()
    }

    pub fn due(&self, is_paused: bool) -> Vec<(PodId, Owed)> {
        let now = clock::now();
        let owed = |(id, own): (&PodId, &Borrower)| {
            let ended: Vec<_> = own.owed.loans.iter().filter(|loan| loan.has_ended_once).cloned().collect();
            match is_paused || own.due.is_some_and(|due| due <= now) {
                true => Some((id.clone(), own.owed.clone())),
                false => (!ended.is_empty()).then(|| (id.clone(), Owed { loans: ended, is_shielded: false })),
            }
        };
        self.borrowers.iter().filter(|(_, own)| own.retry <= now).filter_map(owed).collect()
    }

    /// Leaves the pod alone until `time`. If our write worked, the watch shows that well before then.
    pub fn leave_until(&mut self, pod: &PodId, time: Millis) {
        self.borrowers.get_mut(pod).into_iter().for_each(|borrower| borrower.retry = time);
    }
}
