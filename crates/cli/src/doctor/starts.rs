//! What pods' statuses show of recent starts: who was killed by its probes, and who else wanted the CPU then.
//!
//! A status keeps a container's last two runs and not why they ended. A run counts as killed by a probe if a signal
//! ended it at about the time when that probe gives up. Times are whole seconds, by the node's clock.

use std::collections::BTreeMap;
use std::ops::Range;

use k8s_openapi::api::core::v1::{Container, ContainerStatus, Pod};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use rampmeter_api::node;
use rampmeter_api::patience::kills_after;
use rampmeter_api::resources::cpu_share;
use rampmeter_core::SECOND;

use super::finding::Read;
use super::survey::Survey;

/// Twice the kubelet's longest back-off. An older kill is not part of a loop.
const RECENT: i64 = 600;
/// How long a start that no probe kills is taken to compute.
const UNWATCHED: i64 = 60;
/// What a busy kubelet adds to a kill.
const KUBELET_DELAY: i64 = 15;
/// A start that got less than this part of the CPU that it would have had alone was crowded.
const NEARLY_ALONE: f64 = 0.8;

pub struct Start<'a> {
    pub pod: &'a Pod,
    /// What it would use of an idle node.
    pub cores: f64,
    pub is_under_way: bool,
    /// Its last run, if its probes ended that and it has not come up since.
    pub kill: Option<Kill>,
    runs: Vec<Range<i64>>,
}

pub struct Kill {
    run: Range<i64>,
    pub container: String,
    pub patience_seconds: i64,
    pub restarts: i32,
}

pub struct NodeStarts<'a> {
    /// `None` where the node can't be read.
    pub cores: Option<f64>,
    pub starts: Vec<Start<'a>>,
}

pub fn by_node(survey: &Survey) -> Read<BTreeMap<&str, NodeStarts<'_>>> {
    let mut nodes = BTreeMap::new();
    for pod in survey.pods.as_ref()? {
        let Some(name) = pod.spec.as_ref().and_then(|spec| spec.node_name.as_deref()) else { continue };
        let node = nodes.entry(name).or_insert_with(|| {
            let node = survey.nodes.as_ref().ok().and_then(|nodes| nodes.get(name));
            NodeStarts { cores: node.map(|node| node::facts(node, &[]).millicores as f64 / 1000.0), starts: Vec::new() }
        });
        node.starts.extend(Start::of(pod, survey.now.as_second()));
    }
    Ok(nodes)
}

impl NodeStarts<'_> {
    pub fn killed(&self) -> impl Iterator<Item = (&Start<'_>, &Kill)> {
        let staying = self.starts.iter().filter(|start| start.pod.metadata.deletion_timestamp.is_none());
        staying.filter_map(|start| Some((start, start.kill.as_ref()?)))
    }

    /// A node of unknown size is taken to have one core.
    pub fn was_crowded(&self, victim: &Start, kill: &Kill) -> bool {
        let (cores, length) = (self.cores.unwrap_or(1.0), (kill.run.end - kill.run.start).max(1));
        let shared = |run: &Range<i64>| (run.end.min(kill.run.end) - run.start.max(kill.run.start)).max(0);
        let others = self.starts.iter().filter(|other| !std::ptr::eq(other.pod, victim.pod));
        let demand = |other: &Start| {
            other.cores.min(cores) * other.runs.iter().map(shared).sum::<i64>().min(length) as f64 / length as f64
        };
        cores < NEARLY_ALONE * (victim.cores.min(cores) + others.map(demand).sum::<f64>())
    }

    /// One crowded pod may be unlucky. Two keep each other from starting.
    pub fn is_stampeding(&self) -> bool {
        self.killed().filter(|(start, kill)| self.was_crowded(start, kill)).nth(1).is_some()
    }
}

fn second(time: &Option<Time>) -> Option<i64> {
    time.as_ref().map(|time| time.0.as_second())
}

impl<'a> Start<'a> {
    fn of(pod: &'a Pod, now: i64) -> Option<Self> {
        let (spec, status) = (pod.spec.as_ref()?, pod.status.as_ref()?);
        let mut start =
            Self { pod, cores: cpu_share(spec).most_cores(), is_under_way: false, kill: None, runs: vec![] };
        let mut conditions = status.conditions.iter().flatten();
        let ready = conditions.find(|condition| condition.type_ == "ContainersReady" && condition.status == "True");
        let ready_at = ready.and_then(|ready| second(&ready.last_transition_time));
        for status in status.container_statuses.iter().flatten() {
            let Some(app) = spec.containers.iter().find(|app| app.name == status.name) else { continue };
            let deadline = deadline(app, spec.termination_grace_period_seconds);
            start.add(app, status, deadline, ready_at, now);
        }
        Some(start)
    }

