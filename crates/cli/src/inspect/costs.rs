//! Each workload's requests, limits, cgroup and patience, and each node's Burstable tier.

use k8s_openapi::api::core::v1::PodSpec;
use rampmeter_api::pod::cgroup::{self, PERIOD_MICROS, PodCgroup};
use rampmeter_api::pod::probes;
use rampmeter_api::pod::resources::{Counting, Side, amount, requests, tier, total};
use rampmeter_core::{Millis, Tier};
use rampmeter_planner::{Inventory, Resident, Workload, duration};
use serde_json::{Value, json};

use super::memory;
use crate::output::table;

const HEADER: [&str; 12] = [
    "NAMESPACE",
    "NAME",
    "REPLICAS",
    "QOS",
    "CPU",
    "CPU LIMIT",
    "MEMORY",
    "MEMORY LIMIT",
    "SHARES",
    "WEIGHT",
    "QUOTA",
    "PATIENCE",
];

fn limits(spec: &PodSpec) -> [Option<u64>; 2] {
    let of = |resource| total(spec, Side::Limits, resource, Counting::default()).filter(|&limit| limit > 0);
    [of("cpu"), of("memory").map(|millis| millis.div_ceil(1000))]
}

/// As its owner wrote it, so that a live pod and its template agree.
fn patience(Workload { pod, .. }: &Workload) -> Option<Millis> {
    probes::containers(pod).filter_map(|container| probes::own_patience(pod, container)).min()
}

fn row(workload: &Workload) -> [String; 12] {
    let spec = workload.spec();
    let (requests, [cpu_limit, memory_limit], cgroup) = (requests(spec), limits(spec), PodCgroup::of(spec));
    // If one container has no limit, the sum of the other limits is not enforced.
    let limit = |text: Option<String>, is_enforced: bool| {
        text.map_or("-".into(), |text| if is_enforced { text } else { text + "*" })
    };
    [
        workload.namespace.clone(),
        format!("{}/{}", workload.kind.to_string().to_lowercase(), workload.name),
        format!("{}{}", workload.replicas, if workload.is_asleep { " (asleep)" } else { "" }),
        format!("{:?}", tier(spec)),
        format!("{}m", requests.millicores),
        limit(cpu_limit.map(|limit| format!("{limit}m")), cgroup.quota_micros.is_some()),
        memory(requests.bytes),
        limit(memory_limit.map(memory), cgroup.memory_bytes.is_some()),
        cgroup.shares.to_string(),
        cgroup::weight(cgroup.shares).to_string(),
        cgroup.quota_micros.map_or("-".into(), |quota| quota.to_string()),
        patience(workload).map_or("-".into(), duration::text),
    ]
}

fn json(workload: &Workload) -> Value {
    let spec = workload.spec();
    let (requests, [cpu_limit, memory_limit], cgroup) = (requests(spec), limits(spec), PodCgroup::of(spec));
    let overhead = |resource| amount(spec.overhead.as_ref(), resource).unwrap_or_default();
    json!({
        "kind": workload.kind,
        "namespace": workload.namespace,
        "name": workload.name,
        "replicas": workload.replicas,
        "asleep": workload.is_asleep,
        "qos": format!("{:?}", tier(spec)),
        "requests": {"cpuMillis": requests.millicores, "memoryBytes": requests.bytes},
        "limits": {"cpuMillis": cpu_limit, "memoryBytes": memory_limit},
        "overhead": {"cpuMillis": overhead("cpu").millis(), "memoryBytes": overhead("memory").units()},
        "cgroup": {
            "cpuShares": cgroup.shares,
            "cpuWeight": cgroup::weight(cgroup.shares),
            "cpuQuotaUs": cgroup.quota_micros,
            "cpuPeriodUs": cgroup.quota_micros.map(|_| PERIOD_MICROS),
            "memoryBytes": cgroup.memory_bytes,
        },
        "patienceSeconds": patience(workload).map(duration::seconds),
    })
}

fn burstable_millicores(residents: &[Resident]) -> u64 {
    let specs = residents.iter().filter_map(|resident| Some((resident.pod.spec.as_ref()?, resident.copies)));
    let burstable = specs.filter(|(spec, _)| tier(spec) == Tier::Burstable);
    burstable.map(|(spec, copies)| requests(spec).millicores.saturating_mul(copies.into())).fold(0, u64::saturating_add)
}

pub fn of(inventory: &Inventory) -> (String, Value) {
    let tiers = inventory.residents().into_iter().map(|(node, residents)| {
        let millicores = burstable_millicores(&residents);
        (node, millicores, cgroup::shares(millicores), cgroup::weight(cgroup::shares(millicores)))
    });
    let tiers: Vec<_> = tiers.collect();
    let tier_rows = tiers.iter().map(|&(node, millicores, shares, weight)| {
        [node.unwrap_or("(all on one node)").into(), format!("{millicores}m"), shares.to_string(), weight.to_string()]
    });
    let rows: Vec<_> = inventory.workloads.iter().map(row).collect();
    let mut text = table(&HEADER, rows.clone());
    text += "\n\nFigures are for one pod, overhead included. The quota is in microseconds of each 100 ms.";
    if rows.iter().any(|row| row[5].ends_with('*') || row[7].ends_with('*')) {
        text += "\n* Some container has no limit, so the pod's cgroup has none.";
    }
    text += &format!("\n\n{}", table(&["BURSTABLE TIER OF", "CPU", "SHARES", "WEIGHT"], tier_rows));

    let listed =
        |is_implied| inventory.workloads.iter().filter(|own| own.is_implied == is_implied).map(json).collect::<Value>();
    let tier = |&(node, millicores, shares, weight)| json!({"node": node, "cpuMillis": millicores, "cpuShares": shares, "cpuWeight": weight});
    let tiers: Value = tiers.iter().map(tier).collect();
    (text, json!({"workloads": listed(false), "impliedWorkloads": listed(true), "burstableTiers": tiers}))
}
