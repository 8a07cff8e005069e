//! The HorizontalPodAutoscalers, trimmed to how long their pods may wait.

use std::collections::BTreeMap;

use k8s_openapi::api::autoscaling::v2::HorizontalPodAutoscaler;
use kube::runtime::watcher::Event;
use rampmeter_api::cluster::autoscaler::deadline;
use rampmeter_core::{Millis, News};

use super::mirror::{Key, Mirror};

#[derive(Default)]
pub struct Autoscalers {
    deadlines: Mirror<Option<(u64, Millis)>>,
    /// The target that the core was last told of.
    targets: BTreeMap<Key, u64>,
}

impl Autoscalers {
    pub fn namespaces(&self) -> impl Iterator<Item = &str> {
        self.deadlines.keys().map(|(namespace, _)| namespace.as_str())
    }

    pub fn apply(&mut self, event: &Event<HorizontalPodAutoscaler>) -> Vec<News> {
        let mut news = Vec::new();
        for key in self.deadlines.apply(event, deadline) {
            news.extend(self.targets.remove(&key).map(|target| News::Autoscaler(target, None)));
            if let Some(&Some((target, window))) = self.deadlines.get(&key.0, &key.1) {
                news.push(News::Autoscaler(target, Some(window)));
                self.targets.insert(key, target);
            }
        }
        news
    }
}
