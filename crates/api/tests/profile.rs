//! What becomes of stored StartProfiles.

use rampmeter_api::crd::profile::StartProfile;
use rampmeter_api::facts::of_pod as facts;
use serde_json::{Value, from_value, json};

/// Every later release must read this as it stands.
fn stored() -> Value {
    json!({
        "apiVersion": "rampmeter.dev/v1alpha1",
        "kind": "StartProfile",
        "metadata": {"namespace": "shop", "name": "deployment-web"},
        "spec": {
            "workload": {"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"},
            "version": {"images": ["web:2"], "requestMillicores": 100, "limitMillicores": 2000},
            "starts": [
                {"leastCpuMs": 1800, "mostCpuMs": 2600, "waitMs": 4000, "millicores": 1200, "killed": true},
                {"leastCpuMs": 0, "mostCpuMs": 2200},
            ],
        },
    })
}

#[test]
fn a_v1alpha1_profile_is_read_whole() {
    let read: StartProfile = from_value(stored()).unwrap();
    let (workload, version) = (read.spec.workload.clone(), read.spec.version.clone());
    let written = StartProfile::of("shop", workload, version, &read.learned().1.profile);
    let mut starts = read.spec.starts;
    // Their bounds stand in for the figures that the first release did not store.
    (starts[0].offered_cpu_ms, starts[1].offered_cpu_ms, starts[1].millicores) = (Some(3700), Some(2200), Some(1000));
    assert_eq!((written.metadata, written.spec.starts), (read.metadata, starts));
}

fn measured() -> Value {
    let mut profile = stored();
    profile["spec"]["starts"] = json!([{
        "leastCpuMs": 1800, "mostCpuMs": 2600, "measuredCpuMs": 2000, "waitMs": 4000, "mostWaitMs": 5000,
        "millicores": 1200, "afterReadyCpuMs": 300,
    }]);
    profile
}

#[test]
fn a_measured_start_is_read_whole_and_a_hint_belongs_to_no_version() {
    let [read, hint] = [measured(), stored()].map(|own| from_value::<StartProfile>(own).unwrap());
    let (_, learned) = read.learned();
    assert_ne!(learned.workload, hint.learned().1.workload);
    let written = StartProfile::of("shop", read.spec.workload, read.spec.version, &learned.profile);
    assert_eq!(written.spec.starts, read.spec.starts);
}

#[test]
fn it_matches_its_workloads_pods_until_the_image_changes() {
    let keys = |hash: &str, image: &str, request: &str| {
        let owner = json!({"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": format!("web-{hash}"), "uid": hash, "controller": true});
        let metadata = json!({"namespace": "shop", "labels": {"pod-template-hash": hash}, "ownerReferences": [owner]});
        let app = json!({"image": image, "resources": {"requests": {"cpu": request}, "limits": {"cpu": "2"}}});
        let pod = from_value(json!({"metadata": metadata, "spec": {"containers": [app]}})).unwrap();
        facts(&pod, jiff::Timestamp::UNIX_EPOCH).map(|pod| (pod.owner.unwrap(), pod.workload)).unwrap()
    };
    let (owner, learned) = from_value::<StartProfile>(measured()).unwrap().learned();
    assert_eq!([keys("a", "web:2", "100m"), keys("b", "mirror.test/web:2", "200m")], [(owner, learned.workload); 2]);
    let (same_owner, workload) = keys("c", "web:3", "100m");
    assert!(same_owner == owner && workload != learned.workload);
}

#[test]
fn absurd_figures_are_cut_down() {
    let mut absurd = stored();
    absurd["spec"]["starts"] = json!([{"leastCpuMs": i64::MAX, "mostCpuMs": -1, "waitMs": i64::MIN}]);
    let cost = from_value::<StartProfile>(absurd).unwrap().learned().1.profile.cost().unwrap();
    assert_eq!((cost.expected, cost.wait), (3_600_000.0, 0.0));
}
