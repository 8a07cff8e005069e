//! Where rampmeter meets Kubernetes' objects: the public names, the CRDs, injection as a pure function, and pods and nodes
//! turned into the core's types.

pub mod admission;
pub mod cluster;
pub mod crd;
pub mod eviction;
pub mod facts;
pub mod names;
pub mod pod;
pub mod quantity;
pub mod text;
