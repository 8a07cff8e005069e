//! Mutation fuzzing of everything that reads other people's input. Seeded and short; `FUZZ_CASES` runs it for longer.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use rampmeter_api::admission::inject::{Image, Surroundings, inject};
use rampmeter_api::quantity::Amount;
use rampmeter_core::waiter::{Cpu, Step, Waiter};
use rampmeter_core::{DEFAULT_MAX_WAIT, MINUTE, News, Pacer, Ticket};
use rampmeter_waiter::cpu::Counters;
use serde_json::{Value, json};

const PIECES: &[&str] = &[
    "",
    "0",
    "9",
    "-",
    "+",
    ".",
    "e",
    "E",
    "i",
    "m",
    "Ei",
    " ",
    "\n",
    "\"",
    "{",
    "[",
    ",",
    "é",
    "cpu",
    "null",
    "2147483647",
    "4294967295",
    "9223372036854775807",
    "18446744073709551615",
    "99999999999999999999999999999999999999",
];

/// `seeds`, with up to four short stretches replaced.
fn mutated(seeds: &'static [&'static str]) -> impl Strategy<Value = String> {
    (select(seeds), vec((any::<Index>(), 0..4usize, select(PIECES)), 0..5)).prop_map(|(seed, edits)| {
        let mut text: Vec<char> = seed.chars().collect();
        for (at, length, piece) in edits {
            let at = at.index(text.len() + 1);
            text.splice(at..(at + length).min(text.len()), piece.chars());
        }
        text.into_iter().collect()
    })
}

fn ticket() -> impl Strategy<Value = String> {
    mutated(&[
        r#"{"v":1,"seq":1,"order":"hold","holdMs":21000,"place":7,"reason":"busy","maxWaitMs":60000}"#,
        r#"{"v":1,"seq":2,"order":"idle","turn":1,"holdMs":15000}"#,
    ])
}

fn quantity() -> impl Strategy<Value = String> {
    mutated(&["100m", "1.5Gi", "12e3", "0"])
}

fn stat() -> impl Strategy<Value = String> {
    mutated(&["cpu  2 0 2 8 0 0 0 0\ncpu0 1 0 1 4 0 0 0 0\ncpu1 1 0 1 4 0 0 0 0\nintr 5\n"])
}

fn pointers(value: &Value, here: String, found: &mut Vec<String>) {
    let escaped = |key: &String| key.replace('/', "~1");
    value.as_object().into_iter().flatten().for_each(|(key, v)| pointers(v, format!("{here}/{}", escaped(key)), found));
    value.as_array().into_iter().flatten().enumerate().for_each(|(i, v)| pointers(v, format!("{here}/{i}"), found));
    found.push(here);
}

/// A pod with every field that we read, some of them replaced by extremes of their own type or by null.
fn pod() -> impl Strategy<Value = Value> {
    let number = select(&[0, -1, 1, i32::MAX, i32::MIN][..]);
    (ticket(), vec((any::<Index>(), any::<bool>(), number, quantity()), 0..8)).prop_map(|(ticket, edits)| {
        let probe = json!({"initialDelaySeconds": 1, "periodSeconds": 2, "failureThreshold": 3});
        let resources = json!({"requests": {"cpu": "1", "memory": "1Gi"}, "limits": {"cpu": "2", "memory": "1Gi"}});
        let mut pod = json!({
            "metadata": {"name": "p", "annotations": {"rampmeter.dev/ticket": ticket, "rampmeter.dev/startup-cpu": "2s"}},
            "spec": {
                "nodeName": "n", "priority": 1, "overhead": {"cpu": "1"}, "volumes": [{"name": "v"}], "newer": [1],
                "initContainers": [{"name": "proxy", "restartPolicy": "Always", "resources": resources}],
                "containers": [{"name": "app", "resources": resources, "startupProbe": probe, "readinessProbe": probe}],
            },
            "status": {"containerStatuses": [
                {"name": "app", "restartCount": 0, "state": {"running": {"startedAt": "1970-01-01T00:00:00Z"}}},
            ]},
        });
        let mut places = Vec::new();
        pointers(&pod, String::new(), &mut places);
        for (place, remove, number, text) in edits {
            let Some(value) = pod.pointer_mut(&places[place.index(places.len() - 1)]) else { continue };
            *value = match value {
                _ if remove => Value::Null,
                Value::Number(_) => number.into(),
                Value::String(_) => text.into(),
                Value::Array(_) => json!([]),
                _ => json!({}),
            };
        }
        pod
    })
}

