//! When each young pod was first Ready in its present run. Its condition forgets that if it turns unready.

use std::collections::HashMap;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use rampmeter_api::pod::warmup;
use rampmeter_core::warmup::WARM_AGE;
use rampmeter_core::{MINUTE, Millis};

#[derive(Default)]
pub struct FirstReady {
    /// By UID, each with the run's beginning.
    runs: HashMap<String, (Millis, Millis)>,
    swept: Millis,
}

impl FirstReady {
    pub fn observe(&mut self, pod: &Pod) {
        let now = warmup::millis(Timestamp::now());
        if now >= self.swept + MINUTE {
            self.runs.retain(|_, (began, _)| now < *began + WARM_AGE);
            self.swept = now;
        }
        if let Some((began, Some(ready))) = self.run(pod).filter(|(began, _)| now < began + WARM_AGE) {
            self.runs.insert(pod.uid().unwrap_or_default(), (began, ready));
        }
    }

    pub fn run(&self, pod: &Pod) -> Option<(Millis, Option<Millis>)> {
        let (began, ready) = warmup::run(pod)?;
        let known = self.runs.get(pod.metadata.uid.as_ref()?).filter(|(known, _)| *known == began);
        Some((began, known.map(|&(_, ready)| ready).or(ready)))
    }
}
