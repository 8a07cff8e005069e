//! What a boost writes on a pod, what keeps it from doing so, and how it is undone.

use std::sync::Arc;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::{LimitRangeItem, Pod};
use rampmeter_api::admission::boost::{self, LimitRanges, Surroundings, Withheld};
use rampmeter_api::admission::shield;
use rampmeter_api::cluster::node::Landing;
use rampmeter_api::pod::resources::{cpu_share, requests};
use rampmeter_api::{facts, pod};
use rampmeter_core::{Labels, Limits, MINUTE, Policy, Rate, SECOND, Tail, Terms, Ticket};
use serde_json::{Value, from_value, json};

fn container(name: &str, request: &str, limit: &str) -> Value {
    json!({"name": name, "resources": {"requests": {"cpu": request}, "limits": {"cpu": limit}}})
}

fn with(change: Value) -> Pod {
    let mut pod = json!({"metadata": {}, "spec": {"containers": [container("app", "50m", "100m")]}});
    json_patch::merge(&mut pod, &change);
    from_value(pod).unwrap()
}

/// Its CPU limit then, and the cause of any shortfall.
fn lent_under(mut pod: Pod, terms: &Terms, around: &Surroundings) -> (Option<u64>, Option<Withheld>) {
    let before = pod.spec.clone().unwrap();
    boost::lend(&mut pod, terms, around);
    let (after, outcome) = (pod.spec.clone().unwrap(), boost::withheld(&pod));
    assert_eq!((requests(&after), cpu_share(&after).tier), (requests(&before), cpu_share(&before).tier));
    boost::undo(&mut pod);
    assert_eq!(cpu_share(pod.spec.as_ref().unwrap()), cpu_share(&before));
    assert_eq!((boost::loans(&pod), boost::withheld(&pod)), (vec![], None));
    (cpu_share(&after).limit_millicores, outcome)
}

fn lent(pod: Pod) -> (Option<u64>, Option<Withheld>) {
    lent_under(pod, &Terms::boosting(), &Surroundings::default())
}

fn boosted() -> Pod {
    let mut pod = with(json!({}));
    boost::lend(&mut pod, &Terms::boosting(), &Surroundings::default());
    pod
}

#[test]
fn a_pod_that_a_boost_could_harm_keeps_its_limit_and_is_told_why() {
    assert_eq!(lent(with(json!({}))), (Some(2000), None));
    assert_eq!(lent(with(json!({"spec": {"containers": [{"name": "unlimited"}]}}))), (None, None));
    let whole = json!({"cpu": "100m", "memory": "1Gi"});
    let mut restarting = container("app", "50m", "100m");
    restarting["resizePolicy"] = json!([{"resourceName": "cpu", "restartPolicy": "RestartContainer"}]);
    let apps = |app: Value| json!({"spec": {"containers": [app]}});
    for (change, cause) in [
        (apps(json!({"name": "app", "resources": {"requests": whole, "limits": whole}})), Withheld::Guaranteed),
        (apps(restarting), Withheld::ResizePolicy),
        (apps(container("app", "200m", "100m")), Withheld::Invalid),
        (json!({"spec": {"resources": {"limits": {"cpu": "1"}}}}), Withheld::PodLevelResources),
        (json!({"spec": {"resources": {"limits": {"memory": "1Gi"}}}}), Withheld::PodLevelResources),
        (json!({"spec": {"resources": {"requests": {"cpu": "100m"}}}}), Withheld::PodLevelResources),
        (json!({"spec": {"runtimeClassName": "kata"}}), Withheld::RuntimeClass),
        (json!({"metadata": {"annotations": {"vpaCPUStartupBoost/app": "{}"}}}), Withheld::OtherTool),
        (json!({"metadata": {"labels": {"autoscaling.x-k8s.io/startup-cpu-boost": "a"}}}), Withheld::OtherTool),
    ] {
        assert_eq!(lent(with(change)), (Some(100), Some(cause)));
    }
}

#[test]
fn a_boost_stays_within_limit_ranges() {
    let under = |item: Value| {
        let limit_ranges = LimitRanges::of([&from_value::<LimitRangeItem>(item).unwrap()]);
        let pod =
            with(json!({"spec": {"containers": [container("app", "50m", "100m"), container("b", "50m", "100m")]}}));
        lent_under(pod, &Terms::boosting(), &Surroundings { limit_ranges, ..Surroundings::default() })
    };
    let cut = |limit| (Some(limit), Some(Withheld::LimitRange));
    assert_eq!(under(json!({"type": "Container", "max": {"cpu": "2"}})), (Some(4000), None));
    assert_eq!(under(json!({"type": "Container", "max": {"cpu": "500m"}})), cut(1000));
    assert_eq!(under(json!({"type": "Container", "maxLimitRequestRatio": {"cpu": "10"}})), cut(998));
    assert_eq!(under(json!({"type": "Pod", "max": {"cpu": "700m"}})), cut(700));
    assert_eq!(under(json!({"type": "Pod", "maxLimitRequestRatio": {"cpu": "2"}})), cut(200));
    assert_eq!(under(json!({"type": "Pod", "min": {"cpu": "300m"}})), (Some(200), Some(Withheld::Invalid)));
}

