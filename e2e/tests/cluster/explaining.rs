//! `status`, `why` and `kubectl get startpolicies`.

use anyhow::Result;
use rampmeter_e2e::{NODE_NAME, wait_for};
use serde_json::{Value, json};

use crate::on_cluster;
use crate::operator::{rampmeter, refusal};
use crate::tenant::{TIMEOUT, Tenant, is_ready, is_waiting};

#[test]
fn a_held_pod_is_explained_before_and_after_it_goes() -> Result<()> {
    on_cluster(|cluster| {
        cluster.install_chart(&[])?;
        cluster.put_in_force("one", json!({"cluster": {"maxStarting": 1}}))?;
        let shop = Tenant::paced(cluster, "shop")?;
        shop.start_hog()?;
        for name in ["first", "second"] {
            cluster.apply(&shop.light_pod(name))?;
            shop.until(name, "to wait", is_waiting)?;
        }
        let answer = |arguments: &[&str]| -> Result<Value> {
            Ok(serde_json::from_str(&rampmeter(cluster, &[arguments, &["-o", "json"]].concat())?)?)
        };

        let node = &answer(&["status", "-n", "shop"])?["nodes"][0];
        assert_eq!((&node["name"], &node["starting"], &node["held"]), (&json!(NODE_NAME), &json!(1), &json!(2)));
        assert!(node["clearsInSeconds"].as_u64() > Some(60), "{node}");
        let why = answer(&["why", "pod/second", "-A"])?;
        assert_eq!((&why["reason"], &why["policy"]), (&json!("maxStarting"), &json!("one")), "{why}");
        assert_eq!((&why["starting"], &why["ahead"]), (&json!(["shop/hog"]), &json!(["shop/first"])), "{why}");
        wait_for("the policy to show its counts", TIMEOUT, || {
            let table = cluster.kubectl(&["get", "startpolicies", "--no-headers"])?;
            Ok(table.split_whitespace().take(4).eq(["one", "2", "1", "True"]))
        })?;
        shop.until_event("Held", "second")?;

        shop.kubectl(&["delete", "pod", "hog"])?;
        shop.until("second", "to be Ready", is_ready)?;
        let why = rampmeter(cluster, &["why", "second", "-n", "shop"])?;
        assert!(why.contains("waited") && why.contains("the number of starting pods"), "{why}");

        let mut opted_out = shop.light_pod("free");
        opted_out["metadata"]["labels"] = json!({"rampmeter.dev/pacing": "disabled"});
        cluster.apply(&opted_out)?;
        let why = rampmeter(cluster, &["why", "free", "-n", "shop"])?;
        assert!(why.contains("is not paced") && why.contains("opted out"), "{why}");
        assert!(refusal(rampmeter(cluster, &["why", "second"]))?.contains("no pod second in default"));
        Ok(())
    })
}
