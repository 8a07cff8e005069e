//! What the controller writes to the cluster. Tickets go first, and the other writers wait while a release does.

pub mod blocked;
pub mod boosts;
pub mod disruption;
pub mod events;
mod evict;
pub mod missed;
pub mod permit;
pub mod profiles;
pub mod rebalance;
pub mod rescue;
pub mod start_logs;
pub mod statuses;
pub mod tickets;
