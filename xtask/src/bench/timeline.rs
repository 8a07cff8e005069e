//! What `--timeline` prints: when each pod passed each step, and what was learned beside the truth.

use comfy_table::Table;
use jiff::Timestamp;
use rampmeter_api::names::WAITER;
use rampmeter_e2e::Fleet;
use serde_json::Value;

use crate::table::table;

/// The pods in the order in which their apps last began. Kubernetes' times have whole seconds.
pub fn pods(pods: &[Value], began: Timestamp) -> Table {
    let since = |time: &Value| Some(time.as_str()?.parse::<Timestamp>().ok()?.as_second() - began.as_second());
    let mut rows = Vec::new();
    for pod in pods {
        let status = &pod["status"];
        let waiter = &find(&status["initContainerStatuses"], |own| own["name"] == WAITER)["state"];
        let ready = find(&status["conditions"], |own| own["type"] == "Ready" && own["status"] == "True");
        let app = &status["containerStatuses"][0];
        let app_began = since(&app["state"]["running"]["startedAt"]);
        let times = [
            since(&pod["metadata"]["creationTimestamp"]),
            since(&waiter["terminated"]["startedAt"]).or(since(&waiter["running"]["startedAt"])),
            since(&waiter["terminated"]["finishedAt"]),
            app_began,
            since(&ready["lastTransitionTime"]),
            app["restartCount"].as_i64(),
        ];
        let cells = times.map(|time| time.map_or("-".into(), |time| time.to_string()));
        let row = [&[text(&pod["metadata"]["name"])], &cells[..], &release(waiter)].concat();
        rows.push((app_began.unwrap_or(i64::MAX), row));
    }
    rows.sort();
    let mut timeline = table(&[
        "Pod",
        "Created",
        "Waiter began",
        "Released",
        "App began",
        "Ready",
        "Restarts",
        "Released by",
        "Held for",
    ]);
    timeline.add_rows(rows.into_iter().map(|(_, row)| row));
    timeline
}

/// What let a waiter in this state go, and the last reason for which it was held.
fn release(waiter: &Value) -> [String; 2] {
    if waiter.is_null() {
        return ["no waiter".into(), "-".into()];
    }
    let report: Value = serde_json::from_str(&text(&waiter["terminated"]["message"])).unwrap_or_default();
    let words = |keys: &[&str]| listed(keys.iter().filter_map(|key| report.get(key)).map(text));
    [words(&["went", "releasedFor"]), words(&["heldFor"])]
}

/// Each workload's true cost, beside what the list of StartProfiles `stored` has of it.
pub fn profiles(fleet: &Fleet, stored: &Value) -> Table {
    let mut profiles =
        table(&["Workload", "True CPU", "Wait", "Threads", "Tail", "Stored starts' CPU, in s", "Stored summary"]);
    for service in &fleet.services {
        let spec = &find(&stored["items"], |own| own["spec"]["workload"]["name"] == service.name.as_str())["spec"];
        let seconds = |millis: &Value| millis.as_f64().map_or("?".into(), |millis| format!("{:.2}", millis / 1000.0));
        let bounds = |start: &Value| format!("{}..{}", seconds(&start["leastCpuMs"]), seconds(&start["mostCpuMs"]));
        let summary = spec["summary"].as_object().into_iter().flatten();
        profiles.add_row([
            service.name.clone(),
            format!("{:?}", service.startup_cpu),
            format!("{}s", service.wait.as_secs_f64()),
            service.threads.to_string(),
            format!("{}s", service.tail_cpu.as_secs_f64()),
            listed(spec["starts"].as_array().into_iter().flatten().map(bounds)),
            listed(summary.map(|(name, value)| format!("{name} {}", text(value)))),
        ]);
    }
    profiles
}

fn find(list: &Value, wanted: impl Fn(&&Value) -> bool) -> &Value {
    list.as_array().into_iter().flatten().find(wanted).unwrap_or(&Value::Null)
}

fn text(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), String::from)
}

fn listed(parts: impl Iterator<Item = String>) -> String {
    parts.reduce(|all, part| format!("{all}, {part}")).unwrap_or_else(|| "-".into())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_pod_with_no_waiter_is_told_from_one_that_is_held_and_one_that_went() {
        let report = json!({"went": "ticket", "releasedFor": "room", "heldFor": "cpu"}).to_string();
        let states = [Value::Null, json!({"running": {}}), json!({"terminated": {"message": report}})];
        assert_eq!(states.each_ref().map(release), [["no waiter", "-"], ["-", "-"], ["ticket, room", "cpu"]]);
    }
}
