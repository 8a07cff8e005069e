//! The answer to `why`, in words and as JSON.

use k8s_openapi::api::core::v1;
use rampmeter_api::names::{GATE, WAITER};
use rampmeter_api::pod::sidecars;
use rampmeter_core::{
    Gate, Millis, NodeOutlook, Order, Pod, PodId, QueuedPod, Reason, Report, SECOND, Stage, Ticket, Went,
};
use rampmeter_planner::duration;
use serde::Serialize;

use super::boost::Boost;
use super::crash::Trouble;
use super::probes::Lengthened;
use crate::output::{count, full_name, printable, some_of};
use crate::presence::Controller;

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
enum State {
    Held,
    Released,
    Gone,
    NotPaced,
    #[default]
    NotWaiting,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Answer {
    namespace: String,
    pod: String,
    node: Option<String>,
    state: State,
    /// Why it is held, or was let go.
    reason: Option<Reason>,
    policy: Option<String>,
    starting: Vec<String>,
    ahead: Vec<String>,
    expected_seconds: Option<u64>,
    waited_seconds: Option<u64>,
    went: Option<Went>,
    unpaced_sidecars: Vec<String>,
    boost: Option<Boost>,
    longer_probes: Vec<Lengthened>,
    cheap: bool,
    restarts: i32,
    crash_looping: bool,
    trouble: Option<Trouble>,
    controller: Option<Controller>,
    pub explanation: String,
}

fn listing(title: &str, names: &[String]) -> String {
    format!("{title}: {}.", if names.is_empty() { "none".into() } else { some_of(names) })
}

/// How its start has gone since it was let go.
fn since_then(pod: &Pod) -> Option<String> {
    let patience = pod.patience.kills_after.map(|time| format!(" Its probes allow {}.", duration::text(time)));
    match pod.stage {
        Stage::Launching => Some("The kubelet is now pulling its image or creating its containers.".into()),
        Stage::Running { ready_after: Some(time), .. } => Some(format!("Its start took {}.", duration::text(time))),
        Stage::Running { age, .. } => {
            Some(format!("It has run for {}, and is not Ready.{}", duration::text(age), patience.unwrap_or_default()))
        }
        _ => None,
    }
}

fn waited(pod: &Pod) -> Millis {
    match (pod.gate, pod.stage) {
        (Gate::Closed { age_seconds, .. }, _) => Millis::from(age_seconds) * SECOND,
        (_, Stage::Waiting { age, .. }) => age,
        _ => 0,
    }
}

fn way_out(pod: &Pod) -> String {
    format!("To let it go now: rampmeter release {} -n {}", pod.id.name, pod.id.namespace)
}

impl Answer {
    fn new(pod: &Pod, state: State, words: &str) -> Self {
        Self {
            namespace: pod.id.namespace.to_string(),
            pod: pod.id.name.to_string(),
            node: pod.node.as_deref().map(String::from),
            state,
            explanation: format!("Pod {} {words}", full_name(&pod.id)),
            ..Self::default()
        }
    }

    pub fn with_note(mut self, note: Option<String>) -> Self {
        self.explanation.extend(note.map(|note| format!("\n{note}")));
        self
    }

    pub fn with_controller(self, controller: Controller) -> Self {
        Self { controller: Some(controller), ..self }
    }

    /// The trouble comes first, since it is why the user asks.
    pub fn with_trouble(self, trouble: Trouble) -> Self {
        let name = format!("Pod {}/{}", self.namespace, self.pod);
        let explanation = format!("{name} {}\n\n{}", trouble.words, self.explanation.replacen(&name, "It", 1));
        Self { crash_looping: trouble.is_looping, trouble: Some(trouble), explanation, ..self }
    }

    /// For a held pod that no controller looks after. Nothing can be said of when it will go.
    pub fn unattended(pod: &Pod, absence: &str) -> Self {
        let time = duration::text(waited(pod));
        let (first, next) = match &pod.node {
            Some(node) => (
                format!("has been held on {node} for {time}, and {absence}."),
                "Its waiter keeps to its last ticket until that runs out, and then paces itself: it gives the pods that \
                 were ahead of it their turn, and goes when the node's CPU is idle.",
            ),
            None => (
                format!("has been held by the scheduling gate {GATE} for {time}, and {absence}."),
                "Nothing else lifts the gate.",
            ),
        };
        Self {
            reason: pod.ticket.as_ref().and_then(|ticket| ticket.reason),
            waited_seconds: Some(duration::seconds(waited(pod))),
            ..Self::new(pod, State::Held, &[first, next.into(), way_out(pod)].join("\n"))
        }
    }

