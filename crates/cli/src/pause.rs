//! `pause` and `resume`. The switch is an annotation on the webhook configuration. That suits it, because a cluster has
//! exactly one, an upgrade keeps its annotations, and an uninstall removes it.

use anyhow::{Context, Result, bail, ensure};
use k8s_openapi::api::admissionregistration::v1::MutatingWebhookConfiguration;
use kube::Api;
use kube::api::{ListParams, Patch, PatchParams};
use rampmeter_api::crd::permit::InjectionPermit;
use rampmeter_api::names::{INSTALLATION, PAUSED};

use crate::{cluster, release};

pub async fn run(arguments: cluster::Arguments, pause: bool) -> Result<()> {
    let client = arguments.client().await?;
    let patch = Patch::Merge(serde_json::json!({"metadata": {"annotations": {PAUSED: pause.then_some("true")}}}));
    let webhooks = Api::<MutatingWebhookConfiguration>::all(client.clone());
    match webhooks.patch(INSTALLATION, &PatchParams::default(), &patch).await {
        Err(kube::Error::Api(status)) if status.is_not_found() => bail!("rampmeter is not installed in this cluster"),
        result => result.map_err(cluster::explain)?,
    };
    // The API server injects from the permit, and no replica may be there to pass the pause on to it.
    let patch = Patch::Merge(serde_json::json!({"spec": {"paused": pause}}));
    let permits = Api::<InjectionPermit>::all(client.clone());
    let passed_on = match permits.patch_metadata(INSTALLATION, &PatchParams::default(), &patch).await {
        Err(kube::Error::Api(status)) if status.code == 404 => Ok(()),
        result => result.map(drop).map_err(cluster::explain).context("the InjectionPermit could not be changed"),
    };
    if !pause {
        passed_on.context("pacing is resumed only in part")?;
        println!("Pacing is on for pods created from now on.");
        return Ok(());
    }
    // The controller does this too, but it may be the reason for the pause.
    let pods = Api::all(client.clone());
    let released = release::all(&client, pods.clone(), ListParams::default(), release::is_held_or_blocked).await;
    let boosts_ended = release::boosts::end_all(&client, &pods).await.map(drop);
    let failures = [passed_on, released, boosts_ended].into_iter().filter_map(Result::err);
    let failures: Vec<_> = failures.map(|error| format!("{error:#}")).collect();
    ensure!(failures.is_empty(), "the pause is not complete: {}", failures.join("; "));
    println!("Pacing is off until `rampmeter resume`.");
    Ok(())
}
