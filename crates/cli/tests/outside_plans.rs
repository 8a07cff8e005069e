//! Inputs from public reports, read from the folder named by `RAMPMETER_PLAN_CASES`. Its `expected.json` and `more.json`
//! have each one's flags and what the plan must show.

use std::path::Path;
use std::process::{Command, Output};

use serde_json::Value;

fn texts(list: &Value) -> Vec<&str> {
    list.as_array().into_iter().flatten().map(|own| own.as_str().unwrap()).collect()
}

fn holds(check: &Value, output: &Output, said: &str) -> bool {
    let plan: Value = serde_json::from_slice(&output.stdout).unwrap_or_default();
    let is_said = |words: &&str| said.to_lowercase().contains(&words.to_lowercase());
    check.as_object().unwrap().iter().all(|(question, expected)| match question.as_str() {
        "exit" => expected.as_array().unwrap().contains(&output.status.code().into()),
        "pods" => plan["pods"] == *expected,
        "autoscalers" => plan["autoscalers"].as_array().unwrap().len() == *expected,
        "unpaced_restarts" => (plan["strategies"][0]["restarts"] != 0) == *expected,
        "mentions" => texts(expected).iter().all(is_said),
        "omits" => !texts(expected).iter().any(is_said),
        other => panic!("there is no answer to {other}"),
    })
}

#[test]
#[ignore = "needs RAMPMETER_PLAN_CASES"]
fn outside_plans_show_what_they_must() {
    let folder = std::env::var("RAMPMETER_PLAN_CASES").expect("RAMPMETER_PLAN_CASES names a folder");
    let read =
        |file| serde_json::from_slice::<Vec<Value>>(&std::fs::read(Path::new(&folder).join(file)).unwrap()).unwrap();
    for case in ["expected.json", "more.json"].map(read).concat() {
        let mut plan = Command::new(env!("CARGO_BIN_EXE_rampmeter"));
        plan.args(["plan", "-ojson", "-f"]).arg(Path::new(&folder).join(case["input"].as_str().unwrap()));
        let output = plan.args(texts(&case["args"])).output().unwrap();
        let said = String::from_utf8([&output.stdout[..], &output.stderr].concat()).unwrap();
        let mut checks = [&case["check"]].into_iter().chain(case["or"].as_array().into_iter().flatten());
        assert!(checks.any(|check| holds(check, &output, &said)), "{}: {}\n{said}", case["input"], case["check"]);
    }
}
