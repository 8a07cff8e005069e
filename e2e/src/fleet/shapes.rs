//! The fleets that the benchmarks and the demo wake.

use std::time::Duration;

use super::{Fleet, Probes, Service};

const A_WEEK: Duration = Duration::from_secs(7 * 24 * 3600);

impl Fleet {
    /// Thirty equal pods: 60 s of work, and each is killed after 15 s.
    pub fn morning() -> Self {
        Self { services: copies(10, service("svc", 3, 2000, 15)) }
    }

    /// Sixteen pods on two threads each, with no startup probes.
    pub fn legacy() -> Self {
        let old = Service {
            probes: Probes::LivenessOnly,
            probe_period: Duration::from_secs(3),
            threads: 2,
            ..service("svc", 2, 4000, 24)
        };
        Self { services: copies(8, old) }
    }

    /// Heavy, light and CPU-capped pods, for which no fixed number of concurrent starts is right.
    pub fn mixed() -> Self {
        let capped = Service { cpu_limit: Some("200m".to_owned()), ..service("capped", 4, 1500, 25) };
        let kinds =
            [copies(3, service("heavy", 2, 6000, 20)), copies(4, service("light", 6, 300, 6)), copies(2, capped)];
        Self { services: kinds.concat() }
    }

    /// Ten pods that need no pacing.
    pub fn calm() -> Self {
        Self { services: copies(5, service("svc", 2, 20, 30)) }
    }

    /// A hundred starts so cheap that the kubelet's own work weighs as much.
    pub fn tiny() -> Self {
        Self { services: copies(20, Service { cpu_request: "5m".into(), ..service("svc", 5, 400, 10) }) }
    }

    /// Fifteen pods that use more CPU after they are Ready than before.
    pub fn tails() -> Self {
        Self { services: copies(5, Service { tail_cpu: Duration::from_millis(2500), ..service("svc", 3, 1500, 20) }) }
    }

    /// A node that is new each morning: 60 s of work, and ten images that take 40 s in all.
    pub fn cold() -> Self {
        let services = copies(10, service("svc", 2, 3000, 15)).into_iter();
        Self { services: services.map(|service| service.pulled_in(Duration::from_secs(4))).collect() }
    }

    /// A new node whose bottleneck is the pulls: 24 s of work, and eight images that take 72 s in all.
    pub fn heavy_images() -> Self {
        let pull_times = [20, 4, 4, 8].map(Duration::from_secs).into_iter().cycle();
        let services = copies(8, service("svc", 3, 1000, 15)).into_iter().zip(pull_times);
        Self { services: services.map(|(service, time)| service.pulled_in(time)).collect() }
    }

    /// Fourteen apps that exit until a config server is up, which exits until a slow database is.
    pub fn tiers() -> Self {
        let app = Service { needs: Some("svc-7".into()), ..service("svc", 2, 2000, 30) };
        let config = Service { needs: Some("svc-8".into()), is_needed: true, ..service("svc-7", 1, 3000, 30) };
        let database = Service { wait: Duration::from_secs(15), is_needed: true, ..service("svc-8", 1, 6000, 60) };
        Self { services: [copies(7, app), vec![config, database]].concat() }
    }

    /// Sixteen long starts that may run on any node.
    pub fn pile() -> Self {
        Self { services: copies(8, Service { probe_period: Duration::from_secs(2), ..service("svc", 2, 15_000, 60) }) }
    }

    /// For eight cores: sixteen equal pods on two threads each.
    pub fn office() -> Self {
        Self { services: copies(8, Service { threads: 2, ..large("svc", 2, 100, 120) }) }
    }

    /// For eight cores, two of them serving: starts of 3 to 145 s, with threads, waits, limits and both kinds of probe.
    pub fn estate() -> Self {
        let boot = |index: u64| Service {
            threads: 4,
            wait: Duration::from_secs(15),
            ..large(&format!("boot-{index}"), 1, 70 + 15 * index, 120)
        };
        let old = Service {
            threads: 2,
            probes: Probes::LivenessOnly,
            probe_period: Duration::from_secs(10),
            cpu_request: "250m".into(),
            cpu_limit: Some("2".into()),
            ..large("old", 2, 90, 100)
        };
        let small = Service {
            wait: Duration::from_secs(25),
            probes: Probes::LivenessOnly,
            cpu_request: "20m".into(),
            ..large("small", 2, 3, 50)
        };
        let capped = Service { cpu_limit: Some("500m".into()), ..large("capped", 2, 40, 150) };
        Self { services: [(0..6).map(boot).collect(), copies(2, old), copies(2, small), vec![capped]].concat() }
    }

    /// For eight cores: sixteen pods that leave the node idle for 40 s, and then each compute on four threads.
    pub fn late() -> Self {
        let late = Service { threads: 4, wait: Duration::from_secs(40), ..large("svc", 1, 80, 110) };
        Self { services: copies(16, late) }
    }

    /// Pods that are Ready at once, and each request a core and keep it busy for good.
    pub fn serving(pods: u32) -> Self {
        let busy = Service { tail_cpu: A_WEEK, cpu_request: "1".into(), ..service("serving", pods, 10, 60) };
        Self { services: vec![busy] }
    }
}

fn service(name: &str, replicas: u32, cpu_ms: u64, patience_s: u64) -> Service {
    Service::new(name, replicas, Duration::from_millis(cpu_ms), Duration::from_secs(patience_s))
}

/// A start so long that an emulated kubelet's slow set-up weighs little beside it.
fn large(name: &str, replicas: u32, cpu_s: u64, patience_s: u64) -> Service {
    Service {
        probe_period: Duration::from_secs(5),
        cpu_request: "100m".into(),
        ..service(name, replicas, cpu_s * 1000, patience_s)
    }
}

fn copies(count: u32, service: Service) -> Vec<Service> {
    (0..count).map(|index| Service { name: format!("{}-{index}", service.name), ..service.clone() }).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fleets_keep_the_sizes_that_published_figures_rest_on() {
        let size = |fleet: Fleet| (fleet.pods(), fleet.floor().as_millis());
        let for_one_core =
            [Fleet::morning(), Fleet::legacy(), Fleet::mixed(), Fleet::calm(), Fleet::tiny(), Fleet::tails()];
        assert_eq!(
            for_one_core.map(size),
            [(30, 60_000), (16, 64_000), (38, 55_200), (10, 200), (100, 40_000), (15, 22_500)]
        );
        let cold = [Fleet::cold(), Fleet::heavy_images()].map(|fleet| (fleet.pull_time().as_secs(), size(fleet)));
        assert_eq!(cold, [(40, (20, 60_000)), (72, (24, 24_000))]);
        assert_eq!([Fleet::tiers(), Fleet::pile()].map(size), [(16, 37_000), (16, 240_000)]);
        let for_eight = [Fleet::office(), Fleet::estate(), Fleet::late()];
        assert_eq!(for_eight.map(size), [(16, 1_600_000), (16, 1_097_000), (16, 1_280_000)]);
    }
}
