//! Every decision that rampmeter takes, with no I/O, clock or Kubernetes type.
//!
//! The controller and the planner each drive this crate: they tell [`Pacer`] the [`News`] and the time, and make the
//! writes that come back. The waiter's program does the same with [`waiter::Waiter`]. Random draws are passed in, so
//! every run can be repeated.
//!
//! The README beside this crate explains the rules. To read the decision, start at
//! `admit`. The comment on each constant says what kind it is: a fact of `Kubernetes`, a `Measured` latency, or a
//! safety `Margin`.

mod admit;
mod cpu;
pub mod duration;
mod estimate;
mod guards;
pub mod jitter;
mod pacer;
mod pod;
mod policy;
mod protocol;
pub mod rescue;

pub use cpu::{Share, Tier, cpu_shares, cpu_weight};
pub use estimate::cost::{Cost, Source};
pub use estimate::counters::{ContainerCounter, Counter, PodCounters};
pub use estimate::profile::{
    Basis, Confidence, LONGEST_START_CPU, NEEDS_KEPT, Need, Profile, SAMPLES_KEPT, Sample, TAILS_KEPT,
};
pub use estimate::profiles::Learned;
pub use estimate::tail::{Reading, Tail};
pub use guards::{image_guard, refusals};
pub use pacer::cluster::News;
pub use pacer::outlook::{NodeOutlook, PolicyOutlook, Tally};
pub use pacer::{DEFAULT_WRITES_PER_SECOND, Pacer, Write};
pub use pod::{Exit, Gate, Job, Labels, Patience, Pod, PodId, ReadySignal, Requests, Stage};
pub use policy::hold::{Awaited, Hold, Notice};
pub use policy::probes::LongerProbes;
pub use policy::rules::DepartedStart;
pub use policy::steer::{AVOID_WEIGHTS, Avoid, NEUTRAL_WEIGHT};
pub use policy::terms::{Dependency, HoldAt, Limits, Policy, Rate, Selector, Terms};
pub use policy::told::{QueuedPod, Told};
pub use policy::{boost, needs, rebalance, warmup};
pub use protocol::reason::Reason;
pub use protocol::ticket::{DEFAULT_MAX_WAIT, Order, Report, Ticket, TicketError, Went};
pub use protocol::waiter;

/// A duration, or a point on the driver's monotonic clock.
pub type Millis = u64;

pub const SECOND: Millis = 1000;
pub const MINUTE: Millis = 60 * SECOND;
