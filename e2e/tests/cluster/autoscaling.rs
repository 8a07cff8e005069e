//! `warm_cpu_utilization` behind the real aggregator, and pacing beside the real HPA controller.

use std::fs;
use std::time::Duration;

use anyhow::{Context, Result};
use rampmeter_e2e::{Cluster, Service, Signal, wait_for, wait_for_value, workspace_root};
use serde_json::{Value, json};

use crate::https::Endpoint;
use crate::operator::{home, rampmeter, refusal};
use crate::tenant::{AGES, TIMEOUT, Tenant, is_ready, items, light, report};
use crate::{beside_others, on_cluster, replicas};

const API_SERVICE: &str = "apiservice/v1beta2.custom.metrics.k8s.io";

fn path(namespace: &str, rest: &str) -> String {
    format!("--raw=/apis/custom.metrics.k8s.io/v1beta2/namespaces/{namespace}/pods/{rest}")
}

/// Each pod's percentage.
fn values(cluster: &Cluster, query: &str) -> Result<Vec<(String, f64)>> {
    let list: Value =
        serde_json::from_str(&cluster.kubectl(&["get", &path("shop", &format!("*/warm_cpu_utilization{query}"))])?)?;
    let value = |item: &Value| {
        let thousandths: f64 = item["value"].as_str()?.strip_suffix('m')?.parse().ok()?;
        Some((item["describedObject"]["name"].as_str()?.to_owned(), thousandths / 1000.0))
    };
    items(&list["items"]).iter().map(value).collect::<Option<_>>().with_context(|| list.to_string())
}

/// Ready at once, and then at its limit of twice its request.
fn busy(name: &str) -> Service {
    Service { tail_cpu: AGES, cpu_request: "50m".into(), cpu_limit: Some("100m".into()), ..light(name) }
}

fn busy_pod(name: &str, warmup: &str) -> Value {
    let mut pod = busy(name).pod("shop");
    pod["metadata"]["labels"] = json!({"app": name});
    pod["metadata"]["annotations"] = json!({"rampmeter.dev/warmup": warmup});
    pod
}

fn autoscaler(spec: Value) -> Value {
    let mut all =
        json!({"scaleTargetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"}, "maxReplicas": 2});
    all.as_object_mut().into_iter().for_each(|all| all.extend(spec.as_object().cloned().unwrap_or_default()));
    json!({"apiVersion": "autoscaling/v2", "kind": "HorizontalPodAutoscaler", "metadata": {"namespace": "shop", "name": "web"}, "spec": all})
}

#[test]
#[ignore = "slow"]
fn the_metric_leaves_out_warm_up_is_read_only_with_the_right_and_goes_with_the_chart() -> Result<()> {
    beside_others(|cluster| {
        let _metrics = cluster.serve_metrics_api()?;
        let shop = Tenant::paced(cluster, "shop")?;
        shop.create_all(&[busy_pod("warm", "0s"), busy_pod("also-warm", "1s"), busy_pod("warming", "4m")])?;
        cluster.install_chart(&["autoscaling.enabled=true"])?;
        let found =
            wait_for_value("two values", TIMEOUT, || Ok(Some(values(cluster, "")?).filter(|all| all.len() == 2)))?;
        assert_eq!([&found[0].0, &found[1].0], ["also-warm", "warm"]);
        assert!((120.0..220.0).contains(&found[1].1), "{found:?}");
        assert_eq!(values(cluster, "?labelSelector=app+in+(warm,warming)")?.len(), 1);
        assert!(cluster.kubectl(&["api-resources"]).is_ok(), "discovery is broken");

        shop.kubectl(&["create", "role", "reader", "--verb=get", "--resource=*.custom.metrics.k8s.io"])?;
        shop.kubectl(&["create", "rolebinding", "reader", "--role=reader", "--user=ada"])?;
        cluster.kubectl(&["get", "--as=ada", &path("shop", "warm/warm_cpu_utilization")])?;
        for (user, path, reason) in [
            ("--as=ada", path("rampmeter", "*/warm_cpu_utilization"), "Forbidden"),
            ("--as=ada", path("shop", "warming/warm_cpu_utilization"), "NotFound"),
            ("--as=ada", path("shop", "*/other"), "NotFound"),
            ("--as=ada", path("shop", "*/warm_cpu_utilization?labelSelector=a+b"), "BadRequest"),
        ] {
            let message = refusal(cluster.kubectl(&["get", user, &path]))?;
            assert!(message.contains(reason), "{path}: {message}");
        }
        let trusted = cluster.kubectl(&["get", API_SERVICE, "-ogo-template={{.spec.caBundle | base64decode}}"])?;
        for replica in replicas::both_ready(cluster)? {
            let address = format!("{}:10250", replica["status"]["podIP"].as_str().unwrap_or_default());
            let endpoint = Endpoint::new(cluster, address, "rampmeter.rampmeter.svc", trusted.as_bytes())?;
            assert_eq!(endpoint.post("/apis/custom.metrics.k8s.io/v1beta2", "")?.body["code"], 401);
        }
        shop.until_injecting(true)?;

        replicas::settle_at(cluster, 0)?;
        cluster.uninstall_chart()?;
        wait_for("the APIService to go", TIMEOUT, || Ok(!cluster.kubectl(&["get", "apiservices"])?.contains("custom")))
    })
}

