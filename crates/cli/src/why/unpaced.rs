//! Why a pod has no waiter. The webhook leaves no mark on such a pod, so its reasons are tried again.

use anyhow::Result;
use k8s_openapi::api::batch::v1::Job;
use k8s_openapi::api::core::v1::{Namespace, Node, Pod};
use kube::api::ListParams;
use kube::{Api, Client, ResourceExt};
use rampmeter_api::admission::inject::{Exemption, job_is_exempt};
use rampmeter_api::admission::missed;
use rampmeter_api::cluster::node;
use rampmeter_api::names::{ENABLED, OBSERVE, PACING};
use rampmeter_api::pod;

use crate::cluster::{self, if_allowed};
use crate::presence::{Controller, Presence};

async fn exemption(client: &Client, presence: &Presence, object: &Pod) -> Result<Option<String>> {
    let namespace = object.namespace().unwrap_or_default();
    if let Some(owner) = pod::owner(object).filter(|owner| owner.kind == "Job") {
        let job = if_allowed(Api::<Job>::namespaced(client.clone(), &namespace).get_opt(&owner.name).await)?;
        if job.flatten().is_some_and(|job| job_is_exempt(&job)) {
            return Ok(Some(Exemption::Job.to_string()));
        }
    }
    let mut foreign_nodes = Vec::new();
    if let Some(known) = &presence.architectures {
        let note = |object| foreign_nodes.extend(node::facts(&object, known).foreign);
        if_allowed(cluster::list_each(&Api::<Node>::all(client.clone()), ListParams::default(), note).await)?;
    }
    let architectures = presence.architectures_or_usual();
    Ok(missed::exemption(object, &architectures, &foreign_nodes).map(|exemption| exemption.to_string()))
}

pub async fn cause(client: &Client, presence: &Presence, object: &Pod) -> Result<String> {
    if let Some(absence) = presence.controller.absence().filter(|_| presence.controller == Controller::NotInstalled) {
        return Ok(absence.into());
    }
    let name = object.namespace().unwrap_or_default();
    if name == presence.home {
        return Ok(Exemption::Home.to_string());
    }
    if let Some(exemption) = exemption(client, presence, object).await? {
        return Ok(exemption);
    }
    let namespace = if_allowed(Api::<Namespace>::all(client.clone()).get(&name).await)?;
    let label = format!("kubectl label --overwrite namespace {name} {PACING}={ENABLED}");
    Ok(match namespace.as_ref().map(|namespace| namespace.labels().get(PACING).map(String::as_str)) {
        None => format!("nothing about the pod forbids it, and you may not read whether {name} has the label {PACING}"),
        Some(Some(OBSERVE)) => format!("its namespace is only observed. To pace new pods, run `{label}`"),
        Some(Some(ENABLED)) if presence.is_paused => {
            "pacing is paused until `rampmeter resume`".into()
        }
        Some(Some(ENABLED)) => "it was created before its namespace was labelled, while rampmeter was down or not \
                                injecting, or with a nodeName under holdAt: Scheduling. `rampmeter doctor` tells whether its replacement would be paced"
            .into(),
        Some(_) => format!("its namespace is not labelled. To pace new pods, run `{label}`"),
    })
}
