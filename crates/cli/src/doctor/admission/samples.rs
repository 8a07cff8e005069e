//! The pods to try in a namespace. Its own come first, since they already meet its rules.

use k8s_openapi::api::core::v1::{Affinity, Pod, PodTemplateSpec};
use kube::api::ObjectMeta;
use rampmeter_api::pod::has_opted_out;
use serde_json::{Value, json};

use crate::doctor::survey::{Survey, namespace_of};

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
    pub fn of(survey: &Survey, namespace: &str) -> Self {
        let deployments = survey.deployments.iter().flatten().filter(|own| namespace_of(*own) == namespace);
        let own = deployments.filter_map(|own| Some(pod(own.spec.as_ref()?.template.clone())));
        let size = json!({"cpu": "100m", "memory": "128Mi"});
        Self {
            own: own.filter(|pod| !has_opted_out(pod)).take(OWN_TEMPLATES).collect(),
            plain: [json!({}), json!({"requests": size, "limits": size})]
                .map(|size| pod(plain(survey, namespace, size))),
        }
    }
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
