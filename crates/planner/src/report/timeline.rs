//! What each pod did when, a row a pod and a block a node. The slowest node comes first, and on it the slowest pod.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fmt::Write;

use rampmeter_core::Millis;

use super::chart::Axis;
use crate::Outcome;
use rampmeter_sim::{Activity, Trace};

/// These keep the page quick to open. Whole nodes are left out beyond them.
const MOST_ROWS: usize = 5000;
const MOST_SPANS: usize = 60_000;
/// Up to this many pods, each row has its name.
const MOST_NAMED: usize = 120;

pub(crate) struct Block {
    pub node: String,
    pub rows: usize,
    pub names: Vec<String>,
    /// A class and its path, in which a row is 1 high.
    pub layers: Vec<(String, String)>,
}

pub(crate) struct Timeline {
    pub blocks: Vec<Block>,
    pub is_named: bool,
    pub nodes_left_out: usize,
}

fn layers(traces: &[&Trace], outcome: &Outcome, axis: &Axis) -> Vec<(String, String)> {
    let mut paths = BTreeMap::<Activity, String>::new();
    for (row, trace) in traces.iter().enumerate() {
        let last = outcome.all_ready().map_or(outcome.ended, |_| axis.end);
        let ends = trace.timeline.iter().skip(1).map(|&(time, _)| time).chain([last]);
        for (&(from, activity), to) in
            trace.timeline.iter().zip(ends).filter(|((_, activity), _)| *activity != Activity::Gone)
        {
            let _ = write!(paths.entry(activity).or_default(), "M{:.1} {row}.5H{:.1}", axis.x(from), axis.x(to));
        }
    }
    paths.into_iter().map(|(activity, path)| (format!("{activity:?}"), path)).collect()
}

impl Timeline {
    pub fn of(
        outcome: &Outcome,
        axis: &Axis,
        node_name: &dyn Fn(usize) -> String,
        pod_name: &dyn Fn(&Trace) -> String,
    ) -> Self {
        let ready = |trace: &&Trace| trace.ready_at.unwrap_or(Millis::MAX);
        let mut nodes = BTreeMap::<_, Vec<_>>::new();
        outcome.traces.iter().for_each(|trace| nodes.entry(trace.node).or_default().push(trace));
        let mut nodes: Vec<_> = nodes.into_iter().collect();
        nodes.sort_by_key(|(_, traces)| Reverse(traces.iter().map(ready).max()));

        let (is_named, all_nodes) = (outcome.traces.len() <= MOST_NAMED, nodes.len());
        let (mut blocks, mut rows, mut spans) = (Vec::new(), 0, 0);
        for (node, mut traces) in nodes {
            rows += traces.len();
            spans += traces.iter().map(|trace| trace.timeline.len()).sum::<usize>();
            if !blocks.is_empty() && (rows > MOST_ROWS || spans > MOST_SPANS) {
                break;
            }
            traces.sort_by_key(|trace| Reverse(ready(trace)));
            let names = traces.iter().filter(|_| is_named).map(|trace| pod_name(trace));
            blocks.push(Block {
                node: node_name(node),
                rows: traces.len(),
                names: names.collect(),
                layers: layers(&traces, outcome, axis),
            });
        }
        Self { nodes_left_out: all_nodes - blocks.len(), blocks, is_named }
    }
}
