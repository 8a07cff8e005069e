//! Paced workloads with a sidecar that starts ahead of the waiter, though its probes can kill it.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{Container, Pod};
use rampmeter_api::pod::probes::kills_after;
use rampmeter_api::pod::sidecars::{REMEDY, paceable, unpaced};
use rampmeter_core::{MINUTE, Millis, duration};

use super::finding::{Check, Finding, Read};
use super::killed::workload;
use super::survey::{Survey, namespace_of};

/// Meshes and longer probes give a proxy minutes to start, which even a crowded node rarely uses up. A sidecar with at least this
/// much is listed without a warning.
const AMPLE_PATIENCE: Millis = MINUTE;

pub fn check(survey: &Survey) -> Read<Vec<Finding>> {
    let mut worst = BTreeMap::<_, Finding>::new();
    let pods = survey.pods.as_ref()?.iter().filter(|pod| pod.metadata.deletion_timestamp.is_none());
    for pod in pods.filter(|pod| survey.covers(namespace_of(*pod))) {
        let Some(finding) = judge(pod) else { continue };
        let workload = workload(pod);
        if worst.get(&workload).is_none_or(|known| known.level < finding.level) {
            worst.insert(workload.clone(), finding.about(workload));
        }
    }
    let all_good = "No sidecar that its probes can kill starts ahead of a waiter.";
    Ok(Check::Sidecars.ok_if_none(worst.into_values().collect(), all_good))
}

fn init<'a>(pod: &'a Pod, name: &str) -> Option<&'a Container> {
    pod.spec.as_ref()?.init_containers.iter().flatten().find(|init| init.name == name)
}

/// Whether the container is a sidecar that would start ahead of the waiter in a new pod too.
fn is_out_of_reach(pod: &Pod, container: &str) -> bool {
    init(pod, container).is_some() && !pod.spec.iter().flat_map(paceable).any(|sidecar| sidecar.name == container)
}

fn judge(pod: &Pod) -> Option<Finding> {
    let (patience, name) =
        unpaced(pod).into_iter().filter_map(|name| Some((kills_after(init(pod, name)?)?, name))).min()?;
    let message = format!(
        "The sidecar {name} starts ahead of the waiter, so it is not paced. Its probes allow {}.",
        duration::text(patience)
    );
    Some(match patience {
        AMPLE_PATIENCE.. => Check::Sidecars.ok(message),
        _ if is_out_of_reach(pod, name) => Check::Sidecars.warning(message, REMEDY),
        _ => Check::Sidecars.warning(message, "Replace its pods. In new ones the waiter goes ahead of the sidecar."),
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::doctor::finding::Level;
    use crate::doctor::fixtures::{killed_sidecar, levels, with_pods};

    #[test]
    fn a_sidecar_ahead_of_the_waiter_is_one_warning_for_its_workload() {
        let remedies = |inits: &[&str]| -> Vec<_> {
            let findings = check(&with_pods(["a", "b"].map(|name| killed_sidecar(name, inits)))).unwrap();
            findings.into_iter().filter_map(|finding| finding.remedy).collect()
        };
        assert_eq!(remedies(&["proxy", "migrate", "rampmeter"]), [REMEDY]);
        assert!(remedies(&["proxy", "rampmeter"])[0].starts_with("Replace"));
        assert!(remedies(&["migrate", "rampmeter", "proxy"]).is_empty());
        assert!(remedies(&["proxy", "migrate"]).is_empty());
    }

    #[test]
    fn a_long_probe_ends_the_warning() {
        let mut pod = killed_sidecar("a", &["proxy", "migrate", "rampmeter"]);
        pod["spec"]["initContainers"][0]["startupProbe"]["failureThreshold"] = 600.into();
        assert_eq!(levels(check(&with_pods([pod]))), [Level::Ok]);
    }
}
