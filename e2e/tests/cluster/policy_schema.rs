//! The StartPolicy CRD on a real API server.

use anyhow::Result;
use rampmeter_e2e::{Cluster, policy, wait_for, workspace_root};
use serde_json::json;

use crate::beside_others;
use crate::in_turn;
use crate::operator::refusal;
use crate::tenant::TIMEOUT;
use crate::turns::Company;

const CRD: &str = "customresourcedefinition/startpolicies.rampmeter.dev";

#[test]
fn the_api_server_takes_the_examples_and_names_the_field_of_a_bad_policy() -> Result<()> {
    in_turn(Company::Shared, || {
        let cluster = Cluster::start_without_node()?;
        cluster.install_chart(&[])?;
        cluster.kubectl(&["wait", "--for=condition=Established", CRD])?;
        let examples = workspace_root().join("examples/policies");
        let applied =
            cluster.kubectl(&["apply", "--validate=strict", &format!("--filename={}", examples.display())])?;
        assert_eq!(applied.lines().count(), examples.read_dir()?.count());
        for requests in [json!({"cpu": 8, "memory": 17_179_869_184_u64}), json!({"cpu": "0.5", "memory": "16Gi"})] {
            cluster.dry_run(&policy("good", json!({"cluster": {"maxStartingRequests": requests}})))?;
        }
        cluster.dry_run(&policy("empty", json!({})))?;

        let exists_in = json!({"matchExpressions": [{"key": "a", "operator": "Exists", "values": ["b"]}]});
        for (spec, field) in [
            (json!({"perNode": {"rate": {"pods": 0, "per": "1m"}}}), "spec.perNode.rate.pods"),
            (json!({"perNode": {"rate": {"pods": 5}}}), "spec.perNode.rate.per"),
            (json!({"cluster": {"rate": {"pods": 5, "per": "0s"}}}), "spec.cluster.rate.per"),
            (json!({"cluster": {"maxStarting": -1}}), "spec.cluster.maxStarting"),
            (json!({"cluster": {"headroom": "30%"}}), "spec.cluster.headroom"),
            (json!({"cluster": {"maxStartingRequests": {"cpu": "lots"}}}), "spec.cluster.maxStartingRequests.cpu"),
            (json!({"perNode": {"headroom": "100%"}}), "spec.perNode.headroom"),
            (json!({"after": [{}]}), "spec.after[0].podSelector"),
            (json!({"podSelector": exists_in}), "spec.podSelector.matchExpressions[0].values"),
            (json!({"holdAt": "Scheduling", "perNode": {"maxStarting": 1}}), "spec.perNode"),
            (json!({"holdAt": "scheduling"}), "spec.holdAt"),
            (json!({"spread": "soon"}), "spec.spread"),
            (json!({"maxWait": "25h"}), "spec.maxWait"),
            (json!({"minPatience": 600}), "spec.minPatience"),
        ] {
            let message = refusal(cluster.dry_run(&policy("bad", spec)))?;
            assert!(message.contains(field), "{field} is not in: {message}");
        }
        Ok(())
    })
}

#[test]
#[ignore = "slow"]
fn an_unusable_policy_harms_no_other_and_policies_outlive_upgrades_and_an_uninstall() -> Result<()> {
    beside_others(|cluster| {
        cluster.install_chart(&[])?;
        // As an older or newer release's schema might be.
        let path = "/spec/versions/0/schema/openAPIV3Schema/properties/spec/properties/spread";
        let loosen = json!([{"op": "replace", "path": path, "value": {"type": "string"}}]).to_string();
        cluster.kubectl(&["patch", CRD, "--type=json", "--field-manager=helm", "--patch", &loosen])?;
        let bad = |name| policy(name, json!({"spread": "soon"}));
        wait_for("the looser schema to be served", TIMEOUT, || cluster.apply(&bad("bad")).map(|_| true))?;
        cluster.put_in_force("good", json!({"cluster": {"maxStarting": 2}}))?;
        cluster.kubectl(&["wait", "--for=condition=Ready=False", "startpolicy/bad"])?;
        let message = cluster.get(&["startpolicy/bad"])?["status"]["conditions"][0]["message"].to_string();
        assert!(message.contains("spec.spread"), "{message}");

        cluster.uninstall_chart()?;
        cluster.kubectl(&["delete", "namespace", "rampmeter"])?;
        cluster.install_chart(&[])?;
        wait_for("the chart's schema to be back", TIMEOUT, || Ok(cluster.dry_run(&bad("worse")).is_err()))?;
        cluster.upgrade_chart(&["logLevel=debug"])?;
        assert_eq!(cluster.get(&["startpolicy/good"])?["spec"], json!({"cluster": {"maxStarting": 2}}));
        Ok(())
    })
}
