//! A pod's patience, from its probes.

use k8s_openapi::api::core::v1::{Container, Probe};
use rampmeter_core::{Millis, Patience, ReadySignal, SECOND};

/// As in the API server's defaulting, 0 means unset.
fn field(value: Option<i32>, default: u64) -> u64 {
    value.and_then(|value| u64::try_from(value).ok()).filter(|&value| value > 0).unwrap_or(default)
}

pub fn failures(probe: &Probe) -> u64 {
    field(probe.failure_threshold, 3)
}

pub fn schedule(probe: &Probe) -> ReadySignal {
    ReadySignal {
        delay: field(probe.initial_delay_seconds, 0) * SECOND,
        period: field(probe.period_seconds, 10) * SECOND,
    }
}

/// The first try can come right after the delay, so the last comes one period sooner than people expect.
pub fn kills_after(container: &Container) -> Option<Millis> {
    let probe = container.startup_probe.as_ref().or(container.liveness_probe.as_ref())?;
    let ReadySignal { delay, period } = schedule(probe);
    Some(delay.saturating_add(period.saturating_mul(failures(probe) - 1)))
}

/// Only containers that `is_starting` can still be killed: a proxy that is up doesn't shorten its app's patience.
pub(crate) fn patience(apps: &[Container], is_starting: impl Fn(&Container) -> bool) -> Patience {
    let signals = apps.iter().flat_map(|app| [&app.startup_probe, &app.readiness_probe]).flatten().map(schedule);
    let soonest_kill = |only_starting: bool| {
        let at_risk = |app: &&Container| {
            // One with no probe of its start is Ready at once, and may be starting all the same.
            !only_starting || is_starting(app) || (app.startup_probe.is_none() && app.readiness_probe.is_none())
        };
        apps.iter().filter(at_risk).filter_map(kills_after).min()
    };
    Patience {
        kills_after: soonest_kill(apps.iter().any(&is_starting)),
        ready_signal: signals
            .reduce(|a, b| ReadySignal { delay: a.delay.max(b.delay), period: a.period.max(b.period) }),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn of(apps: Value, started: &str) -> Patience {
        patience(&serde_json::from_value::<Vec<Container>>(apps).unwrap(), |app| app.name != started)
    }

    #[test]
    fn a_startup_probe_outranks_liveness() {
        let apps =
            json!([{"name": "a", "startupProbe": {"periodSeconds": 2, "failureThreshold": 30}, "livenessProbe": {}}]);
        let signal = ReadySignal { delay: 0, period: 2000 };
        assert_eq!(of(apps, ""), Patience { kills_after: Some(58_000), ready_signal: Some(signal) });
    }

    #[test]
    fn liveness_kills_after_its_delay_and_gives_no_signal() {
        let apps = json!([{"name": "a", "livenessProbe": {"initialDelaySeconds": 15}}]);
        assert_eq!(of(apps, ""), Patience { kills_after: Some(35_000), ready_signal: None });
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
