//! What other tasks send to the one that owns the core: news, and questions.

use std::collections::BTreeMap;
use std::sync::Arc;

use rampmeter_core::rebalance::Backlog;
use rampmeter_core::{Avoid, Learned, Millis, News, Pod, PodId, PolicyOutlook, rescue};
use tokio::sync::oneshot;

/// A pod that is being created, with the nodes that it may land on.
pub struct Newcomer {
    pub pod: Pod,
    pub nodes: Vec<Arc<str>>,
    pub is_dry_run: bool,
}

/// What the core would like readings of. A standby wants none.
#[derive(Default)]
pub struct Wanted {
    pub pods: Vec<PodId>,
    pub nodes: bool,
}

pub type Outlooks = BTreeMap<Arc<str>, PolicyOutlook>;

/// Something about a paced pod's spec that its owner should hear once.
pub enum Flaw {
    Annotation(String),
    /// With their names.
    UnpacedSidecars(String),
}

pub enum Input {
    News(News),
    /// It comes ahead of the pod's own news.
    Flaw(PodId, Flaw),
    ReleasedByHand(PodId),
    Steer(Box<Newcomer>, oneshot::Sender<Avoid>),
    AskKubelets(oneshot::Sender<Vec<Arc<str>>>),
    AskWanted(oneshot::Sender<Wanted>),
    AskProfiles(oneshot::Sender<Vec<(u64, Millis, Learned)>>),
    /// See [`rampmeter_core::Pacer::for_rescue`].
    AskCosts(Arc<str>, rescue::Node, oneshot::Sender<Option<rescue::Node>>),
    AskBacklogs(oneshot::Sender<Vec<Backlog>>),
    /// It is answered only once the counts can be trusted.
    AskOutlooks(oneshot::Sender<Outlooks>),
    /// Shows that the task still takes its inputs.
    Ping(oneshot::Sender<()>),
    /// Brings the metrics of pods up to date.
    Tally(oneshot::Sender<()>),
}

impl From<News> for Input {
    fn from(news: News) -> Self {
        Self::News(news)
    }
}
