//! When a container's probes kill it, and how they are lengthened: one raised number a container, and an annotation
//! that tells how to undo it.
//!
//! No probe is ever added, and readiness is never touched. The chart's MutatingAdmissionPolicy does the same in CEL.

use jiff::SignedDuration;
use k8s_openapi::api::core::v1::{Container, Pod, PodSpec, Probe};
use kube::ResourceExt;
use rampmeter_core::{LongerProbes, MINUTE, Millis, ReadySignal, SECOND};

use crate::names::{LONGER_PROBES, PROBES_PREFIX};
use crate::pod::resources::is_sidecar;
use crate::pod::{annotation, has_room_for_annotations};

const LONGEST_ADDED: Millis = 24 * 60 * MINUTE;

/// As in the API server's defaulting, 0 means unset.
fn or_default(value: Option<i32>, default: u64) -> u64 {
    value.and_then(|value| u64::try_from(value).ok()).filter(|&value| value > 0).unwrap_or(default)
}

pub fn failures(probe: &Probe) -> u64 {
    or_default(probe.failure_threshold, 3)
}

pub fn schedule(probe: &Probe) -> ReadySignal {
    ReadySignal {
        delay: or_default(probe.initial_delay_seconds, 0) * SECOND,
        period: or_default(probe.period_seconds, 10) * SECOND,
    }
}

/// How long until the container's probes can kill it. The first try can come right after the initial delay, so the last
/// one comes a period sooner than people expect.
pub fn kills_after(container: &Container) -> Option<Millis> {
    let probe = container.startup_probe.as_ref().or(container.liveness_probe.as_ref())?;
    let ReadySignal { delay, period } = schedule(probe);
    Some(delay.saturating_add(period.saturating_mul(failures(probe) - 1)))
}

#[derive(Debug, thiserror::Error)]
#[error("{0:?} is not auto, off, or a duration between 1s and 24h, such as 2m")]
pub struct BadSetting(String);

/// The values of the chart, the flag and the annotation. YAML reads a bare `off` as `false`.
pub fn parse(text: &str) -> Result<LongerProbes, BadSetting> {
    let added = |text: &str| Millis::try_from(text.parse::<SignedDuration>().ok()?.as_millis()).ok();
    match text.trim() {
        "auto" => Some(LongerProbes::Auto),
        "off" | "false" => Some(LongerProbes::Off),
        other => added(other).filter(|added| (SECOND..=LONGEST_ADDED).contains(added)).map(LongerProbes::By),
    }
    .ok_or_else(|| BadSetting(text.chars().take(40).collect()))
}

pub fn declared(pod: &Pod) -> Result<Option<LongerProbes>, BadSetting> {
    annotation(pod, LONGER_PROBES).map(parse).transpose()
}

/// What a controller with this pod spec is started with.
pub fn installed(controller: &PodSpec) -> LongerProbes {
    let mut arguments = controller.containers.iter().flat_map(|own| own.args.iter().flatten());
    arguments.find_map(|own| parse(own.strip_prefix("--longer-probes=")?).ok()).unwrap_or_default()
}

/// The pod's annotation comes first, then what its workload has been seen to need, and then the installation's setting.
pub fn setting(pod: &Pod, relies_on_kill: bool, installed: LongerProbes) -> LongerProbes {
    declared(pod).ok().flatten().unwrap_or(if relies_on_kill { LongerProbes::Off } else { installed })
}

/// The number that is raised.
#[derive(Clone, Copy)]
enum Field {
    StartupThreshold,
    LivenessDelay,
}

impl Field {
    fn name(self) -> &'static str {
        match self {
            Self::StartupThreshold => "failureThreshold",
            Self::LivenessDelay => "initialDelaySeconds",
        }
    }

    /// Its value, and the patience that each step of it adds.
    fn read(self, container: &Container) -> Option<(u64, Millis)> {
        match self {
            Self::StartupThreshold => container.startup_probe.as_ref().map(|own| (failures(own), schedule(own).period)),
            Self::LivenessDelay => container.liveness_probe.as_ref().map(|own| (schedule(own).delay / SECOND, SECOND)),
        }
    }

    fn write(self, container: &mut Container, value: u64) {
        let value = i32::try_from(value).ok().filter(|&value| value > 0);
        match (self, &mut container.startup_probe, &mut container.liveness_probe) {
            (Self::StartupThreshold, Some(Probe { failure_threshold: field, .. }), _)
            | (Self::LivenessDelay, _, Some(Probe { initial_delay_seconds: field, .. })) => *field = value,
            _ => {}
        }
    }
}

