//! Random pods. Their amounts lie on both sides of the waiter's caps and on the bounds of the settings.

use rand::RngExt;
use rand::rngs::StdRng;
use serde_json::{Value, json};

pub const RUNTIME_CLASSES: [&str; 2] = ["crun", "kata"];
/// Both ascending.
const CPU: [&str; 8] = ["0", "5m", "40m", "100m", "150m", "200m", "500m", "2"];
const MEMORY: [&str; 8] = ["16Mi", "32Mi", "50M", "64Mi", "100Mi", "128Mi", "256Mi", "1Gi"];

#[derive(Clone, Copy, PartialEq)]
enum Sizing {
    Nothing,
    Guaranteed,
    /// Requests and limits for all, as quotas and LimitRanges want them.
    Complete,
    Careless,
}

#[derive(Clone, Copy, PartialEq)]
enum Hardening {
    None,
    Root,
    /// Restricted, by fields of the pod that containers inherit.
    ByPod,
    ByContainer,
}

pub fn pick<T: Clone>(random: &mut StdRng, choices: &[T]) -> T {
    choices[random.random_range(0..choices.len())].clone()
}

fn resources(random: &mut StdRng, sizing: Sizing) -> Value {
    let mut resources = json!({});
    if sizing == Sizing::Nothing {
        return resources;
    }
    for (resource, amounts) in [("cpu", CPU), ("memory", MEMORY)] {
        let request = if random.random_bool(0.7) { random.random_range(3..6) } else { random.random_range(0..8) };
        let limit = if sizing == Sizing::Guaranteed { request } else { (request + random.random_range(0..3)).min(7) };
        for (side, index) in [("requests", request), ("limits", limit)] {
            if sizing != Sizing::Careless || random.random_bool(0.5) {
                resources[side][resource] = amounts[index].into();
            }
        }
    }
    for (resource, amounts) in
        [("ephemeral-storage", ["1Mi", "1Gi"]), ("hugepages-2Mi", ["2Mi", "64Mi"]), ("example.test/gpu", ["1", "2"])]
    {
        if random.random_bool(0.1) {
            resources["limits"][resource] = pick(random, &amounts).into();
        }
    }
    resources
}

fn container(random: &mut StdRng, name: String, sizing: Sizing, hardening: Hardening) -> Value {
    let mut security = match hardening {
        Hardening::None => json!({}),
        Hardening::Root => json!({"runAsUser": 0}),
        _ => json!({"allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]}}),
    };
    if hardening == Hardening::ByContainer {
        security["runAsNonRoot"] = true.into();
        security["runAsUser"] = pick(random, &[None, Some(1000)]).into();
        security["seccompProfile"] = json!({"type": "RuntimeDefault"});
    }
    json!({"name": name, "image": "app.test/app:1", "resources": resources(random, sizing), "securityContext": security})
}

pub fn generate(random: &mut StdRng) -> Value {
    use {Hardening as H, Sizing as S};
    let sizing = pick(random, &[S::Nothing, S::Guaranteed, S::Guaranteed, S::Complete, S::Complete, S::Careless]);
    let hardening = pick(random, &[H::None, H::Root, H::ByPod, H::ByPod, H::ByContainer, H::ByContainer]);

    let mut spec = json!({"restartPolicy": pick(random, &["Always", "OnFailure", "Never"])});
    let apps = 0..pick(random, &[1, 1, 1, 2, 3]);
    spec["containers"] = apps.map(|index| container(random, format!("app-{index}"), sizing, hardening)).collect();
    let inits = (0..pick(random, &[0, 0, 1, 1, 2])).map(|index| {
        let mut init = container(random, format!("init-{index}"), sizing, hardening);
        init["restartPolicy"] = pick(random, &[None, Some("Always")]).into();
        init
    });
    spec["initContainers"] = inits.collect();
    spec["securityContext"] = match hardening {
        H::Root => json!({"runAsUser": 0, "runAsGroup": 0}),
        H::ByPod => json!({
            "runAsNonRoot": true,
            "runAsUser": pick(random, &[None, Some(1000)]),
            "seccompProfile": {"type": "Localhost", "localhostProfile": "app.json"},
        }),
        _ => Value::Null,
    };

    let pod_level = [
        json!({"limits": {"cpu": "1", "memory": "512Mi"}}),
        json!({"requests": {"cpu": "500m", "memory": "256Mi"}}),
        json!({"requests": {"cpu": "500m", "memory": "256Mi"}, "limits": {"cpu": "500m", "memory": "256Mi"}}),
    ];
    let options = [
        ("resources", pick(random, &pod_level)),
        ("runtimeClassName", pick(random, &RUNTIME_CLASSES).into()),
        ("hostUsers", false.into()),
        ("automountServiceAccountToken", false.into()),
        ("shareProcessNamespace", true.into()),
        ("os", json!({"name": "linux"})),
        ("volumes", json!([{"name": "scratch", "emptyDir": {}}])),
    ];
    for (field, value) in options {
        if random.random_bool(0.2) {
            spec[field] = value;
        }
    }
    let annotations = pick(random, &[Value::Null, json!({"example.test/team": "shop"})]);
    json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "pod", "annotations": annotations}, "spec": spec})
}
