//! One autoscaler's loop. Its pods share the load evenly, and each has the CPU that it asks for.

use k8s_openapi::api::autoscaling::v2::HPAScalingRules;
use rampmeter_api::quantity::Amount;
use rampmeter_core::warmup::{Run, counted};
use rampmeter_core::{MINUTE, Millis, Reading, SECOND, Tail};

use super::calculator::{Goal, Replica, Sample, Settings};
use super::damping::Damping;
use crate::inventory::autoscaler::{Autoscaler, Metric};

/// From `at` on, the load is `percent` of what the first replicas carry at the autoscaler's target.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Step {
    pub percent: u32,
    pub at: Millis,
}

/// Of the HPA and of metrics-server alike.
const PERIOD: Millis = 15 * SECOND;
const READING_AGE: Millis = 5 * SECOND;
const SET_UP: Millis = 3 * SECOND;
/// The first replicas are this old.
const ORIGIN: Millis = 24 * 60 * MINUTE;
const AFTER_LAST_STEP: Millis = 30 * MINUTE;

pub(super) struct Subject<'a> {
    pub autoscaler: &'a Autoscaler,
    pub first_replicas: u32,
    /// In percent of the request.
    pub target: u64,
    /// These three are in millicores.
    pub request: u64,
    pub limit: u64,
    pub start_millicores: u64,
    pub ready_after: Millis,
    pub tail: Tail,
    pub window: Millis,
    pub load: &'a [Step],
}

fn seconds(time: Millis) -> i64 {
    (time / SECOND) as i64
}

impl Subject<'_> {
    pub fn needed(&self) -> u32 {
        let highest = self.load.iter().map(|step| u64::from(step.percent)).fold(100, u64::max);
        (u64::from(self.first_replicas) * highest).div_ceil(100).min(self.autoscaler.most.into()) as u32
    }

    fn settings(&self) -> Settings {
        let (behavior, usual) = (self.autoscaler.behavior.as_ref(), Settings::default());
        let tolerance = |rules: Option<&HPAScalingRules>| {
            Some(rules?.tolerance.as_ref()?.0.parse::<Amount>().ok()?.millis() as f64 / 1000.0)
        };
        Settings {
            tolerance_up: tolerance(behavior.and_then(|own| own.scale_up.as_ref())).unwrap_or(usual.tolerance_up),
            tolerance_down: tolerance(behavior.and_then(|own| own.scale_down.as_ref())).unwrap_or(usual.tolerance_down),
            ..usual
        }
    }

    /// `pods` has the time at which each began to run.
    fn readings(&self, ended: Millis, pods: &[Millis]) -> impl Iterator<Item = Option<Reading>> {
        let part = move |from: Millis, until: Millis| {
            until.min(ended).saturating_sub(from.max(ended - PERIOD)) as f64 / PERIOD as f64
        };
        let percent = self.load.iter().rfind(|step| ORIGIN + step.at < ended).map_or(100, |step| step.percent);
        let load = f64::from(self.first_replicas) * f64::from(percent) * self.request as f64 * self.target as f64 / 1e4;
        let serving: f64 = pods.iter().map(|began| part(began + self.ready_after, ended)).sum();
        pods.iter().map(move |&began| {
            let ready = began + self.ready_after;
            let millicores = part(began, ready) * self.start_millicores as f64
                + part(ready, ready + self.tail.lasts) * self.tail.cpu as f64 * 1000.0 / self.tail.lasts.max(1) as f64
                + part(ready, ended) * load / serving.max(1.0);
            let millicores = (millicores.round() as u64).min(self.limit);
            (began + PERIOD <= ended).then_some(Reading { ended, window: PERIOD, millicores })
        })
    }

    fn replicas(&self, now: Millis, pods: &[Millis], metric: Metric) -> Vec<Replica> {
        let first_ready = |began: Millis| Some(began + self.ready_after).filter(|&ready| ready <= now);
        let runs = pods.iter().map(|&began| Run { began, first_ready: first_ready(began), window: self.window });
        let runs: Vec<_> = runs.zip(self.readings(now - READING_AGE, pods)).collect();
        let replica = |(&(run, reading), is_warm): (&(Run, Option<Reading>), bool)| {
            let sample = |reading: Reading| {
                let value = match metric {
                    Metric::Cpu => reading.millicores,
                    Metric::WarmCpu => is_warm.then(|| reading.millicores.saturating_mul(100_000) / self.request)?,
                };
                Some(Sample { value, time: seconds(reading.ended), window: seconds(reading.window) })
            };
            Replica {
                is_over: false,
                is_pending: now < run.began,
                start_time: Some(seconds(run.began)),
                ready: Some((run.first_ready.is_some(), seconds(run.first_ready.unwrap_or(run.began)))),
                request: Some(self.request),
                sample: reading.and_then(sample),
            }
        };
        runs.iter().zip(counted(now, &runs)).map(replica).collect()
    }

    pub fn peak(&self, metric: Metric) -> u32 {
        let goal = match metric {
            Metric::Cpu => Goal::CpuPercent(self.target),
            Metric::WarmCpu => Goal::Average(self.target.saturating_mul(1000)),
        };
        let (mut pods, mut peak, settings) =
            (vec![0; self.first_replicas as usize], self.first_replicas, self.settings());
        let mut damping = Damping::new(self.autoscaler.behavior.as_ref(), ORIGIN, self.first_replicas);
        let ends = ORIGIN + self.load.last().map_or(0, |step| step.at) + AFTER_LAST_STEP;
        for now in (ORIGIN + PERIOD..ends).step_by(PERIOD as usize) {
            let current = pods.len() as u32;
            if let Ok(answer) = settings.replicas(seconds(now), current, goal, &self.replicas(now, &pods, metric)) {
                let next = damping.next(now, current, answer.replicas, (self.autoscaler.least, self.autoscaler.most));
                // A ReplicaSet removes its newest pods first.
                pods.resize(next as usize, now + SET_UP);
                peak = peak.max(next);
            }
        }
        peak
    }
}
