//! Two equal services under the real HPA controller and real load: one on plain CPU, and one on the warm metric.

use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use rampmeter_e2e::{Cluster, Fleet, Service, wait_for_value};
use serde_json::{Value, json};

use super::load::Load;
use crate::table::table;

const NAMESPACES: [&str; 2] = ["stock", "warm"];
const REQUEST_MILLICORES: u32 = 30;
const TARGET_PERCENT: u32 = 50;
const WORK_PATH: &str = "/work/4";
const WORK_MILLISECONDS: u32 = 4;
const REQUESTS_A_SECOND: u32 = 9;
/// At its limit, of twice its request.
const WARMUP: Duration = Duration::from_secs(60);
const MOST_REPLICAS: u32 = 12;
/// Long enough for the added pods to be warm and counted.
const WATCHED: Duration = Duration::from_secs(180);
/// Until readings show only the present load.
const FRESH_READINGS: Duration = Duration::from_secs(40);

fn needed(times: u32) -> u32 {
    (times * REQUESTS_A_SECOND * WORK_MILLISECONDS * 100).div_ceil(REQUEST_MILLICORES * TARGET_PERCENT)
}

fn add_autoscalers(cluster: &Cluster, least: u32) -> Result<()> {
    let [plain, warm] = [
        json!({"type": "Utilization", "averageUtilization": TARGET_PERCENT}),
        json!({"type": "AverageValue", "averageValue": TARGET_PERCENT}),
    ];
    let metrics = [
        json!({"type": "Resource", "resource": {"name": "cpu", "target": plain}}),
        json!({"type": "Pods", "pods": {"metric": {"name": "warm_cpu_utilization"}, "target": warm}}),
    ];
    NAMESPACES.into_iter().zip(metrics).try_for_each(|(namespace, metric)| {
        let target = json!({"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"});
        let spec = json!({"scaleTargetRef": target, "minReplicas": least, "maxReplicas": MOST_REPLICAS, "metrics": [metric]});
        let metadata = json!({"namespace": namespace, "name": "web"});
        cluster.apply(&json!({"apiVersion": "autoscaling/v2", "kind": "HorizontalPodAutoscaler", "metadata": metadata, "spec": spec})).map(drop)
    })
}

#[derive(Clone, Copy, Default)]
struct Seen {
    peak: usize,
    /// Until it had enough Ready pods.
    seconds: Option<u64>,
}

/// Keeps each load on its service's Ready pods meanwhile.
fn watch(cluster: &Cluster, loads: &[Load], time: Duration, enough: u32) -> Result<[Seen; 2]> {
    let (began, mut seen) = (Instant::now(), [Seen::default(); 2]);
    while began.elapsed() < time {
        for ((namespace, load), seen) in NAMESPACES.iter().zip(loads).zip(&mut seen) {
            let (ready, pods) = (cluster.ready_addresses(namespace)?, cluster.pods(namespace)?.len());
            if pods > seen.peak {
                eprintln!("{:3} s  {namespace}: {pods} replicas", began.elapsed().as_secs());
            }
            seen.peak = seen.peak.max(pods);
            seen.seconds = seen.seconds.or((ready.len() >= enough as usize).then(|| began.elapsed().as_secs()));
            load.aim_at(ready);
        }
        thread::sleep(Duration::from_secs(1));
    }
    Ok(seen)
}

fn run(cluster: &Cluster) -> Result<Value> {
    let _metrics = cluster.serve_metrics_api()?;
    cluster.install_chart(&["autoscaling.enabled=true"])?;
    let web = Service {
        tail_cpu: WARMUP * 2 * REQUEST_MILLICORES / 1000,
        cpu_request: format!("{REQUEST_MILLICORES}m"),
        cpu_limit: Some(format!("{}m", 2 * REQUEST_MILLICORES)),
        ..Service::new("web", needed(1) - 1, Duration::ZERO, Duration::from_secs(60))
    };
    let fleets = NAMESPACES.map(|namespace| Fleet { services: vec![web.clone()] }.deploy(cluster, namespace));
    cluster.kubectl(&["label", "namespace", NAMESPACES[0], "rampmeter.dev/pacing-"])?;
    fleets.into_iter().try_for_each(|fleet| fleet?.wake_in_turn())?;
    eprintln!("The first pods warm up, and rampmeter learns for how long.");
    let learned = wait_for_value("the tail to be learned", 4 * WARMUP, || {
        Ok(cluster.get(&["-n", NAMESPACES[1], "startprofile/deployment-web"])?["spec"]["tails"][0]["lastsMs"].as_u64())
    })?;

    let loads = |times| {
        NAMESPACES
            .map(|_| Load::begin(cluster, WORK_PATH, times * REQUESTS_A_SECOND))
            .into_iter()
            .collect::<Result<Vec<_>>>()
    };
    let mut load = loads(1)?;
    eprintln!("A steady load that needs {} replicas.", needed(1));
    add_autoscalers(cluster, web.replicas)?;
    let steady = watch(cluster, &load, WATCHED, needed(1))?;

    for namespace in NAMESPACES {
        cluster.kubectl(&["delete", "hpa", "web", "-n", namespace])?;
        cluster.kubectl(&["scale", "deployment", "web", "-n", namespace, &format!("--replicas={}", needed(1))])?;
    }
    watch(cluster, &load, FRESH_READINGS, 0)?;
    add_autoscalers(cluster, needed(1))?;
    eprintln!("The load doubles, and needs {}.", needed(2));
    load = loads(2)?;
    let doubled = watch(cluster, &load, WATCHED, needed(2))?;

    let mut rows = table(&["Metric", "Needed", "Peak", "Needed when doubled", "Reached after", "Peak"]);
    for ((name, steady), doubled) in ["cpu", "warm_cpu_utilization"].into_iter().zip(steady).zip(doubled) {
        let reached = doubled.seconds.map_or("never".into(), |seconds| format!("{seconds} s"));
        let [peak, later_peak] = [steady.peak, doubled.peak].map(|peak| peak.to_string());
        rows.add_row([name.into(), needed(1).to_string(), peak, needed(2).to_string(), reached, later_peak]);
    }
    println!("\n{rows}");
    steady[1].seconds.context("the autoscaler on the warm metric never added its replica")?;
    Ok(json!({
        "needed": needed(1),
        "peak_stock": steady[0].peak,
        "peak_rampmeter": steady[1].peak,
        "warmup_s": WARMUP.as_secs(),
        "learned_warmup_s": learned / 1000,
        "needed_doubled": needed(2),
        "doubled_s_stock": doubled[0].seconds,
        "doubled_s_rampmeter": doubled[1].seconds,
        "doubled_peak_stock": doubled[0].peak,
        "doubled_peak_rampmeter": doubled[1].peak,
    }))
}

pub fn measure() -> Result<Value> {
    Cluster::start()?.diagnosed(run)
}
