//! What `plan` makes of the things that people really have: other projects' kinds, sleepers, quotas and slips.

mod command;

use command::{json_of, rampmeter};
use serde_json::{Value, json};

/// Eight of its pods stampede on one core, and four don't.
fn template(name: &str) -> Value {
    let app = json!({
        "name": "app",
        "resources": {"requests": {"cpu": "50m"}},
        "startupProbe": {"periodSeconds": 1, "failureThreshold": 20},
    });
    let metadata = json!({"labels": {"app": name}, "annotations": {"rampmeter.dev/startup-cpu": "4s"}});
    json!({"metadata": metadata, "spec": {"containers": [app]}})
}

fn object(api_version: &str, kind: &str, name: &str, spec: Value) -> Value {
    json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": name}, "spec": spec})
}

fn deployment(name: &str, replicas: u32) -> Value {
    object("apps/v1", "Deployment", name, json!({"replicas": replicas, "template": template(name)}))
}

fn with(mut object: Value, change: Value) -> Value {
    json_patch::merge(&mut object, &change);
    object
}

fn annotated(object: Value, annotations: Value) -> Value {
    with(object, json!({"metadata": {"annotations": annotations}}))
}

fn in_pod(workload: Value, spec: Value) -> Value {
    with(workload, json!({"spec": {"template": {"spec": spec}}}))
}

fn plan(flags: &[&str], objects: Value) -> Value {
    json_of(&[&["plan", "--node-cpu=1", "--horizon=10m"], flags].concat(), objects.to_string())
}

fn verdict(plan: &Value) -> &str {
    plan["verdict"].as_str().unwrap()
}

/// Why `--fail-on-restarts` fails, if it does.
fn danger(objects: Value) -> Option<String> {
    let outcome = rampmeter(&["plan", "-f-", "--node-cpu=1", "--fail-on-restarts"], objects.to_string());
    (!outcome.is_success).then(|| outcome.stderr.lines().last().unwrap().to_owned())
}

#[test]
fn other_projects_workloads_are_planned_at_their_own_counts() {
    let own = json!({"replicas": 8, "template": template("web")});
    let rollout = |spec| object("argoproj.io/v1alpha1", "Rollout", "web", spec);
    let borrowing = rollout(json!({"replicas": 8, "workloadRef": {"kind": "Deployment", "name": "base"}}));
    let scaled = annotated(template("web"), json!({"autoscaling.knative.dev/minScale": 8}));
    let parameters = json!([{"name": "COUNT", "value": "8"}, {"name": "NAME", "value": "web"}]);
    let unprocessed = with(deployment("${NAME}", 0), json!({"spec": {"replicas": "${{COUNT}}"}}));
    for objects in [
        json!([rollout(own.clone())]),
        json!([borrowing, deployment("base", 0)]),
        json!([object("apps.openshift.io/v1", "DeploymentConfig", "web", own)]),
        json!([
            object("serving.knative.dev/v1", "Service", "web", json!({"template": scaled})),
            object("v1", "Service", "web", json!({}))
        ]),
        json!([{"kind": "Template", "metadata": {"name": "all"}, "parameters": parameters, "objects": [unprocessed]}]),
    ] {
        let plan = plan(&[], objects);
        assert!(plan["pods"] == 8 && verdict(&plan).starts_with("This cluster stampedes."), "{plan:#}");
        assert!(plan["costs"][0]["workload"].as_str().unwrap().ends_with("/web") && !verdict(&plan).contains("zero"));
    }
    assert!(danger(json!([borrowing])).unwrap().contains("Deployment base is not in the input"));
}

#[test]
fn a_kind_that_may_make_pods_denies_the_all_clear_unless_its_pods_are_there() {
    let search = object("search.example.test/v1", "Index", "logs", json!({"nodeSets": [{"count": 3}]}));
    let bare = object("queue.example.test/v1", "Broker", "logs", Value::Null);
    for maker in [&search, &bare, &object("argoproj.io/v1alpha1", "Application", "logs", json!({"project": "a"}))] {
        let plan = plan(&[], json!([deployment("web", 1), maker]));
        assert!(verdict(&plan).contains("no all-clear") && verdict(&plan).contains("default/logs"), "{plan:#}");
        assert!(danger(json!([deployment("web", 1), maker])).is_some());
    }
    let its_own =
        with(deployment("web", 1), json!({"metadata": {"ownerReferences": [{"kind": "Index", "name": "logs"}]}}));
    let certificate = object("cert-manager.io/v1", "Certificate", "tls", json!({"privateKey": {"size": 2048}}));
    assert!(verdict(&plan(&[], json!([its_own, search, certificate]))).starts_with("No stampede."));
}

