//! A Pod, trimmed to what the core needs.

use std::sync::Arc;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Pod;
use rampmeter_core::{self as core, Gate, SECOND, Stage};

use crate::crd::profile::Version;
use crate::pod::resources::{cpu_share, requests};
use crate::pod::stage::{Start, last_exit, stage};
use crate::pod::status::{between, waiter_status};
use crate::pod::workload::Owner;
use crate::pod::{
    declared_cost, fingerprint, gates, id, is_gated, is_marked_cheap, is_paced, is_waiter, owner, patience, report,
    sidecars, slow, ticket, waiter,
};

fn gate(pod: &Pod, now: Timestamp) -> Gate {
    if !is_gated(pod) {
        return if waiter(pod).is_none() && is_paced(pod) && !is_marked_cheap(pod) { Gate::Lifted } else { Gate::None };
    }
    let age = pod.metadata.creation_timestamp.as_ref().map_or(0, |created| between(created.0, now));
    Gate::Closed { age_seconds: u32::try_from(age / SECOND).unwrap_or(u32::MAX), is_last: gates(pod).count() == 1 }
}

/// `None` for a pod that has no spec. Only the caller knows whether its namespace is observed.
pub fn of_pod(pod: &Pod, now: Timestamp) -> Option<core::Pod> {
    let spec = pod.spec.as_ref()?;
    let node = spec.node_name.as_deref().filter(|name| !name.is_empty()).map(Arc::from);
    let (id, has_waiter) = (id(pod), waiter(pod).is_some());
    let images = fingerprint(spec.containers.iter().map(|app| &app.image).collect::<Vec<_>>());
    let stage = stage(pod, has_waiter, now);
    let start =
        matches!(stage, Stage::Running { .. }).then(|| Start::of(pod, waiter_status(pod).filter(|_| has_waiter)));
    let share = slow::share(pod).unwrap_or_else(|| cpu_share(spec));
    let lasting_owner = Owner::of(pod).map(|owner| owner.key(&id.namespace));
    let maker = || fingerprint((&id.namespace, owner(pod).map_or(&*id.uid, |owner| &owner.uid)));

    Some(core::Pod {
        workload: Version::of(pod)?.key(lasting_owner.unwrap_or_else(maker)),
        owner: lasting_owner,
        is_of_job: owner(pod).is_some_and(|owner| owner.kind == "Job" && owner.api_version == "batch/v1"),
        id,
        node,
        labels: Arc::new(pod.metadata.labels.clone().unwrap_or_default()),
        images,
        priority: spec.priority.unwrap_or(0),
        created: pod.metadata.creation_timestamp.as_ref().map_or(0, |time| time.0.as_second()),
        share,
        can_exceed_limit: share.limit_millicores != cpu_share(spec).limit_millicores,
        requests: requests(spec),
        patience: patience::of_pod(pod, spec, start.as_ref()),
        declared_cost: declared_cost(pod).ok().flatten(),
        has_deadline: spec.active_deadline_seconds.is_some(),
        has_waiter,
        is_cheap: is_marked_cheap(pod),
        waiter_is_first: spec.init_containers.iter().flatten().next().is_some_and(is_waiter),
        gate: gate(pod, now),
        ticket: ticket(pod),
        report: report(pod),
        stage,
        last_exit: last_exit(pod),
        is_deleted: pod.metadata.deletion_timestamp.is_some(),
        began_on_node: start.as_ref().and_then(|start| start.began()?.as_millisecond().try_into().ok()),
        apps: sidecars::paced(spec).iter().chain(&spec.containers).map(|own| own.name.as_str().into()).collect(),
        is_observed: false,
        began_apart: start.as_ref().is_some_and(Start::began_apart),
        awaits_app: start.as_ref().is_some_and(Start::awaits_app),
    })
}
