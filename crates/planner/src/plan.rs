//! A scenario under each strategy, with all else that its verdict rests on.

use std::collections::BTreeSet;

use crate::seen::Seen;
use crate::{
    Advice, Assumptions, BreakEven, Event, Inventory, Outcome, Run, Scenario, ScenarioError, Strategy, advise,
};

/// The same wake, if the namespaces that were not asked about wake with it.
pub(crate) struct WithOthers {
    pub namespaces: Vec<String>,
    pub scenario: Scenario,
    /// Empty where a cost is a guess.
    pub outcomes: Vec<Outcome>,
}

pub struct Plan {
    pub scenario: Scenario,
    pub outcomes: Vec<Outcome>,
    pub break_even: Option<BreakEven>,
    pub(crate) assumed: Assumptions,
    pub(crate) seen: Option<Seen>,
    /// The model has no restart where there has been a stampede, so some cost must be too low.
    pub(crate) is_belied: bool,
    pub(crate) with_others: Option<WithOthers>,
}

/// Whoever waits for a plan runs its simulations, and can show their progress.
pub trait Runner {
    fn simulate(&self, scenario: &Scenario, run: Run) -> Outcome;
    /// The result is told of each of the [`crate::BREAK_EVEN_RUNS`].
    fn watch_break_even(&self, scenario: &Scenario) -> Box<dyn Fn()>;
}

impl WithOthers {
    fn of(inventory: &Inventory, assumed: &Assumptions, runs: &[Run], runner: &impl Runner) -> Option<Self> {
        inventory.scope.as_ref()?;
        let scenario = Scenario::waking(inventory, Event::Wake, assumed, &|_| true).ok()?;
        let others = scenario.starting_services().filter(|(own, _)| !own.is_shown);
        let namespaces =
            Vec::from_iter(others.map(|(own, _)| own.pod.id.namespace.to_string()).collect::<BTreeSet<_>>());
        namespaces.first()?;
        let runs = runs.iter().filter(|_| !scenario.rests_on_guess());
        let outcomes = runs.map(|&run| runner.simulate(&scenario, Run { keeps_timelines: false, ..run })).collect();
        Some(Self { namespaces, scenario, outcomes })
    }
}

impl Plan {
    /// There must be at least one of `runs`.
    pub fn new(
        inventory: &Inventory,
        event: Event,
        assumed: &Assumptions,
        runs: &[Run],
        runner: &impl Runner,
    ) -> Result<Self, ScenarioError> {
        let mut scenario = Scenario::new(inventory, event, assumed)?;
        let progress = scenario.rests_on_guess().then(|| runner.watch_break_even(&scenario));
        let break_even =
            progress.and_then(|progress| scenario.find_break_even(assumed.startup_cpu, runs[0].seed, &progress));
        let outcomes: Vec<_> = runs.iter().map(|&run| runner.simulate(&scenario, run)).collect();
        let is_wake = scenario.event == Event::Wake;
        let with_others = is_wake.then(|| WithOthers::of(inventory, assumed, runs, runner)).flatten();
        let seen = Seen::of(&scenario, inventory).filter(|_| is_wake);
        let kills_under = |strategy: Strategy| {
            let widest = with_others.as_ref().map_or(&scenario, |own| &own.scenario);
            let outcome = runner.simulate(widest, Run { strategy, keeps_timelines: false, ..runs[0] });
            outcome.restarts() - outcome.exits()
        };
        let is_belied = seen.as_ref().is_some_and(|seen| kills_under(seen.strategy) == 0);
        Ok(Self { scenario, outcomes, break_even, assumed: assumed.clone(), seen, is_belied, with_others })
    }

    /// Whether the strategies' figures say anything about the cluster.
    pub fn is_forecast(&self) -> bool {
        !self.is_belied && !self.scenario.rests_on_guess()
    }

    /// The gravest first.
    pub fn advice(&self) -> Vec<Advice> {
        let is_told = |own: &&Outcome| self.is_forecast() || own.strategy != Strategy::Rampmeter;
        advise(&self.scenario, &self.outcomes.iter().filter(is_told).collect::<Vec<_>>())
    }

    pub fn not_planned(&self) -> &[String] {
        &self.scenario.gaps.not_planned
    }
}
