//! `warm_cpu_utilization`: served as an aggregated API, and exported for Prometheus.

mod api;
mod callers;
mod export;
mod registration;
mod values;

use rampmeter_core::Millis;

pub(crate) use api::routes;
pub(crate) use callers::{AnyCertificate, follow_front_proxy};
pub(crate) use export::keep_exported;
pub(crate) use registration::keep_registered;
pub(crate) use values::FirstReady;

const GROUP: &str = "custom.metrics.k8s.io";
const VERSION: &str = "v1beta2";

#[derive(Clone, Copy, Debug)]
pub struct Autoscaling {
    pub serves_api: bool,
    pub exports: bool,
    pub default_warmup: Millis,
}
