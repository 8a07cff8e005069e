use rampmeter_api::crd::start_log::{Failure, Pacing, PodStart};
use rampmeter_core::Reason;
use serde_json::json;

use super::summary::Ending;
use super::*;
use crate::Reader;

const HOUR: i64 = 3600;

fn at(second: i64) -> Timestamp {
    Timestamp::from_second(1_767_247_200 + second).unwrap()
}

/// The Deployment `web` is asleep. Its starts need 2 s of CPU, and are killed after 15 s.
fn inventory(pacing: &str, log: serde_json::Value) -> Inventory {
    let mut reader = Reader::new(None);
    let app = json!({"name": "app", "startupProbe": {"periodSeconds": 1, "failureThreshold": 15}});
    let template =
        json!({"metadata": {"annotations": {"rampmeter.dev/startup-cpu": "2s"}}, "spec": {"containers": [app]}});
    let metadata = json!({"namespace": "shop", "name": "web"});
    reader.add("", json!({"kind": "Deployment", "metadata": metadata, "spec": {"replicas": 0, "template": template}}));
    reader.add(
        "",
        json!({"kind": "Namespace", "metadata": {"name": "shop", "labels": {"rampmeter.dev/pacing": pacing}}}),
    );
    reader.add("", json!({"kind": "StartLog", "metadata": {"namespace": "shop", "name": "rampmeter"}, "spec": log}));
    reader.finish(|_| {})
}

fn paced(began: i64, turn: Seconds) -> PodStart {
    PodStart {
        pod: format!("web-{began}-{turn}"),
        workload: "Deployment/web".into(),
        node: Some("a".into()),
        node_millicores: Some(1000),
        began: at(began),
        pacing: Pacing::Waiter,
        scheduled: Some(0),
        held: Some(1),
        released: Some(2 + 2 * turn),
        held_for: Some(Reason::Busy),
        launched: Some(3 + 2 * turn),
        ready: Some(5 + 2 * turn),
        ..PodStart::default()
    }
}

fn herd(began: i64, pods: Seconds) -> Vec<PodStart> {
    (0..pods).map(|turn| paced(began, turn)).collect()
}

fn look<T>(starts: Vec<PodStart>, pacing: &str, since: Option<i64>, at_it: impl Fn(&Wake) -> T) -> T {
    let choice = since.map_or(Choice::Last, |time| Choice::Since(at(time)));
    at_it(&Wake::of(&inventory(pacing, json!({"starts": starts})), choice, at(30 * HOUR)).unwrap())
}

fn summary(starts: Vec<PodStart>, since: Option<i64>) -> Summary {
    look(starts, "enabled", since, |wake| wake.summary())
}

#[test]
fn the_last_wake_is_not_a_small_rollout_after_it_nor_yesterdays() {
    let starts = [herd(0, 30), herd(24 * HOUR, 20), herd(28 * HOUR, 3)].concat();
    let last = summary(starts.clone(), None);
    assert_eq!((last.began, last.pods), (Some(at(24 * HOUR)), 20));
    assert_eq!((last.all_ready_seconds, last.floor_seconds, last.restarts), (Some(43), Some(40), 0));
    assert!(last.advice[0].contains("near its floor"), "{last:?}");
    let since = summary(starts, Some(HOUR));
    assert_eq!((since.wakes, since.pods, since.all_ready_seconds, since.floor_seconds), (2, 23, Some(52), Some(46)));
}

#[test]
fn a_cronjob_joins_a_wake_and_does_not_keep_it_going() {
    let job = |began| PodStart { workload: "CronJob/tick".into(), pod: format!("tick-{began}"), ..paced(began, 0) };
    assert_eq!(summary(herd(0, 5).into_iter().chain((0..100).map(|step| job(10 + 20 * step))).collect(), None).pods, 7);
}

#[test]
fn the_longest_wait_is_named_with_its_cause_and_its_remedy() {
    let late = PodStart { held_for: Some(Reason::Rate), ..paced(0, 60) };
    let summary = summary([herd(0, 3), vec![late]].concat(), None);
    let lists = summary.lists();
    assert_eq!(lists[0].1[0], "shop/web-0-60: 2m 3s, mostly held, because the rate of starts is at its limit.");
    assert!(summary.advice[0].starts_with("1 pod waited up to 2m 1s under a StartPolicy's rate"), "{summary:?}");
}

#[test]
fn wall_time_is_neither_shown_nor_summed_as_a_cost() {
    let database = PodStart { workload: "StatefulSet/db".into(), pod: "db-0".into(), ready: Some(38), ..paced(0, 0) };
    let summary = summary([herd(0, 3), vec![database]].concat(), None);
    assert_eq!(Vec::from_iter(summary.costliest_starts.iter().map(|own| &*own.workload)), ["Deployment shop/web"]);
    assert!(summary.floor_seconds == Some(6) && summary.verdict.contains("at least"), "{summary:?}");
}

fn failed(began: i64, turn: Seconds, run: Seconds, exit_code: i32, reason: &str) -> PodStart {
    let failure = Some(Failure { from: 3, until: 3 + run, exit_code, reason: Some(reason.into()) });
    PodStart { restarts: Some(2), failure, relaunched: Some(30), ready: Some(33), ..paced(began, turn) }
}

