//! A pod's start, from its status. That keeps two runs of each container, and the last change of each condition.

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::{ContainerStateTerminated, ContainerStatus, Pod};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::ResourceExt;

use super::{Failure, Pacing, PodStart, SETTLED_AFTER, Seconds};
use crate::pod::resources::is_sidecar;
use crate::pod::status::{running_since, terminated, waiter_status};
use crate::pod::workload::Owner;
use crate::pod::{self, sidecars};

/// The kubelet's longest back-off, and a minute for it to notice.
const LONGEST_BACK_OFF: Seconds = 360;
/// A run that seems to have needed longer than this to be Ready has more likely been unready in between.
const LONGEST_RUN_TO_READY: Seconds = 1800;
/// How long after a container's end the kubelet may mark its pod unready.
const UNREADY_LAG: Seconds = 30;

fn time(field: &Option<Time>) -> Option<Timestamp> {
    field.as_ref().map(|Time(time)| *time)
}

/// When the condition last changed, if it now has this status.
fn condition_since(pod: &Pod, kind: &str, status: &str) -> Option<Timestamp> {
    let condition = pod.status.as_ref()?.conditions.iter().flatten().find(|condition| condition.type_ == kind)?;
    time(&condition.last_transition_time).filter(|_| condition.status == status)
}

/// When its containers turned ready. Unlike `Ready`, that condition is not reset while the node is out of touch.
pub fn ready_since(pod: &Pod) -> Option<Timestamp> {
    condition_since(pod, "ContainersReady", "True")
}

/// As a Job's pod does. Its start is over once it runs.
pub fn runs_once(pod: &Pod) -> bool {
    matches!(pod.spec.as_ref().and_then(|spec| spec.restart_policy.as_deref()), Some("Never" | "OnFailure"))
}

fn run_began(status: &ContainerStatus) -> Option<Timestamp> {
    running_since(status).or_else(|| time(&terminated(status)?.started_at))
}

fn run_before(status: &ContainerStatus) -> Option<&ContainerStateTerminated> {
    status.last_state.as_ref()?.terminated.as_ref()
}

fn workload(pod: &Pod) -> String {
    match (Owner::of(pod), pod::owner(pod).filter(|direct| direct.kind == "Job")) {
        (Some(owner), _) => format!("{}/{}", owner.kind, owner.name),
        (None, Some(job)) => format!("Job/{}", job.name),
        (None, None) => format!("Pod/{}", pod.name_any()),
    }
}

/// The statuses that tell of a pod's start.
struct Status<'a> {
    pod: &'a Pod,
    waiter: Option<&'a ContainerStatus>,
    /// Its apps and sidecars, each with whether it starts only after any hold.
    containers: Vec<(&'a ContainerStatus, bool)>,
    began: Timestamp,
    is_reboot: bool,
}

impl<'a> Status<'a> {
    fn of(pod: &'a Pod) -> Option<Self> {
        let (spec, created) = (pod.spec.as_ref()?, time(&pod.metadata.creation_timestamp)?);
        let inits = pod.status.iter().flat_map(|status| status.init_container_statuses.iter().flatten());
        let sidecars = inits.filter_map(|status| {
            spec.init_containers.iter().flatten().find(|init| init.name == status.name && is_sidecar(init))?;
            Some((status, sidecars::paced(spec).iter().any(|paced| paced.name == status.name)))
        });
        let apps = pod.status.iter().flat_map(|status| status.container_statuses.iter().flatten());
        let containers: Vec<_> = sidecars.chain(apps.map(|status| (status, true))).collect();
        let waiter = waiter_status(pod).filter(|_| pod::waiter(pod).is_some());
        let came_back = match waiter {
            Some(waiter) => run_began(waiter).filter(|_| waiter.restart_count > 0),
            // This is how a runtime tells of the containers that it finds gone when it starts.
            None => containers
                .iter()
                .filter_map(|(status, _)| run_before(status).filter(|run| run.reason.as_deref() == Some("Unknown")))
                .filter_map(|run| time(&run.finished_at))
                .max(),
        };
        Some(Self { pod, waiter, containers, began: came_back.unwrap_or(created), is_reboot: came_back.is_some() })
    }

