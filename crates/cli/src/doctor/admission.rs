//! Whether each paced namespace admits an injected pod, by dry runs.
//!
//! A refusal is held against the waiter only if the same pod passes once it has opted out.

mod samples;

use futures::{StreamExt, stream};
use k8s_openapi::api::core::v1::Pod;
use kube::api::PostParams;
use kube::{Api, Client, ResourceExt};
use rampmeter_api::names::{DISABLED, PACING};
use rampmeter_api::pod;

use self::samples::Samples;
use super::command::Command;
use super::finding::{Check, Finding, Object, Read, Unread};
use super::namespaces::is_paced;
use super::policies;
use super::survey::Survey;
use crate::output::some_of;

const NAMESPACES_AT_ONCE: usize = 4;

#[derive(Clone, Debug, PartialEq, Eq)]
enum Outcome {
    Injected,
    NotInjected,
    WaiterRefused(String),
    /// For a reason that has nothing to do with the waiter.
    Refused(String),
    NoRight,
}

pub async fn check(client: &Client, survey: &Survey) -> Read<Vec<Finding>> {
    if matches!(survey.installation, Err(Unread::NotInstalled)) {
        return Err(Unread::NotInstalled);
    }
    if survey.is_paused() {
        return Ok(vec![Check::Admission.skipped("No pod is injected while pacing is paused.")]);
    }
    let is_open = |name: &str| survey.namespace(name).is_some_and(|own| own.metadata.deletion_timestamp.is_none());
    let names = survey.namespaces.as_ref()?.keys().map(String::as_str);
    let names = names.filter(|name| survey.covers(name) && is_paced(survey, name) && is_open(name));
    let trials = stream::iter(names).map(|name| async move {
        let (pods, dry_run) =
            (Api::namespaced(client.clone(), name), PostParams { dry_run: true, field_manager: None });
        let samples = Samples::of(survey, name, samples::of_jobs(client, name).await);
        (name, try_all(samples, async |pod| pods.create(&dry_run, pod).await).await)
    });
    Ok(judge(survey, trials.buffered(NAMESPACES_AT_ONCE).collect().await))
}

/// Stops at the first pod that settles the question.
async fn try_all(Samples { own, plain }: Samples, create: impl AsyncFn(&Pod) -> kube::Result<Pod>) -> Outcome {
    for pod in own {
        // It may be exempt, so its getting no waiter shows nothing.
        match try_one(pod, &create).await {
            Outcome::NotInjected | Outcome::Refused(_) => {}
            settled => return settled,
        }
    }
    let [bare, sized] = plain;
    match try_one(bare, &create).await {
        // The second try also gets past a default memory limit that exempts the first, and one slow webhook call.
        first @ (Outcome::NotInjected | Outcome::Refused(_)) => match try_one(sized, &create).await {
            Outcome::Refused(_) => first,
            second => second,
        },
        settled => settled,
    }
}

async fn try_one(mut pod: Pod, create: &impl AsyncFn(&Pod) -> kube::Result<Pod>) -> Outcome {
    match create(&pod).await {
        Ok(admitted) if pod::waiter(&admitted).is_some() || pod::is_gated(&admitted) => Outcome::Injected,
        Ok(_) => Outcome::NotInjected,
        // Admission answers 403 too, so only the wording tells that it was the authorizer.
        Err(kube::Error::Api(status)) if status.is_forbidden() && status.message.contains("cannot create resource") => {
            Outcome::NoRight
        }
        Err(kube::Error::Api(status)) if matches!(status.code, 400 | 403 | 422) => {
            pod.labels_mut().insert(PACING.into(), DISABLED.into());
            if create(&pod).await.is_ok() {
                Outcome::WaiterRefused(status.message)
            } else {
                Outcome::Refused(status.message)
            }
        }
        Err(error) => Outcome::Refused(format!("{:#}", crate::cluster::explain(error))),
    }
}

