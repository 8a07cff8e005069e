//! `plan` gives no all-clear that it can't vouch for, and places pods as the cluster would.

mod command;

use command::{json_of, rampmeter};
use serde_json::{Value, json};

/// Its probes allow 20 s, and a start needs 3 s of CPU.
fn deployment(namespace: &str, name: &str, replicas: u32) -> Value {
    let probe = json!({"periodSeconds": 1, "failureThreshold": 21});
    let app =
        json!({"name": "app", "image": "app:1", "resources": {"requests": {"cpu": "10m"}}, "startupProbe": probe});
    let metadata = json!({"labels": {"app": name}, "annotations": {"rampmeter.dev/startup-cpu": "3s"}});
    let spec = json!({"replicas": replicas, "template": {"metadata": metadata, "spec": {"containers": [app]}}});
    json!({"kind": "Deployment", "metadata": {"namespace": namespace, "name": name}, "spec": spec})
}

fn web(replicas: u32) -> Value {
    deployment("shop", "web", replicas)
}

/// `path` is a JSON pointer, whose last step may be new.
fn with(mut object: Value, path: &str, value: Value) -> Value {
    let (parent, field) = path.rsplit_once('/').unwrap();
    object.pointer_mut(parent).unwrap()[field] = value;
    object
}

fn with_spec(workload: Value, field: &str, value: Value) -> Value {
    with(workload, &format!("/spec/template/spec/{field}"), value)
}

fn of_unknown_cost(workload: Value) -> Value {
    with(workload, "/spec/template/metadata/annotations", json!({}))
}

fn stored(object: Value) -> Value {
    with(object, "/metadata/uid", "uid".into())
}

fn node(name: &str, cpu: u32) -> Value {
    let labels = json!({"kubernetes.io/hostname": name, "zone": &name[..1]});
    json!({"kind": "Node", "metadata": {"name": name, "labels": labels}, "status": {"allocatable": {"cpu": cpu, "memory": "8Gi"}}})
}

fn pod(workload: &Value, number: u32, node: &str) -> Value {
    let (mut pod, own) = (workload["spec"]["template"].clone(), &workload["metadata"]);
    (pod["kind"], pod["status"], pod["spec"]["nodeName"]) = ("Pod".into(), json!({"phase": "Running"}), node.into());
    pod["metadata"]["name"] = format!("{}-{number}", own["name"].as_str().unwrap()).into();
    pod["metadata"]["namespace"] = own["namespace"].clone();
    pod["metadata"]["ownerReferences"] = json!([{"kind": workload["kind"], "name": own["name"], "controller": true}]);
    pod
}

fn pods(workload: &Value, nodes: &[&str]) -> Value {
    (0..).zip(nodes).map(|(number, node)| pod(workload, number, node)).collect()
}

fn profile(starts: Value) -> Value {
    let workload = json!({"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"});
    let spec =
        json!({"workload": workload, "version": {"images": ["app:1"], "requestMillicores": 10}, "starts": starts});
    json!({"kind": "StartProfile", "metadata": {"namespace": "shop", "name": "deployment-web"}, "spec": spec})
}

fn plan(flags: &[&str], objects: &Value) -> Value {
    json_of(&[&["plan", "--horizon=10m"], flags].concat(), objects.to_string())
}

fn verdict(flags: &[&str], objects: &Value) -> String {
    plan(flags, objects)["verdict"].as_str().unwrap().into()
}

/// Why the check fails, if it does.
fn refusal(flags: &[&str], objects: &Value) -> Option<String> {
    let outcome =
        rampmeter(&[&["plan", "-f-", "--horizon=10m", "--fail-on-restarts"], flags].concat(), objects.to_string());
    (!outcome.is_success).then_some(outcome.stderr)
}

#[track_caller]
fn assert_refused(flags: &[&str], objects: &Value, cause: &str) {
    let refusal = refusal(flags, objects).expect("the check fails");
    assert!(refusal.contains(cause), "{refusal}");
    let told = rampmeter(&[&["plan", "-f-", "--horizon=10m"], flags].concat(), objects.to_string()).stdout;
    assert!(!told.contains("No stampede"), "{told}");
}

