//! One node's CPU, shared by weight and quota among the pods that want it.

use std::collections::VecDeque;

use rampmeter_core::{Budget, Claim, Millis, Share, Tier};

use super::agenda::rounded;

/// More changes of load than a waiter looks back over.
const HISTORY: usize = 16;

struct Task {
    pod: usize,
    claim: Claim,
    left: f64,
    cores: f64,
}

pub(super) struct Processor {
    budget: Budget,
    tasks: Vec<Task>,
    served_until: Millis,
    /// When the agenda next has it looked at.
    due: Option<Millis>,
    /// Since when how many cores have been busy, newest first.
    history: VecDeque<(Millis, f64)>,
}

impl Processor {
    pub fn new(millicores: u64) -> Self {
        let budget = Budget { cores: millicores as f64 / 1000.0, burstable_millicores: 0 };
        Self { budget, tasks: Vec::new(), served_until: 0, due: None, history: VecDeque::new() }
    }

    pub fn cores(&self) -> f64 {
        self.budget.cores
    }

    pub fn reserve(&mut self, share: Share) {
        self.budget.burstable_millicores += if share.tier == Tier::Burstable { share.request_millicores } else { 0 };
    }

    pub fn busy_at(&self, time: Millis) -> f64 {
        self.history.iter().find(|&&(since, _)| since <= time).map_or(0.0, |&(_, cores)| cores)
    }

    fn serve(&mut self, now: Millis) {
        let elapsed = (now - std::mem::replace(&mut self.served_until, now)) as f64;
        if elapsed > 0.0 {
            self.tasks.iter_mut().for_each(|task| task.left -= task.cores * elapsed);
        }
    }

    pub fn add(&mut self, now: Millis, pod: usize, claim: Claim, work: Millis) {
        self.serve(now);
        self.tasks.push(Task { pod, claim, left: work as f64, cores: 0.0 });
    }

    pub fn remove(&mut self, now: Millis, pod: usize) {
        self.serve(now);
        self.tasks.retain(|task| task.pod != pod);
    }

    /// The pods whose work is done, or `None` if it was not due to be looked at.
    pub fn take_finished(&mut self, now: Millis) -> Option<Vec<usize>> {
        self.due.take_if(|due| *due <= now)?;
        self.serve(now);
        Some(self.tasks.extract_if(.., |task| task.left < 1.0).map(|task| task.pod).collect())
    }

    /// Returns when to look at it, if that is sooner than the agenda has it.
    pub fn divide(&mut self, now: Millis) -> Option<Millis> {
        let division = self.budget.divide(self.tasks.iter().map(|task| task.claim));
        self.tasks.iter_mut().for_each(|task| task.cores = division.cores(task.claim));
        self.history.truncate(HISTORY);
        self.history.push_front((now, self.tasks.iter().map(|task| task.cores).sum()));
        let soonest = self.tasks.iter().map(|task| task.left / task.cores).reduce(f64::min)?;
        let due = rounded(now.saturating_add((soonest as Millis).max(1)));
        self.due.is_none_or(|old| due < old).then(|| *self.due.insert(due))
    }
}
