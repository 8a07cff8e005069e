//! `metrics.k8s.io`, turned into the core's readings.

use jiff::{SignedDuration, Timestamp};
use kube::api::{ApiResource, DynamicObject, GroupVersionKind};
use rampmeter_core::{Millis, Reading};
use serde_json::Value;

use crate::pod::status::between;
use crate::quantity::Amount;

fn resource(kind: &str, plural: &str) -> ApiResource {
    ApiResource::from_gvk_with_plural(&GroupVersionKind::gvk("metrics.k8s.io", "v1beta1", kind), plural)
}

pub fn of_pods() -> ApiResource {
    resource("PodMetrics", "pods")
}

pub fn of_nodes() -> ApiResource {
    resource("NodeMetrics", "nodes")
}

/// On the core's clock, which stands at `now` at `wall_time`. `None` unless every container has its figure.
pub fn reading(metrics: &DynamicObject, now: Millis, wall_time: Timestamp) -> Option<Reading> {
    let data = &metrics.data;
    let parts = data["containers"].as_array().map_or(std::slice::from_ref(data), Vec::as_slice);
    // As in the HPA, each container is rounded up by itself.
    let cpu = |part: &Value| Some(part["usage"]["cpu"].as_str()?.parse::<Amount>().ok()?.millis());
    let window: SignedDuration = data["window"].as_str()?.parse().ok()?;
    Some(Reading {
        ended: now.saturating_sub(between(data["timestamp"].as_str()?.parse().ok()?, wall_time)),
        window: window.as_millis().try_into().ok()?,
        millicores: parts.iter().map(cpu).reduce(|sum, own| Some(sum?.saturating_add(own?)))??,
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_reading_needs_the_figure_of_every_container() {
        let read = |containers: Value| {
            let object = json!({"timestamp": "2026-01-01T00:00:00Z", "window": "1m0.5s", "containers": containers});
            reading(&serde_json::from_value(object).unwrap(), 90_000, "2026-01-01T00:00:10Z".parse().unwrap())
        };
        let app = json!({"usage": {"cpu": "1500000n"}});
        assert_eq!(read(json!([app, app])), Some(Reading { ended: 80_000, window: 60_500, millicores: 4 }));
        assert_eq!([read(json!([app, {"usage": {}}])), read(json!([]))], [None; 2]);
    }
}
