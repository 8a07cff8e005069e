//! What can be settled only once every object has been read.

use std::collections::BTreeSet;

use rampmeter_api::admission::boost::LimitRanges;
use rampmeter_api::cluster::node;
use rampmeter_api::names::{INSTALLATION, STARTUP_CPU, usual_architectures};
use rampmeter_api::pod::{self, probes};

use super::{Found, Reader, key};
use crate::inventory::autoscaler::Autoscaler;
use crate::inventory::{Inventory, Kind, Machine, history, limit_ranges, owners};

impl Reader {
    /// `shape_nodes` may change the nodes that were found.
    pub fn finish(mut self, shape_nodes: impl FnOnce(&mut Vec<Machine>)) -> Inventory {
        for ((namespace, _), items) in self.limit_ranges {
            self.admission.limit_ranges.entry(namespace).or_default().extend(items);
        }
        let mut inventory = Inventory { policies: self.policies.into_values().collect(), ..self.inventory };
        let ranges = self.admission.limit_ranges.iter();
        inventory.limit_ranges = ranges.map(|(namespace, items)| (namespace.clone(), LimitRanges::of(items))).collect();
        self.start_logs.into_iter().for_each(|(namespace, log)| inventory.starts.add_log(&namespace, log));
        for (name, node) in &self.nodes {
            inventory.foreign_nodes.extend(node::facts(node, &usual_architectures()).foreign);
            match Machine::of(node) {
                Some(machine) => inventory.machines.push(machine),
                None => inventory.notes.push(format!("Node {name} gives no CPU or no memory, and is left out.")),
            }
        }
        let real_machines = inventory.machines.clone();
        shape_nodes(&mut inventory.machines);
        inventory.foreign_nodes.retain(|_| inventory.machines.first().is_some_and(|own| own.landing.is_some()));

        inventory.not_planned = self
            .other_makers
            .into_iter()
            .filter(|(own, _)| !self.owning.contains(own) && inventory.shows(&own[1]))
            .map(|(_, title)| title)
            .collect();
        let twice = self.workloads.values().filter_map(|namesakes| namesakes.get(1));
        inventory.notes.extend(twice.map(|Found { origin, workload: own, .. }| {
            format!("{origin} has more than one {}. Each is counted.", own.title())
        }));
        let mut found: Vec<_> = self.workloads.into_values().flatten().collect();
        found.sort_by_key(|found| found.place);
        let mut workloads: Vec<_> = found.into_iter().map(|found| found.workload).collect();
        inventory.not_planned.extend(owners::lend_templates(&mut workloads, &self.workload_refs));
        let mut unknown_classes = BTreeSet::new();
        for workload in &mut workloads {
            let is_stored = workload.pod.status.as_ref().is_some_and(|status| status.phase.is_some());
            let spec = workload.pod.spec.get_or_insert_default();
            unknown_classes.extend(self.admission.admit(&workload.namespace, spec, is_stored));
            let ranges = self.admission.limit_ranges.get(&workload.namespace).filter(|_| !is_stored);
            workload.refusal = ranges.and_then(|items| limit_ranges::refusal(spec, items));
            if workload.misplaced_cost.is_some() && inventory.shows(&workload.namespace) {
                let (title, place) = (workload.title(), "spec.template.metadata.annotations");
                inventory.notes.push(format!("{title}: the controller reads {STARTUP_CPU} only in {place}."));
            }
            if workload.kind == Kind::Pod && workload.spec().node_name.is_some() && !pod::is_finished(&workload.pod) {
                inventory.bound.push(workload.pod.clone());
            }
            if workload.kind == Kind::DaemonSet {
                workload.replicas = inventory.machines.iter().filter(|node| node.takes(workload.spec())).count() as u32;
            }
        }
        let observed = history::observe_all(&inventory.bound, &real_machines, &self.counters);
        for pod in &inventory.bound {
            if let Some(counters) = self.counters.get(&key(&pod.metadata)) {
                self.loads.entry(key(&pod.metadata)).or_insert_with(|| history::mean_load(pod, counters));
            }
        }
        inventory.workloads = owners::fold_pods(workloads, &self.owners, &observed, &self.loads);
        let controller =
            inventory.workloads.iter().find(|own| own.kind == Kind::Deployment && own.name == INSTALLATION);
        inventory.longer_probes = controller.map(|own| probes::installed(own.spec())).unwrap_or_default();
        inventory.home = controller.map_or(INSTALLATION, |own| &own.namespace).into();
        for workload in &mut inventory.workloads {
            let target = (workload.kind.to_string(), workload.namespace.clone(), workload.name.clone());
            workload.awake_replicas = self.scalers.replicas(&target, workload.awake_replicas);
            workload.is_left_out &= !(workload.kind == Kind::CronJob && self.scalers.is_put_to_sleep(&target));
        }
        // In a cluster, KEDA has made the real one already.
        let scaled: BTreeSet<_> = inventory
            .autoscalers
            .iter()
            .map(|((at, _), own)| (at.clone(), own.kind.clone(), own.name.clone()))
            .collect();
        let is_new = |((at, _), own): &((String, String), Autoscaler)| {
            !scaled.contains(&(at.clone(), own.kind.clone(), own.name.clone()))
        };
        inventory.autoscalers.extend(self.scaled_objects.into_iter().filter(is_new));
        let unknown = |name| format!("RuntimeClass {name} is not in the input, so any overhead of it is left out.");
        inventory.notes.extend(unknown_classes.into_iter().map(unknown));
        inventory
    }
}
