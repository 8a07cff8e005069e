//! The rules by which pods place each other: required pod affinity and anti-affinity, and topology spread.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use k8s_openapi::api::core::v1::{PodAffinityTerm, PodSpec, TopologySpreadConstraint};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::ResourceExt;
use kube::core::{Selector, SelectorExt};
use rampmeter_api::cluster::node::HOSTNAME;
use rampmeter_core::Labels;

use super::bars::{Bars, Spread};
use crate::{Inventory, Machine, Workload};

pub(crate) fn anti_affinity_terms(spec: &PodSpec) -> &[PodAffinityTerm] {
    let own = spec.affinity.as_ref().and_then(|affinity| affinity.pod_anti_affinity.as_ref());
    own.and_then(|own| own.required_during_scheduling_ignored_during_execution.as_deref()).unwrap_or_default()
}

pub(crate) fn affinity_terms(spec: &PodSpec) -> &[PodAffinityTerm] {
    let own = spec.affinity.as_ref().and_then(|affinity| affinity.pod_affinity.as_ref());
    own.and_then(|own| own.required_during_scheduling_ignored_during_execution.as_deref()).unwrap_or_default()
}

fn spread_constraints(spec: &PodSpec) -> impl Iterator<Item = &TopologySpreadConstraint> {
    spec.topology_spread_constraints.iter().flatten().filter(|own| own.when_unsatisfiable == "DoNotSchedule")
}

pub(super) fn has_rules(spec: &PodSpec) -> bool {
    anti_affinity_terms(spec).len() + affinity_terms(spec).len() + spread_constraints(spec).count() > 0
}

/// An index key of a namespace and a label, where `None` matches any. The index saves comparing each workload with all
/// others.
type Shelf<'a> = (Option<&'a str>, Option<(&'a str, &'a str)>);

fn shelves_of(workload: &Workload) -> impl Iterator<Item = Shelf<'_>> {
    let labels = workload.pod.labels().iter().map(|(key, value)| Some((key.as_str(), value.as_str()))).chain([None]);
    labels.flat_map(|label| [(Some(workload.namespace.as_str()), label), (None, label)])
}

/// A label that every pod which the selector matches has.
fn sure_label(selector: &Option<LabelSelector>) -> Option<(&str, &str)> {
    let stated = selector.iter().flat_map(|own| own.match_labels.iter().flatten());
    let required = selector.iter().flat_map(|own| own.match_expressions.iter().flatten());
    let required = required.filter_map(|own| match own.values.as_deref() {
        Some([only]) if own.operator == "In" => Some((&own.key, only)),
        _ => None,
    });
    stated.chain(required).next().map(|(key, value)| (key.as_str(), value.as_str()))
}

/// Every workload that the term selects is on this shelf.
fn shelf_for<'a>(owner: &'a Workload, term: &'a PodAffinityTerm) -> Shelf<'a> {
    let is_local = term.namespace_selector.is_none() && term.namespaces.as_ref().is_none_or(Vec::is_empty);
    (is_local.then_some(owner.namespace.as_str()), sure_label(&term.label_selector))
}

fn matches(selector: &Option<LabelSelector>, labels: &Labels) -> bool {
    selector.clone().and_then(|own| Selector::try_from(own).ok()).is_some_and(|own| own.matches(labels))
}

pub(crate) struct Neighbours<'a> {
    inventory: &'a Inventory,
    is_used: bool,
    /// Each with the nodes of its pods.
    placed: Vec<(&'a Workload, Vec<usize>)>,
    pods: HashMap<Shelf<'a>, Vec<usize>>,
    anti_affinities: HashMap<Shelf<'a>, Vec<(usize, &'a PodAffinityTerm)>>,
    /// How many domains count, for each kind of spread constraint that has been met.
    domains: HashMap<String, usize>,
}

impl<'a> Neighbours<'a> {
    pub fn new(inventory: &'a Inventory) -> Self {
        let is_used = inventory.workloads.iter().any(|own| has_rules(own.spec()));
        let (placed, pods, anti_affinities, domains) = Default::default();
        Self { inventory, is_used, placed, pods, anti_affinities, domains }
    }

    fn selects(&self, owner: &Workload, term: &PodAffinityTerm, other: &Workload) -> bool {
        let is_in_namespace = match shelf_for(owner, term).0 {
            Some(own) => own == other.namespace,
            None => {
                term.namespaces.iter().flatten().any(|name| *name == other.namespace)
                    || matches(&term.namespace_selector, &self.inventory.namespace_labels(&other.namespace))
            }
        };
        is_in_namespace && matches(&term.label_selector, other.pod.labels())
    }

