//! The pod that the user means: one by its name, or the one of a workload that most needs explaining.

use anyhow::{Context, Result, bail, ensure};
use k8s_openapi::api::apps::v1::{DaemonSet, Deployment, ReplicaSet, StatefulSet};
use k8s_openapi::api::batch::v1::Job;
use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::api::{ApiResource, DynamicObject, ListParams};
use kube::{Api, Client, ResourceExt};
use rampmeter_api::crd::start_log::ready_since;
use rampmeter_api::pod;

use crate::cluster::{self, explain, valid_name};

/// By any of the names that kubectl has for it.
fn kind(word: &str) -> Result<ApiResource> {
    let word = word.to_lowercase();
    let kinds = [
        (ApiResource::erase::<Pod>(&()), "po"),
        (ApiResource::erase::<Deployment>(&()), "deploy"),
        (ApiResource::erase::<StatefulSet>(&()), "sts"),
        (ApiResource::erase::<ReplicaSet>(&()), "rs"),
        (ApiResource::erase::<DaemonSet>(&()), "ds"),
        (ApiResource::erase::<Job>(&()), "job"),
    ];
    let name = word.split('.').next().unwrap_or_default();
    match kinds.into_iter().find(|(own, short)| [&*own.kind.to_lowercase(), &own.plural, short].contains(&name)) {
        Some((kind, _)) => Ok(kind),
        None => bail!("{word:?} is not a pod, Deployment, StatefulSet, ReplicaSet, DaemonSet or Job"),
    }
}

/// With no `namespace`, it looks in all.
async fn object(client: &Client, kind: &ApiResource, name: &str, namespace: Option<&str>) -> Result<DynamicObject> {
    let (word, name) = (kind.kind.to_lowercase(), valid_name(name)?);
    if let Some(namespace) = namespace {
        let found =
            Api::namespaced_with(client.clone(), valid_name(namespace)?, kind).get_opt(name).await.map_err(explain)?;
        return found.with_context(|| format!("there is no {word} {name} in {namespace}; -A looks in every namespace"));
    }
    let named = ListParams::default().fields(&format!("metadata.name={name}"));
    let mut found = Api::<DynamicObject>::all_with(client.clone(), kind).list(&named).await.map_err(explain)?.items;
    let namespaces: Vec<_> = found.iter().filter_map(DynamicObject::namespace).collect();
    ensure!(found.len() < 2, "there is a {word} {name} in each of {}: choose one with -n", namespaces.join(", "));
    found.pop().with_context(|| format!("there is no {word} {name} in any namespace"))
}

/// Failing pods come first, then held ones, then the others that are not Ready. The newest wins a tie.
fn urgency(object: &Pod) -> impl Ord + use<> {
    let stays = object.metadata.deletion_timestamp.is_none() && !pod::is_finished(object);
    let mut apps = object.status.iter().flat_map(|status| status.container_statuses.iter().flatten());
    let (is_unready, has_restarted) = (ready_since(object).is_none(), apps.any(|app| app.restart_count > 0));
    (stays, is_unready, has_restarted, pod::is_held(object), object.creation_timestamp())
}

pub async fn pod(client: &Client, text: &str, namespace: Option<&str>) -> Result<Pod> {
    let (word, name) = text.split_once('/').unwrap_or(("pod", text));
    let kind = kind(word)?;
    let object = object(client, &kind, name, namespace).await?;
    if kind.kind == "Pod" {
        return Ok(object.try_parse()?);
    }
    let selector: LabelSelector = serde_json::from_value(object.data["spec"]["selector"].clone())?;
    let api = Api::<Pod>::namespaced(client.clone(), &object.namespace().unwrap_or_default());
    let pods =
        cluster::list_all(&api, ListParams::default().labels_from(&selector.try_into()?)).await.map_err(explain)?;
    let number = pods.len();
    let chosen = pods.into_iter().max_by_key(urgency).with_context(|| {
        format!("the {} {name} has no pod. If it should have, `kubectl describe` shows why", kind.kind)
    })?;
    if number > 1 {
        eprintln!("Found {number} pods, using pod/{}.", chosen.name_any());
    }
    Ok(chosen)
}