#[test]
fn a_known_and_calm_wake_passes_and_speaks_of_the_cpu_alone() {
    let calm = json!([node("a", 1), web(3), deployment("shop", "retired", 0)]);
    assert_eq!(refusal(&[], &calm), None);
    assert!(verdict(&[], &calm).starts_with("No stampede. That speaks of the CPU alone."));
}

#[test]
fn a_namespace_is_not_planned_as_if_it_were_alone() {
    let (others, flags) = (deployment("bank", "ledger", 12), ["-n", "shop", "--strategy=unpaced"]);
    let cluster = json!([node("a", 1), web(3), others]);
    let wake = plan(&flags, &cluster);
    assert_eq!((&wake["pods"], &wake["strategies"][0]["restarts"]), (&json!(3), &json!(0)));
    assert_refused(&flags, &cluster, "if the other namespaces wake too (bank), restarts under unpaced");
    assert_refused(&[&flags[..], &["--event=reboot"]].concat(), &cluster, "restarts under unpaced");
    assert_eq!(refusal(&["-n", "shop"], &cluster), None, "pacing makes it safe");
    assert_refused(&["-n", "shop"], &json!([node("a", 1), web(3), of_unknown_cost(others)]), "Deployment bank/ledger");
}

#[test]
fn a_guess_gives_no_table_and_no_pass() {
    let guessed = json!([node("a", 1), of_unknown_cost(web(12))]);
    let text = |flags: &[&str]| rampmeter(&[&["plan", "-f-"], flags].concat(), guessed.to_string()).stdout;
    assert!(text(&[]).contains("This stampedes if") && !text(&[]).contains("STRATEGY"), "{}", text(&[]));
    assert!(text(&["--startup-cpu=2s"]).contains("STRATEGY"));
    assert_refused(&["--startup-cpu=100ms"], &guessed, "--startup-cpu NAME=DURATION");
    assert_eq!(refusal(&["--startup-cpu=web=2s"], &guessed), None);
}

#[test]
fn a_lower_bound_stays_a_bound() {
    let killed = json!([{"leastCpuMs": 1500, "mostCpuMs": 3_600_000, "measuredCpuMs": 1500, "killed": true}]);
    let cluster = json!([node("a", 1), of_unknown_cost(web(6)), profile(killed)]);
    let plan = plan(&[], &cluster);
    let cost =
        json!({"workload": "Deployment shop/web", "startupCpuSeconds": 1.5, "source": "profile", "bound": "atLeast"});
    assert_eq!((&plan["costs"][0], &plan["restsOnGuess"]), (&cost, &json!(true)));
    assert!((3.0..5.0).contains(&plan["breakEven"]["startupCpuSeconds"].as_f64().unwrap()), "{plan}");
    assert_refused(&[], &cluster, "Only a lower bound is known");
}

#[test]
fn a_stampede_on_record_outranks_a_forecast_of_none() {
    let log = |exit_code: i32| {
        let start = |number: u32| {
            json!({
                "pod": format!("web-{number}"), "workload": "Deployment/web", "began": "2026-01-01T06:00:00Z",
                "pacing": "observed", "restarts": 2, "failure": {"from": 30, "until": 51, "exitCode": exit_code},
            })
        };
        json!({"kind": "StartLog", "metadata": {"namespace": "shop", "name": "rampmeter"}, "spec": {"starts": ([0, 1, 2].map(start))}})
    };
    assert_refused(&[], &json!([node("a", 1), web(3), log(137)]), "probes killed 3 pods, with 6 restarts");
    assert_eq!(refusal(&[], &json!([node("a", 1), web(3), log(1)])), None, "the apps exited by themselves");
    assert_eq!(refusal(&[], &json!([node("a", 1), web(12), log(137)])), None, "the model has it too, and cures it");
}

#[test]
fn at_night_the_clusters_own_pods_are_no_wake() {
    let night =
        [node("a", 1), stored(deployment("rampmeter", "rampmeter", 2)), stored(deployment("kube-system", "dns", 2))];
    let asleep = ["web", "api"].map(|name| stored(deployment("shop", name, 0)));
    assert_refused(&[], &json!([night, asleep]), "no pod has to start");
    assert_refused(&[], &json!([night, asleep, deployment("shop", "ingress", 1)]), "At zero replicas");
}

