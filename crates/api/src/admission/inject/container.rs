//! The waiter's container spec.
//!
//! No fixed spec passes every LimitRange and quota and also keeps every pod's QoS class. So the waiter has the same
//! kinds of request and limit as the first app container, but smaller, which leaves the pod's totals as they were.
//! Exact copies would stop the pod from being resized downwards, and could pin whole cores.

use k8s_openapi::api::core::v1::{Container, Pod, PodSpec};
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use serde_json::{Value, json};

use super::Surroundings;
use crate::names::{TICKET_DIRECTORY, TICKET_VOLUME, WAITER};
use crate::pod::annotation;
use crate::pod::resources::ResourceList;
use crate::quantity::Amount;

/// Mostly for the container runtime, which sets the container up inside its cgroup.
pub(crate) const MEMORY: &str = "32Mi";
const NOBODY: i64 = 65532;
/// Runtime classes whose containers see the node's own `/proc/stat`. Any other may be a sandbox or a VM.
const PLAIN_RUNTIMES: [&str; 4] = ["runc", "crun", "youki", "nvidia"];

pub(crate) fn has_plain_runtime(spec: &PodSpec) -> bool {
    spec.runtime_class_name.as_deref().is_none_or(|class| PLAIN_RUNTIMES.contains(&class))
}

fn cap(resource: &str, app: &Container) -> Quantity {
    let limits = app.resources.as_ref().and_then(|resources| resources.limits.as_ref());
    let cap = match resource {
        // Under a limit of 50m the container takes a second longer to start. The request rises with the limit, which
        // keeps the QoS class and any LimitRange's ratio.
        "cpu" if limits.is_some_and(|limits| limits.contains_key("cpu")) => "250m",
        "cpu" => "50m",
        "memory" => MEMORY,
        "ephemeral-storage" => "10Mi",
        _ => "0",
    };
    Quantity(cap.into())
}

fn scaled_down(apps: &ResourceList, app: &Container, around: &Surroundings) -> ResourceList {
    let size = |quantity: &Quantity| quantity.0.parse::<Amount>().unwrap_or_default();
    let scale = |(resource, own): (&String, &Quantity)| {
        let minimums = around.minimums.iter().flat_map(|range| &range.0).filter_map(|list| list.get(resource));
        let enough = minimums.cloned().fold(cap(resource, app), |a, b| std::cmp::max_by_key(a, b, size));
        (resource.clone(), std::cmp::min_by_key(own.clone(), enough, size))
    };
    apps.iter().map(scale).collect()
}

fn security_context(pod: &Pod, spec: &PodSpec, app: &Container) -> Value {
    let own = app.security_context.as_ref();
    // OpenShift assigns UIDs itself, and accepts no other.
    let users = [own.and_then(|own| own.run_as_user), spec.security_context.as_ref().and_then(|pod| pod.run_as_user)];
    let mut context = json!({
        "allowPrivilegeEscalation": false,
        "capabilities": {"drop": ["ALL"]},
        "readOnlyRootFilesystem": true,
        "runAsNonRoot": true,
        "runAsUser": users.into_iter().flatten().find(|&user| user != 0).unwrap_or(NOBODY),
    });
    // One OpenShift SCC must fit all containers, and the older SCCs refuse any seccomp profile.
    if annotation(pod, "openshift.io/scc").is_none() || own.is_some_and(|own| own.seccomp_profile.is_some()) {
        context["seccompProfile"] = json!({"type": "RuntimeDefault"});
    }
    context
}

pub(super) fn waiter(pod: &Pod, spec: &PodSpec, app: &Container, around: &Surroundings) -> Value {
    let mut resources = json!({});
    for (side, list) in app.resources.iter().flat_map(|app| [("requests", &app.requests), ("limits", &app.limits)]) {
        if let Some(list) = list {
            resources[side] = json!(scaled_down(list, app, around));
        }
    }
    json!({
        "name": WAITER,
        "image": around.image.reference,
        "imagePullPolicy": "IfNotPresent",
        "args": if has_plain_runtime(spec) { json!(["wait"]) } else { json!(["wait", "--blind"]) },
        "resources": resources,
        "securityContext": security_context(pod, spec, app),
        "volumeMounts": [{"name": TICKET_VOLUME, "mountPath": TICKET_DIRECTORY, "readOnly": true}],
    })
}
