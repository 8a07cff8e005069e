//! One reading of the cluster, which the checks share. Each part is read or missing on its own.

mod installation;
mod policies;

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::sync::OnceLock;

use anyhow::{Result, ensure};
use jiff::Timestamp;
use k8s_openapi::NamespaceResourceScope;
use k8s_openapi::api::apps::v1::{Deployment, StatefulSet};
use k8s_openapi::api::autoscaling::v2::HorizontalPodAutoscaler;
use k8s_openapi::api::batch::v1::{CronJob, Job};
use k8s_openapi::api::core::v1::{LimitRange, LimitRangeItem, Namespace, Node, Pod, ResourceQuota};
use kube::api::ListParams;
use kube::core::DeserializeGuard;
use kube::{Api, Client, Resource, ResourceExt};
use rampmeter_api::cluster::node::{self, NodeFacts};
use rampmeter_api::crd::profile::StartProfile;
use rampmeter_api::names::{INSTALLATION, PACING, WARM_CPU};
use serde::de::DeserializeOwned;

pub use self::installation::Installation;
pub use self::policies::Stored;
use super::finding::{Check, Read, Unread};
use crate::cluster::{list_all, server_time};

const UNFINISHED_ON_A_NODE: &str = "spec.nodeName!=,status.phase!=Succeeded,status.phase!=Failed";

pub struct Survey {
    /// By the API server's clock, which is likelier than ours to agree with the nodes'.
    pub now: Timestamp,
    /// The namespace that was asked for.
    pub scope: Option<String>,
    pub installation: Read<Installation>,
    /// rampmeter's own Deployment, if it exists.
    pub controller: Read<Option<Deployment>>,
    pub replicas: Read<Vec<Pod>>,
    pub policies: Read<Vec<Stored>>,
    pub nodes: Read<BTreeMap<String, Node>>,
    pub node_facts: OnceLock<Vec<NodeFacts>>,
    /// Both of these cover the cluster if they can, since a node's pods come from any namespace, and else the scope.
    pub namespaces: Read<BTreeMap<String, Namespace>>,
    pub pods: Read<Vec<Pod>>,
    /// Why `pods` covers only the scope.
    pub other_pods: Read<()>,
    pub deployments: Read<Vec<Deployment>>,
    pub stateful_sets: Read<Vec<StatefulSet>>,
    pub jobs: Read<Vec<Job>>,
    pub cron_jobs: Read<Vec<CronJob>>,
    pub autoscalers: Read<Vec<HorizontalPodAutoscaler>>,
    /// Whether any adapter does.
    pub serves_warm_cpu: bool,
    pub limit_ranges: Read<Vec<LimitRange>>,
    pub quotas: Read<Vec<ResourceQuota>>,
    pub profiles: Read<Vec<DeserializeGuard<StartProfile>>>,
}

impl Survey {
    /// Fails only if the API server can't be used at all, or the scope doesn't exist.
    pub async fn take(client: &Client, scope: Option<&str>) -> Result<Self> {
        let now = server_time(client).await?;
        let installation = Installation::read(client).await;
        let home = installation.as_ref().map(|installation| installation.namespace.as_str());
        let controller = async {
            let found = Api::namespaced(client.clone(), home?).get_opt(INSTALLATION).await;
            found.map_err(|error| Unread::of("get rampmeter's Deployment", error))
        };
        let own_pods = ListParams::default().labels(&format!("app.kubernetes.io/name={INSTALLATION}"));
        let replicas = async { list_in(client, Some(home?), own_pods).await };
        let all = ListParams::default;
        let (controller, replicas, policies, nodes, namespaces, pods, deployments, stateful_sets, limit_ranges) = tokio::join!(
            controller,
            replicas,
            policies::read(client),
            by_name(client),
            namespaces(client, scope),
            pods(client, scope),
            list_in(client, scope, all()),
            list_in(client, scope, all()),
            list_in(client, scope, all()),
        );
        if let (Some(scope), Ok(namespaces)) = (scope, &namespaces) {
            ensure!(namespaces.contains_key(scope), "there is no namespace {scope:?}");
        }
        let (scope, (pods, other_pods)) = (scope.map(String::from), pods);
        Ok(Self {
            now,
            installation,
            controller,
            replicas,
            policies,
            nodes,
            node_facts: OnceLock::new(),
            namespaces,
            pods,
            other_pods,
            deployments,
            stateful_sets,
            limit_ranges,
            jobs: list_in(client, scope.as_deref(), all()).await,
            cron_jobs: list_in(client, scope.as_deref(), all()).await,
            autoscalers: list_in(client, scope.as_deref(), all()).await,
            serves_warm_cpu: serves_warm_cpu(client).await,
            quotas: list_in(client, scope.as_deref(), all()).await,
            profiles: list_in(client, scope.as_deref(), all()).await,
            scope,
        })
    }

