//! Cases from Kubernetes' own tests, read from the folder named by `RAMPMETER_CASES`.

use std::path::Path;

use rampmeter_api::quantity::Amount;
use rampmeter_api::resources::cpu_share;
use rampmeter_core::Tier;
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

/// Covers what the pod's cgroup is made from: the spec, with overhead.
#[test]
#[ignore = "needs RAMPMETER_CASES"]
fn upstream_cases_of_cpu_requests_and_qos() {
    let mut checked = 0;
    for mut case in cases("pod_resources.json").into_iter().filter(|case| case["options"].is_null()) {
        let mut spec = case["pod"].take();
        for list in ["containers", "initContainers"] {
            for container in spec.get_mut(list).and_then(Value::as_array_mut).into_iter().flatten() {
                container["resources"] = json!({"requests": container["requests"], "limits": container["limits"]});
            }
        }
        let (share, expect) = (cpu_share(&serde_json::from_value(spec).unwrap()), &case["expect"]);
        if let Some(qos) = expect["qos"].as_str() {
            assert_eq!(format!("{:?}", share.tier), qos, "{}", case["name"]);
            checked += 1;
        }
        if let (Some(cpu), false) = (expect["requests"]["cpu"].as_str(), share.tier == Tier::BestEffort) {
            assert_eq!(share.request_millicores, cpu.parse::<Amount>().unwrap().millis(), "{}", case["name"]);
            checked += 1;
        }
        if let Some(shares) = expect["cgroup"]["cpuShares"].as_u64() {
            assert_eq!((share.request_millicores * 1024 / 1000).max(2), shares, "{}", case["name"]);
            checked += 1;
        }
    }
    assert!(checked > 0);
}
