//! A wake that has happened: how it went, and what pacing would have changed.
//!
//! A [`Choice`] among the starts on record is a [`Wake`], which gives a [`Summary`] and a page.

mod advice;
mod choice;
mod page;
mod replay;
mod services;
mod summary;
#[cfg(test)]
mod tests;
mod words;

use std::collections::BTreeMap;

use jiff::Timestamp;
use rampmeter_api::crd::start_log::Seconds;
use rampmeter_core::{Millis, SECOND};

pub use self::choice::{Choice, NoSuchWake};
use self::choice::{Chosen, KnownWake};
use self::replay::Replay;
use self::services::Services;
pub use self::summary::Summary;
use crate::Inventory;
use crate::inventory::starts::{Burst, Recorded};

pub struct Wake<'a> {
    /// See [`Chosen`] for these three.
    bursts: Vec<Burst>,
    known: Vec<KnownWake>,
    is_incomplete: bool,
    now: Timestamp,
    inventory: &'a Inventory,
    services: Services<'a>,
    replay: Option<Replay>,
}

fn millis(time: Seconds) -> Millis {
    time.max(0) as Millis * SECOND
}

fn between(earlier: Timestamp, later: Timestamp) -> Millis {
    (later.as_second() - earlier.as_second()).max(0) as Millis * SECOND
}

impl<'a> Wake<'a> {
    pub fn of(inventory: &'a Inventory, choice: Choice, now: Timestamp) -> Result<Self, NoSuchWake> {
        let Chosen { bursts, known, is_incomplete } = choice.apply(inventory, now)?;
        let services = Services::of(bursts.iter().flatten(), inventory);
        let replay = Replay::of(&bursts, inventory, &services);
        Ok(Self { bursts, known, is_incomplete, now, inventory, services, replay })
    }

    fn starts(&self) -> impl Iterator<Item = &Recorded> {
        self.bursts.iter().flatten()
    }

    /// The time that each node's CPU needed for these starts, as far as their costs are known. A pod that was deleted
    /// before it was Ready doesn't count, since its replacement does.
    fn work_by_node<'b>(&self, starts: impl Iterator<Item = &'b Recorded>) -> BTreeMap<&'b str, Millis> {
        let mut nodes = BTreeMap::new();
        for own in starts.filter(|own| own.start.ended.is_none()) {
            if let (Some(node), Some(millicores), Some((cpu, _))) =
                (&own.start.node, own.millicores(), self.services.cost(own))
            {
                *nodes.entry(node.as_str()).or_default() += cpu * 1000 / millicores;
            }
        }
        nodes
    }

    fn knows_all_costs(&self) -> bool {
        self.starts().all(|own| own.start.ended.is_some() || self.services.cost(own).is_some())
    }

    fn floor(&self) -> Option<Millis> {
        let floors = self.bursts.iter().filter_map(|burst| self.work_by_node(burst.iter()).into_values().max());
        Some(floors.sum()).filter(|&floor| floor > 0)
    }

    /// From the first pod's creation until the last that is Ready became so. The time between bursts doesn't count.
    fn took(&self) -> Option<Millis> {
        let of_burst = |burst: &Burst| {
            let ready =
                |own: &Recorded| Some(between(burst[0].start.began, own.start.began) + millis(own.start.ready?));
            burst.iter().filter_map(ready).max()
        };
        self.bursts.iter().filter_map(of_burst).reduce(|sum, time| sum + time)
    }
}
