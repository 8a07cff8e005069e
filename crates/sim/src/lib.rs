//! A discrete-event model of nodes and their kubelets, for the planner, the core's tests and the benchmarks.
//!
//! Under [`Strategy::Rampmeter`] it drives the real core and the real waiter. It shares no arithmetic with them, so that
//! it can catch their errors.

mod agenda;
mod cluster;
mod control;
mod counters;
mod cpu;
mod faults;
mod kubelet;
mod model;
mod moves;
mod probing;
mod replica;
mod waiting;

pub use cluster::{Cluster, Machine, Placed, Probe, Probes, Run, Service, Start, Strategy};
pub use faults::Log;
pub use kubelet::{LAUNCH_CPU, LEAST_LATENCY, POD_WORK, WAITER_WORK};
pub use model::{Ending, Model};
pub use replica::{Activity, Trace};
