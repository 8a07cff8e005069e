//! What the chart renders from the values that fit it into a cluster. These need Helm, and no cluster.

use std::process::Command;

use anyhow::{Context, Result};
use rampmeter_e2e::{HELM, Run, workspace_root};
use serde_json::{Value, json};

use crate::operator::refusal;
use crate::tenant::items;

/// What Helm and Argo CD tell a chart, and a plain `helm template` does not.
const AS_ARGO_CD: &[&str] = &["--api-versions=batch/v1/Job,apiextensions.k8s.io/v1/CustomResourceDefinition"];
const WITH_HOOKS: &[&str] = &["--api-versions=batch/v1/Job", "--set=uninstallJob.enabled=true"];

fn render(values: Value, flags: &[&str]) -> Result<Vec<Value>> {
    let mut helm = Command::new(HELM.locate()?);
    helm.env("KUBECONFIG", "/dev/null").args(["template", "rampmeter", "--namespace=rampmeter", "--values=-"]);
    helm.arg(workspace_root().join("charts/rampmeter")).arg("--set=image.repository=a.test/team/rampmeter").args(flags);
    let objects: Vec<Value> = serde_saphyr::from_multiple(&helm.run_with_input(values.to_string().as_bytes())?)?;
    Ok(objects.into_iter().filter(|object| !object.is_null()).collect())
}

fn find<'a>(objects: &'a [Value], kind: &str, name: &str) -> Result<&'a Value> {
    let found = objects.iter().find(|object| object["kind"] == kind && object["metadata"]["name"] == name);
    found.with_context(|| format!("there is no {kind} {name}"))
}

fn pod_spec<'a>(objects: &'a [Value], kind: &str, name: &str) -> Result<&'a Value> {
    Ok(&find(objects, kind, name)?["spec"]["template"]["spec"])
}

fn pod_templates(objects: &[Value]) -> Vec<&Value> {
    objects.iter().map(|object| &object["spec"]["template"]).filter(|template| template.is_object()).collect()
}

#[test]
fn hooks_are_rendered_only_for_a_tool_that_runs_them() -> Result<()> {
    let hooks = |values: Value, flags| -> Result<Vec<Value>> {
        let is_hook = |object: &Value| object["metadata"]["annotations"]["helm.sh/hook"].is_string();
        let mut names: Vec<_> =
            render(values, flags)?.into_iter().filter(is_hook).map(|hook| hook["metadata"]["name"].clone()).collect();
        names.sort_by_key(Value::to_string);
        names.dedup();
        Ok(names)
    };
    assert!(hooks(json!({}), &[])?.is_empty());
    assert_eq!(hooks(json!({}), AS_ARGO_CD)?, ["rampmeter-verify"]);
    assert_eq!(hooks(json!({}), WITH_HOOKS)?, ["rampmeter-uninstall", "rampmeter-verify"]);
    assert_eq!(hooks(json!({"verifyJob": {"enabled": false}}), WITH_HOOKS)?, ["rampmeter-uninstall"]);
    Ok(())
}

#[test]
fn the_rights_of_the_uninstall_job_do_not_outlast_its_failure() -> Result<()> {
    let objects = render(json!({}), WITH_HOOKS)?;
    for kind in ["ServiceAccount", "ClusterRole", "ClusterRoleBinding"] {
        let annotations = &find(&objects, kind, "rampmeter-uninstall")?["metadata"]["annotations"];
        assert_eq!(annotations["helm.sh/hook-delete-policy"], "before-hook-creation,hook-succeeded,hook-failed");
    }
    Ok(())
}

#[test]
fn crds_that_store_objects_are_rendered_only_for_a_tool_that_keeps_them() -> Result<()> {
    let stores = |values: Value, flags: &[&str]| -> Result<Vec<Value>> {
        let is_store =
            |own: &Value| own["spec"]["names"]["kind"].as_str().is_some_and(|kind| kind.starts_with("Start"));
        Ok(render(values, flags)?.into_iter().filter(is_store).collect())
    };
    for flags in [&[], WITH_HOOKS, &["--api-versions=admissionregistration.k8s.io/v1/MutatingAdmissionPolicy"]] {
        assert!(stores(json!({}), flags)?.is_empty(), "{flags:?}");
    }
    assert!(stores(json!({"crds": {"enabled": false}}), AS_ARGO_CD)?.is_empty());
    let keep = json!({
        "helm.sh/resource-policy": "keep",
        "argocd.argoproj.io/sync-options": "Delete=false,Prune=false",
        "kustomize.toolkit.fluxcd.io/prune": "disabled",
    });
    // Null takes the value away, as an upgrade with --reuse-values does.
    for (crds, flags) in [(json!({}), AS_ARGO_CD), (Value::Null, AS_ARGO_CD), (json!({"enabled": true}), &[])] {
        let crds = stores(json!({"crds": crds}), flags)?;
        assert_eq!(crds.iter().map(|crd| &crd["metadata"]["annotations"]).collect::<Vec<_>>(), [&keep; 3]);
    }
    Ok(())
}

