//! Jitter for every loop and retry of ours, so that we never become a herd ourselves.
//!
//! As in Kubernetes, jitter only lengthens. A `draw` is uniform on `[0, 1)`.

use crate::Millis;

/// For leases, whose timing others rely on: 0 to 4% longer.
pub fn slight(period: Millis, draw: f64) -> Millis {
    lengthen(period, 0.04, draw)
}

/// For resyncs, back-offs and deadlines: 0 to 50% longer.
pub fn wide(period: Millis, draw: f64) -> Millis {
    lengthen(period, 0.5, draw)
}

fn lengthen(period: Millis, factor: f64, draw: f64) -> Millis {
    period.saturating_add((period as f64 * factor * draw) as Millis)
}

/// A pause that doubles with each failure.
#[derive(Clone, Debug)]
pub struct Backoff {
    first: Millis,
    longest: Millis,
    next: Millis,
}

impl Backoff {
    pub const fn new(first: Millis, longest: Millis) -> Self {
        Self { first, longest, next: first }
    }

    pub fn pause(&mut self, draw: f64) -> Millis {
        let pause = wide(self.next, draw);
        self.next = self.next.saturating_mul(2).min(self.longest);
        pause
    }

    pub fn reset(&mut self) {
        self.next = self.first;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn jitter_only_lengthens_and_stays_within_its_factor() {
        assert_eq!((slight(10_000, 0.0), slight(10_000, 0.999_999)), (10_000, 10_399));
        assert_eq!((wide(10_000, 0.0), wide(10_000, 0.999_999)), (10_000, 14_999));
    }

    #[test]
    fn a_backoff_doubles_up_to_its_longest_pause_and_resets() {
        let mut backoff = Backoff::new(100, 300);
        assert_eq!([0.0, 0.0, 0.0, 0.5].map(|draw| backoff.pause(draw)), [100, 200, 300, 375]);
        backoff.reset();
        assert_eq!(backoff.pause(0.0), 100);
    }
}
