//! What the HPA makes of a calculated count: its stabilisation windows and rates.

use k8s_openapi::api::autoscaling::v2::{HPAScalingPolicy, HPAScalingRules, HorizontalPodAutoscalerBehavior};
use rampmeter_api::cluster::autoscaler::DEFAULT_SCALE_DOWN_WINDOW;
use rampmeter_core::{Millis, SECOND};

pub(super) struct Damping<'a> {
    behavior: Option<&'a HorizontalPodAutoscalerBehavior>,
    recommendations: Vec<(Millis, u32)>,
    /// The count before each change.
    changes: Vec<(Millis, u32)>,
}

fn millis(seconds: i32) -> Millis {
    Millis::from(seconds.unsigned_abs()) * SECOND
}

impl<'a> Damping<'a> {
    pub fn new(behavior: Option<&'a HorizontalPodAutoscalerBehavior>, now: Millis, current: u32) -> Self {
        Self { behavior, recommendations: vec![(now, current)], changes: Vec::new() }
    }

    fn recent(&self, now: Millis, window: Millis) -> impl Iterator<Item = u32> {
        let recent = self.recommendations.iter().rev().take_while(move |&&(at, _)| at == now || at + window > now);
        recent.map(|&(_, count)| count)
    }

    /// The furthest that the count may go, up if `sign` is 1 and down if it is -1.
    fn limit(&self, now: Millis, current: u32, rules: Option<&HPAScalingRules>, sign: f64) -> u32 {
        let policy = |kind: &str, value| HPAScalingPolicy { type_: kind.into(), value, period_seconds: 15 };
        let defaults = [policy("Percent", 100), policy("Pods", 4)];
        let own = rules.and_then(|rules| rules.policies.as_deref());
        let reach = |policy: &HPAScalingPolicy| {
            let first_change = self.changes.iter().find(|&&(at, _)| at + millis(policy.period_seconds) > now);
            let (base, value) =
                (f64::from(first_change.map_or(current, |&(_, before)| before)), f64::from(policy.value));
            let step = if policy.type_ == "Pods" { value } else { (base * value / 100.0).ceil() };
            sign * (base - f64::from(current)) + step
        };
        let reaches = own.unwrap_or(&defaults[..if sign > 0.0 { 2 } else { 1 }]).iter().map(reach);
        let reach = match rules.and_then(|rules| rules.select_policy.as_deref()) {
            Some("Disabled") => None,
            Some("Min") => reaches.reduce(f64::min),
            _ => reaches.reduce(f64::max),
        };
        (f64::from(current) + sign * reach.unwrap_or(0.0).max(0.0)) as u32
    }

    pub fn next(&mut self, now: Millis, current: u32, calculated: u32, bounds: (u32, u32)) -> u32 {
        self.recommendations.push((now, calculated));
        let [up, down] = self.behavior.map_or([None; 2], |own| [own.scale_up.as_ref(), own.scale_down.as_ref()]);
        let window = |rules: Option<&HPAScalingRules>| rules?.stabilization_window_seconds.map(millis);
        let highest = self.recent(now, window(down).unwrap_or(DEFAULT_SCALE_DOWN_WINDOW)).fold(calculated, u32::max);
        let lowest = self.recent(now, window(up).unwrap_or(0)).fold(calculated, u32::min);
        let damped = match self.behavior {
            None => highest.min((2 * current).max(4)),
            Some(_) => current
                .clamp(lowest, highest)
                .clamp(self.limit(now, current, down, -1.0), self.limit(now, current, up, 1.0)),
        };
        let next = damped.clamp(bounds.0, bounds.1);
        self.changes.extend((next != current).then_some((now, current)));
        next
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn counts(behavior: Option<serde_json::Value>, first: u32, calculated: u32, rounds: u64) -> Vec<u32> {
        let behavior = behavior.map(|own| serde_json::from_value(own).unwrap());
        let (mut damping, mut current) = (Damping::new(behavior.as_ref(), 0, first), first);
        let round = |round| {
            current = damping.next(round * 15 * SECOND, current, calculated, (1, 30));
            current
        };
        (1..=rounds).map(round).collect()
    }

    #[test]
    fn growth_is_limited_as_the_behavior_says() {
        assert_eq!(counts(None, 1, 99, 4), [4, 8, 16, 30]);
        assert_eq!(counts(Some(json!({})), 1, 99, 3), [5, 10, 20]);
        let slow = json!({"scaleUp": {"policies": [{"type": "Pods", "value": 2, "periodSeconds": 30}]}});
        assert_eq!(counts(Some(slow), 1, 99, 4), [3, 3, 5, 5]);
    }

    #[test]
    fn a_lower_count_waits_for_the_window() {
        assert_eq!(counts(Some(json!({"scaleDown": {"stabilizationWindowSeconds": 40}})), 8, 2, 3), [8, 8, 2]);
        assert_eq!(counts(None, 8, 2, 20)[18..], [8, 2]);
    }
}