#[test]
fn max_wait_and_kubelet_values_reach_the_controller_unless_they_are_its_defaults() -> Result<()> {
    let controller = |values: Value| -> Result<Value> {
        Ok(pod_spec(&render(values, &[])?, "Deployment", "rampmeter")?["containers"][0].clone())
    };
    for values in [json!({}), json!({"kubelet": null})] {
        let text = controller(values)?.to_string().to_lowercase();
        assert!(!text.contains("kubelet") && !text.contains("max-wait"), "{text}");
    }
    let bundle = "-----BEGIN CERTIFICATE-----\nAQID\n-----END CERTIFICATE-----\n";
    let own = controller(json!({"maxWait": "15m", "kubelet": {"verifyCertificate": false, "caBundle": bundle}}))?;
    assert!(items(&own["args"]).contains(&"--max-wait=15m".into()));
    assert_eq!(own["env"][2], json!({"name": "RAMPMETER_VERIFY_KUBELET_CERTIFICATE", "value": "false"}));
    assert_eq!(own["env"][3], json!({"name": "RAMPMETER_KUBELET_CA_BUNDLE", "value": bundle}));
    assert!(refusal(controller(json!({"kubelet": {"caBundle": "ca.crt"}})))?.contains("caBundle"));
    Ok(())
}

#[test]
fn longer_probes_reach_the_controller_however_they_are_spelt() -> Result<()> {
    let flag = |setting: Value| -> Result<Option<String>> {
        let objects = render(json!({"longerProbes": setting}), &[])?;
        let arguments = items(&pod_spec(&objects, "Deployment", "rampmeter")?["containers"][0]["args"]);
        Ok(arguments.iter().find_map(|own| Some(own.as_str()?.strip_prefix("--longer-probes=")?.into())))
    };
    // Null takes the value away, as an upgrade with --reuse-values does.
    assert_eq!([flag("auto".into())?, flag(Value::Null)?], [None, None]);
    for (setting, text) in [(json!(false), "off"), (json!("off"), "off"), (json!("1m30s"), "1m30s")] {
        assert_eq!(flag(setting)?.as_deref(), Some(text));
    }
    for setting in [json!(true), json!(90), json!("0s"), json!("soon")] {
        assert!(refusal(flag(setting))?.contains("longerProbes"));
    }
    Ok(())
}

