//! The pacing decision. Given a picture of one node, it says which queued pods go and why the others wait.
//!
//! The queue comes in [`order`]. A pod goes when the CPU would otherwise run short of work, if every start still ends
//! inside its patience. The first pod that waits gets an idle ticket, which lets it go once its waiter sees a free
//! core. Its report then corrects the forecast.

pub mod forecast;
pub mod order;

use crate::cpu::Cpu;
use crate::estimate::cost::Job;
use crate::protocol::ticket::IDLE_MILLICORES;
use crate::{Millis, Reason};
use forecast::{Timeline, is_safe};
use order::until_critical;

/// Measured: the time from a release until the app runs varies by this much. Pods are released this much early, so that
/// the CPU does not run out of work.
const RESERVE: f64 = 1500.0;
/// Measured: the end of a start of unknown cost can't be foreseen, and its successor runs only seconds later. So this
/// many more of them are let in than the cores can take.
const OVERLAP: f64 = 2.0;
/// Margin: a round stops trying pods once it has refused this many, which bounds its work.
const MOST_REFUSED: usize = 8;
/// Margin: a start with this many times more work left than a new one is hardly slowed by it.
const FAR_LONGER: f64 = 10.0;
/// Margin: a start is let in early only if it would otherwise outlast all others by more than this part of its own
/// time.
const STRAGGLING: f64 = 0.15;

