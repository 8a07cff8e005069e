//! Runs the controller's watches: each event goes into the view, and its news on to the core.

use std::sync::Arc;

use futures::stream::BoxStream;
use futures::{Stream, StreamExt};
use k8s_openapi::api::admissionregistration::v1::MutatingWebhookConfiguration;
use k8s_openapi::api::batch::v1::Job;
use k8s_openapi::api::core::v1::{self, LimitRange, Node, Pod, ResourceQuota};
use kube::runtime::watcher::{Config, Event};
use kube::{Api, Client, ResourceExt};
use rampmeter_api::admission::boost::{LimitRanges, limits_cpu};
use rampmeter_api::admission::inject::{Minimums, job_is_exempt};
use rampmeter_api::admission::missed;
use rampmeter_api::cluster::{job, node};
use rampmeter_api::names::{INSTALLATION, LONGER_PROBES, PAUSED};
use rampmeter_api::pod::{self, probes, sidecars, warmup};
use rampmeter_core::{MINUTE, Millis, News, PodId, Stage};
use tokio::sync::mpsc;

use super::feed::Change;
use super::lean::{Bulky, Lean};
use super::stream::{self, Watchable};
use super::view::{Cluster, View};
use crate::input::{Flaw, Input};
use crate::options::Options;

/// A start that began this long ago has nothing more to teach.
const LONG_AGO: Millis = 10 * MINUTE;

async fn follow<E, I: IntoIterator<Item: Into<Input>>>(
    (view, inputs): (&View, &mpsc::Sender<Input>),
    mut events: impl Stream<Item = E> + Unpin,
    mut apply: impl FnMut(&mut Cluster, E) -> I,
) {
    while let Some(event) = events.next().await {
        let news: Vec<Input> = view.change(|cluster| apply(cluster, event)).into_iter().map(Into::into).collect();
        for input in news {
            let _ = inputs.send(input).await;
        }
    }
}

fn all<K: Watchable>(client: &Client) -> BoxStream<'static, Event<K>> {
    stream::events(Api::all(client.clone()), Config::default())
}

fn lean<K: Watchable + Bulky>(client: &Client) -> BoxStream<'static, Event<K>> {
    all(client).map(Lean::unwrap).boxed()
}

fn optional<K: Watchable>(client: &Client, change: fn(Box<Event<K>>) -> Change) -> BoxStream<'static, Change> {
    stream::optional(Api::all(client.clone())).map(Box::new).map(change).boxed()
}

pub async fn follow_all(client: Client, view: Arc<View>, inputs: mpsc::Sender<Input>) {
    let to = (&*view, &inputs);
    let plain = futures::stream::select_all([
        all(&client).map(Box::new).map(Change::Namespace).boxed(),
        optional(&client, Change::Policy),
        optional(&client, Change::Profile),
        optional(&client, Change::Autoscaler),
    ]);
    let plain = follow(to, plain, |cluster, change| feed(cluster, &change));
    let limit_ranges = follow(to, all(&client), |cluster, event: Event<LimitRange>| {
        cluster.minimums.apply(&event, Minimums::of);
        cluster.boosts.limit_ranges.apply(&event, |own| LimitRanges::of(own.spec.iter().flat_map(|spec| &spec.limits)));
        None::<News>
    });
    let quotas = if view.options.boost { all(&client) } else { futures::stream::empty().boxed() };
    let quotas = follow(to, quotas, |cluster, event: Event<ResourceQuota>| {
        cluster.boosts.quotas.apply(&event, |quota| quota.spec.as_ref().is_some_and(limits_cpu));
        None::<News>
    });
    let jobs = follow(to, lean(&client), |cluster, event: Event<Job>| {
        cluster.jobs.apply(&event, job_is_exempt);
        let changed = cluster.awaitable_jobs.apply(&event, job::facts);
        let news = |(namespace, name): (String, String)| {
            let job = cluster.awaitable_jobs.get(&namespace, &name).cloned().flatten();
            News::Job(PodId { namespace: namespace.into(), name: name.into(), uid: "".into() }, job)
        };
        changed.into_iter().map(news).collect::<Vec<_>>()
    });
    let nodes = follow(to, lean(&client), |cluster, event| node_changed(cluster, event, &view.options));
    let webhooks = stream::named(Api::<MutatingWebhookConfiguration>::all(client.clone()), INSTALLATION);
    let pause = follow(to, webhooks, |cluster, webhooks| {
        cluster.paused = Some(webhooks.is_some_and(|own| own.annotations().get(PAUSED).is_some_and(|v| v == "true")));
        cluster.paused.map(News::Paused)
    });
    let pods_and_refusals = async {
        view.until(Cluster::knows_surroundings).await;
        let pods = follow(to, lean(&client), |cluster, event| pod_changed(cluster, event, &view.options));
        let refusals = stream::events(Api::all(client.clone()), Config::default().fields("reason=FailedCreate"));
        let refusals = follow(to, refusals, |cluster, event: Event<v1::Event>| {
            let is_news = matches!(event, Event::Apply(_));
            if let Event::Apply(event) | Event::InitApply(event) = event
                && cluster.feed.is_enabled(&event.namespace().unwrap_or_default())
            {
                let may_be_for_boost = view.options.boost && cluster.boosts.failed_create(&event, &cluster.feed);
                cluster.guards.failed_create(&event, is_news, may_be_for_boost);
            }
            None::<News>
        });
        tokio::join!(pods, refusals)
    };
    tokio::join!(plain, limit_ranges, quotas, jobs, nodes, pause, pods_and_refusals);
}

