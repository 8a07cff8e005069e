//! Where rampmeter meets Kubernetes' objects: the public names, the CRDs, injection as a pure function, and pods and nodes
//! turned into the core's types.

pub mod autoscaler;
pub mod boost;
pub mod by_policy;
pub mod cgroup;
pub mod cheap;
pub mod inject;
pub mod job;
pub mod kubelet;
pub mod missed;
pub mod names;
pub mod node;
pub mod owner;
pub mod patience;
pub mod permit;
pub mod pod;
pub mod policy;
pub mod probes;
pub mod profile;
pub mod quantity;
pub mod rebalance;
pub mod refusal;
pub mod rescue;
pub mod resources;
pub mod shield;
pub mod sidecars;
pub mod slow;
mod stage;
pub mod start_log;
pub mod steer;
pub mod text;
pub mod usage;
pub mod waiter_health;
pub mod warmup;