#[test]
fn every_term_of_an_affinity_gets_the_rule_for_architectures() -> Result<()> {
    let pool = |name: &str| json!({"key": "pool", "operator": "In", "values": [name]});
    let terms = json!([{"matchExpressions": [pool("a")]}, {"matchExpressions": [pool("b")]}]);
    let apart = json!({"requiredDuringSchedulingIgnoredDuringExecution": [{"topologyKey": "zone"}]});
    let nodes = json!({"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}});
    let objects = render(json!({"affinity": {"nodeAffinity": nodes, "podAntiAffinity": apart}}), WITH_HOOKS)?;

    let os = json!({"key": "kubernetes.io/os", "operator": "In", "values": ["linux"]});
    let arch = json!({"key": "kubernetes.io/arch", "operator": "In", "values": ["amd64"]});
    let merged = ["a", "b"].map(|name| json!({"matchExpressions": [pool(name), os, arch]}));
    let merged = json!({"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": merged}});
    let controller = pod_spec(&objects, "Deployment", "rampmeter")?;
    assert_eq!(controller["affinity"], json!({"nodeAffinity": merged, "podAntiAffinity": apart}));
    assert_eq!(pod_spec(&objects, "Job", "rampmeter-verify")?["affinity"], json!({"nodeAffinity": merged}));
    let told = &controller["containers"][0]["env"][2];
    assert_eq!(told["value"], json!({"nodeSelectorTerms": terms}).to_string());
    Ok(())
}

#[test]
fn common_labels_reach_everything_and_change_no_selector() -> Result<()> {
    let labels = json!({"team": "no: 1", "app.kubernetes.io/name": "other", "app.kubernetes.io/component": "mine"});
    let monitoring = json!({"service": {"enabled": true}});
    let values = json!({"commonLabels": labels, "networkPolicy": {"enabled": true}, "monitoring": monitoring});
    for flags in [&[], WITH_HOOKS] {
        let objects = render(values.clone(), flags)?;
        for object in objects.iter().chain(pod_templates(&objects)) {
            let labels = &object["metadata"]["labels"];
            assert!(labels["team"] == "no: 1" && labels["app.kubernetes.io/name"] != "other", "{}", object["metadata"]);
        }
        let metrics = find(&objects, "Service", "rampmeter-metrics")?;
        assert_eq!(metrics["metadata"]["labels"]["app.kubernetes.io/component"], "metrics");
    }
    Ok(())
}

#[test]
fn a_global_registry_and_its_secrets_reach_every_pod_and_the_waiter() -> Result<()> {
    let global = json!({"imageRegistry": "mirror.test:5000/", "imagePullSecrets": ["one", {"name": "two"}]});
    let objects = render(json!({"global": global, "image": {"tag": "v"}}), WITH_HOOKS)?;
    let image = "mirror.test:5000/team/rampmeter:v";
    assert_eq!(pod_templates(&objects).len(), 3);
    for template in pod_templates(&objects) {
        assert_eq!(template["spec"]["containers"][0]["image"], image);
        assert_eq!(template["spec"]["imagePullSecrets"], json!([{"name": "one"}, {"name": "two"}]));
    }
    let arguments = items(&pod_spec(&objects, "Deployment", "rampmeter")?["containers"][0]["args"]);
    for argument in [&*format!("--waiter-image={image}"), "--waiter-pull-secret=one", "--waiter-pull-secret=two"] {
        assert!(arguments.contains(&argument.into()), "{arguments:?}");
    }

    let objects =
        render(json!({"global": global, "waiter": {"podsCanPull": true}}), &["--set=image.repository=rampmeter"])?;
    let controller = pod_spec(&objects, "Deployment", "rampmeter")?.to_string();
    assert!(controller.contains("mirror.test:5000/rampmeter:") && !controller.contains("waiter-pull-secret"));
    Ok(())
}

#[test]
fn spread_environment_account_and_network_policy_are_as_given() -> Result<()> {
    let proxy = json!({"name": "NO_PROXY", "value": "a,b: {{c}}"});
    let scrapers = json!([{"namespaceSelector": {"matchLabels": {"role": "monitoring"}}}]);
    let values = json!({
        "topologySpreadConstraints": [{"maxSkew": 1, "topologyKey": "zone", "whenUnsatisfiable": "DoNotSchedule"}],
        "extraEnv": [proxy],
        "serviceAccount": {"annotations": {"note": "true"}},
        "networkPolicy": {"enabled": true, "metricsFrom": scrapers},
    });
    let objects = render(values, WITH_HOOKS)?;
    let spread = &pod_spec(&objects, "Deployment", "rampmeter")?["topologySpreadConstraints"];
    assert_eq!((items(spread).len(), &spread[0]["topologyKey"]), (1, &json!("zone")));
    assert_eq!(spread[0]["labelSelector"], json!({"matchLabels": {"app.kubernetes.io/name": "rampmeter"}}));
    assert!(pod_templates(&objects).iter().all(|own| items(&own["spec"]["containers"][0]["env"]).contains(&proxy)));
    assert_eq!(find(&objects, "ServiceAccount", "rampmeter")?["metadata"]["annotations"], json!({"note": "true"}));

    let port = |port: u16| json!([{"protocol": "TCP", "port": port}]);
    let policy = &find(&objects, "NetworkPolicy", "rampmeter")?["spec"];
    assert_eq!(policy["ingress"], json!([{"ports": port(10250)}, {"ports": port(8080), "from": scrapers}]));
    assert_eq!(policy["egress"], json!([{}]));
    assert!(refusal(render(json!({"affinity": {"nodeaffinity": {}}}), &[]))?.contains("nodeaffinity"));
    Ok(())
}
