//! What the model takes a start to cost. The core ranks annotations and profiles, and only what the controller never
//! sees is added here: the command line, and the past of running pods.

use rampmeter_core::{self as core, Cost, Learned, Millis};
use rampmeter_sim::Start;
use serde::Serialize;

use crate::{Source, Workload};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Bound {
    AtLeast,
    AtMost,
}

impl Source {
    pub fn words(self) -> &'static str {
        match self {
            Self::Annotation => "its annotation",
            Self::Profile => "its StartProfile",
            Self::KilledStarts => "its StartProfile of killed starts (at least)",
            Self::TimedStarts => "its StartProfile of times to Ready (at most, to within 2s)",
            Self::Guess => "a guess",
            Self::Flag => "--startup-cpu",
            Self::Counters => "a running pod's CPU counter (at most)",
            Self::History => "a running pod's time to Ready (at most)",
        }
    }

    pub fn bound(self) -> Option<Bound> {
        match self {
            Self::KilledStarts => Some(Bound::AtLeast),
            Self::TimedStarts | Self::Counters | Self::History => Some(Bound::AtMost),
            Self::Annotation | Self::Profile | Self::Guess | Self::Flag => None,
        }
    }

    /// The true cost may be any amount higher.
    pub fn is_guess(self) -> bool {
        matches!(self, Self::Guess | Self::KilledStarts)
    }

    /// The start may have spent that time waiting, so the true cost may be far lower.
    pub fn is_wall_time(self) -> bool {
        matches!(self, Self::TimedStarts | Self::History)
    }
}

pub(crate) struct Estimate {
    pub start: Start,
    pub source: Source,
    /// What killed starts have shown that it needs at least.
    pub least: Millis,
    /// Otherwise its threads are taken to fill its CPU limit, or else its request.
    pub knows_threads: bool,
}

impl Estimate {
    pub fn of(workload: &Workload, pod: &core::Pod, stored: Option<&Learned>, guess: Millis) -> Self {
        let learned = stored.and_then(|own| Some((own.profile.cost()?, own.workload == pod.workload)));
        let declared = pod.declared_cost.or(workload.misplaced_cost);
        let ranked = Cost::rank(declared, learned.map(|(cost, is_same)| cost.in_version(is_same)));
        let given = pod.share.limit_millicores.unwrap_or(pod.share.request_millicores).max(1000);
        let start = Start {
            cpu: ranked.expected as Millis,
            wait: ranked.wait as Millis,
            millicores: ranked.cores.map_or(given, |cores| (cores * 1000.0) as u64),
            tail: stored.and_then(|own| own.profile.tail()).map_or(0, |tail| tail.cpu),
        };
        let estimate = |start, source| Self { start, source, least: 0, knows_threads: ranked.cores.is_some() };
        // A loose upper bound says nothing unless it is below the guess.
        let observed = workload.observed.filter(|own| !own.is_masked || own.start.cpu < guess);
        match (learned.map(|(cost, _)| cost.source), observed) {
            _ if let Some(cpu) = workload.stated_cost => estimate(Start { cpu, ..start }, Source::Flag),
            _ if ranked.source == core::Source::Declared => estimate(start, Source::Annotation),
            (Some(core::Source::Counters), _) => estimate(start, Source::Profile),
            (Some(core::Source::WallTime), None) => estimate(start, Source::TimedStarts),
            (Some(core::Source::WallTime), Some(own)) if own.source == Source::History => {
                estimate(start, Source::TimedStarts)
            }
            (_, Some(own)) => Self { knows_threads: true, ..estimate(own.start, own.source) },
            (Some(_), None) => Self {
                least: start.cpu,
                ..estimate(Start { cpu: start.cpu.max(guess), ..start }, Source::KilledStarts)
            },
            (None, None) => estimate(Start { cpu: guess, ..start }, Source::Guess),
        }
    }
}
