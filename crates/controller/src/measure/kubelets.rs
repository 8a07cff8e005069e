//! Reads the CPU counters of the kubelets that the core asks for. Only the leader does.

mod client;
mod schedule;
mod token;

use std::collections::BTreeSet;
use std::sync::Arc;

use kube::Client;
use rampmeter_api::cluster::kubelet::{Cause, Endpoint, Reads};
use rampmeter_core::{Millis, News, SECOND};
use tokio::sync::{mpsc, oneshot, watch as signal};
use tokio::task::JoinSet;

pub use self::client::KubeletClient;
use self::schedule::Schedule;
use self::token::{Token, Tokens};
use crate::clock::{self, now};
use crate::input::Input;
use crate::lease::Leadership;
use crate::metrics::METRICS;
use crate::options::Options;
use crate::watch::View;

/// With its jitter, about twice a second.
const ROUND: Millis = 2 * SECOND / 5;
/// An error goes into the Lease, which must stay small.
const LONGEST_ERROR: usize = 300;

#[derive(Clone, Debug, PartialEq, Eq)]
struct Failure {
    cause: Cause,
    error: String,
}

impl Failure {
    fn new(cause: Cause, error: impl ToString) -> Self {
        Self { cause, error: error.to_string().chars().take(LONGEST_ERROR).collect() }
    }
}

/// The channel carries what the Lease says of the reads.
pub fn channel(options: &Options) -> (signal::Sender<Reads>, signal::Receiver<Reads>) {
    signal::channel(Reads {
        leader: options.pod_name.clone(),
        switched_off: !options.kubelets.read,
        ..Reads::default()
    })
}

struct Reader {
    kubelets: KubeletClient,
    tokens: Tokens,
    schedule: Schedule,
    under_way: JoinSet<(Arc<str>, Result<(), Failure>)>,
    view: Arc<View>,
    inputs: mpsc::Sender<Input>,
}

pub async fn poll(
    client: Client,
    kubelets: KubeletClient,
    view: Arc<View>,
    inputs: mpsc::Sender<Input>,
    leadership: Leadership,
    reads: signal::Sender<Reads>,
) {
    let tokens = Tokens::new(client, &view.options.namespace);
    let mut reader =
        Reader { kubelets, tokens, schedule: Schedule::default(), under_way: JoinSet::new(), view, inputs };
    loop {
        let next_round = clock::pause(ROUND);
        tokio::pin!(next_round);
        loop {
            tokio::select! {
                () = &mut next_round => break,
                Some(ended) = reader.under_way.join_next() => {
                    let (node, outcome) = ended.expect("a read neither panics nor is cancelled");
                    reader.ended(&node, outcome);
                }
            }
        }
        if leadership.may_write() {
            reader.begin_reads().await;
            reads.send_modify(|reads| reader.report(reads));
        }
    }
}

impl Reader {
    async fn begin_reads(&mut self) {
        let (reply, wanted) = oneshot::channel();
        let _ = self.inputs.send(Input::AskKubelets(reply)).await;
        let wanted: BTreeSet<_> = wanted.await.unwrap_or_default().into_iter().collect();
        let due = self.due(&wanted);
        if due.is_empty() {
            return;
        }
        let token = self.tokens.current().await;
        for (node, endpoint) in due {
            let read = read(self.kubelets.clone(), node.clone(), endpoint, token.clone(), self.inputs.clone());
            self.under_way.spawn(async move { (node, read.await) });
        }
    }

    fn due(&mut self, wanted: &BTreeSet<Arc<str>>) -> Vec<(Arc<str>, Option<Endpoint>)> {
        let cluster = self.view.lock();
        let facts = |node: &str| cluster.feed.nodes.get("", node);
        let ready = cluster.feed.nodes.in_namespace("").filter(|node| node.is_ready && node.kubelet.is_some());
        // Forget nodes that are down. Their kubelets can't answer, and must not stay on record as failing.
        self.schedule.retain(|node| wanted.contains(node) || facts(node).is_some_and(|node| node.is_ready));
        let due = self.schedule.begin(now(), wanted, ready.map(|node| node.landing.name.clone()));
        due.into_iter().map(|node| (node.clone(), facts(&node).and_then(|node| node.kubelet.clone()))).collect()
    }

    fn ended(&mut self, node: &str, outcome: Result<(), Failure>) {
        match &outcome {
            Ok(()) => METRICS.kubelet_reads.of("read").inc(),
            Err(Failure { cause, error }) => {
                tracing::debug!(node, %cause, error, "a kubelet was not read");
                if *cause == Cause::Refused {
                    self.tokens.was_refused();
                }
                METRICS.kubelet_reads.of(cause).inc()
            }
        };
        self.schedule.ended(now(), node, outcome, clock::draw());
    }

    /// The log tells of each cause as it appears, since a firewall would otherwise give a line for every node.
    fn report(&self, reads: &mut Reads) {
        let (read, failing) = self.schedule.outcomes();
        for (cause, first) in failing.iter().filter(|(cause, _)| !reads.failing.contains_key(cause)) {
            let (node, error) = (&first.node, &first.error);
            tracing::warn!(node, %cause, error, "a kubelet can't be read, so its node's starts are not measured");
        }
        (reads.read, reads.failing) = (read, failing);
    }
}

async fn read(
    kubelets: KubeletClient,
    node: Arc<str>,
    endpoint: Option<Endpoint>,
    token: Result<Token, Failure>,
    inputs: mpsc::Sender<Input>,
) -> Result<(), Failure> {
    let endpoint = endpoint.ok_or_else(|| Failure::new(Cause::Unreachable, "its Node has no address"))?;
    let pods = kubelets.read(&endpoint, &token?).await?;
    tracing::debug!(node = &*node, pods = pods.len(), "a kubelet was read");
    let _ = inputs.send(News::KubeletRead(node, pods).into()).await;
    Ok(())
}
