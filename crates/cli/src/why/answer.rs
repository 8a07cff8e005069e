//! The answer to `why`, in words and as JSON.

use rampmeter_core::{Millis, NodeOutlook, Order, Pod, PodId, Reason, Report, Stage, Ticket, Went};
use rampmeter_planner::duration;
use serde::Serialize;

const MOST_NAMED: usize = 5;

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
    pub explanation: String,
}

fn full_name(pod: &PodId) -> String {
    format!("{}/{}", pod.namespace, pod.name)
}

fn listing(title: &str, names: &[String]) -> String {
    match names.split_at(names.len().min(MOST_NAMED)) {
        ([], _) => format!("{title}: none."),
        (named, []) => format!("{title}: {}.", named.join(", ")),
        (named, others) => format!("{title}: {} and {} more.", named.join(", "), others.len()),
    }
}

fn waited(pod: &Pod) -> Millis {
    if let Stage::Waiting { age, .. } = pod.stage { age } else { 0 }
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
        let cause = match report.went {
            Went::Ticket => report.released_for.map_or("it was released", Reason::cause),
            Went::Idle => "its turn had come and the node's CPU was idle",
            Went::SelfPaced => "no controller renewed its hold, so it paced itself",
            Went::Deadline => "it reached its deadline",
            Went::Fault => "its waiter had a fault",
            Went::Other => Reason::Other.cause(),
        };
        let words = format!("waited {}, and went because {cause}.", duration::text(report.waited_ms));
        let waited_seconds = Some(duration::seconds(report.waited_ms));
        let answer = Self::new(pod, State::Gone, &words);
        Self { reason: report.released_for, waited_seconds, went: Some(report.went), ..answer }
            .with_note(report.held_for.map(|reason| format!("Until then: {}.", reason.cause())))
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
            true if is_unopposed => "the node's CPU is full of other work, or no controller is running".into(),
            true => hold.cause(),
        };
        let turn = match (expected, pod.ticket.as_ref().map(|ticket| ticket.order)) {
            (None, _) => "It goes once that is Ready, or when maxWait is over.".into(),
            (_, Some(Order::Idle { .. })) => "It goes as soon as the node's CPU is idle.".into(),
            _ if is_unopposed => "It is next. If it stays, try `rampmeter doctor`.".into(),
            (Some(time), _) => format!("It should go in about {}.", duration::text(time)),
        };
        let words = [
            format!("has been held on {} for {}, because {cause}.", node.name, duration::text(waited(pod))),
            listing("Starting there", &starting),
            listing("Ahead of it", &ahead),
            turn,
            format!("To let it go now: rampmeter release {} -n {}", pod.id.name, pod.id.namespace),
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
