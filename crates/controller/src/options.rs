//! What the controller is started with.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::NodeSelector;
use rampmeter_api::admission::inject::Image;
use rampmeter_core::{LongerProbes, Millis};

#[derive(Clone, Debug)]
pub struct Options {
    /// Where the controller itself runs.
    pub namespace: String,
    pub pod_name: String,
    pub node_selector: BTreeMap<String, String>,
    /// The required node affinity of the controller's own pods.
    pub node_affinity: NodeSelector,
    pub image: Image,
    pub max_wait: Millis,
    /// `max_wait` is only where holds begin: they are extended while the queue moves.
    pub max_wait_grows: bool,
    pub longer_probes: LongerProbes,
    pub webhook_port: u16,
    pub health_port: u16,
    pub tickets_per_second: u32,
    pub learns_order: bool,
    /// With either, it has the right to evict.
    pub rescue: bool,
    pub rebalance: bool,
    /// It has the right to resize.
    pub boost: bool,
    pub autoscaling: Autoscaling,
    pub kubelets: Kubelets,
}

#[derive(Clone, Copy, Debug)]
pub struct Autoscaling {
    pub serves_api: bool,
    pub exports: bool,
    pub default_warmup: Millis,
}

#[derive(Clone, Debug)]
pub struct Kubelets {
    pub read: bool,
    pub verify_certificate: bool,
    /// DER certificates to verify against, in place of the cluster's CA.
    pub authorities: Option<Vec<Vec<u8>>>,
}
