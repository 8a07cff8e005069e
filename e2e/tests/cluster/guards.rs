//! The two ways in which the waiter could keep a pod from starting: its image fails, or a policy refuses it.

use std::fs;
use std::time::{Duration, Instant};

use anyhow::Result;
use rampmeter_e2e::{Cluster, Dist, Image, NODE_NAME, REGISTRY, wait_for, wait_for_value};
use serde_json::{Value, json};

use crate::beside_others;
use crate::lifecycle::an_upgrade_to_a_bad_tag_stops_nothing;
use crate::operator::{binary, home, rampmeter, rampmeter_json, refusal};
use crate::permit::{self, beside_others_with_policies, is_by_policy};
use crate::replicas;
use crate::tenant::{TIMEOUT, Tenant, is_ready, is_running, light, waiter, waiter_state};

const KNOWN_IMAGES: &str = "object.spec.?initContainers.orValue([]).all(c, c.image.contains('slowstart'))";

#[test]
fn blocked_pods_are_replaced_or_named_and_no_tenant_stops_injection_for_another() -> Result<()> {
    beside_others_with_policies(|cluster| {
        cluster.install_chart(&[])?;
        let (shop, night) = (Tenant::paced(cluster, "shop")?, Tenant::paced(cluster, "night")?);
        cluster.apply(&night.light_pod("daytime"))?;
        let forgers = [Tenant::paced(cluster, "forger-a")?, Tenant::paced(cluster, "forger-b")?];
        starved_copies_stop_nothing(&forgers)?;
        wait_for("a permit", TIMEOUT, || Ok(permit::spec(cluster)?["namespaces"]["night"].is_object()))?;

        // Nothing serves the registry.
        cluster.upgrade_chart(&[&format!("waiter.image={REGISTRY}/rampmeter:gone")])?;
        replicas::settle_at(cluster, 2)?;
        for tenant in forgers {
            let mut pod = tenant.light_pod("bad-secret");
            pod["spec"]["imagePullSecrets"] = json!([{"name": "bad"}]);
            cluster.apply(&pod)?;
        }
        forgers.iter().try_for_each(|tenant| tenant.until_event("WaiterFailed", "bad-secret").map(drop))?;
        assert!(shop.would_inject(&shop.light_pod("next"))? && permit::spec(cluster)?["doubtedSince"].is_null());
        a_pull_that_fails_once_costs_no_pod(Tenant::paced(cluster, "flaky")?)?;

        // Each pod is to have its waiter before the first of them fails.
        cluster.kubectl(&["cordon", NODE_NAME])?;
        let kinds = ["Deployment", "StatefulSet", "ReplicationController", "Job"];
        shop.create_all(&kinds.map(|kind| workload(shop, kind)))?;
        cluster.apply(&shop.light_pod("bare"))?;
        kinds
            .iter()
            .try_for_each(|kind| shop.until(&kind.to_lowercase(), "to exist", |pod| waiter(pod).is_some()).map(drop))?;
        replicas::settle_at(cluster, 0)?;
        permit::change(cluster, json!({"image": format!("{REGISTRY}/rampmeter:earlier")}))?;
        wait_for("the policy", TIMEOUT, || {
            Ok(cluster.dry_run(&night.light_pod("next"))?.to_string().contains(":earlier"))
        })?;
        night.deploy(&light("early"))?;
        night.until("early", "to get the policy's waiter", is_by_policy)?;
        cluster.kubectl(&["uncordon", NODE_NAME])?;
        cluster.scale_replicas(2)?;

        let replaced = kinds.map(|kind| (shop, kind.to_lowercase())).into_iter().chain([(night, "early".into())]);
        let replaced: Vec<_> = replaced.collect();
        wait_for("every replacement to run with no waiter", Duration::from_secs(120), || {
            Ok(replaced
                .iter()
                .all(|(tenant, name)| tenant.pod(name).is_ok_and(|pod| is_running(&pod) && waiter(&pod).is_none())))
        })?;
        assert_eq!(cluster.get(&["job", "job", "--namespace=shop"])?["status"]["failed"], Value::Null);
        a_bare_pod_is_named_and_never_said_to_be_free(shop)
    })
}

