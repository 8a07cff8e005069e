//! The order that a wake teaches, with apps that exit while their database is away.

use std::time::Duration;

use anyhow::Result;
use rampmeter_e2e::{Fleet, Service, wait_for};

use crate::first_beside_others;
use crate::operator::{rampmeter, rampmeter_json};
use crate::tenant::{AGES, TIMEOUT, Tenant, items, ticket};

#[test]
fn apps_that_exited_in_one_wake_wait_for_their_database_in_the_next_and_not_in_the_daytime() -> Result<()> {
    first_beside_others(|cluster| {
        cluster.install_chart(&[])?;
        let quick = |name, replicas| Service::new(name, replicas, Duration::from_millis(400), AGES);
        let app = Service { needs: Some("database".into()), ..quick("app", 2) };
        let database = Service { wait: Duration::from_secs(20), is_needed: true, ..quick("database", 1) };
        let fleet = Fleet { services: vec![app, database] }.deploy(cluster, "shop")?;
        let shop = Tenant { cluster, namespace: "shop" };

        let first = fleet.wake(2 * TIMEOUT, |_| {})?;
        assert!(first.all_ready.is_some() && first.restarts >= 2, "{first:?}");
        wait_for("the order to be stored", TIMEOUT, || {
            Ok(items(&cluster.get(&["-n", "shop", "startprofile/deployment-app"])?["spec"]["needs"]).len() == 1)
        })?;
        let profiles = shop.kubectl(&["get", "startprofiles"])?;
        assert!(
            profiles.lines().any(|row| row.starts_with("deployment-app") && row.contains("database")),
            "{profiles}"
        );
        let report = rampmeter(cluster, &["report", "-n", "shop"])?;
        assert!(report.contains("needs"), "{report}");

        fleet.sleep()?;
        let began = fleet.scale_up()?;
        shop.until("database", "to be made", |_| true)?;
        let held = shop.until("app", "to be held for it", |pod| ticket(pod)["reason"] == "needs")?;
        let why = rampmeter(cluster, &["why", held["metadata"]["name"].as_str().unwrap_or_default(), "-n", "shop"])?;
        assert!(why.contains("learned"), "{why}");
        let second = fleet.watch(began, TIMEOUT, |_| {})?;
        assert_eq!((second.ready, second.restarts), (3, 0), "{second:?}");

        shop.kubectl(&["rollout", "restart", "deployment/app"])?;
        shop.kubectl(&["rollout", "status", "deployment/app", "--timeout=90s"])?;
        assert_ne!(rampmeter_json(cluster, &["why", "deploy/app", "-n", "shop"])?["reason"], "needs");
        Ok(())
    })
}