fn judge(survey: &Survey, outcomes: Vec<(&str, Outcome)>) -> Vec<Finding> {
    let (mut findings, mut injected, mut not_injected, mut no_right) = (vec![], vec![], vec![], vec![]);
    for (name, outcome) in outcomes {
        let about = |finding: Finding| finding.about(Object::global("Namespace", name));
        match outcome {
            Outcome::Injected => injected.push(name),
            Outcome::NotInjected => not_injected.push(name),
            Outcome::NoRight => no_right.push(name),
            Outcome::WaiterRefused(words) if policies::may_boost(survey, name) => findings.push(about(Check::Admission.fault(
                format!("A pod is refused with the waiter and its boost, and admitted without them: {words}"),
                "If that policy caps CPU limits, set boost.cpu to its cap. Else let it allow the init container rampmeter.",
            ))),
            Outcome::WaiterRefused(words) => findings.push(about(Check::Admission.fault(
                format!("A pod is refused with the waiter, and admitted without it: {words}"),
                format!("Let that policy allow the init container rampmeter, or take {PACING} off the namespace."),
            ))),
            Outcome::Refused(words) => findings.push(about(Check::Admission.warning(
                format!("It is not known whether paced pods are admitted, since each sample is refused unpaced too: {words}"),
                "Run this again once the namespace has a workload or a pod that its policies admit.",
            ))),
        }
    }
    if !not_injected.is_empty() {
        let message = format!("New pods get no waiter, and so start unpaced, in {}.", some_of(&not_injected));
        let remedy = "Put right any fault above. Else injection has stopped itself, and its Events or log say why:";
        // Otherwise the trial pods may only have been exempt, for a node that can't run the image.
        let is_certain = samples::supported_nodes(survey).is_some();
        let events = Command::kubectl(["get", "events", "-A", "--field-selector=source=rampmeter,type=Warning"]);
        let mut finding = Check::Admission.fault_if(is_certain, message, remedy).run(events);
        finding.commands.extend(survey.installation.iter().map(|installation| installation.logs()));
        findings.push(finding);
    }
    if !no_right.is_empty() {
        let message = format!("You may not create pods in {}, so no dry run was made there.", some_of(&no_right));
        findings.push(Check::Admission.skipped(message));
    }
    if !injected.is_empty() {
        findings.push(Check::Admission.ok(format!("An injected pod is admitted in {}.", some_of(&injected))));
    }
    if findings.is_empty() {
        findings.push(Check::Admission.skipped("There is no paced namespace to try."));
    }
    findings
}

#[cfg(test)]
mod tests {
    use kube::core::Status;
    use serde_json::json;

    use super::*;
    use crate::doctor::finding::Level;
    use crate::doctor::fixtures::{from, levels, survey};

    /// Answers as a pod's name tells it to.
    async fn api_server(pod: &Pod) -> kube::Result<Pod> {
        let refuse = |code, words| Err(kube::Error::Api(Status::failure(words, "").with_code(code).boxed()));
        match (pod.name_any().as_str(), pod.labels().contains_key(PACING)) {
            ("good", _) => Ok(from(json!({"spec": {"initContainers": [{"name": "rampmeter", "args": ["wait"]}]}}))),
            ("unknown-image", false) => refuse(403, "unknown image"),
            ("unlucky", false) => refuse(500, "etcd is busy"),
            ("teamless", _) => refuse(422, "a pod needs a team"),
            ("stranger", _) => refuse(403, r#"User "x" cannot create resource "pods""#),
            _ => Ok(pod.clone()),
        }
    }

    async fn outcome(own: &str, plain: [&str; 2]) -> Outcome {
        let pod = |name: &str| from(json!({"metadata": {"name": name}}));
        try_all(Samples { own: vec![pod(own)], plain: plain.map(pod) }, api_server).await
    }

    #[tokio::test]
    async fn the_waiter_is_blamed_only_for_what_passes_without_it() {
        assert_eq!(outcome("unknown-image", ["good"; 2]).await, Outcome::WaiterRefused("unknown image".into()));
        assert_eq!(outcome("teamless", ["teamless"; 2]).await, Outcome::Refused("a pod needs a team".into()));
        assert_eq!(outcome("unlucky", ["unlucky"; 2]).await, Outcome::Refused("etcd is busy".into()));
        assert_eq!(outcome("stranger", ["good"; 2]).await, Outcome::NoRight);
    }

    #[tokio::test]
    async fn only_a_plain_pod_shows_that_injection_is_off() {
        assert_eq!(outcome("untouched", ["teamless", "good"]).await, Outcome::Injected);
        assert_eq!(outcome("untouched", ["teamless"; 2]).await, Outcome::Refused("a pod needs a team".into()));
        assert_eq!(outcome("teamless", ["untouched", "teamless"]).await, Outcome::NotInjected);
    }

    #[test]
    fn a_missing_waiter_is_a_fault_once_the_trial_pod_is_known_to_deserve_one() {
        let outcomes = || vec![("a", Outcome::NotInjected), ("b", Outcome::NoRight), ("c", Outcome::Injected)];
        assert_eq!(levels(Ok(judge(&survey(), outcomes()))), [Level::Warning, Level::Skipped, Level::Ok]);
        let controller = Ok(Some(from(json!({"spec": {"template": {"spec": {"affinity": {}}}}}))));
        assert_eq!(judge(&Survey { controller, ..survey() }, outcomes())[0].level, Level::Fault);
    }
}
