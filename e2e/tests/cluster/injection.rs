//! Neither injector does harm: a property of generated pods, judged by the real API server.
//!
//! Each pod is created, as a dry run, in twin namespaces that differ only in rampmeter's label. `RAMPMETER_SEED` picks
//! other pods.

mod effective;
pub mod mesh;
mod pods;
mod probes;
mod settings;
mod unattended;

use std::env;

use anyhow::{Context, Result, ensure};
use rampmeter_e2e::{Cluster, wait_for};
use rand::SeedableRng;
use rand::rngs::StdRng;
use serde_json::{Value, json};

use self::effective::effective;
use self::settings::Setting;
use crate::https::{Answer, Endpoint};
use crate::permit::{self, beside_others_with_policies, is_by_policy};
use crate::replicas;
use crate::tenant::{TIMEOUT, Tenant, items, waiter};

const PODS_A_SETTING: usize = 80;
const CREATED: u16 = 201;

#[derive(Debug, Default)]
struct Tally {
    accepted: usize,
    injected: usize,
}

#[derive(Clone, Copy, PartialEq)]
enum Injector {
    /// It comes after the policy, and has the last word.
    Webhook,
    Policy,
}

#[test]
fn a_pod_that_is_accepted_without_the_waiter_is_the_same_pod_with_it() -> Result<()> {
    beside_others_with_policies(|cluster| {
        cluster.install_chart(&["replicas=1"])?;
        let settings = settings::all();
        settings::create(cluster, &settings)?;
        mesh::install(cluster, "mesh-plain")?;
        permit::grant(cluster, &settings.iter().map(Setting::paced).collect::<Vec<_>>())?;
        replicas::settle_at(cluster, 0)?;
        let open = Tenant { cluster, namespace: "open-paced" };
        open.until_injecting(true)?;
        check_all(cluster, &settings, Injector::Policy)?;
        let lengthened = probes::by_policy(cluster)?;
        let mut late = cluster.dry_run(&open.light_pod("late"))?;
        unattended::check_rules(open)?;

        replicas::settle_at(cluster, 1)?;
        wait_for("the webhook to answer", TIMEOUT, || Ok(!is_by_policy(&cluster.dry_run(&open.light_pod("a"))?)))?;
        late["metadata"]["labels"] = json!({"rampmeter.dev/pacing": "disabled"});
        ensure!(!open.would_inject(&late)?, "a pod that opted out after the policy kept its waiter");
        check_all(cluster, &settings, Injector::Webhook)?;
        probes::check_webhook(cluster, &lengthened)
    })
}

fn check_all(cluster: &Cluster, settings: &[Setting], injector: Injector) -> Result<()> {
    let seed = env::var("RAMPMETER_SEED").map_or(Ok(1), |text| text.parse()).context("RAMPMETER_SEED is no number")?;
    let (api, mut random) = (Endpoint::api_server(cluster)?, StdRng::seed_from_u64(seed));
    for setting in settings {
        let mut tally = Tally::default();
        for _ in 0..PODS_A_SETTING {
            let pod = pods::generate(&mut random);
            check(&api, setting, injector, &pod, &mut tally)
                .with_context(|| format!("seed {seed}, {}: {pod}", setting.name))?;
        }
        println!("{}: {tally:?}", setting.name);
        // The property would also hold if every pod were refused, or none got a waiter.
        ensure!(tally.accepted >= PODS_A_SETTING / 10, "{} accepts too few pods: {tally:?}", setting.name);
        let quarters = if injector == Injector::Webhook { 3 } else { 2 };
        ensure!(tally.injected * 4 >= tally.accepted * quarters, "too few waiters under {}: {tally:?}", setting.name);
    }
    Ok(())
}

fn dry_run(api: &Endpoint, namespace: &str, pod: &Value) -> Result<Answer> {
    api.post(&format!("/api/v1/namespaces/{namespace}/pods?dryRun=All&fieldValidation=Strict"), &pod.to_string())
}

fn check(api: &Endpoint, setting: &Setting, injector: Injector, pod: &Value, tally: &mut Tally) -> Result<()> {
    let plain = dry_run(api, &setting.plain(), pod)?;
    if plain.status != CREATED {
        ensure!(matches!(plain.status, 403 | 422), "not a verdict of admission: {}", plain.body);
        return Ok(());
    }
    let paced = dry_run(api, &setting.paced(), pod)?;
    ensure_unharmed(&plain, &paced)?;
    tally.accepted += 1;
    if waiter(&paced.body).is_none() {
        return Ok(());
    }
    tally.injected += 1;
    ensure!(is_by_policy(&paced.body) == (injector == Injector::Policy), "the other injector's waiter: {}", paced.body);
    // The policy is not run again after another injector.
    let is_last = items(&paced.body["spec"]["initContainers"]).last() == waiter(&paced.body);
    ensure!(
        is_last || (injector, setting.name) == (Injector::Policy, "mesh"),
        "the waiter is not last: {}",
        paced.body
    );

    // As backup tools and `kubectl get | kubectl create` make them.
    let metadata = json!({"name": "copy", "annotations": paced.body["metadata"]["annotations"]});
    let copy = json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": paced.body["spec"]});
    let copied = dry_run(api, &setting.paced(), &copy)?;
    ensure_unharmed(&plain, &copied).context("in a copy of the injected pod")?;
    ensure!(copied.body["spec"] == paced.body["spec"], "a copy was changed to {}", copied.body["spec"]);
    Ok(())
}

fn ensure_unharmed(plain: &Answer, paced: &Answer) -> Result<()> {
    ensure!(paced.status == CREATED, "refused only with the waiter: {}", paced.body["message"]);
    ensure!(paced.warnings == plain.warnings, "the warnings {:?} became {:?}", plain.warnings, paced.warnings);
    let (plain, paced) = (&plain.body, &paced.body);

    let (before, after) = (&plain["status"]["qosClass"], &paced["status"]["qosClass"]);
    ensure!(before.is_string() && before == after, "the QoS class {before} became {after}");
    let (before, after) = (effective(&plain["spec"])?, effective(&paced["spec"])?);
    ensure!(before == after, "the effective resources {before:?} became {after:?}");
    let (before, after) = (owners_part(&plain["spec"])?, owners_part(&paced["spec"])?);
    ensure!(before == after, "more than the waiter was added: {before} became {after}");

    let Some(waiter) = waiter(paced) else { return Ok(()) };
    for mount in items(&waiter["volumeMounts"]) {
        let volume = items(&paced["spec"]["volumes"]).iter().find(|volume| volume["name"] == mount["name"]);
        ensure!(volume.is_some_and(|volume| volume["downwardAPI"].is_object()), "the waiter mounts {volume:?}");
    }
    Ok(())
}

/// The spec without the waiter and its volume, and with a fixed name for the token's volume.
fn owners_part(spec: &Value) -> Result<Value> {
    let mut names = items(&spec["volumes"]).iter().filter_map(|volume| volume["name"].as_str());
    let mut spec: Value = match names.find(|name| name.starts_with("kube-api-access-")) {
        Some(random) => serde_json::from_str(&spec.to_string().replace(random, "token"))?,
        None => spec.clone(),
    };
    for (list, ours) in [("initContainers", "rampmeter"), ("volumes", "rampmeter-ticket")] {
        spec[list] = items(&spec[list]).iter().filter(|item| item["name"] != ours).cloned().collect();
    }
    Ok(spec)
}
