//! Raises a new pod's CPU limits, as far as that changes neither its admission nor its QoS class.

use k8s_openapi::api::core::v1::{Container, Pod, PodSpec, ResourceQuotaSpec};
use kube::ResourceExt;
use rampmeter_core::boost::{Limit, beside_headroom};
use rampmeter_core::{Terms, Tier};

use super::limit_ranges::pod_total;
use super::{LimitRanges, Withheld, containers, cpu, key, set_limit};
use crate::admission::inject::has_plain_runtime;
use crate::cluster::node::Landing;
use crate::names::BOOST_WITHHELD;
use crate::pod::resources::{Side, tier};
use crate::pod::{annotation, has_room_for_annotations, sidecars};

/// GKE spells it with `CPU`.
const VPA_BOOST_PREFIX: &str = "vpacpustartupboost/";
const STARTUP_CPU_BOOST: &str = "autoscaling.x-k8s.io/startup-cpu-boost";

/// What a boost needs to know beyond the pod.
#[derive(Default)]
pub struct Surroundings<'a> {
    /// What rules a boost out whatever the pod's spec.
    pub obstacle: Option<Withheld>,
    pub limit_ranges: LimitRanges,
    /// The nodes, each with its allocatable millicores. A node that the planner has made up has no `Landing`, and takes
    /// any pod.
    pub nodes: Vec<(Option<&'a Landing>, u64)>,
}

/// Whether the quota counts CPU limits. Its scopes and its free room are ignored, because what a boost takes could be
/// just what the next pod needs.
pub fn limits_cpu(quota: &ResourceQuotaSpec) -> bool {
    quota.hard.as_ref().is_some_and(|hard| hard.contains_key("limits.cpu"))
}

fn is_boosted_by_another(pod: &Pod) -> bool {
    pod.labels().contains_key(STARTUP_CPU_BOOST)
        || annotation(pod, STARTUP_CPU_BOOST).is_some()
        || pod.annotations().keys().any(|key| key.to_ascii_lowercase().starts_with(VPA_BOOST_PREFIX))
}

fn restarts_on_resize(container: &&Container) -> bool {
    container
        .resize_policy
        .iter()
        .flatten()
        .any(|own| own.resource_name == "cpu" && own.restart_policy != "NotRequired")
}

fn obstacle(pod: &Pod, spec: &PodSpec, around: &Surroundings) -> Option<Withheld> {
    let is_invalid = |own: &Container| (1..cpu(own, Side::Requests)).contains(&cpu(own, Side::Limits));
    // From Kubernetes 1.37 the values that such a pod leaves out come from its containers, and so decide its QoS class.
    let mut pod_level = spec.resources.iter().flat_map(|own| own.requests.iter().chain(&own.limits));
    let has_pod_level = pod_level.any(|list| !list.is_empty());
    let obstacles = [
        (is_boosted_by_another(pod), Withheld::OtherTool),
        (tier(spec) == Tier::Guaranteed, Withheld::Guaranteed),
        (has_pod_level, Withheld::PodLevelResources),
        (!has_plain_runtime(spec), Withheld::RuntimeClass),
        (
            around.nodes.iter().filter_map(|own| own.0).any(|node| !node.can_resize() && node.could_receive(spec)),
            Withheld::NoResize,
        ),
        (containers(pod).any(is_invalid) || around.limit_ranges.want_higher_limits_of(spec), Withheld::Invalid),
    ];
    around.obstacle.or(obstacles.into_iter().find(|&(applies, _)| applies).map(|(_, obstacle)| obstacle))
}

/// A container's name, its own limit and the raised one.
type Raise = (String, u64, u64);

/// With the cause, where that is less than was asked.
fn decide(pod: &Pod, terms: &Terms, around: &Surroundings) -> Option<(Vec<Raise>, Option<Withheld>)> {
    let (spec, boost) = (pod.spec.as_ref()?, terms.boost()?);
    // A container with no request would be given its raised limit as one.
    let has_request =
        |own: &Container| own.resources.iter().flat_map(|own| &own.requests).any(|own| own.contains_key("cpu"));
    let can_gain = |own: &&Container| {
        let limit = cpu(own, Side::Limits);
        limit > 0 && boost.raise(limit) > limit && has_request(own)
    };
    let (restarting, chosen): (Vec<_>, Vec<_>) =
        spec.containers.iter().chain(sidecars::paceable(spec)).filter(can_gain).partition(restarts_on_resize);
    restarting.first().or(chosen.first())?;
    if let Some(obstacle) = obstacle(pod, spec, around) {
        return Some((Vec::new(), Some(obstacle)));
    }
    let limit = |own: &&Container| Limit {
        own: cpu(own, Side::Limits),
        most: around.limit_ranges.most_for_container(cpu(own, Side::Requests)),
    };
    let (limits, spare): (Vec<_>, _) = (chosen.iter().map(limit).collect(), around.limit_ranges.spare_for_pod(spec));
    let nodes = around
        .nodes
        .iter()
        .filter(|(node, _)| terms.headroom() > 0 && node.is_none_or(|node| node.could_receive(spec)));
    let most = nodes.map(|&(_, millicores)| beside_headroom(millicores, terms.headroom())).min().unwrap_or(u64::MAX);
    let admitted = boost.limits(&limits, spare);
    let raised = boost.limits(&limits, spare.min(most.saturating_sub(pod_total(spec, Side::Limits))));
    let cuts = [
        (!restarting.is_empty(), Withheld::ResizePolicy),
        (raised != admitted, Withheld::Headroom),
        (limits.iter().zip(admitted).any(|(limit, admitted)| admitted < boost.raise(limit.own)), Withheld::LimitRange),
    ];
    let loans =
        chosen.iter().zip(limits).zip(raised).map(|((own, limit), raised)| (own.name.clone(), limit.own, raised));
    let cut = cuts.into_iter().find(|&(applies, _)| applies).map(|(_, cut)| cut);
    Some((loans.filter(|(_, own, raised)| raised > own).collect(), cut))
}

/// It does nothing unless `terms` ask for a boost. Call [`super::undo`] first.
pub fn lend(pod: &mut Pod, terms: &Terms, around: &Surroundings) {
    let Some((loans, withheld)) = decide(pod, terms, around) else { return };
    let notes = loans.iter().map(|(name, own, raised)| (key(name), format!("{own}m to {raised}m")));
    let notes: Vec<_> = notes.chain(withheld.map(|cause| (BOOST_WITHHELD.into(), cause.name()))).collect();
    if has_room_for_annotations(pod, &notes) {
        pod.annotations_mut().extend(notes);
        loans.iter().for_each(|(name, _, raised)| set_limit(pod, name, *raised));
    }
}
