//! Keeps the InjectionPermit up to date, from which the API server adds waiters while no replica runs.

use std::sync::Arc;

use futures::StreamExt;
use kube::api::PostParams;
use kube::{Api, Client};
use rampmeter_api::crd::permit::{Evidence, InjectionPermit, InjectionPermitSpec, NamespaceEvidence, renew};
use rampmeter_api::names::INSTALLATION;
use rampmeter_core::jitter::Backoff;
use rampmeter_core::{MINUTE, Millis, SECOND, Terms};

use crate::clock;
use crate::lease::{Leadership, WRITE_TIMEOUT};
use crate::request::{RequestError, within};
use crate::watch::{self, View};

/// Short, since the controller may be gone a moment after a guard has tripped.
const PERIOD: Millis = SECOND / 2;

fn wanted(view: &View, last: Option<&InjectionPermitSpec>) -> Option<InjectionPermitSpec> {
    let cluster = view.lock();
    let could_matter = |name: &str| {
        cluster.guards.sighting(name).is_some() || last.is_some_and(|last| last.namespaces.contains_key(name))
    };
    let namespaces = cluster.feed.namespaces.iter().filter(|((_, name), _)| could_matter(name));
    let namespaces = namespaces.map(|((_, name), facts)| NamespaceEvidence {
        name,
        uid: &facts.uid,
        sighting: cluster.guards.sighting(name),
        is_guarded: cluster.guards.stops_in(name),
        terms: Terms::of_any_pod(cluster.feed.policies.usable(), &facts.labels),
        minimums: cluster.minimums.in_namespace(name).collect(),
        keep_own_probes: cluster.feed.profiles.relying_on_kill(name).collect(),
    });
    let evidence = Evidence {
        now: jiff::Timestamp::now(),
        image: &view.options.image,
        max_wait: view.options.max_wait,
        is_paused: cluster.paused == Some(true),
        is_guarded: cluster.guards.stops_across_namespaces(),
        foreign_nodes: &cluster.foreign_nodes,
        namespaces: namespaces.collect(),
    };
    renew(last, &evidence)
}

async fn write(
    api: &Api<InjectionPermit>,
    stored: Option<&InjectionPermit>,
    spec: InjectionPermitSpec,
) -> Result<InjectionPermit, RequestError> {
    let parameters = PostParams::default();
    match stored {
        Some(stored) => {
            let permit = InjectionPermit { metadata: stored.metadata.clone(), spec };
            within(WRITE_TIMEOUT, api.replace(INSTALLATION, &parameters, &permit)).await
        }
        None => within(WRITE_TIMEOUT, api.create(&parameters, &InjectionPermit::new(INSTALLATION, spec))).await,
    }
}

pub async fn keep(client: Client, view: Arc<View>, leadership: Leadership) {
    let (api, mut backoff) = (Api::<InjectionPermit>::all(client), Backoff::new(SECOND, MINUTE));
    let mut changes = watch::named(api.clone(), INSTALLATION);
    let mut stored = changes.next().await.flatten();
    loop {
        tokio::select! {
            Some(change) = changes.next() => stored = change,
            () = clock::pause(PERIOD) => {
                let last = stored.as_ref().map(|stored| &stored.spec);
                let spec = leadership.may_write().then(|| wanted(&view, last)).flatten();
                let Some(spec) = spec.filter(|spec| Some(spec) != last) else { continue };
                match write(&api, stored.as_ref(), spec).await {
                    Ok(written) => {
                        stored = Some(written);
                        backoff.reset();
                    }
                    Err(error) => {
                        tracing::warn!(%error, "the InjectionPermit was not written");
                        clock::back_off(&mut backoff).await;
                    }
                }
            }
        }
    }
}
