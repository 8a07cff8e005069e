//! Whether rampmeter is installed and switched on.

use super::command::Command;
use super::finding::{Check, Finding, Read, Unread};
use super::survey::Survey;

pub fn check(survey: &Survey) -> Read<Vec<Finding>> {
    Ok(vec![match &survey.installation {
        Err(Unread::NotInstalled) => Check::Installation.fault(
            "rampmeter is not installed: no MutatingWebhookConfiguration of that name points to a Service.",
            "Install the Helm chart, or choose another cluster with --context.",
        ),
        Err(why) => return Err(why.into()),
        Ok(installation) if installation.is_paused => Check::Installation
            .warning("Pacing is paused, so no pod is held.", "Switch it on again:")
            .run(Command::rampmeter("resume")),
        Ok(installation) => Check::Installation.ok(format!("Installed in the namespace {}.", installation.namespace)),
    }])
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::doctor::finding::Level;
    use crate::doctor::fixtures::{levels, survey};

    #[test]
    fn absence_is_a_fault_and_a_pause_is_a_warning() {
        let mut survey = survey();
        assert_eq!(levels(check(&survey)), [Level::Ok]);
        survey.installation.as_mut().unwrap().is_paused = true;
        assert_eq!(levels(check(&survey)), [Level::Warning]);
        survey.installation = Err(Unread::NotInstalled);
        assert_eq!(levels(check(&survey)), [Level::Fault]);
    }
}
