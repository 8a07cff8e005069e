//! What each HorizontalPodAutoscaler does when load rises: on plain CPU, and on `warm_cpu_utilization`.

pub mod calculator;
mod damping;
mod run;

use k8s_openapi::api::core::v1::PodSpec;
use rampmeter_api::pod::warmup;
use rampmeter_core::{self as core, MINUTE, Millis, Tail};

pub use crate::inventory::autoscaler::Metric;
use crate::inventory::autoscaler::{Autoscaler, Target};
use crate::service::Service;
use crate::{Assumptions, Inventory, Source, Workload};
pub use run::Step;
use run::Subject;

#[derive(Clone, Debug)]
pub struct Trial {
    /// In order.
    pub load: Vec<Step>,
    /// Otherwise it begins with the workload's own count.
    pub from_minimum: bool,
    /// For workloads whose warm-up is not known.
    pub warmup: Millis,
}

impl Default for Trial {
    /// Just enough to need more replicas.
    fn default() -> Self {
        Self { load: vec![Step { percent: 120, at: 0 }], from_minimum: false, warmup: MINUTE }
    }
}

#[derive(Clone, Debug)]
pub struct Forecast {
    pub namespace: String,
    pub name: String,
    /// The one that it has, and its place among its metrics.
    pub metric: Metric,
    pub metric_index: usize,
    /// In percent of the request.
    pub target: u64,
    pub warmup: Millis,
    pub warmup_source: Source,
    pub needed: u32,
    pub peak_on_cpu: u32,
    pub peak_on_warm_cpu: u32,
}

impl Forecast {
    pub fn peak(&self) -> u32 {
        if self.metric == Metric::Cpu { self.peak_on_cpu } else { self.peak_on_warm_cpu }
    }

    pub fn is_misled_by_warmup(&self) -> bool {
        self.peak() > self.needed && self.peak() > self.peak_on_warm_cpu
    }
}

fn forecast(
    inventory: &Inventory,
    ((namespace, name), autoscaler): (&(String, String), &Autoscaler),
    workload: Option<&Workload>,
    assumed: &Assumptions,
    trial: &Trial,
) -> Result<Forecast, String> {
    let workload =
        workload.ok_or_else(|| format!("its {} {} is not in the input", autoscaler.kind, autoscaler.name))?;
    let spec = workload.spec();
    let mut judged = spec.clone();
    if let Some(name) = &autoscaler.container {
        let containers = spec.containers.iter().chain(spec.init_containers.iter().flatten());
        judged =
            PodSpec { containers: containers.filter(|own| own.name == *name).cloned().collect(), ..PodSpec::default() };
    }
    let request = warmup::request_millicores(&judged).ok_or("a container that it judges has no CPU request")?;
    let service =
        Service::of(workload, inventory, &inventory.namespace_labels(namespace), assumed).ok_or("it has no pod")?;
    let declared = warmup::declared(&workload.pod).map_err(|error| error.to_string())?;
    let learned = service.pod.owner.and_then(|owner| inventory.profiles.get(&owner)?.profile.tail());
    let millicores = service.millicores_with(Default::default());
    let (start_millicores, start_time) = (millicores, service.start.time_on(millicores));
    let at_full_speed = |lasts: Millis| Tail { cpu: lasts * start_millicores / 1000, lasts };
    let signal = service.pod.patience.ready_signal;
    let (tail, warmup_source) = match (learned, declared) {
        (Some(tail), _) => (tail, Source::Profile),
        (None, Some(window)) => (at_full_speed(window), Source::Annotation),
        // With no probe it is Ready at once, and its whole start comes after that.
        (None, None) if signal.is_none() && !service.source.is_guess() => (at_full_speed(start_time), service.source),
        (None, None) => (at_full_speed(trial.warmup), Source::Guess),
    };
    let target = match autoscaler.target {
        Target::Percent(percent) => percent,
        Target::Millicores(millicores) => (millicores.saturating_mul(100) / request).max(1),
    };
    let subject = Subject {
        autoscaler,
        first_replicas: if trial.from_minimum { 0 } else { workload.awake_replicas }
            .clamp(autoscaler.least, autoscaler.most),
        target,
        request,
        limit: service.pod.share.limit_millicores.unwrap_or(u64::MAX),
        start_millicores,
        ready_after: signal.map_or(0, |signal| start_time.max(signal.delay) + signal.period / 2),
        tail,
        // The controller learns what is only a guess here.
        window: core::warmup::window(declared, Some(tail), 0),
        load: &trial.load,
    };
    Ok(Forecast {
        namespace: namespace.clone(),
        name: name.clone(),
        metric: autoscaler.metric,
        metric_index: autoscaler.metric_index,
        target,
        warmup: tail.lasts,
        warmup_source,
        needed: subject.needed(),
        peak_on_cpu: subject.peak(Metric::Cpu),
        peak_on_warm_cpu: subject.peak(Metric::WarmCpu),
    })
}

/// One for each autoscaler on either metric, or else why it can't be modelled.
pub fn forecasts(inventory: &Inventory, assumed: &Assumptions, trial: &Trial) -> Vec<Result<Forecast, String>> {
    let workloads = inventory.workloads.iter().filter(|_| !inventory.autoscalers.is_empty());
    let workloads: std::collections::BTreeMap<_, _> =
        workloads.map(|own| ((own.kind.to_string(), &own.namespace, &own.name), own)).collect();
    let one = |(key, autoscaler): (&(String, String), &Autoscaler)| {
        let workload = workloads.get(&(autoscaler.kind.clone(), &key.0, &autoscaler.name)).copied();
        forecast(inventory, (key, autoscaler), workload, assumed, trial)
            .map_err(|cause| format!("HorizontalPodAutoscaler {}/{} is not modelled: {cause}.", key.0, key.1))
    };
    inventory.autoscalers.iter().filter(|((namespace, _), _)| inventory.shows(namespace)).map(one).collect()
}
