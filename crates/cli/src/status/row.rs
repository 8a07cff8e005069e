//! What `status` tells of one node.

use std::collections::BTreeMap;

use rampmeter_core::rescue::{self, Cause, Consent, Seconds};
use rampmeter_core::{Millis, NodeOutlook, PodId, Reason};

pub struct Row {
    pub node: String,
    pub is_ready: bool,
    pub starting: usize,
    pub held: BTreeMap<Reason, usize>,
    /// Their waiter has yet to run.
    pub preparing: usize,
    pub crash_looping: Vec<PodId>,
    /// They are starting or failing, and did not wait for their turn.
    pub unpaced: Vec<PodId>,
    /// Those that a rescue would help.
    pub caught: usize,
    /// `None` where it depends on something that we can't foresee.
    pub clears_in: Option<Millis>,
}

impl Row {
    pub fn of(node: &NodeOutlook, is_counted: impl Fn(&PodId) -> bool, has_controller: bool) -> Self {
        let queue: Vec<_> = node.queue.iter().filter(|queued| is_counted(&queued.pod)).collect();
        let starting = node.starting.iter().filter(|pod| is_counted(pod)).count();
        let mut held = BTreeMap::new();
        for queued in queue.iter().filter(|queued| queued.is_held) {
            *held.entry(queued.told.reason).or_default() += 1;
        }
        let is_foreseeable = node.is_ready && (has_controller || queue.is_empty());
        Self {
            node: node.name.to_string(),
            is_ready: node.is_ready,
            starting,
            held,
            preparing: queue.iter().filter(|queued| !queued.is_held).count(),
            crash_looping: Vec::new(),
            unpaced: Vec::new(),
            caught: 0,
            clears_in: if starting + queue.len() == 0 {
                Some(0)
            } else {
                node.clears_in.filter(|_| is_foreseeable).map(|time| time.max(1))
            },
        }
    }

    /// The forecast takes every start to finish. It doesn't hold where starts are killed and begin again.
    pub fn add_troubles(
        &mut self,
        outlook: &NodeOutlook,
        node: &rescue::Node,
        now: Seconds,
        is_counted: impl Fn(&PodId) -> bool,
    ) {
        let cases = node.cases(now);
        let looping: Vec<_> = cases.iter().filter(|case| case.is_crash_looping()).collect();
        self.crash_looping = looping.iter().map(|case| case.pod.id.clone()).filter(&is_counted).collect();
        let is_unpaced = |pod: &&rescue::Pod| {
            let is_on_its_way = pod.is_starting(now) || pod.is_in_trouble(now);
            !pod.is_deleted && (pod.at_risk(now).is_some_and(|own| !own.is_paced) || (!pod.is_paced && is_on_its_way))
        };
        self.unpaced = node.pods.iter().filter(is_unpaced).map(|pod| pod.id.clone()).filter(&is_counted).collect();
        let caught: Vec<_> = cases.iter().filter(|case| case.needs_replacing(Consent::default())).collect();
        self.caught = caught.iter().filter(|case| is_counted(&case.pod.id)).count();

        let spoils_forecast = looping.iter().any(|case| {
            outlook.starting.contains(&case.pod.id) || case.crash.as_ref().is_some_and(|own| own.cause == Cause::Probe)
        });
        let is_unforeseeable =
            spoils_forecast || !caught.is_empty() || node.at_risk(now).any(|(.., crowd)| crowd.is_crowding());
        if !self.crash_looping.is_empty() && self.clears_in == Some(0) || is_unforeseeable && self.clears_in != Some(0)
        {
            self.clears_in = None;
        }
    }

    pub fn held(&self) -> usize {
        self.held.values().sum()
    }
}
