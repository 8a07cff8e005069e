//! What the chart lets the controller's service account do: write tickets, and little else.

use anyhow::{Context, Result};
use rampmeter_e2e::{Cluster, wait_for};
use serde_json::{Value, json};

use crate::operator::{binary, home, refusal};
use crate::tenant::{TICKET, TIMEOUT, Tenant, ticket};
use crate::turns::Company;
use crate::{in_turn, permit};

const AS_CONTROLLER: &str = "--as=system:serviceaccount:rampmeter:rampmeter";

#[test]
fn the_controller_may_write_a_ticket_and_nothing_else_of_a_pod() -> Result<()> {
    in_turn(Company::Shared, || {
        Cluster::start_without_node()?.diagnosed(|cluster| {
            cluster.install_chart(&["replicas=0"])?;
            let shop = Tenant::paced(cluster, "shop")?;
            let mut pod = shop.light_pod("web");
            pod["metadata"]["labels"] = json!({"team": "shop"});
            pod["metadata"]["annotations"] = json!({"note": "kept"});
            pod["spec"]["schedulingGates"] = json!([{"name": "theirs"}, {"name": "rampmeter.dev/start"}]);
            shop.create_all(&[pod, shop.light_pod("bare")])?;

            the_policy_narrows_patches(shop)?;
            the_policy_narrows_secrets(home(cluster))?;
            the_policy_narrows_deletes(shop)?;
            a_pause_that_cannot_reach_the_permit_fails(cluster)?;
            rbac_grants_no_more(shop)
        })
    })
}

fn the_policy_narrows_patches(shop: Tenant) -> Result<()> {
    let patch = |pod: &str, change: &Value, more: &[&str]| {
        shop.kubectl(&[&["patch", "pod", pod, "--patch", &change.to_string()], more].concat())
    };
    let image = json!({"spec": {"containers": [{"name": "app", "image": "other.test/app:2"}]}});
    // kubectl reads a pod before it patches it, which the controller neither does nor may.
    shop.kubectl(&["create", "role", "reader", "--verb=get", "--resource=pods"])?;
    shop.kubectl(&["create", "rolebinding", "reader", "--role=reader", "--serviceaccount=rampmeter:rampmeter"])?;
    wait_for("the policy to be in force", TIMEOUT, || {
        Ok(refusal(patch("web", &image, &[AS_CONTROLLER, "--dry-run=server"]))?.contains("rampmeter may"))
    })?;

    for (pod, seq) in [("web", 1), ("web", 2), ("bare", 1)] {
        let text = json!({"v": 1, "seq": seq, "order": "go"}).to_string();
        patch(pod, &json!({"metadata": {"annotations": {TICKET: text}}}), &[AS_CONTROLLER])?;
        assert_eq!(ticket(&shop.pod(pod)?)["seq"], seq);
    }

    let metadata = |field: &str, value: Value| json!({"metadata": {field: value}});
    let lift = |name: &str| json!({"name": name, "$patch": "delete"});
    let owner = json!({"apiVersion": "v1", "kind": "ConfigMap", "name": "gone", "uid": "1"});
    for (change, subject) in [
        (image.clone(), "spec"),
        (json!({"spec": {"activeDeadlineSeconds": 1}}), "spec"),
        (json!({"spec": {"schedulingGates": [lift("theirs")]}}), "spec"),
        (json!({"spec": {"schedulingGates": [lift("rampmeter.dev/start")], "nodeSelector": {"a": "b"}}}), "spec"),
        (metadata("labels", json!({"team": "bank"})), "label"),
        (metadata("labels", json!({"team": null})), "label"),
        (metadata("labels", json!({"rampmeter.dev/movable": "true"})), "label"),
        (metadata("annotations", json!({TICKET: "cover", "note": "changed"})), "annotation"),
        (metadata("annotations", json!({"note": null})), "annotation"),
        (metadata("annotations", json!({"rampmeter.dev/startup-cpu": "1s"})), "annotation"),
        (metadata("finalizers", json!(["example.test/stay"])), "finalizers"),
        (metadata("ownerReferences", json!([owner])), "owners"),
    ] {
        let message = refusal(patch("web", &change, &[AS_CONTROLLER])).with_context(|| change.to_string())?;
        let verdict = message.split_once("rampmeter may").map(|(_, verdict)| verdict);
        assert!(verdict.is_some_and(|verdict| verdict.contains(subject)), "{message}");
    }
    patch("web", &json!({"spec": {"schedulingGates": [lift("rampmeter.dev/start")]}}), &[AS_CONTROLLER])?;
    // The policy binds nobody else.
    patch("web", &image, &[]).map(drop)
}