    pub fn with_unpaced_sidecars(self, pod: &v1::Pod) -> Self {
        let names: Vec<_> = sidecars::unpaced(pod).into_iter().map(String::from).collect();
        let paceable = pod.spec.iter().flat_map(sidecars::paceable).filter(|own| names.contains(&own.name)).count();
        let remedy =
            if paceable == names.len() { "A new pod would have its waiter ahead of them." } else { sidecars::REMEDY };
        let title = "Sidecars that start ahead of its waiter and are not paced, though their probes can kill them";
        let note = (!names.is_empty()).then(|| format!("{}\n{remedy}", listing(title, &names)));
        Self { unpaced_sidecars: names, ..self }.with_note(note)
    }

    /// A pod's trouble tells of its restarts already.
    pub fn with_restarts(self, pod: &v1::Pod) -> Self {
        let statuses = pod.status.iter().flat_map(|own| [&own.init_container_statuses, &own.container_statuses]);
        let restarted: Vec<_> =
            statuses.flatten().flatten().filter(|own| own.name != WAITER && own.restart_count > 0).collect();
        let sentence = |own: &&v1::ContainerStatus| {
            let end = own.last_state.as_ref().and_then(|state| state.terminated.as_ref());
            let end = end.map(|end| {
                format!(", the last after {} with code {}", end.reason.as_deref().unwrap_or("an exit"), end.exit_code)
            });
            printable(&format!(
                "Its container {} has had {}{}.",
                own.name,
                count(own.restart_count as usize, "restart"),
                end.unwrap_or_default()
            ))
        };
        let untold = restarted
            .iter()
            .filter(|own| self.trouble.as_ref().is_none_or(|trouble| !trouble.counts_restarts_of(&own.name)));
        let note = untold.map(sentence).reduce(|all, next| format!("{all} {next}"));
        Self { restarts: restarted.iter().fold(0, |sum, own| own.restart_count.saturating_add(sum)), ..self }
            .with_note(note)
    }

    pub fn with_boost(self, pod: &v1::Pod) -> Self {
        let boost = Boost::of(pod);
        let note = boost.as_ref().map(|boost| boost.words.clone());
        Self { boost, ..self }.with_note(note)
    }

    pub fn with_longer_probes(self, pod: &v1::Pod) -> Self {
        let longer_probes = Lengthened::all(pod);
        let note = (!longer_probes.is_empty()).then(|| Lengthened::words(&longer_probes));
        Self { longer_probes, ..self }.with_note(note)
    }

    pub fn cheap(pod: &Pod) -> Self {
        let cause = "It has no waiter, because its StartProfile shows that its start costs less than one.";
        Self { cheap: true, ..Self::not_waiting(pod, cause.into()) }.with_note(since_then(pod))
    }

    pub fn unpaced(pod: &Pod, cause: String) -> Self {
        Self::new(pod, State::NotPaced, &format!("is not paced: {cause}."))
    }

    pub fn not_waiting(pod: &Pod, cause: String) -> Self {
        Self::new(pod, State::NotWaiting, &format!("is not being held. {cause}"))
    }

    pub fn released(pod: &Pod, ticket: &Ticket) -> Self {
        let cause = ticket.reason.unwrap_or(Reason::Other).cause();
        let words = format!("has been released, because {cause}. It starts once the kubelet hands it its ticket.");
        let waited_seconds = Some(duration::seconds(waited(pod)));
        Self { reason: ticket.reason, waited_seconds, ..Self::new(pod, State::Released, &words) }
    }

    pub fn gone(pod: &Pod, report: Report) -> Self {
        let words = format!("waited {}, and went because {}.", duration::text(report.waited_ms), report.cause());
        let waited_seconds = Some(duration::seconds(report.waited_ms));
        let answer = Self::new(pod, State::Gone, &words);
        Self { reason: report.released_for, waited_seconds, went: Some(report.went), ..answer }
            .with_note(report.held_for.map(|reason| format!("Until then: {}.", reason.cause())))
            .with_note(since_then(pod))
    }

