//! A node's queue at one moment: the order, the barriers, and each pod's reason to wait.

use super::Node;
use super::entry::Phase;
use super::queue::{self, Queued};
use super::screen;
use super::traffic::Traffic;
use crate::profiles::Profiles;
use crate::rules::{Bids, Rules};
use crate::{Hold, Millis, NodeOutlook, QueuedPod, Reason};

pub(super) struct Line {
    pub queue: Vec<Queued>,
    pub traffic: Traffic,
    pub bids: Bids,
}

impl Line {
    pub fn of(node: &Node, now: Millis, rules: &Rules) -> Self {
        let (mut queue, traffic) = (queue::order(node, now, rules), Traffic::of(node, now));
        let bids = screen::apply(node, now, rules, &traffic, &mut queue);
        Self { queue, traffic, bids }
    }

    /// One for each pod of the queue.
    pub fn holds(&self, node: &Node) -> Vec<Hold> {
        let (traffic, mut work_ahead) = (&self.traffic, 0.0);
        let hold = |(place, queued): (usize, &Queued)| {
            let barrier = queued.barrier.as_ref();
            let reason = match barrier {
                Some(barrier) => barrier.reason,
                None if traffic.waits_for_image(&node.entries[queued.index]) => Reason::Image,
                None if traffic.fed_for == 0 && place == 0 && queued.can_go => Reason::Patience,
                None => Reason::Busy,
            };
            let for_cpu = traffic.fed_for.saturating_add((work_ahead / traffic.budget.cores) as Millis);
            work_ahead += node.entries[queued.index].cost.expected;
            Hold {
                reason,
                policy: barrier.map(|barrier| barrier.policy.clone()),
                awaited: barrier.and_then(|barrier| barrier.awaited.clone()),
                ahead: place as u32,
                starting: traffic.count(),
                expected: for_cpu.max(barrier.map_or(0, |barrier| barrier.expected)),
            }
        };
        self.queue.iter().enumerate().map(hold).collect()
    }
}

impl Node {
    pub fn outlook(&mut self, now: Millis, profiles: &mut Profiles, rules: &Rules) -> NodeOutlook {
        self.advance(now, profiles);
        self.reprice(profiles);
        let line = Line::of(self, now, rules);
        let (holds, lead, budget) = (line.holds(self), self.latency.lead(), line.traffic.budget);
        let ends = holds.iter().zip(&line.queue).map(|(hold, queued)| {
            hold.expected.saturating_add(lead + self.entries[queued.index].time_alone(budget) as Millis)
        });
        let starting = self.entries.iter().filter(|entry| entry.is_starting());
        let queued_pod = |(queued, hold): (&Queued, Hold)| QueuedPod {
            pod: self.entries[queued.index].pod.id.clone(),
            is_held: matches!(self.entries[queued.index].phase, Phase::Held),
            hold,
        };
        NodeOutlook {
            name: self.name.clone(),
            is_ready: self.is_ready,
            starting: starting.map(|entry| entry.pod.id.clone()).collect(),
            clears_in: ends.chain([line.traffic.clears_in()]).max().unwrap_or(0),
            queue: line.queue.iter().zip(holds).map(queued_pod).collect(),
        }
    }
}
