//! Longer probes on a real kubelet, and starts that are too cheap for a waiter. These share another test's cluster.

use std::time::Duration;

use anyhow::Result;
use rampmeter_e2e::{Probes, Service, wait_for};
use serde_json::{Value, json};

use crate::operator::rampmeter_json;
use crate::replicas::restarts;
use crate::tenant::{TIMEOUT, Tenant, is_ready, light, waiter};

pub const LONGER_PROBES: &str = "rampmeter.dev/longer-probes";

/// That of a Deployment of light pods whose start costs next to nothing, with `changes` in its spec.
pub fn store_profile(tenant: Tenant, name: &str, changes: Value) -> Result<()> {
    let mut spec = changes;
    spec["workload"] = json!({"apiVersion": "apps/v1", "kind": "Deployment", "name": name});
    spec["version"] = json!({"images": [light(name).image.rsplit('/').next()], "requestMillicores": 10});
    spec["starts"] = json!([{"leastCpuMs": 20, "mostCpuMs": 20, "measuredCpuMs": 20}]);
    let metadata = json!({"namespace": tenant.namespace, "name": format!("deployment-{name}")});
    let profile =
        json!({"apiVersion": "rampmeter.dev/v1alpha1", "kind": "StartProfile", "metadata": metadata, "spec": spec});
    tenant.cluster.apply(&profile).map(drop)
}

pub fn a_start_outlasts_its_own_patience_unless_that_is_switched_off(shop: Tenant) -> Result<()> {
    let pod = |name: &str, probes, setting: Option<&str>| {
        let service = Service::new(name, 1, Duration::ZERO, Duration::from_secs(3));
        let mut pod = Service { wait: Duration::from_secs(8), probes, ..service }.pod(shop.namespace);
        pod["metadata"]["annotations"] = setting.map(|text| json!({LONGER_PROBES: text})).into();
        pod
    };
    shop.create_all(&[
        pod("modern", Probes::Startup, None),
        pod("legacy", Probes::LivenessOnly, Some("soon")),
        pod("off", Probes::Startup, Some("off")),
    ])?;
    for name in ["modern", "legacy"] {
        assert_eq!(restarts(&shop.until(name, "to be Ready", is_ready)?), 0, "{name}");
    }
    shop.until("off", "to be killed", |pod| restarts(pod) > 0)?;
    shop.kubectl(&["delete", "pod", "off", "--wait=false"])?;
    assert!(shop.until_event("BadAnnotation", "legacy")?.contains("\"soon\""));
    let why = rampmeter_json(shop.cluster, &["why", "modern", "-n", shop.namespace])?;
    assert_eq!(why["longerProbes"], json!([{"container": "app", "ownPatienceSeconds": 2, "patienceSeconds": 62}]));
    Ok(())
}

pub fn a_cheap_start_gets_longer_probes_and_no_waiter(shop: Tenant) -> Result<()> {
    store_profile(shop, "cheap", json!({}))?;
    let mut trial = shop.light_pod("trial");
    trial["metadata"]["ownerReferences"] =
        json!([{"apiVersion": "apps/v1", "kind": "Deployment", "name": "cheap", "uid": "1", "controller": true}]);
    wait_for("the webhook to know the profile", TIMEOUT, || Ok(!shop.would_inject(&trial)?))?;
    trial["spec"]["containers"][0]["image"] = "another:1".into();
    assert!(shop.would_inject(&trial)?, "another version may cost more");

    shop.deploy(&light("cheap"))?;
    let pod = shop.until("cheap", "to be Ready", is_ready)?;
    assert!(waiter(&pod).is_none() && pod["metadata"]["annotations"]["probes.rampmeter.dev/app"].is_string(), "{pod}");
    let name = pod["metadata"]["name"].as_str().unwrap_or_default();
    let why = rampmeter_json(shop.cluster, &["why", name, "-n", shop.namespace])?;
    assert_eq!((&why["state"], &why["cheap"]), (&json!("notWaiting"), &json!(true)), "{why}");
    assert_eq!(rampmeter_json(shop.cluster, &["report", "-n", shop.namespace])?["unpaced"], json!([]));
    assert!(shop.events("CreatedUnpaced")?.is_empty());
    Ok(())
}
