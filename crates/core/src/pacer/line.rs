//! A node's queue at one moment: its order, its users' rules, and the verdict on each pod.

use rustc_hash::{FxHashMap, FxHashSet};

use super::entry::Entry;
use super::foresight::Work;
use super::node::Node;
use crate::admit::order::{Queued, Turn, order};
use crate::admit::{Candidate, Picture, Verdict, admit};
use crate::estimate::LATEST_NEWS;
use crate::estimate::profile::WAITER_COST;
use crate::estimate::profiles::Profiles;
use crate::pod::fingerprint;
use crate::policy::rules::{Applicant, Barrier, Bids, Rules, Screen};
use crate::{Hold, MINUTE, Millis, Notice, Reason, SECOND, Stage};

/// Measured: after a reboot the kubelet reports its pods in any order. Pods of higher priority get this long to appear.
const REBOOT_ROLL_CALL: Millis = 10 * SECOND;
/// Margin: a queue that a pod has joined within this time may still be growing.
const GROWING: Millis = 10 * SECOND;
/// Margin: when no pod has been released for this long, the next one goes although the CPU is full.
const LONGEST_PAUSE: Millis = 2 * MINUTE;

pub(super) struct Place {
    /// Among the node's entries.
    pub index: usize,
    pub barrier: Option<Barrier>,
    /// `None` where something other than the CPU keeps it back.
    pub verdict: Option<Verdict>,
    pub hold: Hold,
}

pub(super) struct Line {
    pub places: Vec<Place>,
    pub bids: Bids,
}

impl Line {
    pub fn of(node: &mut Node, now: Millis, profiles: &Profiles, rules: &Rules) -> Self {
        node.reprice(profiles);
        let awaited = note_images(node, now);
        let (node, mut picture) = (&*node, picture(node, now));
        let (cores, starting) = (picture.cpu.unused(), node.count(Entry::is_starting) as u32);
        let job = |entry: &Entry| entry.next_job(node.cores(), &node.seen);
        let (mut screen, mut places) = (Screen::on_node(now, rules, node.name.clone()), Vec::new());
        let mut cores_ahead: f64 = node.entries.iter().filter(|own| own.is_starting()).map(|own| job(own).cores).sum();
        let last_release = node.entries.iter().map(|entry| entry.notes.left_queue).max().unwrap_or(0);
        for (place, queued) in in_order(node, now, cores, profiles, rules).into_iter().enumerate() {
            let entry = &*node.entries[queued.turn.index];
            let Entry { pod, notes, cost, .. } = entry;
            let (terms, has_claim, due) = (entry.terms(), queued.has_idle_ticket, queued.turn.due);
            let (joined_queue, is_after_reboot, expected_cost) =
                (notes.joined_queue, entry.waits_again(), job(entry).work);
            let applicant =
                Applicant { pod, terms, joined_queue, is_after_reboot, has_claim, expected_cost, due, place };
            // Released pods that wait for one image would all start together when it arrives.
            let awaits_image = !has_claim && notes.lacks_image && awaited.contains(&pod.images);
            // The user's own order comes before a learned one.
            let may_await = !has_claim && !rules.dependencies.is_awaited(&pod.id);
            let unmet = may_await.then(|| rules.needs.unmet(now, pod, joined_queue, profiles)).flatten();
            let can_go = queued.can_go && !awaits_image && unmet.is_none();
            let mut barrier = screen.own_barrier(&applicant);
            if barrier.is_none() && can_go {
                barrier =
                    screen.shared_barrier(&applicant, headroom(node, now, cores_ahead, entry).filter(|_| !has_claim));
            }
            let is_candidate = barrier.is_none() && can_go;
            if is_candidate {
                let autoscaler_wait = rules.autoscaler_wait(pod, terms, profiles.is_serving(pod));
                let is_asked_for = autoscaler_wait.is_some_and(|wait| now >= joined_queue + wait);
                let is_due = picture.queue.is_empty() && now >= joined_queue.max(last_release) + LONGEST_PAUSE;
                let overdue = is_asked_for.then_some(Reason::Autoscaler).or(is_due.then_some(Reason::Room));
                let (priority, sleeps_first) = (pod.priority, cost.wait > SECOND as f64);
                picture.queue.push(Candidate {
                    job: job(entry),
                    priority,
                    sleeps_first,
                    has_idle_ticket: has_claim,
                    overdue,
                });
                cores_ahead += job(entry).cores;
            }
            let (reason, awaited) = unmet.unwrap_or((if awaits_image { Reason::Image } else { Reason::Busy }, None));
            let mut hold = Hold::of(barrier.as_ref(), reason, starting);
            hold.awaited = if barrier.is_some() { hold.awaited } else { awaited };
            places.push((is_candidate, Place { index: queued.turn.index, barrier, verdict: None, hold }));
        }
        places.sort_by_key(|(is_candidate, place)| (!is_candidate, place.barrier.is_some()));
        let (mut places, mut verdicts): (Vec<_>, _) =
            (places.into_iter().map(|own| own.1).collect(), admit(&picture).into_iter());
        let (mut next_turn, mut ahead_work) = (0, Work::of(&picture.jobs));
        for (ahead, Place { index, verdict, hold, .. }) in places.iter_mut().enumerate() {
            (*verdict, hold.ahead) = (verdicts.next(), ahead as u32);
            let (job, turn) = match *verdict {
                Some(Verdict::Wait { reason, expected, .. }) => {
                    hold.reason = reason;
                    // With 0 there is CPU for it now, but not for it and all those ahead.
                    (job(&node.entries[*index]), if expected == 0 { next_turn } else { expected })
                }
                verdict => (job(&node.entries[*index]), if verdict.is_some() { 0 } else { next_turn }),
            };
            (hold.expected, next_turn) = (hold.expected.max(turn), turn.max(next_turn) + (job.work / cores) as Millis);
            hold.foreseen = hold.foreseen.or_else(|| match (hold.reason, *verdict) {
                (_, Some(Verdict::Wait { at_latest, .. })) if hold.expected > 0 => {
                    ahead_work.foresee(hold.expected.min(at_latest))
                }
                (Reason::MaxStarting | Reason::MaxStartingRequests | Reason::Headroom, _) if !job.is_guess => {
                    ahead_work.foresee(hold.expected)
                }
                _ => None,
            });
            ahead_work.add(&job);
        }
        Self { places, bids: screen.bids }
    }
}

