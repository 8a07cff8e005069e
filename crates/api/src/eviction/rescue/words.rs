//! A rescue's findings in plain words, the same in `rescue`, `why` and Events.

use rampmeter_core::rescue::{Case, Cause, Finding, Obstacle, Seconds};
use rampmeter_core::{Millis, SECOND, duration};

use super::{Refusal, SAFE_TO_EVICT};

pub fn seconds(time: Seconds) -> String {
    duration::text(time.max(0) as Millis * SECOND)
}

/// Completes "because", and is equal for pods that fail in the same way.
pub fn finding(case: &Case) -> String {
    let container = &case.container.name;
    match (case.finding, &case.container.trouble, case.crash.as_ref().map(|crash| crash.cause)) {
        (Finding::Crowded, ..) => "its probes killed it while other starts took the CPU".into(),
        (Finding::Doomed, ..) => "it is starting unpaced among so many others that its probes will kill it".into(),
        (Finding::TooSlow, ..) => "it is too slow for its probes even alone".into(),
        (Finding::NeedsBoost, ..) => "it is too slow under its own CPU limit, and only a new pod gets a boost".into(),
        (Finding::KilledAlone, ..) => "its probes killed it with no other start in its way".into(),
        (Finding::FailedPaced, ..) => "it was paced and killed all the same, and no replica of it has started".into(),
        (_, Some(reason), _) => format!("its container {container} can't be run ({reason})"),
        (_, _, Some(Cause::OutOfMemory)) => format!("its container {container} ran out of memory"),
        (_, _, Some(Cause::Exit(code))) => format!("its container {container} exited by itself, with code {code}"),
        _ => format!("its container {container} was ended by a signal, and not by a probe of its start"),
    }
}

/// What to do about a pod that a replacement would not help.
pub fn remedy(case: &Case) -> &'static str {
    match (case.finding, case.crash.as_ref().map(|crash| crash.cause)) {
        _ if case.container.trouble.is_some() => "`kubectl describe pod` shows what it lacks.",
        (Finding::OwnFault, Some(Cause::OutOfMemory)) => "Raise its memory limit.",
        (Finding::TooSlow, _) => {
            "Raise its CPU limit, give it a boost with a StartPolicy, or lengthen its startup probe."
        }
        (Finding::FailedPaced, _) => {
            "`kubectl logs --previous` shows how far it got. If something that it needs was down and is back, \
             `rampmeter rescue --again` gives it another try."
        }
        (Finding::KilledAlone, _) => {
            "`kubectl logs --previous` shows how far it got. If it is only slow, raise its CPU limit or lengthen its \
             startup probe."
        }
        (Finding::Interrupted, _) => "The kubelet restarts it.",
        _ => "`kubectl logs --previous` shows why.",
    }
}

/// The cause, which completes "because", and what to do about it.
pub fn obstacle(obstacle: Obstacle) -> (&'static str, String) {
    let (cause, remedy) = match obstacle {
        Obstacle::Bare => {
            ("no owner would replace it", "Stop it yourself, and create it again once the node is quiet.")
        }
        Obstacle::Job => (
            "an eviction would count as a failure of its Job",
            "Suspend the Job until the node is quiet, or let it retry.",
        ),
        Obstacle::NodeAgent => {
            ("it belongs to its node, and is never paced", "It restarts by itself once the node is quiet.")
        }
        Obstacle::UnknownOwner => {
            ("rampmeter can't tell whether its owner would replace it", "If it would, delete the pod yourself.")
        }
        Obstacle::StatefulSet => ("it belongs to a StatefulSet", "Run `rampmeter rescue`."),
        Obstacle::Exempt => ("its replacement would not be paced", "`rampmeter why` gives the cause."),
        Obstacle::SidecarOutOfReach => ("no waiter can hold its sidecar", crate::pod::sidecars::REMEDY),
        Obstacle::Protected => (
            "it is annotated safe-to-evict=false or do-not-disrupt",
            "If it may go, remove the annotation or delete the pod yourself.",
        ),
        Obstacle::LocalData => {
            let remedy =
                format!("If the data may go, pass --delete-emptydir-data or annotate the pod {SAFE_TO_EVICT}=true.");
            return ("it would lose the data in an emptyDir or ephemeral volume", remedy);
        }
        Obstacle::NodeClosed => (
            "its node is cordoned or under pressure, so a replacement might find no node",
            "Uncordon or drain the node.",
        ),
        Obstacle::Ready => {
            ("it is Ready, though it may still be starting", "It can be replaced once it is killed again.")
        }
    };
    (cause, remedy.into())
}

/// The same for an eviction that the API server refuses.
pub fn refusal(refusal: &Refusal) -> (String, String) {
    match refusal {
        Refusal::Budget(words) => (
            format!("a PodDisruptionBudget forbids its eviction ({words})"),
            "Set unhealthyPodEvictionPolicy: AlwaysAllow in that budget's spec. It then protects only Ready pods."
                .into(),
        ),
        Refusal::Changed => ("it changed before it could be evicted".into(), "Try again.".into()),
        Refusal::Other(words) => {
            (format!("its eviction is refused ({words})"), "Put that right, and try again.".into())
        }
    }
}
