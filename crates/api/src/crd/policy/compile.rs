//! Turns a stored policy into the core's type. The API server makes the same checks, but a stored policy may be older
//! than a check.

use std::ops::RangeInclusive;
use std::sync::Arc;

use k8s_openapi::apimachinery::pkg::apis::meta::v1 as meta;
use kube::ResourceExt;
use kube::core::{DeserializeGuard, Selector, SelectorExt};
use rampmeter_core::{self as core, HoldAt, Labels, MINUTE, Millis, Policy, SECOND};

use super::{Duration, LabelSelector, Limits, Quantity, StartPolicy};
use crate::quantity::Amount;

const DAY: Millis = 24 * 60 * MINUTE;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{field}: {problem}")]
pub struct Unusable {
    field: String,
    problem: String,
}

fn unusable(field: &str, problem: impl ToString) -> Unusable {
    Unusable { field: field.into(), problem: problem.to_string() }
}

#[derive(Debug)]
struct Matcher(Selector);

impl core::Selector for Matcher {
    fn matches(&self, labels: &Labels) -> bool {
        self.0.matches(labels)
    }
}

fn selector(field: &str, own: &LabelSelector) -> Result<Arc<dyn core::Selector>, Unusable> {
    let requirements = own.match_expressions.iter().flatten().cloned();
    let requirements = requirements.map(|own| meta::LabelSelectorRequirement {
        key: own.key,
        operator: own.operator,
        values: own.values,
    });
    let standard =
        meta::LabelSelector { match_labels: own.match_labels.clone(), match_expressions: Some(requirements.collect()) };
    Ok(Arc::new(Matcher(standard.try_into().map_err(|error| unusable(field, error))?)))
}

fn optional<T, U>(
    field: &str,
    value: &Option<T>,
    read: impl FnOnce(&str, &T) -> Result<U, Unusable>,
) -> Result<Option<U>, Unusable> {
    value.as_ref().map(|value| read(field, value)).transpose()
}

fn duration(field: &str, Duration(text): &Duration, range: RangeInclusive<Millis>) -> Result<Millis, Unusable> {
    let parsed = text.parse::<kube::core::Duration>().ok().filter(|parsed| !parsed.is_negative() && !text.is_empty());
    let millis = parsed.and_then(|parsed| Millis::try_from(std::time::Duration::from(parsed).as_millis()).ok());
    let problem = || format!("{text:?} is not a duration of {}s to 24h", range.start() / SECOND);
    millis.filter(|millis| range.contains(millis)).ok_or_else(|| unusable(field, problem()))
}

fn long_duration(field: &str, text: &Duration) -> Result<Millis, Unusable> {
    duration(field, text, SECOND..=DAY)
}

fn count(field: &str, &count: &i32) -> Result<u32, Unusable> {
    u32::try_from(count).ok().filter(|&count| count > 0).ok_or_else(|| unusable(field, "it must be at least 1"))
}

fn amount(field: &str, quantity: &Quantity) -> Result<Amount, Unusable> {
    let text = match quantity {
        Quantity::Number(number) => &number.to_string(),
        Quantity::Text(text) => text,
    };
    let amount = text.parse::<Amount>().ok().filter(|amount| amount.nanos() > 0);
    amount.ok_or_else(|| unusable(field, format!("{text:?} is not a quantity above 0")))
}

fn percentage(field: &str, text: &str) -> Result<u8, Unusable> {
    let percent = text.strip_suffix('%').and_then(|digits| digits.parse().ok()).filter(|&percent| percent < 100);
    percent.ok_or_else(|| unusable(field, format!("{text:?} is not a percentage of 0% to 99%")))
}

fn limits(field: &str, own: &Limits) -> Result<core::Limits, Unusable> {
    let within = |name: &str| format!("{field}.{name}");
    let (cpu, memory) = own.max_starting_requests.as_ref().map_or((&None, &None), |most| (&most.cpu, &most.memory));
    Ok(core::Limits {
        rate: optional(field, &own.rate, |_, rate| {
            let pods = count(&within("rate.pods"), &rate.pods)?;
            Ok(core::Rate { pods, per: long_duration(&within("rate.per"), &rate.per)? })
        })?,
        max_starting: optional(&within("maxStarting"), &own.max_starting, count)?,
        max_starting_millicores: optional(&within("maxStartingRequests.cpu"), cpu, amount)?.map(Amount::millis),
        max_starting_bytes: optional(&within("maxStartingRequests.memory"), memory, amount)?.map(Amount::units),
    })
}

pub fn compile(stored: &DeserializeGuard<StartPolicy>) -> Result<Policy, Unusable> {
    let spec = &stored.0.as_ref().map_err(|error| unusable("spec", error))?.spec;
    let per_node = spec.per_node.clone().unwrap_or_default();
    let after = spec.after.iter().flatten().enumerate().map(|(index, own)| {
        let within = |name: &str| format!("spec.after[{index}].{name}");
        Ok(core::Dependency {
            namespaces: optional(&within("namespaceSelector"), &own.namespace_selector, selector)?,
            pods: selector(&within("podSelector"), &own.pod_selector)?,
        })
    });
    let hold_at = match spec.hold_at.as_deref() {
        None | Some("Node") => HoldAt::Node,
        Some("Scheduling") if spec.per_node.is_none() => HoldAt::Scheduling,
        Some("Scheduling") => return Err(unusable("spec.perNode", "it can't be used with holdAt: Scheduling")),
        Some(other) => return Err(unusable("spec.holdAt", format!("{other:?} is neither Node nor Scheduling"))),
    };
    Ok(Policy {
        name: stored.name_any().into(),
        namespaces: optional("spec.namespaceSelector", &spec.namespace_selector, selector)?,
        pods: optional("spec.podSelector", &spec.pod_selector, selector)?,
        per_node: limits("spec.perNode", &per_node.limits)?,
        headroom: per_node.headroom.map_or(Ok(0), |text| percentage("spec.perNode.headroom", &text))?,
        cluster: optional("spec.cluster", &spec.cluster, limits)?.unwrap_or_default(),
        after: after.collect::<Result<_, _>>()?,
        spread: spec.spread.as_ref().map_or(Ok(0), |text| duration("spec.spread", text, 0..=DAY))?,
        max_wait: optional("spec.maxWait", &spec.max_wait, long_duration)?,
        min_patience: optional("spec.minPatience", &spec.min_patience, long_duration)?,
        hold_at,
        steer: spec.steer == Some(true),
        rescue: spec.rescue == Some(true),
        rebalance: spec.rebalance == Some(true),
        boost: optional("spec.boost.cpu", &spec.boost, |field, own| {
            Ok(core::boost::Boost { millicores: optional(field, &own.cpu, amount)?.map(Amount::millis) })
        })?,
        do_not_disrupt: spec.do_not_disrupt == Some(true),
    })
}