fn feed(cluster: &mut Cluster, change: &Change) -> Vec<News> {
    let news = cluster.feed.apply(change);
    if news.iter().any(|news| matches!(news, News::Namespace(_, None) | News::NodeGone(_))) {
        cluster.guards.forget_gone(&cluster.feed);
    }
    news
}

fn node_changed(cluster: &mut Cluster, event: Event<Node>, options: &Options) -> Vec<News> {
    let (is_listing, list_ends) = (matches!(event, Event::InitApply(_)), matches!(event, Event::InitDone));
    let seen = match &event {
        Event::InitApply(node) | Event::Apply(node) => {
            let is_open =
                node::is_open_to(node, &options.node_selector) && node::meets_affinity(node, &options.node_affinity);
            Some((node.name_any(), is_open))
        }
        _ => None,
    };
    let news = feed(cluster, &Change::Node(event.into()));
    let nodes = &cluster.feed.nodes;
    match seen {
        Some((name, true)) if nodes.get("", &name).is_some_and(|node| node.foreign.is_none()) => {
            cluster.open_nodes.insert(name);
        }
        Some((name, _)) => drop(cluster.open_nodes.remove(&name)),
        None => cluster.open_nodes.retain(|name| nodes.get("", name).is_some()),
    }
    if list_ends || !(is_listing || news.is_empty()) {
        cluster.foreign_nodes = nodes.in_namespace("").filter_map(|node| node.foreign.clone()).collect();
    }
    news
}

fn pod_changed(cluster: &mut Cluster, event: Event<Pod>, options: &Options) -> Vec<Input> {
    let news = cluster.feed.pod_changed(&event);
    cluster.guards.pod_event(&event, &cluster.feed);
    count_missed(cluster, &event, options);
    cluster.starts.pod_event(&event, &cluster.feed);
    let facts = if let News::Pod(_, facts) = &news { Some(&**facts) } else { None };
    cluster.boosts.pod_event(&event, facts, &cluster.feed);
    if options.rescue {
        cluster.feed.remember(&mut cluster.recent, jiff::Timestamp::now().as_second(), &event);
    }
    if options.rebalance {
        cluster.movables.pod_event(&event, &cluster.feed);
    }
    cluster.pods_listed |= matches!(event, Event::InitDone);
    let mut inputs = Vec::from_iter(cluster.by_hand.newly_released(&event).map(Input::ReleasedByHand));
    if let (Event::InitApply(pod) | Event::Apply(pod), News::Pod(_, facts)) = (&event, &news) {
        // A pod with no probes is Ready from the first.
        if facts.is_learned() && !matches!(facts.stage, Stage::Running { age: LONG_AGO.., .. }) {
            cluster.feed.profiles.pod_is_starting(facts.workload, pod);
        }
        if options.autoscaling.serves_api || options.autoscaling.exports {
            cluster.first_ready.observe(pod);
        }
        if facts.is_paced() && facts.node.is_some() && facts.stage == Stage::Preparing {
            inputs.extend(flaws(pod).map(|flaw| Input::Flaw(facts.id.clone(), flaw)));
        }
    }
    inputs.push(news.into());
    inputs
}

fn count_missed(cluster: &mut Cluster, event: &Event<Pod>, options: &Options) {
    match event {
        Event::Init => cluster.missed.begin_list(),
        Event::InitApply(pod) | Event::Apply(pod) if is_missed(cluster, pod, options) => {
            let id = pod::id(pod);
            let is_explained = cluster.paused == Some(true) || cluster.guards.explains(&id.namespace, pod);
            cluster.missed.add(id, !is_explained);
        }
        Event::InitApply(pod) | Event::Apply(pod) | Event::Delete(pod) => cluster.missed.remove(&pod::id(pod)),
        Event::InitDone => cluster.missed.end_list(),
    }
}

fn is_missed(cluster: &Cluster, pod: &Pod, options: &Options) -> bool {
    let namespace = pod.metadata.namespace.as_deref().unwrap_or_default();
    missed::is_suspect(pod, cluster.feed.namespaces.get("", namespace).and_then(|own| own.enabled_since))
        && namespace != options.namespace
        && !cluster.is_in_exempt_job(namespace, pod)
        && missed::exemption(pod, &options.image.architectures, &cluster.foreign_nodes).is_none()
}

fn flaws(pod: &Pod) -> impl Iterator<Item = Flaw> {
    let bad_cost = pod::declared_cost(pod).err().map(|error| error.to_string());
    let bad_warmup = || warmup::declared(pod).err().map(|error| format!("{error}. It is ignored"));
    let bad_probes = || probes::declared(pod).err().map(|error| format!("{LONGER_PROBES}: {error}. It is ignored"));
    let unpaced = Some(sidecars::unpaced(pod).join(", ")).filter(|names| !names.is_empty());
    bad_cost
        .or_else(bad_warmup)
        .or_else(bad_probes)
        .map(Flaw::Annotation)
        .into_iter()
        .chain(unpaced.map(Flaw::UnpacedSidecars))
}
