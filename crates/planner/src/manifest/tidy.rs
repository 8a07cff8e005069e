//! Tidies an object that was written by hand so that it fits its Kubernetes type. Only a fault in a field that we use
//! can then make it fail.

use rampmeter_api::quantity::Amount;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json};

/// Maps of text, in which people leave numbers and booleans unquoted.
const TEXT_MAPS: [&str; 4] = ["labels", "annotations", "nodeSelector", "matchLabels"];
const QUANTITY_MAPS: [&str; 14] = [
    "hard",
    "maxStartingRequests",
    "requests",
    "limits",
    "overhead",
    "podFixed",
    "allocatable",
    "capacity",
    "default",
    "defaultRequest",
    "min",
    "max",
    "usage",
    "allocatedResources",
];
const COUNTS: [&str; 16] = [
    "containerPort",
    "hostPort",
    "minReplicas",
    "maxReplicas",
    "minReplicaCount",
    "maxReplicaCount",
    "completions",
    "activeDeadlineSeconds",
    "replicas",
    "parallelism",
    "priority",
    "initialDelaySeconds",
    "periodSeconds",
    "failureThreshold",
    "successThreshold",
    "timeoutSeconds",
];
const UNUSED: [&str; 13] = [
    "managedFields",
    "env",
    "envFrom",
    "command",
    "volumeMounts",
    "volumeClaimTemplates",
    "securityContext",
    "lifecycle",
    "httpGet",
    "tcpSocket",
    "grpc",
    "exec",
    "imagePullSecrets",
];

fn quote(value: &mut Value) {
    if value.is_number() || value.is_boolean() {
        *value = value.to_string().into();
    }
}

fn quantities(map: &mut Map<String, Value>) -> Result<(), String> {
    for (name, value) in map {
        quote(value);
        let Value::String(text) = value else { continue };
        *text = text.trim().into();
        match text.parse::<Amount>() {
            Ok(amount) if amount.nanos() < 0 => return Err(format!(".{name}: {text} is negative")),
            // Kubernetes reads a bare suffix as 0, but nobody means that.
            Ok(_) if !text.contains(|c: char| c.is_ascii_digit()) => {
                return Err(format!(".{name}: {text:?} has no number"));
            }
            Ok(_) => {}
            Err(error) => return Err(format!(".{name}: {error}")),
        }
    }
    Ok(())
}

/// Of ports and volumes, it keeps only what can tie a pod to a node.
fn is_used(key: &str, value: &mut Value) -> bool {
    let is_number =
        |value: &Value| value.is_u64() || value.as_str().is_some_and(|text| text.trim().parse::<u16>().is_ok());
    match (key, value) {
        ("ports", Value::Array(ports)) => {
            ports.retain(|port| {
                is_number(&port["containerPort"]) && (port["hostPort"].is_null() || is_number(&port["hostPort"]))
            });
            true
        }
        ("volumes", Value::Array(volumes)) => {
            let claim = |own: &Value| {
                Some(
                    json!({"persistentVolumeClaim": {"claimName": own["persistentVolumeClaim"]["claimName"].as_str()?}}),
                )
            };
            *volumes = volumes
                .iter()
                .filter_map(|own| claim(own).or_else(|| Some(json!({"name": own["name"].as_str()?}))))
                .collect();
            true
        }
        ("ports" | "volumes", _) => false,
        ("creationTimestamp", value) => value.as_str().is_some_and(|text| text.parse::<jiff::Timestamp>().is_ok()),
        (key, _) => !UNUSED.contains(&key),
    }
}

/// An error begins with the path from `value` to the fault.
fn tidy(key: &str, value: &mut Value) -> Result<(), String> {
    match value {
        Value::Object(map) => {
            map.retain(|_, value| !value.is_null());
            if TEXT_MAPS.contains(&key) {
                map.values_mut().for_each(quote);
                return Ok(());
            }
            if QUANTITY_MAPS.contains(&key) && !map.contains_key("podFixed") {
                return quantities(map);
            }
            map.retain(|key, value| is_used(key, value));
            // The value of an autoscaler's policy is a number. Any other is text or a quantity.
            let is_policy = map.contains_key("periodSeconds");
            map.iter_mut().try_for_each(|(key, value)| {
                tidy(if is_policy && key == "value" { "replicas" } else { key }, value)
                    .map_err(|error| format!(".{key}{error}"))
            })
        }
        Value::Array(items) => {
            items.retain(|item| !item.is_null());
            let of_text = matches!(key, "args" | "values");
            let mut items = items.iter_mut().enumerate();
            items.try_for_each(|(index, item)| {
                tidy(if of_text { "value" } else { "" }, item).map_err(|error| format!("[{index}]{error}"))
            })
        }
        _ if matches!(key, "name" | "namespace" | "value" | "averageValue" | "tolerance") => {
            quote(value);
            Ok(())
        }
        _ if COUNTS.contains(&key) => {
            let number = value.as_f64().or_else(|| value.as_str()?.trim().parse().ok());
            number.filter(|number| number.fract() == 0.0).into_iter().for_each(|whole| *value = (whole as i64).into());
            Ok(())
        }
        _ => Ok(()),
    }
}

/// The part of `object` at the dotted `path`, which an error extends to the field at fault.
pub(crate) fn typed<T: DeserializeOwned + Default>(object: &mut Value, path: &str) -> Result<T, String> {
    let mut steps = path.split('.').filter(|step| !step.is_empty());
    let Some(part) = steps.try_fold(object, |part, step| part.get_mut(step)).filter(|part| !part.is_null()) else {
        return Ok(T::default());
    };
    let at = |rest: String| format!("{path}{rest}").trim_start_matches('.').to_owned();
    tidy(path.rsplit('.').next().unwrap_or_default(), part).map_err(at)?;
    serde_path_to_error::deserialize(&*part).map_err(|error| {
        let within = error.path().to_string();
        let joint = if within.starts_with('[') { "" } else { "." };
        at(format!("{}: {}", format!("{joint}{within}").trim_end_matches('.'), error.inner()))
    })
}

/// The path of a field that was `given` and that its type, written out as `known`, lacks.
pub(crate) fn unknown_field(given: &Value, known: &Value) -> Option<String> {
    let mut fields = given.as_object().into_iter().flatten();
    let in_field = fields.find_map(|(name, value)| {
        Some(format!(".{name}{}", known.get(name).map_or(Some(String::new()), |known| unknown_field(value, known))?))
    });
    let mut items = given.as_array().into_iter().flatten().enumerate();
    in_field
        .or_else(|| items.find_map(|(index, item)| Some(format!("[{index}]{}", unknown_field(item, &known[index])?))))
}
