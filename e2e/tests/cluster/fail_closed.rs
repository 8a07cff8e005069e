//! What the chart lets happen to pods while no replica answers, and what it refuses to install.

use anyhow::Result;
use rampmeter_e2e::{Cluster, wait_for};
use serde_json::json;

use crate::in_turn;
use crate::operator::{binary, home, refusal};
use crate::tenant::{TIMEOUT, Tenant};
use crate::turns::Company;

#[test]
fn an_absent_webhook_lets_pods_through_unless_told_to_fail_and_never_stops_the_system() -> Result<()> {
    in_turn(Company::Shared, || {
        Cluster::start_without_node()?.diagnosed(|cluster| {
            let stranded = refusal(cluster.install_chart(&["image.pullSecrets={registry}"]))?;
            assert!(stranded.contains("waiter.pullSecrets"), "{stranded}");
            cluster.install_chart(&["image.pullSecrets={registry}", "waiter.podsCanPull=true"])?;
            let shop = Tenant::paced(cluster, "shop")?;
            assert!(!shop.would_inject(&shop.light_pod("web"))?);

            cluster.upgrade_chart(&["webhook.failurePolicy=Fail"])?;
            wait_for("pods to be refused", TIMEOUT, || {
                Ok(refusal(cluster.dry_run(&shop.light_pod("web")))?.contains("inject.rampmeter.dev"))
            })?;
            for tenant in [home(cluster), Tenant { cluster, namespace: "kube-system" }] {
                cluster.create_paced_namespace(tenant.namespace)?;
                cluster.dry_run(&tenant.light_pod("vital"))?;
            }
            let agent = json!([{"apiVersion": "apps/v1", "kind": "DaemonSet", "name": "cni", "uid": "1"}]);
            for (part, field, value) in [
                ("metadata", "ownerReferences", agent),
                ("metadata", "annotations", json!({"rampmeter.dev/pacing": "disabled"})),
                ("spec", "priorityClassName", json!("system-node-critical")),
            ] {
                let mut pod = shop.light_pod("spared");
                pod[part][field] = value;
                cluster.dry_run(&pod)?;
            }
            let doctor = cluster.command(&binary()?).arg("doctor").output()?;
            assert!(String::from_utf8(doctor.stdout)?.contains("failurePolicy is Fail"));
            Ok(())
        })
    })
}
