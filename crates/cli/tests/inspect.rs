//! `inspect`, and with it the reading of manifests.

mod command;

use std::path::Path;

use command::{json_of, rampmeter};
use serde_json::{Value, json};

const WEB: &str = "\
apiVersion: apps/v1
kind: Deployment
metadata: {name: web, namespace: shop}
spec:
  replicas: 2
  template:
    spec:
      containers:
        - name: app
          resources:
            limits: {cpu: 0.5, memory: 1Gi}
";

fn workloads(input: impl AsRef<[u8]>) -> Value {
    json_of(&["inspect"], input)["workloads"].take()
}

fn refusal(input: &str) -> String {
    let outcome = rampmeter(&["inspect", "-f", "-"], input);
    assert!(!outcome.is_success, "{}", outcome.stdout);
    outcome.stderr
}

#[test]
fn a_file_gives_the_same_however_it_was_saved() {
    let clean = workloads(WEB);
    assert_eq!(clean[0]["requests"], json!({"cpuMillis": 500, "memoryBytes": 1 << 30}));
    let utf16: Vec<u8> = format!("\u{feff}{WEB}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let in_a_list = format!("items:\n- null\n- {}\nkind: List", WEB.replace('\n', "\n  "));
    let merged = WEB.replace("limits: {cpu: 0.5,", "x: &cpu {cpu: 500m}\n            limits: {<<: *cpu,");
    let with_others = format!("---\n# none\n---\nkind: Widget\nspec: 7\n---\n{WEB}...\n");
    for text in [
        WEB.replace('\n', "\r\n"),
        format!("\u{feff}{WEB}"),
        WEB.replace(": 2", ": '2'"),
        in_a_list,
        merged,
        with_others,
    ] {
        assert_eq!(workloads(&text), clean, "{text}");
    }
    assert_eq!(workloads(utf16), clean);
}

#[test]
fn a_folder_is_read_in_order_and_a_later_file_replaces_an_earlier_ones_object() {
    let folder = tempfile::tempdir().unwrap();
    for (file, text) in
        [("a.yaml", WEB), ("b.YML", &WEB.replace(": 2", ": 5")), ("notes.txt", "{{"), (".hidden.yaml", "{{")]
    {
        std::fs::write(folder.path().join(file), text).unwrap();
    }
    let workloads = json_of(&["inspect", "-f", folder.path().to_str().unwrap()], "")["workloads"].take();
    assert_eq!((&workloads[0]["replicas"], &workloads[1]), (&json!(5), &Value::Null));
}

#[test]
fn a_bad_object_is_named_with_its_field_and_stops_no_other() {
    for (good, bad, words) in [
        ("1Gi", "1GB", "Deployment shop/web: spec.template.spec.containers[0].resources.limits.memory: \"1GB\""),
        ("Deployment", "deployment", "must be spelt Deployment"),
        ("Deployment", "Ｄｅｐｌｏｙｍｅｎｔ", "a kind has only ASCII letters"),
        ("replicas: 2", "replicas: two", "Deployment shop/web: spec.replicas"),
        ("- name: app", "- livenessProbe: {periodSeconds: 5s}", "containers[0].livenessProbe.periodSeconds"),
        ("  replicas: 2", "\treplicas: 2", "line 5"),
    ] {
        let input = format!("{}---\n{}", WEB.replace(good, bad), WEB.replace("web", "other"));
        let outcome = rampmeter(&["inspect", "-f", "-"], input);
        assert!(!outcome.is_success && outcome.stdout.contains("deployment/other"), "{}", outcome.stdout);
        assert!(outcome.stderr.contains("standard input") && outcome.stderr.contains(words), "{}", outcome.stderr);
    }
}

#[test]
fn templates_bombs_and_empty_input_are_refused_by_name() {
    for template in
        [WEB.replace("replicas: 2", "replicas: {{ .Values.replicas }}"), WEB.replace("web", "'{{ .Name }}'")]
    {
        assert!(refusal(&template).contains("unrendered Helm template"), "{template}");
    }
    let level = |depth: usize| format!("a{depth}: &a{depth} [{}]\n", vec![format!("*a{}", depth - 1); 9].join(","));
    let deep_bomb = format!("a0: &a0 [x]\n{}", (1..30).map(level).collect::<String>());
    let wide_bomb = format!("a: &a {}\nb: [{}]", "x".repeat(100_000), vec!["*a"; 20_000].join(","));
    for input in [deep_bomb, wide_bomb, "[".repeat(100_000)] {
        assert!(refusal(&input).contains("nested too deeply, or its aliases expand too far"));
    }
    assert!(refusal("replicas: 3").contains("no Kubernetes object"));
}

#[test]
fn limit_ranges_sidecars_pod_level_resources_and_overhead_count() {
    let pod = |name: &str, spec: Value| json!({"kind": "Pod", "metadata": {"name": name}, "spec": spec});
    let cpu = |request: &str| json!({"resources": {"requests": {"cpu": request}}});
    let sidecar = json!({"restartPolicy": "Always", "resources": {"requests": {"cpu": "50m"}}});
    let range = json!([{"type": "Container", "default": {"cpu": "1"}, "defaultRequest": {"cpu": "200m"}}]);
    let input = json!([
        pod("defaulted", json!({"containers": [{}], "runtimeClassName": "kata"})),
        pod("init", json!({"containers": [cpu("100m")], "initContainers": [sidecar, cpu("400m")]})),
        pod("own", json!({"containers": [cpu("100m")], "resources": {"limits": {"cpu": 2}}})),
        {"kind": "LimitRange", "metadata": {"name": "usual"}, "spec": {"limits": range}},
        {"kind": "RuntimeClass", "metadata": {"name": "kata"}, "overhead": {"podFixed": {"cpu": "250m"}}},
    ]);
    let answer = json_of(&["inspect"], input.to_string());
    let figures =
        |own: &Value| json!([own["requests"]["cpuMillis"], own["cgroup"]["cpuShares"], own["cgroup"]["cpuQuotaUs"]]);
    let figures: Value = answer["workloads"].as_array().unwrap().iter().map(figures).collect();
    assert_eq!(figures, json!([[450, 460, 125_000], [450, 460, 200_000], [100, 102, 200_000]]));
    assert_eq!(answer["burstableTiers"][0]["cpuShares"], 1024);
}

#[test]
fn a_sidecars_probe_counts_in_patience() {
    let probe = |tries: u32| json!({"periodSeconds": 1, "failureThreshold": tries});
    let sidecar = json!({"restartPolicy": "Always", "startupProbe": probe(4)});
    let spec = json!({"initContainers": [sidecar], "containers": [{"startupProbe": probe(60)}]});
    let pod = json!({"kind": "Pod", "metadata": {"name": "web"}, "spec": spec});
    assert_eq!(workloads(pod.to_string())[0]["patienceSeconds"], 3);
}

fn bound(name: &str, priority: i32, resources: Value) -> Value {
    let spec = json!({"nodeName": "n", "priority": priority, "containers": [{"resources": resources}]});
    json!({"kind": "Pod", "metadata": {"name": name}, "spec": spec})
}

fn names(list: &Value) -> Vec<&str> {
    list.as_array().unwrap().iter().map(|pod| pod["name"].as_str().unwrap()).collect()
}

#[test]
fn eviction_goes_by_excess_and_priority_and_not_by_qos() {
    let requesting = |name, priority| bound(name, priority, json!({"requests": {"memory": "100Mi"}}));
    let usage = json!([{"usage": {"memory": "900Mi"}}]);
    let input = json!([
        requesting("within", 0),
        requesting("critical", 2_000_000_000),
        requesting("far-over-but-high", 5),
        bound("best-effort", 0, json!({})),
        requesting("far-over", 0),
        requesting("unmeasured", 9),
        {"kind": "PodMetrics", "metadata": {"name": "far-over"}, "containers": usage},
    ]);
    let usage = "--usage=within=50Mi,critical=9Gi,far-over-but-high=2Gi,best-effort=10Mi";
    let answer = json_of(&["inspect", "--eviction", usage], input.to_string());
    assert_eq!(
        names(&answer["eviction"]),
        ["unmeasured", "far-over", "best-effort", "far-over-but-high", "within", "critical"]
    );
}

#[test]
fn preemption_spares_guaranteed_pods_and_takes_the_closest_fit() {
    let preempted = |wanted: &str, priority| {
        let burstable = |name, cpu: &str| bound(name, 0, json!({"requests": {"cpu": cpu}}));
        let input = json!([
            bound("guaranteed", 0, json!({"limits": {"cpu": "500m", "memory": "1Gi"}})),
            burstable("large", "300m"),
            burstable("small", "200m"),
            bound("agent", priority, json!({"requests": {"cpu": wanted}})),
        ]);
        rampmeter(&["inspect", "-f", "-", "--preempt=agent", "--node-cpu=1", "-o", "json"], input.to_string())
    };
    for (wanted, victims) in
        [("150m", &["small"][..]), ("400m", &["large", "small"]), ("650m", &["small", "guaranteed"])]
    {
        let answer: Value = serde_json::from_str(&preempted(wanted, 2_000_000_000).stdout).unwrap();
        assert_eq!(names(&answer["preempted"]), victims, "{wanted}");
    }
    assert!(preempted("2", 2_000_000_000).stderr.contains("too little cpu"));
    assert!(preempted("150m", 1000).stderr.contains("not critical"));
}

/// Manifests of other projects, with their totals in `expected.json`.
#[test]
#[ignore = "needs RAMPMETER_MANIFESTS"]
fn outside_manifests_give_their_totals() {
    let folder = std::env::var("RAMPMETER_MANIFESTS").expect("RAMPMETER_MANIFESTS names a folder");
    let read = |file: &str| std::fs::read(Path::new(&folder).join(file)).unwrap();
    for (file, expected) in serde_json::from_slice::<Value>(&read("expected.json")).unwrap().as_object().unwrap() {
        let workloads = workloads(read(file));
        let of_kind = |kind| workloads.as_array().unwrap().iter().filter(move |own| own["kind"] == kind);
        for (kind, count) in expected["by_kind_without_owner"].as_object().unwrap() {
            assert_eq!(of_kind(kind.as_str()).count(), *count, "{file}: {kind}");
        }
        let total = |each: fn(&Value) -> Option<u64>| -> u64 {
            of_kind("Deployment")
                .chain(of_kind("StatefulSet"))
                .map(|own| own["replicas"].as_u64().unwrap() * each(own).unwrap())
                .sum()
        };
        assert_eq!(total(|_| Some(1)), expected["replicas"], "{file}");
        assert_eq!(total(|own| own["requests"]["cpuMillis"].as_u64()), expected["cpu_millicores"], "{file}");
        assert_eq!(total(|own| own["requests"]["memoryBytes"].as_u64()), expected["memory_bytes"], "{file}");
    }
}
