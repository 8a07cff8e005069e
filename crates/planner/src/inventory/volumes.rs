//! Which nodes a pod's persistent volumes tie it to.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{NodeSelectorTerm, PersistentVolumeClaimSpec, PersistentVolumeSpec, PodSpec};

/// The names of the pod's PersistentVolumeClaims.
pub(super) fn claims(spec: &PodSpec) -> Vec<String> {
    spec.volumes
        .iter()
        .flatten()
        .filter_map(|own| Some(own.persistent_volume_claim.as_ref()?.claim_name.clone()))
        .collect()
}

/// Claims are keyed by namespace and name.
#[derive(Debug, Default)]
pub(crate) struct Volumes {
    node_affinities: BTreeMap<String, Vec<NodeSelectorTerm>>,
    volume_of_claim: BTreeMap<(String, String), String>,
    access_modes: BTreeMap<(String, String), Vec<String>>,
}

impl Volumes {
    pub(super) fn add_volume(&mut self, name: String, spec: PersistentVolumeSpec) {
        let claim = spec.claim_ref.and_then(|claim| claim.namespace.zip(claim.name));
        if let Some(claim) = claim {
            self.volume_of_claim.entry(claim).or_insert(name.clone());
        }
        let required = spec.node_affinity.and_then(|affinity| affinity.required);
        self.node_affinities.extend(required.map(|required| (name, required.node_selector_terms)));
    }

    pub(super) fn add_claim(&mut self, key: (String, String), spec: PersistentVolumeClaimSpec) {
        self.volume_of_claim.extend(spec.volume_name.map(|volume| (key.clone(), volume)));
        self.access_modes.insert(key, spec.access_modes.unwrap_or_default());
    }

    /// A node must meet one of these terms to have the claim's volume.
    pub fn node_affinity(&self, namespace: &str, claim: &str) -> Option<&[NodeSelectorTerm]> {
        Some(self.node_affinities.get(self.volume_of_claim.get(&(namespace.into(), claim.into()))?)?)
    }

    /// Whether so many pods, on so many nodes, may be more than the claim serves at once.
    pub fn is_overshared(&self, namespace: &str, claim: &str, pods: usize, nodes: usize) -> bool {
        let falls_short = |mode: &String| match mode.as_str() {
            "ReadWriteOncePod" => pods > 1,
            "ReadWriteOnce" => nodes > 1,
            _ => false,
        };
        let modes = self.access_modes.get(&(namespace.into(), claim.into()));
        modes.is_some_and(|modes| !modes.is_empty() && modes.iter().all(falls_short))
    }
}
