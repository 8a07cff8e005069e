//! Trims objects as they are parsed, so that a page of a list is never in memory with all its unused fields.

use std::borrow::Cow;

use k8s_openapi::api::batch::v1::Job;
use k8s_openapi::api::core::v1::{Node, Pod};
use kube::Resource;
use kube::api::ObjectMeta;
use kube::runtime::watcher::Event;
use serde::{Deserialize, Deserializer};

pub trait Bulky {
    /// Drops large parts that rampmeter never reads.
    fn shed(&mut self);
}

impl Bulky for Pod {
    fn shed(&mut self) {
        for spec in self.spec.iter_mut() {
            for container in spec.containers.iter_mut().chain(spec.init_containers.iter_mut().flatten()) {
                (container.env, container.volume_mounts) = (None, None);
            }
        }
    }
}

impl Bulky for Node {
    fn shed(&mut self) {
        self.status.iter_mut().for_each(|status| status.images = None);
    }
}

impl Bulky for Job {
    fn shed(&mut self) {
        for template in self.spec.iter_mut().map(|spec| &mut spec.template) {
            template.spec = None;
            template.metadata.iter_mut().for_each(|metadata| metadata.annotations = None);
        }
    }
}

#[derive(Clone, Debug)]
pub struct Lean<K>(K);

impl<K> Lean<K> {
    pub fn unwrap(event: Event<Self>) -> Event<K> {
        match event {
            Event::Apply(Self(object)) => Event::Apply(object),
            Event::Delete(Self(object)) => Event::Delete(object),
            Event::Init => Event::Init,
            Event::InitApply(Self(object)) => Event::InitApply(object),
            Event::InitDone => Event::InitDone,
        }
    }
}

impl<'de, K: Bulky + Resource + Deserialize<'de>> Deserialize<'de> for Lean<K> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let mut object = K::deserialize(deserializer)?;
        object.meta_mut().managed_fields = None;
        object.shed();
        Ok(Self(object))
    }
}

impl<K: Resource<DynamicType = ()>> Resource for Lean<K> {
    type DynamicType = ();
    type Scope = K::Scope;

    fn kind((): &()) -> Cow<'_, str> {
        K::kind(&())
    }

    fn group((): &()) -> Cow<'_, str> {
        K::group(&())
    }

    fn version((): &()) -> Cow<'_, str> {
        K::version(&())
    }

    fn plural((): &()) -> Cow<'_, str> {
        K::plural(&())
    }

    fn meta(&self) -> &ObjectMeta {
        self.0.meta()
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        self.0.meta_mut()
    }
}