fn the_policy_narrows_deletes(shop: Tenant) -> Result<()> {
    const TRACKING: &str = "batch.kubernetes.io/job-tracking";
    // The garbage collector leaves a pod alone whose owner it can't look up.
    let owner = json!({"apiVersion": "example.test/v1", "kind": "Job", "name": "job", "uid": "1", "controller": true});
    let (ran, waits) = (json!({"terminated": {"exitCode": 255}}), json!({"waiting": {"reason": "PodInitializing"}}));
    for (name, verb, is_owned, app, may) in [
        ("blocked", "wait", true, json!({"state": waits}), true),
        ("ownerless", "wait", false, json!({"state": waits}), false),
        ("not-ours", "other", true, json!({"state": waits}), false),
        ("running", "wait", true, json!({"state": {"running": {}}}), false),
        ("rebooted", "wait", true, json!({"state": waits, "lastState": ran}), false),
    ] {
        let (mut pod, mut app) = (shop.light_pod(name), app);
        pod["spec"]["initContainers"] = json!([{"name": "rampmeter", "image": "rampmeter:1", "args": [verb]}]);
        pod["metadata"]["ownerReferences"] = json!(Vec::from_iter(is_owned.then_some(&owner)));
        pod["metadata"]["finalizers"] = json!([TRACKING, "example.test/stay"]);
        shop.cluster.apply(&pod)?;
        app["name"] = "app".into();
        let status = json!({"status": {"containerStatuses": [app]}}).to_string();
        shop.kubectl(&["patch", "pod", name, "--subresource=status", "--type=merge", "--patch", &status])?;

        let keep = |finalizer: &str| {
            let patch = json!({"metadata": {"finalizers": [finalizer]}}).to_string();
            shop.kubectl(&["patch", "pod", name, "--type=merge", "--patch", &patch, "--dry-run=server", AS_CONTROLLER])
        };
        assert!(refusal(keep(TRACKING))?.contains("finalizers"), "{name}");
        let untracked = keep("example.test/stay");
        // The Job controller takes its finalizer off a pod that has no Job.
        if shop.pod(name)?["metadata"]["finalizers"][0] == TRACKING {
            assert_eq!(untracked.is_ok(), may, "{name}: {untracked:?}");
        }
        let deleted = shop.kubectl(&["delete", "pod", name, "--wait=false", AS_CONTROLLER]);
        match may {
            true => drop(deleted?),
            false => assert!(refusal(deleted)?.contains("rampmeter may delete only"), "{name}"),
        }
    }
    Ok(())
}

fn a_pause_that_cannot_reach_the_permit_fails(cluster: &Cluster) -> Result<()> {
    permit::grant(cluster, &["shop".into()])?;
    let object = |kind: &str, spec: Value| json!({"apiVersion": "admissionregistration.k8s.io/v1", "kind": kind, "metadata": {"name": "frozen"}, "spec": spec});
    let permits = json!({"apiGroups": ["rampmeter.dev"], "apiVersions": ["*"], "resources": ["injectionpermits"], "operations": ["UPDATE"]});
    let policy = json!({"matchConstraints": {"resourceRules": [permits]}, "validations": [{"expression": "false"}]});
    cluster.apply(&object("ValidatingAdmissionPolicy", policy))?;
    cluster.apply(&object(
        "ValidatingAdmissionPolicyBinding",
        json!({"policyName": "frozen", "validationActions": ["Deny"]}),
    ))?;
    wait_for("the permit to be frozen", TIMEOUT, || Ok(permit::change(cluster, json!({"paused": false})).is_err()))?;
    let pause = cluster.command(&binary()?).arg("pause").output()?;
    assert!(!pause.status.success() && !String::from_utf8(pause.stdout)?.contains("Pacing is off"));
    assert!(String::from_utf8(pause.stderr)?.contains("the InjectionPermit could not be changed"));
    Ok(())
}

fn the_policy_narrows_secrets(home: Tenant) -> Result<()> {
    let create = |name: &str| home.kubectl(&["create", "secret", "generic", name, AS_CONTROLLER]);
    let message = refusal(create("other"))?;
    assert!(message.contains("no Secret but its certificate"), "{message}");
    create("rampmeter-tls").map(drop)
}

fn rbac_grants_no_more(shop: Tenant) -> Result<()> {
    let may = |namespace: &str, request: &str| -> Result<bool> {
        let mut kubectl = shop.cluster.command("kubectl");
        kubectl.args(["auth", "can-i", AS_CONTROLLER, "--namespace", namespace]).args(request.split(' '));
        let answer = String::from_utf8(kubectl.output()?.stdout)?;
        assert!(matches!(answer.trim(), "yes" | "no"), "{request}: {answer}");
        Ok(answer.trim() == "yes")
    };
    assert!(may("shop", "patch pods")?);
    for (namespace, request) in [
        ("shop", "create pods"),
        ("rampmeter", "create pods"),
        ("shop", "deletecollection pods"),
        ("shop", "create pods --subresource=exec"),
        ("shop", "create pods --subresource=eviction"),
        ("shop", "patch pods --subresource=resize"),
        ("shop", "patch pods --subresource=status"),
        ("shop", "patch pods --subresource=ephemeralcontainers"),
        ("shop", "create jobs"),
        ("shop", "get secrets"),
        ("rampmeter", "list secrets"),
        ("shop", "patch nodes"),
        ("shop", "get nodes --subresource=proxy"),
        ("shop", "get nodes --subresource=metrics"),
        ("shop", "patch mutatingwebhookconfigurations/other"),
    ] {
        assert!(!may(namespace, request)?, "it may {request} in {namespace}");
    }
    Ok(())
}
