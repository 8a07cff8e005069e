//! The webhook's answers. None of them ever refuses a pod: whatever goes wrong, it is admitted as it is.

use std::collections::VecDeque;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use axum::extract::{DefaultBodyLimit, State};
use axum::routing::post;
use axum::{Json, Router};
use json_patch::Patch;
use k8s_openapi::api::core::v1::Pod;
use kube::core::DynamicObject;
use kube::core::admission::{AdmissionRequest, AdmissionResponse, AdmissionReview};
use rampmeter_api::admission::inject::{Exemption, Surroundings, edit, hold_at, inject, patched};
use rampmeter_api::admission::{boost, by_policy, cheap, shield, steer};
use rampmeter_api::facts;
use rampmeter_api::names::PROBE;
use rampmeter_api::pod::{self, probes};
use rampmeter_core::{Millis, SECOND, Terms};
use serde_json::{Value, json};
use tokio::sync::{mpsc, oneshot};

use crate::clock;
use crate::input::{Input, Newcomer};
use crate::metrics::METRICS;
use crate::watch::View;

/// A pod can be here before its Job is, or before the labels of its namespace.
const WATCH_LAG: Duration = Duration::from_millis(250);
/// Pods injected within this time are likely to be ahead of the next one.
const BACKLOG_WINDOW: Millis = 20 * SECOND;
/// If the pacing task takes longer than this to answer, the pod is admitted without steering.
const LONGEST_STEERING: Duration = Duration::from_millis(100);
/// The API server accepts objects of up to 3 MiB.
const LARGEST_BODY: usize = 4 << 20;

type Review = Json<AdmissionReview<DynamicObject>>;

#[derive(Debug, thiserror::Error)]
enum NoWaiter {
    #[error("the controller never waits for itself")]
    OwnNamespace,
    #[error("its Job has a deadline or a failure policy")]
    ExemptJob,
    #[error(transparent)]
    Exempt(#[from] Exemption),
    #[error("pacing is paused")]
    Paused,
    #[error("a waiter or gate could keep it from starting")]
    Guarded,
    #[error("it can't be read: {0}")]
    Unreadable(#[from] serde_json::Error),
}

impl NoWaiter {
    fn outcome(&self) -> &'static str {
        match self {
            Self::OwnNamespace | Self::ExemptJob | Self::Exempt(_) => "exempt",
            Self::Paused => "paused",
            Self::Guarded => "guarded",
            Self::Unreadable(_) => "unreadable",
        }
    }
}

struct Injector {
    view: Arc<View>,
    inputs: mpsc::Sender<Input>,
    recent: Mutex<VecDeque<Millis>>,
}

pub fn routes(view: Arc<View>, inputs: mpsc::Sender<Input>) -> Router {
    Router::new()
        .route("/inject", post(pod_created))
        .route("/probe", post(probed))
        .layer(DefaultBodyLimit::max(LARGEST_BODY))
        .with_state(Arc::new(Injector { view, inputs, recent: Mutex::default() }))
}

impl Injector {
    fn join_backlog(&self) -> usize {
        let (now, mut recent) = (clock::now(), self.recent.lock().unwrap_or_else(PoisonError::into_inner));
        let old = recent.partition_point(|&time| time + BACKLOG_WINDOW < now);
        recent.drain(..old);
        recent.push_back(now);
        recent.len() - 1
    }

    /// `is_new` is false for a pod that was admitted before, and so has passed the guards, and been counted and steered.
    async fn patch(&self, namespace: &str, pod: &Pod, is_new: bool, is_dry_run: bool) -> Result<Patch, NoWaiter> {
        let options = &self.view.options;
        if namespace == options.namespace {
            return Err(NoWaiter::OwnNamespace);
        }
        let seen =
            self.view.until(|cluster| cluster.feed.is_enabled(namespace) && cluster.has_seen_job_of(namespace, pod));
        let _ = tokio::time::timeout(WATCH_LAG, seen).await;
        if self.view.lock().is_in_exempt_job(namespace, pod) {
            return Err(NoWaiter::ExemptJob);
        }
        let (minimums, foreign_nodes) = match self.view.lock() {
            cluster if cluster.paused == Some(true) => return Err(NoWaiter::Paused),
            cluster => {
                (cluster.minimums.in_namespace(namespace).cloned().collect::<Vec<_>>(), cluster.foreign_nodes.clone())
            }
        };
        let terms = self.view.lock().feed.terms(namespace, kube::ResourceExt::labels(pod));
        let habits = self.view.lock().feed.profiles.habits(namespace, pod).unwrap_or_default();
        let around = Surroundings {
            namespace,
            image: &options.image,
            minimums: &minimums,
            foreign_nodes: &foreign_nodes,
            first_ticket: terms
                .first_ticket(self.join_backlog(), options.max_wait)
                .lengthened_by(self.view.write_backlog.load(Ordering::Relaxed)),
            min_patience: terms.min_patience(),
            hold_at: hold_at(pod, terms.hold_at()),
            can_hold: terms.can_hold(),
            longer_probes: options.longer_probes,
            habits,
        };
        let mut patch = inject(pod, &around)?;
        if is_new && !self.view.lock().guards_admit(namespace, pod, around.hold_at, is_dry_run) {
            return Err(NoWaiter::Guarded);
        }
        if terms.boost().is_some() || terms.asks_for_shield() {
            let is_counted = !is_dry_run && is_new;
            let more = patched(pod, &patch).map(|pod| self.boost_and_shield(namespace, pod, &terms, is_counted));
            patch.0.extend(more.unwrap_or_default().0);
        }
        if terms.steers() && is_new {
            patch.0.extend(self.steering(namespace, pod, is_dry_run).await.unwrap_or_default().0);
        }
        Ok(patch)
    }