/// In the order in which their probes decide a start.
const FIELDS: [Field; 2] = [Field::StartupThreshold, Field::LivenessDelay];

fn key(container: &Container) -> String {
    format!("{PROBES_PREFIX}{}", container.name)
}

/// The apps and native sidecars. No other container may have probes.
pub fn containers(pod: &Pod) -> impl Iterator<Item = &Container> {
    let sidecars = pod.spec.iter().flat_map(|spec| spec.init_containers.iter().flatten()).filter(|own| is_sidecar(own));
    sidecars.chain(pod.spec.iter().flat_map(|spec| &spec.containers))
}

fn write_all(pod: &mut Pod, values: Vec<(String, Field, u64)>) {
    let Some(spec) = &mut pod.spec else { return };
    for container in spec.containers.iter_mut().chain(spec.init_containers.iter_mut().flatten()) {
        if let Some(&(_, field, value)) = values.iter().find(|(name, ..)| *name == container.name) {
            field.write(container, value);
        }
    }
}

/// What the owner wrote. A record counts only while the probe still has the raised number, and only if undoing it
/// gives a shorter probe that is valid.
fn recorded(pod: &Pod, container: &Container) -> Option<(Field, u64)> {
    let (name, numbers) = annotation(pod, &key(container))?.split_once(' ')?;
    let field = FIELDS.into_iter().find(|field| field.name() == name)?;
    let (own, raised) = numbers.split_once(" to ")?;
    let (own, raised, least) = (own.parse().ok()?, raised.parse().ok()?, matches!(field, Field::StartupThreshold));
    (field.read(container)?.0 == raised && (u64::from(least)..raised).contains(&own)).then_some((field, own))
}

/// [`kills_after`] by the probes that the owner wrote.
pub fn own_patience(pod: &Pod, container: &Container) -> Option<Millis> {
    let Some((field, own)) = recorded(pod, container) else { return kills_after(container) };
    let (startup_probe, liveness_probe) = (container.startup_probe.clone(), container.liveness_probe.clone());
    let mut as_written = Container { startup_probe, liveness_probe, ..Container::default() };
    field.write(&mut as_written, own);
    kills_after(&as_written)
}

/// Gives a pod its owner's probes back. Its spec may be a copy of a lengthened pod's, or we may have seen it before.
pub fn undo(pod: &mut Pod) {
    let own = |container: &Container| recorded(pod, container).map(|(field, own)| (container.name.clone(), field, own));
    let values = containers(pod).filter_map(own).collect();
    write_all(pod, values);
    pod.metadata.annotations.iter_mut().for_each(|all| all.retain(|key, _| !key.starts_with(PROBES_PREFIX)));
}

/// Starts from the owner's probes, so it can be repeated. False if the annotations have no room for the records, and
/// nothing was lengthened.
pub fn lengthen(pod: &mut Pod, setting: LongerProbes, min_patience: Option<Millis>) -> bool {
    undo(pod);
    let raise = |container: &Container| {
        let (field, (own, step)) = FIELDS.into_iter().find_map(|field| Some((field, field.read(container)?)))?;
        let raised = own.saturating_add(setting.steps(kills_after(container)?, min_patience, step));
        let raised = raised.min(i32::MAX as u64);
        let record = (key(container), format!("{} {own} to {raised}", field.name()));
        (raised > own).then(|| (record, (container.name.clone(), field, raised)))
    };
    let (records, values): (Vec<_>, Vec<_>) = containers(pod).filter_map(raise).unzip();
    let has_room = has_room_for_annotations(pod, &records);
    if has_room && !records.is_empty() {
        pod.annotations_mut().extend(records);
        write_all(pod, values);
    }
    has_room
}
