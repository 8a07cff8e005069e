//! A HorizontalPodAutoscaler, as far as pacing must mind it.

use k8s_openapi::api::autoscaling::v2::{HorizontalPodAutoscaler, HorizontalPodAutoscalerSpec, MetricSpec};
use rampmeter_core::{MINUTE, Millis, SECOND};

use crate::pod::workload::Owner;

pub const DEFAULT_SCALE_DOWN_WINDOW: Millis = 5 * MINUTE;

pub fn target(spec: &HorizontalPodAutoscalerSpec) -> Owner {
    let target = spec.scale_target_ref.clone();
    Owner { api_version: target.api_version.unwrap_or_default(), kind: target.kind, name: target.name }
}

/// An average over replicas, as KEDA's triggers are by default, takes no notice of which pods are Ready.
fn counts_ready_pods(metric: &MetricSpec) -> bool {
    let whole = metric.external.as_ref().map(|own| &own.target).or(metric.object.as_ref().map(|own| &own.target));
    whole.is_none_or(|target| target.type_ != "AverageValue")
}

/// The key of the autoscaler's target and its scale-down window. `None` unless it has asked for pods that it could
/// remove again while they are Pending.
pub fn deadline(autoscaler: &HorizontalPodAutoscaler) -> Option<(u64, Millis)> {
    let spec = autoscaler.spec.as_ref()?;
    let down = spec.behavior.as_ref().and_then(|behavior| behavior.scale_down.as_ref());
    let metrics = spec.metrics.as_deref().unwrap_or_default();
    let could_remove = autoscaler.status.as_ref()?.desired_replicas > spec.min_replicas.unwrap_or(1)
        && metrics.iter().all(counts_ready_pods)
        && down.is_none_or(|down| down.select_policy.as_deref() != Some("Disabled"));
    let window = down.and_then(|down| down.stabilization_window_seconds);
    let window = window.map_or(DEFAULT_SCALE_DOWN_WINDOW, |seconds| Millis::from(seconds.unsigned_abs()) * SECOND);
    could_remove.then_some((target(spec).key(autoscaler.metadata.namespace.as_deref()?), window))
}