#[test]
fn a_later_stampede_is_shown_however_small_and_no_later_restart_is_passed_over() {
    let stampede: Vec<_> = (0..3).map(|turn| failed(25 * HOUR, turn, 15, 137, "Error")).collect();
    let starts =
        [herd(24 * HOUR, 20), stampede, vec![failed(26 * HOUR, 0, 2, 1, "Error")], herd(27 * HOUR, 1)].concat();
    let inventory = inventory("enabled", json!({"starts": starts}));
    let of = |choice| Wake::of(&inventory, choice, at(30 * HOUR)).map(|wake| wake.summary());
    let last = of(Choice::Last).unwrap();
    assert_eq!((last.began, last.restarts), (Some(at(25 * HOUR)), 6));
    assert!(last.verdict.ends_with("There were restarts later: --wake 2 had 2."), "{}", last.verdict);
    let known: Vec<_> = last.known_wakes.iter().map(|own| (own.number, own.pods, own.shown)).collect();
    assert_eq!(known, [(1, 1, false), (2, 1, false), (3, 3, true), (4, 20, false)]);
    assert_eq!(of(Choice::Number(4)).unwrap().pods, 20);
    assert_eq!(of(Choice::Number(5)).unwrap_err().to_string(), "there is no wake 5 among the 4 on record");
}

#[test]
fn each_restart_has_its_cause() {
    let ends = [(15, 137, "Error"), (15, 137, "OOMKilled"), (4, 1, "Error"), (4, 137, "Error")];
    let starts = (0..).zip(ends).map(|(turn, (run, code, reason))| failed(0, turn, run, code, reason));
    let causes: Vec<_> = summary(starts.collect(), None).restarted.iter().map(|own| own.cause).collect();
    assert_eq!(causes, [Ending::Probe, Ending::Memory, Ending::Exit, Ending::Signal]);
}

#[test]
fn a_wake_is_incomplete_if_a_start_just_before_it_was_dropped_or_a_log_is_unreadable() {
    let is_incomplete =
        |log| Wake::of(&inventory("enabled", log), Choice::Last, at(HOUR)).unwrap().summary().incomplete;
    let dropped_until = |second| json!({"starts": herd(0, 5), "incompleteUntil": at(second)});
    assert_eq!([dropped_until(-1), dropped_until(-HOUR), json!({"starts": 7})].map(is_incomplete), [true, false, true]);
}

#[test]
fn an_observed_stampede_is_replayed_with_pacing() {
    let killed = |turn| PodStart {
        pod: format!("<b>web-{turn}"),
        pacing: Pacing::Observed,
        held: None,
        released: None,
        held_for: None,
        launched: Some(3),
        restarts: Some(3),
        failure: Some(Failure { from: 100, until: 115, exit_code: 137, reason: None }),
        relaunched: Some(150 + 2 * turn),
        ready: Some(153 + 2 * turn),
        ..paced(0, turn)
    };
    let (summary, page) =
        look((0..20).map(killed).collect(), "observe", None, |wake| (wake.summary(), wake.page(&wake.summary())));
    let paced = summary.with_pacing.as_ref().unwrap();
    assert_eq!((summary.restarts, summary.unpaced.len(), paced.restarts), (60, 20, 0));
    assert!((40..60).contains(&paced.all_ready_seconds.unwrap()) && paced.holds.len() > 10, "{paced:?}");
    assert!(summary.advice[0].contains("namespace shop rampmeter.dev/pacing=enabled"));
    assert!(page.contains("class=\"Wasted\" d=") && page.contains("class=\"Held\" d=") && !page.contains("<b>web"));
    let row = |turn: u32| page.rfind(&format!("shop/&#60;b&#62;web-{turn}<")).unwrap();
    assert!(row(19) < row(0), "the slowest comes first");
}

#[test]
fn with_nothing_on_record_it_says_so() {
    let (summary, page) = look(Vec::new(), "enabled", None, |wake| (wake.summary(), wake.page(&wake.summary())));
    assert!(summary.lists().is_empty() && page.contains("No start of a pod is on record"));
}

#[test]
fn pods_that_were_held_beside_an_idle_node_get_the_advice_to_move_them() {
    let advice = |pods| {
        let mut inventory = inventory("enabled", json!({"starts": herd(29 * HOUR, pods)}));
        let mut reader = Reader::new(None);
        for name in ["a", "idle"] {
            reader.add("", json!({"kind": "Node", "metadata": {"name": name}, "status": {"allocatable": {"cpu": 1, "memory": "4Gi"}}}));
        }
        inventory.machines = reader.finish(|_| {}).machines;
        Wake::of(&inventory, Choice::Last, at(30 * HOUR)).unwrap().summary().advice.join(" ")
    };
    assert!(
        advice(40).contains("idle had nothing to start") && advice(40).contains("rebalance: true"),
        "{}",
        advice(40)
    );
    assert!(!advice(10).contains("rebalance"), "{}", advice(10));
}
