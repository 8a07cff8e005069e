//! Who else wanted the CPU during a run, and how long the starts that are under way will take together.

use std::ops::Range;

use super::{Node, Pod, Seconds};
use crate::admit::forecast::play;
use crate::cpu::Cpu;
use crate::estimate::cost::Job;
use crate::{Millis, Patience, PodId, SECOND, Tier, cpu_shares};

/// Margin: a start that got less than this part of the CPU that it would have had alone was crowded.
const NEARLY_ALONE: f64 = 0.8;

/// An estimate from the times of the node's other starts. It can't see the load of serving pods.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Crowd {
    /// The other pods that were starting during some of the run.
    pub others: usize,
    /// The cores that the pod could have used alone, and those that were left for it.
    pub cores_alone: f64,
    pub cores: f64,
}

impl Crowd {
    pub fn is_crowding(&self) -> bool {
        self.cores < NEARLY_ALONE * self.cores_alone
    }

    /// The CPU time that the pod got during `time`.
    pub fn cpu_in(&self, time: Seconds) -> Millis {
        (self.cores * time as f64 * SECOND as f64) as Millis
    }
}

impl Pod {
    pub(super) fn starting_times(&self, now: Seconds) -> impl Iterator<Item = Range<Seconds>> {
        self.containers.iter().flat_map(move |own| own.starting_times(self.gone.unwrap_or(now)))
    }
}

impl Node {
    pub(super) fn crowd(&self, pod: &Pod, run: &Range<Seconds>, now: Seconds, counts: impl Fn(&Pod) -> bool) -> Crowd {
        let (cores, length) = (self.cores(), (run.end - run.start).max(1));
        let shared = |other: Range<Seconds>| (other.end.min(run.end) - other.start.max(run.start)).max(0);
        let presence =
            |other: &Pod| other.starting_times(now).map(shared).sum::<Seconds>().min(length) as f64 / length as f64;
        let others = self.pods.iter().filter(|other| other.id != pod.id && counts(other));
        let others: Vec<_> = others.map(|other| (other, presence(other))).filter(|&(_, part)| part > 0.0).collect();
        let sum = |of: &dyn Fn(&Pod) -> f64| others.iter().map(|&(other, part)| of(other) * part).sum::<f64>();
        let weight = |pod: &Pod| cpu_shares(pod.share.request_millicores) as f64;
        // The kernel gives it its part by weight, or whatever the others leave if that is more.
        let by_weight = cores * weight(pod) / (weight(pod) + sum(&weight));
        let left_over = cores - sum(&|other| other.cores(cores));
        let cores_alone = pod.cores(cores);
        Crowd { others: others.len(), cores_alone, cores: by_weight.max(left_over).min(cores_alone) }
    }

    /// How long each start that is under way or about to be will take. Those of unknown cost are left out, so that
    /// the times err on the short side.
    pub(super) fn start_times(&self, now: Seconds) -> Vec<(&PodId, f64)> {
        let began = |pod: &Pod| {
            let begun = pod.containers.iter().filter(|own| own.is_starting(now) || own.is_about_to_restart(now));
            begun.map(|own| own.running_since.unwrap_or(now)).min()
        };
        let pods = self.pods.iter().filter(|pod| !pod.is_deleted);
        let costs = pods
            .filter_map(|pod| Some((pod, pod.cost.filter(|cost| cost.is_known() || cost.is_timed())?, began(pod)?)));
        let costs: Vec<_> = costs.collect();
        let first = costs.iter().map(|&(.., began)| began).min().unwrap_or(now);
        let launch = |began: Seconds| ((began - first) * SECOND as Seconds) as f64;
        let jobs = costs.iter().map(|&(pod, cost, began)| Job {
            work: cost.expected,
            ..cost.job(pod.share, Patience::default(), pod.cores(self.cores()), 0.0, launch(began))
        });
        let burstable = self.pods.iter().map(|pod| pod.share).filter(|share| share.tier == Tier::Burstable);
        let burstable_millicores = burstable.fold(0, |sum: u64, share| sum.saturating_add(share.request_millicores));
        let cpu = Cpu { burstable_millicores, ..Cpu::idle(self.cores()) };
        let ends = play(&cpu, &jobs.collect::<Vec<_>>(), |_, _| {});
        costs.iter().zip(ends).map(|(&(pod, _, began), end)| (&pod.id, end - launch(began))).collect()
    }
}
