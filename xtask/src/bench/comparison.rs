//! Repeated runs of a fleet's wakes, summed up as table cells and as JSON.

use std::time::Duration;

use rampmeter_e2e::{Estimates, Measurement};
use serde_json::{Value, json};

use crate::table::wake_cell;

pub struct Comparison {
    pub baseline: Option<Runs>,
    pub first: Option<Runs>,
    pub learned: Option<Runs>,
}

impl Comparison {
    pub fn cells(&self) -> [String; 3] {
        let cell = |runs: &Option<Runs>| runs.as_ref().map_or("-".into(), |runs| wake_cell(&runs.summary()));
        [&self.baseline, &self.first, &self.learned].map(cell)
    }

    /// For the first wake and the learned one, over all their runs.
    pub fn estimate_cells(&self) -> [String; 2] {
        [&self.first, &self.learned].map(|runs| {
            let sum =
                |of: fn(Estimates) -> usize| runs.iter().flat_map(|runs| &runs.0).map(|run| of(run.estimates)).sum();
            match [sum(|own| own.asked), sum(|own| own.given), sum(|own| own.good)] {
                [asked, given @ (1usize..), good] => {
                    format!("{}% good, given {}%", 100 * good / given, 100 * given / asked)
                }
                _ => "none given".into(),
            }
        })
    }

    pub fn json(&self, baseline_name: &str, is_paced_learned: bool) -> Value {
        let [mut baseline, first, learned] =
            [&self.baseline, &self.first, &self.learned].map(|runs| runs.as_ref().map(Runs::json));
        baseline.iter_mut().for_each(|baseline| baseline["name"] = baseline_name.into());
        let paced = if is_paced_learned { &learned } else { &first };
        json!({"baseline": baseline, "paced": paced, "first": first, "learned": learned})
    }
}

/// At least one run of the same thing.
pub struct Runs(Vec<Measurement>);

impl Runs {
    pub fn of(runs: Vec<Measurement>) -> Option<Self> {
        (!runs.is_empty()).then_some(Self(runs))
    }

    /// The median run, with the restarts of the worst. Of two in the middle, the slower counts.
    fn summary(&self) -> Measurement {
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
        "estimates": {"asked": run.estimates.asked, "given": run.estimates.given, "good": run.estimates.good},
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
            elapsed: all_ready.unwrap_or(Duration::from_secs(300)),
            floor: Duration::from_secs(60),
            estimates: Default::default(),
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
