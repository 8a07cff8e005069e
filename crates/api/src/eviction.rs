//! Which pods may be replaced, and why.

pub mod rebalance;
pub mod rescue;
