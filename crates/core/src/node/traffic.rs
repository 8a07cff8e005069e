//! What a node's CPU already has to do, as the forecast needs it.

use super::Node;
use super::entry::Entry;
use crate::cost::Cost;
use crate::forecast::{Job, fed_until, is_safe, last_end};
use crate::share::Budget;
use crate::{MINUTE, Millis, Notice, Reason, Stage};

/// Work kept in hand beyond a release's latency, since that and the costs vary by about this much.
const RESERVE: Millis = 1300;
/// More, since a cost that was learned from starts in turn has the lag of their Ready in it.
const RESERVE_IF_KNOWN: Millis = 2200;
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
    /// What Ready pods still burn. It takes room, and feeds nothing that a wake waits for.
    tails: Vec<Job>,
    images_awaited: Vec<u64>,
    /// Some pod on the node runs these, so they need no pull.
    pub images_present: Vec<u64>,
    /// Starts on their way whose image may have to be pulled: they could begin at any time.
    pub untimed: Vec<Job>,
    pub any_paced: bool,
    /// How long until the next release is needed.
    pub fed_for: Millis,
    pub backlog: Millis,
}

impl Traffic {
    pub fn of(node: &Node, now: Millis) -> Self {
        let images = |wanted: &dyn Fn(&Entry) -> bool| {
            let mut images: Vec<_> =
                node.entries.iter().filter(|entry| wanted(entry)).map(|entry| entry.pod.images).collect();
            images.dedup();
            images
        };
        let mut images_in_use = images(&|entry| matches!(entry.pod.stage, Stage::Running { .. }));
        let is_pulling = |entry: &Entry| entry.is_pulling(now, images_in_use.contains(&entry.pod.images));
        let images_awaited = images(&is_pulling);
        let pulling: Vec<_> = node.entries.iter().map(is_pulling).collect();
        images_in_use.retain(|images| !images_awaited.contains(images));
        let mut traffic = Self {
            budget: node.budget(),
            running: Vec::new(),
            coming: Vec::new(),
            pulling: Vec::new(),
            newly_pulling: Vec::new(),
            tails: node.entries.iter().filter_map(|entry| entry.tail_job(now)).collect(),
            images_present: images_in_use,
            images_awaited,
            untimed: Vec::new(),
            any_paced: false,
            fed_for: 0,
            backlog: node.backlog(now),
        };
        for (entry, is_pulling) in node.entries.iter().zip(pulling) {
            if let Some(job) = entry.start().and_then(|start| start.job(now, entry.pod.share)) {
                traffic.running.push(job);
                traffic.any_paced |= entry.pod.has_waiter && entry.failed_starts == 0;
            } else if is_pulling {
                let job = entry.future_job(entry.cost, node.latency.begins());
                traffic.pulling.push(job);
                traffic.newly_pulling.extend((now < entry.phase_since + LONG_PULL).then_some(job));
                traffic.untimed.push(job);
            } else if let Some(job) = entry.coming_job(now, node.latency.begins()) {
                traffic.coming.push(job);
                traffic.any_paced = true;
                traffic.untimed.extend((!traffic.images_present.contains(&entry.pod.images)).then_some(job));
            }
        }
        let are_known = traffic.running.iter().chain(&traffic.coming).all(|job| job.left.known);
        let lead = node.latency.lead() + if are_known { RESERVE_IF_KNOWN } else { RESERVE } + traffic.backlog / 2;
        traffic.fed_for = (fed_until(traffic.budget, &traffic.timed()) as Millis).saturating_sub(lead);
        traffic
    }

    fn timed(&self) -> Vec<Job> {
        [&self.running[..], &self.coming].concat()
    }

    pub fn clears_in(&self) -> Millis {
        last_end(self.budget, &self.timed()) as Millis
    }

    pub fn cores_wanted(&self) -> f64 {
        self.timed().iter().chain(&self.pulling).map(|job| self.budget.alone(&job.share)).sum()
    }

    pub fn has_room_for(&self, job: Job) -> bool {
        self.has_room_on(1.0, job)
    }

    /// The same with only a `part` of the budget.
    pub fn has_room_on(&self, part: f64, job: Job) -> bool {
        let budget = Budget { cores: self.budget.cores * part, ..self.budget };
        is_safe(budget, &[&self.running[..], &self.coming, &self.pulling, &self.tails].concat(), job)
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
pub(super) fn would_hold(node: &Node, now: Millis, index: usize, cost: Cost) -> Option<Notice> {
    let traffic = Traffic::of(node, now);
    let reason = if !traffic.has_room_for(node.entries[index].future_job(cost, 0)) {
        Reason::Patience
    } else if traffic.fed_for > 0 {
        Reason::Busy
    } else {
        return None;
    };
    Some(Notice::WouldHold { reason, starting: traffic.count() })
}
