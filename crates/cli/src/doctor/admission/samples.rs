//! The pods to try in a namespace. Its own come first, since they already meet its rules.

use k8s_openapi::api::apps::v1::StatefulSet;
use k8s_openapi::api::batch::v1::{CronJob, Job};
use k8s_openapi::api::core::v1::{Affinity, PersistentVolumeClaimVolumeSource, Pod, PodSpec, PodTemplateSpec, Volume};
use kube::api::{ListParams, ObjectMeta};
use kube::{Client, ResourceExt};
use rampmeter_api::pod::{has_opted_out, is_paced};
use serde_json::{Value, json};

use crate::doctor::survey::{Survey, list_in, namespace_of};

/// Of each kind.
const OWN_TEMPLATES: usize = 3;
/// Never pulled.
const ANY_IMAGE: &str = "registry.k8s.io/pause:3.10";

/// What keeps the controller on nodes that can run its image. A pod that could land elsewhere gets no waiter.
pub fn supported_nodes(survey: &Survey) -> Option<&Affinity> {
    survey.controller.as_ref().ok()?.as_ref()?.spec.as_ref()?.template.spec.as_ref()?.affinity.as_ref()
}

pub struct Samples {
    pub own: Vec<Pod>,
    /// Without resources and with them: a LimitRange may refuse any size that we pick, and a quota a pod with none.
    pub plain: [Pod; 2],
}

impl Samples {
    pub fn of(survey: &Survey, namespace: &str, jobs: Vec<PodTemplateSpec>) -> Self {
        let deployments = survey.deployments.iter().flatten().filter(|own| namespace_of(*own) == namespace);
        let stateful_sets = survey.stateful_sets.iter().flatten().filter(|own| namespace_of(*own) == namespace);
        let pods = survey.pods.iter().flatten().filter(|own| namespace_of(*own) == namespace);
        let own = [
            first_few(deployments.filter_map(|own| Some(own.spec.as_ref()?.template.clone()))),
            first_few(stateful_sets.filter_map(with_claims)),
            first_few(jobs.into_iter()),
            first_few(pods.map(as_template)),
        ];
        let size = json!({"cpu": "100m", "memory": "128Mi"});
        Self {
            own: own.concat(),
            plain: [json!({}), json!({"requests": size, "limits": size})]
                .map(|size| pod(plain(survey, namespace, size))),
        }
    }
}

/// The templates of the CronJobs and Jobs that the user may list.
pub async fn of_jobs(client: &Client, namespace: &str) -> Vec<PodTemplateSpec> {
    let cron_jobs = list_in::<CronJob>(client, Some(namespace), ListParams::default()).await.unwrap_or_default();
    let jobs = list_in::<Job>(client, Some(namespace), ListParams::default()).await.unwrap_or_default();
    let scheduled = cron_jobs.into_iter().filter_map(|own| own.spec?.job_template.spec);
    scheduled.chain(jobs.into_iter().filter_map(|own| own.spec)).map(|job| job.template).collect()
}

fn first_few(templates: impl Iterator<Item = PodTemplateSpec>) -> Vec<Pod> {
    templates.map(pod).filter(|pod| !has_opted_out(pod) && !is_paced(pod)).take(OWN_TEMPLATES).collect()
}

/// Its containers mount volumes that only its controller adds.
fn with_claims(set: &StatefulSet) -> Option<PodTemplateSpec> {
    let spec = set.spec.as_ref()?;
    let mut template = spec.template.clone();
    let volumes = template.spec.as_mut()?.volumes.get_or_insert_default();
    for name in spec.volume_claim_templates.iter().flatten().map(ResourceExt::name_any) {
        let claim = PersistentVolumeClaimVolumeSource { claim_name: name.clone(), read_only: None };
        volumes.retain(|volume| volume.name != name);
        volumes.push(Volume { name, persistent_volume_claim: Some(claim), ..Default::default() });
    }
    Some(template)
}

/// A pod that a tool has made is the only record of that tool's template.
fn as_template(pod: &Pod) -> PodTemplateSpec {
    let spec = pod.spec.clone().map(|spec| PodSpec { node_name: None, ephemeral_containers: None, ..spec });
    PodTemplateSpec { metadata: Some(pod.metadata.clone()), spec }
}

fn pod(template: PodTemplateSpec) -> Pod {
    let ObjectMeta { labels, annotations, .. } = template.metadata.unwrap_or_default();
    let metadata = ObjectMeta { generate_name: Some("doctor-".into()), labels, annotations, ..Default::default() };
    Pod { metadata, spec: template.spec, status: None }
}

/// Meets the `restricted` Pod Security level, with an image that the namespace is known to allow if there is one.
fn plain(survey: &Survey, namespace: &str, resources: Value) -> PodTemplateSpec {
    let mut pods = survey.pods.iter().flatten().filter(|pod| namespace_of(*pod) == namespace);
    let image = pods.find_map(|pod| pod.spec.as_ref()?.containers.first()?.image.as_deref());
    let container = json!({
        "name": "app",
        "image": image.unwrap_or(ANY_IMAGE),
        "resources": resources,
        "securityContext": {
            "allowPrivilegeEscalation": false,
            "capabilities": {"drop": ["ALL"]},
            "readOnlyRootFilesystem": true,
            "runAsNonRoot": true,
            "seccompProfile": {"type": "RuntimeDefault"},
        },
    });
    let template = json!({"spec": {"containers": [container], "affinity": supported_nodes(survey)}});
    serde_json::from_value(template).expect("the template above is well formed")
}