#[test]
fn a_reboot_or_drain_takes_the_pods_that_are_really_there() {
    let web = stored(web(10));
    let cluster = json!([node("a", 1), node("b", 1), node("c", 1), web, pods(&web, &[&["a"; 9][..], &["b"]].concat())]);
    let moved = |flags: [&str; 2]| plan(&flags, &cluster)["pods"].clone();
    let events = [["--event=reboot", "--node=a"], ["--event=drain", "--node=b"], ["--event=drain", "--node=c"]];
    assert_eq!(events.map(moved), [9, 1, 0]);
    assert_refused(&events[2], &cluster, "No pod would start");
}

#[test]
fn serving_pods_load_their_node_as_measured_or_else_as_requested() {
    let busy = with_spec(deployment("bank", "busy", 1), "containers/0/resources", json!({"requests": {"cpu": "900m"}}));
    let restarts = |usage: Option<&str>| {
        let metadata = json!({"namespace": "bank", "name": "busy-0"});
        let metrics = usage
            .map(|cpu| json!({"kind": "PodMetrics", "metadata": metadata, "containers": [{"usage": {"cpu": cpu}}]}));
        let cluster = json!([node("a", 1), web(3), busy, pods(&busy, &["a"]), metrics]);
        plan(&["-n", "shop"], &cluster)["strategies"][0]["restarts"] != 0
    };
    assert_eq!([Some("5m"), Some("850m"), None].map(restarts), [false, true, true]);
}

#[test]
fn a_cost_is_not_held_to_one_core() {
    let costly = with(web(1), "/spec/template/metadata/annotations", json!({"rampmeter.dev/startup-cpu": "100s"}));
    let topic = |workload: &Value| plan(&[], &json!([node("a", 8), workload]))["advice"][0]["topic"].clone();
    assert_eq!(topic(&costly), "severalCores");
    let wide = with_spec(costly, "containers/0/resources/limits", json!({"cpu": "8"}));
    assert_eq!(plan(&[], &json!([node("a", 8), wide]))["strategies"][0]["restarts"], 0);
    assert_refused(&[], &json!([node("a", 8), wide]), "only on several cores");

    let timed = of_unknown_cost(wide);
    let ready = json!({"type": "ContainersReady", "status": "True", "lastTransitionTime": "2026-01-01T06:00:10Z"});
    let app = json!({"name": "app", "state": {"running": {"startedAt": "2026-01-01T06:00:00Z"}}});
    let status = json!({"phase": "Running", "conditions": [ready], "containerStatuses": [app]});
    let cost =
        plan(&[], &json!([node("a", 4), timed, with(pod(&timed, 0, "a"), "/status", status)]))["costs"][0].take();
    assert_eq!((&cost["startupCpuSeconds"], &cost["bound"]), (&json!(42.0), &json!("atMost")));
}

#[test]
fn devices_and_host_ports_run_out() {
    let mut nodes = [node("a", 4), node("b", 4), node("c", 4)];
    nodes[0]["status"]["allocatable"]["example.com/fpga"] = 2.into();
    let device = with_spec(web(5), "containers/0/resources/limits", json!({"example.com/fpga": 1}));
    let port = with_spec(web(5), "containers/0/ports", json!([{"containerPort": 80, "hostPort": 80}]));
    let host_network =
        with_spec(with_spec(web(5), "hostNetwork", true.into()), "containers/0/ports", json!([{"containerPort": 80}]));
    assert_eq!([&device, &port, &host_network].map(|own| plan(&[], &json!([nodes, own]))["pods"].clone()), [2, 3, 3]);
    assert_refused(&[], &json!([nodes, device]), "don't fit: 3 of Deployment shop/web");
    assert_refused(&["--nodes=3"], &device, "certain nodes or devices");
}

#[test]
fn described_nodes_are_not_known_to_meet_a_selector() {
    let selecting = |key: &str| with_spec(web(4), "nodeSelector", json!({key: "linux"}));
    assert_refused(&["--nodes=4"], &selecting("pool"), "certain nodes or devices");
    assert_eq!(refusal(&["--nodes=4"], &selecting("kubernetes.io/os")), None);
}

