//! Every decision that rampmeter takes, with no I/O, clock or Kubernetes type.
//!
//! A driver feeds [`Pacer`] what it sees and the time, and carries out the [`Action`]s that come back. The waiter's
//! driver does the same with [`waiter::Waiter`]. Random draws are passed in, so every run can be repeated.

mod cost;
mod forecast;
pub mod image_guard;
pub mod jitter;
mod node;
mod pacer;
mod pod;
pub mod refusals;
mod share;
mod start;
mod ticket;
pub mod waiter;

pub use pacer::{Action, Notice, Pacer};
pub use pod::{Patience, Pod, PodId, ReadySignal, Stage};
pub use share::{Share, Tier};
pub use ticket::{DEFAULT_MAX_WAIT, Order, Reason, Report, Ticket, TicketError, Went};

/// A duration, or a point on the driver's monotonic clock.
pub type Millis = u64;

pub const SECOND: Millis = 1000;
pub const MINUTE: Millis = 60 * SECOND;
