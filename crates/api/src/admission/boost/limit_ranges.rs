//! What a namespace's LimitRanges allow of CPU limits.

use k8s_openapi::api::core::v1::{LimitRangeItem, PodSpec};

use crate::pod::resources::{Counting, Side, amount, total};
use crate::quantity::Amount;

/// In thousandths.
#[derive(Clone, Copy, Debug, PartialEq)]
struct Rule {
    is_for_pod: bool,
    min: Option<u64>,
    max: Option<u64>,
    ratio: Option<u64>,
}

impl Rule {
    fn most(&self, request: u64) -> u64 {
        // The API server divides in floating point, and may refuse a limit that meets the ratio exactly.
        let by_ratio = self.ratio.map(|ratio| (request.saturating_mul(ratio) / 1000).saturating_sub(1));
        self.max.into_iter().chain(by_ratio).min().unwrap_or(u64::MAX)
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct LimitRanges(Vec<Rule>);

pub(super) fn pod_total(spec: &PodSpec, side: Side) -> u64 {
    total(spec, side, "cpu", Counting { without_overhead: true, status: None }).unwrap_or(0)
}

impl LimitRanges {
    pub fn of<'a>(items: impl IntoIterator<Item = &'a LimitRangeItem>) -> Self {
        let rule = |item: &LimitRangeItem| {
            let [min, max, ratio] = [&item.min, &item.max, &item.max_limit_request_ratio]
                .map(|list| amount(list.as_ref(), "cpu").map(Amount::millis));
            Rule { is_for_pod: item.type_ == "Pod", min, max, ratio }
        };
        Self(items.into_iter().filter(|item| matches!(&*item.type_, "Pod" | "Container")).map(rule).collect())
    }

    pub fn together<'a>(all: impl IntoIterator<Item = &'a Self>) -> Self {
        Self(all.into_iter().flat_map(|own| &own.0).copied().collect())
    }

    fn most(&self, is_for_pod: bool, request: u64) -> u64 {
        let rules = self.0.iter().filter(|rule| rule.is_for_pod == is_for_pod);
        rules.map(|rule| rule.most(request)).min().unwrap_or(u64::MAX)
    }

    pub(super) fn most_for_container(&self, request: u64) -> u64 {
        self.most(false, request)
    }

    /// How much its containers' limits may grow together.
    pub(super) fn spare_for_pod(&self, spec: &PodSpec) -> u64 {
        self.most(true, pod_total(spec, Side::Requests)).saturating_sub(pod_total(spec, Side::Limits))
    }

    pub(super) fn want_higher_limits_of(&self, spec: &PodSpec) -> bool {
        self.0.iter().any(|rule| rule.is_for_pod && rule.min > Some(pod_total(spec, Side::Limits)))
    }
}
