//! Finds the installation from its webhook configuration.

use k8s_openapi::api::admissionregistration::v1::{MutatingWebhook, MutatingWebhookConfiguration};
use kube::{Api, Client, ResourceExt};
use rampmeter_api::names::{INSTALLATION, PAUSED};

use crate::doctor::command::Command;
use crate::doctor::finding::{Read, Unread};

pub struct Installation {
    pub namespace: String,
    pub is_paused: bool,
    pub webhooks: Vec<MutatingWebhook>,
}

impl Installation {
    pub async fn read(client: &Client) -> Read<Self> {
        let found = Api::all(client.clone()).get_opt(INSTALLATION).await;
        let found = found.map_err(|error| Unread::of("get the MutatingWebhookConfiguration rampmeter", error))?;
        found.and_then(Self::of).ok_or(Unread::NotInstalled)
    }

    fn of(configuration: MutatingWebhookConfiguration) -> Option<Self> {
        let is_paused = configuration.annotations().get(PAUSED).is_some_and(|value| value == "true");
        let webhooks = configuration.webhooks?;
        let namespace = webhooks.iter().find_map(|hook| hook.client_config.service.as_ref())?.namespace.clone();
        Some(Self { namespace, is_paused, webhooks })
    }

    pub fn logs(&self) -> Command {
        let replicas = format!("app.kubernetes.io/name={INSTALLATION}");
        Command::kubectl(["logs", "-n", &self.namespace, "-l", &replicas, "--prefix", "--tail=50"])
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::doctor::fixtures::from;

    #[test]
    fn the_configuration_gives_the_namespace_and_the_pause() {
        let hook = json!({"clientConfig": {"service": {"name": "rampmeter", "namespace": "addons"}}});
        let found = Installation::of(from(json!({"metadata": {"annotations": {PAUSED: "true"}}, "webhooks": [hook]})));
        assert!(found.is_some_and(|found| found.namespace == "addons" && found.is_paused));
        assert!(Installation::of(from(json!({"webhooks": []}))).is_none());
    }
}
