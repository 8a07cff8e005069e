//! Workloads that get less of a boost than their policy asks for, and pods that keep one for too long.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::Pod;
use rampmeter_api::admission::boost::{self, LimitRanges, Surroundings, Withheld};
use rampmeter_api::facts;
use rampmeter_core::Terms;
use rampmeter_core::warmup::LONGEST_WINDOW;

use super::command::Command;
use super::finding::{Check, Finding, Read};
use super::survey::{Survey, namespace_of};
use super::{killed, policies, workloads};
use crate::output::count;

fn is_switched_off(survey: &Survey) -> bool {
    let Ok(Some(controller)) = &survey.controller else { return false };
    let containers = controller.spec.iter().flat_map(|spec| &spec.template.spec).flat_map(|spec| &spec.containers);
    !containers.flat_map(|own| own.args.iter().flatten()).any(|flag| flag == "--boost")
}

/// The pod that the webhook would make of a template under `terms`, as far as its boost goes.
pub fn boosted(survey: &Survey, template: &Pod, terms: &Terms) -> Pod {
    lent(survey, template, terms, is_switched_off(survey).then_some(Withheld::NotEnabled))
}

/// The same if boosts were switched on, and a policy asked for one.
pub fn possible(survey: &Survey, template: &Pod) -> Pod {
    lent(survey, template, &Terms::boosting(), None)
}

fn lent(survey: &Survey, template: &Pod, terms: &Terms, obstacle: Option<Withheld>) -> Pod {
    let (mut pod, namespace) = (template.clone(), namespace_of(template));
    if terms.boost().is_some() {
        let mut quotas =
            survey.quotas.iter().flatten().filter(|quota| namespace_of(*quota) == namespace).flat_map(|own| &own.spec);
        let around = Surroundings {
            obstacle: obstacle.or(quotas.any(boost::limits_cpu).then_some(Withheld::Quota)),
            limit_ranges: LimitRanges::of(survey.limit_range_items(namespace)),
            nodes: survey.node_facts().iter().map(|node| (Some(&node.landing), node.millicores)).collect(),
        };
        boost::lend(&mut pod, terms, &around);
    }
    pod
}

/// Even the longest tail would be over.
fn is_overdue(survey: &Survey, pod: &Pod) -> bool {
    let tail = rampmeter_core::Tail { cpu: 1, lasts: LONGEST_WINDOW };
    let left = || boost::time_left(pod, &facts::of_pod(pod, survey.now)?, Some(tail), survey.now);
    !boost::open_loans(pod).is_empty() && left() == Some(0)
}

pub fn check(survey: &Survey) -> Read<Vec<Finding>> {
    let pods = || survey.pods.iter().flatten().filter(|pod| survey.covers(namespace_of(*pod)));
    // A live pod also shows what no template does, such as another tool's boost.
    let mut withheld: BTreeMap<_, _> = pods()
        .filter_map(|pod| boost::withheld(pod).map(|why| (killed::workload(pod), (why, !boost::loans(pod).is_empty()))))
        .collect();
    let mut selected = 0;
    for workload in workloads::all(survey) {
        let terms = policies::terms(survey, &workload.pod);
        selected += usize::from(terms.boost().is_some());
        let pod = boosted(survey, &workload.pod, &terms);
        withheld.extend(boost::withheld(&pod).map(|why| (workload.object, (why, !boost::loans(&pod).is_empty()))));
    }
    // The policy itself asks for the headroom.
    withheld.retain(|_, &mut (why, has_some)| why != Withheld::Headroom || !has_some);
    let warning = |(workload, (why, has_some)): (_, (Withheld, bool))| {
        let gets = if has_some { "less of a boost than its policy asks for" } else { "no boost" };
        Check::Boosts.warning(format!("It gets {gets}, because {}.", why.cause()), why.remedy()).about(workload)
    };
    let mut findings: Vec<_> = withheld.into_iter().map(warning).collect();
    if let overdue @ 1.. = pods().filter(|pod| is_overdue(survey, pod)).count() {
        let message = format!("A raised CPU limit has not been taken back from {}.", count(overdue, "pod"));
        let remedy = "Their BoostNotReturned Events may tell why. To end every boost now:";
        findings.push(Check::Boosts.warning(message, remedy).run(Command::rampmeter("release").with(["--boosts"])));
    }
    let all_good = match (selected, survey.policies.as_ref()) {
        (_, Err(why)) if findings.is_empty() => return Err(why.into()),
        (0, _) => "No policy boosts a workload.".into(),
        _ => format!("Nothing stands in the way of the boost of {}.", count(selected, "workload")),
    };
    Ok(Check::Boosts.ok_if_none(findings, all_good))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::doctor::finding::Level;
    use crate::doctor::fixtures::{ago, boosting, from, levels, survey, with_pods};

    fn asleep(resources: Value) -> Survey {
        let spec = json!({"template": {"spec": {"containers": [{"name": "app", "resources": resources}]}}});
        let web = json!({"metadata": {"namespace": "shop", "name": "web"}, "spec": spec});
        Survey { deployments: Ok(vec![from(web)]), policies: boosting(), ..survey() }
    }

    #[test]
    fn a_sleeping_workload_is_told_what_will_keep_its_boost_from_it() {
        let message = |survey: Survey| check(&survey).unwrap().remove(0).message;
        let burstable = || asleep(json!({"limits": {"cpu": "100m"}}));
        assert_eq!(levels(check(&burstable())), [Level::Ok]);
        assert!(message(asleep(json!({"limits": {"cpu": "100m", "memory": "1Gi"}}))).contains("Guaranteed"));
        let quota = json!({"metadata": {"namespace": "shop"}, "spec": {"hard": {"limits.cpu": "9"}}});
        assert!(message(Survey { quotas: Ok(vec![from(quota)]), ..burstable() }).contains("ResourceQuota"));
        assert!(message(Survey { controller: Ok(Some(from(json!({})))), ..burstable() }).contains("boost.enabled"));
    }

    #[test]
    fn a_boost_that_outlasts_any_start_is_a_warning() {
        let created = |seconds| {
            let annotations = json!({"boost.rampmeter.dev/app": "100m to 2000m"});
            let metadata = json!({"namespace": "shop", "creationTimestamp": ago(seconds), "annotations": annotations});
            let app = json!({"name": "app", "resources": {"limits": {"cpu": "2"}}});
            levels(check(&with_pods([json!({"metadata": metadata, "spec": {"containers": [app]}})])))
        };
        assert_eq!([60, 7200].map(created), [[Level::Ok], [Level::Warning]]);
    }
}
