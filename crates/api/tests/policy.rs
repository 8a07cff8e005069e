//! What becomes of stored StartPolicies.

use rampmeter_api::crd::policy::compile;
use rampmeter_core::{Labels, Limits, Policy, Rate};
use serde_json::{Value, json};

fn compiled(spec: Value) -> Result<Policy, String> {
    let stored =
        json!({"apiVersion": "rampmeter.dev/v1alpha1", "kind": "StartPolicy", "metadata": {"name": "p"}, "spec": spec});
    compile(&serde_json::from_value(stored).unwrap()).map_err(|error| error.to_string())
}

/// Every later release must read this as it stands.
#[test]
fn a_stored_v1alpha1_policy_keeps_its_meaning() {
    let policy = compiled(json!({
        "namespaceSelector": {"matchLabels": {"team": "shop"}},
        "podSelector": {"matchExpressions": [{"key": "tier", "operator": "NotIn", "values": ["database"]}]},
        "perNode": {"rate": {"pods": 5, "per": "1m"}, "maxStarting": 3, "headroom": "30%"},
        "cluster": {"maxStarting": 20, "maxStartingRequests": {"cpu": "8", "memory": 17179869184u64}},
        "after": [{"podSelector": {"matchLabels": {"tier": "database"}}}],
        "spread": "1.5s",
        "maxWait": "1h15m",
        "minPatience": "10m",
    }))
    .unwrap();
    let rate = Some(Rate { pods: 5, per: 60_000 });
    assert_eq!(policy.per_node, Limits { rate, max_starting: Some(3), ..Limits::default() });
    let (max_starting_millicores, max_starting_bytes) = (Some(8000), Some(16 << 30));
    assert_eq!(
        policy.cluster,
        Limits { rate: None, max_starting: Some(20), max_starting_millicores, max_starting_bytes }
    );
    assert_eq!((policy.headroom, policy.spread), (30, 1500));
    assert_eq!((policy.max_wait, policy.min_patience), (Some(4_500_000), Some(600_000)));

    let label = |key: &str, value: &str| Labels::from([(key.into(), value.into())]);
    assert!(policy.selects(&label("team", "shop"), &label("tier", "backend")));
    assert!(!policy.selects(&label("team", "bank"), &label("tier", "backend")));
    assert!(!policy.selects(&label("team", "shop"), &label("tier", "database")));
    assert!(policy.after[0].pods.matches(&label("tier", "database")));
}

#[test]
fn an_unusable_policy_names_its_field() {
    for (spec, words) in [
        (json!({"perNode": {"rate": {"pods": 0, "per": "1m"}}}), "spec.perNode.rate.pods"),
        (json!({"cluster": {"rate": {"pods": 1, "per": "-5s"}}}), "spec.cluster.rate.per"),
        (json!({"cluster": {"maxStartingRequests": {"cpu": "lots"}}}), "spec.cluster.maxStartingRequests.cpu"),
        (json!({"perNode": {"headroom": "100%"}}), "spec.perNode.headroom"),
        (json!({"spread": ""}), "spec.spread"),
        (json!({"maxWait": "25h"}), "spec.maxWait"),
        (
            json!({"after": [{"podSelector": {"matchExpressions": [{"key": "a", "operator": "Near"}]}}]}),
            "spec.after[0].podSelector",
        ),
        (json!({"after": [{}]}), "podSelector"),
    ] {
        let error = compiled(spec).unwrap_err();
        assert!(error.contains(words), "{error}");
    }
}
