//! Injection: a pod in, a JSON patch out.
//!
//! The patch touches only what is ours and the probes' numbers, so fields of newer Kubernetes versions pass through untouched.

mod container;
mod exemption;
mod surroundings;

use json_patch::Patch;
use k8s_openapi::api::core::v1::{Container, Pod, PodSpec};
use rampmeter_core::{HoldAt, LongerProbes, MINUTE, Reason, Ticket};
use serde_json::{Value, json};

use crate::admission::cheap;
use crate::names::{GATE, TICKET, TICKET_FILE, TICKET_VOLUME};
use crate::pod::{gates, is_gated, is_waiter, probes, sidecars, ticket, waiter};
pub(crate) use container::{MEMORY as WAITER_MEMORY, has_plain_runtime};
pub use exemption::{Exemption, SYSTEM_NAMESPACES, job_is_exempt};
pub use surroundings::{Habits, Image, Minimums, Surroundings};

pub(crate) fn add(path: &str, value: Value) -> Value {
    json!({"op": "add", "path": path, "value": value})
}

fn append<T>(path: &str, list: &Option<Vec<T>>, items: Vec<Value>) -> Vec<Value> {
    match list {
        None if !items.is_empty() => vec![add(path, items.into())],
        _ => items.into_iter().map(|item| add(&format!("{path}/-"), item)).collect(),
    }
}

fn stamp(pod: &Pod, ticket: &Ticket) -> Value {
    match pod.metadata.annotations {
        Some(_) => add(&format!("/metadata/annotations/{}", TICKET.replace('/', "~1")), ticket.to_text().into()),
        None => add("/metadata/annotations", json!({TICKET: ticket.to_text()})),
    }
}

pub(crate) fn patch(operations: Vec<Value>) -> Patch {
    serde_json::from_value(operations.into()).expect("our operations are well formed")
}

/// Changes the pod, and returns the patch that does the same.
pub fn edit(pod: &mut Pod, change: impl FnOnce(&mut Pod)) -> Patch {
    let before = pod.clone();
    change(pod);
    if *pod == before { Patch::default() } else { json_patch::diff(&json!(before), &json!(pod)) }
}

/// `None` if the patch doesn't fit it.
pub fn patched(pod: &Pod, patch: &Patch) -> Option<Pod> {
    let mut object = json!(pod);
    json_patch::patch(&mut object, patch).ok()?;
    serde_json::from_value(object).ok()
}

/// Where the pod will be held if its policies ask for `wanted`. It never gets both a waiter and a gate.
pub fn hold_at(pod: &Pod, wanted: HoldAt) -> HoldAt {
    match wanted {
        _ if is_gated(pod) => HoldAt::Scheduling,
        _ if waiter(pod).is_some() => HoldAt::Node,
        wanted => wanted,
    }
}

/// Lengthens the probes, and adds the waiter or the gate unless the start is cheap.
///
/// A pod that already has a waiter, from an earlier call or a copied spec, keeps it. That
/// waiter is moved to its place, and a copied ticket is replaced by a first ticket.
pub fn inject(pod: &Pod, around: &Surroundings) -> Result<Patch, Exemption> {
    let spec = pod.spec.as_ref().ok_or(Exemption::NoContainer)?;
    let app = spec.containers.first().ok_or(Exemption::NoContainer)?;
    let hold_at = hold_at(pod, around.hold_at);
    // A later webhook has given the pod a node. The API server refuses a pod that has both a node and a gate.
    if let Some(index) = gates(pod).position(|name| name == GATE).filter(|_| exemption::has_node(spec)) {
        return Ok(patch(vec![json!({"op": "remove", "path": format!("/spec/schedulingGates/{index}")})]));
    }
    exemption::check(pod, spec, app, hold_at, around)?;

    let longer_probes = match hold_at {
        HoldAt::Node => probes::setting(pod, around.habits.relies_on_kill, around.longer_probes),
        HoldAt::Scheduling => LongerProbes::Off,
    };
    let (mut edited, mut is_cheap) = (pod.clone(), false);
    let mut whole = edit(&mut edited, |pod| {
        let is_protected =
            probes::lengthen(pod, longer_probes, around.min_patience) && longer_probes != LongerProbes::Off;
        is_cheap = is_protected && around.habits.is_cheap && !around.can_hold && cheap::suits(pod);
        if is_cheap { cheap::mark(pod) } else { cheap::undo(pod) }
    });
    if is_cheap {
        return Ok(whole);
    }

    let mut operations = match hold_at {
        HoldAt::Node => add_waiter(pod, spec, app, around),
        HoldAt::Scheduling if is_gated(pod) => Vec::new(),
        HoldAt::Scheduling => append("/spec/schedulingGates", &spec.scheduling_gates, vec![json!({"name": GATE})]),
    };
    // Another webhook may have added a label that brings it under a policy.
    let is_too_short = |ticket: &Ticket| ticket.hold_ms + MINUTE < around.first_ticket.hold_ms;
    if ticket(pod).is_none_or(|ticket| ticket.reason != Some(Reason::New) || is_too_short(&ticket)) {
        operations.push(stamp(&edited, &around.first_ticket));
    }
    whole.0.extend(patch(operations).0);
    Ok(whole)
}

fn add_waiter(pod: &Pod, spec: &PodSpec, app: &Container, around: &Surroundings) -> Vec<Value> {
    let mut operations = Vec::new();
    let inits = spec.init_containers.as_deref().unwrap_or_default();
    let place = inits.iter().filter(|init| !is_waiter(init)).count() - sidecars::paceable(spec).count();
    let path = |index: usize| format!("/spec/initContainers/{index}");
    match inits.iter().position(is_waiter) {
        Some(index) if index == place => {}
        Some(index) => operations.push(json!({"op": "move", "from": path(index), "path": path(place)})),
        None => {
            let field = json!({"fieldPath": format!("metadata.annotations['{TICKET}']")});
            let items = json!([{"path": TICKET_FILE, "fieldRef": field}]);
            let volume = json!({"name": TICKET_VOLUME, "downwardAPI": {"items": items}});
            let has = |name: &String| spec.image_pull_secrets.iter().flatten().any(|secret| secret.name == *name);
            let secrets = around.image.pull_secrets.iter().filter(|name| !has(name)).map(|name| json!({"name": name}));
            let waiter = container::waiter(pod, spec, app, around);
            operations.push(match spec.init_containers {
                Some(_) => add(&path(place), waiter),
                None => add("/spec/initContainers", json!([waiter])),
            });
            operations.extend(append("/spec/volumes", &spec.volumes, vec![volume]));
            operations.extend(append("/spec/imagePullSecrets", &spec.image_pull_secrets, secrets.collect()));
        }
    }
    operations
}