#[test]
fn a_workload_counts_at_the_replicas_that_it_wakes_to() {
    let target = json!({"kind": "Deployment", "name": "web"});
    let on_memory = json!([{"resource": {"name": "memory", "target": {"averageUtilization": 80}}}]);
    let autoscaler = |least: u32| {
        let spec = json!({"scaleTargetRef": target, "minReplicas": least, "maxReplicas": 20, "metrics": on_memory});
        object("autoscaling/v2", "HorizontalPodAutoscaler", "any", spec)
    };
    let keda = |spec| {
        with(
            object("keda.sh/v1alpha1", "ScaledObject", "any", spec),
            json!({"spec": {"scaleTargetRef": {"name": "web"}}}),
        )
    };
    let cron = |replicas: &str| json!({"type": "cron", "metadata": {"desiredReplicas": replicas}});
    let secret = |key: &str, value: Value| json!({"kind": "Secret", "metadata": {"name": "sleepinfo-a"}, "stringData": {key: value.to_string()}});
    let was = |count: &str| json!({"downscaler/original-replicas": count, "autoscaling.keda.sh/paused-replicas": "0"});
    for scaler in [
        annotated(deployment("web", 2), was("7")),
        autoscaler(7),
        annotated(autoscaler(1), was("7")),
        keda(json!({"triggers": [cron("3"), cron("50")], "maxReplicaCount": 7})),
        annotated(keda(json!({"minReplicaCount": 7})), was("-1")),
        annotated(keda(json!({"minReplicaCount": 12})), was("7")),
        secret("original-resource-info", json!({"Deployment.apps": {"web": r#"{"spec":{"replicas":7}}"#}})),
        secret("deployment-replicas", json!([{"name": "web", "replicas": 7}])),
    ] {
        assert_eq!(plan(&[], json!([deployment("web", 0), scaler]))["pods"], 7, "{scaler}");
    }
    let parked = in_pod(
        object("apps/v1", "DaemonSet", "agent", json!({"template": template("agent")})),
        json!({"nodeSelector": {"downscaler/match-none": true}}),
    );
    let test_hook = annotated(
        object("v1", "Pod", "check", template("check")["spec"].take()),
        json!({"helm.sh/hook": "test-success"}),
    );
    let plan = plan(&["--nodes=2"], json!([deployment("forgotten", 0), parked, test_hook]));
    assert!(plan["pods"] == 2 && verdict(&plan).contains("Deployment default/forgotten"), "{plan:#}");
}

#[test]
fn a_quota_admits_only_what_it_has_room_for_among_the_pods_in_its_scope() {
    let pods = |spec| {
        plan(&[], json!([deployment("a", 2), deployment("b", 8), object("v1", "ResourceQuota", "cap", spec)]))["pods"]
            .clone()
    };
    assert_eq!(pods(json!({"hard": {"requests.cpu": 0.2, "pods": 9}})), 4);
    assert_eq!(pods(json!({"hard": {"count/pods": 3, "services": 1}})), 3);
    assert_eq!(pods(json!({"hard": {"pods": 0}, "scopes": ["BestEffort"]})), 10);
    assert_eq!(pods(json!({"hard": {"limits.memory": "1Ti"}})), 0);
    assert!(
        danger(json!([deployment("web", 2), object("v1", "ResourceQuota", "cap", json!({"hard": {"pods": 1}}))]))
            .is_some()
    );
}

#[test]
fn required_anti_affinity_holds_both_ways_and_by_its_topology() {
    let node = |name: &str, zone: &str| json!({"kind": "Node", "metadata": {"name": name, "labels": {"zone": zone}}, "status": {"allocatable": {"cpu": "1", "memory": "1Gi"}}});
    let apart = |workload: Value, app: &str, key: &str| {
        let term = json!({"labelSelector": {"matchExpressions": [{"key": "app", "operator": "In", "values": [app]}]}, "topologyKey": key});
        in_pod(
            workload,
            json!({"affinity": {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}}),
        )
    };
    let plan =
        |workloads: Value| plan(&[], json!([node("a", "east"), node("b", "east"), node("c", "west"), workloads]));
    let by_zone = plan(json!([apart(deployment("web", 5), "web", "zone"), deployment("free", 2)]));
    assert!(
        by_zone["unplacedPods"] == 3 && by_zone["advice"][0]["message"].as_str().unwrap().contains("anti-affinity")
    );
    assert_eq!(plan(json!([apart(deployment("web", 5), "web", "kubernetes.io/hostname")]))["pods"], 3);
    let (shy, other) = (apart(deployment("shy", 3), "other", "zone"), deployment("other", 3));
    assert_eq!([json!([shy, other]), json!([other, shy])].map(|both| plan(both)["unplacedPods"].clone()), [3, 3]);
}

#[test]
fn a_field_that_counts_is_named_where_it_is_misspelt_or_misplaced() {
    let probe = json!({"periodSeconds": 1});
    let app = |change| {
        in_pod(
            deployment("web", 1),
            json!({"containers": [with(template("web")["spec"]["containers"][0].take(), change)]}),
        )
    };
    for (workload, field) in [
        (app(json!({"readinesProbe": probe})), "containers[0].readinesProbe"),
        (app(json!({"resources": {"limit": {"cpu": 1}}})), "resources.limit"),
        (app(json!({"limits": {"cpu": 1}})), "containers[0].limits"),
        (app(json!({"startupProbe": {"httpGet": {"initialDelaySeconds": 60}}})), "httpGet.initialDelaySeconds"),
        (in_pod(deployment("web", 1), json!({"livenessProbe": probe})), "spec.template.spec.livenessProbe"),
        (with(deployment("web", 1), json!({"spec": {"Replicas": 30}})), "spec.Replicas"),
    ] {
        assert!(danger(json!([workload])).unwrap().contains(field), "{field}");
    }
    assert_eq!(danger(json!([app(json!({"fieldOfTheFuture": true}))])), None);
}

#[test]
fn comments_and_directives_change_nothing_and_a_patch_is_never_read_as_a_manifest() {
    let comments = "  # a remark\n".repeat(500);
    let text = format!(
        "%YAML 1.2\n---\nkind: Deployment\nmetadata: {{name: web}}\nspec:\n{comments}  template: {}\n",
        template("web")
    );
    assert_eq!(json_of(&["plan"], text)["pods"], 1);

    let folder = tempfile::tempdir().unwrap();
    let overlay = folder.path().join("overlay");
    std::fs::create_dir(&overlay).unwrap();
    std::fs::write(overlay.join("kustomization.yaml"), "resources: [missing.yaml]").unwrap();
    std::fs::write(overlay.join("patch.yaml"), deployment("web", 1).to_string()).unwrap();
    for path in [folder.path(), &overlay, &overlay.join("kustomization.yaml")] {
        let outcome = rampmeter(&["plan", "-f", path.to_str().unwrap()], "");
        assert!(
            !outcome.is_success && outcome.stdout.is_empty() && outcome.stderr.contains("kubectl kustomize"),
            "{}",
            outcome.stderr
        );
    }
}

#[test]
fn an_autoscalers_policies_and_kedas_cpu_trigger_are_modelled() {
    let peak = |autoscaler| {
        plan(&[], json!([deployment("web", 2), autoscaler]))["autoscalers"][0]["peakReplicas"].as_u64().unwrap()
    };
    let behavior =
        json!({"scaleUp": {"tolerance": 0.05, "policies": [{"type": "Pods", "value": 1, "periodSeconds": 1800}]}});
    let spec =
        json!({"scaleTargetRef": {"kind": "Deployment", "name": "web"}, "maxReplicas": 20, "behavior": behavior});
    assert_eq!(peak(object("autoscaling/v2", "HorizontalPodAutoscaler", "web", spec)), 3);
    let trigger = json!({"type": "cpu", "metadata": {"type": "AverageValue", "value": "25m", "containerName": "app"}});
    let spec = json!({"scaleTargetRef": {"name": "web"}, "maxReplicaCount": 9, "triggers": [trigger]});
    assert_eq!(peak(object("keda.sh/v1alpha1", "ScaledObject", "web", spec)), 9);
}

#[test]
fn the_worst_minute_of_cron_jobs_is_planned_with_their_deadlines() {
    let job = |index: u32, schedule: &str| {
        let template = in_pod(json!({"spec": {"template": template("job")}}), json!({"containers": [{"name": "job"}]}));
        let template = with(template, json!({"spec": {"activeDeadlineSeconds": 15}}));
        object("batch/v1", "CronJob", &format!("job-{index}"), json!({"schedule": schedule, "jobTemplate": template}))
    };
    let suspended = with(job(9, "@hourly"), json!({"spec": {"suspend": true}}));
    let schedules = ["@daily", "0 * * * *", "*/30 * * * *", "0 0 * * 1-5", "0 0,12 * * *", "7 * * * *"];
    let objects = json!([
        deployment("web", 1),
        suspended,
        (0..).zip(schedules).map(|(index, own)| job(index, own)).collect::<Value>()
    ]);
    let (wake, cron) = (plan(&[], objects.clone()), plan(&["--event=cron"], objects));
    assert!(verdict(&wake).contains("--event cron") && wake["pods"] == 1, "{wake:#}");
    assert!(
        cron["pods"] == 5
            && cron["strategies"][0]["missedDeadlines"] == 5
            && cron["advice"][0]["topic"] == "jobDeadline",
        "{cron:#}"
    );
}

fn unannotated(name: &str, replicas: u32) -> Value {
    with(deployment(name, replicas), json!({"spec": {"template": {"metadata": {"annotations": null}}}}))
}

#[test]
fn a_guess_gives_way_to_the_break_even_and_to_stated_costs() {
    let unprobed = in_pod(unannotated("calm", 1), json!({"containers": [{"name": "app"}]}));
    let objects = json!([unannotated("web", 9), unprobed]);
    let guessed = plan(&[], objects.clone());
    assert!(
        verdict(&guessed).starts_with("This stampedes if starts of unknown cost need more than about"),
        "{guessed:#}"
    );
    assert_eq!(guessed["breakEven"]["workloads"], json!(["Deployment default/web"]));
    let found = guessed["breakEven"]["startupCpuSeconds"].as_f64().unwrap();
    let restarts = |cpu: f64| {
        let flag = format!("--startup-cpu=web={cpu:.2}s,default/calm={cpu:.2}s");
        let plan = plan(&[&flag], objects.clone());
        assert_eq!((&plan["breakEven"], &plan["costs"][0]["source"]), (&Value::Null, &json!("flag")));
        plan["strategies"][0]["restarts"].as_u64() > Some(0)
    };
    assert_eq!([0.9 * found, 1.15 * found].map(restarts), [false, true]);
    assert!(
        rampmeter(&["plan", "-f-", "--startup-cpu=wbe=1s"], objects.to_string()).stderr.contains("no workload \"wbe\"")
    );
}

#[test]
fn running_pods_bound_a_cost_by_their_share_of_the_time_to_ready() {
    let pod = |name: &str| {
        let at = |second: u32| format!("2026-01-01T00:00:{second:02}Z");
        let status = json!({
            "phase": "Running",
            "conditions": [{"type": "ContainersReady", "status": "True", "lastTransitionTime": at(18)}],
            "containerStatuses": [{"name": "app", "state": {"running": {"startedAt": at(0)}}}],
        });
        let metadata = json!({"name": name, "ownerReferences": [{"kind": "Deployment", "name": "web"}]});
        json!({"kind": "Pod", "metadata": metadata, "spec": with(template("web")["spec"].take(), json!({"nodeName": "a"})), "status": status})
    };
    let node =
        json!({"kind": "Node", "metadata": {"name": "a"}, "status": {"allocatable": {"cpu": "1", "memory": "1Gi"}}});
    let cost = &plan(&[], json!([node, unannotated("web", 3), pod("x"), pod("y"), pod("z")]))["costs"][0];
    assert!(cost["source"] == "history" && (6.0..6.5).contains(&cost["startupCpuSeconds"].as_f64().unwrap()), "{cost}");
}

#[test]
fn advice_is_given_once_and_an_input_with_no_node_gets_enough() {
    let capped = |name| {
        in_pod(deployment(name, 30), json!({"containers": [{"name": "app", "resources": {"limits": {"cpu": "200m"}}}]}))
    };
    let plan = json_of(&["plan"], json!([capped("a"), capped("b")]).to_string());
    let [advice] = &plan["advice"].as_array().unwrap()[..] else { panic!("{plan:#}") };
    assert_eq!(advice["workloads"], json!(["Deployment default/a", "Deployment default/b"]));
    assert!(
        plan["nodes"] == 4 && plan["unplacedPods"] == 0 && plan["notes"][0].as_str().unwrap().contains("default nodes")
    );
}

#[test]
fn a_stored_objects_bad_cost_is_a_note_and_a_manifests_is_an_error() {
    let bad = json!({"annotations": {"rampmeter.dev/startup-cpu": "soon"}});
    let written = with(object("v1", "Pod", "odd", template("odd")["spec"].clone()), json!({"metadata": bad}));
    let stored = with(written.clone(), json!({"metadata": {"uid": "u", "namespace": "shop"}}));
    for verb in ["plan", "inspect"] {
        let run = |pod: &Value| {
            rampmeter(
                &[verb, "-f-"],
                json!({"apiVersion": "v1", "kind": "List", "items": [deployment("web", 1), pod]}).to_string(),
            )
        };
        let outcome = run(&stored);
        assert!(outcome.is_success && outcome.stderr.contains("Pod shop/odd: "), "{}", outcome.stderr);
        assert!(!run(&written).is_success);
    }
}

#[test]
fn a_name_cannot_reorder_any_output() {
    let input = deployment("web\u{202e}bew", 1).to_string();
    for (verb, format) in [("plan", "text"), ("plan", "json"), ("inspect", "text"), ("inspect", "json")] {
        let outcome = rampmeter(&[verb, "-f-", "-o", format], &input);
        let printed = outcome.stdout + &outcome.stderr;
        assert!(outcome.is_success && !printed.contains('\u{202e}'), "{printed}");
    }
}
