//! Workloads whose live pods are being killed by their probes, on nodes where no stampede explains it.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{Container, Pod};
use kube::ResourceExt;
use rampmeter_api::eviction::rescue::words::seconds;
use rampmeter_api::pod;
use rampmeter_api::pod::probes::{containers, kills_after, own_patience};
use rampmeter_core::rescue::{Case, Cause, is_stampede};

use super::command::Command;
use super::finding::{Check, Finding, Object, Read};
use super::starts;
use super::survey::{Survey, namespace_of};

const REMEDY: &str = "If it is only slow, give it a longer startup probe, a StartPolicy's spec.minPatience or spec.boost, or a \
                      higher CPU limit. Its log shows how far it got:";

pub fn check(survey: &Survey) -> Read<Vec<Finding>> {
    let pods: BTreeMap<_, _> = survey.pods.as_ref()?.iter().map(|pod| (pod::id(pod), pod)).collect();
    let is_killed = |case: &&Case| case.crash.as_ref().is_some_and(|crash| crash.cause == Cause::Probe);
    let mut worst = BTreeMap::<Object, Finding>::new();
    for node in starts::by_node(survey)?.values() {
        let cases = node.cases(survey.now.as_second());
        if survey.other_pods.is_ok() && is_stampede(&cases) {
            continue;
        }
        for case in cases.iter().filter(is_killed).filter(|case| survey.covers(&case.pod.id.namespace)) {
            let (id, container) = (&case.pod.id, case.container);
            let (name, patience) = (&id.name, seconds(container.patience().unwrap_or(0)));
            let was_alone = survey.other_pods.is_ok() && !case.crowd.is_crowding();
            let company = if was_alone { "with no other start in its way" } else { "perhaps slowed by other starts" };
            let is_lengthened =
                |own: &Container| *own.name == *container.name && own_patience(pods[id], own) < kills_after(own);
            let probes = if containers(pods[id]).any(is_lengthened) { "lengthened probes" } else { "probes" };
            let message = format!("The pod {name} did not start in the {patience} that its {probes} allow, {company}.");
            // A single kill may be chance. And if the pod is not paced, its kills are not a fault of rampmeter.
            let is_certain = was_alone
                && container.restarts > 1
                && (pod::waiter(pods[id]).is_some() || pod::is_marked_cheap(pods[id]));
            let logs = ["logs", "-n", &id.namespace, name, "-c", &container.name, "--previous"];
            let finding = Check::Probes.fault_if(is_certain, message, REMEDY).run(Command::kubectl(logs));
            let workload = workload(pods[id]);
            if worst.get(&workload).is_none_or(|known| known.level < finding.level) {
                worst.insert(workload.clone(), finding.about(workload));
            }
        }
    }
    Ok(Check::Probes
        .ok_if_none(worst.into_values().collect(), "Outside a stampede, no pod is being killed by its probes."))
}

pub fn workload(pod: &Pod) -> Object {
    let Some(owner) = pod::owner(pod) else { return Object::within(namespace_of(pod), "Pod", &pod.name_any()) };
    let hash = pod.labels().get("pod-template-hash").filter(|_| owner.kind == "ReplicaSet");
    match hash.and_then(|hash| owner.name.strip_suffix(hash)?.strip_suffix('-')) {
        Some(deployment) => Object::within(namespace_of(pod), "Deployment", deployment),
        None => Object::within(namespace_of(pod), &owner.kind, &owner.name),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::doctor::finding::{Level, Unread};
    use crate::doctor::fixtures::{killed_pod, levels, with_pods};

    #[test]
    fn replicas_that_are_killed_alone_are_one_fault_of_their_deployment() {
        let findings = check(&with_pods([killed_pod("shop", "a", 10), killed_pod("shop", "b", 100)])).unwrap();
        let [finding] = &findings[..] else { panic!("{findings:?}") };
        assert_eq!(
            (finding.level, &finding.object),
            (Level::Fault, &Some(Object::within("shop", "Deployment", "web")))
        );
    }

    #[test]
    fn a_first_kill_an_unpaced_pod_or_unseen_neighbours_make_it_a_warning() {
        let with = |path: &str, value: Value| {
            let mut pod = killed_pod("shop", "a", 10);
            *pod.pointer_mut(path).unwrap() = value;
            levels(check(&with_pods([pod])))
        };
        assert_eq!(with("/status/containerStatuses/0/restartCount", json!(1)), [Level::Warning]);
        assert_eq!(with("/spec/initContainers", json!([])), [Level::Warning]);
        let other_pods = Err(Unread::Forbidden("list pods".into()));
        assert_eq!(levels(check(&Survey { other_pods, ..with_pods([killed_pod("shop", "a", 10)]) })), [Level::Warning]);
    }

    #[test]
    fn a_stampedes_victims_are_not_blamed() {
        assert_eq!(levels(check(&with_pods([killed_pod("shop", "a", 10), killed_pod("shop", "b", 12)]))), [Level::Ok]);
    }
}
