//! How many replicas a workload will have in the morning: what downscalers restore, and what autoscalers keep.

use std::collections::BTreeMap;

use k8s_openapi::ByteString;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde_json::Value;

use super::key::key;
use crate::manifest::typed;

pub(super) const ORIGINAL_REPLICAS: &str = "downscaler/original-replicas";
/// With a SleepInfo's name, that of the Secret in which kube-green keeps what it has changed.
pub const SLEEP_SECRET_PREFIX: &str = "sleepinfo-";
const PAUSED_REPLICAS: &str = "autoscaling.keda.sh/paused-replicas";
pub(crate) const USUAL_KEDA_MAXIMUM: u32 = 100;

/// Kind, namespace and name.
type Target = (String, String, String);

#[derive(Debug, Default)]
pub(super) struct Scalers {
    least: BTreeMap<Target, u32>,
    /// KEDA holds these at a count, whatever else is said.
    pinned: BTreeMap<Target, u32>,
    /// What kube-green will restore.
    patches: BTreeMap<Target, Value>,
}

/// As a number or as text.
pub(crate) fn count(value: &Value) -> Option<u32> {
    let number = value.as_f64().or_else(|| value.as_str()?.trim().parse().ok())?;
    (number >= 0.0 && number.fract() == 0.0).then_some(number as u32)
}

/// The downscalers write -1 where there was no count.
fn annotated_count(metadata: &ObjectMeta, name: &str) -> Result<Option<u32>, String> {
    let text = metadata.annotations.as_ref().and_then(|annotations| annotations.get(name));
    let Some(text) = text.map(|text| text.trim()).filter(|&text| text != "-1") else { return Ok(None) };
    count(&text.into()).map(Some).ok_or_else(|| format!("metadata.annotations: {name} is {text:?}, not a count"))
}

pub(super) fn original_replicas(metadata: &ObjectMeta) -> Result<Option<u32>, String> {
    annotated_count(metadata, ORIGINAL_REPLICAS)
}

pub(super) fn is_downscaled(metadata: &ObjectMeta) -> bool {
    metadata.annotations.as_ref().is_some_and(|annotations| annotations.contains_key(ORIGINAL_REPLICAS))
}

/// Kind and name. KEDA lets the kind be left out.
pub(crate) fn scale_target(object: &mut Value) -> Result<(String, String), String> {
    let kind = typed::<Option<String>>(object, "spec.scaleTargetRef.kind")?.unwrap_or_else(|| "Deployment".into());
    Ok((kind, typed(object, "spec.scaleTargetRef.name")?))
}

fn target(metadata: &ObjectMeta, object: &mut Value) -> Result<Target, String> {
    scale_target(object).map(|(kind, name)| (kind, key(metadata).0, name))
}

/// A Secret's entry, as the JSON that it holds.
fn entry(secret: &Value, name: &str) -> Result<Value, String> {
    let encoded = serde_json::from_value::<Option<ByteString>>(secret["data"][name].clone());
    let bytes = encoded.map_err(|error| format!("data.{name}: {error}"))?.map(|bytes| bytes.0);
    let bytes = secret["stringData"][name].as_str().map(Vec::from).or(bytes).filter(|bytes| !bytes.is_empty());
    bytes.map_or(Ok(Value::Null), |bytes| {
        serde_json::from_slice(&bytes).map_err(|error| format!("data.{name}: {error}"))
    })
}

impl Scalers {
    fn keep_at_least(&mut self, target: Target, replicas: u32) {
        let least = self.least.entry(target).or_default();
        *least = replicas.max(*least);
    }

    pub fn add_autoscaler(&mut self, metadata: &ObjectMeta, object: &mut Value) -> Result<(), String> {
        let least = original_replicas(metadata)?.max(typed(object, "spec.minReplicas")?).unwrap_or(1);
        self.keep_at_least(target(metadata, object)?, least);
        Ok(())
    }

    pub fn add_scaled_object(&mut self, metadata: &ObjectMeta, object: &mut Value) -> Result<(), String> {
        // The downscaler pauses it for the night, and notes any pause that it had before. One at 0 is a sleep too.
        let paused =
            annotated_count(metadata, if is_downscaled(metadata) { ORIGINAL_REPLICAS } else { PAUSED_REPLICAS })?;
        let target = target(metadata, object)?;
        self.pinned.extend(paused.filter(|&replicas| replicas > 0).map(|replicas| (target.clone(), replicas)));
        let mut least = typed::<Option<u32>>(object, "spec.minReplicaCount")?.unwrap_or(0);
        let most = typed::<Option<u32>>(object, "spec.maxReplicaCount")?.unwrap_or(USUAL_KEDA_MAXIMUM);
        for (index, trigger) in object["spec"]["triggers"].as_array().into_iter().flatten().enumerate() {
            // Any other trigger that fires starts one replica at least.
            let wanted =
                if trigger["type"] == "cron" { count(&trigger["metadata"]["desiredReplicas"]) } else { Some(1) };
            least = least.max(
                wanted.ok_or(format!("spec.triggers[{index}].metadata.desiredReplicas: it must be a count"))?.min(most),
            );
        }
        self.keep_at_least(target, least);
        Ok(())
    }

    pub fn add_sleep_secret(&mut self, namespace: &str, secret: &Value) -> Result<(), String> {
        for (group_kind, patches) in entry(secret, "original-resource-info")?.as_object().into_iter().flatten() {
            let kind = group_kind.split('.').next().unwrap_or_default();
            for (name, patch) in patches.as_object().into_iter().flatten() {
                let patch = patch.as_str().map_or(Ok(patch.clone()), serde_json::from_str);
                let patch = patch.map_err(|error| format!("data.original-resource-info: {kind} {name}: {error}"))?;
                self.patches.insert((kind.into(), namespace.into(), name.clone()), patch);
            }
        }
        // Before 0.6 kube-green kept a list of Deployments.
        for own in entry(secret, "deployment-replicas")?.as_array().into_iter().flatten() {
            if let Some((name, replicas)) = own["name"].as_str().zip(count(&own["replicas"])) {
                self.keep_at_least(("Deployment".into(), namespace.into(), name.into()), replicas);
            }
        }
        Ok(())
    }

    /// `own` is what the workload itself says.
    pub fn replicas(&self, target: &Target, own: u32) -> u32 {
        let restored = self.patches.get(target).and_then(|patch| count(&patch["spec"]["replicas"]));
        let unpinned = || [restored, self.least.get(target).copied()].into_iter().flatten().fold(own, u32::max);
        self.pinned.get(target).copied().unwrap_or_else(unpinned)
    }

    pub fn is_put_to_sleep(&self, target: &Target) -> bool {
        self.patches.contains_key(target)
    }
}
