//! Boosts on a real API server and kubelet: what is admitted, what the controller may resize, and how a boost ends.

use std::time::Duration;

use anyhow::Result;
use rampmeter_e2e::{Cluster, Fleet, Service, Signal, wait_for, wait_for_value};
use serde_json::{Value, json};

use crate::injection::mesh;
use crate::operator::{binary, rampmeter, refusal};
use crate::tenant::{AGES, TIMEOUT, Tenant, is_ready, is_running, items, light, waiter};
use crate::wake::{NAMESPACE, Wake};
use crate::{beside_others, from_kubernetes, on_cluster};

const AS_CONTROLLER: &str = "--as=system:serviceaccount:rampmeter:rampmeter";
const WITHHELD: &str = "rampmeter.dev/boost-withheld";
const SHIELD: &str = "karpenter.sh/do-not-disrupt";

fn on_cluster_with_resize(test: impl FnOnce(&Cluster) -> Result<()>) -> Result<()> {
    from_kubernetes(33, || on_cluster(test))
}

fn beside_others_with_resize(test: impl FnOnce(&Cluster) -> Result<()>) -> Result<()> {
    from_kubernetes(33, || beside_others(test))
}

fn limited(service: Service) -> Service {
    Service { cpu_limit: Some("100m".into()), ..service }
}

/// It needs 20 s under its limit.
fn throttled(name: &str, replicas: u32) -> Service {
    limited(Service::new(name, replicas, Duration::from_secs(2), Duration::from_secs(8)))
}

fn never_ready(name: &str) -> Service {
    limited(Service { wait: AGES, ..light(name) })
}

fn limit(pod: &Value) -> &Value {
    &pod["spec"]["containers"][0]["resources"]["limits"]["cpu"]
}

/// By its spec and by its kubelet.
fn has_own_limit(pod: &Value) -> bool {
    limit(pod) == "100m" && pod["status"]["containerStatuses"][0]["resources"]["limits"]["cpu"] == "100m"
}

fn install<'a>(cluster: &'a Cluster, namespace: &'a str, policy: Value, longer_probes: &str) -> Result<Tenant<'a>> {
    cluster.install_chart(&["boost.enabled=true", &format!("longerProbes={longer_probes}")])?;
    cluster.put_in_force("boost", policy)?;
    let tenant = Tenant::paced(cluster, namespace)?;
    until_admitted(tenant, &limited(light("probe")).pod(namespace), "2", Value::Null)?;
    Ok(tenant)
}

/// A rule that has just been made may still be unknown to the webhook or to the API server.
fn until_admitted(tenant: Tenant, pod: &Value, cpu: &str, withheld: Value) -> Result<Value> {
    wait_for_value(&format!("a limit of {cpu}, and the cause {withheld}"), TIMEOUT, || {
        let is_it = |pod: &Value| limit(pod) == cpu && pod["metadata"]["annotations"][WITHHELD] == withheld;
        Ok(tenant.cluster.dry_run(pod).ok().filter(is_it))
    })
}

#[test]
#[ignore = "slow"]
fn starts_that_fail_even_alone_are_boosted_once_and_rescued_when_they_lose_it() -> Result<()> {
    on_cluster_with_resize(|cluster| {
        install(cluster, "shop", json!({"boost": {}, "doNotDisrupt": true}), "off")?;
        let wake = Wake::begin(cluster, &Fleet { services: vec![throttled("web", 4)] })?;
        let fleet = Tenant { cluster, namespace: NAMESPACE };
        let pods = cluster.pods(NAMESPACE)?;
        assert!(
            pods.iter().any(|pod| limit(pod) == "2" && pod["metadata"]["annotations"][SHIELD] == "185m"),
            "{pods:?}"
        );
        wake.finish(0)?;
        let until_settled = || {
            wait_for("all to be Ready with their own limits", TIMEOUT, || {
                let is_settled = |pod: &Value| {
                    let has_restarted = pod["status"]["containerStatuses"][0]["restartCount"] != 0;
                    is_ready(pod)
                        && has_own_limit(pod)
                        && pod["metadata"]["annotations"][SHIELD].is_null()
                        && !has_restarted
                };
                Ok(cluster.pods(NAMESPACE)?.iter().filter(|pod| is_settled(pod)).count() == 4)
            })
        };
        until_settled()?;
        wait_for("its cost to be measured", TIMEOUT, || {
            let profiles = cluster.get(&["startprofiles", "-n", NAMESPACE])?;
            let cost = profiles["items"][0]["spec"]["starts"][0]["measuredCpuMs"].as_u64();
            assert!(cost.is_none_or(|cost| (1800..2500).contains(&cost)), "{profiles:#}");
            Ok(cost.is_some())
        })?;

        let pod = fleet.pod("web")?;
        let name = pod["metadata"]["name"].as_str().unwrap_or_default();
        cluster.signal_pod(&pod, Signal::KILL)?;
        wait_for("why to tell of the lost boost", TIMEOUT, || {
            let why = rampmeter(cluster, &["why", name, "-n", NAMESPACE])?;
            Ok(why.contains("A boost works once") && why.contains("only a new pod gets a boost"))
        })?;
        println!("{}", rampmeter(cluster, &["why", name, "-n", NAMESPACE])?);
        assert!(rampmeter(cluster, &["rescue", "--yes"])?.contains("1 of 1 replacement Ready, 0 restarts"));
        until_settled()
    })
}

