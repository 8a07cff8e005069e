//! The CPU time that each start has had, worked out from who else was starting.

use super::entry::{Entry, Phase};
use super::steps::end_start;
use super::{Node, TICK};
use crate::profiles::Profiles;
use crate::start::{Activity, Start};
use crate::{Claim, Millis, Share};

impl Node {
    /// Hands out the CPU time that has passed, and drops what has stopped counting.
    pub(super) fn advance(&mut self, now: Millis, profiles: &mut Profiles) {
        while self.served_until < now {
            let is_counting = self.entries.iter().any(|entry| entry.start().is_some());
            let first_expiry = self.entries.iter().filter_map(Entry::expires).min().unwrap_or(now);
            if is_counting {
                self.serve(now.min(first_expiry.max(self.served_until + 1)));
            } else {
                self.served_until = now;
            }
            let until = self.served_until;
            for entry in self.entries.iter_mut().filter(|entry| entry.expires().is_some_and(|at| at <= until)) {
                end_start(entry, until, profiles);
            }
        }
    }

    /// We hear of a start a second or more late, and the others were credited meanwhile as if it were not there. A
    /// stream of short starts would otherwise take seconds from a long one unnoticed.
    pub(super) fn serve_newcomer(&mut self, now: Millis, newcomer: usize) {
        self.serve(now);
        let (budget, entry) = (self.budget(), &self.entries[newcomer]);
        let (had, cores) = (entry.start().map_or(0.0, Start::served), entry.pod.share.least_cores());
        let others = self.entries.iter_mut().enumerate().filter_map(|(index, entry)| match &mut entry.phase {
            Phase::Starting(start) if index != newcomer && start.activity(now) >= Activity::Possible => {
                Some((Claim::new(entry.pod.share, entry.pod.share.least_cores()), start))
            }
            _ => None,
        });
        let others: Vec<_> = others.collect();
        let division = budget.divide(others.iter().map(|&(claim, _)| claim));
        let used: f64 = others.iter().map(|&(claim, _)| division.cores(claim)).sum();
        let taken = had * ((used + cores - budget.cores) / cores).clamp(0.0, 1.0);
        others.into_iter().for_each(|(claim, start)| start.debit(taken * division.cores(claim) / used));
    }

    /// The starts that should still be computing divide the CPU. One that should be done, though its probe has not
    /// said so, takes nothing from them; but it is credited with what it would get, in case it is not.
    fn serve(&mut self, until: Millis) {
        let (budget, backlog) = (self.budget(), self.backlog(self.served_until));
        let starts = self.entries.iter_mut().filter_map(|entry| match &mut entry.phase {
            Phase::Starting(start) => Some((entry.pod.share.up_to(start.cost.cores), &mut **start)),
            _ => None,
        });
        let mut starts: Vec<(Share, &mut Start)> = starts.collect();
        let mut states = Vec::with_capacity(starts.len());
        loop {
            let now = self.served_until;
            states.clear();
            states.extend(starts.iter().map(|(share, start)| (Claim::of_start(*share), start.activity(now))));
            let [all, least, likely] = [Activity::Overdue, Activity::Possible, Activity::Likely].map(|least| {
                budget.divide(states.iter().filter(move |&&(_, activity)| activity >= least).map(|&(claim, _)| claim))
            });
            self.served_until = until.min(now + TICK).max(now);
            for ((share, start), &(claim, activity)) in starts.iter_mut().zip(&states) {
                let [cores, least_cores] = match activity {
                    Activity::Waiting => [0.0; 2],
                    Activity::Overdue => [all.cores(claim); 2],
                    Activity::Possible => [all.cores(claim), least.cores(claim)],
                    Activity::Likely => [likely.cores(claim), least.cores(claim)],
                };
                start.serve(self.served_until, cores, least_cores.min(cores).min(share.least_cores()));
                start.backlog = start.backlog.max(backlog);
                start.crowded |= activity != Activity::Waiting && cores < 0.9 * budget.alone(share).min(1.0);
            }
            if self.served_until >= until {
                return;
            }
        }
    }
}
