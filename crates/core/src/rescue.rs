//! Ending a stampede that has begun: which pods are killed because they start together, and which may be replaced.
//!
//! A container that restarts in place is not held by a waiter, so the only way to pace it is a new pod.
//! [`Node::cases`] is the decision. The `rescue` command, the controller, `status`, `why` and `doctor` all use it.

mod automatic;
mod container;
mod crowd;
mod recent;
#[cfg(test)]
mod tests;

use std::sync::Arc;

pub use self::automatic::{Automatic, Step};
pub use self::container::{Cause, Container, Crash, End, Probe, Role};
pub use self::crowd::Crowd;
pub use self::recent::Recent;
use crate::{Cost, Labels, PodId, SECOND, Share};

/// A time in whole seconds since 1970, as a pod's status gives it, or the span between two such times.
pub type Seconds = i64;

/// What would create a replacement if this pod were evicted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Maker {
    Nobody,
    Job,
    /// A ReplicaSet or ReplicationController.
    Replicas,
    StatefulSet,
    /// The node itself, or a DaemonSet.
    NodeAgent,
    Unknown,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Pod {
    pub id: PodId,
    /// Its `resourceVersion`.
    pub revision: Box<str>,
    pub labels: Arc<Labels>,
    pub maker: Maker,
    /// Equal across a workload's replicas and versions.
    pub owner: u64,
    pub created: Seconds,
    pub priority: i32,
    pub share: Share,
    pub is_ready: bool,
    /// Its probes have shown it to be up at some time.
    pub has_been_up: bool,
    pub is_paced: bool,
    /// The pod was released because its node had room. It did not go by hand, at a deadline or for lack of a
    /// controller.
    pub had_room: bool,
    /// A pod with its spec gets no waiter.
    pub is_exempt: bool,
    /// It has a volume that outlives a restart of its containers, and not the pod.
    pub has_local_data: bool,
    /// Its owner has marked it as not to be evicted.
    pub is_protected: bool,
    /// It runs under its own CPU limit, and nothing shows that a boost would be withheld from a new pod.
    pub may_be_boosted: bool,
    pub has_had_boost: bool,
    /// The CPU limit that a replacement would start with, where a policy boosts it.
    pub boosted_millicores: Option<u64>,
    /// The controller has seen a start of it fail in a crowd. It also sees serving pods, which statuses don't show.
    pub was_seen_crowded: bool,
    pub is_deleted: bool,
    /// When it was seen to be gone.
    pub gone: Option<Seconds>,
    pub containers: Vec<Container>,
    /// [`crate::Pacer::for_rescue`] fills these two in.
    pub cost: Option<Cost>,
    pub has_ready_replica: bool,
}

/// A node's pods that are failing, or were starting recently.
#[derive(Clone, Debug, Default)]
pub struct Node {
    /// `None` if the node can't be read. It is then assumed to have one core.
    pub cores: Option<f64>,
    /// It is cordoned or short of something, so a replacement might find no node.
    pub is_closed: bool,
    pub pods: Vec<Pod>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Finding {
    /// Its probes killed it while other starts took the CPU.
    Crowded,
    /// It is starting with nothing to pace it, among too many others, and its probes will kill it.
    Doomed,
    /// It exits, runs out of memory or can't be run, whatever its neighbours do.
    OwnFault,
    /// Its start needs more CPU time than it could get before its probes kill it, even on an idle node.
    TooSlow,
    /// It is too slow under its own CPU limit, and a new pod would be boosted.
    NeedsBoost,
    /// Its probes killed it with no other start in its way.
    KilledAlone,
    /// It was paced and killed all the same, and nothing shows that its workload can start at all.
    FailedPaced,
    /// It was ended from outside, or after it had come up, and should come back by itself.
    Interrupted,
}

impl Finding {
    pub fn is_cured_by_new_pod(self) -> bool {
        matches!(self, Self::Crowded | Self::Doomed | Self::NeedsBoost)
    }
}

/// Why a pod that needs replacing must be left alone.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Obstacle {
    Bare,
    Job,
    NodeAgent,
    UnknownOwner,
    StatefulSet,
    Exempt,
    /// The container in danger is a sidecar that starts ahead of any waiter.
    SidecarOutOfReach,
    Protected,
    LocalData,
    NodeClosed,
    Ready,
}

/// What the user has allowed with extra flags.
#[derive(Clone, Copy, Debug, Default)]
pub struct Consent {
    pub local_data: bool,
    pub stateful_sets: bool,
    /// Pods that have [`Finding::FailedPaced`] get another try.
    pub again: bool,
}

#[derive(Clone, Debug)]
pub struct Case<'a> {
    pub pod: &'a Pod,
    /// The container that failed, or is about to.
    pub container: &'a Container,
    pub crash: Option<Crash>,
    /// During the run that its probes ended, or else during its present one.
    pub crowd: Crowd,
    pub finding: Finding,
    is_node_closed: bool,
}