#[test]
#[ignore = "slow"]
fn no_boost_outlives_a_crash_a_pause_its_chart_value_or_an_uninstall() -> Result<()> {
    on_cluster_with_resize(|cluster| {
        let shop = install(cluster, "shop", json!({"boost": {}}), "auto")?;
        let start = |name: &str| {
            until_admitted(shop, &never_ready(name).pod("shop"), "2", Value::Null)?;
            cluster.apply(&never_ready(name).pod("shop"))?;
            rampmeter(cluster, &["release", name, "-n", "shop"])?;
            shop.until(name, "to run boosted", |pod| is_running(pod) && limit(pod) == "2")
        };
        let ends = |name: &str| shop.until(name, "to have its own limit", has_own_limit).map(drop);

        let pod = start("crashed")?;
        cluster.scale_replicas(0)?;
        cluster.signal_pod(&pod, Signal::KILL)?;
        cluster.scale_replicas(1)?;
        ends("crashed")?;

        start("paused")?;
        cluster.scale_replicas(0)?;
        rampmeter(cluster, &["pause"])?;
        ends("paused")?;
        rampmeter(cluster, &["resume"])?;
        cluster.scale_replicas(2)?;

        start("switched-off")?;
        cluster.upgrade_chart(&["boost.enabled=false"])?;
        ends("switched-off")?;
        until_admitted(shop, &never_ready("late").pod("shop"), "100m", "NotEnabled".into())?;
        assert!(cluster.kubectl(&["auth", "can-i", "patch", "pods", "--subresource=resize", AS_CONTROLLER]).is_err());

        cluster.upgrade_chart(&["boost.enabled=true"])?;
        start("uninstalled")?;
        cluster.uninstall_chart()?;
        ends("uninstalled")
    })
}

#[test]
#[ignore = "slow"]
fn a_boost_gets_no_pod_refused_and_the_controller_may_only_take_it_back() -> Result<()> {
    beside_others_with_resize(|cluster| {
        let shop = install(cluster, "shop", json!({"boost": {}}), "auto")?;
        the_policy_narrows_resizes(shop)?;
        let rules = [
            ("LimitRange", json!({"limits": [{"type": "Container", "max": {"cpu": "600m"}}]}), "600m", "LimitRange"),
            (
                "LimitRange",
                json!({"limits": [{"type": "Pod", "maxLimitRequestRatio": {"cpu": "30"}}]}),
                "299m",
                "LimitRange",
            ),
            ("ResourceQuota", json!({"hard": {"limits.cpu": "100m"}}), "100m", "Quota"),
        ];
        for (index, (kind, spec, cpu, cause)) in rules.into_iter().enumerate() {
            let namespace = format!("bounded-{index}");
            let tenant = Tenant::paced(cluster, &namespace)?;
            let metadata = json!({"namespace": namespace, "name": "rule"});
            cluster.apply(&json!({"apiVersion": "v1", "kind": kind, "metadata": metadata, "spec": spec}))?;
            until_admitted(tenant, &limited(light("web")).pod(&namespace), cpu, cause.into())?;
        }

        // The webhook is shown this pod twice.
        shop.kubectl(&["label", "namespace", "shop", &format!("{}=on", mesh::LABEL)])?;
        mesh::install(cluster, "shop")?;
        let meshed = until_admitted(shop, &limited(light("twice")).pod("shop"), "2", Value::Null)?;
        assert_eq!(meshed["metadata"]["annotations"]["boost.rampmeter.dev/app"], "100m to 2000m");
        a_workload_that_a_policy_refuses_goes_unboosted(Tenant::paced(cluster, "bank")?)
    })
}

