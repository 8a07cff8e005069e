//! Where a start's cost comes from.

use serde::Serialize;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Source {
    Annotation,
    Profile,
    /// A profile of starts that were all killed.
    #[serde(rename = "profile")]
    KilledStarts,
    /// A profile that was learned without the kubelet's counters.
    #[serde(rename = "profile")]
    TimedStarts,
    Guess,
    Flag,
    /// The kubelet's counter of a running pod, which also holds what it has used since its start.
    Counters,
    /// The time that a running pod took to turn Ready.
    History,
}
