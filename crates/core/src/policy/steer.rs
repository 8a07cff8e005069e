//! Which nodes a new pod should avoid, because it would be Ready there much later than elsewhere.

use std::collections::VecDeque;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use crate::{Millis, Pod, SECOND};

/// Margin: a node is avoided if the pod would be Ready there later by at least this, and by at least the time that its
/// start takes.
const LEAST_MARGIN: f64 = 10_000.0;
/// Margin: a pod that is not seen on a node by then has not been scheduled, or was never created.
const PENDING_FOR: Millis = 10 * SECOND;
/// Margin: keeps the pod small.
const MOST_AVOIDED: usize = 128;

/// Kubernetes: the weight of the preference against each list of [`Avoid`].
pub const AVOID_WEIGHTS: [i32; 3] = [99, 40, 20];
/// Kubernetes: the weight of a preference that every node meets. Karpenter treats the heaviest preference as required,
/// so the heaviest must be harmless.
pub const NEUTRAL_WEIGHT: i32 = 100;

/// Three lists of nodes to avoid: those where the pod would be Ready later than on the best node by one, two and four
/// margins. The second and third still rank the nodes if the pod does not fit on the best ones. Empty lists are left
/// out.
pub type Avoid = Vec<Vec<Arc<str>>>;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Crowding {
    pub free_cores: f64,
    /// The CPU time that its starts still need.
    pub work: f64,
    /// These two are in millicores.
    pub requested: u64,
    pub millicores: u64,
}

impl Crowding {
    /// When a start of this much `work` would be Ready, if it came last.
    pub fn ready_in(&self, work: f64, one_thread: f64) -> f64 {
        self.work / self.free_cores + work / one_thread.min(self.free_cores)
    }
}

/// How much later a start must be Ready on a node for that to be avoided.
pub(super) fn margin(work: f64, one_thread: f64) -> f64 {
    LEAST_MARGIN.max(work / one_thread)
}

#[derive(Debug)]
struct Pending {
    until: Millis,
    workload: u64,
    node: Arc<str>,
    work: f64,
    request: u64,
}

/// The pods that were steered and are not seen on a node yet, each on the node that it is likeliest to get.
#[derive(Debug, Default)]
pub(crate) struct Steering {
    pending: VecDeque<Pending>,
    by_node: FxHashMap<Arc<str>, (usize, f64, u64)>,
}

impl Steering {
    /// Notes that a replica has got a node. Pods have no name yet when they are steered, so any steered replica of the
    /// workload is crossed off.
    pub fn bound(&mut self, workload: u64) {
        self.pending.iter().position(|pending| pending.workload == workload).inspect(|&index| self.forget(index));
    }

    fn forget(&mut self, index: usize) {
        let Some(Pending { node, work, request, .. }) = self.pending.remove(index) else { return };
        match self.by_node.get_mut(&node) {
            Some(sums) if sums.0 > 1 => *sums = (sums.0 - 1, sums.1 - work, sums.2.saturating_sub(request)),
            _ => drop(self.by_node.remove(&node)),
        }
    }

    /// `work` is the CPU time that the pod's start is expected to take.
    pub fn steer(
        &mut self,
        now: Millis,
        pod: &Pod,
        mut nodes: Vec<(Arc<str>, Crowding)>,
        is_dry_run: bool,
        work: f64,
    ) -> Avoid {
        while self.pending.front().is_some_and(|pending| now >= pending.until) {
            self.forget(0);
        }
        let request = pod.requests.millicores;
        nodes.retain_mut(|(name, node)| {
            let (_, work, requested) = self.by_node.get(name).copied().unwrap_or_default();
            node.work += work;
            node.requested = node.requested.saturating_add(requested).saturating_add(request);
            node.requested <= node.millicores
        });
        let one_thread = pod.share.most_cores().min(1.0);
        let ready_in = |node: &Crowding| node.ready_in(work, one_thread);
        let best = nodes.iter().map(|(_, node)| ready_in(node)).fold(f64::INFINITY, f64::min);
        let margin = margin(work, one_thread);
        let (mut late, open): (Vec<_>, Vec<_>) = nodes.iter().partition(|(_, node)| ready_in(node) > best + margin);

        // The scheduler favours the node with the least requested.
        let fullness = |node: &Crowding| node.requested as f64 / node.millicores.max(1) as f64;
        let likeliest =
            open.iter().min_by(|(_, a), (_, b)| fullness(a).total_cmp(&fullness(b)).then(a.work.total_cmp(&b.work)));
        if let Some((node, _)) = likeliest.filter(|_| !is_dry_run) {
            let sums = self.by_node.entry(node.clone()).or_default();
            *sums = (sums.0 + 1, sums.1 + work, sums.2.saturating_add(request));
            let (until, node) = (now + PENDING_FOR, node.clone());
            self.pending.push_back(Pending { until, workload: pod.workload, node, work, request });
        }

        late.sort_by(|(_, a), (_, b)| ready_in(b).total_cmp(&ready_in(a)));
        late.truncate(MOST_AVOIDED);
        let later_than = |margins: f64| {
            let later = late.iter().filter(|(_, node)| ready_in(node) > best + margins * margin);
            later.map(|(name, _)| name.clone()).collect::<Vec<_>>()
        };
        let mut avoid: Avoid = [1.0, 2.0, 4.0].map(later_than).into_iter().filter(|nodes| !nodes.is_empty()).collect();
        avoid.dedup();
        avoid
    }
}
