//! A watch that never ends: it lists, then watches, and backs off when the API server fails.

use std::fmt::Debug;

use futures::stream::{self, BoxStream, StreamExt};
use kube::runtime::watcher::{self, Config, Event};
use kube::{Api, Resource};
use rampmeter_core::jitter::Backoff;
use rampmeter_core::{Millis, SECOND};
use serde::de::DeserializeOwned;

use crate::clock;

/// A watch that has gone this long without an error has recovered. One that lists and then fails has not.
const RECOVERED_AFTER: Millis = 30 * SECOND;

pub trait Watchable: Resource<DynamicType = ()> + Clone + DeserializeOwned + Debug + Send + 'static {}
impl<K: Resource<DynamicType = ()> + Clone + DeserializeOwned + Debug + Send + 'static> Watchable for K {}

pub fn events<K: Watchable>(api: Api<K>, config: Config) -> BoxStream<'static, Event<K>> {
    let state = (watcher::watcher(api, config).boxed(), Backoff::new(SECOND / 2, 8 * SECOND), 0);
    stream::unfold(state, |(mut events, mut backoff, mut failed_at)| async move {
        loop {
            match events.next().await? {
                Ok(event) => return Some((event, (events, backoff, failed_at))),
                Err(error) => {
                    tracing::warn!(kind = %K::kind(&()), %error, "a watch failed, and will be resumed");
                    if clock::now() > failed_at + RECOVERED_AFTER {
                        backoff.reset();
                    }
                    failed_at = clock::now();
                    clock::back_off(&mut backoff).await;
                }
            }
        }
    })
    .boxed()
}

/// One object as it changes, with `None` while it doesn't exist.
pub fn named<K: Watchable>(api: Api<K>, name: &str) -> BoxStream<'static, Option<K>> {
    let mut listed = None;
    let changes = events(api, Config::default().fields(&format!("metadata.name={name}"))).filter_map(move |event| {
        std::future::ready(match event {
            Event::Init => None,
            Event::InitApply(object) => listed.replace(object).and(None),
            Event::InitDone => Some(listed.take()),
            Event::Apply(object) => Some(Some(object)),
            Event::Delete(_) => Some(None),
        })
    });
    changes.boxed()
}