fn workload(tenant: Tenant, kind: &str) -> Value {
    let name = kind.to_lowercase();
    let labels = json!({"app": name});
    let mut spec = json!({"template": {"metadata": {"labels": labels}, "spec": light(&name).pod_spec()}});
    let version = match kind {
        "Job" => {
            (spec["backoffLimit"], spec["template"]["spec"]["restartPolicy"]) = (0.into(), "Never".into());
            "batch/v1"
        }
        "ReplicationController" => "v1",
        _ => {
            spec["selector"] = json!({"matchLabels": labels});
            "apps/v1"
        }
    };
    if kind == "StatefulSet" {
        spec["serviceName"] = "none".into();
    }
    json!({"apiVersion": version, "kind": kind, "metadata": {"name": name, "namespace": tenant.namespace}, "spec": spec})
}

fn starved_copies_stop_nothing(forgers: &[Tenant]) -> Result<()> {
    for tenant in forgers {
        let mut pod = tenant.light_pod("copy");
        pod["spec"] = tenant.cluster.dry_run(&pod)?["spec"].take();
        pod["spec"]["initContainers"][0]["resources"] = json!({"limits": {"memory": "1Mi"}});
        tenant.cluster.apply(&pod)?;
    }
    let has_failed = |pod: &Value| {
        let state = waiter_state(pod);
        state["terminated"]["exitCode"].as_i64().is_some_and(|code| code != 0)
            || state["waiting"]["message"].is_string()
    };
    forgers.iter().try_for_each(|tenant| tenant.until("copy", "to fail", has_failed).map(drop))?;
    for tenant in forgers {
        assert!(tenant.would_inject(&tenant.light_pod("next"))?);
        tenant.kubectl(&["delete", "pod", "copy", "--wait=false"])?;
    }
    Ok(())
}

fn a_pull_that_fails_once_costs_no_pod(flaky: Tenant) -> Result<()> {
    let (cluster, image) = (flaky.cluster, format!("{REGISTRY}/rampmeter:late"));
    let mut deployment = workload(flaky, "Deployment");
    let spec = &mut deployment["spec"]["template"]["spec"];
    *spec = cluster.dry_run(&flaky.light_pod("web"))?["spec"].take();
    spec["initContainers"][0]["image"] = image.as_str().into();
    cluster.apply(&deployment)?;
    flaky.until_event("WaiterFailed", "deployment")?;
    cluster.import_image(&image, &Image::of_program(&Dist::build()?.binary, &[])?)
}

fn a_bare_pod_is_named_and_never_said_to_be_free(shop: Tenant) -> Result<()> {
    let cluster = shop.cluster;
    let flaky = Tenant { cluster, namespace: "flaky" };
    assert!(is_running(&flaky.pod("deployment")?) && flaky.events("Replaced")?.is_empty());
    assert!(shop.until_event("WaiterFailed", "bare")?.contains("It stays blocked"));
    assert_eq!(rampmeter_json(cluster, &["status", "-n", "shop"])?["blockedPods"], json!(["shop/bare"]));
    let doctor = cluster.command(&binary()?).args(["doctor", "-n", "shop"]).output()?;
    assert!(!doctor.status.success() && String::from_utf8(doctor.stdout)?.contains("can't run in bare"));
    for arguments in [&["release", "bare", "-n", "shop"][..], &["release", "--all"], &["pause"]] {
        let words = refusal(rampmeter(cluster, arguments))?;
        assert!(words.contains("pod/bare in shop is blocked") && !words.contains("Pacing is off"), "{words}");
    }
    Ok(())
}

#[test]
#[ignore = "slow"]
fn injection_stops_while_the_node_cannot_run_the_image() -> Result<()> {
    beside_others(|cluster| {
        // The kernel answers as it does to another architecture's binary.
        let directory = tempfile::tempdir()?;
        let program = directory.path().join("rampmeter");
        fs::write(&program, b"\x7fELF for no processor")?;
        let reference = "rampmeter.test/rampmeter:foreign";
        cluster.import_image(reference, &Image::of_program(&program, &[])?)?;
        stops_and_resumes(cluster, reference, "exit status")
    })
}

