//! How the leader's reads of kubelets are going. It keeps this in an annotation of its Lease, for `doctor`.

use std::collections::BTreeMap;
use std::fmt;

use k8s_openapi::api::coordination::v1::Lease;
use kube::ResourceExt;
use serde::{Deserialize, Serialize};

use crate::names::KUBELET_READS;

/// Why a read failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Cause {
    /// The API server gave no token to read with.
    NoToken,
    Unreachable,
    Certificate,
    /// The kubelet did not accept the token, or its rights.
    Refused,
    /// Any other status, or a body that is too long or has no figures.
    BadAnswer,
}

impl Cause {
    pub const ALL: [Self; 5] = [Self::NoToken, Self::Unreachable, Self::Certificate, Self::Refused, Self::BadAnswer];
}

impl fmt::Display for Cause {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        self.serialize(formatter)
    }
}

/// The nodes whose last read failed for one cause.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Failing {
    pub nodes: usize,
    /// One of them, and its error.
    pub node: String,
    pub error: String,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Reads {
    /// The leader that wrote this. A leader of an earlier release does not know the annotation, and leaves an outdated
    /// one in place.
    pub leader: String,
    pub switched_off: bool,
    /// The number of nodes whose last read succeeded.
    pub read: usize,
    pub failing: BTreeMap<Cause, Failing>,
}

impl Reads {
    pub fn write_to(&self, lease: &mut Lease) {
        let text = serde_json::to_string(self).expect("its keys are strings");
        lease.annotations_mut().insert(KUBELET_READS.into(), text);
    }

    /// `None` unless the Lease's present holder wrote it.
    pub fn of(lease: &Lease) -> Option<Self> {
        let reads: Self = serde_json::from_str(lease.annotations().get(KUBELET_READS)?).ok()?;
        (lease.spec.as_ref()?.holder_identity.as_ref() == Some(&reads.leader)).then_some(reads)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_the_word_of_the_present_holder_counts() {
        let failing = Failing { nodes: 2, node: "node-1".into(), error: "it answered 403".into() };
        let reads = Reads { leader: "a".into(), failing: [(Cause::Refused, failing)].into(), ..Reads::default() };
        for (holder, wanted) in [(Some("a"), Some(&reads)), (Some("b"), None), (None, None)] {
            let mut lease = serde_json::from_value(json!({"spec": {"holderIdentity": holder}})).unwrap();
            assert_eq!(Reads::of(&lease), None);
            reads.write_to(&mut lease);
            assert_eq!(Reads::of(&lease).as_ref(), wanted);
        }
    }
}
