//! Deployments and StatefulSets, awake or not, whose declared or learned cost can't fit their probes even on an idle node.

use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use rampmeter_api::admission::missed;
use rampmeter_api::cluster::node;
use rampmeter_api::crd::profile::{StartProfile, Version};
use rampmeter_api::names::STARTUP_CPU;
use rampmeter_api::pod::probes::{self, kills_after};
use rampmeter_api::pod::workload::Owner;
use rampmeter_api::pod::{self, slow};
use rampmeter_core::duration::{self, to_a_tenth};
use rampmeter_core::{Cost, HoldAt, LongerProbes, Millis, Share, Source, Terms};

use super::finding::{Check, Finding, Object, Read};
use super::survey::{Survey, namespace_of};
use super::workloads::{self, Workload};
use super::{boosts, namespaces, placement, policies};
use crate::cluster;
use crate::output::count;

const ONE_CORE: u64 = 1000;

pub fn check(survey: &Survey) -> Read<Vec<Finding>> {
    let (mut findings, mut known) = (Vec::new(), 0);
    for workload in workloads::all(survey) {
        let finding = match pod::declared_cost(&workload.pod) {
            Ok(None) if workload.is_annotated => Some({
                let message = format!("{STARTUP_CPU} is on the workload, where it is ignored.");
                Check::Costs.warning(message, "Move it to spec.template.metadata.annotations.")
            }),
            Ok(declared) => {
                let cost = Cost::rank(declared, learned_cost(survey, &workload));
                known += usize::from(cost.least() > 0.0);
                judge(survey, &workload, cost).and_then(|finding| match cost.source {
                    Source::Declared => Some(finding),
                    _ => {
                        Some(Check::Costs.warning(format!("By its StartProfile: {}", finding.message), finding.remedy?))
                    }
                })
            }
            Err(error) => Some(Check::Costs.warning(format!("{error}."), "Correct it in the pod template.")),
        };
        findings.extend(finding.map(|finding| finding.about(workload.object)));
    }
    let unread = [survey.deployments.as_ref().err(), survey.stateful_sets.as_ref().err()];
    findings.extend(unread.into_iter().flatten().map(|why| Check::Costs.unread(why.into())));
    let all_good = match known {
        0 => format!("No workload declares {STARTUP_CPU}, and none has to."),
        _ => format!("The declared or learned cost fits the probes of {}.", count(known, "workload")),
    };
    Ok(Check::Costs.ok_if_none(findings, all_good))
}

fn profile<'a>(survey: &'a Survey, workload: &Workload) -> Option<&'a StartProfile> {
    let is_its = |profile: &&StartProfile| {
        let Owner { kind, name, .. } = &profile.spec.workload;
        Object::within(namespace_of(*profile), kind, name) == workload.object
    };
    survey.profiles.iter().flatten().filter_map(|stored| stored.0.as_ref().ok()).find(is_its)
}

fn learned_cost(survey: &Survey, workload: &Workload) -> Option<Cost> {
    let (images, stored) = (Version::of(&workload.pod)?.images, profile(survey, workload)?);
    Some(stored.learned().1.profile.cost()?.in_version(stored.spec.version.images == images))
}

/// That of a new pod, once admission has lengthened its probes.
fn patience(survey: &Survey, workload: &Workload, terms: &Terms) -> Option<Millis> {
    let mut pod = workload.pod.clone();
    let controller = survey.controller.as_ref().ok().and_then(Option::as_ref);
    let architectures =
        controller.and_then(cluster::architectures).unwrap_or_else(rampmeter_api::names::usual_architectures);
    let is_lengthened = namespaces::is_paced(survey, namespace_of(&pod))
        && terms.hold_at() == HoldAt::Node
        && missed::exemption(&pod, &architectures, &[]).is_none();
    let installed = controller.and_then(|own| own.spec.as_ref()?.template.spec.as_ref()).map(probes::installed);
    let relies_on_kill = profile(survey, workload).is_some_and(|own| own.spec.keeps_own_probes == Some(true));
    let setting = probes::setting(&pod, relies_on_kill, installed.unwrap_or_default());
    probes::lengthen(&mut pod, if is_lengthened { setting } else { LongerProbes::Off }, terms.min_patience());
    kills_after(slow::container(&pod)?)
}

