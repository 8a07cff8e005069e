//! How much a node has yet to start, for steering new pods.

use super::Node;
use super::entry::Phase;
use crate::profiles::Profiles;
use crate::steer::Crowding;
use crate::{Millis, Pod, SECOND};

/// A burst asks thousands of times a second, and every replica answers, whether or not it decides.
const KEPT_FOR: Millis = SECOND;

impl Node {
    pub fn crowding(&mut self, now: Millis, profiles: &mut Profiles) -> Option<Crowding> {
        let millicores = self.millicores.filter(|_| self.is_ready)?;
        if self.crowding.is_none_or(|(until, ..)| now >= until) {
            self.advance(now, profiles);
            self.reprice(profiles);
            let work = self.entries.iter().map(|entry| match &entry.phase {
                Phase::Settled => entry.tail_job(now).map_or(0.0, |job| job.left.expected),
                Phase::Starting(start) => start.left(now).expected,
                _ => entry.cost.expected,
            });
            let work: f64 = work.sum();
            let requested = self.entries.iter().map(|entry| entry.pod.requests.millicores).fold(0, u64::saturating_add);
            self.crowding = Some((if work > 0.0 { now + KEPT_FOR } else { Millis::MAX }, work, requested));
        }
        let (_, work, requested) = self.crowding?;
        let all = self.allocatable_cores();
        let free_cores = (all - self.other_work.cores(now)).max(all / 4.0);
        Some(Crowding { free_cores, work, requested, millicores })
    }

    pub fn expected_cost(&self, profiles: &Profiles, pod: &Pod) -> f64 {
        self.cost(profiles, pod, &mut None).expected
    }
}
