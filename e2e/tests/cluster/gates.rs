//! `holdAt: Scheduling`, with the real scheduler.

use anyhow::Result;
use rampmeter_e2e::{Cluster, Fleet, NODE_NAME, wait_for};
use serde_json::{Value, json};

use crate::operator::rampmeter;
use crate::tenant::{TIMEOUT, Tenant, is_ready, items, ticket, waiter};
use crate::wake::fragile_fleet;
use crate::{beside_others, on_cluster, replicas};

pub fn is_gated(pod: &Value) -> bool {
    items(&pod["spec"]["schedulingGates"]).iter().any(|gate| gate["name"] == "rampmeter.dev/start")
}

fn gated_pods(cluster: &Cluster, namespace: &str) -> Result<usize> {
    Ok(cluster.pods(namespace)?.iter().filter(|pod| is_gated(pod)).count())
}

fn hold_at_scheduling(cluster: &Cluster, most: u32) -> Result<()> {
    cluster.put_in_force("gates", json!({"holdAt": "Scheduling", "cluster": {"maxStarting": most}}))
}

fn policies_say_that_nothing_enforces_them_until_a_reinstall(cluster: &Cluster) -> Result<()> {
    let standing = |name: &str| -> Result<Value> {
        let status = cluster.get(&["startpolicy", name])?["status"].take();
        let ready = &status["conditions"][0];
        Ok(json!([ready["status"], ready["reason"], status["held"], status["starting"].is_number()]))
    };
    for name in ["gates", "slow"] {
        assert_eq!(standing(name)?, json!(["False", "Uninstalled", null, false]), "{name}");
    }
    cluster.install_chart(&["replicas=1"])?;
    wait_for("the policies to be in force again", TIMEOUT, || {
        Ok([standing("gates")?, standing("slow")?].iter().all(|own| *own == json!(["True", "InForce", 0, true])))
    })
}

#[test]
#[ignore = "slow"]
fn gates_are_lifted_in_turn_explained_and_all_gone_after_an_uninstall_with_no_controller() -> Result<()> {
    beside_others(|cluster| {
        cluster.install_chart(&[])?;
        hold_at_scheduling(cluster, 1)?;
        let shop = Tenant::paced(cluster, "shop")?;
        assert!(waiter(&shop.start_hog()?).is_none());
        let [mut theirs, mut pinned] = ["theirs", "pinned"].map(|name| shop.light_pod(name));
        theirs["spec"]["schedulingGates"] = json!([{"name": "example.test/theirs"}]);
        pinned["spec"]["nodeName"] = NODE_NAME.into();
        shop.create_all(&[shop.light_pod("web"), theirs, pinned])?;
        assert!(waiter(&shop.until("pinned", "to be Ready", is_ready)?).is_none());

        assert!(shop.until_event("Held", "web")?.contains("StartPolicy gates"));
        shop.until("web", "to be told", |pod| ticket(pod)["reason"] == "maxStarting")?;
        let why: Value = serde_json::from_str(&rampmeter(cluster, &["why", "web", "-n", "shop", "-ojson"])?)?;
        assert_eq!([&why["state"], &why["reason"], &why["policy"]], ["held", "maxStarting", "gates"], "{why}");
        let status: Value = serde_json::from_str(&rampmeter(cluster, &["status", "-ojson"])?)?;
        assert_eq!(status["gated"]["held"], 2, "{status}");

        shop.kubectl(&["delete", "pod", "hog", "--wait=false"])?;
        assert_eq!(ticket(&shop.until("web", "to be Ready", is_ready)?)["reason"], "room");
        let theirs = shop.until("theirs", "to lose our gate", |pod| !is_gated(pod))?;
        assert_eq!(theirs["spec"]["schedulingGates"], json!([{"name": "example.test/theirs"}]));

        cluster.put_in_force("slow", json!({"holdAt": "Scheduling", "spread": "24h"}))?;
        shop.create_all(&["one", "two", "three"].map(|name| shop.light_pod(name)))?;
        replicas::settle_at(cluster, 0)?;
        assert_eq!(gated_pods(cluster, "shop")?, 3);
        rampmeter(cluster, &["release", "one", "-n", "shop"])?;
        assert_eq!(gated_pods(cluster, "shop")?, 2);
        cluster.uninstall_chart()?;
        assert_eq!(gated_pods(cluster, "shop")?, 0);
        assert!(!cluster.kubectl(&["get", "clusterroles", "-oname"])?.contains("rampmeter"));
        assert!(shop.events("WouldHold")?.is_empty());
        policies_say_that_nothing_enforces_them_until_a_reinstall(cluster)
    })
}

#[test]
#[ignore = "slow"]
fn an_unschedulable_pod_gives_its_place_up_and_max_wait_and_pause_lift_gates() -> Result<()> {
    beside_others(|cluster| {
        cluster.install_chart(&[])?;
        hold_at_scheduling(cluster, 1)?;
        let shop = Tenant::paced(cluster, "shop")?;
        let mut homeless = shop.light_pod("homeless");
        homeless["spec"]["nodeSelector"] = json!({"pool": "none"});
        cluster.apply(&homeless)?;
        shop.until("homeless", "to lose its gate", |pod| !is_gated(pod))?;
        shop.start_hog()?;

        cluster.put_in_force("hurry", json!({"podSelector": {"matchLabels": {"hurry": "yes"}}, "maxWait": "5s"}))?;
        let mut hurried = shop.light_pod("hurried");
        hurried["metadata"]["labels"] = json!({"hurry": "yes"});
        shop.create_all(&[shop.light_pod("patient"), hurried])?;
        assert_eq!(ticket(&shop.until("hurried", "to be Ready", is_ready)?)["reason"], "maxWait");
        replicas::settle_at(cluster, 0)?;
        assert!(is_gated(&shop.pod("patient")?));
        rampmeter(cluster, &["pause"])?;
        shop.until("patient", "to be Ready", is_ready).map(drop)
    })
}

#[test]
#[ignore = "slow"]
fn a_limit_holds_through_a_change_of_leader_and_an_uninstall_in_mid_wake_leaves_no_gate() -> Result<()> {
    on_cluster(|cluster| {
        cluster.install_chart(&[])?;
        hold_at_scheduling(cluster, 2)?;
        let Fleet { services } = fragile_fleet(20);
        Tenant::paced(cluster, "shop")?.deploy(&services[0])?;
        let until_ready = |count: usize| {
            wait_for("more pods to be Ready", TIMEOUT, || {
                let pods = cluster.pods("shop")?;
                let ready = pods.iter().filter(|pod| is_ready(pod)).count();
                assert!(pods.iter().filter(|pod| !is_gated(pod)).count() - ready <= 2, "over the limit");
                Ok(ready >= count)
            })
        };
        until_ready(2)?;
        let (leader, _) = replicas::leader_and_standby(cluster)?;
        cluster.kubectl(&["delete", "pod", "-n", "rampmeter", replicas::name(&leader)])?;
        until_ready(8)?;
        assert!(gated_pods(cluster, "shop")? > 0);
        cluster.uninstall_chart()?;
        assert_eq!(gated_pods(cluster, "shop")?, 0);
        Ok(())
    })
}
