//! A real one-node Kubernetes cluster for tests, benchmarks and the demo, with fleets of slow starters to run on it.
//!
//! Everything blocks, and talks to the cluster through `kubectl` and `helm`, as an operator would. The crate is empty
//! on systems other than Linux.
#![cfg(target_os = "linux")]

mod binary;
mod cluster;
mod command;
mod dist;
mod fleet;
mod guest;
mod http;
mod image;
mod release;
mod tools;
mod wait;

pub use cluster::{
    Cluster, ContainerUsage, GuestNode, GuestRun, MetricsApi, NODE_ADDRESS, NODE_NAME, Options, Prometheus, REGISTRY,
    Runtime, cryptography, is_root, policy, promtool,
};
pub use command::{Run, cargo, workspace_root};
pub use dist::Dist;
pub use fleet::{DeployedFleet, Estimates, Fleet, Measurement, Probes, Program, Progress, SLOW_STARTER_IMAGE, Service};
pub use guest::{allowing_for_emulation, is_guest};
pub use http::get;
pub use image::{Blob, Image};
pub use release::{Release, ReleaseOptions};
pub use rustix::process::Signal;
pub use tools::{ACTIONLINT, CARGO_DENY, HELM, SHELLCHECK, Tool, kubernetes_minor};
pub use wait::{wait_for, wait_for_value};
