//! The objects and readings around a pod, turned into the core's types.

pub mod autoscaler;
pub mod job;
pub mod kubelet;
pub mod node;
pub mod usage;
