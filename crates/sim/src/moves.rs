//! Held pods that the real core moves to other nodes. Each replacement lands on the node that the core chose.

use rampmeter_core::rebalance::{Backlog, Held};
use rampmeter_core::{Millis, News, SECOND};

use crate::Model;
use crate::agenda::Happening;
use crate::replica::State;

const PERIOD: Millis = SECOND;
/// From an eviction until the owner's new pod has its node.
const REPLACEMENT: Millis = 500;

impl Model {
    pub(crate) fn may_rebalance(&self) -> bool {
        self.cluster.policies.iter().any(|policy| policy.rebalance)
    }

    pub(crate) fn rebalance(&mut self) {
        self.agenda.add(self.now + PERIOD, Happening::Rebalances);
        let Some(backlogs) = self.pacer.as_mut().map(|pacer| pacer.backlogs(self.now)) else { return };
        let number = |pod: &Held| pod.id.name.parse::<usize>().expect("the model names each pod by its number");
        let accepts = |pod: &Held, backlog: &Backlog| {
            let (machine, number) = (&self.cluster.machines[self.node_named[&backlog.node]], number(pod));
            let has_room =
                backlog.requested.millicores <= machine.millicores && backlog.requested.bytes <= machine.bytes;
            let is_waiting = matches!(self.replicas[number].state, State::Waiting(_));
            pod.is_asked_for
                && is_waiting
                && self.cluster.services[self.pods[number].service].is_movable
                && has_room
                && backlog.pods <= machine.most_pods
        };
        for chosen in self.rebalancer.choose(self.now, &backlogs, accepts) {
            let (pod, to) = (number(&chosen.pod), self.node_named[&chosen.to]);
            self.tell(News::PodGone(None, chosen.pod.id.clone()));
            self.nodes[self.pods[pod].node].pods.retain(|&own| own != pod);
            let replica = &mut self.replicas[pod];
            (replica.stored, replica.moves, replica.trace.node, self.pods[pod].node) =
                (None, replica.moves + 1, to, to);
            replica.go_down();
            self.place(pod);
            self.agenda.add(self.now + REPLACEMENT, Happening::Created(pod));
            self.rebalancer.moved(self.now, chosen);
        }
    }

    pub fn moves(&self) -> u32 {
        self.replicas.iter().map(|replica| replica.moves).sum()
    }
}
