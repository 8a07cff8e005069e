//! Writes StartProfiles: rarely, slowly, and never ahead of a ticket.

use std::collections::HashMap;
use std::sync::Arc;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::api::{ApiResource, DynamicObject, GroupVersionKind, Patch, PatchParams};
use kube::{Api, Client, ResourceExt};
use rampmeter_api::crd::profile::StartProfile;
use rampmeter_api::names::INSTALLATION;
use rampmeter_api::pod::workload::Owner;
use rampmeter_core::jitter::Backoff;
use rampmeter_core::{Learned, MINUTE, Millis, News, SECOND};
use tokio::sync::{mpsc, oneshot};

use crate::clock;
use crate::input::Input;
use crate::lease::Leadership;
use crate::metrics::METRICS;
use crate::request::{PATIENT, RequestError, within};
use crate::watch::{Subject, View};

const PERIOD: Millis = 2 * SECOND;
const SPACING: Millis = 200;
/// A workload's replicas come up one after another, and one write should cover them.
const SETTLING: Millis = 5 * SECOND;
/// Between two writes of a profile. One that has changed much may be written sooner.
const REWRITE_AFTER: Millis = 10 * MINUTE;
const REWRITE_MUCH_CHANGED_AFTER: Millis = 30 * SECOND;

async fn owner_uid(
    client: &Client,
    Subject { namespace, owner, owner_uid, .. }: &Subject,
) -> Result<String, RequestError> {
    // A StatefulSet that is made again keeps its subject, and only a fresh read tells its new UID.
    let is_readable = matches!(owner.kind.as_str(), "Deployment" | "StatefulSet" | "CronJob");
    let (group, version) = owner.api_version.split_once('/').unwrap_or(("", &owner.api_version));
    if let Some(uid) = owner_uid.as_ref().filter(|_| !(is_readable && matches!(group, "apps" | "batch"))) {
        return Ok(uid.clone());
    }
    let resource = ApiResource::from_gvk(&GroupVersionKind::gvk(group, version, &owner.kind));
    let api = Api::<DynamicObject>::namespaced_with(client.clone(), namespace, &resource);
    Ok(within(PATIENT, api.get_metadata(&owner.name)).await?.uid().unwrap_or_default())
}

async fn write(client: &Client, view: &View, subject: Subject, learned: &Learned) -> Result<(), RequestError> {
    let (uid, Owner { api_version, kind, name }) = (owner_uid(client, &subject).await?, subject.owner.clone());
    let mut profile = StartProfile::of(&subject.namespace, subject.owner, subject.version, &learned.profile);
    if !learned.profile.needs.is_empty() {
        let neighbours = view.lock().feed.profiles.neighbours(&subject.namespace);
        profile.name_needs(|owner| neighbours.get(&owner).cloned());
    }
    profile.metadata.owner_references =
        Some(vec![OwnerReference { api_version, kind, name, uid, ..Default::default() }]);
    let (api, name) = (Api::<StartProfile>::namespaced(client.clone(), &subject.namespace), profile.name_any());
    within(PATIENT, api.patch_metadata(&name, &PatchParams::apply(INSTALLATION).force(), &Patch::Apply(profile)))
        .await
        .map(drop)
}

pub async fn keep(client: Client, view: Arc<View>, inputs: mpsc::Sender<Input>, leadership: Leadership) {
    let (mut written, mut backoff) = (HashMap::<u64, Millis>::new(), Backoff::new(SECOND, MINUTE));
    loop {
        clock::pause(PERIOD).await;
        written.retain(|_, at| clock::now() < *at + REWRITE_AFTER);
        view.lock().feed.profiles.forget_old_subjects();
        let deletions = view.lock().feed.profiles.deletions;
        let (reply, unstored) = oneshot::channel();
        let _ = inputs.send(Input::AskProfiles(reply)).await;
        let asked = clock::now();
        for (owner, changed, learned) in unstored.await.unwrap_or_default() {
            let Some((subject, is_much_changed)) = view.lock().feed.profiles.compare(&learned) else { continue };
            let pause = if is_much_changed { REWRITE_MUCH_CHANGED_AFTER } else { REWRITE_AFTER };
            if asked < changed + SETTLING || written.get(&owner).is_some_and(|at| asked < at + pause) {
                continue;
            }
            view.releases_first().await;
            // The rest may have changed meanwhile, and is asked for again.
            if !leadership.may_write() || clock::now() > asked + REWRITE_MUCH_CHANGED_AFTER {
                break;
            }
            // Its profile may have been deleted since we asked, and must not come back.
            if view.lock().feed.profiles.deletions != deletions {
                break;
            }
            written.insert(owner, clock::now());
            let outcome = write(&client, &view, subject, &learned).await;
            METRICS.profile_writes.of(if outcome.is_ok() { "written" } else { "failed" }).inc();
            match outcome {
                Ok(()) => backoff.reset(),
                // Its workload or namespace is gone, and a successor of the same name starts afresh.
                Err(error) if error.code() == Some(404) || error.is_in_terminating_namespace() => {
                    let _ = inputs.send(News::Profile(owner, None).into()).await;
                }
                Err(error) => {
                    tracing::warn!(%error, "a StartProfile was not written");
                    clock::back_off(&mut backoff).await;
                }
            }
            clock::pause(SPACING).await;
        }
    }
}
