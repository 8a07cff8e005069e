//! The trimmed view of the cluster, from which the webhook answers with no API call of its own.

use std::collections::BTreeSet;
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use k8s_openapi::api::core::v1::Pod;
use rampmeter_api::admission::inject::Minimums;
use rampmeter_api::cluster::node::ForeignNode;
use rampmeter_core::HoldAt;
use rampmeter_core::rescue::Recent;
use tokio::sync::watch as signal;

use super::boosts::Boosts;
use super::by_hand::ByHand;
use super::feed::Feed;
use super::first_ready::FirstReady;
use super::guards::Guards;
use super::mirror::Mirror;
use super::missed::Missed;
use super::movables::Movables;
use super::starts::UnwrittenStarts;
use crate::announcer::Announcer;
use crate::options::Options;

const LONGEST_YIELD: Duration = Duration::from_secs(2);

pub struct Cluster {
    pub feed: Feed,
    pub first_ready: FirstReady,
    /// The nodes that a replica could be scheduled on now.
    pub(super) open_nodes: BTreeSet<String>,
    pub foreign_nodes: Arc<[ForeignNode]>,
    pub minimums: Mirror<Minimums>,
    /// Whether each Job is exempt.
    pub jobs: Mirror<bool>,
    pub(super) awaitable_jobs: Mirror<Option<rampmeter_core::Job>>,
    pub(super) by_hand: ByHand,
    /// `None` until it is known.
    pub paused: Option<bool>,
    pub guards: Guards,
    pub boosts: Boosts,
    pub missed: Missed,
    /// It is kept only with the right to evict.
    pub recent: Recent,
    /// It is kept only with the right to move pods.
    pub movables: Movables,
    /// By the leader's last try.
    pub is_webhook_unreachable: bool,
    pub starts: UnwrittenStarts,
    pub(super) pods_listed: bool,
}

fn job_of(pod: &Pod) -> Option<&str> {
    let owner = rampmeter_api::pod::owner(pod).filter(|owner| owner.kind == "Job" && owner.api_version == "batch/v1");
    owner.map(|job| job.name.as_str())
}

impl Cluster {
    /// The same for every replica: a budget that selected only one of them would never let it go.
    pub fn replicas_can_move(&self) -> bool {
        !self.open_nodes.is_empty() && self.feed.nodes.in_namespace("").nth(1).is_some()
    }

    /// Call it last: the guards expect a pod that they admit to appear.
    pub fn guards_admit(&mut self, namespace: &str, pod: &Pod, hold_at: HoldAt, is_dry_run: bool) -> bool {
        self.guards.may_hold(&self.feed, namespace, pod, hold_at) && self.guards.may_change(namespace, pod, is_dry_run)
    }

    /// Whether a new pod there would be paced, unless it is itself exempt.
    pub fn is_pacing(&self, namespace: &str) -> bool {
        let is_stopped = self.guards.stops_in(namespace) || self.guards.stops_across_namespaces();
        self.feed.is_enabled(namespace) && self.paused == Some(false) && !is_stopped && !self.is_webhook_unreachable
    }

    /// A Job that we can't see is taken to be exempt.
    pub fn is_in_exempt_job(&self, namespace: &str, pod: &Pod) -> bool {
        job_of(pod).is_some_and(|job| self.jobs.get(namespace, job) != Some(&false))
    }

    pub fn has_seen_job_of(&self, namespace: &str, pod: &Pod) -> bool {
        job_of(pod).is_none_or(|job| self.jobs.get(namespace, job).is_some())
    }

    /// Everything that pods are judged by.
    pub(super) fn knows_surroundings(&self) -> bool {
        let Feed { namespaces, nodes, policies, profiles, .. } = &self.feed;
        [namespaces.is_synced(), nodes.is_synced(), policies.is_synced(), profiles.is_synced()] == [true; 4]
            && self.minimums.is_synced()
            && self.jobs.is_synced()
            && self.paused.is_some()
    }
}

pub struct View {
    pub options: Options,
    cluster: Mutex<Cluster>,
    changed: signal::Sender<()>,
    /// Whether any is still to be sent.
    pub releases_waiting: signal::Sender<bool>,
    /// How much longer a first hold must be, in milliseconds, since so many pods are waiting for a write.
    pub write_backlog: AtomicU64,
}

impl View {
    pub fn new(options: Options, announcer: Announcer) -> Self {
        let feed = Feed::new(options.image.architectures.clone());
        let cluster = Cluster {
            feed,
            first_ready: FirstReady::default(),
            open_nodes: BTreeSet::new(),
            foreign_nodes: Arc::new([]),
            minimums: Mirror::default(),
            jobs: Mirror::default(),
            awaitable_jobs: Mirror::default(),
            by_hand: ByHand::default(),
            paused: None,
            guards: Guards::new(options.image.clone(), announcer),
            boosts: Boosts::default(),
            missed: Missed::default(),
            recent: Recent::default(),
            movables: Movables::default(),
            is_webhook_unreachable: false,
            starts: UnwrittenStarts::default(),
            pods_listed: false,
        };
        Self {
            options,
            cluster: Mutex::new(cluster),
            changed: signal::Sender::new(()),
            releases_waiting: signal::Sender::new(false),
            write_backlog: AtomicU64::new(0),
        }
    }

    pub fn lock(&self) -> MutexGuard<'_, Cluster> {
        self.cluster.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn change<T>(&self, change: impl FnOnce(&mut Cluster) -> T) -> T {
        let result = change(&mut self.lock());
        self.changed.send_replace(());
        result
    }

    pub async fn until(&self, condition: impl Fn(&Cluster) -> bool) {
        let mut changed = self.changed.subscribe();
        while !condition(&self.lock()) {
            let _ = changed.changed().await;
        }
    }

    /// Every write except a ticket waits for this, so that releases go first. The wait is limited, so that statuses are
    /// still written during a long wake.
    pub async fn releases_first(&self) {
        let mut waiting = self.releases_waiting.subscribe();
        let _ = tokio::time::timeout(LONGEST_YIELD, waiting.wait_for(|&any| !any)).await;
    }

    pub async fn synced(&self) {
        self.until(|cluster| cluster.pods_listed).await;
    }
}
