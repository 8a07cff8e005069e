//! `minPatience`: the one edit that we make to an app's container.
//!
//! Only the startup probe is touched. It holds the liveness probe off until the app has answered once, and then has no
//! further effect.

use k8s_openapi::api::core::v1::Container;
use rampmeter_core::{Millis, ReadySignal, SECOND};
use serde_json::{Value, json};

use super::add;
use crate::patience::{kills_after, schedule};

/// Ready waits for the startup probe, so a derived one tries at least this often.
const LONGEST_DERIVED_PERIOD: Millis = 2 * SECOND;

fn tries(ReadySignal { delay, period }: ReadySignal, patience: Millis) -> Value {
    (patience.saturating_sub(delay).div_ceil(period) + 1).into()
}

pub(super) fn operations(index: usize, app: &Container, least: Millis) -> Vec<Value> {
    let path = |field: &str| format!("/spec/containers/{index}/{field}");
    let threshold = path("startupProbe/failureThreshold");
    match (&app.startup_probe, &app.liveness_probe) {
        _ if kills_after(app).is_none_or(|patience| patience >= least) => Vec::new(),
        (Some(startup), _) => vec![add(&threshold, tries(schedule(startup), least))],
        (None, liveness) => {
            let period = liveness.iter().map(|probe| schedule(probe).period).fold(LONGEST_DERIVED_PERIOD, Millis::min);
            vec![
                json!({"op": "copy", "from": path("livenessProbe"), "path": path("startupProbe")}),
                add(&path("startupProbe/initialDelaySeconds"), 0.into()),
                add(&path("startupProbe/periodSeconds"), (period / SECOND).into()),
                add(&threshold, tries(ReadySignal { delay: 0, period }, least)),
            ]
        }
    }
}
