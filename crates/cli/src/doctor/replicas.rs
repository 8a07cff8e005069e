//! Whether the controller is running.

use k8s_openapi::api::apps::v1::Deployment;
use rampmeter_api::names::INSTALLATION;

use super::command::Command;
use super::finding::{Check, Finding, Read};
use super::survey::Survey;

pub fn ready(deployment: &Deployment) -> i32 {
    deployment.status.as_ref().and_then(|status| status.ready_replicas).unwrap_or(0)
}

pub fn check(survey: &Survey) -> Read<Vec<Finding>> {
    let home = &survey.installation.as_ref()?.namespace;
    let Some(deployment) = survey.controller.as_ref()? else {
        let message = format!("The Deployment {INSTALLATION} is missing from {home}, so new pods start unpaced.");
        return Ok(vec![Check::Replicas.fault(message, "Run `helm upgrade` on the release to bring it back.")]);
    };
    let (wanted, ready) = (deployment.spec.as_ref().and_then(|spec| spec.replicas).unwrap_or(1), ready(deployment));
    let finding = if wanted == 0 {
        let remedy = "Exclude it from whatever scales workloads down at night, and scale it up:";
        Check::Replicas
            .fault("The controller is scaled to zero, so new pods start unpaced.", remedy)
            .run(Command::kubectl(["scale", "-n", home, "deployment", INSTALLATION, "--replicas=2"]))
    } else if ready < wanted {
        let effect = if ready == 0 { ", so new pods start unpaced" } else { "" };
        let own_pods = format!("app.kubernetes.io/name={INSTALLATION}");
        Check::Replicas
            .fault_if(ready == 0, format!("Ready replicas: {ready} of {wanted}{effect}."), "See what stops them:")
            .run(Command::kubectl(["describe", "replicasets,pods", "-n", home, "-l", &own_pods]))
    } else {
        Check::Replicas.ok(format!("Ready replicas: {ready} of {wanted}."))
    };
    Ok(vec![finding])
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::doctor::finding::Level;
    use crate::doctor::fixtures::{from, levels, survey};

    #[test]
    fn only_having_no_ready_replica_is_a_fault() {
        for (wanted, ready, level) in
            [(2, 2, Level::Ok), (2, 1, Level::Warning), (2, 0, Level::Fault), (0, 0, Level::Fault)]
        {
            let deployment = from(json!({"spec": {"replicas": wanted}, "status": {"readyReplicas": ready}}));
            assert_eq!(levels(check(&Survey { controller: Ok(Some(deployment)), ..survey() })), [level]);
        }
        assert_eq!(levels(check(&Survey { controller: Ok(None), ..survey() })), [Level::Fault]);
    }
}
