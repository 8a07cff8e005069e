//! Runs the controller's core inside the command line, on objects that the user may read. It changes nothing, and needs
//! no running controller.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use futures::stream::{self, BoxStream, StreamExt};
use k8s_openapi::api::core::v1::{self, Pod};
use kube::api::ListParams;
use kube::runtime::watcher::{Config, Event};
use kube::{Api, Client};
use rampmeter_api::admission::waiter_health;
use rampmeter_api::names::RESTARTED_AFTER_CROWDING;
use rampmeter_api::pod;
use rampmeter_controller::watch::{self, Change, Feed, Movables, Watchable};
use rampmeter_core::rebalance::{Move, Rebalancer};
use rampmeter_core::rescue::{self, Recent, Seconds};
use rampmeter_core::{NodeOutlook, Pacer, PodId, QueuedPod};

use crate::cluster::{self, explain, is_forbidden};
use crate::presence::Presence;

const PRESENCE_STANDS: Duration = Duration::from_secs(5);

pub struct Survey {
    pub presence: Presence,
    /// The pods whose waiter can't be pulled or run.
    pub blocked: BTreeSet<PodId>,
    presence_read: Instant,
    recent: Recent,
    /// The UIDs of the pods that the controller has seen restarted after crowding.
    crowded: BTreeSet<String>,
    movables: Movables,
    pacer: Pacer,
    feed: Feed,
    pods: Api<Pod>,
    /// What the user may not read, so that estimates lack it.
    unread: Vec<String>,
}

impl Survey {
    /// `node` says that only this one matters. A user who may not list all pods gets those of `own_namespace`.
    pub async fn take(client: &Client, own_namespace: &str, node: Option<&str>) -> Result<Self> {
        let (pacer, pods) = (Pacer::default(), Api::all(client.clone()));
        let (presence, presence_read) = (Presence::read(client).await?, Instant::now());
        let (feed, recent) = (Feed::new(presence.architectures_or_usual()), Recent::default());
        let mut survey = Self {
            presence,
            blocked: BTreeSet::new(),
            presence_read,
            recent,
            crowded: BTreeSet::new(),
            movables: Movables::default(),
            pacer,
            feed,
            pods,
            unread: Vec::new(),
        };
        let on_node = |field| {
            node.map_or_else(ListParams::default, |node| ListParams::default().fields(&format!("{field}={node}")))
        };
        survey.read_if_allowed(client, ListParams::default(), Change::Namespace).await?;
        survey.read_if_allowed(client, on_node("metadata.name"), Change::Node).await?;
        survey.read_if_allowed(client, ListParams::default(), Change::Policy).await?;
        survey.read_if_allowed(client, ListParams::default(), Change::Profile).await?;

        // A policy can make a pod wait for one on another node.
        let selection = if survey.feed.has_policies() { ListParams::default() } else { on_node("spec.nodeName") };
        match survey.read(survey.pods.clone(), selection.clone(), Change::Pod).await {
            Err(error) if is_forbidden(&error) => {
                survey.pods = Api::namespaced(client.clone(), own_namespace);
                survey.unread.push(format!("pods outside {own_namespace}"));
                survey.read(survey.pods.clone(), selection, Change::Pod).await.map_err(explain)?;
            }
            outcome => outcome.map_err(explain)?,
        }
        survey.apply(Change::Pod(Event::InitDone.into()));
        survey.read_crowding(client, own_namespace).await?;
        Ok(survey)
    }

    async fn read_crowding(&mut self, client: &Client, own_namespace: &str) -> Result<()> {
        let selection = ListParams::default().fields(&format!("reason={RESTARTED_AFTER_CROWDING}"));
        for api in [Api::<v1::Event>::all(client.clone()), Api::namespaced(client.clone(), own_namespace)] {
            let add = |event: v1::Event| self.crowded.extend(event.involved_object.uid);
            if cluster::if_allowed(cluster::list_each(&api, selection.clone(), add).await)?.is_some() {
                break;
            }
        }
        Ok(())
    }

    async fn read<K: Watchable>(
        &mut self,
        api: Api<K>,
        selection: ListParams,
        change: fn(Box<Event<K>>) -> Change,
    ) -> kube::Result<()> {
        cluster::list_each(&api, selection, |object| self.apply(change(Event::InitApply(object).into()))).await
    }

