//! `plan` and `jitter`. How near the model is to a real node is for `cargo xtask bench fidelity` to show.

mod command;

use command::{json_of, rampmeter};
use rampmeter_api::names::LONGER_PROBES;
use serde_json::{Value, json};

const MORNING: &str = include_str!("../../../examples/morning.yaml");

fn deployment(name: &str, replicas: u32, cost: Option<&str>, patience: u32) -> Value {
    let container = json!({
        "name": "app",
        "resources": {"requests": {"cpu": "10m"}},
        "startupProbe": {"periodSeconds": 1, "failureThreshold": patience},
    });
    let metadata = json!({"labels": {"app": name}, "annotations": {"rampmeter.dev/startup-cpu": cost}});
    let template = json!({"metadata": metadata, "spec": {"containers": [container]}});
    json!({"kind": "Deployment", "metadata": {"name": name}, "spec": {"replicas": replicas, "template": template}})
}

fn policy(spec: Value) -> Value {
    json!({"kind": "StartPolicy", "metadata": {"name": "rule"}, "spec": spec})
}

fn plan(flags: &[&str], objects: Value) -> Value {
    json_of(&[&["plan", "--node-cpu=1"], flags].concat(), objects.to_string())
}

/// The time until all are Ready, and the restarts.
fn result(plan: &Value, strategy: &str) -> (Option<f64>, u64) {
    let own = plan["strategies"].as_array().unwrap().iter().find(|own| own["name"] == strategy).unwrap();
    (own["allReadySeconds"].as_f64(), own["restarts"].as_u64().unwrap())
}

#[test]
fn the_example_tells_the_known_story_and_the_same_one_each_time() {
    let plan = json_of(&["plan"], MORNING);
    let [unpaced, by_hand, paced] = ["unpaced", "fixed-rate", "rampmeter"].map(|name| result(&plan, name));
    assert!(unpaced.0 > Some(7200.0) && unpaced.1 > 100, "{unpaced:?}");
    assert!(paced.0.is_some() && paced.0 < by_hand.0 && by_hand.0 < Some(600.0), "{paced:?} {by_hand:?}");
    assert_eq!((by_hand.1, paced.1, &plan["restsOnGuess"]), (0, 0, &json!(false)));
    assert_eq!(json_of(&["plan"], MORNING), plan);
    assert_ne!(json_of(&["plan", "--seed=2"], MORNING), plan);
}

#[test]
fn a_start_that_is_too_slow_alone_never_settles_and_fails_the_check_until_it_gets_patience() {
    let slow = deployment("slow", 1, Some("90s"), 10);
    let hopeless = plan(&["--horizon=10m"], json!([slow]));
    assert_eq!((result(&hopeless, "rampmeter").0, &hopeless["advice"][0]["topic"]), (None, &json!("impatientProbe")));
    assert!(result(&hopeless, "long-probes").0.is_some());

    let passes =
        |objects: Value| rampmeter(&["plan", "-f-", "--nodes=1", "--fail-on-restarts"], objects.to_string()).is_success;
    assert!(!passes(json!([slow])));
    assert!(passes(json!([slow, policy(json!({"minPatience": "2m"}))])));
}

#[test]
fn only_pacing_has_longer_probes_also_for_a_pod_from_a_dump_and_not_where_the_installation_has_them_off() {
    let slow = deployment("slow", 1, Some("30s"), 10);
    let mut dumped = deployment("slow", 1, Some("30s"), 70)["spec"]["template"].take();
    (dumped["kind"], dumped["metadata"]["name"]) = ("Pod".into(), "slow".into());
    dumped["metadata"]["annotations"]["probes.rampmeter.dev/app"] = "failureThreshold 10 to 70".into();
    let mut controller = deployment("rampmeter", 0, None, 10);
    controller["spec"]["template"]["spec"]["containers"][0]["args"] = json!(["controller", "--longer-probes=off"]);
    let settles = |objects: Value| {
        let plan = plan(&["--horizon=10m"], objects);
        ["unpaced", "fixed-rate", "rampmeter"].map(|name| result(&plan, name).0.is_some())
    };
    assert_eq!([json!([slow]), json!([dumped])].map(settles), [[false, false, true]; 2]);
    assert_eq!(settles(json!([slow, controller])), [false; 3]);
}

