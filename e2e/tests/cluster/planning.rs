//! `inspect`, `plan` and `jitter` against a real kubelet and API server.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use rampmeter_e2e::{Cluster, Dist, Run, SLOW_STARTER_IMAGE, Service, kubernetes_minor, wait_for, wait_for_value};
use serde_json::{Value, json};

use crate::operator::{rampmeter, rampmeter_json};
use crate::tenant::{TIMEOUT, Tenant, is_ready, is_running, items, light};
use crate::{beside_others, on_cluster};

/// What `inspect` calls a figure, and the files that hold it under either version of cgroups.
const FILES: [(&str, &str); 6] = [
    ("cpuShares", "cpu.shares"),
    ("cpuWeight", "cpu.weight"),
    ("cpuQuotaUs", "cpu.cfs_quota_us"),
    ("cpuQuotaUs", "cpu.max"),
    ("memoryBytes", "memory.limit_in_bytes"),
    ("memoryBytes", "memory.max"),
];

fn require_equal_files(cluster: &Cluster, group: &str, figures: &Value) -> Result<()> {
    let mut compared = 0;
    for (figure, file) in FILES.into_iter().filter(|(figure, _)| figures.get(figure).is_some()) {
        let Some(text) = cluster.cgroup_file(group, file)? else { continue };
        // No limit is written as -1, as "max" or as the largest number.
        let written =
            text.split(' ').next().and_then(|word| word.parse::<u64>().ok()).filter(|&number| number < 1 << 60);
        ensure!(written == figures[figure].as_u64(), "{file} of {group} holds {text}, and inspect says {figures}");
        compared += 1;
    }
    ensure!(compared > 0, "{group} has none of the files");
    Ok(())
}

fn pods(tenant: Tenant) -> Vec<Value> {
    let container = |name: &str, resources: Value| json!({"name": name, "image": SLOW_STARTER_IMAGE, "args": ["pause"], "resources": resources});
    let pinned = json!({"limits": {"cpu": "40m", "memory": "64Mi"}});
    let bursting = json!({"requests": {"cpu": "15m"}, "limits": {"cpu": "333m", "memory": "48Mi"}});
    let mut sidecar = container("sidecar", bursting.clone());
    sidecar["restartPolicy"] = "Always".into();
    let specs = [
        ("best-effort", json!({"containers": [container("app", json!({}))]})),
        ("guaranteed", json!({"containers": [container("app", pinned.clone())]})),
        ("half-limited", json!({"containers": [container("app", bursting.clone()), container("free", json!({}))]})),
        ("sidecar", json!({"containers": [container("app", bursting)], "initContainers": [sidecar]})),
        ("pod-level", json!({"containers": [container("app", json!({}))], "resources": pinned})),
    ];
    let variants = specs
        .iter()
        .flat_map(|(name, spec)| [(name.to_string(), spec, None), (format!("{name}-heavy"), spec, Some("heavy"))]);
    let pod = |(name, spec, class): (String, &Value, Option<&str>)| {
        let mut pod = tenant.light_pod(&name);
        pod["spec"] = spec.clone();
        pod["spec"]["runtimeClassName"] = class.into();
        pod
    };
    variants.map(pod).collect()
}

#[test]
fn inspect_gives_the_figures_that_the_kubelet_writes_and_all_three_read_a_cluster() -> Result<()> {
    beside_others(|cluster| {
        let tenant = Tenant::paced(cluster, "shop")?;
        let class = json!({
            "apiVersion": "node.k8s.io/v1",
            "kind": "RuntimeClass",
            "metadata": {"name": "heavy"},
            "handler": "runc",
            "overhead": {"podFixed": {"cpu": "25m", "memory": "20Mi"}},
        });
        let mut objects = [vec![class], pods(tenant)].concat();
        // Pod-level resources are on from Kubernetes 1.34.
        if kubernetes_minor()? < 34 {
            objects.retain(|object| object["spec"]["resources"].is_null());
        }
        tenant.create_all(&objects)?;
        let mut inspect = std::process::Command::new(Dist::build()?.binary);
        let from_manifests =
            inspect.args(["inspect", "-f-", "-ojson"]).run_with_input(json!(objects).to_string().as_bytes())?;
        let from_manifests: Value = serde_json::from_str(&from_manifests)?;
        assert_eq!(items(&from_manifests["workloads"]).len(), objects.len() - 1);
        for workload in items(&from_manifests["workloads"]) {
            let pod = tenant.until(workload["name"].as_str().context("it has no name")?, "to run", is_running)?;
            assert_eq!(workload["qos"], pod["status"]["qosClass"], "{workload}");
            let group = format!("pod{}", pod["metadata"]["uid"].as_str().unwrap_or_default());
            require_equal_files(cluster, &group, &workload["cgroup"])?;
        }

        let answer = |arguments: &[&str]| -> Result<Value> {
            Ok(serde_json::from_str(&rampmeter(cluster, &[arguments, &["-ojson"]].concat())?)?)
        };
        let tier = answer(&["inspect"])?["burstableTiers"][0].take();
        assert_eq!(tier["cpuMillis"], from_manifests["burstableTiers"][0]["cpuMillis"]);
        wait_for("the Burstable tier's weight", TIMEOUT, || {
            require_equal_files(cluster, "burstable", &tier).map(|()| true)
        })?;

        tenant.deploy(&light("web"))?;
        tenant.until("web", "to run", is_running)?;
        let plan = answer(&["plan", "-n", "shop"])?;
        assert_eq!((&plan["nodes"], &plan["pods"]), (&json!(1), &json!(objects.len())), "{plan}");
        // The kubelet's first try at a lease can come before its Node, and the next is ten seconds later.
        wait_for("the node's lease", TIMEOUT, || {
            Ok(!items(&cluster.get(&["-n", "kube-node-lease", "leases"])?["items"]).is_empty())
        })?;
        let leases = answer(&["jitter", "--live", "--period=11s"])?;
        assert_eq!((&leases["timers"], &leases["runs"][0]["max"]), (&json!(1), &json!(1)), "{leases}");
        Ok(())
    })
}

