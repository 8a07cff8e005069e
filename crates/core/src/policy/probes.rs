//! Longer probes: how much patience a paced container is given, so that no start is killed for being in a crowd.

use crate::{MINUTE, Millis};

/// Margin: a start still ends in time if the crowd makes it this many times slower.
const SLOWDOWN: Millis = 4;
/// Margin: the least that is added. A full node of the cheapest starts is through in this time.
const LEAST_ADDED: Millis = MINUTE;
/// Margin: the most that is added, since a start that hangs is restarted that much later.
const MOST_ADDED: Millis = 5 * MINUTE;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum LongerProbes {
    #[default]
    Auto,
    Off,
    /// Exactly this much more.
    By(Millis),
}

impl LongerProbes {
    /// The patience of a container whose owner gave it `own`. A policy's `min_patience` holds even when this is off.
    pub fn patience(self, own: Millis, min_patience: Option<Millis>) -> Millis {
        let added = match self {
            Self::Auto => own.saturating_mul(SLOWDOWN - 1).clamp(LEAST_ADDED, MOST_ADDED),
            Self::Off => 0,
            Self::By(added) => added,
        };
        own.saturating_add(added).max(min_patience.unwrap_or(0))
    }

    /// The same in whole steps, such as a probe's periods. It rounds up, unless only rounding down keeps within the bounds.
    pub fn steps(self, own: Millis, min_patience: Option<Millis>, step: Millis) -> u64 {
        let steps = (self.patience(own, min_patience) - own).div_ceil(step);
        let least = LEAST_ADDED.max(min_patience.unwrap_or(0).saturating_sub(own));
        steps - u64::from(self == Self::Auto && steps * step > MOST_ADDED && (steps - 1) * step >= least)
    }
}
