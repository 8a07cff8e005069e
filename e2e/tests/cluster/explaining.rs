//! `status`, `why` and `kubectl get startpolicies`.

use anyhow::{Result, ensure};
use rampmeter_e2e::{Cluster, NODE_NAME, Service, wait_for};
use serde_json::{Value, json};

use crate::beside_others;
use crate::operator::{as_user, rampmeter, rampmeter_json, refusal};
use crate::tenant::{TIMEOUT, Tenant, is_ready, is_waiting, light};

fn a_developer_gets_the_controllers_reason_and_time(cluster: &Cluster) -> Result<()> {
    let bank = Tenant::paced(cluster, "bank")?;
    let in_bank = json!({"matchLabels": {"kubernetes.io/metadata.name": "bank"}});
    cluster.put_in_force("slowly", json!({"namespaceSelector": in_bank, "spread": "10m"}))?;
    bank.deploy(&Service { replicas: 3, ..light("api") })?;
    bank.kubectl(&["create", "role", "pods", "--verb=get,list", "--resource=pods,deployments"])?;
    bank.kubectl(&["create", "rolebinding", "pods", "--role=pods", "--user=developer"])?;
    let developer = as_user(cluster, "developer", "bank")?;
    wait_for("the developer to be told", TIMEOUT, || {
        let why = rampmeter_json(cluster, &["why", "deploy/api", &developer])?;
        let status = rampmeter_json(cluster, &["status", &developer])?;
        ensure!(why["reason"] == "spread" && why["policy"] == "slowly" && why["expectedSeconds"].is_u64(), "{why}");
        Ok(status["nodes"][0]["heldFor"]["spread"].is_u64())
    })?;
    let report = rampmeter_json(cluster, &["report", &developer])?;
    assert_eq!((&report["pods"], &report["incomplete"]), (&json!(3), &json!(true)), "{report}");
    bank.kubectl(&["delete", "deployment", "api"]).map(drop)
}

#[test]
fn a_held_pod_is_explained_before_and_after_it_goes() -> Result<()> {
    beside_others(|cluster| {
        cluster.install_chart(&[])?;
        cluster.put_in_force("one", json!({"cluster": {"maxStarting": 1}}))?;
        let shop = Tenant::paced(cluster, "shop")?;
        shop.start_hog()?;
        for name in ["first", "second"] {
            cluster.apply(&shop.light_pod(name))?;
            shop.until(name, "to wait", is_waiting)?;
        }
        let answer = |arguments: &[&str]| rampmeter_json(cluster, arguments);

        wait_for("both tickets to give the reason", TIMEOUT, || {
            Ok(answer(&["status", "-n", "shop"])?["nodes"][0]["heldFor"] == json!({"maxStarting": 2}))
        })?;
        let node = &answer(&["status", "-n", "shop"])?["nodes"][0];
        assert_eq!((&node["name"], &node["starting"], &node["held"]), (&json!(NODE_NAME), &json!(1), &json!(2)));
        assert!(node["clearsInSeconds"].is_null(), "nothing bears out what the hog claims: {node}");
        let why = answer(&["why", "pod/second", "-A"])?;
        assert_eq!((&why["reason"], &why["policy"]), (&json!("maxStarting"), &json!("one")), "{why}");
        assert_eq!((&why["starting"], &why["ahead"]), (&json!(["shop/hog"]), &json!(["shop/first"])), "{why}");
        wait_for("the policy to show its counts", TIMEOUT, || {
            let table = cluster.kubectl(&["get", "startpolicies", "--no-headers"])?;
            Ok(table.split_whitespace().take(4).eq(["one", "2", "1", "True"]))
        })?;
        shop.until_event("Held", "second")?;
        wait_for("its log to give the reason", TIMEOUT, || {
            Ok(shop.kubectl(&["logs", "second", "-c", "rampmeter"])?.contains("the number of starting pods"))
        })?;
        a_developer_gets_the_controllers_reason_and_time(cluster)?;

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

#[test]
#[ignore = "slow"]
fn with_no_controller_nothing_is_promised_and_no_policy_reads_as_in_force() -> Result<()> {
    beside_others(|cluster| {
        cluster.install_chart(&[])?;
        cluster.put_in_force("one", json!({"cluster": {"maxStarting": 1}}))?;
        let shop = Tenant::paced(cluster, "shop")?;
        shop.start_hog()?;
        cluster.apply(&shop.light_pod("held"))?;
        shop.until("held", "to wait", is_waiting)?;
        wait_for("its log to give the reason", TIMEOUT, || {
            Ok(shop.kubectl(&["logs", "held", "-c", "rampmeter"])?.contains("Held because"))
        })?;
        let until_told = |state: &str| {
            wait_for(&format!("the controller to read as {state}"), TIMEOUT, || {
                let (why, status) =
                    (rampmeter_json(cluster, &["why", "held", "-A"])?, rampmeter_json(cluster, &["status"])?);
                let promises = [&why["expectedSeconds"], &status["nodes"][0]["clearsInSeconds"]];
                Ok([&why, &status].iter().all(|own| own["controller"] == state) && promises == [&Value::Null; 2])
            })
        };
        cluster.cut_off_replicas()?;
        until_told("down")?;
        cluster.uninstall_chart()?;
        until_told("notInstalled")?;
        assert_eq!(cluster.get(&["startpolicy", "one"])?["status"]["conditions"][0]["reason"], "Uninstalled");
        Ok(())
    })
}