/// The value of a key in one of the examples.
fn example(file: &str, key: &str) -> Result<String> {
    let text = fs::read_to_string(workspace_root().join("examples/autoscaling").join(file))?;
    let value = text.lines().find_map(|line| line.trim_start_matches([' ', '-']).strip_prefix(key)?.strip_prefix(": "));
    Ok(value.with_context(|| format!("{file} has no {key}"))?.trim_matches('\'').to_owned())
}

#[test]
#[ignore = "slow"]
fn another_adapter_keeps_its_api_and_the_examples_queries_find_the_figure() -> Result<()> {
    beside_others(|cluster| {
        let _metrics = cluster.serve_metrics_api()?;
        let spec = json!({
            "group": "custom.metrics.k8s.io", "version": "v1beta1", "groupPriorityMinimum": 100, "versionPriority": 100,
            "service": {"namespace": "monitoring", "name": "adapter"}, "insecureSkipTLSVerify": true,
        });
        let (name, version) = ("v1beta1.custom.metrics.k8s.io", "apiregistration.k8s.io/v1");
        cluster
            .apply(&json!({"apiVersion": version, "kind": "APIService", "metadata": {"name": name}, "spec": spec}))?;
        let shop = Tenant::paced(cluster, "shop")?;
        shop.create_all(&[busy_pod("web-5d8f-warm", "0s"), busy_pod("web-5d8f-warming", "4m"), autoscaler(json!({}))])?;
        cluster.install_chart(&["autoscaling.enabled=true", "autoscaling.prometheus=true"])?;
        assert!(home(cluster).until_event("MetricsApiTaken", "rampmeter")?.contains(name));
        assert!(cluster.get(&[API_SERVICE]).is_err());

        let address = |pod: &Value| format!("{}:8080", pod["status"]["podIP"].as_str().unwrap_or_default());
        let targets = replicas::both_ready(cluster)?.each_ref().map(address);
        let prometheus = cluster.start_prometheus(&targets, "/metrics", &json!({"groups": []}))?;
        let adapter = example("prometheus-adapter.yaml", "metricsQuery")?
            .replace("<<.Series>>", "rampmeter_warm_cpu_utilization")
            .replace("<<.LabelMatchers>>", r#"namespace="shop",pod=~"web-5d8f-warm|web-5d8f-warming""#)
            .replace("<<.GroupBy>>", "pod");
        for query in [example("prometheus-adapter.yaml", "seriesQuery")?, adapter, example("keda.yaml", "query")?] {
            wait_for(&query, TIMEOUT, || Ok(matches!(prometheus.now(&query)?[..], [120.0..220.0])))?;
        }

        cluster.kubectl(&["delete", "apiservice", name])?;
        wait_for("our own API to answer", TIMEOUT, || Ok(values(cluster, "")?.len() == 1))?;
        let hpa = workspace_root().join("examples/autoscaling/hpa.yaml");
        shop.kubectl(&["apply", "--dry-run=server", "--validate=strict", "-f", &hpa.to_string_lossy()]).map(drop)
    })
}

#[test]
#[ignore = "slow"]
fn a_restart_begins_a_new_warm_up_and_a_learned_tail_sets_doctor_off() -> Result<()> {
    on_cluster(|cluster| {
        cluster.install_chart(&["autoscaling.enabled=true"])?;
        let shop = Tenant::paced(cluster, "shop")?;
        // 40 s at its limit.
        shop.deploy(&Service { tail_cpu: Duration::from_secs(4), ..busy("web") })?;
        let tail = wait_for_value("a tail to be learned", 2 * TIMEOUT, || {
            Ok(items(&cluster.get(&["-n", "shop", "startprofile/deployment-web"])?["spec"]["tails"]).first().cloned())
        })?;
        println!("{}", shop.kubectl(&["get", "startprofiles"])?);
        let figure = |name: &str| tail[name].as_u64().unwrap_or_default();
        assert!((2500..5500).contains(&figure("cpuMs")) && (35_000..70_000).contains(&figure("lastsMs")), "{tail}");

        // Only now, to show that the tail came from the kubelet.
        let _metrics = cluster.serve_metrics_api()?;
        wait_for("the warm pod's value", TIMEOUT, || Ok(values(cluster, "")?.len() == 1))?;
        cluster.signal_pod(&shop.pod("web")?, Signal::KILL)?;
        shop.until("web", "to be back", |pod| is_ready(pod) && replicas::restarts(pod) == 1)?;
        assert_eq!(values(cluster, "")?, []);

        cluster.apply(&autoscaler(json!({"maxReplicas": 10})))?;
        let findings = rampmeter(cluster, &["doctor"])?;
        let patch = findings.lines().find_map(|line| line.trim().strip_prefix("kubectl patch hpa"));
        let patch = patch.with_context(|| findings.clone())?.split('\'').nth(1).unwrap_or_default();
        shop.kubectl(&["patch", "hpa", "web", "--type=json", "-p", patch])?;
        assert!(!rampmeter(cluster, &["doctor"])?.contains("patch hpa"));
        Ok(())
    })
}

#[test]
#[ignore = "slow"]
fn a_pod_that_the_autoscaler_asked_for_goes_within_its_window() -> Result<()> {
    on_cluster(|cluster| {
        let _metrics = cluster.serve_metrics_api()?;
        // With neither counters nor a probe, nothing shows that `web` is cheap enough to pass the hog.
        cluster.install_chart(&["kubelet.read=false"])?;
        let shop = Tenant::paced(cluster, "shop")?;
        let mut web = busy("web").deployment();
        (web["metadata"]["namespace"], web["spec"]["replicas"]) = ("shop".into(), 1.into());
        let app = &mut web["spec"]["template"]["spec"]["containers"][0];
        (app["startupProbe"], app["livenessProbe"]) = (Value::Null, Value::Null);
        cluster.apply(&web)?;
        shop.until("web", "to be Ready", is_ready)?;
        shop.start_hog()?;
        cluster.apply(&autoscaler(json!({"behavior": {"scaleDown": {"stabilizationWindowSeconds": 60}}})))?;
        let asked_for = wait_for_value("the second pod to go", 2 * TIMEOUT, || {
            Ok(cluster.pods("shop")?.iter().map(report).find(|report| report["releasedFor"] == "autoscaler"))
        })?;
        assert!(asked_for["waitedMs"].as_u64() < Some(60_000), "{asked_for}");
        Ok(())
    })
}