    /// The node of each pod on the shelf whose workload is wanted.
    fn nodes_of(&self, shelf: Shelf<'a>, is_wanted: impl Fn(&Workload) -> bool) -> Vec<&'a Machine> {
        let placed = self.pods.get(&shelf).into_iter().flatten().map(|&index| &self.placed[index]);
        let nodes = placed.filter(|(other, _)| is_wanted(other)).flat_map(|(_, nodes)| nodes);
        nodes.map(|&node| &self.inventory.machines[node]).collect()
    }

    fn selected_by(&self, owner: &'a Workload, term: &'a PodAffinityTerm) -> Vec<&'a Machine> {
        self.nodes_of(shelf_for(owner, term), |other| self.selects(owner, term, other))
    }

    /// Unless it says otherwise, a node that is tainted or cordoned still counts as a domain.
    fn spread(&mut self, owner: &'a Workload, constraint: &'a TopologySpreadConstraint) -> Spread<'a> {
        let (spec, key, machines) = (owner.spec(), constraint.topology_key.as_str(), &self.inventory.machines);
        let honours_taints = constraint.node_taints_policy.as_deref() == Some("Honor");
        let counts = |machine: &&Machine| match honours_taints {
            true => machine.takes(spec) && !machine.is_cordoned,
            false => machine.landing.as_ref().is_none_or(|own| own.is_selected_by(spec)),
        };
        let count = || machines.iter().filter(counts).filter_map(|own| own.domain(key)).collect::<BTreeSet<_>>().len();
        let domains =
            *self.domains.entry(format!("{key} {honours_taints} {}", super::choice(spec))).or_insert_with(count);
        let is_counted = |other: &Workload| matches(&constraint.label_selector, other.pod.labels());
        let nodes = self.nodes_of((Some(&owner.namespace), sure_label(&constraint.label_selector)), is_counted);
        let mut pods = BTreeMap::new();
        nodes
            .into_iter()
            .filter(counts)
            .filter_map(|own| own.domain(key))
            .for_each(|own| *pods.entry(own).or_default() += 1);
        Spread {
            key,
            max_skew: constraint.max_skew.unsigned_abs(),
            domains: domains.max(constraint.min_domains.unwrap_or(0).unsigned_abs() as usize),
            pods,
            counts_own_pods: is_counted(owner),
        }
    }

    pub fn bars(&mut self, workload: &'a Workload) -> Bars<'a> {
        let mut bars = Bars::default();
        if !self.is_used {
            return bars;
        }
        let (spec, machines) = (workload.spec(), &self.inventory.machines);
        for term in anti_affinity_terms(spec) {
            self.selected_by(workload, term).into_iter().for_each(|machine| bars.close(&term.topology_key, machine));
            bars.own_keys.extend(self.selects(workload, term, workload).then_some(term.topology_key.as_str()));
        }
        let theirs = shelves_of(workload).filter_map(|shelf| self.anti_affinities.get(&shelf)).flatten();
        for &(other, term) in theirs.filter(|&&(other, term)| self.selects(self.placed[other].0, term, workload)) {
            self.placed[other].1.iter().for_each(|&node| bars.close(&term.topology_key, &machines[node]));
        }
        // Nodes that were made up may all be in one zone.
        let is_known = |key: &str| key == HOSTNAME || machines[0].landing.is_some();
        for term in affinity_terms(spec).iter().filter(|term| is_known(&term.topology_key)) {
            let nodes = self.selected_by(workload, term);
            let is_first = nodes.is_empty() && self.selects(workload, term, workload);
            let domains = nodes.into_iter().filter_map(|own| own.domain(&term.topology_key)).collect();
            bars.wanted.push((&term.topology_key, (!is_first).then_some(domains)));
        }
        bars.spreads = spread_constraints(spec).map(|constraint| self.spread(workload, constraint)).collect();
        bars
    }

    pub fn add(&mut self, workload: &'a Workload, nodes: &[usize]) {
        if self.is_used && !nodes.is_empty() {
            let index = self.placed.len();
            shelves_of(workload).for_each(|shelf| self.pods.entry(shelf).or_default().push(index));
            for term in anti_affinity_terms(workload.spec()) {
                self.anti_affinities.entry(shelf_for(workload, term)).or_default().push((index, term));
            }
            self.placed.push((workload, nodes.to_vec()));
        }
    }

    /// Its pods are gone.
    pub fn empty(&mut self, node: usize) {
        self.placed.iter_mut().for_each(|(_, nodes)| nodes.retain(|&own| own != node));
    }
}