    /// Something that could not be read, and that the check goes on without.
    pub fn blind_spot(&self, check: Check) -> Option<&Unread> {
        let workloads = [self.deployments.as_ref().err(), self.stateful_sets.as_ref().err()];
        let (pods, ranges) = (self.pods.as_ref().err(), self.limit_ranges.as_ref().err());
        // The kind is missing until rampmeter is installed.
        let profiles = self.profiles.as_ref().err().filter(|_| !matches!(self.installation, Err(Unread::NotInstalled)));
        let further = match check {
            Check::Costs => [profiles, ranges, self.nodes.as_ref().err()],
            Check::Deadlines => [profiles, ranges, self.autoscalers.as_ref().err()],
            Check::Boosts => [pods, ranges, self.quotas.as_ref().err()],
            Check::Autoscalers => [profiles, ranges, None],
            Check::Sidecars => [pods, None, None],
            Check::Unpaced => return self.jobs.as_ref().err(),
            _ => return None,
        };
        workloads.into_iter().chain(further).flatten().next()
    }

    pub fn covers(&self, namespace: &str) -> bool {
        self.scope.as_deref().is_none_or(|scope| scope == namespace)
    }

    pub fn namespace(&self, name: &str) -> Option<&Namespace> {
        self.namespaces.as_ref().ok()?.get(name)
    }

    /// The value of a namespace's pacing label.
    pub fn pacing(&self, namespace: &str) -> Option<&str> {
        self.namespace(namespace)?.labels().get(PACING).map(String::as_str)
    }

    pub fn node_facts(&self) -> &[NodeFacts] {
        let nodes = self.nodes.iter().flat_map(|nodes| nodes.values());
        self.node_facts.get_or_init(|| nodes.map(|node| node::facts(node, &[])).collect())
    }

    pub fn limit_range_items(&self, namespace: &str) -> impl Iterator<Item = &LimitRangeItem> {
        let ranges = self.limit_ranges.iter().flatten().filter(move |range| namespace_of(*range) == namespace);
        ranges.flat_map(|range| &range.spec).flat_map(|spec| &spec.limits)
    }

    pub fn is_paused(&self) -> bool {
        self.installation.as_ref().is_ok_and(|installation| installation.is_paused)
    }
}

pub fn namespace_of(object: &impl Resource) -> &str {
    object.meta().namespace.as_deref().unwrap_or_default()
}

async fn serves_warm_cpu(client: &Client) -> bool {
    let discover =
        |version| async move { client.list_api_group_resources(&format!("custom.metrics.k8s.io/{version}")).await };
    let lists = <[_; 2]>::from(tokio::join!(discover("v1beta2"), discover("v1beta1")));
    lists.into_iter().flatten().flat_map(|list| list.resources).any(|own| own.name == format!("pods/{WARM_CPU}"))
}

pub async fn list_in<K>(client: &Client, namespace: Option<&str>, params: ListParams) -> Read<Vec<K>>
where
    K: Resource<Scope = NamespaceResourceScope, DynamicType = ()> + Clone + DeserializeOwned + Debug,
{
    let api = namespace.map_or_else(|| Api::all(client.clone()), |name| Api::namespaced(client.clone(), name));
    let request = format!("list {} in {}", K::plural(&()), namespace.unwrap_or("all namespaces"));
    list_all(&api, params).await.map_err(|error| Unread::of(&request, error))
}

async fn by_name<K>(client: &Client) -> Read<BTreeMap<String, K>>
where
    K: Resource<DynamicType = ()> + Clone + DeserializeOwned + Debug,
{
    let listed = list_all(&Api::<K>::all(client.clone()), ListParams::default()).await;
    let objects = listed.map_err(|error| Unread::of(&format!("list {}", K::plural(&())), error))?;
    Ok(objects.into_iter().map(|object| (object.name_any(), object)).collect())
}

async fn namespaces(client: &Client, scope: Option<&str>) -> Read<BTreeMap<String, Namespace>> {
    match (by_name(client).await, scope) {
        (Err(Unread::Forbidden(_)), Some(name)) => {
            let found = Api::all(client.clone()).get_opt(name).await;
            let found = found.map_err(|error| Unread::of(&format!("get the namespace {name}"), error))?;
            Ok(found.into_iter().map(|namespace| (name.to_owned(), namespace)).collect())
        }
        (all, _) => all,
    }
}

async fn pods(client: &Client, scope: Option<&str>) -> (Read<Vec<Pod>>, Read<()>) {
    let list = |namespace| list_in(client, namespace, ListParams::default().fields(UNFINISHED_ON_A_NODE));
    match list(None).await {
        Err(why @ Unread::Forbidden(_)) if scope.is_some() => (list(scope).await, Err(why)),
        all => (all, Ok(())),
    }
}