fn judge(survey: &Survey, workload: &Workload, cost: Cost) -> Option<Finding> {
    let (pod, terms) = (&workload.pod, policies::terms(survey, &workload.pod));
    let patience = patience(survey, workload, &terms)?;
    let ceiling = ceiling(survey, &boosts::boosted(survey, pod, &terms));
    // The ceiling stands for its limit.
    let (share, cores) =
        (Share { limit_millicores: None, ..slow::share(pod)? }, |millicores: u64| millicores.max(1) as f64 / 1000.0);
    let time_on = |millicores: u64| cost.time_alone(share, cores(millicores));
    let is_too_slow_on = |millicores: u64| cost.is_too_slow_alone(share, cores(millicores), patience);
    let (needs, allowed) =
        (format!("A start needs {} of CPU", to_a_tenth(cost.least() as Millis)), to_a_tenth(patience));
    let enough = duration::text(2 * time_on(ceiling.as_ref().map_or(ONE_CORE, |most| most.millicores.min(ONE_CORE))));
    let lengthen = format!("Allow it {enough}, with a longer startup probe or a StartPolicy's spec.minPatience");

    match ceiling.filter(|ceiling| is_too_slow_on(ceiling.millicores)) {
        Some(Ceiling { millicores, source, remedy, is_firm }) => {
            let time = to_a_tenth(time_on(millicores));
            let message = format!("{needs}, so {time} even alone {source} {millicores}m. Its probes allow {allowed}.");
            // The work may be done by a container that no probe kills.
            let app_is_probed = pod.spec.iter().flat_map(|spec| &spec.containers).all(|app| kills_after(app).is_some());
            let knows_policies = survey.policies.is_ok() && survey.namespaces.is_ok();
            let is_certain = is_firm && app_is_probed && knows_policies;
            let boosted = self::ceiling(survey, &boosts::possible(survey, pod));
            let boost = match boosted
                .map(|own| own.millicores.min(ONE_CORE))
                .filter(|&own| !is_too_slow_on(own))
                .map(time_on)
            {
                Some(time) => format!(
                    " A StartPolicy with `boost: {{}}`, and the chart value boost.enabled, would bring it to {}.",
                    to_a_tenth(time)
                ),
                None => String::new(),
            };
            Some(Check::Costs.fault_if(is_certain, message, format!("{lengthen}, or {remedy}.{boost}")))
        }
        None => is_too_slow_on(ONE_CORE).then(|| {
            let message =
                format!("{needs} and its probes allow {allowed}: it is in time only on several cores at once.");
            Check::Costs.warning(message, format!("{lengthen}."))
        }),
    }
}

/// The most CPU that a start can have.
struct Ceiling {
    millicores: u64,
    source: &'static str,
    remedy: &'static str,
    is_firm: bool,
}

fn ceiling(survey: &Survey, pod: &Pod) -> Option<Ceiling> {
    let spec = pod.spec.as_ref()?;
    let limit = slow::share(pod)?.limit_millicores.map(|millicores| Ceiling {
        millicores,
        source: "under its CPU limit of",
        remedy: "raise its CPU limit",
        is_firm: true,
    });
    let nodes = survey.nodes.iter().flat_map(|nodes| nodes.values());
    let selector = spec.node_selector.iter().flatten();
    let eligible =
        nodes.clone().filter(|node| selector.clone().all(|(key, value)| node.labels().get(key) == Some(value)));
    let largest = eligible.map(|node| node::facts(node, &[]).millicores).max().map(|millicores| Ceiling {
        millicores,
        source: "on the largest node's",
        remedy: "give it a larger node",
        // Its nodes may be asleep too.
        is_firm: !nodes.clone().any(placement::is_in_pool),
    });
    limit.into_iter().chain(largest).min_by_key(|ceiling| ceiling.millicores)
}

#[cfg(test)]
mod tests {
    use rampmeter_api::names::LONGER_PROBES;
    use serde_json::{Value, json};

    use super::*;
    use crate::doctor::finding::{Level, Unread};
    use crate::doctor::fixtures::{app, boosting, from, levels, nodes, survey};

    /// Its probes allow 20 s, and are not lengthened.
    fn asleep(cost: &str, containers: Value) -> Survey {
        let template = json!({"metadata": {"annotations": {STARTUP_CPU: cost, LONGER_PROBES: "off"}}, "spec": {"containers": containers}});
        let set =
            json!({"metadata": {"namespace": "shop", "name": "db"}, "spec": {"replicas": 0, "template": template}});
        Survey { stateful_sets: Ok(vec![from(set)]), ..survey() }
    }

    fn level(survey: Survey) -> Level {
        levels(check(&survey))[0]
    }

    #[test]
    fn a_cpu_limit_stretches_a_start() {
        let mut limited = app();
        limited["resources"] = json!({"limits": {"cpu": "200m"}});
        assert_eq!(level(asleep("4s", json!([limited]))), Level::Ok);
        let finding = check(&asleep("5s", json!([limited]))).unwrap().remove(0);
        assert_eq!((finding.level, finding.object), (Level::Fault, Some(Object::within("shop", "StatefulSet", "db"))));
        let message = "A start needs 5s of CPU, so 25s even alone under its CPU limit of 200m. Its probes allow 20s.";
        assert_eq!(finding.message, message);
    }