#[test]
fn a_boost_is_advised_and_modelled_only_where_the_webhook_would_give_it() {
    let mut slow = deployment("slow", 6, Some("4s"), 20);
    slow["spec"]["template"]["spec"]["containers"][0]["resources"]["limits"] = json!({"cpu": "100m"});
    slow["spec"]["template"]["metadata"]["annotations"][LONGER_PROBES] = "off".into();
    let (boost, flags) = (policy(json!({"boost": {}})), ["--horizon=10m"]);
    let advice = |plan: &Value| plan["advice"][0]["message"].as_str().unwrap_or_default().to_owned();
    assert!(advice(&plan(&flags, json!([slow]))).contains("`boost: {}`"));

    let boosted = plan(&flags, json!([slow, boost]));
    assert!(matches!(result(&boosted, "rampmeter"), (Some(..40.0), 0)), "{boosted:#}");
    assert_eq!((result(&boosted, "unpaced").0, advice(&boosted)), (None, String::new()));

    let quota = json!({"kind": "ResourceQuota", "metadata": {"name": "q"}, "spec": {"hard": {"limits.cpu": "9"}}});
    for (plan, cause) in [
        (plan(&flags, json!([slow, boost, quota])), "ResourceQuota"),
        (plan(&["--horizon=10m", "--event=reboot"], json!([slow, boost])), "works once"),
    ] {
        assert!(result(&plan, "rampmeter").0.is_none() && advice(&plan).contains(cause), "{plan:#}");
    }
}

#[test]
fn a_sidecars_short_probe_is_not_held_against_its_apps_start() {
    let plain = deployment("web", 6, Some("20s"), 40);
    let mut meshed = plain.clone();
    let probe = json!({"periodSeconds": 1, "failureThreshold": 4});
    meshed["spec"]["template"]["spec"]["initContainers"] =
        json!([{"name": "proxy", "restartPolicy": "Always", "startupProbe": probe}]);
    let [plain, meshed] = [plain, meshed].map(|workload| result(&plan(&["--nodes=1"], json!([workload])), "rampmeter"));
    assert_eq!((meshed, meshed.1), (plain, 0));
}

#[test]
fn policies_in_the_input_apply_across_nodes() {
    let (quick, rate) = (deployment("quick", 12, Some("100ms"), 30), json!({"rate": {"pods": 2, "per": "1m"}}));
    let minutes = |level: &str| {
        result(&plan(&["--nodes=3"], json!([quick, policy(json!({level: rate}))])), "rampmeter").0.unwrap() as u64 / 60
    };
    assert_eq!([minutes("perNode"), minutes("cluster")], [1, 5]);
}

#[test]
fn a_misspelt_field_or_a_misplaced_annotation_is_named() {
    let mut web = deployment("web", 1, None, 30);
    web["metadata"]["annotations"] = json!({"rampmeter.dev/startup-cpu": "3s"});
    let input = json!([web, policy(json!({"after": [{"podSelector": {"matchLabel": {}}}]}))]);
    let outcome = rampmeter(&["plan", "-f-", "--nodes=1"], input.to_string());
    assert!(outcome.stderr.contains("StartPolicy rule: spec.after[0].podSelector.matchLabel: there is no such field"));
    assert!(outcome.stderr.contains("only in spec.template.metadata") && outcome.stdout.contains("needs 1s"));
    assert!(!outcome.is_success && !outcome.stdout.contains("guess") && outcome.stdout.contains("no all-clear"));
}

#[test]
fn a_reboot_stampedes_one_node_and_a_drain_moves_its_pods() {
    let fleet = json!([deployment("web", 40, Some("2s"), 15)]);
    for event in ["--event=reboot", "--event=drain"] {
        let plan = plan(&["--nodes=2", event], fleet.clone());
        assert_eq!(plan["pods"], 20);
        assert!(result(&plan, "unpaced").1 > 10 && result(&plan, "rampmeter").1 == 0, "{plan}");
    }
    assert_eq!(plan(&["--nodes=1", "--event=drain"], fleet)["unplacedPods"], 40);
}

#[test]
fn advice_names_slow_limits_and_pods_that_do_not_fit() {
    let with = |name: &str, resources: Value| {
        let mut own = deployment(name, 3, Some("2s"), 60);
        own["spec"]["template"]["spec"]["containers"][0]["resources"] = resources;
        own
    };
    let plan = plan(
        &[],
        json!([
            with("capped", json!({"limits": {"cpu": "100m"}})),
            with("large", json!({"requests": {"cpu": "300m"}}))
        ]),
    );
    let topics: Value =
        plan["advice"].as_array().unwrap().iter().map(|own| json!([own["topic"], own["workload"]])).collect();
    assert_eq!(topics, json!([["doesNotFit", "Deployment default/large"], ["slowLimit", "Deployment default/capped"]]));
    assert_eq!((&plan["pods"], &plan["unplacedPods"]), (&json!(5), &json!(1)));
}

#[test]
fn a_guess_is_marked_everywhere_and_a_name_stays_text() {
    let input = json!([deployment("<script>\u{1b}[2J", 2, None, 60)]).to_string();
    let page = tempfile::NamedTempFile::new().unwrap();
    let text = rampmeter(&["plan", "-f-", "--nodes=1", "--report", page.path().to_str().unwrap()], &input).stdout;
    assert!(text.contains("guess") && !text.contains('\u{1b}'), "{text}");
    let page = std::fs::read_to_string(page).unwrap();
    assert!(page.contains("guess") && page.contains("script") && !page.contains("<script"));
    assert_eq!(json_of(&["plan", "--nodes=1"], input)["costs"][0]["source"], "guess");
}

