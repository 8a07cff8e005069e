//! Pods that were created in a paced namespace and have no waiter, though nothing about them forbids one.

use std::collections::BTreeMap;

use k8s_openapi::api::batch::v1::Job;
use k8s_openapi::api::core::v1::Pod;
use kube::api::ListParams;
use kube::{Client, ResourceExt};
use rampmeter_api::admission::inject::job_is_exempt;
use rampmeter_api::admission::missed;
use rampmeter_api::cluster::node;
use rampmeter_api::pod;

use super::finding::{Check, Finding, Object, Read};
use super::namespaces::is_paced;
use super::survey::{Survey, list_in, namespace_of};
use crate::cluster::architectures;
use crate::output::{count, some_of};

const REMEDY: &str = "They are not paced after a reboot either, until they are replaced. If no replica was running, \
                      `night` says how to cover that time.";

fn job_of(pod: &Pod) -> Option<&str> {
    pod::owner(pod).filter(|owner| owner.kind == "Job").map(|job| job.uid.as_str())
}

pub async fn check(client: &Client, survey: &Survey) -> Read<Vec<Finding>> {
    survey.installation.as_ref()?;
    let mut pods = missed_pods(survey)?;
    if pods.iter().any(|pod| job_of(pod).is_some()) {
        let jobs: Vec<Job> = list_in(client, survey.scope.as_deref(), ListParams::default()).await.unwrap_or_default();
        let is_paceable = |uid| jobs.iter().any(|job| job.uid().as_deref() == Some(uid) && !job_is_exempt(job));
        pods.retain(|pod| job_of(pod).is_none_or(is_paceable));
    }
    let mut names = BTreeMap::<_, Vec<_>>::new();
    pods.into_iter().for_each(|pod| names.entry(namespace_of(pod)).or_default().push(pod.name_any()));
    let finding = |(namespace, names): (&str, Vec<String>)| {
        let message = format!(
            "Created unpaced, while no replica answered or injection was paused or stopped: {} ({}).",
            count(names.len(), "pod"),
            some_of(&names)
        );
        Check::Unpaced.warning(message, REMEDY).about(Object::global("Namespace", namespace))
    };
    Ok(Check::Unpaced.ok_if_none(names.into_iter().map(finding).collect(), "No pod was created unpaced."))
}

fn missed_pods(survey: &Survey) -> Read<Vec<&Pod>> {
    let known = survey.controller.iter().flatten().find_map(architectures);
    let known = known.unwrap_or_else(rampmeter_api::names::usual_architectures);
    let nodes = survey.nodes.iter().flat_map(BTreeMap::values);
    let foreign: Vec<_> = nodes.filter_map(|object| node::facts(object, &known).foreign).collect();
    let namespaces = survey.namespaces.as_ref()?;
    let is_missed = |pod: &&Pod| {
        let namespace = namespace_of(*pod);
        survey.covers(namespace)
            && is_paced(survey, namespace)
            && missed::is_suspect(pod, namespaces.get(namespace).and_then(missed::enabled_since))
            && missed::exemption(pod, &known, &foreign).is_none()
    };
    Ok(survey.pods.as_ref()?.iter().filter(is_missed).collect())
}