/// The node's picture, with the queue left empty.
pub(super) fn picture(node: &Node, now: Millis) -> Picture {
    let cpu = node.cpu(now);
    let jobs = node.entries.iter().filter_map(|entry| entry.job(now, cpu.cores, &node.seen));
    let work = |entry: &Entry| match now < entry.notes.joined_queue + GROWING {
        true => f64::INFINITY,
        false => entry.next_job(cpu.cores, &node.seen).work,
    };
    let backlog = node.entries.iter().filter(|entry| entry.is_queued()).map(|entry| work(entry)).sum();
    let congestion = (node.count(|entry| entry.is_being_set_up(now)) as f64 * WAITER_COST).min(LATEST_NEWS as f64);
    let jobs = jobs.filter(|job| job.work + job.tail > 0.0).collect();
    Picture { wary_cpu: node.wary_cpu(now, &cpu), cpu, jobs, queue: Vec::new(), backlog, congestion }
}

/// The notice for a pod that has just begun with neither waiter nor gate, if we would have held it.
pub(super) fn would_hold(node: &Node, now: Millis, entry: &Entry) -> Option<Notice> {
    let (mut picture, starting) = (picture(node, now), node.count(Entry::is_starting).checked_sub(1)? as u32);
    let own = entry.job(now, picture.cpu.cores, &node.seen);
    picture.jobs.swap_remove(picture.jobs.iter().position(|&job| Some(job) == own)?);
    let job = entry.next_job(picture.cpu.cores, &node.seen);
    picture.queue.push(Candidate { job, priority: 0, sleeps_first: true, has_idle_ticket: false, overdue: None });
    match admit(&picture).pop()? {
        Verdict::Wait { reason, .. } if starting > 0 => Some(Notice::WouldHold { reason, starting }),
        _ => None,
    }
}

