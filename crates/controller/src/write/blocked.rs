//! Deletes the pods that their waiter blocks, so that their owners replace them with pods that have none.

use std::collections::BTreeMap;
use std::sync::Arc;

use k8s_openapi::api::core::v1::{ObjectReference, Pod};
use kube::api::{DeleteParams, ListParams, Patch, PatchParams, Preconditions};
use kube::{Api, Client, ResourceExt};
use rampmeter_api::crd::permit::{InjectionPermit, InjectionPermitSpec};
use rampmeter_api::names::INSTALLATION;
use rampmeter_core::{MINUTE, Millis, PodId, SECOND};
use serde_json::json;

use crate::announcer::{About, Announcer};
use crate::clock;
use crate::lease::{Leadership, WRITE_TIMEOUT};
use crate::request::{RequestError, within};
use crate::watch::{Failure, View};

const PERIOD: Millis = SECOND / 2;
const PODS_IN_A_ROUND: usize = 10;
/// The watch shows a deletion well before this.
const RETRY: Millis = 5 * SECOND;
const RETRY_REFUSED: Millis = 5 * MINUTE;
/// A Job counts a deleted pod against its `backoffLimit` if the pod has this finalizer. Its own controller takes it off
/// before it deletes a pod, for the same reason.
const JOB_TRACKING: &str = "batch.kubernetes.io/job-tracking";

/// Every replica runs this, since it also moves the guards on.
pub async fn replace(client: Client, view: Arc<View>, leadership: Leadership, announcer: Announcer) {
    let mut not_before = BTreeMap::<PodId, Millis>::new();
    loop {
        clock::pause(PERIOD).await;
        view.lock().guards.advance();
        not_before.retain(|_, time| clock::now() < *time);
        if !leadership.may_write() {
            continue;
        }
        view.lock().guards.tell_of_blocked_pods();
        if view.lock().guards.to_replace().all(|(id, _)| not_before.contains_key(id)) {
            continue;
        }
        let Ok(permit) = permit(&client).await else { continue };
        let is_due = |id: &PodId| {
            !not_before.contains_key(id) && permit.as_ref().is_none_or(|permit| withholds(permit, &id.namespace))
        };
        let due: Vec<_> = {
            let cluster = view.lock();
            let due = cluster.guards.to_replace().filter(|(id, _)| is_due(id)).take(PODS_IN_A_ROUND);
            due.map(|(id, failure)| (id.clone(), failure.clone())).collect()
        };
        for (id, failure) in due.into_iter().take_while(|_| leadership.may_write()) {
            let (mut pause, owner) = (RETRY, owner_of(&id, &failure));
            match delete(&Api::namespaced(client.clone(), &id.namespace), &id, failure).await {
                Ok(()) => {
                    let message = format!("Deleted pod {}, whose waiter can't be pulled or run.", id.name);
                    announcer.warn(owner, "Replaced", message);
                }
                Err(error) if error.is_transient() || matches!(error.code(), Some(404 | 409)) => {
                    tracing::info!(%error, namespace = &*id.namespace, pod = &*id.name, "a blocked pod was not deleted");
                }
                Err(error) => {
                    pause = RETRY_REFUSED;
                    let message = format!("It stays blocked until you delete it, since rampmeter may not: {error}");
                    announcer.warn(About::Pod(id.clone()), "WaiterFailed", message);
                }
            }
            not_before.insert(id, clock::now() + pause);
        }
    }
}

/// An Event about a pod that is gone is hard to find.
fn owner_of(id: &PodId, failure: &Failure) -> About {
    let Some(owner) = failure.owner.clone() else { return About::Pod(id.clone()) };
    About::Object(Box::new(ObjectReference {
        api_version: Some(owner.api_version),
        kind: Some(owner.kind),
        namespace: Some(id.namespace.to_string()),
        name: Some(owner.name),
        uid: Some(owner.uid),
        ..Default::default()
    }))
}

/// As it is stored, since that is what the API server injects from if no replica answers.
async fn permit(client: &Client) -> Result<Option<InjectionPermitSpec>, RequestError> {
    let ours = ListParams::default().fields(&format!("metadata.name={INSTALLATION}"));
    match within(WRITE_TIMEOUT, Api::<InjectionPermit>::all(client.clone()).list(&ours)).await {
        Err(error) if error.code() == Some(404) => Ok(None),
        listed => Ok(listed?.items.pop().map(|permit| permit.spec)),
    }
}

fn withholds(permit: &InjectionPermitSpec, namespace: &str) -> bool {
    permit.paused
        || permit.doubted_since.is_some()
        || permit.namespaces.get(namespace).is_none_or(|own| own.withheld.is_some())
}

async fn delete(pods: &Api<Pod>, id: &PodId, failure: Failure) -> Result<(), RequestError> {
    let Failure { resource_version, mut finalizers, .. } = failure;
    let delete = async |resource_version, dry_run| {
        let preconditions = Some(Preconditions { uid: Some(id.uid.to_string()), resource_version });
        let parameters = DeleteParams { preconditions, dry_run, ..Default::default() };
        within(WRITE_TIMEOUT, pods.delete(&id.name, &parameters)).await.map(drop)
    };
    if !finalizers.iter().any(|name| name == JOB_TRACKING) {
        return delete(resource_version, false).await;
    }
    // A Job would not notice the success of a pod that stayed without its finalizer, and would run it again.
    delete(resource_version.clone(), true).await?;
    finalizers.retain(|name| name != JOB_TRACKING);
    let patch = json!({"metadata": {"uid": &*id.uid, "resourceVersion": resource_version, "finalizers": finalizers}});
    let untracked = within(WRITE_TIMEOUT, pods.patch(&id.name, &PatchParams::default(), &Patch::Merge(patch))).await?;
    match delete(untracked.resource_version(), false).await {
        // So it has to go even if it has just changed. The admission policy still protects an app that has begun.
        Err(error) if error.is_transient() || error.code() == Some(409) => delete(None, false).await,
        outcome => outcome,
    }
}
