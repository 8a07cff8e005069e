//! Evicts the held pods that the core says an idle node would have Ready much sooner, where a policy asks for that.

use std::sync::Arc;

use kube::Client;
use rampmeter_api::eviction::rescue::{Refusal, words};
use rampmeter_core::rebalance::{Move, Rebalancer};
use rampmeter_core::{Millis, SECOND, duration};
use tokio::sync::{mpsc, oneshot};

use super::evict::evict;
use crate::announcer::{About, Announcer};
use crate::clock;
use crate::input::Input;
use crate::lease::Leadership;
use crate::metrics::METRICS;
use crate::watch::View;

const PERIOD: Millis = SECOND;

async fn evict_if_held(client: &Client, view: &View, Move { pod, .. }: &Move) -> Result<(), Refusal> {
    // A release changes the pod, so one that has been written since makes the eviction fail.
    let revision = view.lock().movables.revision(&pod.id).map(String::from).ok_or(Refusal::Changed)?;
    evict(client, &pod.id, &revision).await
}

pub async fn keep(
    client: Client,
    view: Arc<View>,
    inputs: mpsc::Sender<Input>,
    leadership: Leadership,
    announcer: Announcer,
) {
    let mut rebalancer = Rebalancer::default();
    loop {
        clock::pause(PERIOD).await;
        if !leadership.may_write() || !view.lock().feed.policies.usable().any(|policy| policy.rebalance) {
            continue;
        }
        view.releases_first().await;
        let (reply, backlogs) = oneshot::channel();
        let _ = inputs.send(Input::AskBacklogs(reply)).await;
        let backlogs = backlogs.await.unwrap_or_default();
        let moves = {
            let cluster = view.lock();
            let accepts = cluster.movables.accepts(&cluster.feed);
            // A replacement that is not paced is not steered either.
            let mut is_pacing = std::collections::HashMap::new();
            for namespace in backlogs.iter().flat_map(|node| &node.held).map(|pod| &pod.id.namespace) {
                is_pacing.entry(namespace.clone()).or_insert_with(|| cluster.is_pacing(namespace));
            }
            rebalancer.choose(clock::now(), &backlogs, |pod, node| {
                pod.is_asked_for && is_pacing[&pod.id.namespace] && accepts(pod, node)
            })
        };
        for chosen in moves.into_iter().take_while(|_| leadership.may_write()) {
            let (about, began) = (About::Pod(chosen.pod.id.clone()), clock::now());
            match evict_if_held(&client, &view, &chosen).await {
                Ok(()) => {
                    METRICS.moves.of("evicted").inc();
                    let (Move { from, to, .. }, gain) = (&chosen, duration::text(chosen.gain));
                    let message = format!(
                        "Evicted from {from} before it began, since {to} is idle and could have it Ready up to {gain} sooner."
                    );
                    announcer.tell(about, "Moved", message);
                    rebalancer.moved(began, chosen);
                }
                Err(Refusal::Changed) => {}
                Err(refusal) => {
                    METRICS.moves.of("refused").inc();
                    announcer.warn(
                        about,
                        "NotMoved",
                        format!("Left where it is, because {}.", words::refusal(&refusal).0),
                    );
                    rebalancer.refused(began, &chosen.pod);
                }
            }
        }
    }
}
