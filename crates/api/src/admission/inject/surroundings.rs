//! What injection needs to know beyond the pod.

use k8s_openapi::api::core::v1::LimitRange;
use rampmeter_core::{HoldAt, LongerProbes, Millis, Ticket};

use crate::cluster::node::ForeignNode;
use crate::pod::resources::{ResourceList, amount};

/// The waiter's image.
#[derive(Clone, Debug)]
pub struct Image {
    pub reference: String,
    pub architectures: Vec<String>,
    /// Secrets that every paced namespace has.
    pub pull_secrets: Vec<String>,
}

/// The least that a LimitRange lets a container ask for.
#[derive(Clone, Debug, PartialEq)]
pub struct Minimums(pub(super) Vec<ResourceList>);

impl Minimums {
    pub fn of(range: &LimitRange) -> Self {
        let items = range.spec.iter().flat_map(|spec| &spec.limits).filter(|item| item.type_ == "Container");
        Self(items.filter_map(|item| item.min.clone()).collect())
    }

    pub(crate) fn millicores(&self) -> u64 {
        self.0.iter().filter_map(|list| amount(Some(list), "cpu")).max().map_or(0, |cpu| cpu.millis())
    }
}

/// What a pod's stored StartProfile says about it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Habits {
    pub relies_on_kill: bool,
    pub is_cheap: bool,
}

impl Habits {
    pub fn of(profile: &rampmeter_core::Profile) -> Self {
        Self { relies_on_kill: profile.relies_on_kill, is_cheap: profile.is_cheap() }
    }

    /// Other images may cost more, but most likely hang in the same way.
    pub fn in_version(self, is_same: bool) -> Self {
        Self { is_cheap: self.is_cheap && is_same, ..self }
    }
}

pub struct Surroundings<'a> {
    pub namespace: &'a str,
    pub image: &'a Image,
    pub minimums: &'a [Minimums],
    pub foreign_nodes: &'a [ForeignNode],
    pub first_ticket: Ticket,
    pub min_patience: Option<Millis>,
    pub hold_at: HoldAt,
    /// A policy of the pod can hold it.
    pub can_hold: bool,
    /// The installation's setting.
    pub longer_probes: LongerProbes,
    pub habits: Habits,
}
