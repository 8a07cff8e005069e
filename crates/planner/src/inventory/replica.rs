//! What a pod of the input shows of its workload: where it runs, what it uses, and whether it fails.

use k8s_openapi::api::core::v1::{ContainerStatus, Pod, PodSpec};
use rampmeter_api::names::WAITER;
use rampmeter_api::pod;

use super::volumes;

#[derive(Clone, Debug)]
pub(crate) struct Replica {
    pub name: String,
    pub node: Option<String>,
    pub claims: Vec<String>,
    /// The CPU that it uses, if it is Ready and that has been measured.
    pub millicores: Option<u64>,
    /// Why it is not running, in its status's words.
    pub trouble: Option<String>,
}

fn trouble_of_container(status: &ContainerStatus) -> Option<String> {
    let last_end = status.last_state.as_ref().and_then(|state| state.terminated.as_ref());
    // Between two back-offs a crash loop shows only in its count. A reboot explains one restart.
    let state = pod::trouble(status)
        .or((!status.ready && status.restart_count > 1 && last_end.is_some()).then_some("crash-looping"))?;
    Some(match last_end {
        Some(end) if end.reason.as_deref() == Some("OOMKilled") => format!("{state}, OOMKilled"),
        Some(end) => format!("{state}, exit code {}", end.exit_code),
        None => state.into(),
    })
}

impl Replica {
    pub(super) fn of(pod: &Pod, millicores: Option<u64>) -> Self {
        let conditions = || pod.status.iter().flat_map(|status| status.conditions.iter().flatten());
        let is_unready = conditions().any(|own| own.type_ == "Ready" && own.status != "True");
        let is_unschedulable = conditions().any(|own| own.reason.as_deref() == Some("Unschedulable"));
        let statuses = pod.status.iter().flat_map(|own| [&own.init_container_statuses, &own.container_statuses]);
        let trouble = statuses.flatten().flatten().find_map(trouble_of_container);
        Self {
            name: pod.metadata.name.clone().unwrap_or_default(),
            node: pod.spec.as_ref().and_then(|spec| spec.node_name.clone()),
            claims: pod.spec.as_ref().map(volumes::claims).unwrap_or_default(),
            millicores: millicores.filter(|_| !is_unready),
            trouble: trouble.or(is_unschedulable.then(|| "Unschedulable".into())),
        }
    }
}

/// Gives the template what other webhooks have added to a pod of it, since they will add that again.
pub(super) fn add_injected(template: &mut PodSpec, live: &PodSpec) {
    let own = template.containers.iter().chain(template.init_containers.iter().flatten());
    let known: Vec<_> = own.map(|own| own.name.clone()).chain([WAITER.into()]).collect();
    template.containers.extend(live.containers.iter().filter(|own| !known.contains(&own.name)).cloned());
    for init in live.init_containers.iter().flatten().filter(|own| !known.contains(&own.name)) {
        template.init_containers.get_or_insert_default().push(init.clone());
    }
    template.overhead = template.overhead.take().or_else(|| live.overhead.clone());
    template.priority = template.priority.or(live.priority);
}