#[test]
fn pod_affinity_and_topology_spread_gather_pods_on_few_nodes() {
    let nodes = ["a1", "b1", "b2", "b3", "b4", "b5"].map(|name| node(name, 1));
    let selector = json!({"matchLabels": {"app": "web"}});
    let term = json!({"labelSelector": selector, "topologyKey": "kubernetes.io/hostname"});
    let together = with_spec(
        web(12),
        "affinity",
        json!({"podAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}),
    );
    let constraint =
        json!({"labelSelector": selector, "topologyKey": "zone", "maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule"});
    let by_zone = with_spec(web(12), "topologySpreadConstraints", json!([constraint]));
    assert_eq!(
        [web(12), together, by_zone].map(|own| plan(&[], &json!([nodes, own]))["floorSeconds"].clone()),
        [6.0, 36.0, 18.0]
    );
}

#[test]
fn a_volume_ties_its_pod_to_its_nodes() {
    let set = with(
        with(web(2), "/kind", "StatefulSet".into()),
        "/spec/volumeClaimTemplates",
        json!([{"metadata": {"name": "data"}}]),
    );
    let volume = |claim: &str, zone: &str| {
        let terms = json!([{"matchExpressions": [{"key": "zone", "operator": "In", "values": [zone]}]}]);
        let spec = json!({"claimRef": {"namespace": "shop", "name": claim}, "nodeAffinity": {"required": {"nodeSelectorTerms": terms}}});
        json!({"kind": "PersistentVolume", "metadata": {"name": claim}, "spec": spec})
    };
    let cluster = json!([node("a", 1), node("b", 1), set, volume("data-web-0", "a"), volume("data-web-1", "a")]);
    assert_eq!(plan(&[], &cluster)["floorSeconds"], 6.0);
    assert_eq!(plan(&["--event=drain", "--node=a"], &cluster)["unplacedPods"], 2);

    let sharing =
        with_spec(web(2), "volumes", json!([{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]));
    let metadata = json!({"namespace": "shop", "name": "data"});
    let claim =
        json!({"kind": "PersistentVolumeClaim", "metadata": metadata, "spec": {"accessModes": ["ReadWriteOnce"]}});
    assert_refused(&[], &json!([node("a", 1), node("b", 1), sharing, claim]), "share a volume");
}

#[test]
fn a_limit_range_refuses_pods_by_any_of_its_rules() {
    let limited = with_spec(web(2), "containers/0/resources/limits", json!({"cpu": "1"}));
    let under = |item: Value| json!([node("a", 1), limited, {"kind": "LimitRange", "metadata": {"namespace": "shop", "name": "r"}, "spec": {"limits": [item]}}]);
    for (kind, rule, cpu) in [
        ("Container", "max", "500m"),
        ("Container", "min", "20m"),
        ("Container", "maxLimitRequestRatio", "10"),
        ("Pod", "max", "500m"),
    ] {
        assert_refused(&[], &under(json!({"type": kind, rule: {"cpu": cpu}})), "LimitRange");
    }
    assert_eq!(refusal(&[], &under(json!({"type": "Container", "max": {"cpu": "1"}, "min": {"cpu": "10m"}}))), None);
}

#[test]
fn a_sidecar_that_a_webhook_has_added_is_added_again() {
    let web = stored(web(4));
    let proxy = json!({"name": "proxy", "restartPolicy": "Always", "resources": {"requests": {"cpu": "400m"}}});
    let meshed = with(pod(&web, 0, "a"), "/spec/initContainers", json!([proxy]));
    assert_eq!(plan(&[], &json!([node("a", 1), web, meshed]))["unplacedPods"], 2);
    let namespace =
        json!({"kind": "Namespace", "metadata": {"name": "shop", "labels": {"istio-injection": "enabled"}}});
    assert!(verdict(&[], &json!([node("a", 1), web, namespace])).contains("without the sidecar"));
}

#[test]
fn a_proxy_does_not_hide_the_apps_probes() {
    let proxy =
        json!({"name": "proxy", "resources": {"requests": {"cpu": "50m"}}, "startupProbe": {"failureThreshold": 60}});
    let mut both = web(12);
    both["spec"]["template"]["spec"]["containers"].as_array_mut().unwrap().push(proxy);
    assert_refused(&["--strategy=unpaced"], &json!([node("a", 1), both]), "default-container");
    both["spec"]["template"]["metadata"]["annotations"]["kubectl.kubernetes.io/default-container"] = "proxy".into();
    assert_eq!(refusal(&["--strategy=unpaced"], &json!([node("a", 1), both])), None);
}

#[test]
fn pods_that_fail_now_will_not_simply_start() {
    let (web, ended) = (web(1), json!({"terminated": {"exitCode": 1}}));
    for (status, cause) in [
        (json!({"state": {"waiting": {"reason": "ImagePullBackOff"}}}), "ImagePullBackOff"),
        (json!({"state": {"running": {}}, "restartCount": 9, "lastState": ended}), "crash-looping, exit code 1"),
    ] {
        let failing = with(pod(&web, 0, "a"), "/status/containerStatuses", json!([status]));
        assert_refused(&[], &json!([node("a", 1), web, failing]), cause);
    }
}

#[test]
fn no_cure_by_a_policy_is_offered_for_pods_that_are_never_paced() {
    let slow =
        |namespace| with_spec(deployment(namespace, "web", 1), "containers/0/resources/limits", json!({"cpu": "100m"}));
    let windows = with(node("w", 1), "/metadata/labels", json!({"kubernetes.io/os": "windows"}));
    for objects in [
        json!([slow("kube-system")]),
        json!([slow("rampmeter")]),
        json!([slow("shop"), windows]),
        json!([with_spec(slow("shop"), "priorityClassName", "system-node-critical".into())]),
        json!([with_spec(slow("shop"), "activeDeadlineSeconds", 900.into())]),
        json!([with_spec(slow("shop"), "containers/0/name", "rampmeter".into())]),
        json!([with_spec(slow("shop"), "containers/0/resources/limits/memory", "16Mi".into())]),
        json!([with(slow("shop"), "/spec/template/metadata/labels", json!({"rampmeter.dev/pacing": "disabled"}))]),
    ] {
        let said = plan(&[], &json!([node("a", 1), objects])).to_string();
        assert!(said.contains("never paces") && !said.contains("minPatience") && !said.contains("boost"), "{said}");
    }
}

#[test]
fn a_daemon_set_or_a_misspelt_list_is_named() {
    let agent = with(deployment("platform", "agent", 1), "/kind", "DaemonSet".into());
    assert!(verdict(&[], &json!([node("a", 1), web(1), agent])).contains("DaemonSet platform/agent"));
    for list in [json!({"kind": "list", "items": [web(9)]}), json!({"items": [web(9)]})] {
        assert_refused(&[], &json!([node("a", 1), web(1), list]), "List");
    }
}

fn all_ready(flags: &[&str], objects: &Value) -> f64 {
    let plan = plan(&[&["--strategy=rampmeter"], flags].concat(), objects);
    plan["strategies"][0]["allReadySeconds"].as_f64().unwrap()
}

#[test]
fn late_nodes_stay_idle_unless_held_pods_are_moved_and_pulls_take_their_time() {
    let nodes = ["a", "b", "c", "d"].map(|name| node(name, 1));
    let cluster = |more: &[Value]| Value::from([&nodes[..], &[web(60)], more].concat());
    let moves = json!({"kind": "StartPolicy", "metadata": {"name": "moves"}, "spec": {"rebalance": true}});
    let (at_once, late) = (all_ready(&[], &cluster(&[])), all_ready(&["--nodes-arrive-over=30s"], &cluster(&[])));
    let moved = all_ready(&["--nodes-arrive-over=30s"], &cluster(&[moves]));
    assert!(late > 180.0 && at_once < moved && moved < 0.7 * late, "{at_once} {moved} {late}");
    assert!(all_ready(&["--pull=40s"], &cluster(&[])) > at_once + 20.0);
}