#[test]
fn a_stored_profile_gives_the_cost() {
    let spec = json!({
        "workload": {"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"},
        "version": {"images": [""], "requestMillicores": 10},
        "starts": [{"leastCpuMs": 2500, "mostCpuMs": 3500}],
    });
    let profile = json!({"kind": "StartProfile", "metadata": {"name": "deployment-web"}, "spec": spec});
    let cost = &plan(&[], json!([deployment("web", 2, None, 60), profile]))["costs"][0];
    assert_eq!((&cost["source"], &cost["startupCpuSeconds"]), (&json!("profile"), &json!(3.0)));
}

#[test]
fn jitter_breaks_up_the_spikes_of_5000_leases() {
    let answer: Value = serde_json::from_str(&rampmeter(&["jitter", "leases", "-o", "json"], "").stdout).unwrap();
    let figures =
        |run: usize| ["factor", "min", "max", "stddev"].map(|name| answer["runs"][run][name].as_f64().unwrap());
    let ([_, least, most, plain], [factor, jittered_least, jittered_most, jittered]) = (figures(0), figures(1));
    assert!(least == 0.0 && most > 200.0 && plain > 7.0 * jittered, "{:?}", figures(0));
    assert!(factor == 0.04 && jittered_least >= 25.0 && jittered_most <= 80.0, "{:?}", figures(1));
}

#[test]
fn gates_pace_a_wake_by_their_limit_alone() {
    let gated = |most: u32| {
        let rule = policy(json!({"holdAt": "Scheduling", "cluster": {"maxStarting": most}}));
        result(&plan(&["--horizon=5m"], json!([deployment("web", 30, Some("2s"), 15), rule])), "rampmeter")
    };
    assert!(matches!(gated(3), (Some(60.0..90.0), 0)), "{:?}", gated(3));
    assert!(gated(30).1 > 0);
}

#[test]
fn steering_spreads_a_burst_that_an_empty_node_would_take_alone() {
    let node = |name: &str| {
        let status = json!({"allocatable": {"cpu": "1", "memory": "1Gi"}});
        json!({"kind": "Node", "metadata": {"name": name, "labels": {"used": (name != "empty").to_string()}}, "status": status})
    };
    let resident = json!({"name": "app", "resources": {"requests": {"cpu": "500m", "memory": "512Mi"}}});
    let template = json!({"spec": {"nodeSelector": {"used": "true"}, "containers": [resident]}});
    let residents = json!({"kind": "DaemonSet", "metadata": {"name": "resident"}, "spec": {"template": template}});
    let mut web = deployment("web", 18, Some("8s"), 60);
    web["spec"]["template"]["spec"]["containers"][0]["resources"]["requests"]["memory"] = "10Mi".into();
    let [plain, steered] = [false, true].map(|steer| {
        let objects = json!([node("a"), node("b"), node("empty"), residents, web, policy(json!({"steer": steer}))]);
        result(&plan(&[], objects), "rampmeter").0.unwrap()
    });
    assert!(steered < plain / 2.0, "{steered} {plain}");
}

#[test]
fn an_autoscaler_overshoots_on_plain_cpu_but_not_on_the_warm_metric() {
    let mut web = deployment("web", 2, Some("1s"), 60);
    web["spec"]["template"]["metadata"]["annotations"]["rampmeter.dev/warmup"] = "90s".into();
    let forecast = |load: &str, metric: Value| {
        let spec =
            json!({"scaleTargetRef": {"kind": "Deployment", "name": "web"}, "maxReplicas": 20, "metrics": [metric]});
        let autoscaler = json!({"kind": "HorizontalPodAutoscaler", "metadata": {"name": "web"}, "spec": spec});
        let own = plan(&["--load", load], json!([web, autoscaler]))["autoscalers"][0].take();
        ["neededReplicas", "peakReplicas"].map(|figure| own[figure].as_u64())
    };
    let plain = json!({"type": "Resource", "resource": {"name": "cpu", "target": {"averageUtilization": 50}}});
    let warm =
        json!({"type": "Pods", "pods": {"metric": {"name": "warm_cpu_utilization"}, "target": {"averageValue": 50}}});
    assert_eq!(forecast("120%", plain.clone()), [Some(3), Some(20)]);
    assert_eq!(forecast("100%", plain), [Some(2); 2]);
    assert_eq!(forecast("120%", warm.clone()), [Some(3); 2]);
    assert_eq!(forecast("120%,300%@10m", warm), [Some(6); 2]);
}
