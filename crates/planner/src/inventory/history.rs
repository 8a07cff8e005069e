//! What running pods show of their starts, with nothing installed. Each figure is an upper bound.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::Pod;
use rampmeter_api::pod::{probes, slow};
use rampmeter_core::{Cost, MINUTE, Millis, PodCounters, SECOND};
use rampmeter_sim::Start;

use super::Machine;
use super::key::key;
use crate::Source;

/// A pod that turned Ready later than this had been Ready before, or was waiting for something.
const LONGEST_START: Millis = 10 * MINUTE;
/// Times come in whole seconds, and the kubelet tells of a probe a little late.
const SLACK: Millis = 2 * SECOND;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Observed {
    pub start: Start,
    pub source: Source,
    /// Its first probe passed, so all that it shows is how late that probe comes.
    pub is_masked: bool,
}

/// From when its slow container began until it was Ready, in milliseconds since 1970.
fn span(pod: &Pod) -> Option<(Millis, Millis)> {
    let (slow, status) = (slow::container(pod)?, pod.status.as_ref()?);
    slow.startup_probe.as_ref().or(slow.readiness_probe.as_ref())?;
    let own = status.container_statuses.iter().flatten().find(|own| own.name == slow.name)?;
    let began = own.state.as_ref()?.running.as_ref()?.started_at.as_ref()?.0;
    let ready =
        status.conditions.iter().flatten().find(|own| own.type_ == "ContainersReady" && own.status == "True")?;
    let [began, ready] = [began, ready.last_transition_time.as_ref()?.0].map(rampmeter_api::pod::warmup::millis);
    (began..=began + LONGEST_START).contains(&ready).then_some((began, ready + SECOND / 2))
}

fn observe(
    pod: &Pod,
    own: (Millis, Millis),
    node: (&[(Millis, Millis)], f64),
    used: Option<Millis>,
) -> Option<Observed> {
    let ((spans, node_cores), took, slow) = (node, own.1 - own.0, slow::container(pod)?);
    // A boost's limit has been taken back by now.
    let lent = rampmeter_api::admission::boost::loans(pod)
        .iter()
        .map(|loan| loan.raised_millicores as f64 / 1000.0)
        .fold(0.0, f64::max);
    let most_cores = match slow::share(pod)? {
        share if share.most_cores().min(node_cores).is_infinite() => Cost::default().cores_on(share, node_cores),
        share => share.most_cores().max(lent).min(node_cores),
    };
    let overlap = |other: &(Millis, Millis)| own.1.min(other.1).saturating_sub(own.0.max(other.0));
    let crowd = spans.iter().map(overlap).sum::<Millis>() as f64 / took as f64;
    let offered = (took as f64 * most_cores.min(node_cores / crowd)) as Millis;
    let start = |cpu: Millis| Start { millicores: (cpu * 1000 / took).max(1000), ..Start::of_one_thread(cpu) };
    // If the counter is far above what the start can have used, most of it is from serving since then.
    if let Some(cpu) = used.filter(|&cpu| cpu > 0 && cpu <= offered + offered / 2) {
        return Some(Observed { start: start(cpu), source: Source::Counters, is_masked: false });
    }
    let first_tries = [&slow.startup_probe, &slow.readiness_probe].into_iter().flatten().map(probes::schedule);
    let is_masked = first_tries.map(|probe| probe.delay + probe.period).max() >= Some(took.saturating_sub(SLACK));
    Some(Observed { start: start(offered.max(1)), source: Source::History, is_masked })
}

/// The millicores that a pod has used on average, less a core for the time of its start.
pub(super) fn mean_load(pod: &Pod, counters: &PodCounters) -> u64 {
    let took = span(pod).map_or(0, |(began, ready)| ready - began);
    (counters.containers.iter().filter_map(|own| own.mean_cores(took, f64::INFINITY)).sum::<f64>() * 1000.0) as u64
}

/// By each pod's namespace and name.
pub(super) fn observe_all(
    pods: &[Pod],
    machines: &[Machine],
    counters: &BTreeMap<(String, String), PodCounters>,
) -> BTreeMap<(String, String), Observed> {
    let mut nodes = BTreeMap::<_, (Vec<_>, Vec<_>)>::new();
    for (pod, span) in pods.iter().filter_map(|pod| Some((pod, span(pod)?))) {
        let (pods, spans) = nodes.entry(pod.spec.as_ref().and_then(|spec| spec.node_name.as_deref())).or_default();
        pods.push(pod);
        spans.push(span);
    }
    let cores: BTreeMap<_, _> =
        machines.iter().map(|own| (Some(&*own.name), own.allocatable.millicores as f64 / 1000.0)).collect();
    let mut observed = BTreeMap::new();
    for (node, (pods, spans)) in &nodes {
        for (pod, &span) in pods.iter().zip(spans) {
            let containers = counters.get(&key(&pod.metadata)).into_iter().flat_map(|own| &own.containers);
            // A counter from before Ready has not seen the whole start.
            let used = containers.map(|own| (own.counter.at >= span.1).then_some(own.counter.cpu)).sum();
            let node = (&spans[..], cores.get(node).copied().unwrap_or(f64::INFINITY));
            observed.extend(observe(pod, span, node, used).map(|own| (key(&pod.metadata), own)));
        }
    }
    observed
}

impl Observed {
    /// The better of two replicas' bounds. One from counters beats one from wall time, and otherwise the tighter wins.
    pub fn tighter(self, other: Self) -> Self {
        std::cmp::min_by_key(self, other, |own| (own.source != Source::Counters, own.start.cpu))
    }
}
