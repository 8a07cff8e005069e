//! Which of the starts on record a report tells of.

use jiff::Timestamp;
use rampmeter_api::crd::start_log::Pacing;
use rampmeter_api::names::{OBSERVE, PACING};
use serde::Serialize;

use crate::Inventory;
use crate::inventory::starts::{Burst, Recorded, last_wake};

#[derive(Clone, Copy, Debug)]
pub enum Choice {
    /// The last wake, or a later one in which several pods restarted.
    Last,
    /// Counted back from the latest, which is 1.
    Number(usize),
    Since(Timestamp),
}

#[derive(Debug, thiserror::Error)]
#[error("there is no wake {wanted} among the {known} on record")]
pub struct NoSuchWake {
    wanted: usize,
    known: usize,
}

#[derive(Clone, Debug, Serialize)]
pub struct KnownWake {
    pub number: usize,
    pub began: Timestamp,
    pub pods: usize,
    pub restarts: u64,
    pub shown: bool,
}

pub(super) struct Chosen {
    /// In the order in which they began. There are several only where a time was asked for.
    pub bursts: Vec<Burst>,
    /// The latest first.
    pub known: Vec<KnownWake>,
    /// Some of its starts may no longer be on record.
    pub is_incomplete: bool,
}

pub(super) fn label<'a>(inventory: &'a Inventory, namespace: &str) -> Option<&'a str> {
    inventory.namespaces.get(namespace)?.get(PACING).map(String::as_str)
}

fn last(bursts: &[Burst]) -> Option<usize> {
    let has_trouble = |burst: &Burst| burst.iter().filter(|own| own.restarts() > 0).count() > 1;
    last_wake(bursts).max(bursts.iter().rposition(has_trouble))
}

/// Adds what a pod's status doesn't tell.
fn complete(bursts: &mut [Burst], inventory: &Inventory) {
    let sizes: std::collections::BTreeMap<_, _> =
        inventory.machines.iter().map(|own| (&own.name, own.allocatable.millicores)).collect();
    for Recorded { namespace, start, has_opted_out } in bursts.iter_mut().flatten() {
        start.node_millicores = start.node_millicores.or_else(|| sizes.get(start.node.as_ref()?).copied());
        if start.pacing == Pacing::None && !*has_opted_out && label(inventory, namespace) == Some(OBSERVE) {
            start.pacing = Pacing::Observed;
        }
    }
}

impl Choice {
    pub(super) fn apply(self, inventory: &Inventory, now: Timestamp) -> Result<Chosen, NoSuchWake> {
        let is_wanted = |namespace: &str| inventory.shows(namespace) && !inventory.is_system(namespace);
        let all = inventory.starts.bursts(is_wanted, None, now);
        let (place, since) = match self {
            Self::Last => (last(&all), None),
            Self::Number(wanted) if (1..=all.len()).contains(&wanted) => (Some(all.len() - wanted), None),
            Self::Number(wanted) => return Err(NoSuchWake { wanted, known: all.len() }),
            Self::Since(time) => (None, Some(time)),
        };
        let known = |((index, burst), number): ((usize, &Burst), usize)| KnownWake {
            number,
            began: burst[0].start.began,
            pods: burst.len(),
            restarts: burst.iter().map(Recorded::restarts).sum(),
            shown: place == Some(index) || since.is_some_and(|time| burst[burst.len() - 1].start.began >= time),
        };
        let one = place.map(|place| &all[place]);
        let mut bursts = since
            .map_or_else(|| one.into_iter().cloned().collect(), |_| inventory.starts.bursts(is_wanted, since, now));
        complete(&mut bursts, inventory);
        Ok(Chosen {
            bursts,
            known: all.iter().enumerate().rev().zip(1..).map(known).collect(),
            is_incomplete: inventory.starts.lacks_some(is_wanted, one, since, now),
        })
    }
}
