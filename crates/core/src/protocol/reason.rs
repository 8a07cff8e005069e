//! Why a pod is held or released. Tickets, reports, Events, metrics and the command line all use these.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Reason {
    New,
    Busy,
    Patience,
    Image,
    Started,
    Rate,
    MaxStarting,
    MaxStartingRequests,
    Headroom,
    After,
    Spread,
    Needs,
    ReplicaExited,
    Room,
    MaxWait,
    Deadline,
    Paused,
    Manual,
    Autoscaler,
    #[serde(other)]
    Other,
}

impl Reason {
    pub const HOLDS: [Self; 13] = [
        Self::New,
        Self::Busy,
        Self::Patience,
        Self::Image,
        Self::Started,
        Self::Rate,
        Self::MaxStarting,
        Self::MaxStartingRequests,
        Self::Headroom,
        Self::After,
        Self::Spread,
        Self::Needs,
        Self::ReplicaExited,
    ];
    pub const RELEASES: [Self; 6] =
        [Self::Room, Self::MaxWait, Self::Deadline, Self::Paused, Self::Manual, Self::Autoscaler];

    /// Whether it holds a pod for its node's CPU, and for nothing else.
    pub fn is_for_cpu(self) -> bool {
        matches!(self, Self::Busy | Self::Patience)
    }

    /// Completes "held because" or "released because".
    pub fn cause(self) -> &'static str {
        match self {
            Self::New => "the controller had not seen it yet",
            Self::Busy => "other starts come first on the node's CPU",
            Self::Patience => "one more start could make a pod miss its probes' deadline",
            Self::Image => "pods released earlier are still waiting for an image",
            Self::Started => "its node has rebooted, and pods come back in turn",
            Self::Rate => "the rate of starts is at its limit",
            Self::MaxStarting => "the number of starting pods is at its limit",
            Self::MaxStartingRequests => "the requests of starting pods are at their limit",
            Self::Headroom => "one more start would take CPU that is kept for serving pods",
            Self::After => "pods that it comes after are not Ready",
            Self::Spread => "it has drawn a random delay",
            Self::Needs => "rampmeter has learned that it needs a workload that is not up yet",
            Self::ReplicaExited => "a replica has exited, maybe for lack of a workload that is still on its way",
            Self::Room => "there was room for it",
            Self::MaxWait => "it had waited as long as maxWait allows",
            Self::Deadline => "it has a deadline of its own",
            Self::Paused => "pacing was paused",
            Self::Manual => "an operator let it go",
            Self::Autoscaler => "the autoscaler that asked for it might soon have removed it",
            Self::Other => "of a reason that this release doesn't know",
        }
    }
}

/// As it is spelt in a ticket.
impl std::fmt::Display for Reason {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        self.serialize(formatter)
    }
}
