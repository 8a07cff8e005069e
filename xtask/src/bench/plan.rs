//! The released binary's time and memory for plans of growing size.

use std::process::{Command, Stdio};
use std::time::{Duration, Instant};
use std::{fs, thread};

use anyhow::{Result, ensure};
use rampmeter_e2e::{Dist, Fleet, Service};
use serde_json::{Value, json};

use crate::table::{mebibytes, peak_memory, table};

const PODS_A_NODE: u32 = 30;

fn fleet(pods: u32) -> Fleet {
    let replicas = (pods / 20).min(100);
    let service = |index: u32| {
        let [cpu, patience] =
            [[2, 5, 10, 20][index as usize % 4], [60, 90, 120][index as usize % 3]].map(Duration::from_secs);
        Service { cpu_request: "100m".into(), ..Service::new(&format!("svc-{index}"), replicas, cpu, patience) }
    };
    Fleet { services: (0..pods / replicas).map(service).collect() }
}

/// The wall time, and the peak of memory as last seen.
fn run(plan: &mut Command) -> Result<(Duration, u64)> {
    let (began, mut child, mut peak) = (Instant::now(), plan.stdout(Stdio::null()).stderr(Stdio::null()).spawn()?, 0);
    loop {
        if let Some(status) = child.try_wait()? {
            ensure!(status.success(), "{plan:?} failed");
            return Ok((began.elapsed(), peak));
        }
        peak = peak_memory(child.id()).unwrap_or(peak);
        thread::sleep(Duration::from_millis(2));
    }
}

pub fn measure() -> Result<Value> {
    let (mut rows, mut figures) = (table(&["Pods", "Nodes", "Strategy", "Time", "Memory"]), Vec::new());
    for pods in [100, 15_000, 150_000] {
        let (file, nodes) = (tempfile::NamedTempFile::new()?, u32::div_ceil(pods, PODS_A_NODE));
        fs::write(&file, fleet(pods).manifest().to_string())?;
        for strategy in ["unpaced", "long-probes", "rampmeter", "rampmeter --hide-costs"] {
            let mut plan = Command::new(Dist::build()?.binary);
            plan.args(["plan", "--nodes", &nodes.to_string(), "--strategy"])
                .args(strategy.split(' '))
                .arg("-f")
                .arg(file.path());
            let (time, bytes) = run(&mut plan)?;
            let (seconds, mib) = (time.as_millis() as f64 / 1000.0, mebibytes(bytes).round());
            rows.add_row([
                pods.to_string(),
                nodes.to_string(),
                strategy.into(),
                format!("{seconds:.2} s"),
                format!("{mib} MiB"),
            ]);
            figures
                .push(json!({"pods": pods, "nodes": nodes, "strategy": strategy, "seconds": seconds, "rss_mib": mib}));
        }
    }
    println!("\n{rows}");
    Ok(json!({"plans": figures}))
}
