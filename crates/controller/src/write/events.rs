//! Writes queued Events, slowly and never ahead of a release.

use std::sync::Arc;

use k8s_openapi::api::core::v1::Event;
use kube::api::PostParams;
use kube::{Api, Client};
use rampmeter_core::jitter::Backoff;
use rampmeter_core::{Millis, SECOND};
use tokio::sync::mpsc;

use crate::clock;
use crate::lease::Leadership;
use crate::request::{PATIENT, within};
use crate::watch::View;

const SPACING: Millis = 20;

/// Every replica sees the same things, and only the leader tells of them. But a refusal may be known only to the
/// replica whose webhook was called.
pub async fn write(client: Client, mut events: mpsc::Receiver<Event>, view: Arc<View>, leadership: Leadership) {
    let mut backoff = Backoff::new(SECOND, 30 * SECOND);
    while let Some(event) = events.recv().await {
        if !leadership.may_write() && event.reason.as_deref() != Some("InjectionRefused") {
            continue;
        }
        view.releases_first().await;
        let api = Api::<Event>::namespaced(client.clone(), event.metadata.namespace.as_deref().unwrap_or_default());
        match within(PATIENT, api.create(&PostParams::default(), &event)).await {
            Err(error) if error.is_transient() => {
                tracing::warn!(%error, "an Event was dropped");
                clock::back_off(&mut backoff).await;
            }
            _ => {
                backoff.reset();
                clock::pause(SPACING).await;
            }
        }
    }
}
