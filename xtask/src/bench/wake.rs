//! A fleet's wake, paced and not. Every run has a cluster of its own, so none remembers or disturbs another.

use std::time::Duration;

use anyhow::Result;
use rampmeter_e2e::{Cluster, Fleet, Measurement};
use serde_json::{Value, json};

use crate::{Baseline, progress};

/// About twice the floors. An unpaced fleet may take many minutes more.
const BASELINE_LIMIT: Duration = Duration::from_secs(120);
const PACED_LIMIT: Duration = Duration::from_secs(300);
pub const LONG_PATIENCE: Duration = Duration::from_secs(600);

pub enum Trigger {
    ScaleUp,
    /// After a wake and a sleep.
    SecondScaleUp,
    Reboot,
}

pub struct Scenario<'a> {
    pub name: &'a str,
    pub fleet: Fleet,
    pub trigger: Trigger,
    /// The spec of a StartPolicy.
    pub policy: Option<Value>,
}

impl Scenario<'_> {
    pub fn compare(&self, baseline: Baseline, runs: u32) -> Result<Comparison> {
        let mut baselines: Vec<Measurement> = Vec::new();
        let mut paced = Vec::new();
        for run in 1..=runs {
            if baselines.iter().all(|earlier| earlier.all_ready.is_some()) {
                baselines.push(self.measure(Some(baseline), &format!("{} baseline {run}/{runs}", self.name))?);
            }
            paced.push(self.measure(None, &format!("{} paced {run}/{runs}", self.name))?);
        }
        Ok(Comparison { baseline: Runs(baselines), paced: Runs(paced) })
    }

    /// One run, which is paced unless it is a `baseline`.
    fn measure(&self, baseline: Option<Baseline>, label: &str) -> Result<Measurement> {
        eprintln!("{label}: starting a cluster");
        let (fleet, limit) = match baseline {
            None => (self.fleet.clone(), PACED_LIMIT),
            Some(Baseline::Unpaced) => (self.fleet.clone(), BASELINE_LIMIT),
            Some(Baseline::LongProbes) => (self.fleet.clone().with_patience(LONG_PATIENCE), BASELINE_LIMIT),
        };
        Cluster::start()?.diagnosed(|cluster| {
            if baseline.is_none() {
                cluster.install_chart(&[])?;
                self.policy.iter().try_for_each(|spec| cluster.put_in_force("bench", spec.clone()))?;
            }
            let fleet = fleet.deploy(cluster, "bench")?;
            match self.trigger {
                Trigger::SecondScaleUp if baseline.is_none() => {
                    fleet.wake(limit, progress::display(&format!("{label}, learning")))?;
                    fleet.until_learned()?;
                    fleet.sleep()?;
                    fleet.wake(limit, progress::display(label))
                }
                Trigger::ScaleUp | Trigger::SecondScaleUp => fleet.wake(limit, progress::display(label)),
                Trigger::Reboot => {
                    eprintln!("{label}: bringing the fleet up, to cut the power under it");
                    fleet.wake_in_turn()?;
                    fleet.reboot(limit, progress::display(label))
                }
            }
        })
    }
}

pub struct Comparison {
    pub baseline: Runs,
    pub paced: Runs,
}

impl Comparison {
    pub fn json(&self, baseline_name: &str) -> Value {
        let mut baseline = self.baseline.json();
        baseline["name"] = baseline_name.into();
        json!({"baseline": baseline, "paced": self.paced.json()})
    }
}

/// At least one run of the same thing.
pub struct Runs(Vec<Measurement>);

impl Runs {
    /// The median run, with the restarts of the worst. Of two in the middle, the slower counts.
    pub fn summary(&self) -> Measurement {
        let mut runs = self.0.clone();
        runs.sort_by_key(|run| (run.pods.saturating_sub(run.ready), run.elapsed));
        let mut means: Vec<_> = runs.iter().map(|run| run.mean_ready).collect();
        means.sort_by_key(|mean| mean.unwrap_or(Duration::MAX));
        let restarts = runs.iter().map(|run| run.restarts).max().unwrap_or(0);
        let middle = runs.len() / 2;
        Measurement { restarts, mean_ready: means[middle], ..runs[middle] }
    }

    fn json(&self) -> Value {
        let mut summary = figures(&self.summary());
        summary["runs"] = self.0.iter().map(figures).collect();
        summary
    }
}

pub fn figures(run: &Measurement) -> Value {
    let rounded = |figure: f64| (figure * 100.0).round() / 100.0;
    let seconds = |time: Duration| rounded(time.as_secs_f64());
    json!({
        "pods": run.pods,
        "ready": run.ready,
        "restarts": run.restarts,
        "all_ready_s": run.all_ready.map(seconds),
        "mean_ready_s": run.mean_ready.map(seconds),
        "elapsed_s": seconds(run.elapsed),
        "floor_s": seconds(run.floor),
        "over_floor": run.over_floor().map(rounded),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn run(all_ready_s: Option<u64>, restarts: u64) -> Measurement {
        let all_ready = all_ready_s.map(Duration::from_secs);
        Measurement {
            pods: 2,
            ready: 1 + usize::from(all_ready.is_some()),
            restarts,
            all_ready,
            mean_ready: all_ready,
            elapsed: all_ready.unwrap_or(PACED_LIMIT),
            floor: Duration::from_secs(60),
        }
    }

    #[test]
    fn a_run_that_timed_out_counts_as_the_slowest() {
        let summary = Runs(vec![run(None, 0), run(Some(80), 0), run(Some(70), 0)]).summary();
        assert_eq!([summary.all_ready, summary.mean_ready], [Some(Duration::from_secs(80)); 2]);
    }

    #[test]
    fn the_median_hides_no_restart() {
        assert_eq!(Runs(vec![run(Some(70), 2), run(Some(80), 0), run(Some(90), 0)]).summary().restarts, 2);
    }
}
