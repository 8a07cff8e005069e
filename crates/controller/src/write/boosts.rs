//! Gives boosted pods their own CPU limits back, and takes their shields off.

use std::sync::Arc;

use futures::{StreamExt, stream};
use k8s_openapi::api::core::v1::Pod;
use kube::api::{Patch, PatchParams};
use kube::{Api, Client};
use rampmeter_api::admission::{boost, shield};
use rampmeter_core::{MINUTE, Millis, PodId, SECOND};

use crate::announcer::{About, Announcer};
use crate::clock;
use crate::lease::{Leadership, WRITE_TIMEOUT};
use crate::metrics::METRICS;
use crate::request::{PATIENT, RequestError, within};
use crate::watch::{Owed, View};

const PERIOD: Millis = SECOND;
const PARALLEL_WRITES: usize = 4;
const AFTER_WRITE: Millis = 5 * SECOND;
const AFTER_REFUSAL: Millis = 5 * MINUTE;

/// Every replica's webhook has to know, and an upgrade of the cluster can change the answer.
pub async fn discover_resize(client: Client, view: Arc<View>) {
    loop {
        let found = within(PATIENT, client.list_core_api_resources("v1")).await;
        if let Ok(list) = &found {
            view.lock().boosts.can_resize = Some(list.resources.iter().any(|own| own.name == "pods/resize"));
        }
        clock::pause(if found.is_ok() { 10 * MINUTE } else { AFTER_WRITE }).await;
    }
}

async fn write(client: &Client, pod: &PodId, owed: &Owed) -> Result<(), RequestError> {
    let (api, parameters) = (Api::<Pod>::namespaced(client.clone(), &pod.namespace), PatchParams::default());
    if !owed.loans.is_empty() {
        let patch = Patch::Strategic(boost::return_patch(pod, &owed.loans));
        within(WRITE_TIMEOUT, api.patch_subresource("resize", &pod.name, &parameters, &patch)).await?;
        METRICS.boosts.of("returned").inc();
    }
    if owed.is_shielded {
        within(WRITE_TIMEOUT, api.patch_metadata(&pod.name, &parameters, &Patch::Merge(shield::removal_patch(pod))))
            .await?;
    }
    Ok(())
}

/// It runs with or without the right to resize, so that a boost which it can't take back is at least told of.
pub async fn take_back(client: Client, view: Arc<View>, leadership: Leadership, announcer: Announcer) {
    let settle = async |(pod, owed): (PodId, Owed)| {
        let pause = match write(&client, &pod, &owed).await {
            Err(error) if !error.is_transient() && !matches!(error.code(), Some(404 | 409)) => {
                METRICS.boosts.of("refused").inc();
                let message = format!("Ending its boost or shield was refused, and is tried again: {error}");
                announcer.warn(About::Pod(pod.clone()), "BoostNotReturned", message);
                AFTER_REFUSAL
            }
            _ => AFTER_WRITE,
        };
        view.lock().boosts.leave_until(&pod, clock::now() + pause);
    };
    loop {
        view.until(|cluster| cluster.boosts.has_borrowers()).await;
        clock::pause(PERIOD).await;
        view.releases_first().await;
        let due = {
            let cluster = view.lock();
            cluster.boosts.due(cluster.paused == Some(true))
        };
        let due = due.into_iter().take_while(|_| leadership.may_write());
        stream::iter(due).for_each_concurrent(PARALLEL_WRITES, &settle).await;
    }
}
