//! A pod's patience, from its probes.

use k8s_openapi::api::core::v1::{Container, Pod, PodSpec};
use rampmeter_core::{Millis, Patience, ReadySignal};

use crate::pod::probes::{self, kills_after, schedule};
use crate::pod::resources::is_sidecar;
use crate::pod::sidecars;
use crate::pod::stage::{Member, Start, State};

/// A container of a pod's start, and how far it has got.
struct Probed<'a> {
    spec: &'a Container,
    /// By the probes that its owner wrote.
    own_patience: Option<Millis>,
    /// How far into the start its probes begin to count.
    begins: Millis,
    is_ready: bool,
    has_started: bool,
}

impl Probed<'_> {
    fn signals(&self) -> impl Iterator<Item = ReadySignal> {
        let schedules = [&self.spec.startup_probe, &self.spec.readiness_probe].into_iter().flatten().map(schedule);
        schedules.map(|signal| ReadySignal { delay: signal.delay.saturating_add(self.begins), ..signal })
    }

    /// Once its startup probe has passed, the owner's probes would not kill it for being slow to turn Ready either.
    fn owners_limit(&self) -> Option<Millis> {
        if self.has_started && self.spec.startup_probe.is_some() { kills_after(self.spec) } else { self.own_patience }
    }

    /// A container with no startup or readiness probe is Ready at once, although it may still be starting.
    fn is_up(&self) -> bool {
        let has_passed_startup = is_sidecar(self.spec) && self.spec.startup_probe.is_some() && self.has_started;
        has_passed_startup || (self.is_ready && self.signals().next().is_some())
    }
}

/// `start` is given while the pod runs. A container that has exited is then no part of it.
pub(crate) fn of_pod<'a>(pod: &Pod, spec: &'a PodSpec, start: Option<&Start>) -> Patience {
    let probed = |spec: &'a Container| {
        let member = start.and_then(|start| start.member(&spec.name));
        let has_started = |member: &Member| member.state == State::Running && member.status.started == Some(true);
        member.is_none_or(|member| matches!(member.state, State::Pending | State::Running)).then(|| Probed {
            spec,
            own_patience: probes::own_patience(pod, spec),
            begins: start.zip(member).map_or(0, |(start, member)| start.delay_of(member)),
            is_ready: member.is_some_and(Member::is_ready),
            has_started: member.is_some_and(has_started),
        })
    };
    let sidecars: Vec<_> = sidecars::paced(spec).iter().filter_map(probed).collect();
    patience(&sidecars, &spec.containers.iter().filter_map(probed).collect::<Vec<_>>())
}

/// Only containers that are starting can still be killed: a proxy that is up doesn't shorten its app's patience.
fn patience(sidecars: &[Probed], apps: &[Probed]) -> Patience {
    let all = || sidecars.iter().chain(apps);
    // A sidecar answers before the apps begin, so its probes alone don't tell when the start is over.
    let has_signal = apps.iter().flat_map(Probed::signals).next().is_some();
    let signals = all().flat_map(Probed::signals).filter(|_| has_signal);
    let soonest = |kill: fn(&Probed) -> Option<Millis>| {
        if has_signal && all().all(|own| own.is_ready) {
            all().filter_map(kill).min()
        } else {
            all().filter(|own| !own.is_up()).filter_map(|own| Some(kill(own)?.saturating_add(own.begins))).min()
        }
    };
    Patience {
        kills_after: soonest(|own| kills_after(own.spec)),
        own: soonest(|own| own.owners_limit()),
        ready_signal: signals
            .reduce(|a, b| ReadySignal { delay: a.delay.max(b.delay), period: a.period.max(b.period) }),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn of(apps: Value, started: &str) -> Patience {
        let apps: Vec<Container> = serde_json::from_value(apps).unwrap();
        let probed = apps.iter().map(|spec| Probed {
            spec,
            own_patience: kills_after(spec),
            begins: 0,
            is_ready: spec.name == started,
            has_started: false,
        });
        patience(&[], &probed.collect::<Vec<_>>())
    }

    #[test]
    fn a_startup_probe_outranks_liveness() {
        let apps =
            json!([{"name": "a", "startupProbe": {"periodSeconds": 2, "failureThreshold": 30}, "livenessProbe": {}}]);
        let signal = ReadySignal { delay: 0, period: 2000 };
        assert_eq!(of(apps, ""), Patience { kills_after: Some(58_000), own: Some(58_000), ready_signal: Some(signal) });
    }

    #[test]
    fn liveness_kills_after_its_delay_and_gives_no_signal() {
        let apps = json!([{"name": "a", "livenessProbe": {"initialDelaySeconds": 15}}]);
        assert_eq!(of(apps, ""), Patience { kills_after: Some(35_000), own: Some(35_000), ready_signal: None });
    }

    #[test]
    fn a_container_that_has_passed_its_startup_probe_is_not_late_by_its_owners_probes() {
        let app = json!({"name": "a", "startupProbe": {"failureThreshold": 9}, "readinessProbe": {}});
        let spec: &Container = &serde_json::from_value(app).unwrap();
        let own = |has_started| {
            patience(&[], &[Probed { spec, own_patience: Some(20_000), begins: 0, is_ready: false, has_started }]).own
        };
        assert_eq!([false, true].map(own), [Some(20_000), Some(80_000)]);
    }

    #[test]
    fn readiness_alone_never_kills() {
        assert_eq!(of(json!([{"name": "a", "readinessProbe": {}}]), "").kills_after, None);
    }

    #[test]
    fn the_least_patient_container_decides_until_it_is_up() {
        let apps = json!([
            {"name": "app", "startupProbe": {"failureThreshold": 31}},
            {"name": "proxy", "livenessProbe": {}, "readinessProbe": {}},
        ]);
        assert_eq!(of(apps.clone(), "").kills_after, Some(20_000));
        assert_eq!(of(apps, "proxy").kills_after, Some(300_000));
    }
}
