//! The part of an answer that tells of longer probes.

use k8s_openapi::api::core::v1::{Container, Pod};
use rampmeter_api::pod::probes::{containers, kills_after, own_patience};
use rampmeter_core::{SECOND, duration};
use serde::Serialize;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Lengthened {
    container: String,
    own_patience_seconds: u64,
    patience_seconds: u64,
}

impl Lengthened {
    pub fn all(pod: &Pod) -> Vec<Self> {
        let of = |container: &Container| {
            let (own, now) = (own_patience(pod, container)? / SECOND, kills_after(container)? / SECOND);
            (own < now).then(|| Self {
                container: container.name.clone(),
                own_patience_seconds: own,
                patience_seconds: now,
            })
        };
        containers(pod).filter_map(of).collect()
    }

    pub fn words(all: &[Self]) -> String {
        let line = |own: &Self| {
            let [written, now] =
                [own.own_patience_seconds, own.patience_seconds].map(|time| duration::text(time * SECOND));
            format!(
                "The probes of {} allow {written} as its owner wrote them. rampmeter lengthened that to {now}.",
                own.container
            )
        };
        all.iter().map(line).collect::<Vec<_>>().join("\n")
    }
}
