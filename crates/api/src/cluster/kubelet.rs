//! A kubelet's `/metrics/resource`, turned into the core's counters. A bad line costs only its own sample.

mod endpoint;
mod reads;
mod sample;

use std::collections::BTreeMap;

use rampmeter_core::{ContainerCounter, Counter, Millis, PodCounters};

pub use self::endpoint::Endpoint;
pub use self::reads::{Cause, Failing, Reads};
use self::sample::Sample;

pub const PATH: &str = "/metrics/resource";

const NODE_CPU: &str = "node_cpu_usage_seconds_total";
const POD_CPU: &str = "pod_cpu_usage_seconds_total";
const CONTAINER_CPU: &str = "container_cpu_usage_seconds_total";
const CONTAINER_START: &str = "container_start_time_seconds";

/// As a time this is the year 2286, and as CPU time 64 cores for five years. A count of nanoseconds that has wrapped
/// below zero comes out above it.
const ABSURD_SECONDS: f64 = 1e10;

#[derive(Default)]
struct PodSamples<'a> {
    own: Option<Counter>,
    containers: BTreeMap<&'a str, Counter>,
    created: BTreeMap<&'a str, Millis>,
}

/// In the order of namespace and name. `None` if the text has no CPU figures at all, as when the kubelet could not
/// collect them: that is not the same as a node with no pods.
pub fn counters(text: &str) -> Option<Vec<PodCounters>> {
    let mut pods = BTreeMap::new();
    for line in text.lines() {
        note(line, &mut pods);
    }
    let pods: Vec<_> = pods.into_iter().filter_map(|(names, samples)| samples.into_counters(names)).collect();
    (!pods.is_empty() || text.lines().any(|line| line.starts_with(NODE_CPU))).then_some(pods)
}

fn note<'a>(line: &'a str, pods: &mut BTreeMap<(&'a str, &'a str), PodSamples<'a>>) -> Option<()> {
    let sample = Sample::parse(line, &[POD_CPU, CONTAINER_CPU, CONTAINER_START])?;
    let pod = pods.entry((sample.label("namespace")?, sample.label("pod")?)).or_default();
    let value = millis(sample.value)?;
    let counter = || Some(Counter { cpu: value, at: sample.timestamp.filter(|&at| is_time(at))? });
    match sample.metric {
        POD_CPU => pod.own = Some(counter()?),
        CONTAINER_CPU => drop(pod.containers.insert(sample.label("container")?, counter()?)),
        _ => drop(pod.created.insert(sample.label("container")?, is_time(value).then_some(value)?)),
    }
    Some(())
}

fn millis(seconds: f64) -> Option<Millis> {
    (0.0..ABSURD_SECONDS).contains(&seconds).then(|| (seconds * 1000.0).round() as Millis)
}

fn is_time(time: Millis) -> bool {
    time > 0 && (time as f64) < ABSURD_SECONDS * 1000.0
}

impl PodSamples<'_> {
    fn into_counters(self, (namespace, name): (&str, &str)) -> Option<PodCounters> {
        let container = |(name, counter): (&str, Counter)| ContainerCounter {
            name: name.into(),
            created: self.created.get(name).copied(),
            counter,
        };
        let containers: Vec<_> = self.containers.into_iter().map(container).collect();
        let has_figures = self.own.is_some() || !containers.is_empty();
        has_figures.then(|| PodCounters { namespace: namespace.into(), name: name.into(), pod: self.own, containers })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const AT: Millis = 1_767_225_600_123;
    const APP: &str = r#"{container="app",namespace="shop",pod="web"}"#;
    const WEB: &str = r#"{namespace="shop",pod="web"}"#;

    fn container(name: &str, created: Option<Millis>, cpu: Millis) -> ContainerCounter {
        ContainerCounter { name: name.into(), created, counter: Counter { cpu, at: AT } }
    }

    fn web(namespace: &str, own: Option<Millis>, containers: Vec<ContainerCounter>) -> PodCounters {
        let pod = own.map(|cpu| Counter { cpu, at: AT });
        PodCounters { namespace: namespace.into(), name: "web".into(), pod, containers }
    }

    #[test]
    fn samples_are_gathered_by_pod_and_container() {
        let text = r#"# HELP container_cpu_usage_seconds_total [STABLE] Cumulative cpu time consumed by the container
# TYPE container_cpu_usage_seconds_total counter
container_cpu_usage_seconds_total{container="app",namespace="shop",pod="web"} 3.030412 1767225600123
container_cpu_usage_seconds_total{container="proxy",namespace="shop",pod="web"} 0 1767225600123
container_cpu_usage_seconds_total{container="app",namespace="bank",pod="web"} 1.5e+06 1767225600123
container_memory_working_set_bytes{container="app",namespace="shop",pod="web"} 1.2288e+07 1767225600123
container_start_time_seconds{container="app",namespace="shop",pod="web"} 1.7672255702503e+09
container_start_time_seconds{container="app",namespace="bank",pod="web"} 1.76e+09 1760000000000
container_start_time_seconds{container="app",namespace="shop",pod="unmeasured"} 1.76e+09
node_cpu_usage_seconds_total 812.4 1767225600123
pod_cpu_usage_seconds_total{namespace="shop",pod="web"} 3.1 1767225600123
resource_scrape_error 0
"#;
        let bank = web("bank", None, vec![container("app", Some(1_760_000_000_000), 1_500_000_000)]);
        let containers = vec![container("app", Some(1_767_225_570_250), 3030), container("proxy", None, 0)];
        assert_eq!(counters(text), Some(vec![bank, web("shop", Some(3100), containers)]));
    }

    #[test]
    fn a_bad_counter_costs_only_itself() {
        for rest in [
            format!("{APP} NaN {AT}"),
            format!("{APP} +Inf {AT}"),
            format!("{APP} -0.5 {AT}"),
            format!("{APP} 1.8446744073709e+10 {AT}"),
            format!("{APP} many {AT}"),
            format!("{APP} 2"),
            format!("{APP} 2 0"),
            format!("{APP} 2 -62135596800000"),
            format!("{APP} 2 {AT}000"),
            format!("{WEB} 2 {AT}"),
            format!(r#"{{container="",namespace="shop",pod="web"}} 2 {AT}"#),
            format!(r#"{{container="app",pod="web"}} 2 {AT}"#),
            format!("_more{APP} 2 {AT}"),
            r#"{container="app",names"#.into(),
        ] {
            let text = format!("{CONTAINER_CPU}{rest}\n{POD_CPU}{WEB} 1 {AT}\n");
            assert_eq!(counters(&text), Some(vec![web("shop", Some(1000), vec![])]), "{rest}");
        }
    }

    #[test]
    fn a_bad_start_time_leaves_the_counter() {
        for start in ["NaN", "0", "-6.21355968e+10", "1e+300", ""] {
            let text = format!("{CONTAINER_CPU}{APP} 2 {AT}\n{CONTAINER_START}{APP} {start}\n");
            assert_eq!(counters(&text), Some(vec![web("shop", None, vec![container("app", None, 2000)])]), "{start}");
        }
    }

    #[test]
    fn a_node_with_no_pods_is_told_from_an_answer_with_no_figures() {
        assert_eq!(counters(&format!("{NODE_CPU} 812.4 {AT}\nresource_scrape_error 0\n")), Some(vec![]));
        for text in ["resource_scrape_error 1\n", "<html>Sign in</html>", ""] {
            assert_eq!(counters(text), None, "{text}");
        }
    }
}
