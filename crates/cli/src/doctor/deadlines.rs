//! Deadlines that a wake of the paced namespaces is expected to outlast, by the planner's model.

use std::sync::Arc;

use rampmeter_core::{MINUTE, Millis};
use rampmeter_planner::{
    Assumptions, Event, Reader, Run, Scenario, ScenarioError, Strategy, Workload, long_waits, simulate,
};

use super::autoscalers::add;
use super::finding::{Check, Finding, Read};
use super::survey::{Survey, namespace_of};
use super::{namespaces, policies};
use crate::output::some_of;

/// Longer than any deadline that a wake should be held to.
const HORIZON: Millis = 60 * MINUTE;

pub fn check(survey: &Survey) -> Read<Vec<Finding>> {
    let (mut reader, is_paced) = (Reader::new(None), |namespace: &str| namespaces::is_paced(survey, namespace));
    add(&mut reader, survey.nodes.as_ref()?.values());
    add(&mut reader, survey.namespaces.as_ref()?.values());
    add(&mut reader, survey.deployments.as_ref()?.iter().filter(|own| is_paced(namespace_of(*own))));
    add(&mut reader, survey.stateful_sets.iter().flatten().filter(|own| is_paced(namespace_of(*own))));
    add(&mut reader, survey.autoscalers.iter().flatten());
    add(&mut reader, survey.limit_ranges.iter().flatten());
    add(&mut reader, survey.quotas.iter().flatten());
    add(&mut reader, survey.profiles.iter().flatten().filter_map(|stored| stored.0.as_ref().ok()));
    policies::usable(survey).for_each(|policy| reader.add_policy(Arc::clone(policy)));

    // A start of unknown cost counts as free, so that no warning rests on a guess.
    let assumed = Assumptions { startup_cpu: 1, hides_costs: false };
    let inventory = reader.finish(|_| {});
    let asleep: Vec<_> =
        inventory.workloads.iter().filter(|own| own.awake_replicas == 0).map(Workload::title).collect();
    let unknown = |what: &str, titles: &[String]| {
        (!titles.is_empty()).then(|| Check::Deadlines.skipped(format!("{what} is not known for {}.", some_of(titles))))
    };
    let mut findings = Vec::from_iter(unknown("The number of replicas after a wake", &asleep));
    let scenario = match Scenario::new(&inventory, Event::Wake, &assumed) {
        Ok(scenario) => scenario,
        Err(ScenarioError::NothingStarts { .. }) => {
            return Ok(Check::Deadlines.ok_if_none(findings, "No workload is paced."));
        }
        Err(error) => return Ok(vec![Check::Deadlines.skipped(format!("No wake can be modelled: {error}."))]),
    };
    let guessed = scenario.costs().filter(|(.., source)| source.is_guess()).map(|(title, ..)| title.into());
    findings.extend(unknown("The cost of a start", &guessed.collect::<Vec<_>>()));
    let run = Run { strategy: Strategy::Rampmeter, horizon: HORIZON, seed: 1, keeps_timelines: false };
    let waits = long_waits(&scenario, &simulate(&scenario, run, &|_| {})).into_iter();
    let remedy = "`rampmeter plan` shows that wake in full.";
    findings.extend(
        waits.map(|wait| Check::Deadlines.warning(format!("If all paced pods wake at once: {}", wait.message), remedy)),
    );
    Ok(Check::Deadlines
        .ok_if_none(findings, "A wake outlasts no progressDeadlineSeconds, nor the 5m of `helm --wait`."))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::doctor::finding::Level;
    use crate::doctor::fixtures::{app, from, levels, survey};

    #[test]
    fn a_deployment_that_waits_for_longer_than_its_deadline_is_named() {
        let messages = |cost: &str| {
            let deployment = |name: &str, replicas: u32, priority: i32| {
                let app = json!({"name": "app", "startupProbe": {"periodSeconds": 1, "failureThreshold": 60}});
                let metadata = json!({"annotations": {"rampmeter.dev/startup-cpu": cost}});
                let template = json!({"metadata": metadata, "spec": {"containers": [app], "priority": priority}});
                let spec = json!({"replicas": replicas, "progressDeadlineSeconds": 200, "template": template});
                from(json!({"metadata": {"namespace": "shop", "name": name}, "spec": spec}))
            };
            let node = json!({"metadata": {"name": "node"}, "status": {"allocatable": {"cpu": "1", "memory": "8Gi"}}});
            let deployments = Ok(vec![deployment("first", 12, 1), deployment("last", 1, 0)]);
            let findings = check(&Survey { deployments, nodes: Ok([("node".into(), from(node))].into()), ..survey() });
            findings.unwrap().into_iter().filter(|own| own.remedy.is_some()).map(|own| own.message).collect::<Vec<_>>()
        };
        let [deadline, helm] = &messages("30s")[..] else { panic!("{:?}", messages("30s")) };
        assert!(
            deadline.contains("Deployment shop/last") && deadline.contains("progressDeadlineSeconds"),
            "{deadline}"
        );
        assert!(helm.contains("helm --wait"), "{helm}");
        assert_eq!(messages("2s"), [""; 0]);
    }

    #[test]
    fn a_wake_of_unknown_size_or_cost_is_no_pass() {
        let level = |replicas: u32, cost: Option<&str>| {
            let template = json!({"metadata": {"annotations": {"rampmeter.dev/startup-cpu": cost}}, "spec": {"containers": [app()]}});
            let template = if cost.is_some() { template } else { json!({"spec": template["spec"]}) };
            let web = json!({"metadata": {"namespace": "shop", "name": "web"}, "spec": {"replicas": replicas, "template": template}});
            let node = json!({"metadata": {"name": "node"}, "status": {"allocatable": {"cpu": "1", "memory": "8Gi"}}});
            levels(check(&Survey {
                deployments: Ok(vec![from(web)]),
                nodes: Ok([("node".into(), from(node))].into()),
                ..survey()
            }))
        };
        assert_eq!(
            [level(2, Some("1s")), level(0, Some("1s")), level(2, None)],
            [[Level::Ok], [Level::Skipped], [Level::Skipped]]
        );
    }
}
