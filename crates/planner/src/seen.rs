//! A stampede that is on record. It outranks a forecast of none.

use std::collections::BTreeMap;

use jiff::Timestamp;
use rampmeter_core::rescue::Cause;

use crate::inventory::starts::{Burst, Recorded, last_wake};
use crate::{Inventory, Scenario, Strategy};

/// One kill may be chance.
const FEWEST_KILLED: usize = 2;

pub(crate) struct Seen {
    pub began: Timestamp,
    /// The pods that their probes killed, and their restarts.
    pub pods: usize,
    pub restarts: u64,
    /// How those pods were started.
    pub strategy: Strategy,
}

impl Seen {
    /// The worst since the last wake began, among the workloads that the scenario starts.
    pub fn of(scenario: &Scenario, inventory: &Inventory) -> Option<Self> {
        let bursts = inventory.starts.bursts(|namespace| inventory.shows(namespace), None, Timestamp::MAX);
        let since_last_wake = &bursts[last_wake(&bursts)?..];
        let mut templates: BTreeMap<_, _> =
            scenario.shown_services().map(|(own, _)| (own.title.clone(), None)).collect();
        for workload in &inventory.workloads {
            templates.entry(workload.title()).and_modify(|template| *template = Some(&workload.pod));
        }
        let was_killed = |own: &&Recorded| {
            templates.get(&own.workload()).is_some_and(|&template| own.cause_of_restart(template) == Some(Cause::Probe))
        };
        let of_burst = |burst: &Burst| {
            let killed: Vec<_> = burst.iter().filter(was_killed).collect();
            let was_paced = killed.iter().all(|own| own.start.pacing.can_hold());
            Self {
                began: burst[0].start.began,
                pods: killed.len(),
                restarts: killed.iter().map(|own| own.restarts()).sum(),
                strategy: if was_paced { Strategy::Rampmeter } else { Strategy::Unpaced },
            }
        };
        since_last_wake.iter().map(of_burst).filter(|seen| seen.pods >= FEWEST_KILLED).max_by_key(|seen| seen.restarts)
    }
}
