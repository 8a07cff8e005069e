//! Evicts the pods that the core says are caught in a stampede, where a policy asks for that.

use std::collections::HashMap;
use std::sync::Arc;

use jiff::Timestamp;
use kube::Client;
use rampmeter_api::eviction::rescue::{Refusal, words};
use rampmeter_core::rescue::{Automatic, Case, Consent, Obstacle, Seconds, Step};
use rampmeter_core::{Millis, PodId, SECOND};
use tokio::sync::{mpsc, oneshot};

use super::evict::evict;
use crate::announcer::{About, Announcer};
use crate::clock;
use crate::input::Input;
use crate::lease::Leadership;
use crate::metrics::METRICS;
use crate::watch::View;

const PERIOD: Millis = SECOND;
/// How long the API server keeps an Event by default.
const TELL_AGAIN_AFTER: Seconds = 3600;

struct Rescuer {
    client: Client,
    view: Arc<View>,
    announcer: Announcer,
    automatic: Automatic,
    /// When each pod that is left alone was last told so.
    told: HashMap<PodId, Seconds>,
}

fn now() -> Seconds {
    Timestamp::now().as_second()
}

pub async fn keep(
    client: Client,
    view: Arc<View>,
    inputs: mpsc::Sender<Input>,
    leadership: Leadership,
    announcer: Announcer,
) {
    let mut rescuer =
        Rescuer { client, view: view.clone(), announcer, automatic: Automatic::default(), told: HashMap::new() };
    loop {
        clock::pause(PERIOD).await;
        view.lock().recent.forget_old(now());
        rescuer.told.retain(|_, time| now() - *time < TELL_AGAIN_AFTER);
        if !leadership.may_write() || !view.lock().feed.policies.usable().any(|policy| policy.rescue) {
            continue;
        }
        view.releases_first().await;
        let names = view.lock().recent.nodes_in_trouble(now());
        for name in names {
            let seen = {
                let cluster = view.lock();
                cluster.feed.recall(&cluster.recent, &name)
            };
            let (reply, node) = oneshot::channel();
            let _ = inputs.send(Input::AskCosts(name, seen, reply)).await;
            let Ok(Some(node)) = node.await else { continue };
            for case in node.cases(now()) {
                if leadership.may_write() {
                    rescuer.treat(&case).await;
                }
            }
        }
    }
}

impl Rescuer {
    async fn treat(&mut self, case: &Case<'_>) {
        let (pod, consent) = (case.pod, Consent::default());
        if !self.view.lock().feed.terms(&pod.id.namespace, &pod.labels).asks_for_rescue() {
            return;
        }
        let is_pacing = self.view.lock().is_pacing(&pod.id.namespace);
        match is_pacing.then(|| self.automatic.step(now(), case)).flatten() {
            Some(Step::Evict) => self.evict(case).await,
            Some(Step::GiveUp) => {
                METRICS.rescues.of("gaveUp").inc();
                let message = format!(
                    "New pods have not helped its workload, so rescue leaves that alone for an hour: {}.",
                    words::finding(case)
                );
                self.announcer.warn(About::Pod(pod.id.clone()), "RescueGaveUp", message);
            }
            None if !case.needs_replacing(consent) => {}
            None => match case.obstacle(consent).or((!is_pacing).then_some(Obstacle::Exempt)) {
                None | Some(Obstacle::Ready) => {}
                Some(obstacle) => {
                    let (cause, remedy) = words::obstacle(obstacle);
                    self.tell_once(&pod.id, cause, &remedy);
                }
            },
        }
    }

    async fn evict(&mut self, case: &Case<'_>) {
        let id = &case.pod.id;
        let refusal = match evict(&self.client, id, &case.pod.revision).await {
            Ok(()) => {
                self.automatic.evicted(now(), case.pod);
                METRICS.rescues.of("evicted").inc();
                let message = format!("Evicted so that it comes back paced, because {}.", words::finding(case));
                tracing::info!(namespace = %id.namespace, pod = %id.name, "{message}");
                return self.announcer.tell(About::Pod(id.clone()), "Rescued", message);
            }
            Err(refusal) => refusal,
        };
        if refusal == Refusal::Changed {
            return self.automatic.missed(id);
        }
        METRICS.rescues.of("refused").inc();
        let (cause, remedy) = words::refusal(&refusal);
        self.tell_once(id, &cause, &remedy);
    }

    fn tell_once(&mut self, pod: &PodId, cause: &str, remedy: &str) {
        if !self.told.contains_key(pod) {
            self.told.insert(pod.clone(), now());
            self.announcer.warn(
                About::Pod(pod.clone()),
                "NotRescued",
                format!("Left alone, because {cause}. {remedy}"),
            );
        }
    }
}