#[test]
fn only_nodes_that_it_could_land_on_bound_a_boost() {
    let node = |pool: &str, version: &str| {
        let node = json!({"metadata": {"labels": {"pool": pool}}, "status": {"nodeInfo": {"kubeletVersion": version}}});
        Landing::of(&from_value(node).unwrap())
    };
    let (old, new) = (node("old", "v1.32.4"), node("new", "v1.33.1-gke.5"));
    let around = Surroundings { nodes: vec![(Some(&old), 1000), (Some(&new), 2000)], ..Surroundings::default() };
    let policy = Arc::new(Policy { headroom: 25, boost: Some(Default::default()), ..Policy::default() });
    let lent = |change| lent_under(with(change), &Terms::of([&policy], &Labels::new(), &Labels::new()), &around);
    assert_eq!(lent(json!({})), (Some(100), Some(Withheld::NoResize)));
    assert_eq!(lent(json!({"spec": {"nodeSelector": {"pool": "new"}}})), (Some(1500), Some(Withheld::Headroom)));
}

#[test]
fn a_limit_that_somebody_else_has_set_is_theirs_unless_the_vpa_scaled_it_from_ours() {
    let changed = |request: &str, limit: &str, annotation: &str| {
        let mut pod = boosted();
        pod.spec.as_mut().unwrap().containers = vec![from_value(container("app", request, limit)).unwrap()];
        pod.metadata.annotations.as_mut().unwrap().insert(annotation.into(), String::new());
        let returned = boost::open_loans(&pod).pop().map(|loan| loan.own_millicores);
        boost::undo(&mut pod);
        (returned, cpu_share(&pod.spec.unwrap()).limit_millicores.unwrap())
    };
    assert_eq!(changed("50m", "2", "other"), (Some(100), 100));
    assert_eq!(changed("50m", "700m", "other"), (None, 700));
    assert_eq!(changed("150m", "6", "vpaUpdates"), (None, 300));
    assert_eq!(changed("150m", "2", "vpaUpdates"), (Some(150), 150));
}

#[test]
fn a_forged_annotation_raises_no_limit() {
    for text in ["4000m to 100m", "0m to 100m", "100m", "-1m to 100m", ""] {
        assert_eq!(boost::loans(&with(json!({"metadata": {"annotations": {"boost.rampmeter.dev/app": text}}}))), []);
    }
}

#[test]
fn every_boost_has_an_end_once_nothing_holds_its_pod() {
    let at = |second| json!(Timestamp::from_second(second).unwrap());
    let seconds_left = |probe: &str, state: Value, is_ready: bool, tail: u64| {
        let mut app = container("app", "50m", "2");
        app[probe] = json!({"periodSeconds": 1, "failureThreshold": 61});
        let status = json!({
            "conditions": [{"type": "ContainersReady", "status": "True", "lastTransitionTime": at(115)}],
            "containerStatuses": [{"name": "app", "state": state, "ready": is_ready}],
        });
        let pod =
            with(json!({"metadata": {"creationTimestamp": at(0)}, "spec": {"containers": [app]}, "status": status}));
        let (now, tail) = (Timestamp::from_second(120).unwrap(), Tail { cpu: tail, lasts: tail * SECOND });
        boost::time_left(&pod, &facts::of_pod(&pod, now).unwrap(), Some(tail), now).unwrap() / SECOND
    };
    let running = || json!({"running": {"startedAt": at(100)}});
    assert_eq!(seconds_left("startupProbe", running(), true, 0), 0);
    assert_eq!(seconds_left("startupProbe", running(), true, 45), 40);
    assert_eq!(seconds_left("livenessProbe", running(), true, 0), 40);
    assert_eq!(seconds_left("readinessProbe", running(), false, 0), 280);
    assert_eq!(seconds_left("startupProbe", json!({"waiting": {"reason": "ErrImagePull"}}), false, 0), 3480);
}

#[test]
fn a_shield_is_a_duration_and_never_replaces_the_owners_own() {
    const KEY: &str = "karpenter.sh/do-not-disrupt";
    let shielded = |own: Value| {
        let ticket = Ticket::first(0, 10 * MINUTE).to_text();
        let mut pod = with(json!({"metadata": {"annotations": {"rampmeter.dev/ticket": ticket, KEY: own}}}));
        shield::raise(&mut pod, &Terms::default());
        let (value, is_ours) = (pod::annotation(&pod, KEY).unwrap().to_owned(), shield::is_up(&pod));
        shield::undo(&mut pod);
        (value, is_ours, pod::annotation(&pod, KEY).is_some())
    };
    assert_eq!(shielded(Value::Null), ("185m".into(), true, false));
    assert_eq!(shielded("true".into()), ("true".into(), false, true));
}

#[test]
fn a_shield_outlasts_the_longest_hold_that_its_policies_allow() {
    let lasts = |policy: Policy| {
        let terms = Terms::of([&Arc::new(policy)], &Labels::new(), &Labels::new());
        let ticket = terms.first_ticket(0, 15 * MINUTE).to_text();
        let mut pod = with(json!({"metadata": {"annotations": {"rampmeter.dev/ticket": ticket}}}));
        shield::raise(&mut pod, &terms);
        pod::annotation(&pod, "karpenter.sh/do-not-disrupt").unwrap().to_owned()
    };
    let cluster = Limits { rate: Some(Rate { pods: 1, per: MINUTE }), ..Limits::default() };
    assert_eq!(lasts(Policy::default()), "185m");
    assert_eq!(lasts(Policy { cluster, ..Policy::default() }), "2165m");
    assert_eq!(lasts(Policy { cluster, max_wait: Some(10 * MINUTE), ..Policy::default() }), "20m");
}
