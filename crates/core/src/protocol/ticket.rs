//! The two messages between controller and waiter: the ticket out, and the report back.
//!
//! A waiter lives as long as its pod, so both formats outlast upgrades. Fields may be added within a version, and
//! readers ignore those that they don't know. Neither carries a time of day, since the two ends' clocks differ.

use serde::{Deserialize, Serialize};

use super::reason::Reason;
use crate::{MINUTE, Millis, SECOND};

const VERSION: u32 = 1;
/// Margin: several times what we write. Anything longer is not ours.
const LONGEST_TEXT: usize = 4096;
/// Margin: no single ticket holds for longer, whatever it says: a live controller renews.
pub(crate) const LONGEST_HOLD: Millis = 10 * MINUTE;
/// Margin: long enough for a live controller to see the pod and answer.
pub(crate) const FIRST_HOLD: Millis = 10 * SECOND;
/// Measured: a kubelet that is short of CPU may take this long, after the waiter has begun, to pass on a pod's second
/// ticket.
const FIRST_REFRESH: Millis = 20 * SECOND;
/// Margin: the shortest hold under a policy. It is renewed halfway, so what is left always outlasts a change of leader.
pub(crate) const POLICY_HOLD: Millis = 90 * SECOND;
/// Margin: how long a pod may be held on a node where the queue does not move.
pub const DEFAULT_MAX_WAIT: Millis = 15 * MINUTE;
/// Margin: a CPU is worth taking when this much of it is idle.
pub(crate) const IDLE_MILLICORES: u64 = 600;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Ticket {
    #[serde(rename = "v")]
    version: u32,
    /// Makes a renewal differ from the ticket that it renews.
    pub seq: u64,
    #[serde(flatten)]
    pub order: Order,
    /// How long the order stands, from when the waiter reads it. After that the waiter paces itself.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub hold_ms: Millis,
    /// On a hold: go all the same once this much CPU is free. A waiter that doesn't know the field just holds, where an
    /// `idle` order would let it go on less.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub free_millicores: Option<u32>,
    /// Its place in the node's queue: at most this many pods are ahead.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub place: Option<u32>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reason: Option<Reason>,
    /// On a release: the last reason for which the pod was held. Not every change of reason is written, so the waiter
    /// may not have seen it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub held_for: Option<Reason>,
    /// Left out where it is [`DEFAULT_MAX_WAIT`].
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub max_wait_ms: Option<Millis>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub explanation: Option<Box<Explanation>>,
}

/// What a hold tells people beyond its reason. The waiter doesn't read it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Explanation {
    /// The StartPolicy that holds the pod.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub policy: Option<String>,
    /// Completes "held because", where the reason alone says too little. It names nothing in another namespace.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cause: Option<String>,
    /// How long the pod is expected to wait in all, from when its waiter began or it was gated. It is left out where
    /// there is no basis for it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub whole_wait_ms: Option<Millis>,
}

fn is_zero(duration: &Millis) -> bool {
    *duration == 0
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "order", rename_all = "camelCase")]
pub enum Order {
    Go,
    /// Go once the node's CPU is idle, after leaving enough idle time for `turn` other pods to go first.
    Idle {
        turn: u32,
    },
    Hold,
}

#[derive(Debug, thiserror::Error)]
pub enum TicketError {
    #[error("the ticket is longer than {LONGEST_TEXT} bytes")]
    TooLong,
    #[error("the ticket is garbled: {0}")]
    Garbled(#[from] serde_json::Error),
    #[error("the ticket has version {0}, and this release reads version {VERSION}")]
    Version(u32),
}

impl Ticket {
    pub(crate) fn new(order: Order, reason: Reason) -> Self {
        Self {
            version: VERSION,
            seq: 0,
            order,
            hold_ms: 0,
            free_millicores: None,
            place: None,
            reason: Some(reason),
            held_for: None,
            max_wait_ms: None,
            explanation: None,
        }
    }

    pub(crate) fn hold(reason: Reason, hold_ms: Millis, place: u32) -> Self {
        Self { hold_ms, place: Some(place), ..Self::new(Order::Hold, reason) }
    }

    pub(crate) fn release(reason: Reason, held_for: Option<Reason>) -> Self {
        Self { held_for, ..Self::new(Order::Go, reason) }
    }

    /// The hold that a pod is created with. It grows with `backlog`, the number of pods created just before it, because
    /// the kubelet and the controller have to deal with those first. They may be on other nodes, so the place is a
    /// guess.
    pub fn first(backlog: usize, max_wait: Millis) -> Self {
        let hold_ms = (FIRST_HOLD + FIRST_REFRESH + 700 * backlog as Millis).min(MINUTE);
        Self::hold(Reason::New, hold_ms, backlog.try_into().unwrap_or(u32::MAX)).with_max_wait(max_wait)
    }

    /// For when so many pods wait that their tickets are slow to be written.
    pub fn lengthened_by(self, time: Millis) -> Self {
        Self { hold_ms: self.hold_ms.saturating_add(time).min(LONGEST_HOLD), ..self }
    }

    /// An operator's release, which no controller takes back.
    pub fn manual(previous: Option<&Ticket>) -> Self {
        Self::new(Order::Go, Reason::Manual).after(previous)
    }

    /// The free millicores on which its waiter may go before it is released. Such a ticket is an idle ticket.
    pub(crate) fn when_free(&self) -> Option<u64> {
        match self.order {
            Order::Idle { .. } => Some(IDLE_MILLICORES),
            Order::Hold => self.free_millicores.map(u64::from),
            Order::Go => None,
        }
    }

    /// Whether its waiter may go while it stands.
    pub fn may_let_go(&self) -> bool {
        self.order == Order::Go || self.when_free().is_some()
    }

