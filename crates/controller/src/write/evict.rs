//! One eviction, for a rescue or a move.

use k8s_openapi::api::core::v1::Pod;
use kube::{Api, Client};
use rampmeter_api::eviction::rescue::{Refusal, eviction};
use rampmeter_core::PodId;

use crate::lease::WRITE_TIMEOUT;
use crate::request::{RequestError, within};

/// It is refused if the pod has changed since that `revision`.
pub(super) async fn evict(client: &Client, pod: &PodId, revision: &str) -> Result<(), Refusal> {
    let api = Api::<Pod>::namespaced(client.clone(), &pod.namespace);
    match within(WRITE_TIMEOUT, api.evict(&pod.name, &eviction(pod, revision, false))).await {
        Ok(_) => Ok(()),
        Err(RequestError::Status(status)) => Err(Refusal::of(&status)),
        Err(error) => Err(Refusal::Other(error.to_string())),
    }
}
