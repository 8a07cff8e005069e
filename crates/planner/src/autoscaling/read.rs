//! A HorizontalPodAutoscaler of any version, reduced to its CPU metric.

use k8s_openapi::api::autoscaling::v2::{HorizontalPodAutoscalerBehavior, MetricSpec, MetricTarget};
use rampmeter_api::names::WARM_CPU;
use rampmeter_api::quantity::Amount;
use serde_json::Value;

use super::Metric;
use crate::manifest::typed;

/// Kubernetes' target where an autoscaler names no metric.
const DEFAULT_PERCENT: u32 = 80;
/// A model that runs away stops here.
const MOST_REPLICAS: u32 = 10_000;

#[derive(Clone, Copy, Debug)]
pub(super) enum Target {
    Percent(u64),
    Millicores(u64),
}

#[derive(Debug)]
pub(crate) struct Autoscaler {
    /// Those of its workload.
    pub(super) kind: String,
    pub(super) name: String,
    pub(super) least: u32,
    pub(super) most: u32,
    pub(super) metric: Metric,
    pub(super) metric_index: usize,
    /// It judges one container, and not the pod.
    pub(super) is_of_container: bool,
    pub(super) target: Target,
    pub(super) behavior: Option<HorizontalPodAutoscalerBehavior>,
}

fn average(target: &MetricTarget) -> Option<Amount> {
    target.average_value.as_ref()?.0.parse().ok()
}

fn cpu_metric(metric: &MetricSpec) -> Option<(Metric, Option<Target>)> {
    if let Some(own) = metric.pods.as_ref().filter(|own| own.metric.name == WARM_CPU) {
        return Some((Metric::WarmCpu, average(&own.target).map(|percent| Target::Percent(percent.units()))));
    }
    let of_container = metric.container_resource.as_ref().map(|own| (&own.name, &own.target));
    let (name, target) = metric.resource.as_ref().map(|own| (&own.name, &own.target)).or(of_container)?;
    let percent = target.average_utilization.and_then(|percent| percent.try_into().ok()).map(Target::Percent);
    (name == "cpu").then(|| (Metric::Cpu, percent.or(average(target).map(|cpu| Target::Millicores(cpu.millis())))))
}

impl Autoscaler {
    /// `None` if it scales on other metrics only. Where it has both of ours, plain CPU is the one that misleads it.
    pub fn read(object: &mut Value) -> Result<Option<Self>, String> {
        let metrics: Vec<MetricSpec> = typed(object, "spec.metrics")?;
        let of_version_1 = typed::<Option<u32>>(object, "spec.targetCPUUtilizationPercentage")?;
        let unnamed = (0, (Metric::Cpu, Some(Target::Percent(of_version_1.unwrap_or(DEFAULT_PERCENT).into()))));
        let named = metrics.iter().enumerate().filter_map(|(index, metric)| Some((index, cpu_metric(metric)?)));
        let found =
            named.min_by_key(|(_, (metric, _))| *metric != Metric::Cpu).or(metrics.is_empty().then_some(unnamed));
        let Some((metric_index, (metric, target))) = found else { return Ok(None) };
        let target = target.filter(|target| matches!(target, Target::Percent(1..) | Target::Millicores(1..)));
        let least = typed::<Option<u32>>(object, "spec.minReplicas")?.unwrap_or(1).max(1);
        let most = typed::<Option<u32>>(object, "spec.maxReplicas")?.filter(|&most| most >= least);
        Ok(Some(Self {
            kind: typed(object, "spec.scaleTargetRef.kind")?,
            name: typed(object, "spec.scaleTargetRef.name")?,
            least: least.min(MOST_REPLICAS),
            most: most.ok_or("spec.maxReplicas: it must be given, and at least minReplicas")?.min(MOST_REPLICAS),
            metric,
            metric_index,
            is_of_container: metrics.get(metric_index).is_some_and(|own| own.container_resource.is_some()),
            target: target.ok_or_else(|| format!("spec.metrics[{metric_index}]: it has no target above 0"))?,
            behavior: typed(object, "spec.behavior")?,
        }))
    }
}
