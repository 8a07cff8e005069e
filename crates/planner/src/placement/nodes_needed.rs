//! The size of a cluster whose nodes are not in the input.

use rampmeter_core::Requests;

use super::neighbours::anti_affinity_terms;
use crate::{Inventory, Machine, Workload};

impl Inventory {
    /// How many nodes of this size the waking pods need, with a fifth of each left over.
    pub fn nodes_needed(&self, node: &Machine) -> u32 {
        let waking = || self.workloads.iter().filter(|own| !own.kind.runs_to_its_end() && !own.is_left_out);
        let needed = |of: &dyn Fn(Requests) -> u64, room: u64| {
            let each = |own: &Workload| of(rampmeter_api::pod::resources::requests(own.spec())).min(room) as f64;
            waking().map(|own| each(own) * f64::from(own.awake_replicas)).sum::<f64>() / (0.8 * room as f64)
        };
        let by_size = [
            needed(&|own| own.millicores, node.allocatable.millicores),
            needed(&|own| own.bytes, node.allocatable.bytes),
            needed(&|_| 1, node.most_pods.into()),
        ];
        let kept_apart = waking().filter(|own| !anti_affinity_terms(own.spec()).is_empty());
        kept_apart.map(|own| own.awake_replicas).chain(by_size.map(|nodes| nodes.ceil() as u32)).fold(1, u32::max)
    }
}
