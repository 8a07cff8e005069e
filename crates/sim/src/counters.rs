//! The kubelet's CPU counters: each is refreshed on a timer of its own, and is stale when the controller reads it.

use std::ops::Range;

use rampmeter_core::{ContainerCounter, Counter, Millis, News, PodCounters, SECOND};

use crate::agenda::Happening;
use crate::model::Model;
use crate::replica::State;

pub(crate) const HOUSEKEEPING: Range<Millis> = 10 * SECOND..20 * SECOND;
/// How often the controller reads one kubelet, and how often it asks the core which.
const READ_PERIOD: Millis = 3 * SECOND;
const ROUND: Millis = SECOND;
/// The nodes' clocks are this far ahead of the model's. A pod that was there before began at their 0.
pub(crate) const NODE_CLOCK: Millis = 3600 * SECOND;

#[derive(Clone, Copy, Default)]
pub(crate) struct Cached {
    pub counter: Option<Counter>,
    pub refreshes: Millis,
}

impl Model {
    pub(crate) fn read_kubelets(&mut self) {
        self.agenda.add(self.now + ROUND, Happening::Reads);
        for name in self.pacer.as_ref().map(|pacer| pacer.kubelets_to_read(self.now)).unwrap_or_default() {
            let Some(&node) = self.node_named.get(&name) else { continue };
            let last = self.nodes[node].last_read;
            if !self.cluster.machines[node].is_read || last.is_some_and(|last| self.now < last + READ_PERIOD) {
                continue;
            }
            self.nodes[node].last_read = Some(self.now);
            // Counters are refreshed only here, so what a read shows is what the one before it found.
            if last.is_none_or(|last| self.now > last + 2 * READ_PERIOD) {
                self.refresh(node);
            }
            let news = std::mem::take(&mut self.nodes[node].refreshed);
            let pods: Vec<_> = news.into_iter().filter_map(|pod| self.counters(pod)).collect();
            self.tell(News::KubeletRead(name, pods));
            self.refresh(node);
        }
    }

    fn refresh(&mut self, node: usize) {
        let (now, node) = (self.now, &mut self.nodes[node]);
        for &pod in &node.pods {
            let replica = &mut self.replicas[pod];
            if !matches!(replica.state, State::Running { .. }) || replica.cached.iter().all(|own| now < own.refreshes) {
                continue;
            }
            let used = replica.used + node.cpu.used_by(now, pod);
            for (index, used) in [used, used - replica.used_before_run].into_iter().enumerate() {
                if now >= replica.cached[index].refreshes {
                    // Half a read period is lost in waiting for the next read.
                    let refreshes = now + replica.between(HOUSEKEEPING) - READ_PERIOD / 2;
                    replica.cached[index] =
                        Cached { counter: Some(Counter { cpu: used as Millis, at: NODE_CLOCK + now }), refreshes };
                }
            }
            node.refreshed.push(pod);
        }
    }

    fn counters(&self, pod: usize) -> Option<PodCounters> {
        let replica = &self.replicas[pod];
        let (id, [of_pod, of_app]) = (&replica.stored.as_ref()?.id, replica.cached);
        let State::Running { began, .. } = replica.state else { return None };
        let app = self.cluster.services[self.pods[pod].service].pod.apps.iter().map(AsRef::as_ref).enumerate();
        // The first container does all the work.
        let container = |(index, name): (usize, &str)| {
            let counter = of_app.counter?;
            let counter = Counter { cpu: if index == 0 { counter.cpu.max(1) } else { 1 }, ..counter };
            Some(ContainerCounter {
                name: name.into(),
                created: Some(if self.pods[pod].starts { NODE_CLOCK + began } else { 0 }),
                counter,
            })
        };
        let (namespace, name) = ((*id.namespace).into(), (*id.name).into());
        Some(PodCounters { namespace, name, pod: of_pod.counter, containers: app.filter_map(container).collect() })
    }
}
