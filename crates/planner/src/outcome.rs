//! How one strategy did.

use rampmeter_core::{Learned, Millis};
use rampmeter_sim::{Strategy, Trace};

use crate::duration::text;

#[derive(Clone, Debug)]
pub struct Outcome {
    pub strategy: Strategy,
    /// When the last pod was Ready, or else the horizon.
    pub ended: Millis,
    /// Tickets and Events that the controller wrote.
    pub writes: u64,
    /// Those of the namespaces that are not told of.
    pub(crate) restarts_of_others: u64,
    pub(crate) learned: Vec<(u64, Learned)>,
    /// One for each pod that had to start, and is told of.
    pub(crate) traces: Vec<Trace>,
    /// The change in the number of busy cores in each second.
    pub(crate) cpu_changes: Vec<f64>,
}

impl Outcome {
    pub(crate) fn merge(mut self, other: Self) -> Self {
        self.cpu_changes.resize(self.cpu_changes.len().max(other.cpu_changes.len()), 0.0);
        self.cpu_changes.iter_mut().zip(other.cpu_changes).for_each(|(own, change)| *own += change);
        self.traces.extend(other.traces);
        self.learned.extend(other.learned);
        Self { ended: self.ended.max(other.ended), writes: self.writes + other.writes, ..self }
    }

    pub(crate) fn only_of(mut self, is_shown: impl Fn(&Trace) -> bool) -> Self {
        let others: Vec<_> = self.traces.extract_if(.., |trace| !is_shown(trace)).collect();
        self.restarts_of_others = others.iter().map(|trace| u64::from(trace.restarts)).sum();
        let last = self.traces.iter().try_fold(0, |last, trace| Some(trace.ready_at?.max(last)));
        Self { ended: last.filter(|_| !others.is_empty()).unwrap_or(self.ended), ..self }
    }

    pub fn ready_pods(&self) -> usize {
        self.traces.iter().filter(|trace| trace.ready_at.is_some()).count()
    }

    /// `None` if the horizon came first, as is the mean.
    pub fn all_ready(&self) -> Option<Millis> {
        (self.ready_pods() == self.traces.len() && !self.traces.is_empty()).then_some(self.ended)
    }

    pub fn mean_ready(&self) -> Option<Millis> {
        self.all_ready()?;
        Some(self.traces.iter().filter_map(|trace| trace.ready_at).sum::<Millis>() / self.traces.len() as Millis)
    }

    /// The cells of a table: all Ready, mean Ready and restarts.
    pub fn figures(&self) -> [String; 3] {
        let unsettled = || format!("{} of {} in {}", self.ready_pods(), self.traces.len(), text(self.ended));
        [
            self.all_ready().map_or_else(unsettled, text),
            self.mean_ready().map_or("-".into(), text),
            self.restarts().to_string(),
        ]
    }

    /// The restarts that followed an app's own exit.
    pub(crate) fn exits(&self) -> u64 {
        self.traces.iter().map(|trace| u64::from(trace.exits)).sum()
    }

    pub fn restarts(&self) -> u64 {
        self.traces.iter().map(|trace| u64::from(trace.restarts)).sum()
    }
}
