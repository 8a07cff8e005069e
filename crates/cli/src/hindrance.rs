//! What keeps a pod from being rescued, in words that `rescue` and `why` share.

use rampmeter_api::eviction::rescue::words;
use rampmeter_api::names::{ENABLED, PACING};
use rampmeter_core::rescue::{Case, Consent, Obstacle};

use crate::presence::Controller;
use crate::survey::Survey;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Hindrance {
    /// Completes "because".
    pub cause: String,
    pub remedy: String,
    /// It may pass by itself while a rescue goes on.
    pub may_pass: bool,
}

impl Hindrance {
    pub fn lasting(cause: impl Into<String>, remedy: impl Into<String>) -> Self {
        Self { cause: cause.into(), remedy: remedy.into(), may_pass: false }
    }

    pub fn passing(cause: impl Into<String>, remedy: impl Into<String>) -> Self {
        Self { may_pass: true, ..Self::lasting(cause, remedy) }
    }

    /// The first that the survey alone shows.
    pub fn of(survey: &Survey, case: &Case, consent: Consent) -> Option<Self> {
        if !case.needs_replacing(consent) {
            return Some(Self::lasting(words::finding(case), words::remedy(case)));
        }
        let unpaced = || Self::to_pacing(survey, &case.pod.id.namespace);
        let Some(obstacle) = case.obstacle(consent) else { return unpaced() };
        let (cause, remedy) = words::obstacle(obstacle);
        match obstacle {
            Obstacle::Ready => unpaced().or(Some(Self::passing(cause, remedy))),
            _ => Some(Self::lasting(cause, remedy)),
        }
    }

    fn to_pacing(survey: &Survey, namespace: &str) -> Option<Self> {
        let label = format!("`kubectl label --overwrite namespace {namespace} {PACING}={ENABLED}`");
        let lacks_label = survey.lacks_label(namespace);
        let (cause, remedy) = match (survey.presence.controller, survey.presence.controller.absence()) {
            (Controller::NotInstalled, Some(cause)) if lacks_label => (cause, format!("Install it, and run {label}.")),
            (Controller::NotInstalled, Some(cause)) => (cause, "Install it.".into()),
            (_, Some(cause)) => (cause, "`rampmeter doctor` tells what keeps it from running.".into()),
            _ if survey.presence.is_paused => ("pacing is paused", "Run `rampmeter resume`.".into()),
            _ if survey.presence.home == namespace => ("it is in rampmeter's own namespace", "Move it.".into()),
            _ if lacks_label => ("its namespace has not opted in", format!("Run {label}.")),
            _ => return None,
        };
        Some(Self::lasting(format!("its replacement would not be paced: {cause}"), remedy))
    }
}
