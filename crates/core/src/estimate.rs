//! Turns measurements into estimates: what a start costs, how far it has got, and what else loads its node. Nothing
//! here decides when a pod goes.

pub mod cost;
pub mod counters;
pub mod load;
pub mod profile;
pub mod profiles;
mod sample;
pub mod start;
pub mod tail;

use crate::{Millis, SECOND};

/// Margin: starts of one workload differ by about this factor.
pub(crate) const SPREAD: f64 = 1.2;
/// Kubernetes: it stamps a container's start, a pod's Ready and a reading in whole seconds.
const ROUNDING: Millis = SECOND;
/// Measured: the time from a change on the node to our hearing of it, while the kubelet is setting up dozens of pods.
pub(crate) const LATEST_NEWS: Millis = 5 * SECOND;
