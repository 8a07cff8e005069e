//! The admission policy and the webhook lengthen probes alike, and neither does it twice.

use anyhow::{Result, ensure};
use rampmeter_e2e::{Cluster, wait_for};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use serde_json::{Value, json};

use super::pods::pick;
use super::{CREATED, dry_run};
use crate::https::Endpoint;
use crate::permit;
use crate::probes::{LONGER_PROBES, store_profile};
use crate::tenant::{TIMEOUT, Tenant, items, waiter};

const PODS: usize = 60;
const FLOORED: &str = "mesh-paced";
const MIN_PATIENCE_SECONDS: u32 = 200;

fn container(random: &mut StdRng, name: &str) -> Value {
    let mut container = json!({"name": name, "image": "app.test/app:1"});
    for kind in ["startupProbe", "livenessProbe", "readinessProbe"] {
        let probe = json!({
            "tcpSocket": {"port": 1},
            "initialDelaySeconds": pick(random, &[0, 0, 15, 90, i32::MAX - 5]),
            "periodSeconds": pick(random, &[0, 1, 7, 45, 280, 400]),
            "failureThreshold": pick(random, &[0, 1, 3, 30, 30, i32::MAX - 1]),
        });
        container[kind] = random.random_bool(0.6).then_some(probe).into();
    }
    container
}

fn generate(random: &mut StdRng) -> Value {
    let mut sidecars = ["early", "late"].map(|name| container(random, name));
    sidecars.iter_mut().for_each(|sidecar| sidecar["restartPolicy"] = "Always".into());
    let inits = json!([sidecars[0], {"name": "migrate", "image": "a"}, sidecars[1]]);
    let spec = json!({"containers": [container(random, "app"), container(random, "helper")], "initContainers": inits});
    let owner = format!("{}-5d8f", pick(random, &["web", "web", "hangs"]));
    let records = ["failureThreshold 2 to 3", "failureThreshold 0 to 3", "initialDelaySeconds 0 to 15", "", "a b to c"];
    let metadata = json!({
        "name": "pod",
        "labels": {"pod-template-hash": "5d8f"},
        "ownerReferences": [{"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": owner, "uid": "1", "controller": true}],
        "annotations": {
            pick(random, &[LONGER_PROBES, "other"]): pick(random, &["auto", "off", "1m30s", "7s", "soon", "25h", "0s", ""]),
            pick(random, &["probes.rampmeter.dev/app", "probes.rampmeter.dev/gone", "more"]): pick(random, &records),
        },
    });
    json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec})
}

/// Each container's probes and record.
fn probes(pod: &Value) -> Vec<Value> {
    let all = items(&pod["spec"]["containers"]).iter().chain(items(&pod["spec"]["initContainers"]));
    let of = |own: &Value| {
        let record = &pod["metadata"]["annotations"][format!("probes.rampmeter.dev/{}", own["name"].as_str()?)];
        let probes = [&own["startupProbe"], &own["livenessProbe"], &own["readinessProbe"]];
        probes.iter().any(|probe| probe.is_object()).then(|| json!([own["name"], probes, record]))
    };
    all.filter_map(of).collect()
}

/// The same pods each time, and what becomes of their probes.
fn admit_all(cluster: &Cluster, is_by_policy: bool) -> Result<Vec<(Value, Vec<Value>)>> {
    let (api, mut random) = (Endpoint::api_server(cluster)?, StdRng::seed_from_u64(1));
    let admit = |namespace: &str, pod: &Value| {
        let answer = dry_run(&api, namespace, pod)?;
        ensure!(answer.status == CREATED && waiter(&answer.body).is_some(), "{pod} became {}", answer.body);
        ensure!(permit::is_by_policy(&answer.body) == is_by_policy, "the other injector's: {}", answer.body);
        Ok(answer.body)
    };
    let one = |index: usize| {
        let (pod, namespace) = (generate(&mut random), ["open-paced", FLOORED][index % 2]);
        let mut copy = admit(namespace, &pod)?;
        let first = probes(&copy);
        // With no waiter, as a cheap pod has none, the policy does not pass the copy over.
        for (list, ours) in [("initContainers", "rampmeter"), ("volumes", "rampmeter-ticket")] {
            copy["spec"][list] = items(&copy["spec"][list]).iter().filter(|own| own["name"] != ours).cloned().collect();
        }
        let mut metadata = pod["metadata"].clone();
        metadata["annotations"] = copy["metadata"]["annotations"].take();
        let copy = json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": copy["spec"]});
        assert_eq!(probes(&admit(namespace, &copy)?), first, "in a copy of {pod}");
        Ok((pod, first))
    };
    (0..PODS).map(one).collect()
}

/// Waits until a workload that keeps its own probes gets the floor, and no more.
fn until_floored(tenant: Tenant) -> Result<()> {
    let mut pod = tenant.light_pod("hangs");
    pod["metadata"]["ownerReferences"] =
        json!([{"apiVersion": "apps/v1", "kind": "Deployment", "name": "hangs", "uid": "1", "controller": true}]);
    wait_for("the floor and the workload's own probes to be in force", TIMEOUT, || {
        let tries = |own: u32| -> Result<Value> {
            let mut pod = pod.clone();
            pod["spec"]["containers"][0]["startupProbe"]["failureThreshold"] = own.into();
            Ok(tenant.cluster.dry_run(&pod)?["spec"]["containers"][0]["startupProbe"]["failureThreshold"].take())
        };
        Ok(tries(3)? == MIN_PATIENCE_SECONDS + 1 && tries(300)? == 300)
    })
}

/// While no replica runs.
pub fn by_policy(cluster: &Cluster) -> Result<Vec<(Value, Vec<Value>)>> {
    let entry = json!({"minPatienceSeconds": MIN_PATIENCE_SECONDS, "keepOwnProbes": ["Deployment/hangs"]});
    permit::change(cluster, json!({"namespaces": {FLOORED: entry}}))?;
    until_floored(Tenant { cluster, namespace: FLOORED })?;
    admit_all(cluster, true)
}

pub fn check_webhook(cluster: &Cluster, by_policy: &[(Value, Vec<Value>)]) -> Result<()> {
    let tenant = Tenant { cluster, namespace: FLOORED };
    let selector = json!({"matchLabels": {"kubernetes.io/metadata.name": FLOORED}});
    let floor = json!({"namespaceSelector": selector, "minPatience": format!("{MIN_PATIENCE_SECONDS}s")});
    cluster.put_in_force("floor", floor)?;
    store_profile(tenant, "hangs", json!({"keepsOwnProbes": true}))?;
    wait_for("the permit to tell the policy of both", TIMEOUT, || {
        let own = &permit::spec(cluster)?["namespaces"][FLOORED];
        Ok(own["minPatienceSeconds"] == MIN_PATIENCE_SECONDS && own["keepOwnProbes"] == json!(["Deployment/hangs"]))
    })?;
    until_floored(tenant)?;
    for ((pod, by_policy), (_, by_webhook)) in by_policy.iter().zip(admit_all(cluster, false)?) {
        assert_eq!(*by_policy, by_webhook, "for {pod}");
    }
    let lengthened = by_policy.iter().flat_map(|(_, probes)| probes).filter(|own| own[2].is_string()).count();
    ensure!(lengthened > PODS, "only {lengthened} containers were lengthened");
    Ok(())
}
