//! Where costs are guessed: the cost of a start from which an unpaced wake restarts pods.

use rampmeter_core::{Cost, MINUTE, Millis, SECOND};

use crate::{Run, Scenario, Strategy, simulate};

/// The costs that are searched.
const LEAST: Millis = SECOND / 10;
const MOST: Millis = 60 * MINUTE;
/// Each halves the ratio between the bounds, which ends at about 4%.
pub const BREAK_EVEN_RUNS: u64 = 10;
/// Longer than a kubelet takes to set up a full node.
const SET_UP: Millis = 2 * MINUTE;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum BreakEven {
    /// Pods restart however little the guessed starts cost, within what is known of them.
    Always,
    /// No cost of theirs restarts a pod.
    Never,
    At {
        cpu: Millis,
        /// The first to be killed, by their titles.
        workloads: Vec<String>,
        /// Above this cost one of them is killed even alone, which pacing can't prevent.
        alone: Option<Millis>,
    },
}

impl Scenario {
    fn set_guesses(&mut self, cpu: Millis) {
        self.services.iter_mut().filter(|own| own.source.is_guess()).for_each(|own| own.start.cpu = cpu.max(own.least));
    }

    /// The services whose pods are killed or miss their deadline, if each guessed start costs `cpu`.
    fn victims_at(&mut self, cpu: Millis, run: Run) -> Vec<usize> {
        self.set_guesses(cpu);
        let outcome = simulate(self, run, &|_| {});
        let victims =
            outcome.traces.iter().filter(|own| own.restarts > own.exits || self.misses_deadline(own, &outcome));
        let mut services: Vec<_> = victims.map(|trace| trace.service).collect();
        services.sort_unstable();
        services.dedup();
        services
    }

    /// `None` where no cost is a guess. `progress` is told of each of the [`BREAK_EVEN_RUNS`].
    pub(crate) fn find_break_even(&mut self, guess: Millis, seed: u64, progress: &dyn Fn()) -> Option<BreakEven> {
        self.guessed().next()?;
        let guessed = self.shown_services().filter(|(own, _)| own.source.is_guess());
        let alone = guessed.filter_map(|(own, node)| {
            let (most, share) =
                (Cost { expected: MOST as f64, wait: 0.0, ..own.cost() }, own.share_with(self.boost_of(own)));
            Some(
                own.paced_probes.patience()?.saturating_mul(MOST) / most.time_alone(share, node as f64 / 1000.0).max(1),
            )
        });
        let alone = alone.min();
        let limits = self.starting_services().filter_map(|(own, _)| own.probes.patience().max(own.deadline));
        // The first kill decides, so a run need not go on until the fleet has settled.
        let horizon = SET_UP + 2 * limits.max().unwrap_or(0).min(MOST);
        let run = Run { strategy: Strategy::Unpaced, horizon, seed, keeps_timelines: false };
        let mut victims_at = |cpu| (self.victims_at(cpu, run), progress()).0;

        let (mut safe, mut unsafe_, mut victims) = (LEAST, MOST, victims_at(MOST));
        let found = if victims.is_empty() {
            BreakEven::Never
        } else if !victims_at(LEAST).is_empty() {
            BreakEven::Always
        } else {
            for _ in 2..BREAK_EVEN_RUNS {
                let middle = (safe as f64 * unsafe_ as f64).sqrt() as Millis;
                match victims_at(middle) {
                    none if none.is_empty() => safe = middle,
                    some => (unsafe_, victims) = (middle, some),
                }
            }
            let workloads = victims.into_iter().map(|index| self.services[index].title.clone()).collect();
            BreakEven::At { cpu: safe, workloads, alone }
        };
        self.set_guesses(guess);
        Some(found)
    }
}
