//! What Prometheus scrapes. Every label's values are listed here, so no cluster can make the series grow. The one
//! exception is off unless asked for.
//!
//! Every replica sees the same pods, so only the leader counts them: a sum over replicas counts each once.

use std::sync::atomic::AtomicU64;
use std::sync::{LazyLock, Mutex};

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::registry::{Metric, Registry};
use rampmeter_api::cluster::kubelet::Cause;
use rampmeter_api::names::WARM_CPU;
use rampmeter_core::{Millis, Notice, Reason, SECOND, Tally, Went};

pub static METRICS: LazyLock<Metrics> = LazyLock::new(Metrics::new);

const HOLD_BUCKETS: [f64; 12] = [0.5, 1.0, 2.5, 5.0, 10.0, 20.0, 40.0, 60.0, 120.0, 300.0, 600.0, 1200.0];
const ADMISSION_BUCKETS: [f64; 10] = [0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 0.25, 0.5, 1.0];

/// One metric with one label.
pub struct By<M> {
    label: &'static str,
    family: Family<[(&'static str, String); 1], M>,
}

impl<M: Default + Clone> By<M> {
    /// One that was not registered is counted nowhere.
    pub fn of(&self, value: impl ToString) -> M {
        self.family.get(&[(self.label, value.to_string())]).map(|metric| metric.clone()).unwrap_or_default()
    }
}

struct Registrar(Registry);

impl Registrar {
    fn add<M: Metric + Clone>(&mut self, name: &str, help: &str, metric: M) -> M {
        self.0.register(name, help, metric.clone());
        metric
    }

    fn plain<M: Metric + Clone + Default>(&mut self, name: &str, help: &str) -> M {
        self.add(name, help, M::default())
    }

    /// Each series exists from the start, or `increase` would miss its first step.
    fn by<M: Default>(&mut self, name: &str, help: &str, label: &'static str, values: &[impl ToString]) -> By<M>
    where
        Family<[(&'static str, String); 1], M>: Metric,
    {
        let family: Family<_, M> = self.plain(name, help);
        values.iter().for_each(|value| drop(family.get_or_create(&[(label, value.to_string())])));
        By { label, family }
    }
}

pub struct Metrics {
    pub leader: Gauge,
    pub paused: Gauge,
    pub injection_stopped: Gauge,
    pub blocked: Gauge,
    pub webhook_unreachable: Gauge,
    pub created_unpaced: Gauge,
    pub certificate_expiry: Gauge,
    pub policies: By<Gauge>,
    held: By<Gauge>,
    starting: Gauge,
    longest_hold: Gauge<f64, AtomicU64>,
    gated: Gauge,
    oldest_gate: Gauge<f64, AtomicU64>,
    warm_cpu: Family<[(&'static str, String); 2], Gauge<f64, AtomicU64>>,
    hold_duration: Histogram,
    waiter_exits: By<Counter>,
    pub releases: By<Counter>,
    restarts_after_crowding: Counter,
    would_hold: Counter,
    pub unpaced_sidecars: Counter,
    pub rescues: By<Counter>,
    pub moves: By<Counter>,
    pub boosts: By<Counter>,
    pub admissions: By<Counter>,
    pub admission_duration: Histogram,
    pub ticket_writes: By<Counter>,
    pub profile_writes: By<Counter>,
    pub kubelet_reads: By<Counter>,
    registry: Registry,
    /// Keeps a scrape from seeing half of the pods.
    scraping: Mutex<()>,
}

fn seconds(time: Millis) -> f64 {
    time as f64 / SECOND as f64
}

impl Metrics {
    fn new() -> Self {
        let mut all = Registrar(Registry::with_prefix("rampmeter"));
        let read_results: Vec<_> = Cause::ALL.iter().map(Cause::to_string).chain(["read".into()]).collect();
        Self {
            leader: all.plain("leader", "1 on the replica that writes tickets"),
            paused: all.plain("paused", "1 while pacing is paused"),
            injection_stopped: all.plain("injection_stopped", "1 while the waiter's image fails in a namespace or on a node"),
            blocked: all.plain("blocked_pods", "Pods whose waiter can't be pulled or run. Every replica counts them"),
            webhook_unreachable: all.plain("webhook_unreachable", "1 if the API server failed to call the webhook"),
            created_unpaced: all.plain("unpaced_pods", "Pods that should have got a waiter or gate, and have none"),
            certificate_expiry: all.plain("certificate_expiry_timestamp_seconds", "When the served certificate ends"),
            policies: all.by("policies", "Stored StartPolicies", "state", &["usable", "unusable"]),
            held: all.by("held_pods", "Pods whose waiter runs and is held", "reason", &Reason::HOLDS),
            starting: all.plain("starting_pods", "Pods that count as starting, paced or not"),
            longest_hold: all.plain("longest_hold_seconds", "The longest wait among the pods that are held now"),
            gated: all.plain("gated_pods", "Pods behind our scheduling gate. Every replica counts them"),
            oldest_gate: all.plain("oldest_gate_seconds", "The age of the oldest of those"),
            warm_cpu: all.plain(WARM_CPU, "With `autoscaling.prometheus`: a warm pod's CPU use in percent of its request"),
            hold_duration: all.add("hold_duration_seconds", "How long waiters ran", Histogram::new(HOLD_BUCKETS)),
            waiter_exits: all.by("waiter_exits", "Waiters that left, by their own report", "went", &Went::ALL),
            releases: all.by("releases", "Releases that the controller decided on", "reason", &Reason::RELEASES),
            restarts_after_crowding: all.plain("restarts_after_crowding", "Restarts after a start that shared the CPU"),
            would_hold: all.plain("would_hold", "Pods of observed namespaces that would have been held"),
            unpaced_sidecars: all.plain("unpaced_sidecars", "Paced pods with a sidecar that starts ahead of the waiter and can be killed"),
            rescues: all.by(
                "rescues",
                "Pods that a policy's rescue evicted or was refused to, and workloads that it gave up on",
                "result",
                &["evicted", "refused", "gaveUp"],
            ),
            moves: all.by("moves", "Held pods that a policy's rebalance evicted, or was refused to", "result", &["evicted", "refused"]),
            boosts: all.by(
                "boosts",
                "Pods that were lent CPU or had a boost withheld, and boosts that were taken back or whose return was refused",
                "result",
                &["lent", "withheld", "returned", "refused"],
            ),
            admissions: all.by(
                "admissions",
                "New pods shown to this replica's webhook. `guarded` ones got no waiter since it could have stopped them",
                "outcome",
                &["injected", "exempt", "paused", "guarded", "unreadable"],
            ),
            admission_duration: all.add(
                "admission_duration_seconds",
                "The webhook's time for a pod",
                Histogram::new(ADMISSION_BUCKETS),
            ),
            ticket_writes: all.by(
                "ticket_writes",
                "Tries to write a ticket",
                "result",
                &["written", "gone", "failed", "refused"],
            ),
            profile_writes: all.by("profile_writes", "Tries to write a StartProfile", "result", &["written", "failed"]),
            kubelet_reads: all.by("kubelet_reads", "Tries to read a kubelet's CPU counters", "result", &read_results),
            registry: all.0,
            scraping: Mutex::new(()),
        }
    }

    pub fn count(&self, notice: &Notice) {
        match notice {
            Notice::Held(_) | Notice::Hangs { .. } => {}
            Notice::Left(report) => {
                self.waiter_exits.of(report.went).inc();
                self.hold_duration.observe(seconds(report.waited_ms));
            }
            Notice::WouldHold { .. } => drop(self.would_hold.inc()),
            Notice::RestartedAfterCrowding { .. } => drop(self.restarts_after_crowding.inc()),
        }
    }

    pub fn set_tally(&self, tally: &Tally) {
        for reason in Reason::HOLDS {
            self.held.of(reason).set(tally.held.get(&reason).map_or(0, |&count| count.into()));
        }
        self.starting.set(tally.starting.into());
        self.longest_hold.set(seconds(tally.longest_hold));
        self.gated.set(tally.gated.into());
        self.oldest_gate.set(seconds(tally.oldest_gate));
    }

    /// Each with its namespace and pod. The API server allows neither name a character that would need escaping.
    pub fn set_warm_cpu(&self, series: Vec<(String, String, f64)>) {
        let _whole = self.scraping.lock();
        self.warm_cpu.clear();
        for (namespace, pod, percent) in series {
            self.warm_cpu.get_or_create(&[("namespace", namespace), ("pod", pod)]).set(percent);
        }
    }

    pub fn text(&self) -> String {
        let (mut text, _whole) = (String::new(), self.scraping.lock());
        prometheus_client::encoding::text::encode(&mut text, &self.registry).expect("a String takes any text");
        text
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn the_reference_page_lists_every_metric() {
        let metrics = Metrics::new();
        metrics.set_warm_cpu(vec![("NAMESPACE".into(), "POD".into(), 1.0)]);
        let text = metrics.text().replace(r#"namespace="NAMESPACE",pod="POD""#, r#"namespace`, `pod="any""#);
        let mut page = String::from(
            "# Metrics\n\n<!-- Generated from crates/controller/src/metrics.rs. -->\n\n\
             Each replica serves these at `/metrics` on its health port. Only the leader counts pods and tickets. \
             See [Monitoring](../operating.md#monitoring).\n\n| Name | Type | Meaning | Label |\n| --- | --- | --- | --- |\n",
        );
        for block in text.split("# HELP ").skip(1) {
            let mut lines = block.lines();
            let (name, help) = lines.next().unwrap().split_once(' ').unwrap();
            let kind = lines.next().unwrap().rsplit(' ').next().unwrap();
            let pairs = lines.filter_map(|line| line.split_once('{')?.1.split_once("\"}")?.0.split_once("=\""));
            let pairs: BTreeSet<_> = pairs.filter(|&(label, _)| label != "le").collect();
            let values: Vec<_> = pairs.iter().map(|(_, value)| format!("`{value}`")).collect();
            let label = pairs.first().map(|(label, _)| format!("`{label}`: {}", values.join(", "))).unwrap_or_default();
            let suffix = if kind == "counter" { "_total" } else { "" };
            page += &format!("| `{name}{suffix}` | {kind} | {help} | {label} |\n");
        }
        expect_test::expect_file!["../../../docs/reference/metrics.md"].assert_eq(&page);
    }
}