fn the_policy_narrows_resizes(shop: Tenant) -> Result<()> {
    // With no node to land on, it stays boosted.
    let mut pod = Service { node: Some("nowhere".into()), ..never_ready("web") }.pod(shop.namespace);
    pod["spec"]["containers"][0]["resources"]["limits"]["memory"] = "64Mi".into();
    pod["metadata"]["annotations"] = json!({SHIELD: "true"});
    shop.cluster.apply(&pod)?;
    // kubectl reads a pod before it patches it, which the controller neither does nor may.
    shop.kubectl(&["create", "role", "reader", "--verb=get", "--resource=pods,pods/resize"])?;
    shop.kubectl(&["create", "rolebinding", "reader", "--role=reader", "--serviceaccount=rampmeter:rampmeter"])?;
    let resize = |resources: Value| {
        let patch = json!({"spec": {"containers": [{"name": "app", "resources": resources}]}}).to_string();
        shop.kubectl(&["patch", "pod", "web", "--subresource=resize", "--patch", &patch, AS_CONTROLLER])
    };
    for resources in [
        json!({"limits": {"cpu": "3"}}),
        json!({"limits": {"cpu": "1"}}),
        json!({"limits": {"cpu": "10m"}}),
        json!({"limits": {"cpu": "100m", "memory": "128Mi"}}),
        json!({"limits": {"cpu": "100m"}, "requests": {"cpu": "50m"}}),
    ] {
        wait_for(&format!("the policy to refuse {resources}"), TIMEOUT, || {
            Ok(refusal(resize(resources.clone()))?.contains("rampmeter may resize a pod only"))
        })?;
    }
    resize(json!({"limits": {"cpu": "100m"}}))?;
    assert!(refusal(resize(json!({"limits": {"cpu": "2"}})))?.contains("rampmeter may"));
    assert!(
        refusal(shop.kubectl(&["annotate", "pod", "web", &format!("{SHIELD}-"), AS_CONTROLLER]))?
            .contains("rampmeter may")
    );
    Ok(())
}

fn a_workload_that_a_policy_refuses_goes_unboosted(bank: Tenant) -> Result<()> {
    let object = |kind: &str, spec: Value| json!({"apiVersion": "admissionregistration.k8s.io/v1", "kind": kind, "metadata": {"name": "cap"}, "spec": spec});
    let pods = json!({"apiGroups": [""], "apiVersions": ["v1"], "resources": ["pods"], "operations": ["CREATE"]});
    let rule = json!({"expression": "object.spec.containers.all(own, dyn(own).resources.limits.cpu == '100m')", "message": "Too large."});
    let only_bank = json!({"namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": bank.namespace}}});
    bank.create_all(&[
        object(
            "ValidatingAdmissionPolicy",
            json!({"matchConstraints": {"resourceRules": [pods]}, "validations": [rule]}),
        ),
        object(
            "ValidatingAdmissionPolicyBinding",
            json!({"policyName": "cap", "validationActions": ["Deny"], "matchResources": only_bank}),
        ),
    ])?;
    let web = limited(light("web"));
    wait_for("the cap", TIMEOUT, || Ok(bank.cluster.dry_run(&web.pod(bank.namespace)).is_err()))?;
    bank.deploy(&web)?;
    let pod = bank.until("web", "to be Ready", is_ready)?;
    assert_eq!((limit(&pod), &pod["metadata"]["annotations"][WITHHELD]), (&json!("100m"), &json!("Refused")));
    assert!(waiter(&pod).is_some() && bank.events("InjectionRefused")?.is_empty());
    // A bare pod has no owner to be tried again by, so its refusal is a fault.
    let output = bank.cluster.command(&binary()?).args(["doctor", "-ojson", "-n", bank.namespace]).output()?;
    let report: Value = serde_json::from_slice(&output.stdout)?;
    assert!(report.to_string().contains("refused with the waiter and its boost"), "{report:#}");
    let is_told = |own: &Value| own["check"] == "boosts" && own["level"] == "warning" && own["object"]["name"] == "web";
    assert!(items(&report["findings"]).iter().any(is_told), "{report:#}");
    Ok(())
}