    #[test]
    fn a_boost_is_advised_where_it_would_help_and_then_cures_it() {
        let mut limited = app();
        limited["resources"] = json!({"limits": {"cpu": "200m"}});
        let remedy = |cost| check(&asleep(cost, json!([limited]))).unwrap().remove(0).remedy.unwrap();
        assert_eq!(["5s", "50s"].map(|cost| remedy(cost).contains("boost: {}")), [true, false]);
        assert_eq!(level(Survey { policies: boosting(), ..asleep("5s", json!([limited])) }), Level::Ok);
    }

    #[test]
    fn a_learned_cost_that_cannot_fit_is_a_warning() {
        let set = json!({"metadata": {"namespace": "shop", "name": "db"}, "spec": {"template": {"spec": {"containers": [app()]}}}});
        let with_cost = |cost: u64| {
            let version = Version::of(&from(set["spec"]["template"].clone()));
            let (workload, starts) = (
                json!({"apiVersion": "apps/v1", "kind": "StatefulSet", "name": "db"}),
                json!([{"leastCpuMs": cost, "mostCpuMs": cost}]),
            );
            let profile = json!({"metadata": {"namespace": "shop"}, "spec": {"workload": workload, "version": version, "starts": starts}});
            level(Survey { stateful_sets: Ok(vec![from(set.clone())]), profiles: Ok(vec![from(profile)]), ..survey() })
        };
        assert_eq!([30_000, 90_000].map(with_cost), [Level::Ok, Level::Warning]);
    }

    #[test]
    fn a_declared_cost_that_a_profile_has_replaced_is_not_held_against_the_workload() {
        let workload = json!({"apiVersion": "apps/v1", "kind": "StatefulSet", "name": "db"});
        let starts = json!([{"leastCpuMs": 1000, "mostCpuMs": 3000, "measuredCpuMs": 2000}]);
        let spec = json!({"workload": workload, "version": {"images": [""], "requestMillicores": 0}, "starts": starts});
        let profiles = Ok(vec![from(json!({"metadata": {"namespace": "shop"}, "spec": spec}))]);
        assert_eq!(level(Survey { profiles, ..asleep("5m", json!([app()])) }), Level::Ok);
    }

    #[test]
    fn longer_probes_count_unless_the_installation_has_them_off() {
        let template = json!({"metadata": {"annotations": {STARTUP_CPU: "30s"}}, "spec": {"containers": [app()]}});
        let set = json!({"metadata": {"namespace": "shop", "name": "db"}, "spec": {"template": template}});
        let with = |flag: &str| {
            let controller = json!({"spec": {"template": {"spec": {"containers": [{"name": "a", "args": [flag]}]}}}});
            level(Survey {
                stateful_sets: Ok(vec![from(set.clone())]),
                controller: Ok(Some(from(controller))),
                ..survey()
            })
        };
        assert_eq!(["--boost", "--longer-probes=off"].map(with), [Level::Ok, Level::Fault]);
    }

    #[test]
    fn a_limit_ranges_default_stretches_a_start() {
        let limits = json!([{"type": "Container", "default": {"cpu": "200m"}}]);
        let limit_ranges = Ok(vec![from(json!({"metadata": {"namespace": "shop"}, "spec": {"limits": limits}}))]);
        assert_eq!(level(Survey { limit_ranges, ..asleep("5s", json!([app()])) }), Level::Fault);
    }

    #[test]
    fn a_start_that_needs_several_cores_is_a_fault_only_where_there_are_none() {
        let costly = || asleep("30s", json!([app()]));
        assert_eq!(level(costly()), Level::Fault);
        assert_eq!(level(Survey { nodes: nodes("4"), ..costly() }), Level::Warning);
        assert_eq!(level(Survey { nodes: Err(Unread::Forbidden("list nodes".into())), ..costly() }), Level::Warning);
    }

    #[test]
    fn min_patience_cures_it_and_may_have_where_policies_cannot_be_read() {
        let with = |policies| level(Survey { policies, ..asleep("30s", json!([app()])) });
        let patient = rampmeter_core::Policy { min_patience: Some(60_000), ..Default::default() };
        assert_eq!(with(Ok(vec![("patient".into(), Ok(patient.into()))])), Level::Ok);
        assert_eq!(with(Err(Unread::Forbidden("list startpolicies".into()))), Level::Warning);
    }

    #[test]
    fn an_impatient_proxy_or_no_probe_at_all_is_no_fault() {
        let patient = json!({"name": "slow", "startupProbe": {"failureThreshold": 60}});
        assert_eq!(level(asleep("30s", json!([patient, app()]))), Level::Ok);
        assert_eq!(level(asleep("30s", json!([{"name": "unprobed"}, app()]))), Level::Warning);
        assert_eq!(level(asleep("30s", json!([{"name": "unprobed"}]))), Level::Ok);
    }

    #[test]
    fn a_cost_that_cannot_be_read_is_a_warning() {
        assert_eq!(level(asleep("soon", json!([app()]))), Level::Warning);
    }
}