    /// The node's clock may be behind the API server's.
    fn offset(&self, time: Timestamp) -> Seconds {
        Seconds::try_from((time.as_second() - self.began.as_second()).max(0)).unwrap_or(Seconds::MAX)
    }

    /// `None` for a time before the reboot.
    fn in_this_boot(&self, time: Option<Timestamp>) -> Option<Seconds> {
        time.filter(|&time| !self.is_reboot || time >= self.began).map(|time| self.offset(time))
    }

    fn since(&self, condition: &str, status: &str) -> Option<Seconds> {
        self.in_this_boot(condition_since(self.pod, condition, status))
    }

    fn scheduled(&self) -> Option<Seconds> {
        let has_node = self.pod.spec.as_ref().is_some_and(|spec| spec.node_name.is_some());
        has_node.then(|| self.since("PodScheduled", "True").unwrap_or(0))
    }

    fn paced(&self) -> impl Iterator<Item = &'a ContainerStatus> {
        self.containers.iter().filter(|(_, is_paced)| *is_paced).map(|(status, _)| *status)
    }

    fn failure_of(&self, run: &ContainerStateTerminated) -> Option<Failure> {
        let (from, until) = (self.in_this_boot(time(&run.started_at))?, self.in_this_boot(time(&run.finished_at))?);
        Some(Failure { from, until, exit_code: run.exit_code, reason: run.reason.clone() })
    }

    fn last_failure(&self) -> Option<Failure> {
        // The containers of a pod that is over end for no fault of theirs.
        let will_restart = self.ended().is_none() && !runs_once(self.pod);
        let runs =
            self.containers.iter().filter_map(|(own, _)| terminated(own).filter(|_| will_restart).or(run_before(own)));
        runs.filter_map(|run| self.failure_of(run)).max_by_key(|failure| failure.until)
    }

    /// Restart counts include those from before a reboot. After a reboot, only the last restart surely belongs to this
    /// start.
    fn restarts(&self) -> i32 {
        let count = |status: &ContainerStatus| match self.is_reboot {
            true => run_before(status).and_then(|run| self.failure_of(run)).is_some().into(),
            false => status.restart_count.max(0),
        };
        self.containers.iter().map(|(status, _)| count(status)).fold(0, i32::saturating_add)
    }

    fn launched(&self, released: Option<Seconds>) -> Option<Seconds> {
        let runs = self.paced().flat_map(|own| [run_began(own), run_before(own).and_then(|run| time(&run.started_at))]);
        let earliest = runs.filter_map(|began| self.in_this_boot(began)).min()?;
        // In a back-off the status keeps one run, and otherwise two.
        let keeps_first_run = |own: &ContainerStatus| own.restart_count <= i32::from(run_began(own).is_some());
        if self.is_reboot || self.paced().all(keeps_first_run) {
            return Some(earliest);
        }
        let set_up = self.since("Initialized", "True").max(self.since("PodReadyToStartContainers", "True"));
        Some(released.filter(|_| self.waiter.is_some()).or(set_up).map_or(earliest, |time| time.min(earliest)))
    }

    fn ended(&self) -> Option<Seconds> {
        let metadata = &self.pod.metadata;
        let grace_period = SignedDuration::from_secs(metadata.deletion_grace_period_seconds.unwrap_or(0));
        let deleted = time(&metadata.deletion_timestamp).and_then(|due| due.checked_sub(grace_period).ok());
        let finished = || {
            let ends = self.containers.iter().filter_map(|(status, _)| time(&terminated(status)?.finished_at));
            pod::is_finished(self.pod).then(|| ends.max().unwrap_or(self.began))
        };
        deleted.or_else(finished).map(|time| self.offset(time))
    }

    fn hold(&self) -> PodStart {
        let (ticket, report) = (pod::ticket(self.pod), pod::report(self.pod));
        let is_held = pod::is_held(self.pod);
        let held_for = ticket.and_then(|ticket| ticket.held_for.or(ticket.reason.filter(|_| is_held)));
        let hold = PodStart { held_for, ..PodStart::default() };
        if pod::waiter(self.pod).is_some() {
            return PodStart {
                pacing: Pacing::Waiter,
                held: self.in_this_boot(self.waiter.and_then(run_began)),
                released: self.in_this_boot(self.waiter.and_then(terminated).and_then(|run| time(&run.finished_at))),
                held_for: report.map_or(held_for, |report| report.held_for),
                went: report.map(|report| report.went),
                ..hold
            };
        }
        if pod::is_marked_cheap(self.pod) {
            return PodStart { pacing: Pacing::Cheap, ..PodStart::default() };
        }
        if !pod::is_paced(self.pod) || self.is_reboot {
            return PodStart::default();
        }
        // Nothing says when a gate was lifted, and the scheduler usually follows at once.
        let released = self.scheduled().filter(|_| held_for.is_some());
        let held = (pod::is_gated(self.pod) || released.is_some()).then_some(0);
        PodStart { pacing: Pacing::Gate, held, released, ..hold }
    }
}

