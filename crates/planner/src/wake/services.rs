//! The workloads of a past wake, as they are today, and what their starts are known to cost.

use std::collections::BTreeMap;

use rampmeter_api::pod::workload::Owner;
use rampmeter_core::Millis;
use rampmeter_core::rescue::Cause;

use crate::inventory::starts::Recorded;
use crate::service::Service;
use crate::{Assumptions, Inventory, Source, Workload};

/// Nothing is guessed.
pub(super) const NO_GUESS: Assumptions = Assumptions { startup_cpu: 0, hides_costs: false };

/// By the workload's title. One that has been deleted is missing.
pub(super) struct Services<'a>(BTreeMap<String, (&'a Workload, Service)>);

impl<'a> Services<'a> {
    pub fn of<'b>(starts: impl Iterator<Item = &'b Recorded>, inventory: &'a Inventory) -> Self {
        let titles: std::collections::BTreeSet<_> = starts.map(Recorded::workload).collect();
        let service = |workload: &'a Workload| {
            let labels = inventory.namespace_labels(&workload.namespace);
            Some((workload.title(), (workload, Service::of(workload, inventory, &labels, &NO_GUESS)?)))
        };
        Self(inventory.workloads.iter().filter(|own| titles.contains(&own.title())).filter_map(service).collect())
    }

    pub fn workload(&self, start: &Recorded) -> Option<&'a Workload> {
        Some(self.0.get(&start.workload())?.0)
    }

    /// Only a cost that was declared or measured. Wall time may have been spent waiting.
    pub fn cost(&self, start: &Recorded) -> Option<(Millis, Source)> {
        let (_, service) = self.0.get(&start.workload())?;
        matches!(service.source, Source::Annotation | Source::Profile).then_some((service.start.cpu, service.source))
    }

    pub fn is_guess(&self, start: &Recorded) -> bool {
        self.0.get(&start.workload()).is_none_or(|(_, service)| service.source.is_guess())
    }

    /// The middle one of the costs that are no guess.
    pub fn usual_cost(&self) -> Option<Millis> {
        let known = self.0.values().filter(|(_, service)| !service.source.is_guess());
        let mut costs: Vec<_> = known.map(|(_, service)| service.start.cpu).collect();
        costs.sort_unstable();
        costs.get(costs.len() / 2).copied()
    }

    /// Each workload that is thought to need others, with their titles. `None` is one that the reader can't see.
    pub fn order(&self, inventory: &Inventory) -> Vec<(String, Vec<Option<String>>)> {
        let key = |own: &Workload| Some(Owner::of(&own.pod)?.key(&own.namespace));
        let titles: BTreeMap<_, _> = inventory.workloads.iter().map(|own| (key(own), own)).collect();
        let needs = |(title, (_, service)): (&String, &(_, Service))| {
            let needs = &inventory.profiles.get(&service.pod.owner?)?.profile.needs;
            let needs: Vec<_> = needs.iter().map(|need| titles.get(&Some(need.owner)).map(|own| own.title())).collect();
            (!needs.is_empty()).then(|| (title.clone(), needs))
        };
        self.0.iter().filter_map(needs).collect()
    }

    pub fn cause_of_restart(&self, start: &Recorded) -> Option<Cause> {
        start.cause_of_restart(self.workload(start).map(|own| &own.pod))
    }
}