fn stops_and_resumes(cluster: &Cluster, image: &str, cause: &str) -> Result<()> {
    let working = Image::of_program(&Dist::build()?.binary, &[])?;
    cluster.install_chart(&[&format!("waiter.image={image}")])?;
    let shop = Tenant::paced(cluster, "shop")?;
    shop.until_injecting(true)?;
    assert!(waiter(&cluster.apply(&shop.light_pod("caught"))?).is_some());
    let began = Instant::now();

    let alarm = home(cluster).until_event("InjectionStopped", "rampmeter")?;
    println!("stopped after {:.1?}: {alarm}", began.elapsed());
    assert!([image, "shop/caught", cause].iter().all(|words| alarm.contains(words)), "{alarm}");
    let advice = shop.until_event("WaiterFailed", "caught")?;
    assert!(advice.contains("delete it and create it again"), "{advice}");
    assert!(waiter(&cluster.apply(&shop.light_pod("spared"))?).is_none());
    shop.until("spared", "to be Ready", is_ready)?;
    assert!(home(cluster).events("InjectionResumed")?.is_empty());

    cluster.import_image(image, &working)?;
    let began = Instant::now();
    home(cluster).until_event("InjectionResumed", "rampmeter")?;
    println!("resumed after {:.1?}", began.elapsed());
    shop.until("caught", "to be Ready", is_ready)?;
    shop.until_injecting(true)?;
    replicas::ensure_none_restarted(cluster)
}

/// Returns once the tenant's pods have to meet `rule`, which a light pod with a waiter doesn't.
pub fn demand(tenant: Tenant, rule: &str, message: &str) -> Result<()> {
    let object = |kind: &str, spec| {
        let metadata = json!({"name": tenant.namespace});
        json!({"apiVersion": "admissionregistration.k8s.io/v1", "kind": kind, "metadata": metadata, "spec": spec})
    };
    let constraints = json!({
        "resourceRules": [{"apiGroups": [""], "apiVersions": ["v1"], "resources": ["pods"], "operations": ["CREATE"]}],
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": tenant.namespace}},
    });
    let policy = json!({"matchConstraints": constraints, "validations": [{"expression": rule, "message": message}]});
    let binding = json!({"policyName": tenant.namespace, "validationActions": ["Deny"]});
    tenant.create_all(&[
        object("ValidatingAdmissionPolicy", policy),
        object("ValidatingAdmissionPolicyBinding", binding),
    ])?;
    wait_for("the policy to be in force", TIMEOUT, || {
        Ok(refusal(tenant.cluster.dry_run(&tenant.light_pod("dry-run")))?.contains(message))
    })
}

#[test]
#[ignore = "slow"]
fn a_fault_stops_injection_only_as_widely_as_it_reaches() -> Result<()> {
    beside_others(|cluster| {
        cluster.install_chart(&["waiter.pullSecrets={registry}"])?;
        let bystander = Tenant::paced(cluster, "bystander")?;
        a_mirror_stops_its_namespace(cluster)?;
        a_service_account_that_refuses_our_secret_gets_no_waiter(cluster)?;
        a_missing_priority_class_stops_nothing(cluster)?;
        a_policy_that_refuses_the_waiter_spares_the_workload(cluster)?;
        a_bare_pod_that_is_refused_gets_in_on_a_later_try(cluster)?;
        a_full_quota_spares_no_other_pod(cluster)?;
        an_upgrade_to_a_bad_tag_stops_nothing(cluster, bystander.namespace)
    })
}

fn a_mirror_stops_its_namespace(cluster: &Cluster) -> Result<()> {
    let mirrored = Tenant::paced(cluster, "mirrored")?;
    let mut pod = mirrored.light_pod("caught");
    pod["spec"] = cluster.dry_run(&pod)?["spec"].take();
    // Nothing serves the registry.
    pod["spec"]["initContainers"][0]["image"] = format!("{REGISTRY}/rampmeter:{}", Dist::TAG).into();
    cluster.apply(&pod)?;
    let alarm = home(cluster).until_event("InjectionStopped", "rampmeter")?;
    assert!(alarm.contains("new pods in namespace mirrored"), "{alarm}");
    mirrored.until_injecting(false)
}

fn a_service_account_that_refuses_our_secret_gets_no_waiter(cluster: &Cluster) -> Result<()> {
    let strict = Tenant::paced(cluster, "strict")?;
    strict.kubectl(&["annotate", "serviceaccount", "default", "kubernetes.io/enforce-mountable-secrets=true"])?;
    wait_for("our secret to be refused", TIMEOUT, || Ok(cluster.dry_run(&strict.light_pod("dry-run")).is_err()))?;
    strict.deploy(&light("web"))?;
    assert!(strict.until_event("InjectionRefused", "web")?.contains("imagePullSecret"));
    strict.until("web", "to be created without the waiter", |pod| waiter(pod).is_none()).map(drop)
}

