//! What happens to a pod that is created while no replica answers.

use std::collections::BTreeMap;

use kube::api::{ApiResource, DynamicObject, GroupVersionKind};
use kube::{Api, Client, ResourceExt};
use rampmeter_api::crd::permit::{InjectionPermit, InjectionPermitSpec};
use rampmeter_api::names::INSTALLATION;

use super::command::Command;
use super::finding::{Check, Finding, Read, Unread};
use super::namespaces::is_paced;
use super::placement::{self, Placement};
use super::replicas;
use super::survey::Survey;
use crate::output::some_of;

async fn has_policy(client: &Client) -> Read<bool> {
    for version in ["v1", "v1beta1"] {
        let kind = GroupVersionKind::gvk("admissionregistration.k8s.io", version, "MutatingAdmissionPolicyBinding");
        let api = Api::<DynamicObject>::all_with(client.clone(), &ApiResource::from_gvk(&kind));
        match api.get(INSTALLATION).await {
            Err(kube::Error::Api(status)) if status.code == 404 => {}
            Err(error) => return Err(Unread::of("get the MutatingAdmissionPolicyBinding rampmeter", error)),
            Ok(_) => return Ok(true),
        }
    }
    Ok(false)
}

pub async fn check(client: &Client, survey: &Survey) -> Read<Vec<Finding>> {
    let mut webhooks = survey.installation.as_ref()?.webhooks.iter();
    if webhooks.any(|hook| hook.failure_policy.as_deref() == Some("Fail")) {
        return Ok(vec![fails_closed()]);
    }
    if !has_policy(client).await? {
        return without_policy(survey).map(|finding| vec![finding]);
    }
    let permit = Api::<InjectionPermit>::all(client.clone()).get_opt(INSTALLATION).await;
    let permit = permit.map_err(|error| Unread::of("get the InjectionPermit rampmeter", error))?;
    judge(survey, &permit.map(|permit| permit.spec).unwrap_or_default())
}

/// The node on which a replica runs and should stay.
fn staying_replica(survey: &Survey) -> Read<Option<String>> {
    let is_up = survey.controller.as_ref()?.as_ref().is_some_and(|own| replicas::ready(own) > 0);
    Ok(if let (true, Placement::Staying(node)) = (is_up, placement::of(survey)?) { Some(node) } else { None })
}

fn without_policy(survey: &Survey) -> Read<Finding> {
    Ok(match staying_replica(survey)? {
        Some(node) => Check::Night.ok(format!(
            "A replica should stay up, on {node}. Keep it so, since no MutatingAdmissionPolicy stands in for it here."
        )),
        None => Check::Night.warning(
            "No replica is sure to be up when the wake comes, and no MutatingAdmissionPolicy stands in, so it may be unpaced.",
            "Keep a replica on a node that stays up, with the chart's nodeSelector. Or, on a cluster that serves that \
             kind, set injection.policy to auto.",
        ),
    })
}

fn fails_closed() -> Finding {
    let patch = r#"{"webhooks":[{"name":"inject.rampmeter.dev","failurePolicy":"Ignore"}]}"#;
    Check::Night
        .warning(
            "The webhook's failurePolicy is Fail. While no replica answers, no pod can be created in a paced \
             namespace, not even to replace a failed one, and `rampmeter pause` does not help.",
            "If you have chosen that, keep this for an emergency. Otherwise set webhook.failurePolicy to Ignore:",
        )
        .run(Command::kubectl(["patch", "mutatingwebhookconfiguration", INSTALLATION, "-p", patch]))
}

