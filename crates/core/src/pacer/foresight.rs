//! Whether a time in the forecast is worth telling. The forecast guesses high to be safe, which would mislead people.

use crate::Millis;
use crate::estimate::cost::Job;

/// The CPU time of the starts that a pod waits for.
#[derive(Default)]
pub(super) struct Work {
    known: f64,
    guessed: f64,
}

impl Work {
    pub fn of(jobs: &[Job]) -> Self {
        let mut work = Self::default();
        jobs.iter().for_each(|job| work.add(job));
        work
    }

    pub fn add(&mut self, job: &Job) {
        *if job.is_guess || job.is_stalled { &mut self.guessed } else { &mut self.known } += job.work;
    }

    /// A `time` of the forecast, unless it rests mostly on guesses.
    pub fn foresee(&self, time: Millis) -> Option<Millis> {
        (self.guessed <= self.known).then_some(time)
    }
}
