//! A burst on nine half-full, idle nodes and an empty one. The scheduler, controller and waiter logic are real, and
//! the nodes' CPUs are simulated. Every run is paced.

use std::time::Duration;

use anyhow::{Context, Result};
use kube::Client;
use kube::api::PostParams;
use rampmeter_core::{MINUTE, Millis};
use rampmeter_e2e::{Cluster, Service, policy, wait_for};
use rampmeter_planner::{Assumptions, Event, Reader, Run, Scenario, Strategy, simulate};
use serde_json::{Value, from_value, json};

use super::kubelets::{Kubelets, LIMIT, node};
use super::simulated;
use crate::table::table;

const NODES: usize = 10;
const PODS: usize = 60;
const STARTUP_CPU: Duration = Duration::from_secs(8);

fn with_requests(mut pod: Value, cpu: &str, memory: &str) -> Value {
    pod["spec"]["containers"][0]["resources"]["requests"] = json!({"cpu": cpu, "memory": memory});
    pod
}

/// Each is of its own workload, since the scheduler spreads one workload's replicas by itself.
fn burst(namespace: &str) -> impl Iterator<Item = Value> {
    (0..PODS).map(move |index| {
        let mut pod = Service::new(&format!("app-{index}"), 1, STARTUP_CPU, Duration::from_secs(60)).pod(namespace);
        pod["spec"]["nodeSelector"] = json!({"pool": "simulated"});
        with_requests(pod, "50m", "128Mi")
    })
}

/// The nodes, and an idle pod that takes half of each but the first.
fn nodes_and_residents() -> Vec<Value> {
    let objects = (0..NODES).flat_map(|index| {
        let name = format!("simulated-{index}");
        let mut resident = Service::new(&name, 1, Duration::ZERO, LIMIT).pod("default");
        resident["spec"]["nodeName"] = name.as_str().into();
        // With an owner of this kind the planner leaves it running.
        resident["metadata"]["ownerReferences"] = json!([{"apiVersion": "v1", "kind": "Node", "name": "", "uid": ""}]);
        [Some(node(&name, "simulated")), (index > 0).then(|| with_requests(resident, "2", "8Gi"))]
    });
    objects.flatten().collect()
}

/// The seconds until all are Ready, and the most pods on one node.
async fn wake(client: Client, namespace: &str) -> Result<(f64, usize)> {
    let kubelets = Kubelets::new(client, namespace, STARTUP_CPU);
    let create = async {
        for pod in burst(namespace) {
            kubelets.pods.create(&PostParams::default(), &from_value(pod)?).await?;
        }
        anyhow::Ok(())
    };
    let ((), woken) = tokio::try_join!(create, kubelets.run(PODS))?;
    Ok((woken.all_ready(), woken.most_on_a_node()))
}

fn with_the_scheduler(cluster: &Cluster) -> Result<[(f64, usize); 2]> {
    cluster.install_chart(&[])?;
    let mut objects = nodes_and_residents();
    objects.iter_mut().for_each(|object| object["metadata"]["ownerReferences"] = Value::Null);
    cluster.apply(&json!({"apiVersion": "v1", "kind": "List", "items": objects}))?;
    wait_for("the nodes to take pods", LIMIT, || {
        Ok(cluster.kubectl(&["get", "nodes", "-ojsonpath={..taints}"])?.is_empty())
    })?;
    let run = |namespace: &'static str, steer: bool| {
        eprintln!("{namespace}: {PODS} pods");
        cluster.create_paced_namespace(namespace)?;
        cluster.put_in_force(namespace, json!({"steer": steer}))?;
        let outcome = simulated::run(cluster, move |client| wake(client, namespace))?;
        cluster.kubectl(&[
            "delete",
            "pods",
            "--all",
            "-n",
            namespace,
            "--force",
            "--grace-period=0",
            "--wait=false",
        ])?;
        anyhow::Ok(outcome)
    };
    Ok([run("plain", false)?, run("steered", true)?])
}

fn in_the_planner(steer: bool, by_delayed_load: bool) -> Result<f64> {
    let mut reader = Reader::new(None);
    let objects =
        nodes_and_residents().into_iter().chain(burst("default")).chain([policy("all", json!({"steer": steer}))]);
    objects.for_each(|object| reader.add("the benchmark", object));
    let assumed = Assumptions { startup_cpu: STARTUP_CPU.as_millis() as Millis, hides_costs: true };
    let mut scenario = Scenario::new(&reader.finish(|_| {}), Event::Wake, &assumed)?;
    if by_delayed_load {
        scenario.pack_by_delayed_load();
    }
    let run = Run { strategy: Strategy::Rampmeter, horizon: 60 * MINUTE, seed: 1, keeps_timelines: false };
    Ok((simulate(&scenario, run, &|_| {}).all_ready().context("the model did not settle")? / 100) as f64 / 10.0)
}

pub fn measure() -> Result<Value> {
    let planned = [in_the_planner(false, false)?, in_the_planner(true, false)?, in_the_planner(true, true)?];
    let [plain, steered] = simulated::start_cluster()?.diagnosed(with_the_scheduler)?;
    let mut rows = table(&["Placement", "All Ready", "Most pods on a node", "All Ready in the planner"]);
    for ((name, real), planned) in
        [("plain", Some(plain)), ("steered", Some(steered)), ("TargetLoadPacking", None)].into_iter().zip(planned)
    {
        let [seconds, most] =
            real.map_or(["-"; 2].map(String::from), |(seconds, most)| [format!("{seconds} s"), most.to_string()]);
        rows.add_row([name.into(), seconds, most, format!("{planned} s")]);
    }
    println!("\n{rows}");
    Ok(json!({
        "all_ready_s_plain": plain.0,
        "all_ready_s_steered": steered.0,
        "planned_s_plain": planned[0],
        "planned_s_steered": planned[1],
        "planned_s_target_load_packing": planned[2],
    }))
}
