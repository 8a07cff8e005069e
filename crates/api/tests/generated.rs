//! The chart's CRDs and their reference pages, generated from the types. `UPDATE_EXPECT=1` rewrites them.

use std::fmt::Write;
use std::path::PathBuf;

use expect_test::expect_file;
use kube::CustomResourceExt;
use rampmeter_api::crd::permit::InjectionPermit;
use rampmeter_api::crd::policy::StartPolicy;
use rampmeter_api::crd::profile::StartProfile;
use rampmeter_api::crd::start_log::StartLog;
use serde_json::{Value, json};

fn in_repository(path: String) -> PathBuf {
    PathBuf::from(env!("CARGO_MANIFEST_DIR")).join("../..").join(path)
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
            describe(page, &format!("{path}{name}.*."), &field["additionalProperties"]);
        }
    }
}

fn check<K: CustomResourceExt>(module: &str, is_kept: bool, introduction: &str) {
    let (mut crd, source) = (K::crd(), format!("Generated from crates/api/src/crd/{module}.rs."));
    // Deleting a CRD deletes what users have stored in it.
    let keep = [("helm.sh/resource-policy", "keep"), ("argocd.argoproj.io/sync-options", "Delete=false,Prune=false")];
    crd.metadata.annotations = is_kept.then(|| keep.map(|(key, value)| (key.into(), value.into())).into());
    let text = format!("# {source}\n{}", serde_saphyr::to_string(&crd).unwrap());
    expect_file![in_repository(format!("charts/rampmeter/files/{}.yaml", crd.spec.names.plural))].assert_eq(&text);

    let (kind, crd) = (&crd.spec.names.kind, serde_json::to_value(&crd).unwrap());
    let mut page =
        format!("# {kind}\n\n<!-- {source} -->\n\n{introduction}\n\n| Field | Type | Meaning |\n| --- | --- | --- |\n");
    for part in ["spec", "status"] {
        describe(
            &mut page,
            &format!("{part}."),
            &crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"][part],
        );
    }
    expect_file![in_repository(format!("docs/reference/{module}.md"))].assert_eq(&page);
}

#[test]
fn start_policy_is_up_to_date() {
    check::<StartPolicy>(
        "policy",
        true,
        "Cluster-scoped, in `rampmeter.dev/v1alpha1`. Selectors are Kubernetes' usual `matchLabels` and \
         `matchExpressions`. [Policies](../policies.md) explains the rules.",
    );
}

#[test]
fn start_profile_is_up_to_date() {
    check::<StartProfile>(
        "profile",
        true,
        "Namespaced, in `rampmeter.dev/v1alpha1`. The controller writes these: see [Learning](../how-it-works.md#learning).",
    );
}

#[test]
fn injection_permit_is_up_to_date() {
    check::<InjectionPermit>(
        "permit",
        false,
        "Cluster-scoped, in `rampmeter.dev/v1alpha1`. The controller writes one, named `rampmeter`: see \
         [Pacing a cluster that sleeps](../sleeping.md).",
    );
}

#[test]
fn start_log_is_up_to_date() {
    check::<StartLog>(
        "start_log",
        false,
        "Namespaced, in `rampmeter.dev/v1alpha1`. The controller writes one in each paced or observed namespace, named \
         `rampmeter`: see [Reviewing a wake](../reporting.md).",
    );
}