impl Case<'_> {
    pub fn needs_replacing(&self, consent: Consent) -> bool {
        self.finding.is_cured_by_new_pod() || (consent.again && self.finding == Finding::FailedPaced)
    }

    /// Whether the container has been ended and has not come up since. A single restart after a long run does not
    /// count.
    pub fn is_crash_looping(&self) -> bool {
        self.crash.as_ref().is_some_and(|crash| !crash.had_come_up || self.container.is_in_back_off)
            && self.container.trouble.is_none()
    }

    /// The first obstacle that applies. Permanent ones are checked before those that pass by themselves.
    pub fn obstacle(&self, consent: Consent) -> Option<Obstacle> {
        let pod = self.pod;
        let obstacles = [
            (pod.maker == Maker::Nobody, Obstacle::Bare),
            (pod.maker == Maker::Job, Obstacle::Job),
            (pod.maker == Maker::NodeAgent, Obstacle::NodeAgent),
            (pod.maker == Maker::Unknown, Obstacle::UnknownOwner),
            (pod.maker == Maker::StatefulSet && !consent.stateful_sets, Obstacle::StatefulSet),
            (pod.is_protected, Obstacle::Protected),
            (pod.is_exempt, Obstacle::Exempt),
            (!self.container.is_paceable, Obstacle::SidecarOutOfReach),
            (pod.has_local_data && !consent.local_data, Obstacle::LocalData),
            (self.is_node_closed, Obstacle::NodeClosed),
            (pod.is_ready, Obstacle::Ready),
        ];
        obstacles.into_iter().find(|&(applies, _)| applies).map(|(_, obstacle)| obstacle)
    }
}

impl Pod {
    /// One that its probes killed comes first, since it may take the pod's other containers down with it.
    fn failing(&self, now: Seconds) -> Option<(&Container, Option<Crash>)> {
        let failing = self.containers.iter().map(|own| (own, own.crash(now)));
        let failing = failing.filter(|(own, crash)| crash.is_some() || own.trouble.is_some());
        failing.min_by_key(|(_, crash)| match crash.as_ref().map(|crash| crash.cause) {
            None | Some(Cause::OutOfMemory) => 0,
            Some(Cause::Probe) => 1,
            Some(Cause::Exit(_)) => 2,
            Some(Cause::Signal(_)) => 3,
        })
    }

    /// A container that is starting with nothing to pace it, and that a probe would kill.
    pub fn at_risk(&self, now: Seconds) -> Option<&Container> {
        self.containers.iter().filter(|own| own.is_at_risk(now)).min_by_key(|own| own.patience())
    }

    /// It is failing, or starting with nothing to pace it.
    pub fn is_in_trouble(&self, now: Seconds) -> bool {
        !self.is_deleted && (self.failing(now).is_some() || self.at_risk(now).is_some())
    }

    pub fn is_starting(&self, now: Seconds) -> bool {
        self.containers.iter().any(|own| own.is_starting(now))
    }

    fn has_failed_paced(&self) -> bool {
        self.had_room && !self.has_been_up
    }

    fn can_start(&self) -> bool {
        self.has_ready_replica || self.cost.is_some_and(|cost| cost.is_timed())
    }

    /// What it would use of an idle node.
    pub fn cores(&self, node_cores: f64) -> f64 {
        self.cost.unwrap_or_default().cores_on(self.share, node_cores)
    }

    fn is_too_slow(&self, patience: Seconds, node_cores: f64) -> bool {
        self.is_too_slow_under(self.share, patience, node_cores)
    }

    fn is_too_slow_under(&self, share: Share, patience: Seconds, node_cores: f64) -> bool {
        self.cost.is_some_and(|cost| cost.is_too_slow_alone(share, node_cores, patience.unsigned_abs() * SECOND))
    }

    /// Whether a boost would save the start. Until its cost has been measured, we assume that it would.
    fn lacks_boost(&self, patience: Seconds, node_cores: f64) -> bool {
        let boosted = Share { limit_millicores: self.boosted_millicores, ..self.share };
        self.boosted_millicores > self.share.limit_millicores
            && !self.is_too_slow_under(boosted, patience, node_cores)
            && (self.is_too_slow(patience, node_cores) || !self.cost.is_some_and(|cost| cost.is_known()))
    }
}

impl Node {
    fn cores(&self) -> f64 {
        self.cores.unwrap_or(1.0)
    }

