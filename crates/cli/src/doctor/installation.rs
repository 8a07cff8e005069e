//! Finds the installation from its webhook configuration, and says whether it is switched on.

use k8s_openapi::api::admissionregistration::v1::{MutatingWebhook, MutatingWebhookConfiguration};
use kube::{Api, Client, ResourceExt};
use rampmeter_api::names::{INSTALLATION, PAUSED};

use super::command::Command;
use super::finding::{Check, Finding, Read, Unread};
use super::survey::Survey;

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

pub fn check(survey: &Survey) -> Read<Vec<Finding>> {
    Ok(vec![match &survey.installation {
        Err(Unread::NotInstalled) => Check::Installation.fault(
            "rampmeter is not installed: no MutatingWebhookConfiguration of that name points to a Service.",
            "Install the Helm chart, or choose another cluster with --context.",
        ),
        Err(why) => return Err(why.into()),
        Ok(installation) if installation.is_paused => Check::Installation
            .warning("Pacing is paused, so no pod is held.", "Switch it on again:")
            .run(Command::rampmeter("resume")),
        Ok(installation) => Check::Installation.ok(format!("Installed in the namespace {}.", installation.namespace)),
    }])
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::doctor::finding::Level;
    use crate::doctor::fixtures::{from, levels, survey};

    #[test]
    fn the_configuration_gives_the_namespace_and_the_pause() {
        let hook = json!({"clientConfig": {"service": {"name": "rampmeter", "namespace": "addons"}}});
        let found = Installation::of(from(json!({"metadata": {"annotations": {PAUSED: "true"}}, "webhooks": [hook]})));
        assert!(found.is_some_and(|found| found.namespace == "addons" && found.is_paused));
        assert!(Installation::of(from(json!({"webhooks": []}))).is_none());
    }

    #[test]
    fn absence_is_a_fault_and_a_pause_is_a_warning() {
        let mut survey = survey();
        assert_eq!(levels(check(&survey)), [Level::Ok]);
        survey.installation.as_mut().unwrap().is_paused = true;
        assert_eq!(levels(check(&survey)), [Level::Warning]);
        survey.installation = Err(Unread::NotInstalled);
        assert_eq!(levels(check(&survey)), [Level::Fault]);
    }
}