    async fn read_if_allowed<K: Watchable>(
        &mut self,
        client: &Client,
        selection: ListParams,
        change: fn(Box<Event<K>>) -> Change,
    ) -> Result<()> {
        match self.read(Api::all(client.clone()), selection, change).await {
            Err(error) if is_forbidden(&error) => self.unread.push(K::plural(&()).into()),
            Err(kube::Error::Api(status)) if status.code == 404 => {}
            outcome => outcome.map_err(explain)?,
        }
        Ok(())
    }

    pub fn changes(&self, client: &Client) -> BoxStream<'static, Change> {
        fn of<K: Watchable>(client: &Client, change: fn(Box<Event<K>>) -> Change) -> BoxStream<'static, Change> {
            watch::optional(Api::all(client.clone())).map(Box::new).map(change).boxed()
        }
        let pods = watch::events(self.pods.clone(), Config::default()).map(Box::new).map(Change::Pod).boxed();
        let (namespaces, nodes) = (of(client, Change::Namespace), of(client, Change::Node));
        stream::select_all([namespaces, nodes, of(client, Change::Policy), of(client, Change::Profile), pods]).boxed()
    }

    pub fn apply(&mut self, change: Change) {
        if let (Change::Pod(event), now) = (&change, self.now()) {
            self.feed.remember(&mut self.recent, now, event);
            self.movables.pod_event(event, &self.feed);
            match &**event {
                Event::Init => self.blocked.clear(),
                Event::InitApply(pod) | Event::Apply(pod) if waiter_health::blockage(pod).is_some() => {
                    self.blocked.insert(pod::id(pod));
                }
                Event::InitApply(pod) | Event::Apply(pod) | Event::Delete(pod) => {
                    self.blocked.remove(&pod::id(pod));
                }
                Event::InitDone => {}
            }
        }
        self.feed.drive(&change, &mut self.pacer);
    }

    /// For a verb that goes on for a while. If the API server fails, what was last seen stands.
    pub async fn look_for_controller(&mut self, client: &Client) {
        if self.presence_read.elapsed() >= PRESENCE_STANDS {
            if let Ok(presence) = Presence::read(client).await {
                self.presence = presence;
            }
            self.presence_read = Instant::now();
        }
    }

    pub fn now(&self) -> Seconds {
        self.presence.now().as_second()
    }

    /// Whether it is certain that the namespace has not opted in.
    pub fn lacks_label(&self, namespace: &str) -> bool {
        !self.feed.is_enabled(namespace) && !self.unread.iter().any(|kind| kind == "namespaces")
    }

    pub fn sees_all_pods(&self) -> bool {
        !self.unread.iter().any(|kind| kind.starts_with("pods"))
    }

    /// Its pods that are failing or have lately been starting. `None` if it is not Ready.
    pub fn recent_starts(&self, node: &str) -> Option<rescue::Node> {
        let mut seen = self.feed.recall(&self.recent, node);
        seen.pods.iter_mut().for_each(|pod| pod.was_seen_crowded = self.crowded.contains(&*pod.id.uid));
        self.pacer.for_rescue(node, seen)
    }

    pub fn nodes_in_trouble(&mut self) -> Vec<(Arc<str>, rescue::Node)> {
        self.recent.forget_old(self.now());
        let names = self.recent.nodes_in_trouble(self.now()).into_iter();
        names.filter_map(|name| self.recent_starts(&name).map(|node| (name, node))).collect()
    }

    pub fn outlook(&mut self) -> Vec<NodeOutlook> {
        self.pacer.outlook(Feed::now())
    }

    /// The moves that would help now, and that no policy asks for.
    pub fn missed_moves(&mut self) -> Vec<Move> {
        // A node whose pods we can't see only looks idle.
        if !self.sees_all_pods() {
            return Vec::new();
        }
        let (backlogs, accepts) = (self.pacer.backlogs(Feed::now()), self.movables.accepts(&self.feed));
        Rebalancer::default().choose(Feed::now(), &backlogs, |pod, node| !pod.is_asked_for && accepts(pod, node))
    }

    /// Call [`Survey::outlook`] first.
    pub fn gated(&self) -> Vec<QueuedPod> {
        self.pacer.gated(Feed::now())
    }

    pub fn caveat(&self) -> Option<String> {
        (!self.unread.is_empty()).then(|| format!("This leaves out what you may not list: {}.", self.unread.join(", ")))
    }
}