#[test]
#[ignore = "slow"]
fn a_plan_measures_running_pods_and_reads_what_sleepers_wake_to_with_nothing_installed() -> Result<()> {
    on_cluster(|cluster| {
        cluster.create_namespace("shop", &[])?;
        let shop = Tenant { cluster, namespace: "shop" };
        let names = json!({"kind": "SleepInfo", "plural": "sleepinfos"});
        let version = json!({"name": "v1alpha1", "served": true, "storage": true, "schema": {"openAPIV3Schema": {"type": "object"}}});
        let spec = json!({"group": "kube-green.com", "scope": "Namespaced", "names": names, "versions": [version]});
        let metadata = json!({"name": "sleepinfos.kube-green.com"});
        cluster.apply(&json!({"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition", "metadata": metadata, "spec": spec}))?;
        shop.deploy(&Service {
            wait: Duration::from_secs(6),
            ..Service::new("web", 1, Duration::from_secs(3), TIMEOUT)
        })?;
        shop.deploy(&Service { replicas: 0, ..light("sleeper") })?;
        shop.until("web", "to be Ready", is_ready)?;
        let metadata = json!({"namespace": "shop", "name": "night"});
        cluster.apply(&json!({"apiVersion": "kube-green.com/v1alpha1", "kind": "SleepInfo", "metadata": metadata}))?;
        let restored = json!({"Deployment.apps": {"sleeper": json!({"spec": {"replicas": 4}}).to_string()}});
        shop.kubectl(&[
            "create",
            "secret",
            "generic",
            "sleepinfo-night",
            &format!("--from-literal=original-resource-info={restored}"),
        ])?;

        // The pods that it has, and the source and size of the cost of `web`.
        let plan = |more: &[&str]| -> Result<(Value, Value, f64)> {
            let plan = rampmeter_json(cluster, &[&["plan", "-n", "shop"], more].concat())?;
            let cost =
                items(&plan["costs"]).iter().find(|own| own["workload"] == "Deployment shop/web").context("no cost")?;
            Ok((plan["pods"].clone(), cost["source"].clone(), cost["startupCpuSeconds"].as_f64().unwrap_or_default()))
        };
        let (pods, _, cost) =
            wait_for_value("its counter", TIMEOUT, || Ok(Some(plan(&[])?).filter(|own| own.1 == "counters")))?;
        assert!(pods == 5 && (3.0..3.6).contains(&cost), "{pods} pods, {cost} s");

        cluster.kubectl(&[
            "create",
            "clusterrolebinding",
            "viewer",
            "--clusterrole=view",
            "--serviceaccount=shop:default",
        ])?;
        let (token, config) = (shop.kubectl(&["create", "token", "default"])?, cluster.directory().join("viewer.json"));
        let mut viewer: Value =
            serde_json::from_str(&cluster.kubectl(&["config", "view", "--raw", "--flatten", "-ojson"])?)?;
        viewer["users"][0]["user"] = json!({"token": token.trim()});
        std::fs::write(&config, viewer.to_string())?;
        let (pods, source, cost) = plan(&[&format!("--kubeconfig={}", config.display())])?;
        assert!(pods == 1 && source == "history" && cost >= 8.0, "{pods} pods, {cost} s from {source}");
        Ok(())
    })
}
