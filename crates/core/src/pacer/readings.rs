//! What kubelets' counters and waiters' reports tell of a node.

use super::entry::{Entry, Phase};
use super::node::Node;
use super::steps::Lessons;
use crate::estimate::profiles::Profiles;
use crate::protocol::ticket::IDLE_MILLICORES;
use crate::{Millis, PodCounters, Reading, Report, SECOND, Sample, Stage};

/// Whether a pod of ours is held, starts, or has just started.
pub(super) fn wants_counters(node: &Node, now: Millis) -> bool {
    let is_under_way = |entry: &Entry| match entry.notes.phase {
        Phase::Arriving => entry.is_being_set_up(now),
        Phase::Settled => false,
        _ => entry.pod.is_learned(),
    };
    !node.is_down && node.count(is_under_way) > 0
}

pub(super) fn read(node: &mut Node, now: Millis, pods: &[PodCounters], profiles: &mut Profiles) {
    let mut lessons = node.lessons(now, profiles);
    // An answer that lists none of the running pods is not a reading. It would make the node look idle.
    let mut is_reading = node.count(|entry| matches!(entry.pod.stage, Stage::Running { .. })) == 0;
    for counters in pods.iter().filter(|counters| counters.has_figures()) {
        let order =
            |entry: &Entry| (&*entry.pod.id.namespace, &*entry.pod.id.name).cmp(&(&counters.namespace, &counters.name));
        let first = node.entries.partition_point(|entry| order(entry).is_lt());
        let mut namesakes = node.entries[first..].iter_mut().take_while(|entry| order(entry).is_eq());
        // The kubelet doesn't say which of two pods of one name it means.
        if let (Some(entry), None) = (namesakes.next(), namesakes.next()) {
            read_pod(entry, now, counters, &mut lessons);
            is_reading = true;
        }
    }
    node.seen.counters_read = is_reading.then_some(now).or(node.seen.counters_read);
}

fn read_pod(entry: &mut Entry, now: Millis, counters: &PodCounters, lessons: &mut Lessons) {
    let (Entry { pod, cost, notes, .. }, cpus) = (&mut *entry, lessons.cpus);
    let took = match (&mut notes.phase, pod.stage) {
        (Phase::Starting(start), _) => {
            counters.progress(pod, cpus).into_iter().for_each(|progress| start.read(now, progress, cost));
            let Some(took) = start.took.filter(|_| pod.began_on_node.is_some()) else { return };
            Some(took)
        }
        (Phase::Settled, Stage::Running { ready_after, .. }) => {
            // Until there are two counters, the mean of its whole life will do, less a core for the time of its start.
            let means = counters.containers.iter().filter_map(|own| own.mean_cores(ready_after.unwrap_or(0), cpus));
            notes.meter.cores.get_or_insert_with(|| means.sum());
            ready_after
        }
        (Phase::Settled, _) if notes.meter.cores.is_some() => None,
        _ => return,
    };
    // A counter from before it was Ready would make its start look like the load of serving.
    let serves_from = pod.began_on_node.zip(took).map_or(0, |(began, took)| began + took + SECOND);
    let window = counters.pod.filter(|own| own.at >= serves_from).and_then(|own| notes.meter.read(own, cpus));
    if let Some((window, cores)) = window.zip(notes.meter.cores) {
        lessons.profiles.measured(now, &pod.id, Reading { ended: now, window, millicores: (cores * 1000.0) as u64 });
    }
    lessons.learn(now, entry);
    let is_taught = entry.start().is_some_and(|start| start.taught.as_deref().is_some_and(Sample::is_measured));
    if is_taught && entry.notes.meter.cores.is_some() && entry.pod.patience.ready_signal.is_some() {
        entry.enter(now, Phase::Settled);
    }
}

/// Takes in the report of a waiter that has just exited. If it saw a free core, the starts had all that they wanted.
pub(super) fn reported(node: &mut Node, now: Millis, report: Report) {
    let Some(busy) = report.busy_millicores.map(|millicores| millicores as f64 / 1000.0) else { return };
    let is_under_way = |entry: &Entry| matches!(entry.notes.phase, Phase::Launching | Phase::Starting(_));
    let begun = node.entries.iter().filter(|entry| is_under_way(entry) && entry.notes.phase_since < now);
    node.seen.saw_load(now, busy, begun.map(|entry| entry.pod.most_cores()).sum());
    let (cpu, seen) = (node.cpu(now), &node.seen);
    if (node.cores() - busy) * 1000.0 < IDLE_MILLICORES as f64 {
        return;
    }
    let used = (busy - cpu.load() - (node.cores() - cpu.cores)).max(0.0);
    // The report may be seconds old. Both times are rounded, and an app needs a moment to get going.
    let had_begun =
        |entry: &Entry| entry.pod.began_on_node.is_some_and(|began| Some(began + 2 * SECOND) <= report.left_on_node);
    let is_computing =
        |entry: &Entry| had_begun(entry) && entry.job(now, cpu.cores, seen).is_some_and(|job| job.is_computing());
    let starts: Vec<_> =
        node.entries.iter_mut().filter(|entry| is_computing(entry)).filter_map(|entry| entry.start_mut()).collect();
    let (offered, count) = (starts.iter().map(|start| start.offer()).sum::<f64>(), starts.len() as f64);
    starts.into_iter().for_each(|start| start.saw_free_cores(used / offered));
    node.seen.width = (count > 0.0 && used > count / 2.0).then_some(used / count).or(node.seen.width);
}
