//! Whole wakes on a virtual clock.

mod across_nodes;
mod faults;
mod model;
mod order;
mod policies;
mod properties;
