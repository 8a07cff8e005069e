//! Pods that are blocked because their node can't pull or run the waiter's image.

use std::collections::BTreeMap;

use kube::ResourceExt;
use rampmeter_api::admission::waiter_health::{self, WaiterHealth};

use super::finding::{Check, Finding, Object, Read};
use super::survey::{Survey, namespace_of};
use crate::output::some_of;

pub fn check(survey: &Survey) -> Read<Vec<Finding>> {
    let mut blocked = BTreeMap::<_, (String, Vec<String>)>::new();
    let pods = survey.pods.as_ref()?.iter().filter(|pod| pod.metadata.deletion_timestamp.is_none());
    for pod in pods.filter(|pod| survey.covers(namespace_of(*pod))) {
        if let Some(WaiterHealth::Fails { cause, counts_in: 0 }) = waiter_health::of(pod, survey.now) {
            let group = (namespace_of(pod), waiter_health::why_not_replaced(pod));
            blocked.entry(group).or_insert((cause, Vec::new())).1.push(pod.name_any());
        }
    }
    let findings = blocked.into_iter().map(|((namespace, why_not_replaced), (cause, names))| {
        let message = format!("The waiter can't run in {}: {cause}", some_of(&names));
        let remedy = format!("{}.", waiter_health::remedy(why_not_replaced));
        Check::Waiters.fault(message, remedy).about(Object::global("Namespace", namespace))
    });
    Ok(Check::Waiters.ok_if_none(findings.collect(), "No pod is stuck on the waiter's image."))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::doctor::finding::Level;
    use crate::doctor::fixtures::{ago, from, levels, survey};

    #[test]
    fn a_waiter_that_cannot_be_pulled_is_a_fault_and_one_that_is_yet_to_run_is_not() {
        let waiting = |reason: &str| {
            let pod = from(json!({
                "spec": {"initContainers": [{"name": "rampmeter", "image": "rampmeter:1", "args": ["wait"]}]},
                "status": {"startTime": ago(600), "initContainerStatuses": [{"name": "rampmeter", "state": {"waiting": {"reason": reason}}}]},
            }));
            levels(check(&Survey { pods: Ok(vec![pod]), ..survey() }))
        };
        assert_eq!(waiting("ImagePullBackOff"), [Level::Fault]);
        assert_eq!(waiting("PodInitializing"), [Level::Ok]);
    }
}
