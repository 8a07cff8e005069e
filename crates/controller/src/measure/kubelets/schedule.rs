//! Which kubelets to read now. The limits are such that slow or dead kubelets cost only their own nodes.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use rampmeter_api::cluster::kubelet::{Cause, Failing};
use rampmeter_core::jitter::{self, Backoff};
use rampmeter_core::{Millis, SECOND};

use super::Failure;

/// With its jitter and the wait for a round, about 3 s. Each container's counter is refreshed at its own moment.
const PERIOD: Millis = 11 * SECOND / 5;
/// Short, since a kubelet that is back from a reboot has starts to tell of.
const LONGEST_BACKOFF: Millis = 15 * SECOND;
const MOST_A_ROUND: usize = 50;
const MOST_AT_ONCE: usize = 64;
/// The most reads at once of kubelets that have failed or were slow. The other slots are kept for those that answer.
const MOST_RETRIES_AT_ONCE: usize = MOST_AT_ONCE / 4;
/// A kubelet usually answers within tens of milliseconds.
const SLOW: Millis = 2 * SECOND;
const TRIAL_PERIOD: Millis = 15 * SECOND;

struct Kubelet {
    due: Millis,
    is_being_read: bool,
    read_began: Millis,
    was_slow: bool,
    backoff: Backoff,
    last: Option<Result<(), Failure>>,
}

impl Default for Kubelet {
    fn default() -> Self {
        let backoff = Backoff::new(PERIOD, LONGEST_BACKOFF);
        Self { due: 0, is_being_read: false, read_began: 0, was_slow: false, backoff, last: None }
    }
}

impl Kubelet {
    fn is_due(&self, now: Millis) -> bool {
        !self.is_being_read && self.due <= now
    }

    fn has_failed(&self) -> bool {
        matches!(self.last, Some(Err(_)))
    }

    fn may_hang(&self) -> bool {
        self.has_failed() || self.was_slow
    }
}

#[derive(Default)]
pub struct Schedule {
    kubelets: BTreeMap<Arc<str>, Kubelet>,
    next_trial: Millis,
}

impl Schedule {
    /// Returns the nodes to read in this round. Each counts as being read until [`Schedule::ended`].
    pub fn begin(
        &mut self,
        now: Millis,
        wanted: &BTreeSet<Arc<str>>,
        ready: impl Iterator<Item = Arc<str>>,
    ) -> Vec<Arc<str>> {
        let trial = self.trial(now, wanted, ready);
        let mut due = Vec::new();
        for node in wanted.iter().chain(&trial) {
            let kubelet = self.kubelets.entry(node.clone()).or_default();
            due.extend(kubelet.is_due(now).then(|| (kubelet.due, node.clone(), kubelet.may_hang())));
        }
        due.sort();

        let under_way = || self.kubelets.values().filter(|kubelet| kubelet.is_being_read);
        let room = MOST_AT_ONCE.saturating_sub(under_way().count()).min(MOST_A_ROUND);
        let mut retries = under_way().filter(|kubelet| kubelet.may_hang()).count();
        due.retain(|&(_, _, is_retry)| {
            retries += usize::from(is_retry);
            !is_retry || retries <= MOST_RETRIES_AT_ONCE
        });
        let chosen: Vec<_> = due.into_iter().take(room).map(|(_, node, _)| node).collect();
        for node in &chosen {
            let kubelet = self.kubelets.entry(node.clone()).or_default();
            (kubelet.is_being_read, kubelet.read_began) = (true, now);
        }
        chosen
    }

    /// Picks one node to read although nothing starts on it, so that `doctor` learns of a fault, or of its repair,
    /// before a wake does. It is any node if none has been tried yet, and after that only one that has failed.
    fn trial(
        &mut self,
        now: Millis,
        wanted: &BTreeSet<Arc<str>>,
        mut ready: impl Iterator<Item = Arc<str>>,
    ) -> Option<Arc<str>> {
        if now < self.next_trial {
            return None;
        }
        let node = if self.kubelets.is_empty() && wanted.is_empty() {
            ready.next()?
        } else {
            let failed = self.kubelets.iter().filter(|(_, kubelet)| kubelet.has_failed() && kubelet.is_due(now));
            failed.filter(|(node, _)| !wanted.contains(*node)).min_by_key(|(_, kubelet)| kubelet.due)?.0.clone()
        };
        self.next_trial = now + TRIAL_PERIOD;
        Some(node)
    }

    pub fn ended(&mut self, now: Millis, node: &str, outcome: Result<(), Failure>, draw: f64) {
        let Some(kubelet) = self.kubelets.get_mut(node) else { return };
        if outcome.is_ok() && kubelet.has_failed() {
            kubelet.backoff.reset();
            // What has repaired this one may have repaired the others.
            self.next_trial = now;
        }
        kubelet.due = now + if outcome.is_ok() { jitter::wide(PERIOD, draw) } else { kubelet.backoff.pause(draw) };
        kubelet.was_slow = now >= kubelet.read_began + SLOW;
        (kubelet.is_being_read, kubelet.last) = (false, Some(outcome));
    }