/// Notes which queued pods lack their images, and returns the images that released pods are waiting for.
fn note_images(node: &mut Node, now: Millis) -> Vec<u64> {
    let has_images = |entry: &Entry| matches!(entry.pod.stage, Stage::Running { .. }) && !entry.pod.awaits_app;
    let present: FxHashSet<_> = node.entries.iter().filter(|own| has_images(own)).map(|own| own.pod.images).collect();
    for entry in node.entries.iter_mut().filter(|entry| entry.is_queued()) {
        entry.notes.lacks_image = !present.contains(&entry.pod.images);
    }
    node.entries.iter().filter(|entry| entry.is_pulling(now)).map(|entry| entry.pod.images).collect()
}

fn in_order(node: &Node, now: Millis, cores: f64, profiles: &Profiles, rules: &Rules) -> Vec<Queued> {
    let groups = |entry: &Entry| [entry.pod.workload, fingerprint(&entry.pod.id.namespace)];
    let entries = node.entries.iter().map(Box::as_ref).enumerate();
    let (mut queued, others): (Vec<_>, Vec<_>) = entries.partition(|(_, entry)| entry.is_queued());
    queued.sort_by_key(|(_, entry)| (!entry.is_held(), entry.pod.created));
    let (mut last_turns, mut under_way) = (FxHashMap::<u64, Millis>::default(), FxHashSet::default());
    for (_, entry) in others {
        for group in groups(entry) {
            let last = last_turns.entry(group).or_default();
            *last = entry.notes.left_queue.max(*last);
        }
        under_way.extend(entry.is_starting().then_some(entry.pod.workload));
    }
    let has_yet_to_show =
        |own: &Entry| own.pod.has_waiter && !own.is_held() && own.notes.left_queue + 3 * REBOOT_ROLL_CALL < now;
    let gives_way = |entry: &Entry| {
        let is_early = entry.waits_again() && now < entry.notes.joined_queue + REBOOT_ROLL_CALL;
        is_early && node.count(|other| has_yet_to_show(other) && other.pod.priority > entry.pod.priority) > 0
    };
    // Early releases would pile up while a kubelet is slow or pulls our image, and all be obeyed at once.
    let has_stalled = |own: &Entry| own.job(now, cores, &node.seen).is_some_and(|job| job.is_stalled);
    let releases_early = node.count(|own| own.is_being_set_up(now) && has_stalled(own)) == 0;
    let facts = |&(index, entry): &(usize, &Entry)| {
        let (pod, job, is_serving) = (&entry.pod, entry.next_job(cores, &node.seen), profiles.is_serving(&entry.pod));
        Queued {
            turn: Turn::new(index, pod.priority, groups(entry), entry.notes.joined_queue),
            can_go: (entry.is_held() || (releases_early && entry.is_about_to_wait(now)) || entry.when_free().is_some())
                && now >= entry.delivery.retry_at
                && !gives_way(entry),
            has_idle_ticket: entry.when_free().is_some(),
            is_asked_for: rules.autoscaler_wait(pod, entry.terms(), is_serving).is_some(),
            is_wanted: rules.needs.is_wanted(pod),
            has_exited: rules.needs.has_exited(now, pod),
            is_further_replica: is_serving || under_way.contains(&pod.workload),
            alone: entry.cost.wait + job.work / job.cores,
            node_time: job.work / cores,
        }
    };
    order(&queued.iter().map(facts).collect::<Vec<_>>(), &last_turns)
}

/// Applies a policy's headroom. We can't slow a start down, so one that would use the headroom even alone goes alone,
/// after a pause that leaves the headroom free on average.
fn headroom(node: &Node, now: Millis, cores_ahead: f64, entry: &Entry) -> Option<Barrier> {
    let policy = entry.terms().policies().iter().filter(|p| p.headroom > 0).max_by_key(|policy| policy.headroom)?;
    let (allowed, job) =
        (node.cores() * (1.0 - f64::from(policy.headroom) / 100.0), entry.next_job(node.cores(), &node.seen));
    let expected = if cores_ahead > 0.0 {
        (cores_ahead + job.cores > allowed).then_some((job.work / allowed) as Millis)?
    } else {
        let pause = (job.work / allowed - job.work / job.cores) as Millis;
        (node.last_start + pause).checked_sub(now + node.seen.latency(false)).filter(|_| pause > 0)?
    };
    Some(Barrier::new(Reason::Headroom, &policy.name, expected))
}
