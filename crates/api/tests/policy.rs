//! StartPolicy: what is generated from its types, and what becomes of stored ones.

use std::fmt::Write;
use std::path::PathBuf;

use expect_test::expect_file;
use kube::CustomResourceExt;
use rampmeter_api::policy::{StartPolicy, compile};
use rampmeter_core::{Labels, Limits, Policy, Rate};
use serde_json::{Value, json};

fn in_repository(path: &str) -> PathBuf {
    PathBuf::from(env!("CARGO_MANIFEST_DIR")).join("../..").join(path)
}

fn compiled(spec: Value) -> Result<Policy, String> {
    let stored =
        json!({"apiVersion": "rampmeter.dev/v1alpha1", "kind": "StartPolicy", "metadata": {"name": "p"}, "spec": spec});
    compile(&serde_json::from_value(stored).unwrap()).map_err(|error| error.to_string())
}

#[test]
fn the_charts_crd_is_generated_from_the_types() {
    let mut crd = StartPolicy::crd();
    // Deleting a CRD deletes what users have stored in it.
    crd.metadata.annotations = Some([("helm.sh/resource-policy".into(), "keep".into())].into());
    let text = format!("# Generated from crates/api/src/policy.rs.\n{}", serde_saphyr::to_string(&crd).unwrap());
    expect_file![in_repository("charts/rampmeter/files/startpolicies.yaml")].assert_eq(&text);
}

fn describe(page: &mut String, path: &str, schema: &Value) {
    for (name, field) in schema["properties"].as_object().into_iter().flatten() {
        let is_required = schema["required"].as_array().is_some_and(|required| required.contains(&json!(name)));
        let kind = field["type"].as_str().unwrap_or("quantity");
        let words = field["description"].as_str().unwrap_or_default().replace('\n', " ");
        let bounds = field["minimum"].as_f64().zip(field["maximum"].as_f64());
        let bounds = bounds.map(|(least, most)| format!(", {least} to {most}")).unwrap_or_default();
        writeln!(page, "| `{path}{name}` | {kind}{bounds}{} | {words} |", if is_required { ", required" } else { "" })
            .unwrap();
        if !name.ends_with("Selector") && !path.starts_with("status") {
            describe(page, &format!("{path}{name}."), field);
            describe(page, &format!("{path}{name}[]."), &field["items"]);
        }
    }
}

#[test]
fn the_reference_page_is_generated_from_the_crd() {
    let crd = serde_json::to_value(StartPolicy::crd()).unwrap();
    let mut page = "# StartPolicy\n\n<!-- Generated from crates/api/src/policy.rs. -->\n\n\
        Cluster-scoped, in `rampmeter.dev/v1alpha1`. Selectors are Kubernetes' usual `matchLabels` and \
        `matchExpressions`. [Policies](../policies.md) explains the rules.\n\n\
        | Field | Type | Meaning |\n| --- | --- | --- |\n"
        .to_owned();
    for part in ["spec", "status"] {
        describe(
            &mut page,
            &format!("{part}."),
            &crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"][part],
        );
    }
    expect_file![in_repository("docs/reference/policy.md")].assert_eq(&page);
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
