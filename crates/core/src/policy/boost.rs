//! A boost: how far a start's CPU limits are raised, and when the pod gets its own limits back.

use crate::estimate::start::SETTLING;
use crate::warmup::LONGEST_WINDOW;
use crate::{Gate, MINUTE, Millis, Patience, Pod, Stage, Tail};

/// Margin: most starts have no use for more, and a JVM that sees fewer than two CPUs picks its slowest collector.
const USUAL_MILLICORES: u64 = 2000;
/// Margin: a start that never turns Ready stays boosted for at least this long, even if its probes allow less.
const LEAST_TIME_TO_START: Millis = 5 * MINUTE;
/// Margin: such a start stays boosted for at most this long, even if its probes allow more.
const MOST_TIME_TO_START: Millis = 30 * MINUTE;
/// Margin: how long a pod stays boosted once nothing holds it, whatever it does. It covers slow pulls and init containers.
const LONGEST_BOOST: Millis = 60 * MINUTE;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Boost {
    /// The limit that a container is raised to, where the policy states one.
    pub millicores: Option<u64>,
}

/// One container's CPU limit, in millicores.
#[derive(Clone, Copy, Debug)]
pub struct Limit {
    pub own: u64,
    /// The highest limit that admission would accept.
    pub most: u64,
}

impl Boost {
    pub fn raise(self, own: u64) -> u64 {
        self.millicores.unwrap_or(own.saturating_mul(2).max(USUAL_MILLICORES)).max(own)
    }

    /// The raised limits, which together grow by no more than `spare`. Where that is too little it is shared evenly.
    pub fn limits(self, containers: &[Limit], mut spare: u64) -> Vec<u64> {
        let wanted = |limit: &Limit| self.raise(limit.own).min(limit.most).saturating_sub(limit.own);
        let mut modest_first: Vec<_> = (0..containers.len()).collect();
        modest_first.sort_by_key(|&index| wanted(&containers[index]));
        let mut limits: Vec<_> = containers.iter().map(|limit| limit.own).collect();
        for (served, index) in modest_first.into_iter().enumerate() {
            let lent = wanted(&containers[index]).min(spare / (containers.len() - served) as u64);
            (limits[index], spare) = (limits[index] + lent, spare - lent);
        }
        limits
    }
}

/// The highest limit with which a pod that starts alone leaves `percent` of its node free.
pub fn beside_headroom(node_millicores: u64, percent: u8) -> u64 {
    node_millicores.saturating_mul(100 - u64::from(percent)) / 100
}

/// The longest that a start counts as under way without turning Ready.
pub fn time_to_start(patience: Patience) -> Millis {
    patience.kills_after.unwrap_or(0).clamp(LEAST_TIME_TO_START, MOST_TIME_TO_START)
}

/// How long a pod stays boosted once it is Ready.
pub fn after_ready(declared_warmup: Option<Millis>, learned: Option<Tail>) -> Millis {
    declared_warmup.or(learned.filter(|tail| tail.cpu > 0).map(|tail| tail.lasts)).unwrap_or(0).min(LONGEST_WINDOW)
}

/// The time until the pod should get its own limits back. It is `None` while we hold the pod, which `maxWait` bounds.
/// `free_for` is the time since the pod was created or last released.
pub fn time_left(pod: &Pod, free_for: Millis, after_ready: Millis) -> Option<Millis> {
    let by_stage = match (pod.stage, pod.gate) {
        (Stage::Waiting { .. }, _) | (_, Gate::Closed { .. }) => return None,
        (Stage::Running { age, ready_after: Some(took), .. }, _) => {
            // A pod with no startup or readiness probe is Ready at once, although its liveness probe can still kill its
            // start.
            let unseen = pod.patience.own.unwrap_or(SETTLING).min(MOST_TIME_TO_START);
            let start = if pod.patience.ready_signal.is_some() { took } else { unseen };
            (start + after_ready).saturating_sub(age)
        }
        (Stage::Running { age, .. }, _) => time_to_start(pod.patience).saturating_sub(age),
        _ => Millis::MAX,
    };
    Some(by_stage.min(LONGEST_BOOST.saturating_sub(free_for)))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn limits(millicores: Option<u64>, containers: &[(u64, u64)], spare: u64) -> Vec<u64> {
        let containers: Vec<_> = containers.iter().map(|&(own, most)| Limit { own, most }).collect();
        Boost { millicores }.limits(&containers, spare)
    }

    #[test]
    fn a_limit_is_raised_to_what_is_asked_and_never_lowered() {
        let free = [(100, u64::MAX), (1500, u64::MAX), (300, 200)];
        assert_eq!(limits(None, &free, u64::MAX), [2000, 3000, 300]);
        assert_eq!(limits(Some(500), &free, u64::MAX), [500, 1500, 300]);
    }

    #[test]
    fn a_pods_spare_cpu_is_shared_evenly_among_those_that_can_use_it() {
        assert_eq!(limits(None, &[(100, u64::MAX), (100, 200), (50, u64::MAX)], 1100), [600, 200, 550]);
        assert_eq!(limits(None, &[(100, u64::MAX)], 0), [100]);
    }

    #[test]
    fn use_that_never_fell_after_ready_is_no_tail_to_wait_for() {
        let tail = |cpu| Some(Tail { cpu, lasts: 40_000 });
        assert_eq!(
            [after_ready(None, tail(0)), after_ready(None, tail(1)), after_ready(Some(7), tail(1))],
            [0, 40_000, 7]
        );
    }
}
