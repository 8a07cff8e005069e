//! StartPolicies that can't be used or match nothing, and what the others ask for.

use std::sync::Arc;

use k8s_openapi::api::core::v1::{Pod, PodTemplateSpec};
use kube::ResourceExt;
use rampmeter_api::crd::policy::unmatched;
use rampmeter_core::{Labels, Policy, Terms};

use super::command::Command;
use super::finding::{Check, Finding, Object, Read};
use super::namespaces;
use super::survey::{Stored, Survey, namespace_of};

/// The labels of every pod and pod template, each after its namespace's. `None` unless all could be read.
fn all_labels(survey: &Survey) -> Option<Vec<(&Labels, &Labels)>> {
    fn of<'a>(owner: &'a impl kube::Resource, template: &'a PodTemplateSpec) -> Option<(&'a str, &'a Labels)> {
        Some((namespace_of(owner), template.metadata.as_ref()?.labels.as_ref()?))
    }
    let namespaces = survey.namespaces.as_ref().ok().filter(|_| survey.scope.is_none())?;
    let mut all: Vec<_> = survey.pods.as_ref().ok()?.iter().map(|pod| (namespace_of(pod), pod.labels())).collect();
    all.extend(survey.deployments.as_ref().ok()?.iter().filter_map(|own| of(own, &own.spec.as_ref()?.template)));
    all.extend(survey.stateful_sets.as_ref().ok()?.iter().filter_map(|own| of(own, &own.spec.as_ref()?.template)));
    all.extend(survey.jobs.as_ref().ok()?.iter().filter_map(|own| of(own, &own.spec.as_ref()?.template)));
    let cron_jobs = survey.cron_jobs.as_ref().ok()?.iter();
    all.extend(cron_jobs.filter_map(|own| of(own, &own.spec.as_ref()?.job_template.spec.as_ref()?.template)));
    Some(all.into_iter().filter_map(|(name, labels)| Some((namespaces.get(name)?.labels(), labels))).collect())
}

pub fn check(survey: &Survey) -> Read<Vec<Finding>> {
    let (policies, labels) = (survey.policies.as_ref()?, all_labels(survey));
    let judge = |(name, compiled): &Stored| {
        let finding = match compiled {
            Err(error) => Check::Policies.fault(format!("It is ignored. {error}"), "Correct it, or delete it:"),
            Ok(policy) => {
                let matched = labels.as_ref()?.iter().flat_map(|(namespace, pod)| policy.matched_by(namespace, pod));
                let message =
                    format!("No workload, awake or asleep, matches {}.", unmatched(policy, &matched.collect())?);
                Check::Policies.warning(message, "Check the labels:")
            }
        };
        Some(finding.about(Object::global("StartPolicy", name)).run(Command::kubectl(["edit", "startpolicy", name])))
    };
    let findings: Vec<_> = policies.iter().filter_map(judge).collect();
    let all_good = match policies.len() {
        0 => "There is no StartPolicy, and none is needed.".into(),
        _ if labels.is_none() && findings.is_empty() => {
            let message =
                "Every StartPolicy can be used. Whether they match anything takes every namespace's workloads.";
            return Ok(vec![Check::Policies.skipped(message)]);
        }
        number => format!("Every StartPolicy of {number} can be used."),
    };
    Ok(Check::Policies.ok_if_none(findings, all_good))
}

pub fn usable(survey: &Survey) -> impl Iterator<Item = &Arc<Policy>> {
    survey.policies.iter().flatten().filter_map(|(_, compiled)| compiled.as_ref().ok())
}

/// Whether a policy could boost any pod of the namespace.
pub fn may_boost(survey: &Survey, namespace: &str) -> bool {
    survey.namespace(namespace).is_some_and(|own| Terms::of_any_pod(usable(survey), own.labels()).boost().is_some())
}

/// None for a pod that would not be injected.
pub fn terms(survey: &Survey, pod: &Pod) -> Terms {
    let name = namespace_of(pod);
    let is_paced = namespaces::is_paced(survey, name) && !rampmeter_api::pod::has_opted_out(pod);
    survey
        .namespace(name)
        .filter(|_| is_paced)
        .map(|own| Terms::of(usable(survey), own.labels(), pod.labels()))
        .unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use rampmeter_api::crd::policy::compile;
    use serde_json::{Value, json};

    use super::*;
    use crate::doctor::fixtures::{from, survey};

    fn policy(name: &str, spec: Value) -> Stored {
        (name.into(), compile(&from(json!({"metadata": {"name": name}, "spec": spec}))).map(Arc::new))
    }

    #[test]
    fn only_a_policy_that_cannot_be_used_is_a_fault() {
        let policies = Ok(vec![policy("good", json!({})), policy("bad", json!({"spread": "99h"}))]);
        let findings = check(&Survey { policies, ..survey() }).unwrap();
        let [finding] = &findings[..] else { panic!("{findings:?}") };
        assert_eq!(finding.object, Some(Object::global("StartPolicy", "bad")));
        assert!(finding.message.contains("spec.spread"));
    }

    #[test]
    fn a_selector_that_matches_no_workload_is_a_warning_and_one_that_is_asleep_is_not() {
        let tier = |name: &str| json!({"podSelector": {"matchLabels": {"tier": name}}});
        let policies = Ok(vec![
            policy("asleep", tier("backend")),
            policy("typo", tier("bakend")),
            policy("after", json!({"after": [tier("backend"), tier("databse")]})),
        ]);
        let spec = json!({"replicas": 0, "selector": {}, "template": {"metadata": {"labels": {"tier": "backend"}}}});
        let deployments = Ok(vec![from(json!({"metadata": {"namespace": "shop"}, "spec": spec}))]);
        let findings = check(&Survey { policies, deployments, ..survey() }).unwrap();
        let [typo, after] = &findings[..] else { panic!("{findings:?}") };
        assert!(typo.message.ends_with("matches spec.podSelector."), "{typo:?}");
        assert!(after.message.ends_with("matches spec.after[1]."), "{after:?}");
    }

    #[test]
    fn the_longest_patience_of_the_usable_policies_that_match_applies() {
        let policies = vec![
            policy("all", json!({"minPatience": "1m"})),
            policy("web", json!({"minPatience": "2m", "podSelector": {"matchLabels": {"app": "web"}}})),
            policy("bank", json!({"minPatience": "3m", "namespaceSelector": {"matchLabels": {"a": "b"}}})),
            policy("garbled", json!({"minPatience": "5m", "podSelector": 7})),
        ];
        let survey = Survey { policies: Ok(policies), ..survey() };
        let patience = |app| {
            terms(&survey, &from(json!({"metadata": {"namespace": "shop", "labels": {"app": app}}}))).min_patience()
        };
        assert_eq!(["other", "web"].map(patience), [Some(60_000), Some(120_000)]);
    }
}
