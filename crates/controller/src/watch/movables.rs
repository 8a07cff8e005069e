//! The held pods that could be moved, for the controller that moves them and for `status`, which says so.

use std::collections::{HashMap, HashSet};

use k8s_openapi::api::core::v1::Pod;
use kube::runtime::watcher::Event;
use rampmeter_api::eviction::rebalance::Movable;
use rampmeter_api::pod;
use rampmeter_api::pod::workload::Owner;
use rampmeter_core::PodId;
use rampmeter_core::rebalance::{Backlog, Held};

use super::feed::Feed;

#[derive(Default)]
pub struct Movables {
    pods: HashMap<PodId, Movable>,
    /// The held pods that landed on a node which they were steered away from, each with its owner. The pods themselves
    /// show this, so a new leader knows it too.
    come_back: HashMap<PodId, u64>,
}

impl Movables {
    pub fn pod_event(&mut self, event: &Event<Pod>, feed: &Feed) {
        let pod = match event {
            Event::Init => return *self = Self::default(),
            Event::InitDone => return,
            Event::InitApply(pod) | Event::Apply(pod) | Event::Delete(pod) => pod,
        };
        let id = pod::id(pod);
        self.pods.remove(&id);
        self.come_back.remove(&id);
        let Some(movable) = Movable::of(pod).filter(|_| !matches!(event, Event::Delete(_))) else { return };
        let node = pod.spec.as_ref().and_then(|spec| feed.nodes.get("", spec.node_name.as_ref()?));
        if node.is_some_and(|node| movable.avoided.iter().any(|name| name == node.landing.hostname())) {
            self.come_back.extend(Owner::of(pod).map(|owner| (id.clone(), owner.key(&id.namespace))));
        }
        self.pods.insert(id, movable);
    }

    pub fn revision(&self, pod: &PodId) -> Option<&str> {
        Some(&self.pods.get(pod)?.revision)
    }

    /// For [`rampmeter_core::rebalance::Rebalancer::choose`].
    pub fn accepts<'a>(&'a self, feed: &'a Feed) -> impl Fn(&Held, &Backlog) -> bool {
        let left_alone: HashSet<_> = self.come_back.values().collect();
        move |pod, backlog| {
            let both = self
                .pods
                .get(&pod.id)
                .filter(|_| !left_alone.contains(&pod.owner))
                .zip(feed.nodes.get("", &backlog.node));
            both.is_some_and(|(movable, node)| movable.is_accepted_by(node, backlog))
        }
    }
}
