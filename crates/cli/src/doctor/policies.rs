//! StartPolicies, read without their type, so that one of any shape or version harms no other.

use std::collections::BTreeMap;

use jiff::SignedDuration;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::api::{ApiResource, DynamicObject, GroupVersionKind, ListParams};
use kube::core::{Selector, SelectorExt};
use kube::{Api, Client, ResourceExt};
use rampmeter_core::Millis;
use serde::Deserialize;
use serde_json::Value;

use super::command::Command;
use super::finding::{Check, Finding, Object, Read, Unread};
use super::survey::Survey;
use crate::cluster::list_all;

type Labels = BTreeMap<String, String>;

/// Without the CRD there are none.
pub async fn read(client: &Client) -> Read<Vec<DynamicObject>> {
    let kind = GroupVersionKind::gvk("rampmeter.dev", "v1alpha1", "StartPolicy");
    let api = Api::all_with(client.clone(), &ApiResource::from_gvk_with_plural(&kind, "startpolicies"));
    match list_all(&api, ListParams::default()).await {
        Err(kube::Error::Api(status)) if status.code == 404 => Ok(Vec::new()),
        listed => listed.map_err(|error| Unread::of("list startpolicies", error)),
    }
}

pub fn check(survey: &Survey) -> Read<Vec<Finding>> {
    let policies = survey.policies.as_ref()?;
    let judge = |policy: &DynamicObject| {
        let (name, message) = (policy.name_any(), format!("It is not Ready: {}", objection(policy)?));
        let fault = Check::Policies.fault(message, "Correct it, or delete it:");
        Some(fault.about(Object::global("StartPolicy", &name)).run(Command::kubectl(["edit", "startpolicy", &name])))
    };
    let all_good = match policies.len() {
        0 => "There is no StartPolicy, and none is needed.".into(),
        number => format!("No StartPolicy of {number} reports a problem."),
    };
    Ok(Check::Policies.ok_if_none(policies.iter().filter_map(judge).collect(), all_good))
}

fn objection(policy: &DynamicObject) -> Option<&str> {
    let conditions = policy.data["status"]["conditions"].as_array()?;
    let ready = conditions.iter().find(|condition| condition["type"] == "Ready" && condition["status"] == "False")?;
    let mut words = ["message", "reason"].into_iter().filter_map(|field| ready[field].as_str());
    Some(words.find(|words| !words.is_empty()).unwrap_or("no reason is given"))
}

/// The patience that policies give a pod with these labels, if it is injected.
pub fn min_patience(policies: &[DynamicObject], namespace: &Labels, pod: &Labels) -> Option<Millis> {
    let given = |policy: &DynamicObject| {
        let spec = &policy.data["spec"];
        let patience: SignedDuration = spec["minPatience"].as_str()?.parse().ok()?;
        let applies = selects(&spec["namespaceSelector"], namespace) && selects(&spec["podSelector"], pod);
        Millis::try_from(patience.as_millis()).ok().filter(|_| applies && objection(policy).is_none())
    };
    policies.iter().filter_map(given).max()
}

fn selects(selector: &Value, labels: &Labels) -> bool {
    let parsed = || Selector::try_from(LabelSelector::deserialize(selector).ok()?).ok();
    selector.is_null() || parsed().is_some_and(|selector| selector.matches(labels))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::doctor::fixtures::{from, survey};

    fn policy(name: &str, spec: Value, ready: &str) -> DynamicObject {
        let condition = json!({"type": "Ready", "status": ready, "message": "spec.spread is too long"});
        from(json!({"metadata": {"name": name}, "spec": spec, "status": {"conditions": [condition]}}))
    }

    #[test]
    fn only_a_policy_that_says_it_is_not_ready_is_a_fault() {
        let odd = from(json!({"metadata": {"name": "odd"}, "status": "garbled"}));
        let policies = Ok(vec![odd, policy("good", json!({}), "True"), policy("bad", json!({}), "False")]);
        let findings = check(&Survey { policies, ..survey() }).unwrap();
        let [finding] = &findings[..] else { panic!("{findings:?}") };
        assert_eq!(finding.object, Some(Object::global("StartPolicy", "bad")));
        assert!(finding.message.contains("spec.spread"));
    }

    #[test]
    fn the_longest_patience_of_the_usable_policies_that_match_applies() {
        let policies = [
            policy("all", json!({"minPatience": "1m"}), "True"),
            policy("web", json!({"minPatience": "2m", "podSelector": {"matchLabels": {"app": "web"}}}), "True"),
            policy("bank", json!({"minPatience": "3m", "namespaceSelector": {"matchLabels": {"a": "b"}}}), "True"),
            policy("unready", json!({"minPatience": "4m"}), "False"),
            policy("garbled", json!({"minPatience": "5m", "podSelector": 7}), "True"),
        ];
        assert_eq!(min_patience(&policies, &Labels::new(), &Labels::new()), Some(60_000));
        assert_eq!(min_patience(&policies, &Labels::new(), &from(json!({"app": "web"}))), Some(120_000));
    }
}
