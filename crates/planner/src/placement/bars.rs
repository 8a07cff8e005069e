//! The nodes that are closed to one workload's next pod, whatever room they have.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::api::core::v1::NodeSelectorTerm;

use crate::Machine;

/// What kept a pod off a node that had the CPU and memory for it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Obstacle {
    AntiAffinity,
    Affinity,
    Spread,
    Volume,
    Resource(String),
}

/// A topology spread constraint that must hold.
pub(super) struct Spread<'a> {
    pub key: &'a str,
    pub max_skew: u32,
    /// How many domains count, and the matching pods in those that have any.
    pub domains: usize,
    pub pods: BTreeMap<&'a str, u32>,
    pub counts_own_pods: bool,
}

impl Spread<'_> {
    fn allows(&self, machine: &Machine) -> bool {
        let fewest = || self.pods.values().min().copied().filter(|_| self.pods.len() >= self.domains).unwrap_or(0);
        let with_new = |domain| self.pods.get(domain).copied().unwrap_or(0) + u32::from(self.counts_own_pods);
        machine
            .domain(self.key)
            .map(with_new)
            .is_some_and(|pods| pods <= self.max_skew || pods <= self.max_skew + fewest())
    }
}

#[derive(Default)]
pub(crate) struct Bars<'a> {
    /// The topology domains that anti-affinity closes, by topology key.
    pub(super) closed: BTreeMap<&'a str, BTreeSet<&'a str>>,
    /// The keys by which its own replicas keep apart.
    pub(super) own_keys: Vec<&'a str>,
    /// For each term of its affinity: the key, and the domains that meet it. With `None` its first pod chooses one.
    pub(super) wanted: Vec<(&'a str, Option<BTreeSet<&'a str>>)>,
    pub(super) spreads: Vec<Spread<'a>>,
    /// The node affinity of each of the pod's volumes.
    pub volumes: Vec<&'a [NodeSelectorTerm]>,
    /// The last that was met.
    pub obstacle: Option<Obstacle>,
}

impl<'a> Bars<'a> {
    pub(super) fn close(&mut self, key: &'a str, machine: &'a Machine) {
        self.closed.entry(key).or_default().extend(machine.domain(key));
    }

    pub(super) fn to(&self, machine: &Machine) -> Option<Obstacle> {
        let is_in = |key: &str, domains: &BTreeSet<&str>| machine.domain(key).is_some_and(|own| domains.contains(own));
        let has_volume = |terms: &&[NodeSelectorTerm]| machine.landing.as_ref().is_none_or(|own| own.meets_any(terms));
        let obstacles = [
            (!self.volumes.iter().all(has_volume), Obstacle::Volume),
            (self.closed.iter().any(|(key, closed)| is_in(key, closed)), Obstacle::AntiAffinity),
            (
                self.wanted.iter().any(|(key, open)| open.as_ref().is_some_and(|open| !is_in(key, open))),
                Obstacle::Affinity,
            ),
            (!self.spreads.iter().all(|spread| spread.allows(machine)), Obstacle::Spread),
        ];
        obstacles.into_iter().find_map(|(applies, obstacle)| applies.then_some(obstacle))
    }

    pub(super) fn placed_on(&mut self, machine: &'a Machine) {
        self.own_keys.clone().into_iter().for_each(|key| self.close(key, machine));
        for (key, domains) in &mut self.wanted {
            domains.get_or_insert_with(|| machine.domain(key).into_iter().collect());
        }
        for spread in self.spreads.iter_mut().filter(|spread| spread.counts_own_pods) {
            machine.domain(spread.key).into_iter().for_each(|domain| *spread.pods.entry(domain).or_default() += 1);
        }
    }
}