    pub fn retain(&mut self, keep: impl Fn(&str) -> bool) {
        self.kubelets.retain(|node, kubelet| kubelet.is_being_read || keep(node));
    }

    /// By each node's last read: how many succeeded, and which failed.
    pub fn outcomes(&self) -> (usize, BTreeMap<Cause, Failing>) {
        let (mut read, mut failing) = (0, BTreeMap::new());
        for (node, kubelet) in &self.kubelets {
            match &kubelet.last {
                None => {}
                Some(Ok(())) => read += 1,
                Some(Err(Failure { cause, error })) => {
                    let first = || Failing { nodes: 0, node: node.to_string(), error: error.clone() };
                    failing.entry(*cause).or_insert_with(first).nodes += 1;
                }
            }
        }
        (read, failing)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ROUND: Millis = SECOND / 2;
    const TIMEOUT: Millis = 5 * SECOND;

    fn nodes(prefix: &str, count: usize) -> BTreeSet<Arc<str>> {
        (0..count).map(|number| format!("{prefix}-{number}").into()).collect()
    }

    /// Returns when each node's reads began. Kubelets named `live-` answer at once, `slow-` just in time, `dead-` never.
    fn run(wanted: &BTreeSet<Arc<str>>, until: Millis) -> BTreeMap<Arc<str>, Vec<Millis>> {
        let (mut schedule, mut began) = (Schedule::default(), BTreeMap::<_, Vec<_>>::new());
        let mut hanging: Vec<(Millis, Arc<str>)> = Vec::new();
        for now in (0..until).step_by(ROUND as usize) {
            for (_, node) in hanging.extract_if(.., |(end, _)| *end <= now) {
                schedule.ended(now, &node, if node.starts_with("dead-") { dead() } else { Ok(()) }, 0.5);
            }
            let round = schedule.begin(now, wanted, [].into_iter());
            assert!(round.len() <= MOST_A_ROUND && round.len() + hanging.len() <= MOST_AT_ONCE);
            for node in round {
                began.entry(node.clone()).or_default().push(now);
                match node.starts_with("live-") {
                    true => schedule.ended(now, &node, Ok(()), 0.5),
                    false => hanging.push((now + TIMEOUT, node)),
                }
            }
        }
        began
    }

    fn dead() -> Result<(), Failure> {
        Err(Failure::new(Cause::Unreachable, "no answer"))
    }

    fn gaps(times: &[Millis]) -> Vec<Millis> {
        times.windows(2).map(|pair| pair[1] - pair[0]).collect()
    }

    #[test]
    fn a_kubelet_is_read_at_once_and_then_every_three_seconds() {
        assert_eq!(run(&nodes("live", 1), 10 * SECOND)["live-0"], [0, 3000, 6000, 9000]);
    }

    #[test]
    fn a_dead_kubelet_is_tried_less_and_less_often() {
        assert_eq!(gaps(&run(&nodes("dead", 1), 90 * SECOND)["dead-0"]), [8000, 10_500, 16_000, 24_000, 24_000]);
    }

    #[test]
    fn kubelets_that_are_known_to_be_dead_or_slow_delay_no_other() {
        let began = run(&(&(&nodes("dead", 150) | &nodes("slow", 150)) | &nodes("live", 100)), 120 * SECOND);
        for node in nodes("live", 100) {
            let later: Vec<_> = began[&node].iter().copied().filter(|&time| time > 60 * SECOND).collect();
            assert!(later.len() > 15 && gaps(&later).iter().all(|&gap| gap <= 3 * SECOND + ROUND), "{later:?}");
        }
    }

    #[test]
    fn more_kubelets_than_the_rate_allows_take_turns() {
        let began = run(&nodes("live", 1000), 30 * SECOND);
        assert!(began.len() == 1000 && began.values().all(|times| times.len() == 3));
    }

    #[test]
    fn an_idle_cluster_has_one_kubelet_tried_until_it_answers() {
        let (mut schedule, idle) = (Schedule::default(), BTreeSet::new());
        let mut round = |now, outcome: Result<(), Failure>| {
            let begun = schedule.begin(now, &idle, nodes("node", 3).into_iter());
            begun.iter().for_each(|node| schedule.ended(now, node, outcome.clone(), 0.0));
            let (read, failing) = schedule.outcomes();
            (begun.len(), read, failing.get(&Cause::Unreachable).map_or(0, |failing| failing.nodes))
        };
        assert_eq!(round(0, dead()), (1, 0, 1));
        assert_eq!(round(TRIAL_PERIOD - 1, Ok(())), (0, 0, 1));
        assert_eq!(round(TRIAL_PERIOD, Ok(())), (1, 1, 0));
        assert_eq!(round(100 * TRIAL_PERIOD, Ok(())), (0, 1, 0));
    }
}
