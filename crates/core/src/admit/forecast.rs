//! The two questions asked of every release: when will the CPU have room for it, and does every start survive it?

use crate::cpu::Cpu;
use crate::estimate::cost::Job;

/// Margin: a slowdown by no more than this factor is ignored.
const UNFELT: f64 = 1.02;
/// Margin: a release needs at least this part of a core to be free, or this part of the cores that the start can use.
const WORTH_TAKING: f64 = 0.25;
/// Margin: jobs that end this close together are treated as ending at once, which saves the forecast a step.
const TOGETHER: f64 = 10.0;

/// When each job is Ready, as the kernel shares the CPU. `step` is told of each stretch of time and the cores in use.
pub(crate) fn play(cpu: &Cpu, jobs: &[Job], mut step: impl FnMut(f64, f64)) -> Vec<f64> {
    let mut open: Vec<_> = jobs.iter().map(|&job| (job, cpu.claim(job.share, job.cores))).enumerate().collect();
    let (mut ends, mut now) = (vec![f64::INFINITY; jobs.len()], 0.0);
    while !open.is_empty() {
        let begun = open.iter().map(|(_, own)| own).filter(|(job, _)| job.begins <= now);
        let division = cpu.divide(begun.clone().map(|&(_, claim)| claim));
        step(now, begun.map(|&(_, claim)| division.cores(claim)).sum());
        let changes = open.iter().map(|&(_, (job, claim))| match job.begins <= now {
            true => now + job.work / division.cores(claim),
            false => job.begins,
        });
        let next = changes.fold(f64::INFINITY, f64::min);
        open.retain_mut(|(index, (job, claim))| {
            job.work -= if job.begins <= now { division.cores(*claim) * (next - now) } else { 0.0 };
            if job.begins > now || job.work > division.cores(*claim) * TOGETHER {
                return true;
            }
            ends[*index] = ends[*index].min(next);
            job.work = std::mem::take(&mut job.tail);
            job.work > 0.0
        });
        now = next;
    }
    ends
}

/// Whether every start still ends in time if `new` joins `others`, even if each needs a little more than usual.
///
/// A start that will be too slow anyway blocks the new one only if that would slow it further.
pub(crate) fn is_safe(cpu: &Cpu, others: &[Job], new: Job) -> bool {
    let with_margin = |job: &Job| Job { work: job.work + job.margin, ..*job };
    let jobs: Vec<_> = others.iter().chain([&new]).map(with_margin).collect();
    if jobs.iter().map(|job| job.cores).sum::<f64>() + cpu.load() <= cpu.cores {
        return true;
    }
    let ends_among = |jobs: &[Job]| play(cpu, jobs, |_, _| {});
    let without_new = std::cell::LazyCell::new(|| ends_among(&jobs[..others.len()]));
    jobs.iter().zip(ends_among(&jobs)).enumerate().rev().all(|(index, (job, end))| {
        job.deadline.is_none_or(|time| end <= time)
            || end - job.begins <= (ends_among(&[*job])[0] - job.begins) * UNFELT
            || (index < others.len() && end <= without_new[index] + TOGETHER)
    })
}

/// The cores that are expected to be free from now on, as queued pods are given their places.
pub(crate) struct Timeline {
    /// Pairs of a time and the cores that are free from then until the next pair. The last pair lasts for ever.
    free: Vec<(f64, f64)>,
    before_last: Vec<(f64, f64)>,
}

impl Timeline {
    pub fn of(cpu: &Cpu, jobs: &[Job]) -> Self {
        let (unused, mut free) = (cpu.unused(), Vec::new());
        let ends = play(cpu, jobs, |from, used| free.push((from, unused - used)));
        free.push((ends.into_iter().fold(0.0, f64::max), unused));
        Self { free, before_last: Vec::new() }
    }

    /// Gives the job the first cores that are free once it can begin, and returns when that is.
    pub fn place(&mut self, job: &Job) -> f64 {
        self.before_last.clone_from(&self.free);
        let enough = job.cores.min(1.0).min(self.free[self.free.len() - 1].1) * WORTH_TAKING;
        let mut at = self.split(job.begins);
        at += self.free[at..].iter().take_while(|&&(_, free)| free < enough).count();
        let (begins, mut left) = (self.free[at].0, job.work);
        while left > TOGETHER {
            let (from, free) = self.free[at];
            let cores = job.cores.min(free.max(0.0));
            let until = self.free.get(at + 1).map_or(f64::INFINITY, |next| next.0).min(from + left / cores);
            self.split(until);
            self.free[at].1 -= cores;
            (left, at) = (left - cores * (until - from), at + 1);
        }
        self.free.dedup_by(|later, earlier| later.1 == earlier.1);
        begins
    }

    pub fn withdraw_last(&mut self) {
        std::mem::swap(&mut self.free, &mut self.before_last);
    }

    /// When all the jobs have ended.
    pub fn end(&self) -> f64 {
        self.free[self.free.len() - 1].0
    }

    /// Returns the index of the stretch that now begins at `time`.
    fn split(&mut self, time: f64) -> usize {
        let after = self.free.partition_point(|&(from, _)| from <= time);
        if self.free[after - 1].0 == time {
            return after - 1;
        }
        self.free.insert(after, (time, self.free[after - 1].1));
        after
    }
}
