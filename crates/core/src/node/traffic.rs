//! What a node's CPU already has to do, as the forecast needs it.

use std::collections::BTreeSet;

use super::Node;
use super::entry::{Entry, RELEASE_LATENCY};
use crate::cost::Pricer;
use crate::forecast::{Job, fed_until, is_safe};
use crate::share::Budget;
use crate::{MINUTE, Millis, Notice, PodId, Reason, Stage};

/// Work kept in hand beyond a release's latency, since that varies by about this much.
const RESERVE: Millis = 1000;
/// A busy kubelet is slow to probe and to tell, which looks like cost. Feeding the CPU by a learned cost in full would
/// leave it idle, and later starts, running alone, would never show the error.
const EAGER_PART_OF_COST: f64 = 0.65;
const EAGER_RESERVE: Millis = 1500;
const SMALL_NODE_CORES: f64 = 2.0;
/// The kubelet pulls one image at a time, so more released pods would only queue there and lose their order.
const MOST_PULLING: usize = 4;
/// A pull that has taken this long no longer keeps an otherwise idle node from starting something else.
const LONG_PULL: Millis = MINUTE;

/// The starts that are running or on their way.
pub(super) struct Traffic {
    pub budget: Budget,
    pub running: Vec<Job>,
    pub coming: Vec<Job>,
    /// They hold their place, but feed nothing.
    pulling: Vec<Job>,
    /// Those of them that have not been at it for long.
    pub newly_pulling: Vec<Job>,
    images_awaited: BTreeSet<u64>,
    /// Some pod on the node runs these, so they need no pull.
    pub images_present: BTreeSet<u64>,
    /// Starts on their way whose image may have to be pulled: they could begin at any time.
    pub untimed: Vec<Job>,
    pub any_paced: bool,
    /// On a small node one late release idles most of the CPU. On a large one it idles a core, and haste is repeated
    /// for every core.
    is_eager: bool,
}

impl Traffic {
    pub fn of(node: &Node, now: Millis, pricer: &Pricer) -> Self {
        let images = |wanted: &dyn Fn(&Entry) -> bool| -> BTreeSet<u64> {
            node.entries.values().filter(|entry| wanted(entry)).map(|entry| entry.pod.images).collect()
        };
        let images_in_use = images(&|entry| matches!(entry.pod.stage, Stage::Running { .. }));
        let is_pulling = |entry: &Entry| entry.is_pulling(now, images_in_use.contains(&entry.pod.images));
        let images_awaited = images(&is_pulling);
        let mut traffic = Self {
            budget: node.budget(),
            running: Vec::new(),
            coming: Vec::new(),
            pulling: Vec::new(),
            newly_pulling: Vec::new(),
            images_present: &images_in_use - &images_awaited,
            images_awaited,
            untimed: Vec::new(),
            any_paced: false,
            is_eager: node.allocatable_cores() <= SMALL_NODE_CORES,
        };
        for entry in node.entries.values() {
            if let Some(job) = entry.start().and_then(|start| start.job(now, entry.pod.share)) {
                traffic.running.push(job);
                traffic.any_paced |= entry.pod.has_waiter && entry.failed_starts == 0;
            } else if is_pulling(entry) {
                let job = entry.future_job(pricer.cost(&entry.pod), RELEASE_LATENCY);
                traffic.pulling.push(job);
                traffic.newly_pulling.extend((now < entry.phase_since + LONG_PULL).then_some(job));
                traffic.untimed.push(job);
            } else if let Some(job) = entry.coming_job(now, pricer.cost(&entry.pod)) {
                traffic.add(entry, job);
            }
        }
        traffic
    }

    pub fn add(&mut self, entry: &Entry, job: Job) {
        self.coming.push(job);
        self.any_paced = true;
        if !self.images_present.contains(&entry.pod.images) {
            self.untimed.push(job);
        }
    }

    /// How long until the next release is needed.
    pub fn fed_for(&self) -> Millis {
        let (part, reserve) = if self.is_eager { (EAGER_PART_OF_COST, EAGER_RESERVE) } else { (1.0, RESERVE) };
        let mut jobs = [&self.running[..], &self.coming].concat();
        jobs.iter_mut().filter(|job| job.left.known).for_each(|job| job.left.expected *= part);
        (fed_until(self.budget, &jobs) as Millis).saturating_sub(RELEASE_LATENCY + reserve)
    }

    pub fn has_room_for(&self, job: Job) -> bool {
        is_safe(self.budget, &[&self.running[..], &self.coming, &self.pulling].concat(), job)
    }

    pub fn waits_for_image(&self, entry: &Entry) -> bool {
        let images = &entry.pod.images;
        self.images_awaited.contains(images)
            || (self.pulling.len() >= MOST_PULLING && !self.images_present.contains(images))
    }

    pub fn count(&self) -> u32 {
        (self.running.len() + self.coming.len() + self.pulling.len()) as u32
    }
}

/// What we would have said to this pod, which has just begun with no waiter.
pub(super) fn would_hold(node: &Node, now: Millis, id: &PodId, pricer: &Pricer) -> Option<Notice> {
    let (entry, traffic) = (node.entries.get(id)?, Traffic::of(node, now, pricer));
    let reason = if !traffic.has_room_for(entry.future_job(pricer.cost(&entry.pod), 0)) {
        Reason::Patience
    } else if traffic.fed_for() > 0 {
        Reason::Busy
    } else {
        return None;
    };
    Some(Notice::WouldHold { reason, starting: traffic.count() })
}
