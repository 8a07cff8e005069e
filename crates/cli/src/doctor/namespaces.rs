//! Which namespaces have opted in, and which only seem to have.

use rampmeter_api::admission::inject::SYSTEM_NAMESPACES;
use rampmeter_api::names::{DISABLED, ENABLED, OBSERVE, PACING};

use super::command::Command;
use super::finding::{Check, Finding, Object, Read};
use super::survey::Survey;
use crate::output::some_of;

/// Whether its pods get no waiter, whatever its label says.
pub fn is_exempt(survey: &Survey, namespace: &str) -> bool {
    SYSTEM_NAMESPACES.contains(&namespace) || survey.installation.as_ref().is_ok_and(|own| own.namespace == namespace)
}

pub fn is_paced(survey: &Survey, namespace: &str) -> bool {
    survey.pacing(namespace) == Some(ENABLED) && !is_exempt(survey, namespace)
}

pub fn enable(namespace: &str) -> Command {
    Command::kubectl(["label", "--overwrite", "namespace", namespace, &format!("{PACING}={ENABLED}")])
}

pub fn check(survey: &Survey) -> Read<Vec<Finding>> {
    let (mut findings, mut paced, mut observed) = (Vec::new(), Vec::new(), Vec::new());
    for name in survey.namespaces.as_ref()?.keys().filter(|name| survey.covers(name)) {
        let warning = match survey.pacing(name) {
            Some(ENABLED) if is_exempt(survey, name) => Check::Namespaces
                .warning(
                    "Its label has no effect: system namespaces and rampmeter's own are never paced.",
                    "Remove it:",
                )
                .run(Command::kubectl(["label", "namespace", name, &format!("{PACING}-")])),
            Some(ENABLED) => {
                paced.push(name);
                continue;
            }
            Some(OBSERVE) => {
                observed.push(name);
                continue;
            }
            None | Some(DISABLED) => continue,
            Some(other) => Check::Namespaces
                .warning(format!("{PACING} is {other:?}, which does nothing."), "Make it enabled or observe:")
                .run(enable(name)),
        };
        findings.push(warning.about(Object::global("Namespace", name)));
    }
    for (names, state) in [(paced, "Paced"), (observed, "Only observed")] {
        if !names.is_empty() {
            findings.push(Check::Namespaces.ok(format!("{state}: {}.", some_of(&names))));
        }
    }
    if findings.is_empty() {
        findings.push(none_is_labelled(survey));
    }
    Ok(findings)
}

fn none_is_labelled(survey: &Survey) -> Finding {
    match survey.scope.as_deref() {
        Some(name) if is_exempt(survey, name) => Check::Namespaces.ok(format!("{name} is never paced.")),
        Some(name) => Check::Namespaces
            .warning("It has not opted in, so its pods start unpaced.", "Label it:")
            .about(Object::global("Namespace", name))
            .run(enable(name)),
        None => Check::Namespaces
            .warning("No namespace has opted in, so nothing is paced.", "Label each one that should be:")
            .run(enable("NAME")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::doctor::finding::Level;
    use crate::doctor::fixtures::{levels, namespaces, survey};

    #[test]
    fn a_label_that_does_nothing_is_a_warning() {
        let namespaces = namespaces(&[("bank", "true"), ("rampmeter", ENABLED), ("shop", ENABLED), ("x", DISABLED)]);
        assert_eq!(levels(check(&Survey { namespaces, ..survey() })), [Level::Warning, Level::Warning, Level::Ok]);
    }

    #[test]
    fn so_is_having_no_label_within_the_scope() {
        let mut survey = Survey { namespaces: namespaces(&[("bank", DISABLED), ("shop", OBSERVE)]), ..survey() };
        assert_eq!(levels(check(&survey)), [Level::Ok]);
        survey.scope = Some("bank".into());
        assert_eq!(levels(check(&survey)), [Level::Warning]);
    }
}
