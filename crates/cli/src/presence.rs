//! Whether rampmeter is at work in a cluster, as far as the user may see.

use anyhow::Result;
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::admissionregistration::v1::MutatingWebhookConfiguration;
use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::coordination::v1::Lease;
use kube::{Api, Client, ResourceExt};
use rampmeter_api::names::{INSTALLATION, PAUSED};
use serde::Serialize;

use crate::cluster::{self, if_allowed, server_time};

/// A leader renews its Lease every 2 s, and stops writing when it has not managed to for this long.
const SILENCE: SignedDuration = SignedDuration::from_secs(10);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Controller {
    Running,
    Down,
    NotInstalled,
    /// The user may not read what would tell.
    Unknown,
}

impl Controller {
    /// A clause that says why no controller is at work, if that is certain.
    pub fn absence(self) -> Option<&'static str> {
        match self {
            Self::Down => Some("no rampmeter controller is running"),
            Self::NotInstalled => Some("rampmeter is not installed in this cluster"),
            Self::Running | Self::Unknown => None,
        }
    }
}

pub struct Presence {
    pub controller: Controller,
    pub is_paused: bool,
    /// rampmeter's own namespace.
    pub home: String,
    /// Those that the waiter's image has, where the user may read them.
    pub architectures: Option<Vec<String>>,
    /// How far the API server's clock is ahead of ours.
    skew: SignedDuration,
}

/// Only the API server's own stamps are compared, since a replica's clock may be wrong.
fn is_renewed(lease: &Lease, now: Timestamp) -> bool {
    let holder = lease.spec.as_ref().and_then(|spec| spec.holder_identity.as_deref());
    let written = lease.managed_fields().iter().filter_map(|entry| Some(entry.time.as_ref()?.0)).max();
    holder.is_some_and(|name| !name.is_empty()) && written.is_none_or(|time| now.duration_since(time) <= SILENCE)
}

impl Presence {
    pub async fn read(client: &Client) -> Result<Self> {
        let now = server_time(client).await?;
        let skew = now.duration_since(Timestamp::now());
        let found = if_allowed(Api::<MutatingWebhookConfiguration>::all(client.clone()).get_opt(INSTALLATION).await)?;
        let is_missing = matches!(found, Some(None));
        let webhooks = found.flatten().unwrap_or_default();
        let service = webhooks.webhooks.iter().flatten().find_map(|webhook| webhook.client_config.service.as_ref());
        let home = service.map_or(INSTALLATION, |service| &service.namespace);
        let lease = if_allowed(Api::<Lease>::namespaced(client.clone(), home).get_opt(INSTALLATION).await)?;
        let controller = match lease {
            _ if is_missing => Controller::NotInstalled,
            Some(Some(lease)) if is_renewed(&lease, now) => Controller::Running,
            // Without the webhook's Service, the namespace is only a guess.
            Some(_) if service.is_some() => Controller::Down,
            _ => Controller::Unknown,
        };
        let deployment = if_allowed(Api::<Deployment>::namespaced(client.clone(), home).get_opt(INSTALLATION).await)?;
        Ok(Self {
            controller,
            is_paused: webhooks.annotations().get(PAUSED).is_some_and(|value| value == "true"),
            home: home.into(),
            architectures: deployment.flatten().as_ref().and_then(cluster::architectures),
            skew,
        })
    }

    /// By the API server's clock, which is likelier than ours to agree with the nodes'.
    pub fn now(&self) -> Timestamp {
        Timestamp::now() + self.skew
    }

    pub fn architectures_or_usual(&self) -> Vec<String> {
        self.architectures.clone().unwrap_or_else(rampmeter_api::names::usual_architectures)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_lease_shows_a_controller_only_while_it_is_held_and_freshly_written() {
        let shows = |holder: &str, second: u32| {
            let written = json!([{"time": format!("2026-01-01T00:00:{second:02}Z")}]);
            let spec = json!({"holderIdentity": holder, "renewTime": "2001-01-01T00:00:00.000000Z"});
            let lease = serde_json::from_value(json!({"metadata": {"managedFields": written}, "spec": spec})).unwrap();
            is_renewed(&lease, "2026-01-01T00:00:30Z".parse().unwrap())
        };
        assert_eq!([shows("a", 28), shows("a", 10), shows("", 29)], [true, false, false]);
    }
}
