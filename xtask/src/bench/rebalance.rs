//! A wake on nodes that arrive one by one, so that the scheduler puts every pod on the first. The scheduler, the
//! controllers and the waiter's logic are real, and the nodes' CPUs are simulated.

use std::time::Duration;

use anyhow::{Context, Result};
use futures::future::try_join_all;
use k8s_openapi::api::core::v1::Node;
use kube::api::PostParams;
use kube::{Api, Client};
use rampmeter_core::{MINUTE, Millis};
use rampmeter_e2e::{Cluster, Service, policy};
use rampmeter_planner::{Assumptions, Event, Reader, Run, Scenario, Strategy, simulate};
use serde_json::{Map, Value, from_value, json};
use tokio::time::sleep;

use super::kubelets::{Kubelets, LIMIT, Woken, node};
use super::simulated;
use crate::table::table;

const NODES: u32 = 20;
const ARRIVE_OVER: Duration = Duration::from_secs(120);
const WORKLOADS: usize = 25;
const REPLICAS: usize = 4;
const STARTUP_CPU: Duration = Duration::from_secs(10);
/// Each has a namespace and a pool of nodes of that name, so that all three run at once.
const WAYS: [&str; 3] = ["long-probes", "paced", "moved"];

fn nodes(way: &str) -> impl Iterator<Item = Value> {
    (0..NODES).map(move |index| node(&format!("{way}-{index:02}"), way))
}

fn deployments(way: &str) -> impl Iterator<Item = Value> {
    let patience = if way == "long-probes" { LIMIT } else { Duration::from_secs(60) };
    (0..WORKLOADS).map(move |index| {
        let mut deployment = Service::new(&format!("app-{index}"), 0, STARTUP_CPU, patience).deployment();
        deployment["metadata"]["namespace"] = way.into();
        deployment["spec"]["replicas"] = REPLICAS.into();
        deployment["spec"]["template"]["spec"]["nodeSelector"] = json!({"pool": way});
        deployment
    })
}

fn policy_spec() -> Value {
    json!({"rebalance": true, "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": "moved"}}})
}

async fn wake(client: Client, way: &str) -> Result<Woken> {
    let arrive = async {
        for node in nodes(way) {
            Api::<Node>::all(client.clone()).create(&PostParams::default(), &from_value(node)?).await?;
            sleep(ARRIVE_OVER / (NODES - 1)).await;
        }
        std::future::pending().await
    };
    let kubelets = Kubelets::new(client.clone(), way, STARTUP_CPU);
    tokio::select! {
        woken = kubelets.run(WORKLOADS * REPLICAS) => woken,
        failed = arrive => failed,
    }
}

fn with_the_scheduler(cluster: &Cluster) -> Result<Vec<Woken>> {
    cluster.install_chart(&["rebalance.enabled=true"])?;
    cluster.create_namespace(WAYS[0], &[])?;
    WAYS[1..].iter().try_for_each(|way| cluster.create_paced_namespace(way))?;
    cluster.put_in_force("moved", policy_spec())?;
    let items: Vec<_> = WAYS.into_iter().flat_map(deployments).collect();
    cluster.apply(&json!({"apiVersion": "v1", "kind": "List", "items": items}))?;
    // As after a night at zero nodes, the pods are there first.
    rampmeter_e2e::wait_for("the pods to be made", LIMIT, || {
        Ok(WAYS.iter().all(|way| cluster.pods(way).is_ok_and(|pods| pods.len() == WORKLOADS * REPLICAS)))
    })?;
    simulated::run(cluster, |client| try_join_all(WAYS.map(|way| wake(client.clone(), way))))
}

fn in_the_planner(way: &str) -> Result<f64> {
    let mut reader = Reader::new(None);
    let objects = nodes(way).chain(deployments(way)).chain([policy("moved", policy_spec())]);
    objects.for_each(|object| reader.add("the benchmark", object));
    let mut inventory = reader.finish(|_| {});
    inventory.spread_arrivals(ARRIVE_OVER.as_millis() as Millis);
    let assumed = Assumptions { startup_cpu: STARTUP_CPU.as_millis() as Millis, hides_costs: true };
    let strategy = if way == WAYS[0] { Strategy::Unpaced } else { Strategy::Rampmeter };
    let run = Run { strategy, horizon: 60 * MINUTE, seed: 1, keeps_timelines: false };
    let outcome = simulate(&Scenario::new(&inventory, Event::Wake, &assumed)?, run, &|_| {});
    Ok((outcome.all_ready().context("the model did not settle")? / 100) as f64 / 10.0)
}

pub fn measure() -> Result<Value> {
    let planned = WAYS.into_iter().map(in_the_planner).collect::<Result<Vec<_>>>()?;
    let woken = simulated::start_cluster()?.diagnosed(with_the_scheduler)?;
    let mut rows = table(&["Way", "All Ready", "Mean", "Most pods on a node", "Moves", "All Ready in the planner"]);
    let mut figures = Map::new();
    for ((way, woken), planned) in WAYS.into_iter().zip(woken).zip(planned) {
        let (all, mean, moves) = (woken.all_ready(), woken.mean_ready(), woken.evictions);
        let [all_s, mean_s, planned_s] = [all, mean, planned].map(|seconds| format!("{seconds} s"));
        rows.add_row([way.into(), all_s, mean_s, woken.most_on_a_node().to_string(), moves.to_string(), planned_s]);
        figures.insert(way.into(), json!({"all_ready_s": all, "mean_s": mean, "moves": moves, "planned_s": planned}));
    }
    println!("\n{rows}");
    Ok(figures.into())
}
