//! Users' rules: limits, dependencies, scheduling gates, steering, longer probes, boosts and warm-ups.

pub mod boost;
pub mod gates;
pub mod hold;
pub mod needs;
pub mod probes;
pub mod rebalance;
pub mod rules;
pub mod steer;
pub mod terms;
pub mod told;
pub mod warmup;
