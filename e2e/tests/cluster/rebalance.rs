//! Held pods, and an idle node that joins later.

use anyhow::Result;
use rampmeter_e2e::{NODE_NAME, Service, wait_for};
use serde_json::{Value, json};

use crate::beside_others;
use crate::controller_faults::{OTHER_NODE, add_node_without_kubelet};
use crate::operator::{rampmeter, rampmeter_json};
use crate::tenant::{STARTUP_CPU, TIMEOUT, Tenant, is_waiting, light};

fn deployment(service: &Service, annotations: Value) -> Value {
    let mut deployment = service.deployment();
    deployment["metadata"]["namespace"] = "shop".into();
    deployment["spec"]["replicas"] = 1.into();
    deployment["spec"]["template"]["metadata"]["annotations"] = annotations;
    deployment["spec"]["template"]["metadata"]["annotations"][STARTUP_CPU] = "1m".into();
    deployment
}

#[test]
#[ignore = "slow"]
fn only_a_pod_that_is_free_to_go_is_moved_to_an_idle_node_and_only_when_a_policy_asks() -> Result<()> {
    beside_others(|cluster| {
        cluster.install_chart(&["rebalance.enabled=true"])?;
        let shop = Tenant::paced(cluster, "shop")?;
        shop.start_hog()?;
        let staying = ["kept", "pinned", "bare"];
        shop.create_all(&[
            deployment(&light("kept"), json!({"karpenter.sh/do-not-disrupt": "true"})),
            deployment(&Service { node: Some(NODE_NAME.into()), ..light("pinned") }, json!({})),
            shop.costly_pod("bare"),
            deployment(&light("free"), json!({})),
        ])?;
        let uid = |name| anyhow::Ok(shop.until(name, "to be held", is_waiting)?["metadata"]["uid"].take());
        let before = staying.into_iter().map(uid).collect::<Result<Vec<_>>>()?;
        uid("free")?;

        add_node_without_kubelet(cluster)?;
        wait_for("status to count the pod", TIMEOUT, || {
            Ok(rampmeter_json(cluster, &["status", "-A"])?["movablePods"][0].is_string())
        })?;
        assert!(rampmeter(cluster, &["status", "-A"])?.contains("rebalance: true"));
        assert!(shop.events("Moved")?.is_empty());

        cluster.put_in_force("moves", json!({"rebalance": true}))?;
        assert!(shop.until_event("Moved", "free")?.contains(OTHER_NODE));
        wait_for("the replacement to land on the idle node", TIMEOUT, || {
            Ok(cluster.pods("shop")?.iter().any(|pod| pod["spec"]["nodeName"] == OTHER_NODE))
        })?;
        assert_eq!(staying.into_iter().map(uid).collect::<Result<Vec<_>>>()?, before);
        assert_eq!(shop.events("Moved")?.len(), 1);
        Ok(())
    })
}
