//! Nodes of another architecture, NotReady or removed. They are Node objects with no kubelet: the test plays its part.

use anyhow::{Context, Result};
use rampmeter_e2e::{Cluster, NODE_NAME, wait_for, wait_for_value};
use serde_json::{Value, json};

use crate::beside_others;
use crate::replicas;
use crate::tenant::{TIMEOUT, Tenant, is_ready, ticket, waiter};

const ARCHITECTURE: &str = "kubernetes.io/arch";
const SIMULATED: &str = "simulated";

fn status(is_ready: bool) -> Value {
    // With no room for pods, it gets only those that name it.
    let condition = json!({"type": "Ready", "status": if is_ready { "True" } else { "False" }});
    json!({"allocatable": {"cpu": "1", "pods": "0"}, "conditions": [condition]})
}

fn add_node(cluster: &Cluster, architecture: &str, is_ready: bool) -> Result<()> {
    let metadata = json!({"name": SIMULATED, "labels": {ARCHITECTURE: architecture, "kubernetes.io/os": "linux"}});
    cluster
        .apply(&json!({"apiVersion": "v1", "kind": "Node", "metadata": metadata, "status": status(is_ready)}))
        .map(drop)
}

fn set_status(tenant: Tenant, object: &str, status: Value) -> Result<()> {
    let patch = json!({"status": status}).to_string();
    tenant.kubectl(&["patch", object, "--subresource=status", "--type=merge", "--patch", &patch]).map(drop)
}

/// A costly pod on the simulated node, whose waiter seems to run.
fn add_held_pod(shop: Tenant, name: &str) -> Result<()> {
    let mut pod = shop.costly_pod(name);
    pod["spec"]["nodeName"] = SIMULATED.into();
    let pod = shop.cluster.apply(&pod)?;
    let waiter = json!({
        "name": "rampmeter",
        "image": waiter(&pod).context("the pod got no waiter")?["image"],
        "imageID": "",
        "ready": false,
        "restartCount": 0,
        "state": {"running": {"startedAt": pod["metadata"]["creationTimestamp"]}},
    });
    set_status(shop, &format!("pod/{name}"), json!({"initContainerStatuses": [waiter]}))
}

fn released_on_simulated_node(shop: Tenant) -> Result<usize> {
    let pods = shop.cluster.pods(shop.namespace)?;
    Ok(pods.iter().filter(|pod| pod["spec"]["nodeName"] == SIMULATED && ticket(pod)["order"] == "go").count())
}

#[test]
#[ignore = "slow"]
fn no_pod_is_stranded_on_a_foreign_unready_or_removed_node() -> Result<()> {
    beside_others(|cluster| {
        cluster.install_chart(&[])?;
        let shop = Tenant::paced(cluster, "shop")?;
        shop.until_injecting(true)?;
        a_pod_that_could_land_on_another_architecture_gets_no_waiter(shop)?;
        a_node_that_is_not_ready_or_removed_gets_no_burst_and_leaves_nothing_behind(shop)
    })
}

fn a_pod_that_could_land_on_another_architecture_gets_no_waiter(shop: Tenant) -> Result<()> {
    let cluster = shop.cluster;
    let with = |field: &str, value: Value| {
        let mut pod = shop.light_pod("dry-run");
        pod["spec"][field] = value;
        pod
    };
    let until_injected = |pod: Value| wait_for("a waiter", TIMEOUT, || shop.would_inject(&pod));

    add_node(cluster, "s390x", true)?;
    shop.until_injecting(false)?;
    let native = &cluster.get(&["node", NODE_NAME])?["metadata"]["labels"][ARCHITECTURE];
    until_injected(with("nodeSelector", json!({ARCHITECTURE: native})))?;

    cluster.kubectl(&["taint", "node", SIMULATED, "example.test/mainframe:NoSchedule"])?;
    shop.until_injecting(true)?;
    let tolerant = with("tolerations", json!([{"operator": "Exists"}]));
    assert!(!shop.would_inject(&tolerant)?);

    cluster.kubectl(&["delete", "node", SIMULATED])?;
    until_injected(tolerant)
}

fn a_node_that_is_not_ready_or_removed_gets_no_burst_and_leaves_nothing_behind(shop: Tenant) -> Result<()> {
    let cluster = shop.cluster;
    add_node(cluster, "amd64", false)?;
    let names = ["first", "second", "third"];
    names.iter().try_for_each(|name| add_held_pod(shop, name))?;

    // By the time that a later pod has started elsewhere, the controller has passed over these many times.
    cluster.apply(&shop.light_pod("elsewhere"))?;
    shop.until("elsewhere", "to be Ready", is_ready)?;
    assert_eq!(released_on_simulated_node(shop)?, 0);

    set_status(shop, &format!("node/{SIMULATED}"), status(true))?;
    shop.until_event("Held", "third")?;
    let released = wait_for_value("a release", TIMEOUT, || {
        released_on_simulated_node(shop).map(|count| (count > 0).then_some(count))
    })?;
    assert_eq!(released, 1);

    // As the pod garbage collector does, a minute later.
    cluster.kubectl(&["delete", "node", SIMULATED])?;
    shop.kubectl(&[&["delete", "pods", "--force"], &names[..]].concat())?;
    add_node(cluster, "amd64", true)?;
    add_held_pod(shop, "successor")?;
    let pod = shop.until("successor", "to get a ticket", |pod| ticket(pod)["reason"] != "new")?;
    assert_eq!(ticket(&pod)["order"], "go", "the removed node's start still counts");
    replicas::ensure_none_restarted(cluster)
}
