//! The metric's values, worked out afresh from a namespace's pods and their readings.

use std::collections::{BTreeMap, HashMap};

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Pod;
use kube::api::{DynamicObject, ListParams};
use kube::{Api, Client, ResourceExt};
use rampmeter_api::cluster::usage;
use rampmeter_api::pod::workload::Owner;
use rampmeter_api::pod::{self, warmup};
use rampmeter_core::Reading;
use rampmeter_core::warmup::{Run, counted, window};

use crate::request::{PATIENT, RequestError, within};
use crate::watch::{View, list_each};

pub struct Value {
    pub pod: String,
    pub reading: Reading,
    /// In thousandths of a percent of the request.
    pub utilization: u64,
}

struct Subject {
    name: String,
    request_millicores: u64,
    run: Run,
}

fn subject(view: &View, namespace: &str, pod: &Pod) -> Option<(Option<u64>, Subject)> {
    let request_millicores = warmup::request_millicores(pod.spec.as_ref()?)?;
    let (owner, cluster) = (Owner::of(pod), view.lock());
    let (began, first_ready) = cluster.first_ready.run(pod)?;
    let learned = owner.as_ref().and_then(|owner| cluster.feed.profiles.tail(namespace, owner));
    let declared = if warmup::is_looping(pod) { Some(0) } else { warmup::declared(pod).ok().flatten() };
    let run = Run { began, first_ready, window: window(declared, learned, view.options.autoscaling.default_warmup) };
    Some((owner.map(|owner| owner.key(namespace)), Subject { name: pod.name_any(), request_millicores, run }))
}

/// Those that count, in the order of the pods' names.
pub async fn read(client: &Client, view: &View, namespace: &str, labels: &str) -> Result<Vec<Value>, RequestError> {
    let (wall_time, selection) = (Timestamp::now(), ListParams::default().labels(labels));
    let now = warmup::millis(wall_time);
    let (mut workloads, mut readings) = (BTreeMap::<_, Vec<_>>::new(), HashMap::new());
    let keep_pod = |pod: Pod| {
        let is_staying = pod.metadata.deletion_timestamp.is_none() && !pod::is_finished(&pod);
        if let Some((owner, subject)) = subject(view, namespace, &pod).filter(|_| is_staying) {
            workloads.entry(owner).or_default().push(subject);
        }
    };
    let keep_reading =
        |own: DynamicObject| readings.extend(usage::reading(&own, now, wall_time).map(|r| (own.name_any(), r)));
    let metrics = Api::<DynamicObject>::namespaced_with(client.clone(), namespace, &usage::of_pods());
    // Pods are read last, so that a reading from after a restart is never paired with the run before it.
    within(PATIENT, list_each(&metrics, selection.clone(), keep_reading)).await?;
    within(PATIENT, list_each(&Api::namespaced(client.clone(), namespace), selection, keep_pod)).await?;

    let mut values = Vec::new();
    for subjects in workloads.into_values() {
        let pods: Vec<_> = subjects.iter().map(|own| (own.run, readings.get(&own.name).copied())).collect();
        for ((subject, (_, reading)), counts) in subjects.into_iter().zip(&pods).zip(counted(now, &pods)) {
            values.extend(reading.filter(|_| counts).map(|reading| Value {
                pod: subject.name,
                reading,
                utilization: reading.millicores.saturating_mul(100_000) / subject.request_millicores,
            }));
        }
    }
    values.sort_by(|a, b| a.pod.cmp(&b.pod));
    Ok(values)
}
