//! A wake that begins with no controller, so that every waiter comes from the admission policy.

use std::thread;
use std::time::Duration;

use anyhow::Result;
use rampmeter_e2e::{Cluster, Fleet, Options, Service, wait_for};
use serde_json::{Value, json};

use super::comparison::figures;
use super::wake::LONG_PATIENCE;
use crate::{Baseline, WakeOptions};

const NAMESPACE: &str = "fleet";
const BACK_AFTER: Duration = Duration::from_secs(20);
const LIMIT: Duration = Duration::from_secs(400);

/// Nothing is learned of the fleet: the namespace has only had one other pod paced.
fn wake(cluster: &Cluster, comes_back: bool, options: &WakeOptions) -> Result<Value> {
    cluster.install_chart(&options.chart_values())?;
    let fleet = Fleet::morning().deploy(cluster, NAMESPACE)?;
    let pod = Service::new("daytime", 1, Duration::ZERO, LIMIT).pod(NAMESPACE);
    cluster.apply(&pod)?;
    wait_for("the permit", LIMIT, || cluster.get(&["injectionpermit", "rampmeter"]).map(|_| true))?;
    cluster.kubectl(&["delete", "pod", "daytime", "--namespace", NAMESPACE])?;
    cluster.cut_off_replicas()?;
    wait_for("the API server to find the new policy", LIMIT, || {
        Ok(cluster.dry_run(&pod)?["spec"]["initContainers"].is_array())
    })?;

    let began = fleet.scale_up()?;
    let measurement = thread::scope(|scope| {
        let returning = scope.spawn(|| {
            thread::sleep(BACK_AFTER.saturating_sub(began.elapsed()));
            cluster.scale_replicas(if comes_back { 2 } else { 0 })
        });
        let measurement = fleet.watch(began, LIMIT, |_| {});
        returning.join().expect("scaling does not panic").and(measurement)
    })?;
    let figures = figures(&measurement);
    eprintln!("the controller comes back: {comes_back}; {figures}");
    Ok(figures)
}

/// Longer probes need no controller, so a night makes no difference to them.
fn with_long_probes(cluster: &Cluster) -> Result<Value> {
    let fleet = Fleet::morning().with_patience(LONG_PATIENCE).deploy(cluster, NAMESPACE)?;
    Ok(figures(&fleet.wake(LIMIT, |_| {})?))
}

pub fn measure(options: &WakeOptions) -> Result<Value> {
    let runs = options.runs;
    let all_runs = |comes_back| {
        let run =
            |_| Cluster::start_with(Options::with_mutating_policies())?.diagnosed(|own| wake(own, comes_back, options));
        (0..runs).map(run).collect::<Result<Value>>()
    };
    let rival_runs = if matches!(options.baseline, Baseline::None) { 0 } else { runs };
    let rival = (0..rival_runs).map(|_| Cluster::start()?.diagnosed(with_long_probes)).collect::<Result<Value>>()?;
    Ok(json!({"long_probes": rival, "back_after_20s": all_runs(true)?, "never_back": all_runs(false)?}))
}
