//! Durations as people read them.

use rampmeter_core::{Millis, SECOND};

pub fn seconds(duration: Millis) -> u64 {
    duration.div_ceil(SECOND)
}

pub fn text(duration: Millis) -> String {
    format!("{:#}", jiff::SignedDuration::from_secs(seconds(duration) as i64))
}
