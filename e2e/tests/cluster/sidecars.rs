//! Native sidecars: paced behind the waiter, and named where they have to start ahead of it.

use std::time::Duration;

use anyhow::{Result, ensure};
use rampmeter_e2e::{Dist, Service, wait_for};
use serde_json::{Value, json};

use crate::tenant::{TIMEOUT, Tenant, is_ready, items, light, report};
use crate::{on_cluster, probes};

/// By its own probes, four that start together are all killed.
fn fragile_sidecar() -> Value {
    const PORT: u16 = 8081;
    let service = Service::new("proxy", 1, Duration::from_secs(1), Duration::from_secs(4));
    let mut sidecar = service.pod_spec()["containers"][0].take();
    (sidecar["name"], sidecar["restartPolicy"]) = ("proxy".into(), "Always".into());
    sidecar["env"] = json!([sidecar["env"][0], {"name": "PORT", "value": PORT.to_string()}]);
    for probe in ["startupProbe", "livenessProbe"] {
        sidecar[probe]["httpGet"]["port"] = PORT.into();
    }
    sidecar
}

fn has_restarted(pod: &Value) -> bool {
    let lists = ["initContainerStatuses", "containerStatuses"].map(|list| items(&pod["status"][list]));
    lists.into_iter().flatten().any(|status| status["restartCount"] != 0)
}

#[test]
fn sidecars_start_in_turn_and_one_ahead_of_an_init_container_gets_an_event() -> Result<()> {
    const PODS: usize = 6;
    on_cluster(|cluster| {
        cluster.install_chart(&[])?;
        let shop = Tenant::paced(cluster, "shop")?;
        let mut meshed = light("meshed").deployment();
        (meshed["metadata"]["namespace"], meshed["spec"]["replicas"]) = ("shop".into(), PODS.into());
        meshed["spec"]["template"]["spec"]["initContainers"] = json!([fragile_sidecar()]);
        cluster.apply(&meshed)?;
        wait_for("every pod to be Ready, or one to restart", TIMEOUT, || {
            let pods = cluster.pods("shop")?;
            Ok(pods.iter().filter(|pod| is_ready(pod)).count() == PODS || pods.iter().any(has_restarted))
        })?;
        for pod in cluster.pods("shop")? {
            println!("{}: {}", pod["metadata"]["name"], report(&pod));
            ensure!(!has_restarted(&pod), "a container has restarted: {:#}", pod["status"]);
        }
        assert!(shop.events("SidecarNotPaced")?.is_empty());

        let image = format!("{}:{}", Dist::REPOSITORY, Dist::TAG);
        let mut early = shop.light_pod("early");
        early["spec"]["initContainers"] =
            json!([fragile_sidecar(), {"name": "migrate", "image": image, "args": ["--version"]}]);
        cluster.apply(&early)?;
        let message = shop.until_event("SidecarNotPaced", "early")?;
        assert!(message.contains("proxy"), "{message}");
        probes::a_start_outlasts_its_own_patience_unless_that_is_switched_off(shop)?;
        probes::a_cheap_start_gets_longer_probes_and_no_waiter(shop)
    })
}
