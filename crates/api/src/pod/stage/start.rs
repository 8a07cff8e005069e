//! A pod's start: its apps, and the sidecars between them and the waiter, taken as one.

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::{ContainerStateTerminated, ContainerStatus, Pod, PodSpec};
use rampmeter_core::{Millis, Stage};

use crate::pod::sidecars;
use crate::pod::status::{between, ended_at, ready_since, restarts, running_since, terminated, trouble};

/// The kubelet starts a pod's apps one after another, within about this time if it pulls nothing.
const TOGETHER: SignedDuration = SignedDuration::from_secs(3);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum State {
    /// It has yet to run in this boot of the node.
    Pending,
    Running,
    /// It has done its work, and stays ended.
    Completed,
    /// It has failed, is about to be restarted, or can't be run.
    Down,
    /// The kubelet is creating it again.
    Returning,
}

pub(crate) struct Member<'a> {
    pub status: &'a ContainerStatus,
    pub state: State,
    is_sidecar: bool,
    /// Of its latest run in this boot.
    began: Option<Timestamp>,
    /// In this boot.
    has_restarted: bool,
}

impl<'a> Member<'a> {
    fn of(status: &'a ContainerStatus, is_sidecar: bool, pod: &Pod, waiter_left: Option<Timestamp>) -> Self {
        // Anything that a container did before the waiter exited happened before the node's last reboot.
        let is_current = |time: &Timestamp| waiter_left.is_none_or(|left| *time >= left);
        let start_of = |end: &ContainerStateTerminated| Some(end.started_at.as_ref()?.0).filter(is_current);
        let (running, has_ended) = (running_since(status).filter(is_current), ended_at(status).filter(is_current));
        let run_before = status.last_state.as_ref().and_then(|state| start_of(state.terminated.as_ref()?));
        let stays_ended = || !is_sidecar && pod.spec.as_ref().is_some_and(|spec| stays_ended(spec, &status.name));
        let state = match terminated(status) {
            _ if running.is_some() => State::Running,
            Some(end) if end.exit_code == 0 && stays_ended() => State::Completed,
            _ if has_ended.is_some() || trouble(status).is_some() => State::Down,
            _ if run_before.is_some() => State::Returning,
            _ => State::Pending,
        };
        let began = running.or_else(|| start_of(terminated(status)?)).or(run_before);
        Self { status, state, is_sidecar, began, has_restarted: run_before.is_some() }
    }

    pub fn is_ready(&self) -> bool {
        self.state == State::Running && self.status.ready
    }
}

/// Whether the app is left alone once it has exited with 0.
fn stays_ended(spec: &PodSpec, name: &str) -> bool {
    let own = spec.containers.iter().find(|app| app.name == name).and_then(|app| app.restart_policy.as_ref());
    own.or(spec.restart_policy.as_ref()).is_some_and(|policy| policy != "Always")
}

pub(crate) struct Start<'a> {
    pod: &'a Pod,
    waiter: Option<&'a ContainerStatus>,
    /// In the order in which the kubelet starts them.
    members: Vec<Member<'a>>,
}

impl<'a> Start<'a> {
    pub fn of(pod: &'a Pod, waiter: Option<&'a ContainerStatus>) -> Self {
        let paced = pod.spec.as_ref().map_or(&[][..], sidecars::paced);
        let inits = pod.status.iter().flat_map(|status| status.init_container_statuses.iter().flatten());
        let sidecars = paced.iter().filter_map(|sidecar| inits.clone().find(|status| status.name == sidecar.name));
        let apps = pod.status.iter().flat_map(|status| status.container_statuses.iter().flatten());
        let statuses = sidecars.map(|status| (status, true)).chain(apps.map(|status| (status, false)));
        let member = |(status, is_sidecar)| Member::of(status, is_sidecar, pod, waiter.and_then(ended_at));
        Self { pod, waiter, members: statuses.map(member).collect() }
    }

    pub fn member(&self, name: &str) -> Option<&Member<'a>> {
        self.members.iter().find(|member| member.status.name == name)
    }

    fn running(&self) -> impl Iterator<Item = &Member<'a>> {
        self.members.iter().filter(|member| member.state == State::Running)
    }

    fn has_sidecars(&self) -> bool {
        self.members.first().is_some_and(|member| member.is_sidecar)
    }

    /// When the start began. App containers begin together, so the last one's time is used. Behind a sidecar, the start
    /// began with the sidecar. A restart always begins a new start.
    pub fn began(&self) -> Option<Timestamp> {
        let tells = |&(index, member): &(usize, &Member)| !self.has_sidecars() || index == 0 || member.has_restarted;
        let told = self.members.iter().enumerate().filter(tells).filter_map(|(_, member)| member.began).max();
        told.or_else(|| self.running().filter_map(|member| member.began).min())
    }

    /// How far into the start the member's probes began to count.
    pub fn delay_of(&self, member: &Member) -> Millis {
        self.began().zip(member.began).map_or(0, |(began, own)| between(began, own))
    }

    fn is_older(&self, member: &Member) -> bool {
        self.began().zip(member.began).is_some_and(|(began, own)| began.duration_since(own) > TOGETHER)
    }

    pub fn began_apart(&self) -> bool {
        self.running().any(|member| self.is_older(member))
    }

    pub fn awaits_app(&self) -> bool {
        let is_as_far = |member: &Member| match member.is_sidecar {
            true => member.status.started == Some(true),
            false => member.state == State::Pending,
        };
        self.members.iter().all(is_as_far)
    }

    fn run(&self) -> u32 {
        // After a reboot the kubelet restarts the containers one by one. Their rising counts must not look like several
        // starts.
        let counted = self.members.iter().filter(|member| !self.has_sidecars() || member.has_restarted);
        let boots = self.waiter.filter(|_| self.has_sidecars()).map_or(0, restarts);
        counted.map(|member| restarts(member.status)).fold(boots, u32::wrapping_add)
    }

    /// Whether a container has ended or is in trouble, and none that began with it is still on its way to Ready.
    pub fn has_stopped(&self) -> bool {
        let is_any = |state| self.members.iter().any(|member| member.state == state);
        if is_any(State::Down) || (is_any(State::Returning) && is_any(State::Running)) {
            return !self.running().any(|member| !member.status.ready && !self.is_older(member));
        }
        is_any(State::Completed) && !is_any(State::Pending) && self.running().all(|member| member.is_sidecar)
    }

    /// `None` unless it is under way, or the pod serves.
    pub fn stage(&self, now: Timestamp) -> Option<Stage> {
        self.running().next().filter(|_| !self.has_stopped())?;
        let began = self.began()?;
        let is_ready = self.running().any(|member| !member.is_sidecar)
            && self.members.iter().all(|member| member.is_ready() || member.state == State::Completed);
        let took = || self.pod.status.as_ref().and_then(ready_since).map_or(0, |ready| between(began, ready));
        Some(Stage::Running { run: self.run(), age: between(began, now), ready_after: is_ready.then(took) })
    }
}
