//! Why a pod gets no boost, or a smaller one.

/// The annotation holds the variant's name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Withheld {
    NotEnabled,
    Unsure,
    NoResize,
    OtherTool,
    Guaranteed,
    PodLevelResources,
    RuntimeClass,
    Quota,
    Refused,
    Invalid,
    ResizePolicy,
    LimitRange,
    Headroom,
}

use Withheld::*;

impl Withheld {
    pub(super) fn named(name: &str) -> Option<Self> {
        let all = [
            NotEnabled,
            Unsure,
            NoResize,
            OtherTool,
            Guaranteed,
            PodLevelResources,
            RuntimeClass,
            Quota,
            Refused,
            Invalid,
            ResizePolicy,
            LimitRange,
            Headroom,
        ];
        all.into_iter().find(|own| own.name() == name)
    }

    pub fn name(self) -> String {
        format!("{self:?}")
    }

    /// Completes "because".
    pub fn cause(self) -> &'static str {
        match self {
            NotEnabled => "the chart value boost.enabled is off",
            Unsure => "the controller had yet to learn whether a boost is safe in this cluster",
            NoResize => "the cluster, or a node that it could land on, can't resize a pod in place",
            OtherTool => "another tool boosts it",
            Guaranteed => "a higher limit would take it out of the QoS class Guaranteed",
            PodLevelResources => "it has pod-level resources, so a higher limit could change its QoS class",
            RuntimeClass => "its runtime class may not resize a container in place",
            Quota => "a ResourceQuota counts its namespace's CPU limits",
            Refused => "an admission policy has lately refused a pod of its workload",
            Invalid => "it would not be admitted with its own limit",
            ResizePolicy => "its resizePolicy would restart it when the limit is given back",
            LimitRange => "a LimitRange allows no higher limit",
            Headroom => "a higher limit would reach into the policy's headroom",
        }
    }

    pub fn remedy(self) -> &'static str {
        match self {
            NotEnabled => "Upgrade the chart with --set boost.enabled=true.",
            Unsure => "A new pod should get its boost. If not, read the controller's log.",
            NoResize => "That needs Kubernetes 1.33 or later, on the nodes too.",
            OtherTool => "Use only one of the two for it.",
            Guaranteed => "Set its CPU request below its limit, if it can do without that class.",
            PodLevelResources => "Put its requests and limits on its containers alone.",
            RuntimeClass => "Raise its own limit.",
            Quota => "Let the quota count requests.cpu alone.",
            Refused => "See the workload's FailedCreate Events, and set boost.cpu to what that policy allows.",
            Invalid => "Correct its resources.",
            ResizePolicy => "Set the restartPolicy for cpu to NotRequired.",
            LimitRange => "Raise the LimitRange's max or maxLimitRequestRatio for cpu.",
            Headroom => "Lower the headroom, if its start needs more.",
        }
    }
}
