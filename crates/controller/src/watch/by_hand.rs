//! Notices each release by hand once, whether `release` wrote the ticket or somebody's own patch did.

use std::collections::BTreeSet;

use k8s_openapi::api::core::v1::Pod;
use kube::runtime::watcher::Event;
use rampmeter_api::pod;
use rampmeter_core::{PodId, Reason};

/// The pods that have such a ticket now.
#[derive(Default)]
pub struct ByHand(BTreeSet<PodId>);

impl ByHand {
    /// A release that a list shows may have had its Event from an earlier leader.
    pub fn newly_released(&mut self, event: &Event<Pod>) -> Option<PodId> {
        let is_manual = |pod: &Pod| pod::ticket(pod).is_some_and(|ticket| ticket.reason == Some(Reason::Manual));
        match event {
            Event::Init => self.0.clear(),
            Event::Apply(pod) if is_manual(pod) => return self.0.insert(pod::id(pod)).then(|| pod::id(pod)),
            Event::InitApply(pod) if is_manual(pod) => drop(self.0.insert(pod::id(pod))),
            Event::Apply(pod) | Event::Delete(pod) => drop(self.0.remove(&pod::id(pod))),
            Event::InitApply(_) | Event::InitDone => {}
        }
        None
    }
}

#[cfg(test)]
mod tests {
    use rampmeter_api::names::TICKET;
    use rampmeter_core::{MINUTE, Ticket};

    use super::*;

    #[test]
    fn each_release_by_hand_is_noticed_once() {
        let [held, released]: [Pod; 2] = [Ticket::first(0, MINUTE), Ticket::manual(None)].map(|ticket| {
            serde_json::from_value(serde_json::json!({"metadata": {"annotations": {TICKET: ticket.to_text()}}}))
                .unwrap()
        });
        let mut by_hand = ByHand::default();
        assert_eq!(by_hand.newly_released(&Event::InitApply(released.clone())), None);
        let noticed = [&released, &held, &released, &released]
            .map(|pod| by_hand.newly_released(&Event::Apply(pod.clone())).is_some());
        assert_eq!(noticed, [false, false, true, false]);
    }
}