impl PodStart {
    /// `None` for a pod that was never stored. Only the caller knows its node's CPU, and whether it is observed.
    pub fn of(pod: &Pod) -> Option<Self> {
        let status = Status::of(pod)?;
        let hold = status.hold();
        let (launched, failure) = (status.launched(hold.released), status.last_failure());
        let latest_run = status.paced().filter_map(|own| status.in_this_boot(run_began(own))).max();
        let ready = match runs_once(pod) {
            true => launched,
            // After a reboot the condition may stay as it was.
            false => status.in_this_boot(ready_since(pod)).filter(|_| launched.is_some()),
        };
        let start = Self {
            pod: pod.name_any(),
            workload: workload(pod),
            node: pod.spec.as_ref()?.node_name.clone(),
            began: status.began,
            scheduled: status.scheduled(),
            launched,
            restarts: Some(status.restarts()).filter(|&count| count > 0),
            relaunched: latest_run.filter(|&run| failure.as_ref().is_some_and(|failure| run >= failure.until)),
            failure,
            ready,
            ended: status.ended().filter(|_| ready.is_none()),
            ..hold
        };
        if runs_once(pod) {
            return Some(start);
        }
        let is_ready_undated = ready.is_none() && launched.is_some() && ready_since(pod).is_some();
        Some(start.without_later_life(status.since("ContainersReady", "False"), is_ready_undated))
    }

    /// Takes out what happened to the pod long after it had started.
    fn without_later_life(self, unready_since: Option<Seconds>, is_ready_undated: bool) -> Self {
        let Some(launched) = self.launched else { return self };
        // The condition of a pod that was never Ready is as old as its first status.
        let turned_unready = unready_since.filter(|&since| since > launched && self.ready.is_none());
        let has_been_ready = self.ready.is_some() || turned_unready.is_some();
        let failed_later = self.failure.as_ref().is_some_and(|failure| {
            let (run, restarts) = (failure.until - failure.from, self.restarts.unwrap_or(0));
            let longest_loop = restarts.saturating_mul(run.saturating_add(LONGEST_BACK_OFF));
            has_been_ready && (run > SETTLED_AFTER || failure.from - launched > longest_loop)
        });
        let is_still_failing =
            |since: Seconds| self.failure.as_ref().is_some_and(|failure| failure.until >= since - UNREADY_LAG);
        let last_run = self.relaunched.unwrap_or(launched);
        let is_overwritten = failed_later
            || is_ready_undated
            || turned_unready.is_some_and(|since| !is_still_failing(since))
            || self.ready.is_some_and(|ready| ready - last_run > LONGEST_RUN_TO_READY);
        let start = if failed_later { Self { restarts: None, failure: None, relaunched: None, ..self } } else { self };
        if is_overwritten { Self { ready: None, ended: None, is_overwritten, ..start } } else { start }
    }
}
