//! What the controller keeps of each pod, fed as its watch would feed it: a list, a wake, and a second list.

use std::collections::BTreeMap;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::core::v1::Pod;
use rampmeter_core::{
    self as core, DEFAULT_MAX_WAIT, MINUTE, Millis, News, Order, Pacer, SECOND, Stage, Ticket, Write,
};
use serde_json::{Value, json};

use super::SECONDS_TO_START;
use crate::table::{mebibytes, peak_memory};

const REPLICAS: usize = 15;
const STEP: Millis = 250;
const LATENCY: Millis = 2 * SECOND;
const TAKES: Millis = SECONDS_TO_START * SECOND;

struct Cluster {
    /// One replica of each workload. A pod's number is the end of its name.
    workloads: Vec<core::Pod>,
    nodes: usize,
    pacer: Pacer,
}

impl Cluster {
    /// Every string and label is a new allocation, as when it has just been parsed.
    fn show(&mut self, now: Millis, number: usize, stage: Stage, ticket: Option<Ticket>) {
        let template = &self.workloads[number / REPLICAS];
        let id = core::PodId {
            namespace: (*template.id.namespace).into(),
            name: format!("service-{}-7c9f8d6b5d-{number}", number / REPLICAS).into(),
            uid: format!("{number:036}").into(),
        };
        let (node, labels) =
            (Some(format!("ip-10-0-{}.node.test", number % self.nodes).into()), (*template.labels).clone().into());
        let pod = core::Pod { id, node, labels, stage, ticket, report: None, apps: template.apps.clone(), ..*template };
        self.pacer.hear(now, News::Pod(None, pod.into()));
    }
}

fn replica(workload: usize) -> Result<core::Pod> {
    let mut pod = super::pod(workload, "replica", "");
    let name = format!("service-{workload}-7c9f8d6b5d");
    pod["metadata"]["ownerReferences"] =
        json!([{"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": name, "uid": name, "controller": true}]);
    let pod: Pod = serde_json::from_value(pod)?;
    let facts = rampmeter_api::facts::of_pod(&pod, jiff::Timestamp::UNIX_EPOCH).context("the pod has no spec")?;
    Ok(core::Pod { has_waiter: true, waiter_is_first: true, ..facts })
}

pub fn measure(nodes: usize, pods_a_node: usize) -> Result<Value> {
    let pods = nodes * pods_a_node;
    let workloads = (0..pods.div_ceil(REPLICAS)).map(replica).collect::<Result<_>>()?;
    let mut cluster = Cluster { workloads, nodes, pacer: Pacer::new(None, std::num::NonZeroU32::MAX) };
    let mut states = vec![(Stage::Waiting { run: 0, age: 0 }, Some(Ticket::first(0, DEFAULT_MAX_WAIT))); pods];
    let list = |cluster: &mut Cluster, now, states: &[(Stage, Option<Ticket>)]| {
        cluster.pacer.hear(now, News::BeginList);
        states
            .iter()
            .enumerate()
            .for_each(|(number, (stage, ticket))| cluster.show(now, number, *stage, ticket.clone()));
        cluster.pacer.hear(now, News::EndList);
    };
    for name in (0..nodes).map(|node| format!("ip-10-0-{node}.node.test")) {
        cluster.pacer.hear(0, News::Node { name, millicores: 4000, cpus: 4, is_ready: true });
    }
    list(&mut cluster, 0, &states);

    let mut due = BTreeMap::<Millis, Vec<_>>::new();
    // How many decisions took each number of microseconds. A list of them all would count as the core's memory.
    let mut micros = BTreeMap::<u32, usize>::new();
    let (mut now, mut ready) = (0, 0);
    while ready < pods {
        ensure!(now < 30 * MINUTE, "only {ready} pods are Ready");
        for (number, ready_after) in due.remove(&now).unwrap_or_default() {
            let (stage, ticket): &mut (Stage, Option<Ticket>) = &mut states[number];
            *stage = Stage::Running { run: 0, age: Option::unwrap_or(ready_after, 0), ready_after };
            ready += usize::from(stage.is_ready());
            cluster.show(now, number, *stage, ticket.clone());
        }
        let mut began = Instant::now();
        while cluster.pacer.decide(now).is_some() {
            *micros.entry(u32::try_from(began.elapsed().as_micros())?).or_default() += 1;
            while let Some(Write { pod, ticket, .. }) = cluster.pacer.next_write(now) {
                cluster.pacer.write_done(&pod);
                let number: usize = pod.uid.parse()?;
                if ticket.order == Order::Go {
                    due.entry(now + LATENCY).or_default().push((number, None));
                    due.entry(now + LATENCY + TAKES).or_default().push((number, Some(TAKES)));
                }
                states[number].1 = Some(ticket);
                cluster.show(now, number, states[number].0, states[number].1.clone());
            }
            began = Instant::now();
        }
        now += STEP;
    }
    list(&mut cluster, now, &states);
    let in_order = micros.iter().flat_map(|(&micros, &count)| std::iter::repeat_n(micros, count));
    let p99 = in_order.clone().nth(in_order.count() * 99 / 100).context("nothing was decided")?;
    Ok(json!({
        "nodes": nodes,
        "pods": pods,
        "rss_mib": peak_memory(std::process::id()).map(|bytes| mebibytes(bytes).round()),
        "decision_p99_ms": f64::from(p99) / 1000.0,
    }))
}
