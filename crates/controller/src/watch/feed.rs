//! Turns Kubernetes' objects into input for the core. The controller uses it, and so do read-only commands such as
//! `why`.

use k8s_openapi::api::autoscaling::v2::HorizontalPodAutoscaler;
use k8s_openapi::api::core::v1::{Namespace, Node, Pod};
use kube::ResourceExt;
use kube::core::DeserializeGuard;
use kube::runtime::watcher::Event;
use rampmeter_api::admission::missed;
use rampmeter_api::cluster::node::{self, NodeFacts};
use rampmeter_api::crd::policy::StartPolicy;
use rampmeter_api::crd::profile::StartProfile;
use rampmeter_api::eviction::rescue;
use rampmeter_api::names::{ENABLED, OBSERVE, PACING};
use rampmeter_api::{facts, pod};
use rampmeter_core::rescue::{Recent, Seconds};
use rampmeter_core::{Labels, Millis, News, Pacer, Terms};

use super::autoscalers::Autoscalers;
use super::mirror::{Key, Mirror};
use super::policies::Policies;
use super::profiles::Profiles;
use crate::clock;

pub enum Change {
    Namespace(Box<Event<Namespace>>),
    Node(Box<Event<Node>>),
    Policy(Box<Event<DeserializeGuard<StartPolicy>>>),
    Profile(Box<Event<DeserializeGuard<StartProfile>>>),
    Autoscaler(Box<Event<HorizontalPodAutoscaler>>),
    Pod(Box<Event<Pod>>),
}

#[derive(Debug, PartialEq)]
pub(crate) struct NamespaceFacts {
    pub labels: Labels,
    pub uid: String,
    pub enabled_since: Option<jiff::Timestamp>,
}

#[derive(Default)]
pub struct Feed {
    /// Those that the waiter's image has.
    pub(crate) architectures: Vec<String>,
    pub(crate) namespaces: Mirror<NamespaceFacts>,
    pub(crate) nodes: Mirror<NodeFacts>,
    pub(crate) policies: Policies,
    pub(crate) profiles: Profiles,
    pub(crate) autoscalers: Autoscalers,
}

impl Feed {
    /// The time on the clock by which [`Feed::drive`] drives a pacer.
    pub fn now() -> Millis {
        clock::now()
    }

    pub fn drive(&mut self, change: &Change, pacer: &mut Pacer) {
        self.apply(change).into_iter().for_each(|news| drop(pacer.hear(clock::now(), news)));
    }

    /// `architectures` are those that the waiter's image has.
    pub fn new(architectures: Vec<String>) -> Self {
        Self { architectures, ..Self::default() }
    }

    /// Keeps what a rescue has to know of the pod.
    pub fn remember(&self, recent: &mut Recent, now: Seconds, event: &Event<Pod>) {
        let facts = |pod| {
            rescue::facts(pod, || {
                let foreign: Vec<_> = self.nodes.in_namespace("").filter_map(|node| node.foreign.clone()).collect();
                missed::exemption(pod, &self.architectures, &foreign).is_some()
            })
        };
        match event {
            Event::Init => recent.begin_list(now),
            Event::InitApply(pod) | Event::Apply(pod) if !pod::is_finished(pod) => {
                facts(pod).into_iter().for_each(|(node, facts)| recent.changed(now, node, facts));
            }
            Event::InitApply(pod) | Event::Apply(pod) | Event::Delete(pod) => {
                let node = pod.spec.as_ref().and_then(|spec| spec.node_name.as_deref());
                recent.gone(now, node.unwrap_or_default(), &pod::id(pod));
            }
            Event::InitDone => {}
        }
    }

    /// What is remembered of a node, for [`Pacer::for_rescue`] to complete.
    pub fn recall(&self, recent: &Recent, node: &str) -> rampmeter_core::rescue::Node {
        let is_closed = self.nodes.get("", node).is_some_and(|node| node.landing.is_closed());
        let mut pods = recent.on(node);
        for pod in pods.iter_mut().filter(|pod| pod.may_be_boosted && self.policies.may_boost()) {
            let boost = self.terms(&pod.id.namespace, &pod.labels).boost();
            pod.boosted_millicores = boost.zip(pod.share.limit_millicores).map(|(boost, own)| boost.raise(own));
        }
        rampmeter_core::rescue::Node { cores: None, is_closed, pods }
    }

    pub fn has_policies(&self) -> bool {
        self.policies.usable().next().is_some()
    }

    pub(crate) fn apply(&mut self, change: &Change) -> Vec<News> {
        match change {
            Change::Namespace(event) => self.namespace_changed(event),
            Change::Node(event) => self.node_changed(event),
            Change::Policy(event) => self.policies.apply(event),
            Change::Profile(event) => self.profiles.apply(event),
            Change::Autoscaler(event) => self.autoscalers.apply(event),
            Change::Pod(event) => vec![self.pod_changed(event)],
        }
    }

    fn labels(&self, namespace: &str) -> Option<&Labels> {
        Some(&self.namespaces.get("", namespace)?.labels)
    }

    pub(super) fn has_pacing(&self, namespace: &str, value: &str) -> bool {
        self.labels(namespace).and_then(|labels| labels.get(PACING)).is_some_and(|own| own == value)
    }

    pub fn is_enabled(&self, namespace: &str) -> bool {
        self.has_pacing(namespace, ENABLED)
    }

    pub(crate) fn terms(&self, namespace: &str, pod_labels: &Labels) -> Terms {
        Terms::of(self.policies.usable(), self.labels(namespace).unwrap_or(&Labels::new()), pod_labels)
    }

    pub(super) fn terms_of_any_pod(&self, namespace: &str) -> Terms {
        Terms::of_any_pod(self.policies.usable(), self.labels(namespace).unwrap_or(&Labels::new()))
    }

    fn namespace_changed(&mut self, event: &Event<Namespace>) -> Vec<News> {
        let changed = self.namespaces.apply(event, |namespace| NamespaceFacts {
            labels: namespace.labels().clone(),
            uid: namespace.uid().unwrap_or_default(),
            enabled_since: missed::enabled_since(namespace),
        });
        changed.into_iter().map(|(_, name)| News::Namespace(name.clone(), self.labels(&name).cloned())).collect()
    }

    fn node_changed(&mut self, event: &Event<Node>) -> Vec<News> {
        let changed = self.nodes.apply(event, |node| node::facts(node, &self.architectures));
        let news = |(_, name): Key| match self.nodes.get("", &name) {
            Some(node) => News::Node { name, millicores: node.millicores, cpus: node.cpus(), is_ready: node.is_ready },
            None => News::NodeGone(name),
        };
        changed.into_iter().map(news).collect()
    }

    pub(super) fn pod_changed(&self, event: &Event<Pod>) -> News {
        let revision = |pod: &Pod| pod.metadata.resource_version.as_ref()?.parse().ok();
        let gone = |pod: &Pod| News::PodGone(revision(pod), pod::id(pod));
        match event {
            Event::Init => News::BeginList,
            Event::InitApply(pod) | Event::Apply(pod) => {
                let Some(mut facts) = facts::of_pod(pod, jiff::Timestamp::now()) else { return gone(pod) };
                facts.is_observed = self.has_pacing(&facts.id.namespace, OBSERVE) && !pod::has_opted_out(pod);
                News::Pod(revision(pod), Box::new(facts))
            }
            Event::Delete(pod) => gone(pod),
            Event::InitDone => News::EndList,
        }
    }
}
