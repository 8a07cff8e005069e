//! The operator's brakes: `release`, `pause` and `resume`, and a namespace that is only observed.

use std::time::{Duration, Instant};

use anyhow::Result;
use rampmeter_e2e::{NODE_NAME, Service};
use serde_json::{Value, json};

use crate::operator::{rampmeter, refusal};
use crate::replicas;
use crate::tenant::{AGES, TICKET, Tenant, is_ready, is_waiting, light, report, ticket, waiter};
use crate::{beside_others, on_cluster};

/// With no controller, and a ticket that outlasts the test, nothing but the command line lets this pod go.
fn stranded(injected: &Value, tenant: Tenant, name: &str, node: &str) -> Value {
    let hold = json!({"v": 1, "seq": 7, "order": "hold", "holdMs": AGES.as_secs() * 1000}).to_string();
    let metadata = json!({"name": name, "namespace": tenant.namespace, "annotations": {TICKET: hold}});
    let mut pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": injected["spec"]});
    pod["spec"]["nodeName"] = node.into();
    pod
}

fn is_released(pod: &Value) -> bool {
    ticket(pod)["order"] == "go"
}

fn until_started_by_ticket(tenant: Tenant, name: &str) -> Result<()> {
    assert_eq!(report(&tenant.until(name, "to be Ready", is_ready)?)["went"], "ticket");
    Ok(())
}

#[test]
fn release_frees_exactly_the_chosen_pods_with_the_controller_down() -> Result<()> {
    beside_others(|cluster| {
        cluster.install_chart(&[])?;
        let (shop, bank) = (Tenant::paced(cluster, "shop")?, Tenant::paced(cluster, "bank")?);
        shop.until_injecting(true)?;
        let injected = cluster.dry_run(&shop.light_pod("template"))?;
        replicas::settle_at(cluster, 0)?;
        let pods = [(shop, "one"), (shop, "two"), (bank, "three")];
        shop.create_all(&pods.map(|(tenant, name)| stranded(&injected, tenant, name, NODE_NAME)))?;
        pods.iter().try_for_each(|(tenant, name)| tenant.until(name, "to be held", is_waiting).map(drop))?;
        // A ticket that the waiter can't read is no obstacle.
        shop.set_ticket("two", "garbled")?;

        let began = Instant::now();
        assert_eq!(rampmeter(cluster, &["release", "one", "--namespace=shop"])?, "pod/one in shop released\n");
        until_started_by_ticket(shop, "one")?;
        println!("Ready {:.1?} after its release", began.elapsed());
        assert!(is_waiting(&shop.pod("two")?) && is_waiting(&bank.pod("three")?));
        assert_eq!(rampmeter(cluster, &["release", "pod/one", "--namespace=shop"])?, "pod/one is not held.\n");
        assert!(refusal(rampmeter(cluster, &["release", "nobody"]))?.contains("not found"));
        assert!(refusal(rampmeter(cluster, &["release", "--node=typo"]))?.contains("there is no node"));

        cluster.apply(&json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": "other"}}))?;
        shop.create_all(&[stranded(&injected, shop, "far", "other"), stranded(&injected, bank, "far", "other")])?;
        rampmeter(cluster, &["release", "--node", NODE_NAME])?;
        until_started_by_ticket(shop, "two")?;
        until_started_by_ticket(bank, "three")?;
        assert!(!is_released(&shop.pod("far")?));

        rampmeter(cluster, &["release", "--all", "--namespace=shop"])?;
        assert!(is_released(&shop.pod("far")?) && !is_released(&bank.pod("far")?));
        rampmeter(cluster, &["release", "--all"])?;
        assert!(is_released(&bank.pod("far")?));

        cluster.apply(&stranded(&injected, bank, "last", NODE_NAME))?;
        rampmeter(cluster, &["pause"])?;
        until_started_by_ticket(bank, "last")
    })
}

#[test]
#[ignore = "slow"]
fn pause_and_release_overrule_a_live_controller_and_resume_paces_again() -> Result<()> {
    beside_others(|cluster| {
        cluster.install_chart(&[])?;
        let shop = Tenant::paced(cluster, "shop")?;
        shop.start_hog()?;
        cluster.apply(&shop.light_pod("before"))?;
        shop.until_event("Held", "before")?;

        rampmeter(cluster, &["pause"])?;
        until_started_by_ticket(shop, "before")?;
        assert!(waiter(&cluster.apply(&shop.light_pod("during"))?).is_none());

        rampmeter(cluster, &["resume"])?;
        shop.until_injecting(true)?;
        cluster.apply(&shop.light_pod("after"))?;
        shop.until_event("Held", "after")?;
        rampmeter(cluster, &["release", "after", "--namespace=shop"])?;
        shop.until_event("ReleasedByHand", "after")?;
        until_started_by_ticket(shop, "after")
    })
}

#[test]
#[ignore = "slow"]
fn an_observed_namespace_is_told_what_pacing_would_have_done() -> Result<()> {
    on_cluster(|cluster| {
        cluster.install_chart(&[])?;
        cluster.create_namespace("trial", &[("rampmeter.dev/pacing", "observe")])?;
        let trial = Tenant { cluster, namespace: "trial" };
        trial.start_hog()?;

        // Alone it would be in time, and with half of the core it is not.
        let starved = Service::new("starved", 1, Duration::from_secs(4), Duration::from_secs(6));
        let unlabelled = Tenant { cluster, namespace: "default" };
        trial.create_all(&[starved.pod("trial"), light("bystander").pod("default")])?;
        trial.until_event("WouldHold", "starved")?;
        trial.until_event("RestartedAfterCrowding", "starved")?;

        for pod in cluster.pods("trial")? {
            assert!(waiter(&pod).is_none() && ticket(&pod).is_null(), "{pod}");
        }
        unlabelled.until("bystander", "to be Ready", is_ready)?;
        assert!(unlabelled.events("WouldHold")?.is_empty());
        Ok(())
    })
}
