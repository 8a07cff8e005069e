//! Writes StartLogs: slowly, and never ahead of a ticket. Only reports read them, so what fails is not tried again.

use std::sync::Arc;

use kube::api::PostParams;
use kube::{Api, Client};
use rampmeter_api::crd::start_log::{StartLog, StartLogSpec};
use rampmeter_api::names::INSTALLATION;
use rampmeter_core::jitter::Backoff;
use rampmeter_core::{MINUTE, Millis, SECOND};

use crate::clock;
use crate::lease::Leadership;
use crate::request::{PATIENT, RequestError, within};
use crate::watch::View;

const PERIOD: Millis = 2 * SECOND;
const SPACING: Millis = 200;

/// The stored log is read each time, since keeping every namespace's would cost memory.
async fn write(api: &Api<StartLog>, news: StartLogSpec) -> Result<(), RequestError> {
    let (stored, parameters) = (within(PATIENT, api.get_opt(INSTALLATION)).await?, PostParams::default());
    let mut log = stored.clone().unwrap_or_else(|| StartLog::new(INSTALLATION, StartLogSpec::default()));
    log.spec.add(news);
    match stored {
        Some(stored) if stored.spec == log.spec => Ok(()),
        Some(_) => within(PATIENT, api.replace(INSTALLATION, &parameters, &log)).await.map(drop),
        None => within(PATIENT, api.create(&parameters, &log)).await.map(drop),
    }
}

pub async fn keep(client: Client, view: Arc<View>, leadership: Leadership) {
    let mut backoff = Backoff::new(SECOND, MINUTE);
    loop {
        let due = view.lock().starts.take_due(clock::now());
        let Some((namespace, news)) = due else {
            clock::pause(PERIOD).await;
            continue;
        };
        view.releases_first().await;
        if !leadership.may_write() {
            continue;
        }
        match write(&Api::namespaced(client.clone(), &namespace), news).await {
            Ok(()) => backoff.reset(),
            Err(error) if error.code() == Some(404) || error.is_in_terminating_namespace() => {}
            Err(error) => {
                tracing::warn!(%namespace, %error, "a StartLog was not written");
                clock::back_off(&mut backoff).await;
            }
        }
        clock::pause(SPACING).await;
    }
}
