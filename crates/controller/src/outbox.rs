//! Tickets on their way to the API server: only the newest for each pod, one write a pod at a time, releases first.

use std::collections::{BTreeMap, BTreeSet};

use futures::future::BoxFuture;
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use k8s_openapi::api::core::v1::Pod;
use kube::api::{Patch, PatchParams};
use kube::{Api, Client};
use rampmeter_api::pod::ticket_patch;
use rampmeter_core::{Order, PodId, Ticket};

use crate::lease::WRITE_TIMEOUT;
use crate::request::{RequestError, within};

const PARALLEL_WRITES: usize = 8;

type Outcome = (PodId, Result<(), RequestError>);

pub struct Outbox {
    client: Client,
    /// Keyed by whether it is only a hold, so that the others come first.
    waiting: BTreeMap<(bool, PodId), Ticket>,
    sent: BTreeSet<PodId>,
    writes: FuturesUnordered<BoxFuture<'static, Outcome>>,
}

impl Outbox {
    pub fn new(client: Client) -> Self {
        Self { client, waiting: BTreeMap::new(), sent: BTreeSet::new(), writes: FuturesUnordered::new() }
    }

    pub fn put(&mut self, pod: PodId, ticket: Ticket) {
        let is_hold = ticket.order == Order::Hold;
        self.waiting.remove(&(!is_hold, pod.clone()));
        self.waiting.insert((is_hold, pod), ticket);
    }

    pub fn has_waiting(&self, pod: &PodId) -> bool {
        [false, true].into_iter().any(|is_hold| self.waiting.contains_key(&(is_hold, pod.clone())))
    }

    /// Gives up on the tickets that are not on their way yet.
    pub fn abandon(&mut self) -> impl Iterator<Item = PodId> + use<> {
        std::mem::take(&mut self.waiting).into_keys().map(|(_, pod)| pod)
    }

    /// With `sparingly`, one write at a time finds out whether the API server is back.
    pub fn send(&mut self, sparingly: bool) {
        while self.sent.len() < if sparingly { 1 } else { PARALLEL_WRITES } {
            let next = self.waiting.keys().find(|(_, pod)| !self.sent.contains(pod)).cloned();
            let Some(((_, pod), ticket)) = next.and_then(|key| self.waiting.remove_entry(&key)) else { return };
            self.sent.insert(pod.clone());
            let api = Api::<Pod>::namespaced(self.client.clone(), &pod.namespace);
            let write = async move {
                let (parameters, patch) = (PatchParams::default(), Patch::Merge(ticket_patch(&pod, &ticket)));
                let result = within(WRITE_TIMEOUT, api.patch_metadata(&pod.name, &parameters, &patch)).await;
                (pod, result.map(drop))
            };
            self.writes.push(write.boxed());
        }
    }

    /// `None` at once if nothing is on its way.
    pub async fn next_outcome(&mut self) -> Option<Outcome> {
        let outcome = self.writes.next().await?;
        self.sent.remove(&outcome.0);
        Some(outcome)
    }
}
