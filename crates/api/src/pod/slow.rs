//! Which of a pod's containers does the work of its start. The controller, the planner and `doctor` all go by this.

use k8s_openapi::api::core::v1::{Container, Pod};
use rampmeter_core::Share;

use crate::pod::annotation;
use crate::pod::probes::kills_after;
use crate::pod::resources::{Side, cpu_share, millis};

pub const DEFAULT_CONTAINER: &str = "kubectl.kubernetes.io/default-container";

fn request(container: &Container, resource: &str) -> u64 {
    millis(container.resources.as_ref(), Side::Requests, resource)
}

pub fn is_named(pod: &Pod, app: &Container) -> bool {
    annotation(pod, DEFAULT_CONTAINER) == Some(&app.name)
}

/// Chooses among the app containers that have a probe, or among all if none has. It prefers kubectl's default
/// container, then the largest request, then the longest probes, and then the first.
pub fn container(pod: &Pod) -> Option<&Container> {
    let rank = |app: &&Container| {
        let has_probe = app.startup_probe.is_some() || app.liveness_probe.is_some() || app.readiness_probe.is_some();
        (has_probe, is_named(pod, app), request(app, "cpu"), request(app, "memory"), kills_after(app))
    };
    match &pod.spec.as_ref()?.containers[..] {
        [only] => Some(only),
        apps => apps.iter().rev().max_by_key(rank),
    }
}

/// The pod's claim on the CPU, under the slow container's own limit where that is lower than the pod's.
pub fn share(pod: &Pod) -> Option<Share> {
    let (spec, slow) = (pod.spec.as_ref()?, container(pod)?);
    let whole = cpu_share(spec);
    let has_company =
        spec.containers.len() > 1 || spec.init_containers.iter().flatten().any(crate::pod::resources::is_sidecar);
    // A larger container with no probe may be the one that does the work. The pod can then use more than this
    // container's limit.
    let is_largest = || spec.containers.iter().all(|other| request(other, "cpu") <= request(slow, "cpu"));
    let own = has_company
        .then(|| millis(slow.resources.as_ref(), Side::Limits, "cpu"))
        .filter(|&own| own > 0 && is_largest());
    Some(Share { limit_millicores: own.into_iter().chain(whole.limit_millicores).min(), ..whole })
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::*;

    fn app(name: &str, request: &str, limit: Option<&str>, tries: Option<u32>) -> Value {
        let resources = json!({"requests": {"cpu": request}, "limits": limit.map(|cpu| json!({"cpu": cpu}))});
        json!({"name": name, "resources": resources, "livenessProbe": tries.map(|tries| json!({"failureThreshold": tries}))})
    }

    #[test]
    fn the_slow_container_and_its_limit_are_found_wherever_it_stands() {
        let slow = app("slow", "100m", Some("200m"), Some(5));
        for (other, limit) in [
            (app("logs", "10m", None, None), Some(200)),
            (app("proxy", "10m", Some("2"), Some(60)), Some(200)),
            (app("twin", "100m", None, Some(3)), Some(200)),
            (app("unprobed", "2", None, None), None),
        ] {
            for apps in [[&slow, &other], [&other, &slow]] {
                let pod: Pod = from_value(json!({"spec": {"containers": apps}})).unwrap();
                assert_eq!(
                    (&*container(&pod).unwrap().name, share(&pod).unwrap().limit_millicores),
                    ("slow", limit),
                    "{other}"
                );
            }
        }
    }
}
