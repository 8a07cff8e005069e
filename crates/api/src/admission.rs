//! What we change in a pod as it is created, and how we tell that a change was missed or did harm.

pub mod boost;
pub mod by_policy;
pub mod cheap;
pub mod inject;
pub mod missed;
pub mod refusal;
pub mod shield;
pub mod steer;
pub mod waiter_health;
