//! The stored policies, each compiled once for every version of its spec.

use std::sync::Arc;

use kube::ResourceExt;
use kube::core::DeserializeGuard;
use kube::runtime::watcher::Event;
use rampmeter_api::crd::policy::{BOOST_NOT_ENABLED, StartPolicy, StartPolicyStatus, Unusable, compile};
use rampmeter_core::{News, Policy};

use super::mirror::Mirror;
use crate::clock;

#[derive(Debug)]
pub struct Stored {
    pub name: String,
    pub uid: Option<String>,
    pub generation: Option<i64>,
    pub compiled: Result<Arc<Policy>, Unusable>,
    pub status: StartPolicyStatus,
}

impl Stored {
    fn version(&self) -> (Option<String>, Option<i64>) {
        (self.uid.clone(), self.generation)
    }
}

impl PartialEq for Stored {
    fn eq(&self, other: &Self) -> bool {
        self.version() == other.version() && self.status == other.status
    }
}

#[derive(Debug, Default)]
pub struct Policies(Mirror<Stored>);

impl Policies {
    pub fn is_synced(&self) -> bool {
        self.0.is_synced()
    }

    pub fn all(&self) -> impl Iterator<Item = &Stored> {
        self.0.in_namespace("")
    }

    pub fn usable(&self) -> impl Iterator<Item = &Arc<Policy>> {
        self.all().filter_map(|stored| stored.compiled.as_ref().ok())
    }

    /// Whether the controller has the right to boost. A read-only command can tell only from the policies' statuses.
    pub fn may_boost(&self) -> bool {
        !self
            .all()
            .flat_map(|stored| stored.status.conditions.iter().flatten())
            .any(|own| own.reason == BOOST_NOT_ENABLED)
    }

    /// A change of status alone means nothing for pacing.
    pub fn apply(&mut self, event: &Event<DeserializeGuard<StartPolicy>>) -> Vec<News> {
        let before = match event {
            Event::Apply(policy) | Event::InitApply(policy) => self.0.get("", &policy.name_any()).map(Stored::version),
            _ => None,
        };
        let changed = self.0.apply(event, |policy| Stored {
            name: policy.name_any(),
            uid: policy.uid(),
            generation: kube::Resource::meta(policy).generation,
            compiled: compile(policy).map(Arc::new),
            status: policy.0.as_ref().ok().and_then(|policy| policy.status.clone()).unwrap_or_default(),
        });
        let news = |(_, name): (String, String)| match self.0.get("", &name) {
            Some(stored) if before == Some(stored.version()) => None,
            Some(Stored { compiled: Ok(policy), status, .. }) => {
                Some(News::Policy(policy.clone(), status.departed(clock::now(), jiff::Timestamp::now()).collect()))
            }
            Some(Stored { compiled: Err(error), .. }) => {
                tracing::warn!(policy = name, %error, "a StartPolicy can't be used, and is ignored");
                Some(News::PolicyGone(name))
            }
            None => Some(News::PolicyGone(name)),
        };
        changed.into_iter().filter_map(news).collect()
    }
}