    pub fn lifted(pod: &Pod) -> Self {
        let ticket = pod.ticket.as_ref().filter(|ticket| ticket.order == Order::Go);
        let reason = ticket.and_then(|ticket| ticket.reason);
        let cause = reason.map_or("someone else removed it", Reason::cause);
        let state = if pod.node.is_some() { State::Gone } else { State::Released };
        let held_for = ticket.and_then(|ticket| ticket.held_for);
        Self { reason, ..Self::new(pod, state, &format!("had its scheduling gate lifted, because {cause}.")) }
            .with_note(held_for.map(|reason| format!("Until then: {}.", reason.cause())))
            .with_note(since_then(pod))
    }

    /// `place` says where it is held, and `turn` when it goes if that is not a time.
    fn queued(
        pod: &Pod,
        place: &str,
        queue: &[QueuedPod],
        starting: Option<&[PodId]>,
        turn: Option<String>,
    ) -> Option<Self> {
        let index = queue.iter().position(|queued| queued.pod == pod.id)?;
        let QueuedPod { hold, told, .. } = &queue[index];
        // A ticket names nothing in another namespace, which this reader may be allowed to see.
        let cause = match told.reason {
            Reason::New => "the controller has yet to give a reason, which it does after a few seconds".into(),
            Reason::After | Reason::Needs
                if hold.awaited.is_some()
                    && hold.reason == told.reason
                    && hold.policy.as_deref() == told.policy.as_deref() =>
            {
                hold.cause(None)
            }
            _ => printable(&told.cause),
        };
        let time = told.goes_in.map(|time| format!("It should go in about {}.", duration::text(time.max(1))));
        let without_time = match told.reason {
            Reason::After => "It goes once that has come, or when maxWait is over.",
            Reason::Needs => "It goes once that is up, or has taken much longer than last time.",
            Reason::ReplicaExited => {
                "It gets its try once another workload or that replica is up, or within two minutes."
            }
            _ => "The controller has no basis for saying when it will go.",
        };
        let ahead: Vec<_> = queue[..index].iter().map(|queued| full_name(&queued.pod)).collect();
        let starting = starting.map(|pods| pods.iter().map(full_name).collect::<Vec<_>>());
        let lines = [
            Some(format!("has been held {place} for {}, because {cause}.", duration::text(waited(pod)))),
            starting.as_ref().map(|pods| listing("Starting there", pods)),
            Some(listing("Ahead of it", &ahead)),
            Some(turn.or(time).unwrap_or(without_time.into())),
            Some(way_out(pod)),
        ];
        Some(Self {
            reason: Some(told.reason),
            policy: told.policy.clone(),
            starting: starting.unwrap_or_default(),
            ahead,
            expected_seconds: told.goes_in.map(duration::seconds),
            waited_seconds: Some(duration::seconds(waited(pod))),
            ..Self::new(pod, State::Held, &Vec::from_iter(lines.into_iter().flatten()).join("\n"))
        })
    }

    /// `None` if it is not in the queue.
    pub fn gated(pod: &Pod, queue: &[QueuedPod]) -> Option<Self> {
        Self::queued(pod, &format!("by the scheduling gate {GATE}"), queue, None, None)
    }

    /// `None` if it is not in the node's queue.
    pub fn held(pod: &Pod, node: &NodeOutlook) -> Option<Self> {
        let turn = match pod.ticket.as_ref().map(|ticket| (ticket.order, ticket.free_millicores)) {
            _ if !node.is_ready => Some("The node is not Ready, and gets no release until it is.".into()),
            Some((Order::Idle { .. }, _)) => Some("It goes as soon as the node's CPU is idle.".into()),
            Some((Order::Hold, Some(free))) => Some(format!("It goes as soon as {free}m of the node's CPU is free.")),
            _ => None,
        };
        let answer = Self::queued(pod, &format!("on {}", node.name), &node.queue, Some(&node.starting), turn)?;
        Some(Self { expected_seconds: answer.expected_seconds.filter(|_| node.is_ready), ..answer })
    }
}
