//! The cluster's policies, each compiled or with the reason why it can't be used.

use std::sync::Arc;

use kube::api::ListParams;
use kube::core::DeserializeGuard;
use kube::{Api, Client, ResourceExt};
use rampmeter_api::crd::policy::{StartPolicy, Unusable, compile};
use rampmeter_core::Policy;

use crate::cluster::list_all;
use crate::doctor::finding::{Read, Unread};

pub type Stored = (String, Result<Arc<Policy>, Unusable>);

/// Without the CRD there are none.
pub async fn read(client: &Client) -> Read<Vec<Stored>> {
    match list_all(&Api::<DeserializeGuard<StartPolicy>>::all(client.clone()), ListParams::default()).await {
        Ok(policies) => Ok(policies.iter().map(|policy| (policy.name_any(), compile(policy).map(Arc::new))).collect()),
        Err(kube::Error::Api(status)) if status.code == 404 => Ok(Vec::new()),
        Err(error) => Err(Unread::of("list startpolicies", error)),
    }
}