fn judge(survey: &Survey, permit: &InjectionPermitSpec) -> Read<Vec<Finding>> {
    if permit.paused {
        return Ok(vec![Check::Night.skipped("No pod is injected while pacing is paused.")]);
    }
    let (mut covered, mut untried, mut withheld) = (Vec::new(), Vec::new(), BTreeMap::<_, Vec<_>>::new());
    let image_failed = permit.doubted_since.map(|_| "the waiter's image has failed, and has run in no later pod");
    for (name, namespace) in survey.namespaces.as_ref()? {
        let own = permit.namespaces.get(name).filter(|own| own.uid == namespace.uid().unwrap_or_default());
        match own.map(|own| image_failed.or(own.withheld.as_deref())) {
            _ if !survey.covers(name) || !is_paced(survey, name) => {}
            Some(Some(cause)) => withheld.entry(cause).or_default().push(name),
            Some(None) => covered.push(name),
            None => untried.push(name),
        }
    }
    let warning = |(cause, names): (&str, Vec<_>)| {
        Check::Night.warning(
            format!("Pods created while no replica runs start unpaced in {}: {cause}.", some_of(&names)),
            "Put that right and restart one workload there, or keep a replica on a node that stays up.",
        )
    };
    let mut findings: Vec<_> = withheld.into_iter().map(warning).collect();
    if !covered.is_empty() {
        let but = if permit.foreign_nodes.is_empty() { "" } else { ", unless they could land on another platform" };
        let message = format!("Pods get a waiter even while no replica runs in {}{but}.", some_of(&covered));
        findings.push(Check::Night.ok(message));
    }
    if !untried.is_empty() {
        let (names, remedy) = (some_of(&untried), "To cover the night without a replica, restart one workload there.");
        findings.push(match staying_replica(survey) {
            Ok(Some(node)) => Check::Night.ok(format!("A replica on {node} should stay up for {names}. {remedy}")),
            Ok(None) => Check::Night
                .warning(format!("No waiter has run in {names} yet, so a wake there may be unpaced."), remedy),
            Err(why) => Check::Night.unread(why),
        });
    }
    Ok(Check::Night.ok_if_none(findings, "The MutatingAdmissionPolicy is installed."))
}

#[cfg(test)]
mod tests {
    use rampmeter_api::crd::permit::NamespacePermit;
    use rampmeter_api::names::ENABLED;
    use serde_json::json;

    use super::*;
    use crate::doctor::finding::Level;
    use crate::doctor::fixtures::{from, levels, namespaces, survey};

    fn with_replica(node: serde_json::Value) -> Survey {
        let controller = Ok(Some(from(json!({"status": {"readyReplicas": 1}}))));
        let (replicas, nodes) =
            (Ok(vec![from(json!({"spec": {"nodeName": "a"}}))]), Ok([("a".into(), from(node))].into()));
        Survey { controller, replicas, nodes, ..survey() }
    }

    #[test]
    fn without_the_policy_it_is_ok_only_if_a_replica_will_be_up() {
        let spot = json!({"metadata": {"labels": {"cloud.google.com/gke-spot": "true"}}});
        let levels =
            [with_replica(json!({})), with_replica(spot), survey()].map(|own| without_policy(&own).unwrap().level);
        assert_eq!(levels, [Level::Ok, Level::Warning, Level::Warning]);
    }

    #[test]
    fn a_namespace_that_the_policy_leaves_out_needs_a_replica() {
        let paced = || namespaces(&["bank", "new", "shop"].map(|name| (name, ENABLED)));
        let [attended, alone] = [with_replica(json!({})), survey()].map(|own| Survey { namespaces: paced(), ..own });
        let gated = NamespacePermit { withheld: Some("gates".into()), ..NamespacePermit::default() };
        let namespaces = [("bank".into(), gated), ("shop".into(), NamespacePermit::default())].into();
        let mut permit = InjectionPermitSpec { namespaces, ..InjectionPermitSpec::default() };
        assert_eq!(levels(judge(&attended, &permit)), [Level::Warning, Level::Ok, Level::Ok]);
        assert_eq!(levels(judge(&alone, &permit)), [Level::Warning, Level::Ok, Level::Warning]);
        permit.doubted_since = Some(attended.now);
        assert_eq!(levels(judge(&attended, &permit)), [Level::Warning, Level::Ok]);
    }
}
