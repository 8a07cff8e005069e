//! Whole wakes on a virtual clock.

mod across_nodes;
mod after;
mod before_nodes;
mod by_hand;
mod faults;
mod fleets;
mod leaders;
mod learning;
mod model;
mod moves;
mod namespaces;
mod needs;
mod night;
mod order;
mod policies;
mod probes;
mod properties;
mod relabelling;
mod told;
mod wakes;
mod writes;
