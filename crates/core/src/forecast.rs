//! The two questions asked of every release: is the CPU fed without it, and does every start survive with it?
//!
//! Times here are milliseconds from now.

use crate::Share;
use crate::cost::Cost;
use crate::share::{Budget, Claim};

/// A delay this small is rounding, not competition.
const UNFELT: f64 = 20.0;
/// How much sooner than usual a released pod may begin.
const EARLY: f64 = 700.0;
const STARVING_RATIO: u64 = 3;
/// Ends this close are taken as one, which spares the forecast a step.
const TOGETHER: f64 = 10.0;

/// One start that is running or on its way.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Job {
    pub share: Share,
    pub begins: f64,
    /// What it has still to do.
    pub left: Cost,
    /// How long it may take from `begins`, if a probe would kill it.
    pub time_allowed: Option<f64>,
    /// It is not done even if the CPU is idle.
    pub may_be_waiting: bool,
}

impl Job {
    /// As if it were sure to take what it is expected to.
    pub fn at_best(self) -> Self {
        Self { left: Cost { cautious: self.left.expected, worst: self.left.expected, ..self.left }, ..self }
    }
}

struct Running {
    index: usize,
    claim: Claim,
    begins: f64,
    left: f64,
    cores: f64,
}

/// When each job ends, given when it begins and how much it has to do. It stops once `wanted` has ended.
fn ends(budget: Budget, jobs: &[Job], wanted: Option<usize>, work: impl Fn(usize, &Cost) -> f64) -> Vec<f64> {
    let mut ends: Vec<f64> = jobs.iter().enumerate().map(|(index, job)| work(index, &job.left)).collect();
    if jobs.iter().map(|job| job.share.most_cores()).sum::<f64>() <= budget.cores {
        ends.iter_mut().zip(jobs).for_each(|(work, job)| *work = job.begins + *work / job.share.most_cores());
        return ends;
    }
    let running = |(index, job): (usize, &Job)| Running {
        index,
        claim: Claim::of_start(job.share),
        begins: job.begins,
        left: ends[index],
        cores: 0.0,
    };
    let (mut open, mut now): (Vec<_>, _) = (jobs.iter().enumerate().map(running).collect(), 0.0);
    while open.iter().any(|job| wanted.is_none_or(|wanted| job.index == wanted)) {
        let division = budget.divide(open.iter().filter(|job| job.begins <= now).map(|job| job.claim));
        let mut next = f64::INFINITY;
        for job in &mut open {
            job.cores = if job.begins <= now { division.cores(job.claim) } else { 0.0 };
            ends[job.index] = if job.begins <= now { now + job.left / job.cores } else { job.begins };
            next = next.min(ends[job.index]);
        }
        open.retain_mut(|job| {
            job.left -= job.cores * (next - now);
            job.begins > now || ends[job.index] > next + TOGETHER
        });
        now = next;
    }
    ends
}

pub(crate) fn last_end(budget: Budget, jobs: &[Job]) -> f64 {
    ends(budget, jobs, None, |_, cost| cost.expected).into_iter().fold(0.0, f64::max)
}

/// From when these jobs are expected to leave part of the CPU unused for good.
pub(crate) fn fed_until(budget: Budget, jobs: &[Job]) -> f64 {
    if jobs.iter().map(|job| job.share.least_cores()).sum::<f64>() < budget.cores {
        return 0.0;
    }
    let mut by_end: Vec<_> = ends(budget, jobs, None, |_, cost| cost.expected).into_iter().zip(jobs).collect();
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
    let mut jobs = [others, &[new]].concat();
    // The kubelet starts containers in batches, so pods that were released apart may well begin together.
    let batch = jobs.iter().map(|job| job.begins).filter(|&begins| begins > 0.0).fold(f64::INFINITY, f64::min);
    jobs.iter_mut().for_each(|job| job.begins = job.begins.min((batch - EARLY).max(1.0)));

    // No start ends later than if it had the CPU only when all the others are done.
    let all_work = jobs.iter().map(|job| job.left.worst + job.left.tail).sum::<f64>() / budget.cores;
    let is_in_time = |job: &Job, time| all_work + job.left.worst / budget.alone(&job.share) <= time;
    let all_at_worst = std::cell::LazyCell::new(|| ends(budget, &jobs, None, |_, cost| cost.worst + cost.tail));
    // The new one is the likeliest to object.
    jobs.iter().enumerate().rev().all(|(tried, job)| {
        let is_at_risk = |&due: &f64| tried == others.len() || all_at_worst[tried] > due;
        let Some(due) =
            job.time_allowed.filter(|&time| !is_in_time(job, time)).map(|time| job.begins + time).filter(is_at_risk)
        else {
            return true;
        };
        // One that gets next to nothing beside a larger request suffers all of that one's excess.
        let starves_it = |other: &Job| {
            other.share.request_millicores > job.share.request_millicores.max(1).saturating_mul(STARVING_RATIO)
        };
        let end_among = |jobs: &[Job]| {
            ends(budget, jobs, Some(tried), |index, cost| {
                let is_replica = cost.guessed_for.is_some() && cost.guessed_for == job.left.guessed_for;
                let is_at_worst = index == tried || is_replica || starves_it(&jobs[index]);
                let work = if is_at_worst { cost.worst } else { cost.cautious };
                if index == tried { work } else { work + cost.tail }
            })
        };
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
            left: Cost { expected: cost, cautious: cost, worst: cost, known: true, ..Cost::default() },
            time_allowed: Some(time_allowed),
            may_be_waiting: false,
        }
    }

    #[test]
    fn starts_may_share_while_all_of_them_end_in_time() {
        let start = job(4000.0, 13_000.0, 10, None);
        assert!(is_safe(ONE_CORE, &[start; 2], start));
        assert!(!is_safe(ONE_CORE, &[start; 3], start));
    }

    #[test]
    fn a_start_must_also_outlast_what_others_burn_after_ready() {
        let (short, long) = (job(1000.0, 60_000.0, 10, None), job(8000.0, 13_000.0, 10, None));
        assert!(is_safe(ONE_CORE, &[short], long));
        assert!(!is_safe(ONE_CORE, &[Job { left: Cost { tail: 20_000.0, ..short.left }, ..short }], long));
    }

    #[test]
    fn replicas_whose_cost_is_a_guess_are_all_tried_at_its_worst() {
        let guess = |workload| {
            let usual = job(3000.0, 11_000.0, 10, None);
            Job { left: Cost { worst: 6000.0, known: false, guessed_for: Some(workload), ..usual.left }, ..usual }
        };
        assert!(is_safe(ONE_CORE, &[guess(1)], guess(2)));
        assert!(!is_safe(ONE_CORE, &[guess(1)], guess(1)));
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
