//! Whole wakes on a virtual clock.

mod faults;
mod model;
mod properties;
