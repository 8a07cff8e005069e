//! A node, as far as placing pods and running them needs it.

use std::collections::BTreeMap;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::{Node, PodSpec};
use rampmeter_api::cluster::node::{HOSTNAME, Landing};
use rampmeter_api::pod::resources::amount;
use rampmeter_core::{Millis, Requests};

const USUAL_POD_LIMIT: u32 = 110;

#[derive(Clone, Debug)]
pub struct Machine {
    pub name: String,
    pub allocatable: Requests,
    pub most_pods: u32,
    /// Every resource that it states, such as its devices, in thousandths.
    pub(crate) resources: BTreeMap<String, u64>,
    /// `None` for a node that was made up, which takes any pod.
    pub(crate) landing: Option<Landing>,
    pub(crate) is_cordoned: bool,
    /// How long after the event it joins the cluster.
    pub arrives: Millis,
    pub(crate) created: Option<Timestamp>,
}

impl Machine {
    pub fn made_up(name: String, allocatable: Requests) -> Self {
        Self {
            name,
            allocatable,
            most_pods: USUAL_POD_LIMIT,
            resources: BTreeMap::new(),
            landing: None,
            is_cordoned: false,
            arrives: 0,
            created: None,
        }
    }

    /// Whether selectors and taints let the pod land here.
    pub(crate) fn takes(&self, spec: &PodSpec) -> bool {
        self.landing.as_ref().is_none_or(|landing| landing.could_receive(spec))
    }

    /// Its value of a topology key. A node that was made up is a domain of its own, whatever the key.
    pub(crate) fn domain(&self, key: &str) -> Option<&str> {
        match &self.landing {
            Some(landing) if key == HOSTNAME => Some(landing.hostname()),
            Some(landing) => landing.label(key),
            None => Some(&self.name),
        }
    }

    /// `None` if it doesn't say what it has.
    pub(super) fn of(node: &Node) -> Option<Self> {
        let status = node.status.as_ref()?;
        let has = |resource: &str| {
            amount(status.allocatable.as_ref(), resource).or(amount(status.capacity.as_ref(), resource))
        };
        let names = status.allocatable.iter().chain(&status.capacity).flat_map(BTreeMap::keys);
        Some(Self {
            resources: names.filter_map(|name| Some((name.clone(), has(name)?.millis()))).collect(),
            allocatable: Requests {
                millicores: Some(has("cpu")?.millis()).filter(|&millicores| millicores > 0)?,
                bytes: has("memory")?.units(),
            },
            most_pods: has("pods").map_or(USUAL_POD_LIMIT, |pods| u32::try_from(pods.units()).unwrap_or(u32::MAX)),
            arrives: 0,
            created: node.metadata.creation_timestamp.as_ref().map(|time| time.0),
            landing: Some(Landing::of(node)),
            name: node.metadata.name.clone()?,
            is_cordoned: node.spec.as_ref().is_some_and(|spec| spec.unschedulable == Some(true)),
        })
    }
}
