//! Cases from Kubernetes' own tests, read from the folder named by `RAMPMETER_CASES`.

use std::path::Path;

use k8s_openapi::api::core::v1::{PodSpec, PodStatus};
use rampmeter_api::pod::cgroup::{PERIOD_MICROS, PodCgroup};
use rampmeter_api::pod::resources::{Counting, Side, tier, totals};
use rampmeter_api::quantity::Amount;
use serde_json::{Value, json};

fn cases(file: &str) -> Vec<Value> {
    let path = Path::new(&std::env::var("RAMPMETER_CASES").expect("RAMPMETER_CASES names a folder")).join(file);
    let text = std::fs::read_to_string(&path).unwrap_or_else(|error| panic!("{}: {error}", path.display()));
    serde_json::from_value(serde_json::from_str::<Value>(&text).unwrap()["cases"].take()).unwrap()
}

#[test]
#[ignore = "needs RAMPMETER_CASES"]
fn upstream_cases_of_quantities() {
    for case in cases("quantity.json") {
        let nanos = case["input"].as_str().unwrap().parse::<Amount>().ok().map(|amount| amount.nanos().to_string());
        assert_eq!(nanos.as_deref(), case["nano"].as_str(), "{}", case["name"]);
    }
}

/// The cases keep a container's resources and status beside its name.
fn pod(mut spec: Value) -> (PodSpec, PodStatus) {
    let mut status = json!({"containerStatuses": [], "initContainerStatuses": []});
    for (list, statuses) in [("containers", "containerStatuses"), ("initContainers", "initContainerStatuses")] {
        for (index, container) in spec.get_mut(list).and_then(Value::as_array_mut).into_iter().flatten().enumerate() {
            let resources = |of: &Value| json!({"requests": of["requests"], "limits": of["limits"]});
            (container["name"], container["resources"]) = (format!("{list}-{index}").into(), resources(container));
            if let Some(own) = container.get("status") {
                let own = json!({"name": container["name"], "resources": resources(own), "allocatedResources": own["allocated"]});
                status[statuses].as_array_mut().unwrap().push(own);
            }
        }
    }
    if spec["resizeInfeasible"] == true {
        status["conditions"] = json!([{"type": "PodResizePending", "status": "True", "reason": "Infeasible"}]);
    }
    (serde_json::from_value(spec).unwrap(), serde_json::from_value(status).unwrap())
}

#[test]
#[ignore = "needs RAMPMETER_CASES"]
fn upstream_cases_of_pod_resources() {
    for case in cases("pod_resources.json") {
        let ((spec, status), is_set) = (pod(case["pod"].clone()), |option: &str| case["options"][option] == true);
        let counting =
            Counting { without_overhead: is_set("excludeOverhead"), status: is_set("useStatus").then_some(&status) };
        for (question, expected) in case["expect"].as_object().unwrap() {
            let in_millis = || {
                let millis = |quantity: &Value| quantity.as_str().unwrap().parse::<Amount>().unwrap().millis();
                expected.as_object().unwrap().iter().map(|(name, quantity)| (name.clone(), millis(quantity))).collect()
            };
            let cgroup = PodCgroup::of(&spec);
            let (answer, expected): (Value, Value) = match question.as_str() {
                "requests" => (json!(totals(&spec, Side::Requests, counting)), in_millis()),
                "limits" => (json!(totals(&spec, Side::Limits, counting)), in_millis()),
                "qos" => (format!("{:?}", tier(&spec)).into(), expected.clone()),
                "cgroup" => {
                    let answer = json!({
                        "cpuShares": cgroup.shares,
                        "cpuQuotaUs": cgroup.quota_micros,
                        "cpuPeriodUs": cgroup.quota_micros.map(|_| PERIOD_MICROS),
                        "memoryBytes": cgroup.memory_bytes,
                    });
                    (answer, expected.clone())
                }
                other => panic!("{}: there is no answer to {other}", case["name"]),
            };
            assert_eq!(answer, expected, "{}: {question}", case["name"]);
        }
    }
}