#[derive(Clone, Debug)]
pub(crate) struct Picture {
    pub cpu: Cpu,
    /// The CPU if the pods whose load has yet to be seen use what they request. Every start must survive that too.
    pub wary_cpu: Cpu,
    /// The starts that are running or released, and the tails of those that are Ready.
    pub jobs: Vec<Job>,
    /// The queued pods, in order. Those that wait for a policy or an image are left out.
    pub queue: Vec<Candidate>,
    /// The CPU time that all queued pods need, those left out too. It is infinite while more may still arrive.
    pub backlog: f64,
    /// How much later than usual a released pod may begin, since the kubelet is setting up others.
    pub congestion: f64,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Candidate {
    /// Its start, if it were released now.
    pub job: Job,
    pub priority: i32,
    /// It sleeps before it computes, and cores that are free now may not be free by then.
    pub sleeps_first: bool,
    /// Its waiter may have left on it without our knowing yet.
    pub has_idle_ticket: bool,
    /// It has waited long enough, and goes for this reason as soon as that is safe.
    pub overdue: Option<Reason>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Verdict {
    Go(Reason),
    /// With `unless_free`, the pod may go all the same once its waiter sees so many free millicores.
    Wait {
        reason: Reason,
        expected: Millis,
        /// When it would go ahead of its turn, so as not to outlast all others.
        at_latest: Millis,
        unless_free: Option<u64>,
    },
}

/// One verdict for each pod of the queue.
pub(crate) fn admit(Picture { cpu, wary_cpu, jobs, queue, backlog, congestion }: &Picture) -> Vec<Verdict> {
    let (mut jobs, mut refused) = (jobs.clone(), Vec::new());
    let lead = RESERVE + congestion;
    let mut timeline = timeline(cpu, &jobs, lead);
    let first_work = jobs.iter().chain(queue.iter().map(|pod| &pod.job)).map(|job| job.begins).reduce(f64::min);
    let span = first_work.unwrap_or(0.0) + (backlog + jobs.iter().map(|job| job.work).sum::<f64>()) / cpu.unused();
    let (mut waiting_priority, mut may_give_ticket) = (None, queue.iter().all(|pod| !pod.has_idle_ticket));
    let judge = |pod: &Candidate| {
        let job = pod.job;
        let turn = timeline.place(&occupying(cpu, job, lead)) - job.begins - lead;
        let may_pass = Some(pod.priority) >= waiting_priority;
        let at_latest = until_it_straggles(cpu, job, turn, span);
        let is_early = may_pass && (is_quick_beside(cpu, &jobs, job) || at_latest <= 0.0);
        let goes = (turn <= 0.0 || is_early).then_some(Reason::Room).or(pod.overdue);
        let may_try = refused.len() < MOST_REFUSED && !refused.contains(&job);
        if let Some(reason) = goes.filter(|_| may_try && is_safe(wary_cpu, &jobs, job)) {
            jobs.push(job);
            return Verdict::Go(reason);
        }
        let is_next = may_give_ticket && may_try && !pod.sleeps_first;
        let is_worth_a_ticket = pod.has_idle_ticket || (is_next && (goes.is_some() || turn > 2.0 * RESERVE));
        let wanted = is_worth_a_ticket.then(|| free_millicores(cpu, &jobs, job)).flatten();
        let unless_free = wanted.filter(|_| pod.has_idle_ticket || is_safe(cpu, &if_cores_are_free(&jobs), job));
        if pod.has_idle_ticket || unless_free.is_some() {
            jobs.push(job);
        }
        // Another pod may fit where this one does not.
        if !pod.has_idle_ticket && unless_free.is_none() && (goes.is_some() || wanted.is_some() || !may_try) {
            timeline.withdraw_last();
            refused.extend(may_try.then_some(job));
        } else {
            may_give_ticket &= pod.sleeps_first;
        }
        waiting_priority = waiting_priority.max(Some(pod.priority));
        let reason = if goes.is_some() { Reason::Patience } else { Reason::Busy };
        Verdict::Wait {
            reason,
            expected: if may_try { turn as Millis } else { 0 },
            at_latest: at_latest as Millis,
            unless_free,
        }
    };
    queue.iter().map(judge).collect()
}

/// When cores will be free. A start that has stalled keeps none, and neither does a tail, which nobody waits for.
pub(crate) fn timeline(cpu: &Cpu, jobs: &[Job], lead: f64) -> Timeline {
    let jobs = jobs.iter().filter(|job| !job.is_stalled && job.work > job.unseen);
    Timeline::of(cpu, &jobs.map(|&job| occupying(cpu, job, lead)).collect::<Vec<_>>())
}

/// The job as it takes cores from those behind it. They are released a `lead` before a start ends, but not before a
/// guessed end: such starts overlap instead.
fn occupying(cpu: &Cpu, job: Job, lead: f64) -> Job {
    let cores = job.cores.min(cpu.unused());
    let (part, more) =
        if job.is_guess { (cpu.unused() / (cpu.unused() + OVERLAP * cores), lead * cores) } else { (1.0, 0.0) };
    Job { cores: cores * part, work: (job.work - job.unseen + more) * part, tail: 0.0, ..job }
}

/// Whether most of the CPU is used by starts that are known to be far longer than the new one, which would hardly slow them.
fn is_quick_beside(cpu: &Cpu, jobs: &[Job], new: Job) -> bool {
    let quick = jobs.iter().filter(|job| job.is_guess || job.work <= new.work * FAR_LONGER);
    !new.is_guess && quick.map(|job| job.cores).sum::<f64>() < cpu.unused() / 2.0
}

/// How long the start can be left, if at its `turn` it would still be running beside idle cores after all others have
/// ended. `span` is the time that the node needs for all its work when every core is busy.
fn until_it_straggles(cpu: &Cpu, new: Job, turn: f64, span: f64) -> f64 {
    let (alone, left) = (new.work / new.cores, span - new.begins);
    if turn + alone - left > STRAGGLING * alone {
        until_critical(alone, new.work / cpu.unused(), left)
    } else {
        f64::INFINITY
    }
}

/// The jobs as they would stand if a waiter saw a free core: those that seem to be computing may have been sleeping.
fn if_cores_are_free(jobs: &[Job]) -> Vec<Job> {
    jobs.iter().map(|&job| if job.is_computing() && job.age > 0 { job.stalled_for(job.age) } else { job }).collect()
}

/// What a waiter must see free: a core for itself, and those of the starts that are about to begin. `None` if the node
/// is too small ever to show that.
fn free_millicores(cpu: &Cpu, jobs: &[Job], new: Job) -> Option<u64> {
    let coming = jobs
        .iter()
        .filter(|job| !job.is_stalled && (job.begins > 0.0 || job.age == 0) && job.begins <= new.begins + RESERVE);
    let millicores = (coming.map(|job| job.cores).sum::<f64>() * 1000.0) as u64 + IDLE_MILLICORES;
    (millicores == IDLE_MILLICORES || millicores as f64 <= cpu.cores * 1000.0).then_some(millicores)
}
