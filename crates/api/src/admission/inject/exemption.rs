//! The pods that get no waiter or gate, because they asked not to or because it could harm them.

use k8s_openapi::api::batch::v1::Job;
use k8s_openapi::api::core::v1::{Container, Pod, PodSpec};
use rampmeter_core::HoldAt;

use super::{Surroundings, container};
use crate::cluster::node::asks_for_foreign_node;
use crate::names::{TICKET_VOLUME, WAITER};
use crate::pod::resources::amount;
use crate::pod::{annotation, has_opted_out, has_room_for_annotations, owner, waiter};
use crate::quantity::Amount;

pub const SYSTEM_NAMESPACES: [&str; 3] = ["kube-system", "kube-public", "kube-node-lease"];
const SYSTEM_PRIORITY: i32 = 2_000_000_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Exemption {
    #[error("it has no container")]
    NoContainer,
    #[error("it has opted out")]
    OptedOut,
    #[error("it is a system pod")]
    System,
    #[error("it is in rampmeter's own namespace")]
    Home,
    #[error("its Job has a deadline or a failure policy")]
    Job,
    #[error("it belongs to its node, as a DaemonSet or mirror pod")]
    NodeAgent,
    #[error("it could land on a node that can't run the waiter's image")]
    ForeignNode,
    #[error("time spent held would count against its activeDeadlineSeconds")]
    Deadline,
    #[error("its memory limit is too small for the waiter")]
    TinyMemory,
    #[error("its annotations leave no room for a ticket")]
    AnnotationsFull,
    #[error("it has a container or volume of the waiter's name")]
    NameTaken,
    #[error("it was created with a nodeName, and so can't have the scheduling gate that its policy asks for")]
    HasNode,
}

/// A Job's deadline runs while its pods are held, and its failure policy also matches init containers' exit codes.
pub fn job_is_exempt(job: &Job) -> bool {
    job.spec.as_ref().is_some_and(|spec| spec.active_deadline_seconds.is_some() || spec.pod_failure_policy.is_some())
}

pub(super) fn has_node(spec: &PodSpec) -> bool {
    spec.node_name.as_ref().is_some_and(|name| !name.is_empty())
}

pub(super) fn check(
    pod: &Pod,
    spec: &PodSpec,
    app: &Container,
    hold_at: HoldAt,
    around: &Surroundings,
) -> Result<(), Exemption> {
    let is_system = SYSTEM_NAMESPACES.contains(&around.namespace)
        || spec.priority.is_some_and(|priority| priority >= SYSTEM_PRIORITY);
    let is_node_agent = owner(pod).is_some_and(|owner| owner.kind == "DaemonSet")
        || annotation(pod, "kubernetes.io/config.mirror").is_some();
    let is_foreign = asks_for_foreign_node(spec, &around.image.architectures)
        || around.foreign_nodes.iter().any(|node| node.could_receive(spec));

    let too_small = Amount::default()..container::MEMORY.parse().unwrap_or_default();
    let memory_limits = [&app.resources, &spec.resources].into_iter().flatten();
    let tiny_memory = memory_limits
        .filter_map(|resources| amount(resources.limits.as_ref(), "memory"))
        .any(|limit| limit != too_small.start && too_small.contains(&limit));
    let name_taken = waiter(pod).is_none()
        && (spec.containers.iter().chain(spec.init_containers.iter().flatten()).any(|c| c.name == WAITER)
            || spec.volumes.iter().flatten().any(|volume| volume.name == TICKET_VOLUME));

    let gets_waiter = hold_at == HoldAt::Node;
    let exemptions = [
        (has_opted_out(pod), Exemption::OptedOut),
        (is_system, Exemption::System),
        (is_node_agent, Exemption::NodeAgent),
        (!gets_waiter && has_node(spec), Exemption::HasNode),
        (gets_waiter && is_foreign, Exemption::ForeignNode),
        (gets_waiter && spec.active_deadline_seconds.is_some(), Exemption::Deadline),
        (gets_waiter && tiny_memory, Exemption::TinyMemory),
        (!has_room_for_annotations(pod, &[]), Exemption::AnnotationsFull),
        (gets_waiter && name_taken, Exemption::NameTaken),
    ];
    exemptions.into_iter().find(|&(applies, _)| applies).map_or(Ok(()), |(_, exemption)| Err(exemption))
}