    fn add(
        &mut self,
        app: &Container,
        status: &ContainerStatus,
        deadline: Option<Range<i64>>,
        ready_at: Option<i64>,
        now: i64,
    ) {
        let longest = deadline.as_ref().map_or(UNWATCHED, |deadline| deadline.end);
        let began = status.state.as_ref().and_then(|state| second(&state.running.as_ref()?.started_at));
        // Without such a probe it is Ready as soon as it runs, and only outliving its liveness probe shows anything.
        let tells_when_up = app.startup_probe.is_some() || app.readiness_probe.is_some();
        let has_answered =
            (status.ready && tells_when_up) || (app.startup_probe.is_some() && status.started == Some(true));
        let is_up = began.is_some_and(|began| has_answered || now - began > longest);
        if let Some(began) = began {
            let is_under_way = !is_up && (tells_when_up || status.restart_count > 0);
            let end = if is_under_way { now } else { ready_at.unwrap_or(began).min(began + longest) };
            self.is_under_way |= is_under_way && deadline.is_some();
            self.runs.push(began..end);
        }

        let Some(ended) = [&status.state, &status.last_state].into_iter().flatten().find_map(|s| s.terminated.as_ref())
        else {
            return;
        };
        let (Some(from), Some(until)) = (second(&ended.started_at), second(&ended.finished_at)) else { return };
        self.runs.push(from..until.min(from + longest));
        // An app that handles SIGTERM exits with 0.
        let was_signalled = matches!(ended.exit_code, 0 | 137 | 143) && ended.reason.as_deref() != Some("OOMKilled");
        if let Some(deadline) = deadline.filter(|deadline| deadline.contains(&(until - from + 1)))
            && was_signalled
            && !is_up
            && now - until < RECENT
            && (ended.exit_code != 0 || status.restart_count > 0)
        {
            self.kill = Some(Kill {
                run: from..until,
                container: app.name.clone(),
                patience_seconds: deadline.start,
                restarts: status.restart_count,
            });
        }
    }
}

/// The ages at which a container that never answers can be gone: from its patience, to when it has also used up a
/// late first probe, every probe's timeout and its grace period.
fn deadline(app: &Container, grace_period: Option<i64>) -> Option<Range<i64>> {
    let (soonest, probe) =
        ((kills_after(app)? / SECOND) as i64, app.startup_probe.as_ref().or(app.liveness_probe.as_ref())?);
    let (period, timeout) =
        (i64::from(probe.period_seconds.unwrap_or(10)), i64::from(probe.timeout_seconds.unwrap_or(1)));
    let overruns = (timeout - period).max(0) * i64::from(probe.failure_threshold.unwrap_or(3));
    let grace_period = probe.termination_grace_period_seconds.or(grace_period).unwrap_or(30).min(RECENT);
    Some(soonest..soonest + 2 * period + timeout + overruns.min(RECENT) + grace_period + KUBELET_DELAY)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::doctor::fixtures::{ago, from, killed_pod, survey};

    fn is_killed(change: impl FnOnce(&mut Value)) -> bool {
        let mut pod = killed_pod("shop", "web", 10);
        change(&mut pod["status"]["containerStatuses"][0]);
        Start::of(&from(pod), survey().now.as_second()).unwrap().kill.is_some()
    }

    #[test]
    fn a_signal_at_the_probes_deadline_is_a_kill_until_the_app_comes_up() {
        assert!(is_killed(|_| {}));
        assert!(is_killed(|status| status["state"] = json!({"running": {"startedAt": ago(5)}})));
        assert!(!is_killed(|status| {
            status["state"] = json!({"running": {"startedAt": ago(5)}});
            status["started"] = true.into();
        }));
    }

    #[test]
    fn a_crash_an_oom_kill_or_an_end_at_another_time_is_not() {
        let changes =
            [("exitCode", json!(1)), ("reason", json!("OOMKilled")), ("startedAt", ago(15)), ("startedAt", ago(3600))];
        for (field, value) in changes {
            assert!(!is_killed(|status| status["lastState"]["terminated"][field] = value), "{field}");
        }
    }

    #[test]
    fn a_kill_long_ago_is_forgotten() {
        assert!(Start::of(&from(killed_pod("shop", "web", 3600)), survey().now.as_second()).unwrap().kill.is_none());
    }
}
