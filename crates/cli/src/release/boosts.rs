//! Gives every boosted pod its own CPU limits back, with no controller needed.

use anyhow::{Result, ensure};
use futures::{StreamExt, stream};
use k8s_openapi::api::core::v1::Pod;
use kube::api::{ListParams, Patch, PatchParams};
use kube::{Api, Client};
use rampmeter_api::admission::boost::{self, Loan};
use rampmeter_api::pod;
use rampmeter_core::PodId;

use super::PARALLEL_WRITES;
use crate::cluster::{self, explain};

async fn give_back(client: &Client, id: PodId, loans: Vec<Loan>) -> Result<()> {
    let (api, patch) = (Api::<Pod>::namespaced(client.clone(), &id.namespace), boost::return_patch(&id, &loans));
    match api.patch_subresource("resize", &id.name, &PatchParams::default(), &Patch::Strategic(patch)).await {
        Ok(_) => println!("pod/{} in {} has its own CPU limit again", id.name, id.namespace),
        Err(kube::Error::Api(status)) if status.is_not_found() => {}
        Err(error) => return Err(explain(error).context(format!("pod/{} in {}", id.name, id.namespace))),
    }
    Ok(())
}

/// Returns how many were boosted. A pod that can't be resized doesn't stop the others.
pub async fn end_all(client: &Client, pods: &Api<Pod>) -> Result<usize> {
    let mut boosted = Vec::new();
    let keep =
        |pod| boosted.extend(Some((pod::id(&pod), boost::open_loans(&pod))).filter(|(_, loans)| !loans.is_empty()));
    cluster::list_each(pods, ListParams::default(), keep).await.map_err(explain)?;
    let count = boosted.len();
    let outcomes = stream::iter(boosted).map(|(id, loans)| give_back(client, id, loans)).buffered(PARALLEL_WRITES);
    let failures = outcomes.filter_map(async |outcome| outcome.err().map(|error| eprintln!("error: {error:#}")));
    let failures = failures.count().await;
    ensure!(failures == 0, "{failures} of {count} pods are still boosted");
    Ok(count)
}
