//! The answer to `why`, in words and as JSON.

use k8s_openapi::api::core::v1;
use rampmeter_api::names::GATE;
use rampmeter_api::sidecars;
use rampmeter_core::{Gate, Millis, NodeOutlook, Order, Pod, QueuedPod, Reason, Report, SECOND, Stage, Ticket, Went};
use rampmeter_planner::duration;
use serde::Serialize;

use super::boost::Boost;
use super::crash::Trouble;
use super::probes::Lengthened;
use crate::output::{full_name, some_of};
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

    /// `None` if it is not in the queue.
    pub fn gated(pod: &Pod, queue: &[QueuedPod]) -> Option<Self> {
        let place = queue.iter().position(|queued| queued.pod == pod.id)?;
        let (hold, time) = (&queue[place].hold, duration::text(waited(pod)));
        let ahead: Vec<_> = queue[..place].iter().map(|queued| full_name(&queued.pod)).collect();
        let expected = hold.awaited.is_none().then_some(hold.expected.max(1));
        let cause = if hold.policy.is_some() { hold.cause(None) } else { "no controller has lifted it yet".into() };
        let turn = match expected {
            None => "It goes once that is Ready, or when maxWait is over.".into(),
            _ if hold.policy.is_none() => "No policy keeps it. If it stays, try `rampmeter doctor`.".into(),
            Some(time) => format!("It should go in about {}.", duration::text(time)),
        };
        let first = format!("has been held by the scheduling gate {GATE} for {time}, because {cause}.");
        Some(Self {
            reason: Some(hold.reason),
            policy: hold.policy.as_deref().map(String::from),
            expected_seconds: expected.map(duration::seconds),
            waited_seconds: Some(duration::seconds(waited(pod))),
            ahead: ahead.clone(),
            ..Self::new(pod, State::Held, &[first, listing("Ahead of it", &ahead), turn, way_out(pod)].join("\n"))
        })
    }

    /// `None` if it is not in the node's queue.
    pub fn held(pod: &Pod, node: &NodeOutlook) -> Option<Self> {
        let place = node.queue.iter().position(|queued| queued.pod == pod.id)?;
        let hold = &node.queue[place].hold;
        let starting: Vec<_> = node.starting.iter().map(full_name).collect();
        let ahead: Vec<_> = node.queue[..place].iter().map(|queued| full_name(&queued.pod)).collect();
        let expected = (node.is_ready && hold.awaited.is_none()).then_some(hold.expected.max(1));
        let is_unopposed = hold.policy.is_none() && starting.is_empty() && ahead.is_empty();
        let cause = match node.is_ready {
            false => "the node is not Ready".into(),
            // Only waiters can see such load.
            true if is_unopposed => "the node's CPU is full of other work, or the controller is behind".into(),
            true => hold.cause(None),
        };
        let turn = match (expected, pod.ticket.as_ref().map(|ticket| (ticket.order, ticket.free_millicores))) {
            (None, _) => "It goes once that is Ready, or when maxWait is over.".into(),
            (_, Some((Order::Idle { .. }, _))) => "It goes as soon as the node's CPU is idle.".into(),
            (_, Some((Order::Hold, Some(free)))) => format!("It goes as soon as {free}m of the node's CPU is free."),
            _ if is_unopposed => "It is next. If it stays, try `rampmeter doctor`.".into(),
            (Some(time), _) => format!("It should go in about {}.", duration::text(time)),
        };
        let words = [
            format!("has been held on {} for {}, because {cause}.", node.name, duration::text(waited(pod))),
            listing("Starting there", &starting),
            listing("Ahead of it", &ahead),
            turn,
            way_out(pod),
        ];
        Some(Self {
            reason: Some(hold.reason),
            policy: hold.policy.as_deref().map(String::from),
            starting,
            ahead,
            expected_seconds: expected.map(duration::seconds),
            waited_seconds: Some(duration::seconds(waited(pod))),
            ..Self::new(pod, State::Held, &words.join("\n"))
        })
    }
}