proptest! {
    #![proptest_config(ProptestConfig {
        failure_persistence: None,
        cases: std::env::var("FUZZ_CASES").map_or(1000, |cases| cases.parse().expect("FUZZ_CASES is a number")),
        ..ProptestConfig::default()
    })]

    #[test]
    fn any_ticket_survives_rewriting_and_lets_the_pod_go(text in ticket()) {
        let ticket = Ticket::parse(&text).ok();
        prop_assert_eq!(&ticket.as_ref().and_then(|ticket| Ticket::parse(&ticket.to_text()).ok()), &ticket);
        let mut waiter = Waiter::new(0.999);
        waiter.step(0, ticket.as_ref(), Cpu::Unmeasured);
        prop_assert!(matches!(waiter.step(26 * MINUTE, ticket.as_ref(), Cpu::Unmeasured), Step::Go(_)));
    }

    #[test]
    fn any_quantity_agrees_with_floating_point(text in quantity()) {
        if let (Ok(amount), Ok(number)) = (text.parse::<Amount>(), text.parse::<f64>()) {
            let expected = (number * 1e9).clamp(i128::MIN as f64, i128::MAX as f64);
            prop_assert!((amount.nanos() as f64 - expected).abs() <= 1.0 + expected.abs() * 1e-12);
        }
    }

    #[test]
    fn any_counters_give_a_load_that_adds_up_to_whole_cpus(before in stat(), after in stat()) {
        let [before, after] = [before, after].map(|text| Counters::parse(&text, |_| true));
        if let Some(load) = after.zip(before).and_then(|(after, before)| after.load_since(before)) {
            prop_assert!([1000, 2000].contains(&(load.idle_millicores + load.busy_millicores)));
        }
    }

    #[test]
    fn any_pod_takes_its_patch_and_can_be_paced(mut object in pod()) {
        let image = Image { reference: "waiter".into(), architectures: vec!["amd64".into()], pull_secrets: Vec::new() };
        let first_ticket = Ticket::first(0, DEFAULT_MAX_WAIT);
        let around = Surroundings { namespace: "shop", image: &image, minimums: &[], foreign_nodes: &[], first_ticket, min_patience: Some(60_000), hold_at: Default::default(), can_hold: false, longer_probes: Default::default(), habits: Default::default() };
        let Ok(pod) = serde_json::from_value(object.clone()) else { return Ok(()) };
        // The API server always sends metadata.
        if let (Ok(patch), true) = (inject(&pod, &around), object["metadata"].is_object()) {
            json_patch::patch(&mut object, &patch)?;
            let again = inject(&serde_json::from_value(object.clone())?, &around);
            prop_assert_eq!(again.map(|patch| patch.0.len()), Ok(0));
        }
        if let Some(facts) = rampmeter_api::facts::of_pod(&serde_json::from_value(object)?, jiff::Timestamp::UNIX_EPOCH).filter(|facts| facts.node.is_some()) {
            let mut pacer = Pacer::default();
            pacer.hear(0, News::EndList);
            let mut neighbour = rampmeter_core::Pod { stage: rampmeter_core::Stage::Waiting { run: 0, age: 0 }, ..facts.clone() };
            (neighbour.id.uid, neighbour.has_waiter) = ("neighbour".into(), true);
            pacer.hear(MINUTE, News::Pod(None, facts.into()));
            pacer.hear(MINUTE, News::Pod(None, neighbour.into()));
            for now in [MINUTE, 25 * MINUTE] {
                while pacer.decide(now).is_some() {}
            }
            prop_assert!(pacer.next_write(25 * MINUTE).is_some());
        }
    }
}
