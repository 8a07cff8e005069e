//! What the core knows of a pod. The controller caches nothing more.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use crate::{Millis, Report, Share, Ticket};

pub type Labels = BTreeMap<String, String>;

/// Enough to address a pod, and to tell it from a successor of the same name.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PodId {
    pub namespace: Arc<str>,
    pub name: Arc<str>,
    pub uid: Arc<str>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Pod {
    pub id: PodId,
    /// `None` until it is scheduled.
    pub node: Option<Arc<str>>,
    pub labels: Arc<Labels>,
    /// The same for all replicas of one version, whose starts cost the same.
    pub workload: u64,
    /// The same for all versions of a workload. `None` for a pod with no lasting owner.
    pub owner: Option<u64>,
    /// A Job has made it. It has an `owner` only if a CronJob has made that Job.
    pub is_of_job: bool,
    /// Equal for pods that need the same images.
    pub images: u64,
    pub priority: i32,
    /// When it was created. It is only compared with other pods' values.
    pub created: i64,
    /// Its limit is that of the container that does the work of its start.
    pub share: Share,
    /// Its other containers can use CPU beyond that limit.
    pub can_exceed_limit: bool,
    pub requests: Requests,
    pub patience: Patience,
    /// The CPU time of one start, where the owner has stated it.
    pub declared_cost: Option<Millis>,
    /// Time spent held would count against a deadline of the pod's own.
    pub has_deadline: bool,
    pub has_waiter: bool,
    /// It was admitted for pacing, and got no waiter because its start costs less than one.
    pub is_cheap: bool,
    /// The waiter is the first container to run, and so runs as soon as the pod is set up.
    pub waiter_is_first: bool,
    pub gate: Gate,
    /// `None` also where it can't be read.
    pub ticket: Option<Ticket>,
    pub report: Option<Report>,
    pub stage: Stage,
    /// Its apps' last run, if that ended by itself: not by a signal, nor for lack of memory.
    pub last_exit: Option<Exit>,
    pub is_deleted: bool,
    /// Its running containers began far apart, so the last one's start says little about the pod's.
    pub began_apart: bool,
    /// The sidecars behind its waiter are up and no app runs, so the kubelet is pulling or creating the first.
    pub awaits_app: bool,
    /// When its start began, in milliseconds since 1970 on the node's clock. The kubelet's counters use the same clock.
    pub began_on_node: Option<Millis>,
    /// The names of the sidecars behind its waiter and then of its apps, whose CPU time is that of its start.
    pub apps: Arc<[Box<str>]>,
    /// Its namespace is only observed. Its starts are learned all the same.
    pub is_observed: bool,
}

impl Pod {
    pub fn is_paced(&self) -> bool {
        self.has_waiter || self.is_cheap || self.gate != Gate::None
    }

    pub fn is_learned(&self) -> bool {
        self.is_paced() || self.is_observed
    }

    /// The most that all its containers can use together.
    pub(crate) fn most_cores(&self) -> f64 {
        if self.can_exceed_limit { f64::INFINITY } else { self.share.most_cores() }
    }

    /// Uniform on `[0, 1)`, and the same for every controller that looks at this pod.
    pub(crate) fn draw(&self) -> f64 {
        (fingerprint(&self.id) >> 11) as f64 / (1u64 << 53) as f64
    }
}

pub(crate) fn fingerprint(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Exit {
    /// On the clock of [`Pod::began_on_node`].
    pub at: Millis,
    pub lasted: Millis,
}

/// What `after` needs of a Job, which has no pod between two tries.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Job {
    /// Those of its pods.
    pub labels: Labels,
    pub created: i64,
    /// `None` until it has ended.
    pub has_succeeded: Option<bool>,
}

/// Our scheduling gate, which a pod has in place of a waiter.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Gate {
    #[default]
    None,
    Closed {
        age_seconds: u32,
        /// No other gate would keep the pod once ours is lifted.
        is_last: bool,
    },
    Lifted,
}

/// What the scheduler counts, overhead included.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Requests {
    pub millicores: u64,
    pub bytes: u64,
}

/// What a pod's probes do while it starts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Patience {
    /// The soonest that they can kill a container that hasn't answered.
    pub kills_after: Option<Millis>,
    /// The same by the probes that its owner wrote, before we lengthened them.
    pub own: Option<Millis>,
    /// `None` where the pod is Ready as soon as it runs, which says nothing about its start.
    pub ready_signal: Option<ReadySignal>,
}

/// The schedule of the probes that decide when a pod is Ready.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ReadySignal {
    pub delay: Millis,
    pub period: Millis,
}

/// A `run` counts containers' starts within the pod, and so changes with each restart and reboot.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    /// Nothing runs yet: the sandbox and volumes are being set up.
    Preparing,
    /// An init container or sidecar of the pod's own is starting.
    Initializing { run: u32, age: Millis },
    /// The waiter is running.
    Waiting { run: u32, age: Millis },
    /// The waiter has gone, and the kubelet is pulling or creating the app.
    Launching,
    /// `ready_after` is how long the app took to be Ready, by the node's clock.
    Running { run: u32, age: Millis, ready_after: Option<Millis> },
    /// In back-off, or being deleted and no longer starting.
    Stopped,
    /// It will never run again. `age` is that of its app's start, if it had one.
    Finished { age: Option<Millis> },
}

impl Stage {
    pub fn is_ready(self) -> bool {
        matches!(self, Self::Running { ready_after: Some(_), .. })
    }
}
