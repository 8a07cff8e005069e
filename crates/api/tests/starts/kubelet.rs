//! One pod's status as a kubelet keeps it, and pacers that watch it. Times are seconds.

use jiff::Timestamp;
use rampmeter_api::facts;
use rampmeter_api::names::WAITER;
use rampmeter_core::{Millis, News, Pacer, Pod, SECOND};
use serde_json::{Value, json};

/// The first second of 2026.
const ORIGIN: u64 = 1_767_225_600;

pub fn millis(second: u64) -> Millis {
    (ORIGIN + second) * SECOND
}

fn time(second: u64) -> Timestamp {
    Timestamp::from_second((ORIGIN + second) as i64).unwrap()
}

pub fn waiter() -> Value {
    json!({"name": WAITER, "args": ["wait"]})
}

/// It kills after `patience`.
pub fn probe(patience: u64) -> Value {
    json!({"periodSeconds": 1, "failureThreshold": patience + 1})
}

fn pacer() -> Pacer {
    let mut pacer = Pacer::default();
    pacer.hear(millis(0), News::Node { name: "node".into(), millicores: 1000, cpus: 1, is_ready: true });
    pacer
}

pub struct Kubelet {
    pod: Value,
    now: u64,
    /// It has seen every status.
    pub controller: Pacer,
}

impl Kubelet {
    pub fn new(mut spec: Value) -> Self {
        let pending = |list: &Value| -> Value {
            let state = json!({"waiting": {"reason": "PodInitializing"}});
            let status = |own: &Value| json!({"name": own["name"], "restartCount": 0, "ready": false, "state": state});
            list.as_array().into_iter().flatten().map(status).collect()
        };
        spec["nodeName"] = "node".into();
        let status = json!({
            "conditions": [{"type": "ContainersReady", "status": "False", "lastTransitionTime": time(0).to_string()}],
            "initContainerStatuses": pending(&spec["initContainers"]),
            "containerStatuses": pending(&spec["containers"]),
        });
        let owner =
            json!({"apiVersion": "apps/v1", "kind": "StatefulSet", "name": "web", "uid": "0", "controller": true});
        let metadata = json!({"namespace": "shop", "name": "web-0", "uid": "1", "ownerReferences": [owner]});
        let pod = json!({"metadata": metadata, "spec": spec, "status": status});
        let mut kubelet = Self { pod, now: 0, controller: pacer() };
        kubelet.controller.hear(millis(0), News::EndList);
        kubelet.report();
        kubelet
    }

    pub fn at(&mut self, second: u64) -> &mut Self {
        self.now = second;
        self
    }

    fn change(&mut self, name: &str, change: impl FnOnce(&mut Value, String)) -> &mut Self {
        let lists = self.pod["status"].as_object_mut().unwrap().values_mut().filter_map(Value::as_array_mut);
        change(lists.flatten().find(|status| status["name"] == name).unwrap(), time(self.now).to_string());
        self
    }

    fn leave_state(status: &mut Value, next: Value) {
        let before = std::mem::replace(&mut status["state"], next);
        if before["terminated"].is_object() {
            status["lastState"] = before;
        }
    }

    pub fn run(&mut self, name: &str) -> &mut Self {
        self.change(name, |status, now| {
            Self::leave_state(status, json!({"running": {"startedAt": now}}));
            let restarts = status["restartCount"].as_u64().unwrap() + u64::from(status["lastState"].is_object());
            status["restartCount"] = restarts.into();
        })
    }

    /// It passes its probes, or has none.
    pub fn answer(&mut self, name: &str) -> &mut Self {
        self.change(name, |status, _| (status["started"], status["ready"]) = (true.into(), true.into()))
    }

    pub fn exit(&mut self, name: &str, code: i32) -> &mut Self {
        self.change(name, |status, now| {
            let began = status["state"]["running"]["startedAt"].take();
            status["state"] = json!({"terminated": {"exitCode": code, "startedAt": began, "finishedAt": now}});
            (status["started"], status["ready"]) = (false.into(), false.into());
        })
    }

    pub fn wait(&mut self, name: &str, reason: &str) -> &mut Self {
        self.change(name, |status, _| Self::leave_state(status, json!({"waiting": {"reason": reason}})))
    }

    /// The waiter runs, and leaves a second later.
    pub fn pass_waiter(&mut self) -> &mut Self {
        self.run(WAITER).report();
        self.now += 1;
        self.exit(WAITER, 0).report();
        self
    }

    fn facts(&self) -> Pod {
        facts::of_pod(&serde_json::from_value(self.pod.clone()).unwrap(), time(self.now)).unwrap()
    }

    /// Writes the status, which the controller hears of at once.
    pub fn report(&mut self) -> Pod {
        let status = &mut self.pod["status"];
        let is_ready = status["containerStatuses"].as_array().unwrap().iter().all(|app| app["ready"] == true);
        let (condition, word) = (&mut status["conditions"][0], if is_ready { "True" } else { "False" });
        if condition["status"] != word {
            (condition["status"], condition["lastTransitionTime"]) = (word.into(), time(self.now).to_string().into());
        }
        self.controller.hear(millis(self.now), News::Pod(None, self.facts().into()));
        self.controller.decide(millis(self.now));
        self.facts()
    }

    /// Whether it counts as starting for the controller, and for `status`, which has only one list of pods.
    pub fn counts(&mut self) -> (bool, bool) {
        let (now, mut onlooker) = (millis(self.now), pacer());
        onlooker.hear(now, News::Pod(None, self.facts().into()));
        onlooker.hear(now, News::EndList);
        self.controller.decide(now);
        let counts = |pacer: &mut Pacer| !pacer.outlook(now)[0].starting.is_empty();
        (counts(&mut self.controller), counts(&mut onlooker))
    }
}