    /// Each pod that is failing or about to, in the order in which to evict: those that are using the CPU come first,
    /// and among them the more important.
    pub fn cases(&self, now: Seconds) -> Vec<Case<'_>> {
        // Pods that are being deleted still explain others' kills, but need no remedy.
        let staying = || self.pods.iter().filter(|pod| !pod.is_deleted);
        let mut cases: Vec<_> = staying().filter_map(|pod| self.case_of_failure(pod, now)).collect();
        // A status keeps only two runs, so the starts that crowded a killed pod may no longer show. If its replicas
        // were crowded, assume that it was too.
        let crowded: Vec<_> =
            cases.iter().filter(|case| case.finding == Finding::Crowded).map(|case| case.pod.owner).collect();
        for case in cases.iter_mut().filter(|case| case.finding == Finding::KilledAlone && !case.pod.has_failed_paced())
        {
            if crowded.contains(&case.pod.owner) {
                case.finding = Finding::Crowded;
            }
        }
        let doomed = self.doomed(now, &cases);
        cases
            .retain(|case| case.finding != Finding::Interrupted || !doomed.iter().any(|own| own.pod.id == case.pod.id));
        cases.extend(doomed);
        cases.sort_by_key(|case| (case.container.running_since.is_none(), -i64::from(case.pod.priority), &case.pod.id));
        cases
    }

    fn case_of_failure<'a>(&'a self, pod: &'a Pod, now: Seconds) -> Option<Case<'a>> {
        let (container, crash) = pod.failing(now)?;
        let run = crash.as_ref().map_or(now..now, |crash| crash.run.clone());
        let crowd = self.crowd(pod, &run, now, |_| true);
        let is_crowded_by_unpaced = || self.crowd(pod, &run, now, |other| !other.has_failed_paced()).is_crowding();
        let finding = match crash.as_ref().filter(|_| container.trouble.is_none()) {
            None | Some(Crash { cause: Cause::OutOfMemory, .. }) => Finding::OwnFault,
            Some(Crash { cause: Cause::Exit(_), had_come_up, .. }) if !had_come_up || container.is_in_back_off => {
                Finding::OwnFault
            }
            Some(Crash { cause: Cause::Exit(_) | Cause::Signal(_), .. }) => Finding::Interrupted,
            _ if container.patience().is_some_and(|time| pod.lacks_boost(time, self.cores())) => {
                // It may have had its boost and failed with it, and then so would its replacement.
                if pod.has_had_boost && !pod.has_been_up && !pod.can_start() {
                    Finding::FailedPaced
                } else {
                    Finding::NeedsBoost
                }
            }
            _ if container.patience().is_some_and(|time| pod.is_too_slow(time, self.cores())) => Finding::TooSlow,
            _ if !crowd.is_crowding() && !pod.was_seen_crowded => Finding::KilledAlone,
            _ if pod.has_failed_paced() && !pod.can_start() && !is_crowded_by_unpaced() => Finding::FailedPaced,
            _ => Finding::Crowded,
        };
        Some(Case { pod, container, crash, crowd, finding, is_node_closed: self.is_closed })
    }

    /// Each pod that is [at risk](Pod::at_risk), with the crowd that it is starting in.
    pub fn at_risk(&self, now: Seconds) -> impl Iterator<Item = (&Pod, &Container, Crowd)> {
        self.pods.iter().filter(|pod| !pod.is_deleted).filter_map(move |pod| {
            let container = pod.at_risk(now)?;
            let so_far = container.running_since.unwrap_or(now).min(now - 1)..now;
            Some((pod, container, self.crowd(pod, &so_far, now, |_| true)))
        })
    }

    /// The starts that have not been killed yet, but will be. If a start's cost is known, the forecast decides.
    /// Otherwise it is expected to fail if neighbours with as much patience were killed.
    fn doomed<'a>(&'a self, now: Seconds, failures: &[Case]) -> Vec<Case<'a>> {
        let is_judged =
            |pod: &Pod| failures.iter().any(|own| own.pod.id == pod.id && own.finding != Finding::Interrupted);
        let at_risk: Vec<_> = self.at_risk(now).filter(|(pod, ..)| !is_judged(pod)).collect();
        if at_risk.is_empty() {
            return Vec::new();
        }
        let times = self.start_times(now);
        let killed = failures.iter().filter(|case| case.finding == Finding::Crowded);
        let longest_failed =
            killed.filter_map(|case| case.container.patience()).max().filter(|_| is_stampede(failures));
        let case = |(pod, container, crowd): (&'a Pod, &'a Container, Crowd)| {
            let patience = container.patience()?;
            let time = times.iter().find(|(id, _)| **id == pod.id).map(|&(_, time)| time);
            let is_late = time.is_some_and(|time| time > (patience * SECOND as Seconds) as f64);
            let is_next = crowd.is_crowding() && longest_failed.is_some_and(|failed| patience <= failed);
            let is_doomed = (is_late || is_next) && !pod.is_too_slow(patience, self.cores());
            let (crash, finding) = (container.crash(now), Finding::Doomed);
            is_doomed.then_some(Case { pod, container, crash, crowd, finding, is_node_closed: self.is_closed })
        };
        at_risk.into_iter().filter_map(case).collect()
    }
}

/// It takes two crowded pods to make a stampede. A single one may just have been unlucky.
pub fn is_stampede(cases: &[Case]) -> bool {
    cases.iter().filter(|case| matches!(case.finding, Finding::Crowded | Finding::FailedPaced)).nth(1).is_some()
}
