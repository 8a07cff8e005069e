//! The waiter and the longer probes of the chart's MutatingAdmissionPolicy. Policies run before webhooks, so a live
//! webhook takes them out again and decides afresh.

use json_patch::Patch;
use k8s_openapi::api::core::v1::Pod;
use serde_json::{Value, json};

use crate::admission::inject::{edit, patch};
use crate::names::{ADDED_PULL_SECRETS, BY_POLICY, INJECTED_BY, TICKET, TICKET_VOLUME, WAITER};
use crate::pod::{annotation, is_waiter, probes};

pub fn was_injected(pod: &Pod) -> bool {
    annotation(pod, INJECTED_BY) == Some(BY_POLICY)
}

fn remove(path: String) -> Value {
    json!({"op": "remove", "path": path})
}

fn remove_items<T>(field: &str, list: &mut Option<Vec<T>>, is_ours: impl Fn(&T) -> bool) -> Vec<Value> {
    let ours = list.iter().flat_map(|items| items.iter().enumerate().rev()).filter(|(_, item)| is_ours(item));
    let operations = ours.map(|(index, _)| remove(format!("/spec/{field}/{index}"))).collect();
    list.iter_mut().for_each(|items| items.retain(|item| !is_ours(item)));
    operations
}

/// Makes the pod what it was before the policy, and returns the patch that does the same.
pub fn undo(pod: &mut Pod) -> Patch {
    let secrets = annotation(pod, ADDED_PULL_SECRETS).unwrap_or_default().to_owned();
    let (true, Some(spec), Some(annotations)) = (was_injected(pod), &mut pod.spec, &mut pod.metadata.annotations)
    else {
        return Patch::default();
    };
    let mut operations = remove_items("initContainers", &mut spec.init_containers, is_waiter);
    // An earlier webhook may have copied the waiter's volume mount to a container of its own.
    let containers = spec.containers.iter().chain(spec.init_containers.iter().flatten());
    if containers.flat_map(|own| own.volume_mounts.iter().flatten()).all(|mount| mount.name != TICKET_VOLUME) {
        operations.extend(remove_items("volumes", &mut spec.volumes, |volume| volume.name == TICKET_VOLUME));
    }
    operations.extend(remove_items("imagePullSecrets", &mut spec.image_pull_secrets, |secret| {
        secrets.split(',').any(|name| !name.is_empty() && name == secret.name)
    }));
    // An earlier webhook may have added this annotation, and the API server refuses it once its container is gone.
    let app_armor = format!("container.apparmor.security.beta.kubernetes.io/{WAITER}");
    let present = [INJECTED_BY, ADDED_PULL_SECRETS, TICKET, &app_armor]
        .into_iter()
        .filter(|&key| annotations.remove(key).is_some());
    operations.extend(present.map(|key| remove(format!("/metadata/annotations/{}", key.replace('/', "~1")))));
    let mut whole = patch(operations);
    whole.0.extend(edit(pod, probes::undo).0);
    whole
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_patch_and_the_pod_both_lose_what_the_policy_added_and_no_more() {
        let proxy =
            |tries| json!({"name": "proxy", "restartPolicy": "Always", "startupProbe": {"failureThreshold": tries}});
        let mut object = json!({
            "metadata": {"annotations": {"a": "b", TICKET: "{}", INJECTED_BY: BY_POLICY, ADDED_PULL_SECRETS: "x,y",
                "probes.rampmeter.dev/proxy": "failureThreshold 3 to 9"}},
            "spec": {
                "containers": [{"name": "app"}],
                "initContainers": [{"name": "rampmeter", "args": ["wait"]}, proxy(9)],
                "volumes": [{"name": TICKET_VOLUME}],
                "imagePullSecrets": [{"name": "own"}, {"name": "x"}, {"name": "y"}],
            },
        });
        let mut pod: Pod = serde_json::from_value(object.clone()).unwrap();
        json_patch::patch(&mut object, &undo(&mut pod)).unwrap();
        let spec = json!({
            "containers": [{"name": "app"}],
            "initContainers": [proxy(3)],
            "volumes": [],
            "imagePullSecrets": [{"name": "own"}],
        });
        assert_eq!(object, json!({"metadata": {"annotations": {"a": "b"}}, "spec": spec}));
        assert_eq!(pod, serde_json::from_value(object).unwrap());
        assert!(undo(&mut pod).0.is_empty());
    }
}
