//! What the chart's last Job does beside lifting gates: it leaves each StartPolicy saying that nothing enforces it.
//!
//! Policies outlive an uninstall, and the controller has lost its rights by the time that it is told to stop. The next
//! controller writes the whole status afresh.

use std::time::Duration;

use anyhow::{Context, Result};
use futures::{StreamExt, stream};
use jiff::Timestamp;
use k8s_openapi::api::admissionregistration::v1::MutatingWebhookConfiguration;
use kube::api::{ListParams, Patch, PatchParams};
use kube::core::DeserializeGuard;
use kube::{Api, Client, ResourceExt};
use rampmeter_api::crd::policy::{READY, StartPolicy};
use rampmeter_api::names::INSTALLATION;
use serde_json::{Value, json};

use super::PARALLEL_WRITES;
use crate::cluster::{explain, list_all};

/// A status is not worth keeping an uninstall waiting for.
const TIME_LIMIT: Duration = Duration::from_secs(5);

/// A tool that knows nothing of Helm's hooks runs the Job at install, and it must not lift gates then.
///
/// If the answer can't be had, the Job goes ahead: a gate that is lifted early does less harm than one that is left.
pub async fn is_still_installed(client: &Client) -> bool {
    let found = Api::<MutatingWebhookConfiguration>::all(client.clone()).get_metadata_opt(INSTALLATION).await;
    matches!(found, Ok(Some(webhooks)) if webhooks.metadata.deletion_timestamp.is_none())
}

/// A failure is only a warning, since it would otherwise fail the uninstall.
pub async fn mark_policies(client: &Client) {
    let outcome = tokio::time::timeout(TIME_LIMIT, mark_each(client)).await;
    if let Err(error) = outcome.context("the API server was too slow").flatten() {
        eprintln!("warning: StartPolicies may still read as in force: {error:#}");
    }
}

async fn mark_each(client: &Client) -> Result<()> {
    let api = Api::<DeserializeGuard<StartPolicy>>::all(client.clone());
    let policies = match list_all(&api, ListParams::default()).await {
        Err(kube::Error::Api(status)) if status.code == 404 => return Ok(()),
        listed => listed.map_err(explain)?,
    };
    let patch = Patch::Merge(not_in_force());
    let mark = async |name: String| match api.patch_status(&name, &PatchParams::default(), &patch).await {
        Ok(_) => println!("startpolicy/{name} is no longer in force"),
        Err(error) => eprintln!("warning: startpolicy/{name} may still read as in force: {:#}", explain(error)),
    };
    stream::iter(policies.iter().map(ResourceExt::name_any)).for_each_concurrent(PARALLEL_WRITES, mark).await;
    Ok(())
}

/// The starts that a rate still counts are left for the next controller.
fn not_in_force() -> Value {
    let ready = json!({
        "type": READY,
        "status": "False",
        "reason": "Uninstalled",
        "message": "rampmeter has been uninstalled, so no controller enforces the policy.",
        "lastTransitionTime": format!("{:.0}", Timestamp::now()),
    });
    json!({"status": {"held": null, "starting": null, "conditions": [ready]}})
}
