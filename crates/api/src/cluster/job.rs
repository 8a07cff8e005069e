//! A Job, trimmed to what `after` needs.

use k8s_openapi::api::batch::v1::Job;
use kube::ResourceExt;
use rampmeter_core as core;

/// `None` for one that is being deleted, and for a CronJob's: a backup must not hold a rollout.
pub fn facts(job: &Job) -> Option<core::Job> {
    let is_scheduled = job.owner_references().iter().any(|owner| owner.kind == "CronJob");
    let spec = job.spec.as_ref().filter(|_| !is_scheduled && job.metadata.deletion_timestamp.is_none())?;
    let conditions = || job.status.iter().flat_map(|status| status.conditions.iter().flatten());
    let is = |name: &str| conditions().any(|own| own.type_ == name && own.status == "True");
    Some(core::Job {
        labels: spec.template.metadata.as_ref().and_then(|own| own.labels.clone()).unwrap_or_default(),
        created: job.creation_timestamp().map_or(0, |time| time.0.as_second()),
        has_succeeded: (is("Complete") || is("Failed")).then(|| is("Complete")),
    })
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn a_job_has_ended_only_when_its_conditions_say_so_and_a_cron_jobs_is_left_out() {
        let outcome = |owner: &str, status: Value| {
            let owners = json!([{"apiVersion": "batch/v1", "kind": owner, "name": "a", "uid": "u"}]);
            let job = json!({"metadata": {"ownerReferences": owners}, "spec": {"template": {}}, "status": status});
            facts(&serde_json::from_value(job).unwrap()).map(|job| job.has_succeeded)
        };
        let ended = |name: &str| json!({"conditions": [{"type": name, "status": "True"}]});
        assert_eq!(outcome("Other", json!({"failed": 1, "succeeded": 1})), Some(None));
        assert_eq!(outcome("Other", ended("Complete")), Some(Some(true)));
        assert_eq!(outcome("Other", ended("Failed")), Some(Some(false)));
        assert_eq!(outcome("CronJob", json!({})), None);
    }
}
