//! StartProfiles on a real node.

use std::time::Duration;

use anyhow::{Context, Result};
use rampmeter_e2e::{Service, wait_for, wait_for_value};
use serde_json::Value;

use crate::operator::rampmeter;
use crate::tenant::{TIMEOUT, Tenant, is_ready, items};
use crate::{kubelets, on_cluster, replicas};

#[test]
#[ignore = "slow"]
fn a_profile_holds_the_real_cost_outlives_sleep_and_the_controller_and_goes_with_its_workload() -> Result<()> {
    on_cluster(|cluster| {
        cluster.install_chart(&[])?;
        let shop = Tenant::paced(cluster, "shop")?;
        // Probes and the kubelet's relist place each end of a start only to within a second.
        let web = Service::new("web", 1, Duration::from_secs(8), Duration::from_secs(30));
        let until_starts = |count: usize| {
            wait_for_value("the profile to be written", TIMEOUT, || {
                let spec = cluster.get(&["-n", "shop", "startprofile/deployment-web"])?["spec"].take();
                Ok((items(&spec["starts"]).len() == count).then_some(spec))
            })
        };
        shop.deploy(&web)?;
        let first = until_starts(1)?;
        println!("{}", shop.kubectl(&["get", "startprofiles"])?);
        kubelets::were_read_by_the_leader_with_a_token_that_can_do_nothing_else(cluster)?;

        shop.deploy(&Service { replicas: 0, ..web.clone() })?;
        replicas::settle_at(cluster, 0)?;
        replicas::settle_at(cluster, 1)?;
        shop.deploy(&web)?;
        shop.until("web", "to be Ready", is_ready)?;
        assert_eq!(until_starts(2)?["starts"][1], first["starts"][0]);

        let plan: Value = serde_json::from_str(&rampmeter(cluster, &["plan", "-n", "shop", "-ojson"])?)?;
        let cost = plan["costs"][0]["startupCpuSeconds"].as_f64().context("the plan has no cost")?;
        assert!(plan["costs"][0]["source"] == "profile" && (6.2..9.8).contains(&cost), "{plan} {first}");

        shop.kubectl(&["delete", "deployment", "web"])?;
        wait_for("the profile to go", TIMEOUT, || {
            Ok(items(&cluster.get(&["-n", "shop", "startprofiles"])?["items"]).is_empty())
        })
    })
}
