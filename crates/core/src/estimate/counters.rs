//! The kubelet's figures for its pods' CPU time. All times here are milliseconds since 1970 on the node's own clock.

use crate::{Millis, Pod, SECOND};

/// Kubernetes: the kubelet reads the counter of a busy container at least this often.
pub(crate) const COUNTER_PERIOD: Millis = 20 * SECOND;

/// The CPU time that a cgroup has used since it was made.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Counter {
    pub cpu: Millis,
    /// When the kubelet read it, which can be 30 s before we ask.
    pub at: Millis,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ContainerCounter {
    pub name: Box<str>,
    /// It changes with each restart, and the counter then begins again at 0.
    pub created: Option<Millis>,
    pub counter: Counter,
}

/// The kubelet names a pod, and doesn't give its UID.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PodCounters {
    pub namespace: Box<str>,
    pub name: Box<str>,
    /// That of the pod's own cgroup, which keeps what exited containers have used.
    pub pod: Option<Counter>,
    /// Only running containers are listed.
    pub containers: Vec<ContainerCounter>,
}

/// The CPU time that a pod's app containers have used. Its times count from when they began.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Progress {
    pub cpu: Millis,
    /// When the kubelet read the busiest container, and then the earliest and the latest reading of any container.
    pub at: Millis,
    pub earliest: Millis,
    pub latest: Millis,
}

impl Progress {
    pub fn cores_since(self, earlier: Self) -> f64 {
        (self.cpu - earlier.cpu) as f64 / (self.at - earlier.at) as f64
    }
}

impl ContainerCounter {
    /// Its mean use since it was created, `less` some CPU time, unless that is more than the node has. A container that the kubelet has yet
    /// to read is listed as having used nothing.
    pub fn mean_cores(&self, less: Millis, node_cpus: f64) -> Option<f64> {
        let cores = self.counter.cpu.saturating_sub(less) as f64
            / (self.counter.at.checked_sub(self.created?)? + SECOND) as f64;
        (cores > 0.0 && cores <= node_cpus).then_some(cores)
    }
}

impl PodCounters {
    /// A cgroup that the kubelet has yet to read is listed as having used nothing.
    pub(crate) fn has_figures(&self) -> bool {
        self.pod.iter().chain(self.containers.iter().map(|own| &own.counter)).any(|counter| counter.cpu > 0)
    }

    /// `None` unless each of the pod's apps that has begun has a believable counter from the run that we know of.
    pub(crate) fn progress(&self, pod: &Pod, node_cpus: f64) -> Option<Progress> {
        let began = pod.began_on_node?;
        let listed = |name: &str| self.containers.iter().find(|container| &*container.name == name);
        // Containers behind a sidecar are created only once it is up, so only the first container's time identifies the
        // run.
        listed(pod.apps.first()?)?.created.filter(|&created| created <= began + SECOND)?;
        let begun = pod.apps.iter().take_while(|name| pod.stage.is_ready() || listed(name).is_some());
        let of_app = |name: &str| {
            let app = listed(name)?;
            app.mean_cores(0, node_cpus)?;
            let at = app.counter.at.checked_sub(began)?;
            Some(Progress { cpu: app.counter.cpu, at, earliest: at, latest: at })
        };
        let mut apps = begun.map(|name| of_app(name)).collect::<Option<Vec<_>>>()?;
        apps.sort_by_key(|app| app.cpu);
        apps.into_iter().reduce(|sum, app| Progress {
            cpu: sum.cpu.saturating_add(app.cpu),
            at: app.at,
            earliest: sum.earliest.min(app.at),
            latest: sum.latest.max(app.at),
        })
    }
}
