//! The two questions asked of every release: is the CPU fed without it, and does every start survive with it?
//!
//! Times here are milliseconds from now.

use crate::Share;
use crate::cost::Cost;
use crate::share::Budget;

/// A delay this small is rounding, not competition.
const UNFELT: f64 = 20.0;
/// How much sooner than usual a released pod may begin.
const EARLY: f64 = 700.0;

/// One start that is running or on its way.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Job {
    pub share: Share,
    pub begins: f64,
    /// What it has still to do.
    pub left: Cost,
    /// How long it may take from `begins`, if a probe would kill it.
    pub time_allowed: Option<f64>,
}

/// When each job ends, given when it begins and how much it has to do.
fn ends(budget: Budget, jobs: &[Job], work: impl Fn(usize, &Cost) -> f64) -> Vec<f64> {
    let mut left: Vec<f64> = jobs.iter().enumerate().map(|(index, job)| work(index, &job.left)).collect();
    let mut ends: Vec<Option<f64>> = vec![None; jobs.len()];
    let mut now = 0.0;
    loop {
        let (running, later): (Vec<_>, Vec<_>) =
            (0..jobs.len()).filter(|&index| ends[index].is_none()).partition(|&index| jobs[index].begins <= now);
        let cores = budget.divide(&running.iter().map(|&index| jobs[index].share).collect::<Vec<_>>());
        let due: Vec<_> = running.iter().zip(&cores).map(|(&index, cores)| now + left[index] / cores).collect();
        let Some(next) = due.iter().copied().chain(later.iter().map(|&index| jobs[index].begins)).reduce(f64::min)
        else {
            return ends.into_iter().flatten().collect();
        };
        for ((&index, cores), due) in running.iter().zip(cores).zip(due) {
            left[index] -= cores * (next - now);
            if due <= next + 1.0 {
                ends[index] = Some(due);
            }
        }
        now = next;
    }
}

pub(crate) fn last_end(budget: Budget, jobs: &[Job]) -> f64 {
    ends(budget, jobs, |_, cost| cost.expected).into_iter().fold(0.0, f64::max)
}

/// From when these jobs are expected to leave part of the CPU unused for good.
pub(crate) fn fed_until(budget: Budget, jobs: &[Job]) -> f64 {
    let mut by_end: Vec<_> = ends(budget, jobs, |_, cost| cost.expected).into_iter().zip(jobs).collect();
    by_end.sort_by(|(a, _), (b, _)| b.total_cmp(a));
    let mut cores = 0.0;
    let last_full = by_end.iter().find(|(_, job)| {
        cores += job.share.least_cores();
        cores >= budget.cores
    });
    last_full.map_or(0.0, |&(end, _)| end)
}

/// Whether `new` can join `others` with every start ending in its time.
///
/// Each start is tried at its worst cost beside the others at their cautious ones. A start that is too slow anyway
/// objects only if `new` would slow it further.
pub(crate) fn is_safe(budget: Budget, others: &[Job], new: Job) -> bool {
    let mut jobs = others.to_vec();
    jobs.push(new);
    // The kubelet starts containers in batches, so pods that were released apart may well begin together.
    let batch = jobs.iter().map(|job| job.begins).filter(|&begins| begins > 0.0).fold(f64::INFINITY, f64::min);
    jobs.iter_mut().for_each(|job| job.begins = job.begins.min((batch - EARLY).max(1.0)));

    let all_at_worst = ends(budget, &jobs, |_, cost| cost.worst);
    jobs.iter().enumerate().all(|(tried, job)| {
        let Some(due) = job.time_allowed.map(|time| job.begins + time).filter(|&due| all_at_worst[tried] > due) else {
            return true;
        };
        let end_among =
            |jobs| ends(budget, jobs, |index, cost| if index == tried { cost.worst } else { cost.cautious });
        let end = end_among(&jobs)[tried];
        let end_regardless = || {
            if tried == others.len() {
                job.begins + job.left.worst / budget.alone(&job.share)
            } else {
                end_among(&jobs[..others.len()])[tried]
            }
        };
        end <= due || end <= end_regardless() + UNFELT
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Tier;

    const ONE_CORE: Budget = Budget { cores: 1.0, burstable_millicores: 1000 };

    fn job(cost: f64, time_allowed: f64, request_millicores: u64, limit_millicores: Option<u64>) -> Job {
        Job {
            share: Share { tier: Tier::Burstable, request_millicores, limit_millicores },
            begins: 0.0,
            left: Cost { expected: cost, cautious: cost, worst: cost, known: true },
            time_allowed: Some(time_allowed),
        }
    }

    #[test]
    fn starts_may_share_while_all_of_them_end_in_time() {
        let start = job(4000.0, 13_000.0, 10, None);
        assert!(is_safe(ONE_CORE, &[start; 2], start));
        assert!(!is_safe(ONE_CORE, &[start; 3], start));
    }

    #[test]
    fn a_large_request_may_not_starve_a_small_start() {
        let small = job(2000.0, 6000.0, 10, None);
        assert!(is_safe(ONE_CORE, &[small], job(8000.0, 60_000.0, 10, None)));
        assert!(!is_safe(ONE_CORE, &[small], job(8000.0, 60_000.0, 900, None)));
    }

    #[test]
    fn a_start_that_is_too_slow_even_alone_goes_alone() {
        let (hopeless, other) = (job(9000.0, 5000.0, 10, None), job(1000.0, 60_000.0, 10, None));
        assert!(is_safe(ONE_CORE, &[], hopeless));
        assert!(!is_safe(ONE_CORE, &[hopeless], other));
        assert!(!is_safe(ONE_CORE, &[other], hopeless));
        assert!(is_safe(Budget { cores: 8.0, ..ONE_CORE }, &[hopeless], other));
    }

    #[test]
    fn limited_starts_feed_the_cpu_only_together() {
        let limited = job(1000.0, 60_000.0, 10, Some(250));
        assert_eq!(fed_until(ONE_CORE, &[limited; 3]), 0.0);
        assert_eq!(fed_until(ONE_CORE, &[limited; 4]), 4000.0);
    }
}
