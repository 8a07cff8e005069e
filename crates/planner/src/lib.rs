//! What a cluster's manifests cost, and how its wake would go or went. It needs no cluster, and reads and writes no file.
//!
//! Text becomes an [`Inventory`], that becomes a [`Scenario`], and [`simulate`] runs it under one [`Strategy`].
//! A [`Plan`] compares the strategies, and gives the verdict.

mod advice;
pub mod autoscaling;
mod break_even;
mod cost;
mod cron;
pub mod duration;
mod inventory;
mod manifest;
mod model;
mod outcome;
mod placement;
mod plan;
pub mod pressure;
mod quota;
mod report;
mod scenario;
mod seen;
mod service;
mod source;
mod steering;
pub mod timers;
mod verdict;
pub mod wake;
pub mod words;

pub use advice::{Advice, advise, long_waits};
pub use break_even::{BREAK_EVEN_RUNS, BreakEven};
pub use cost::Bound;
pub use inventory::{
    Inventory, KINDS, Kind, Machine, Reader, Resident, SLEEP_SECRET_PREFIX, Workload, fill_in_resources,
};
pub use manifest::{LARGEST_INPUT, Problem};
pub use model::simulate;
pub use outcome::Outcome;
pub use plan::{Plan, Runner};
pub use rampmeter_sim::{Run, Start, Strategy};
pub use report::report;
pub use scenario::{Assumptions, Event, Scenario, ScenarioError};
pub use source::Source;
