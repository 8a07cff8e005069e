//! `--eviction` and `--preempt`.

use anyhow::{Context, Result, bail, ensure};
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use rampmeter_api::pod::resources::{requests, tier};
use rampmeter_api::quantity::Amount;
use rampmeter_planner::pressure::{self, is_critical, memory_request, priority};
use rampmeter_planner::{Inventory, Resident};
use serde_json::{Value, json};

use super::memory;
use crate::output::table;

/// Several times what any kubelet allows.
const MOST_ON_A_NODE: u64 = 2000;

fn full_name(pod: &Pod) -> String {
    format!("{}/{}", pod.namespace().unwrap_or_default(), pod.name_any())
}

fn is_named(pod: &Pod, name: &str) -> bool {
    let name = name.strip_prefix("pod/").unwrap_or(name);
    pod.name_any() == name || full_name(pod) == name
}

fn qos(pod: &Pod) -> String {
    pod.spec.as_ref().map(|spec| format!("{:?}", tier(spec))).unwrap_or_default()
}

/// One for each replica.
fn residents<'a>(inventory: &'a Inventory, node: Option<&'a str>) -> Result<(Option<&'a str>, Vec<Resident<'a>>)> {
    let mut nodes = inventory.residents();
    let (node, residents) = match (nodes.remove(&None), node) {
        (Some(all), _) => (node, all),
        (None, Some(name)) => {
            let is_known = inventory.machines.iter().any(|machine| machine.name == name);
            (node, nodes.remove(&node).or(is_known.then(Vec::new)).with_context(|| format!("there is no node {name}"))?)
        }
        (None, None) if nodes.len() > 1 => {
            bail!(
                "choose a node with --node, such as {}",
                nodes.keys().flatten().take(3).copied().collect::<Vec<_>>().join(" or ")
            )
        }
        (None, None) => nodes.pop_first().unwrap_or_default(),
    };
    let count: u64 = residents.iter().map(|resident| u64::from(resident.copies)).sum();
    ensure!(count <= MOST_ON_A_NODE, "{count} pods can't be on one node: give the pods of a real one");
    Ok((node, residents.iter().flat_map(|&resident| std::iter::repeat_n(resident, resident.copies as usize)).collect()))
}

pub fn eviction(inventory: &Inventory, node: Option<&str>, usage: &[(String, Amount)]) -> Result<(String, Value)> {
    let (node, mut residents) = residents(inventory, node)?;
    for (name, amount) in usage {
        let named = residents.iter_mut().filter(|resident| is_named(resident.pod, name));
        ensure!(
            named.map(|resident| resident.usage = Some(amount.units())).count() > 0,
            "--usage: the node has no pod {name}"
        );
    }
    ensure!(
        residents.iter().any(|resident| resident.usage.is_some()),
        "the order depends on what the pods use: give --usage POD=QUANTITY, or add the output of \
         `kubectl get podmetrics -A -o yaml` to the input"
    );
    pressure::sort_for_eviction(&mut residents);

    let row = |(index, &Resident { pod, usage, .. }): (usize, &Resident)| {
        let order = if is_critical(pod) { "never".into() } else { (index + 1).to_string() };
        let usage = usage.map_or("unknown".into(), memory);
        [order, full_name(pod), usage, memory(memory_request(pod)), priority(pod).to_string(), qos(pod)]
    };
    let item = |&Resident { pod, usage, .. }: &Resident| {
        json!({
            "namespace": pod.namespace(),
            "name": pod.name_any(),
            "usageBytes": usage,
            "requestBytes": memory_request(pod),
            "priority": priority(pod),
            "critical": is_critical(pod),
        })
    };
    let text = table(&["ORDER", "POD", "USAGE", "REQUEST", "PRIORITY", "QOS"], residents.iter().enumerate().map(row));
    Ok((text, json!({"node": node, "eviction": residents.iter().map(item).collect::<Value>()})))
}

pub fn preemption(inventory: &Inventory, node: Option<&str>, name: &str) -> Result<(String, Value)> {
    let bound = inventory.residents().into_values().flatten().map(|resident| resident.pod);
    let mut named: Vec<_> =
        bound.chain(inventory.workloads.iter().map(|own| &own.pod)).filter(|pod| is_named(pod, name)).collect();
    named.dedup_by_key(|pod| full_name(pod));
    ensure!(named.len() < 2, "several namespaces have a {name}: name it as NAMESPACE/{name}");
    let pod = *named.first().with_context(|| format!("there is no pod or workload {name}"))?;

    let (node, residents) =
        residents(inventory, node.or(pod.spec.as_ref().and_then(|spec| spec.node_name.as_deref())))?;
    let machine =
        inventory.machines.iter().find(|machine| inventory.machines.len() == 1 || Some(machine.name.as_str()) == node);
    let machine =
        machine.context("the node's size is unknown: give its Node and --node, or --node-cpu and --node-memory")?;
    let others: Vec<_> =
        residents.iter().map(|own| own.pod).filter(|other| full_name(other) != full_name(pod)).collect();
    let victims = pressure::preemption(pod, machine, &others).with_context(|| full_name(pod))?;

    let row = |pod: &&Pod| {
        let requests = pod.spec.as_ref().map(requests).unwrap_or_default();
        [full_name(pod), qos(pod), format!("{}m", requests.millicores), memory(requests.bytes)]
    };
    let text = match victims.len() {
        0 => "It fits, and no pod is removed.".into(),
        _ => table(&["REMOVED", "QOS", "CPU", "MEMORY"], victims.iter().map(row)),
    };
    let item = |pod: &&Pod| json!({"namespace": pod.namespace(), "name": pod.name_any(), "qos": qos(pod)});
    Ok((text, json!({"node": machine.name, "preempted": victims.iter().map(item).collect::<Value>()})))
}