fn a_missing_priority_class_stops_nothing(cluster: &Cluster) -> Result<()> {
    let hasty = Tenant::paced(cluster, "hasty")?;
    let mut deployment = light("web").deployment();
    (deployment["metadata"]["namespace"], deployment["spec"]["replicas"]) = (hasty.namespace.into(), 1.into());
    deployment["spec"]["template"]["spec"]["priorityClassName"] = "late".into();
    cluster.apply(&deployment)?;
    hasty.until_event("FailedCreate", "web")?;
    cluster.kubectl(&["create", "priorityclass", "late", "--value=1"])?;
    assert!(waiter(&hasty.until("web", "to be created", |_| true)?).is_some());
    assert!(hasty.would_inject(&hasty.light_pod("next"))?);
    Ok(())
}

fn a_bare_pod_that_is_refused_gets_in_on_a_later_try(cluster: &Cluster) -> Result<()> {
    let picky = Tenant::paced(cluster, "picky")?;
    demand(picky, "!object.metadata.?annotations.orValue({}).exists(key, key.contains('rampmeter'))", "not here")?;
    assert!(refusal(cluster.apply(&picky.light_pod("first")))?.contains("not here"), "a dry run counted as a try");
    // Each of the two replicas may have to lose a pod.
    let admitted = (0..2).find_map(|_| cluster.apply(&picky.light_pod("first")).ok());
    assert!(admitted.is_some_and(|pod| waiter(&pod).is_none()));
    picky.until_event("InjectionRefused", "first")?;

    // Only the namespace's own template shows the refusal, since doctor's plain pods lack a label.
    let renamed = Tenant::paced(cluster, "renamed")?;
    let has_label = "(!object.metadata.name.startsWith('doctor-') || 'app' in object.metadata.?labels.orValue({}))";
    let mut asleep = workload(renamed, "StatefulSet");
    asleep["spec"]["replicas"] = 0.into();
    cluster.apply(&asleep)?;
    demand(renamed, &format!("{KNOWN_IMAGES} && {has_label}"), "unknown image")?;
    let doctor = cluster.command(&binary()?).args(["doctor", "-ojson", "-n", renamed.namespace]).output()?;
    assert!(String::from_utf8(doctor.stdout)?.contains("A pod is refused with the waiter"));
    let mut names = (0..).map(|number| format!("try-{number}"));
    wait_for_value("a try to get in", TIMEOUT, || {
        Ok(names.next().and_then(|name| cluster.apply(&renamed.light_pod(&name)).ok()))
    })?;
    renamed.until_event("InjectionRefused", "try-").map(drop)
}

fn a_full_quota_spares_no_other_pod(cluster: &Cluster) -> Result<()> {
    let full = Tenant::paced(cluster, "full")?;
    full.kubectl(&["create", "quota", "none", "--hard=pods=0"])?;
    wait_for("the quota", TIMEOUT, || Ok(cluster.dry_run(&full.light_pod("dry-run")).is_err()))?;
    full.deploy(&light("web"))?;
    (0..3).try_for_each(|_| refusal(cluster.apply(&full.light_pod("bare"))).map(drop))?;
    full.until_event("FailedCreate", "web")?;
    full.kubectl(&["delete", "quota", "none"])?;
    assert!(waiter(&full.until("web", "to be created", |_| true)?).is_some());
    assert!(full.would_inject(&full.light_pod("next"))? && full.events("InjectionRefused")?.is_empty());
    Ok(())
}

fn a_policy_that_refuses_the_waiter_spares_the_workload(cluster: &Cluster) -> Result<()> {
    let sloppy = Tenant::paced(cluster, "sloppy")?;
    demand(sloppy, "'team' in object.metadata.?labels.orValue({})", "a pod needs a team")?;
    sloppy.deploy(&light("teamless"))?;
    sloppy.until_event("FailedCreate", "teamless")?;

    let (namespace, message) = ("vague", "not here");
    let tenant = Tenant::paced(cluster, namespace)?;
    demand(tenant, KNOWN_IMAGES, message)?;
    let began = Instant::now();
    tenant.deploy(&light("web"))?;
    let explanation = tenant.until_event("InjectionRefused", "web")?;
    assert!(explanation.contains(message) && explanation.contains(namespace), "{explanation}");
    assert!(waiter(&tenant.until("web", "to be Ready", is_ready)?).is_none());
    println!("{namespace}: Ready after {:.1?}", began.elapsed());

    let mut compliant = sloppy.light_pod("compliant");
    compliant["metadata"]["labels"] = json!({"team": "shop"});
    assert!(sloppy.would_inject(&compliant)?, "a refusal that was not about the waiter stopped injection");
    assert!(sloppy.events("InjectionRefused")?.is_empty());
    Ok(())
}