    pub(crate) fn is_manual(&self) -> bool {
        self.reason == Some(Reason::Manual)
    }

    pub(crate) fn after(self, previous: Option<&Ticket>) -> Self {
        Self { seq: previous.map_or(1, |ticket| ticket.seq.wrapping_add(1)), ..self }
    }

    pub(crate) fn with_max_wait(self, max_wait: Millis) -> Self {
        Self { max_wait_ms: (max_wait != DEFAULT_MAX_WAIT).then_some(max_wait), ..self }
    }

    pub fn parse(text: &str) -> Result<Self, TicketError> {
        if text.len() > LONGEST_TEXT {
            return Err(TicketError::TooLong);
        }
        match serde_json::from_str::<Self>(text)? {
            ticket if ticket.version == VERSION => Ok(ticket),
            ticket => Err(TicketError::Version(ticket.version)),
        }
    }

    pub fn to_text(&self) -> String {
        serde_json::to_string(self).expect("a ticket is plain data")
    }
}

/// The waiter's termination message.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Report {
    pub went: Went,
    pub waited_ms: Millis,
    /// The CPU in use on the node as the waiter left, if it was watching.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub busy_millicores: Option<u64>,
    /// For how long it had seen no idle CPU by then.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub saturated_ms: Millis,
    /// The reason on the ticket that let it go. The ticket itself is replaced once the app runs.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub released_for: Option<Reason>,
    /// The reason on its last hold.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub held_for: Option<Reason>,
    /// How many CPUs the pod may run on. Cores that the static CPU manager has given to others are not among them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cpus: Option<u64>,
    /// The node's cgroup version.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cgroup: Option<u8>,
    /// When the waiter exited, on the clock of [`crate::Pod::began_on_node`]. The kubelet tells that, and not the waiter.
    #[serde(skip)]
    pub left_on_node: Option<Millis>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Went {
    Ticket,
    Idle,
    SelfPaced,
    Deadline,
    Fault,
    #[serde(other)]
    Other,
}

impl Went {
    pub const ALL: [Self; 5] = [Self::Ticket, Self::Idle, Self::SelfPaced, Self::Deadline, Self::Fault];
}

/// As it is spelt in a report.
impl std::fmt::Display for Went {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        self.serialize(formatter)
    }
}

impl Report {
    pub fn new(went: Went, waited_ms: Millis) -> Self {
        Self {
            went,
            waited_ms,
            busy_millicores: None,
            saturated_ms: 0,
            released_for: None,
            held_for: None,
            cpus: None,
            cgroup: None,
            left_on_node: None,
        }
    }

    /// Completes "went because".
    pub fn cause(&self) -> &'static str {
        match self.went {
            Went::Ticket => self.released_for.map_or("it was released", Reason::cause),
            Went::Idle => "its turn had come and the node's CPU was idle",
            Went::SelfPaced => "no controller renewed its hold, so it paced itself",
            Went::Deadline => "it reached its deadline",
            Went::Fault => "its waiter had a fault",
            Went::Other => Reason::Other.cause(),
        }
    }

    pub fn parse(text: &str) -> Option<Self> {
        serde_json::from_str(text).ok()
    }

    pub fn to_text(&self) -> String {
        serde_json::to_string(self).expect("a report is plain data")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Live pods carry these. Add to the list; never change a line.
    const VERSION_1: [&str; 6] = [
        r#"{"v":1,"seq":0,"order":"hold","holdMs":10000,"reason":"new"}"#,
        r#"{"v":1,"seq":1,"order":"hold","holdMs":21000,"place":7,"reason":"busy","maxWaitMs":60000}"#,
        r#"{"v":1,"seq":2,"order":"idle","turn":1,"holdMs":15000,"place":0,"reason":"patience"}"#,
        r#"{"v":1,"seq":3,"order":"go","reason":"manual"}"#,
        r#"{"v":1,"seq":4,"order":"hold","holdMs":15000,"freeMillicores":3600,"place":0,"reason":"busy"}"#,
        r#"{"v":1,"seq":5,"order":"hold","reason":"rate","explanation":{"policy":"a","cause":"b","wholeWaitMs":9000}}"#,
    ];

    #[test]
    fn version_1_tickets_are_read_whole() {
        for text in VERSION_1 {
            assert_eq!(Ticket::parse(text).unwrap().to_text(), text);
        }
    }

    #[test]
    fn unknown_fields_and_reasons_are_passed_over() {
        let ticket = Ticket::parse(r#"{"v":1,"seq":1,"order":"go","reason":"eclipse","more":[1]}"#).unwrap();
        assert_eq!((ticket.order, ticket.reason), (Order::Go, Some(Reason::Other)));
    }

    #[test]
    fn an_unreadable_ticket_names_its_fault() {
        let fault = |text: &str| Ticket::parse(text).unwrap_err().to_string();
        assert!(fault(r#"{"v":2,"seq":1,"order":"go"}"#).contains("version 2"));
        assert!(fault(r#"{"v":1,"seq":1,"order":"hold","holdMs":-1}"#).contains("garbled"));
        assert!(fault(&"[".repeat(5000)).contains("longer than"));
    }

    #[test]
    fn the_highest_sequence_number_has_a_successor() {
        let forged = Ticket { seq: u64::MAX, ..Ticket::first(0, DEFAULT_MAX_WAIT) };
        assert_eq!(Ticket::manual(Some(&forged)).seq, 0);
    }

    #[test]
    fn a_version_1_report_is_read_whole() {
        let text = r#"{"went":"selfPaced","waitedMs":1200,"busyMillicores":990,"saturatedMs":700}"#;
        assert_eq!(Report::parse(text).unwrap().to_text(), text);
    }
}