    /// `pod` has its waiter by now, whose resources follow the limits as they were written.
    fn boost_and_shield(&self, namespace: &str, mut pod: Pod, terms: &Terms, is_counted: bool) -> Patch {
        let patch = edit(&mut pod, |pod| {
            if terms.asks_for_shield() {
                shield::raise(pod, terms);
            }
            let cluster = self.view.lock();
            boost::lend(
                pod,
                terms,
                &cluster.boosts.surroundings(&cluster.feed, self.view.options.boost, namespace, pod),
            );
        });
        let result =
            if boost::loans(&pod).is_empty() { boost::withheld(&pod).map(|_| "withheld") } else { Some("lent") };
        if let Some(result) = result.filter(|_| is_counted) {
            METRICS.boosts.of(result).inc();
        }
        patch
    }

    async fn steering(&self, namespace: &str, pod: &Pod, is_dry_run: bool) -> Option<Patch> {
        let spec = pod.spec.as_ref().filter(|spec| steer::may_steer(spec))?;
        let mut placed = pod.clone();
        placed.metadata.namespace = Some(namespace.into());
        let pod = facts::of_pod(&placed, jiff::Timestamp::now())?;
        let nodes = steer::candidates(spec, self.view.lock().feed.nodes.in_namespace("").map(|node| &node.landing))?;
        let (reply, avoid) = oneshot::channel();
        self.inputs.try_send(Input::Steer(Box::new(Newcomer { pod, nodes, is_dry_run }), reply)).ok()?;
        let avoid = tokio::time::timeout(LONGEST_STEERING, avoid).await.ok()?.ok()?;
        let cluster = self.view.lock();
        let hostname =
            |name: &Arc<str>| cluster.feed.nodes.get("", name).map_or(&**name, |node| node.landing.hostname()).into();
        Some(steer::away_from(
            spec,
            &avoid.iter().map(|nodes| nodes.iter().map(hostname).collect()).collect::<Vec<_>>(),
        ))
    }
}

/// Reads the request without its objects, so that a pod which we can't read is still answered.
fn open(mut review: Value) -> Option<(AdmissionRequest<DynamicObject>, Value)> {
    let request = review.get_mut("request")?.as_object_mut()?;
    request.remove("oldObject");
    let object = request.remove("object").unwrap_or_default();
    let review: AdmissionReview<DynamicObject> = serde_json::from_value(review).ok()?;
    Some((review.try_into().ok()?, object))
}

fn allow(request: &AdmissionRequest<DynamicObject>, patch: Option<Patch>) -> Review {
    let plain = AdmissionResponse::from(request);
    let patched = patch.filter(|patch| !patch.0.is_empty()).and_then(|patch| plain.clone().with_patch(patch).ok());
    Json(patched.unwrap_or(plain).into_review())
}

/// An error status, unlike a denial, is covered by the webhook's failure policy.
const UNREADABLE: (axum::http::StatusCode, &str) = (axum::http::StatusCode::BAD_REQUEST, "not an AdmissionReview");
type Answer = Result<Review, (axum::http::StatusCode, &'static str)>;

async fn pod_created(State(injector): State<Arc<Injector>>, Json(review): Json<Value>) -> Answer {
    let began = Instant::now();
    let (request, object) = open(review).ok_or(UNREADABLE)?;
    let namespace = request.namespace.as_deref().unwrap_or_default();
    let name = ["name", "generateName"].iter().find_map(|field| object["metadata"][field].as_str()).map(String::from);
    let mut whole_patch = Patch::default();
    // A webhook that is called again has counted the pod already.
    let (is_repeat, patch) = match serde_json::from_value::<Pod>(object) {
        Ok(mut pod) => {
            whole_patch = by_policy::undo(&mut pod);
            let is_repeat = pod::waiter(&pod).is_some() || pod::is_gated(&pod) || pod::is_marked_cheap(&pod);
            let undo_all = |pod: &mut Pod| {
                [boost::undo, shield::undo, probes::undo, cheap::undo].iter().for_each(|undo| undo(pod))
            };
            whole_patch.0.extend(edit(&mut pod, undo_all).0);
            (is_repeat, injector.patch(namespace, &pod, !is_repeat, request.dry_run).await)
        }
        Err(error) => (false, Err(error.into())),
    };
    if let Err(reason) = &patch {
        tracing::info!(namespace, pod = name, "no waiter: {reason}");
    }
    if !is_repeat && !request.dry_run {
        METRICS.admissions.of(patch.as_ref().map_or_else(NoWaiter::outcome, |_| "injected")).inc();
    }
    METRICS.admission_duration.observe(began.elapsed().as_secs_f64());
    whole_patch.0.extend(patch.unwrap_or_default().0);
    Ok(allow(&request, Some(whole_patch)))
}

async fn probed(Json(review): Json<Value>) -> Answer {
    let (request, _) = open(review).ok_or(UNREADABLE)?;
    let mark = json!([{"op": "add", "path": "/metadata/annotations", "value": {PROBE: "reached"}}]);
    Ok(allow(&request, serde_json::from_value(mark).ok().filter(|_| request.dry_run)))
}
