//! The objects of a live cluster, which is only read.

use anyhow::Result;
use k8s_openapi::api::core::v1::Secret;
use kube::api::{ApiResource, DynamicObject, GroupVersionKind, ListParams};
use kube::{Api, Client, ResourceExt};
use rampmeter_planner::{KINDS, Reader, SLEEP_SECRET_PREFIX};
use serde_json::Value;

use super::CLUSTER;
use crate::cluster::{self, explain, is_forbidden};

async fn is_served(client: &Client, resource: &ApiResource) -> bool {
    resource.group.is_empty() || client.list_api_group_resources(&resource.api_version).await.is_ok()
}

/// Only the Secrets that kube-green's SleepInfos name are read, and no Secret is ever listed. Returns whether all were.
pub async fn read_sleep_secrets(client: &Client, namespace: &str, reader: &mut Reader) -> bool {
    let resource = ApiResource::from_gvk_with_plural(
        &GroupVersionKind::gvk("kube-green.com", "v1alpha1", "SleepInfo"),
        "sleepinfos",
    );
    let list = async |api: Api<DynamicObject>| cluster::list_all(&api, ListParams::default()).await;
    let sleeps = match list(Api::all_with(client.clone(), &resource)).await {
        Err(_) => list(Api::namespaced_with(client.clone(), namespace, &resource)).await,
        all => all,
    };
    let Ok(sleeps) = sleeps else {
        return !is_served(client, &resource).await;
    };
    let mut is_whole = true;
    for sleep in sleeps {
        let secrets = Api::<Secret>::namespaced(client.clone(), &sleep.namespace().unwrap_or_default());
        match secrets.get_opt(&format!("{SLEEP_SECRET_PREFIX}{}", sleep.name_any())).await {
            Ok(secret) => secret.into_iter().for_each(|secret| reader.add(CLUSTER, serde_json::json!(secret))),
            Err(_) => is_whole = false,
        }
    }
    is_whole
}

/// What the user may not list.
#[derive(Default)]
pub struct Unread {
    pub kinds: Vec<&'static str>,
    /// The kinds that could be listed only in their own namespace.
    pub elsewhere: Vec<&'static str>,
}

impl Unread {
    pub fn names(&self, namespace: &str) -> Vec<String> {
        let elsewhere = (!self.elsewhere.is_empty()).then(|| format!("namespaces other than {namespace}"));
        elsewhere.into_iter().chain(self.kinds.iter().map(|&kind| kind.into())).collect()
    }
}

/// Every namespace, or else `namespace` where the user may not list more or wants it `alone`.
pub async fn read_cluster(
    client: &Client,
    namespace: &str,
    alone: bool,
    mut each: impl FnMut(Value),
) -> Result<Unread> {
    let mut unread = Unread::default();
    for (api_version, kind, plural, is_namespaced) in KINDS {
        let (group, version) = api_version.split_once('/').unwrap_or(("", api_version));
        let [group, version, api_version, kind_name, plural] =
            [group, version, api_version, kind, plural].map(String::from);
        let resource = ApiResource { group, version, api_version, kind: kind_name, plural };
        let own = Api::<DynamicObject>::namespaced_with(client.clone(), cluster::valid_name(namespace)?, &resource);
        let widest = if alone && is_namespaced { own.clone() } else { Api::all_with(client.clone(), &resource) };
        let mut add = |object: DynamicObject| {
            let mut value = object.data;
            (value["kind"], value["metadata"]) = (kind.into(), serde_json::json!(object.metadata));
            value["apiVersion"] = resource.api_version.as_str().into();
            each(value);
        };
        let mut outcome = cluster::list_each(&widest, ListParams::default(), &mut add).await;
        if is_namespaced && !alone && outcome.as_ref().is_err_and(is_forbidden) {
            outcome = cluster::list_each(&own, ListParams::default(), &mut add).await;
            unread.elsewhere.extend(outcome.is_ok().then_some(kind));
        }
        match outcome {
            // The API server refuses before it looks whether another project's kind exists at all.
            Err(error) if is_forbidden(&error) => {
                unread.kinds.extend(is_served(client, &resource).await.then_some(kind))
            }
            // An optional API may be missing, or its server down.
            Err(kube::Error::Api(status)) if status.code == 404 || kind == "PodMetrics" => {}
            outcome => outcome.map_err(explain)?,
        }
    }
    Ok(unread)
}
