//! Who makes whom: each pod is counted once, with the workload at the top of its chain of owners.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use rampmeter_api::crd::profile::Version;
use rampmeter_api::pod;

use super::history::Observed;
use super::key::key;
use super::replica::{Replica, add_injected};
use super::{Kind, Workload};

/// Kind, namespace and name.
pub(super) type Name = (Kind, String, String);

/// Knative's Deployments and pods have it. Their owners in between are not read.
const KNATIVE_SERVICE: &str = "serving.knative.dev/service";

fn name(workload: &Workload) -> Name {
    (workload.kind, workload.namespace.clone(), workload.name.clone())
}

/// The owner, where it is itself a workload.
pub(super) fn owner(metadata: &ObjectMeta) -> Option<Name> {
    let mut owners = metadata.owner_references.iter().flatten();
    let direct =
        owners.clone().find_map(|owner| Some((Kind::named(&owner.kind)?, key(metadata).0, owner.name.clone())));
    let service =
        metadata.labels.as_ref().and_then(|labels| labels.get(KNATIVE_SERVICE)).filter(|_| owners.next().is_some());
    service.map(|service| (Kind::KnativeService, key(metadata).0, service.clone())).or(direct)
}

/// Gives each Rollout with a `workloadRef` its template. Returns the titles of those whose lender is missing.
pub(super) fn lend_templates(workloads: &mut Vec<Workload>, references: &BTreeMap<Name, Name>) -> Vec<String> {
    let places: BTreeMap<_, _> = workloads.iter().map(name).zip(0..).filter(|_| !references.is_empty()).collect();
    let mut missing = Vec::new();
    for (rollout, lender) in references.iter().filter_map(|(rollout, lender)| Some((*places.get(rollout)?, lender))) {
        let Some(&lender) = places.get(lender) else {
            missing.push(format!("{} (its {} {} is not in the input)", workloads[rollout].title(), lender.0, lender.2));
            continue;
        };
        workloads[lender].is_left_out = workloads[lender].awake_replicas == 0;
        let (lent, own) = (workloads[lender].pod.clone(), &mut workloads[rollout].pod);
        (own.spec, own.metadata.labels, own.metadata.annotations) =
            (lent.spec, lent.metadata.labels, lent.metadata.annotations);
    }
    workloads.retain(|own| own.kind != Kind::Rollout || !own.spec().containers.is_empty());
    missing
}

fn images(workload: &Workload) -> Option<Vec<String>> {
    Version::of(&workload.pod).map(|version| version.images)
}

/// Drops the pods whose workload is in the input, and lets the others stand in for theirs. `owners` has the owner of
/// each ReplicaSet and Job, `observed` what each pod showed of its start, and `loads` the millicores that it uses.
pub(super) fn fold_pods(
    all: Vec<Workload>,
    owners: &BTreeMap<Name, Name>,
    observed: &BTreeMap<(String, String), Observed>,
    loads: &BTreeMap<(String, String), u64>,
) -> Vec<Workload> {
    let replica = |own: &Workload| {
        let stays = own.pod.metadata.deletion_timestamp.is_none();
        stays.then(|| Replica::of(&own.pod, loads.get(&key(&own.pod.metadata)).copied()))
    };
    let is_owned =
        |own: &Workload| own.kind == Kind::Pod && own.pod.metadata.owner_references.iter().flatten().next().is_some();
    let (pods, mut workloads): (Vec<_>, Vec<_>) = all.into_iter().partition(is_owned);
    for bare in workloads.iter_mut().filter(|own| own.kind == Kind::Pod) {
        bare.replicas = u32::from(!pod::is_finished(&bare.pod));
        (bare.awake_replicas, bare.observed) = (bare.replicas, observed.get(&key(&bare.pod.metadata)).copied());
        bare.live = replica(bare).into_iter().filter(|_| bare.replicas > 0).collect();
    }
    let mut places: BTreeMap<_, _> = workloads.iter().map(name).zip(0..).filter(|_| !pods.is_empty()).collect();
    for mut pod in pods.into_iter().filter(|own| !pod::is_finished(&own.pod)) {
        let direct = owner(&pod.pod.metadata);
        let maker =
            direct.as_ref().map(|direct| owners.get(direct).unwrap_or(direct).clone()).unwrap_or_else(|| name(&pod));
        let seen = observed.get(&key(&pod.pod.metadata)).copied();
        if let Some(known) = places.get(&maker).map(|&place| &mut workloads[place]) {
            known.replicas += u32::from(known.is_implied);
            known.awake_replicas += u32::from(known.is_implied);
            // A pod of an older version tells nothing of this one. A webhook may have added containers.
            let is_current =
                images(known).zip(images(&pod)).is_some_and(|(own, its)| own.iter().all(|image| its.contains(image)));
            if is_current {
                known.observed = known.observed.into_iter().chain(seen).reduce(Observed::tighter);
                add_injected(known.pod.spec.get_or_insert_default(), pod.spec());
            }
            known.live.extend(replica(&pod));
            continue;
        }
        places.insert(maker.clone(), workloads.len());
        let (kind, _, name) = maker;
        pod.live.extend(replica(&pod));
        if kind != Kind::Pod {
            // Its replicas are on other nodes. A DaemonSet's pods are tied to theirs by an affinity too.
            let spec = pod.pod.spec.get_or_insert_default();
            (spec.node_name, spec.affinity) = (None, spec.affinity.take().filter(|_| kind != Kind::DaemonSet));
        }
        pod.pod.metadata.name = Some(name.clone());
        workloads.push(Workload { kind, name, is_implied: true, observed: seen, ..pod });
    }
    workloads.iter_mut().for_each(|own| own.live.sort_by(|a, b| (a.name.len(), &a.name).cmp(&(b.name.len(), &b.name))));
    workloads
}
