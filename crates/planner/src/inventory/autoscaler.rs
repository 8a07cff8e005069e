//! A HorizontalPodAutoscaler of any version, or the one that KEDA makes of a ScaledObject, reduced to its CPU metric.

use k8s_openapi::api::autoscaling::v2::{HorizontalPodAutoscalerBehavior, MetricSpec, MetricTarget};
use rampmeter_api::names::WARM_CPU;
use rampmeter_api::quantity::Amount;
use serde::Serialize;
use serde_json::{Value, json};

use super::scalers::{USUAL_KEDA_MAXIMUM, count, scale_target};
use crate::manifest::typed;

/// Kubernetes' target where an autoscaler names no metric.
const DEFAULT_PERCENT: u32 = 80;
/// A model that runs away stops here.
const MOST_REPLICAS: u32 = 10_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub enum Metric {
    #[serde(rename = "cpu")]
    Cpu,
    #[serde(rename = "warm_cpu_utilization")]
    WarmCpu,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Target {
    Percent(u64),
    Millicores(u64),
}

#[derive(Debug)]
pub(crate) struct Autoscaler {
    /// Those of its workload.
    pub kind: String,
    pub name: String,
    pub least: u32,
    pub most: u32,
    pub metric: Metric,
    pub metric_index: usize,
    /// Where it judges one container, and not the pod.
    pub container: Option<String>,
    pub target: Target,
    pub behavior: Option<HorizontalPodAutoscalerBehavior>,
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

fn metric_of_trigger(trigger: &Value) -> Value {
    let (settings, value) = (&trigger["metadata"], &trigger["metadata"]["value"]);
    // Older versions have the type among the settings.
    let is_average = [&trigger["metricType"], &settings["type"]].contains(&&json!("AverageValue"));
    let target = if is_average { json!({"averageValue": value}) } else { json!({"averageUtilization": count(value)}) };
    let source = if settings["containerName"].is_string() { "containerResource" } else { "resource" };
    json!({source: {"name": "cpu", "target": target, "container": settings["containerName"]}})
}

impl Autoscaler {
    /// `None` if it has no CPU trigger.
    pub fn of_scaled_object(object: &Value) -> Result<Option<Self>, String> {
        let spec = &object["spec"];
        let Some(trigger) = spec["triggers"].as_array().into_iter().flatten().find(|own| own["type"] == "cpu") else {
            return Ok(None);
        };
        Self::read(&mut json!({"spec": {
            "scaleTargetRef": spec["scaleTargetRef"],
            "minReplicas": spec["minReplicaCount"],
            "maxReplicas": count(&spec["maxReplicaCount"]).unwrap_or(USUAL_KEDA_MAXIMUM),
            "metrics": [metric_of_trigger(trigger)],
            "behavior": spec["advanced"]["horizontalPodAutoscalerConfig"]["behavior"],
        }}))
    }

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
        let (kind, name) = scale_target(object)?;
        Ok(Some(Self {
            kind,
            name,
            least: least.min(MOST_REPLICAS),
            most: most.ok_or("spec.maxReplicas: it must be given, and at least minReplicas")?.min(MOST_REPLICAS),
            metric,
            metric_index,
            container: metrics
                .get(metric_index)
                .and_then(|own| Some(own.container_resource.as_ref()?.container.clone())),
            target: target.ok_or_else(|| format!("spec.metrics[{metric_index}]: it has no target above 0"))?,
            behavior: typed(object, "spec.behavior")?,
        }))
    }
}
