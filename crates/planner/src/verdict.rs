//! What a plan comes to, in a few sentences, and whether it shows a safe wake.

use rampmeter_api::pod::slow::DEFAULT_CONTAINER;
use rampmeter_core::{Millis, SECOND};

use crate::duration::{exact, text};
use crate::plan::{Plan, WithOthers};
use crate::service::Service;
use crate::words::{count, some_of};
use crate::{BreakEven, Outcome, Scenario, Source, Strategy};

const HOW_TO_KNOW: &str = "To get the facts, plan against the cluster while its pods are up, let rampmeter observe a rollout, \
                           or state the costs with --startup-cpu NAME=DURATION or the annotation rampmeter.dev/startup-cpu.";

fn result(scenario: &Scenario, outcome: &Outcome) -> String {
    let mut harm =
        if outcome.restarts() == 0 { "no restart".into() } else { count(outcome.restarts() as usize, "restart") };
    if let missed @ 1.. = scenario.missed_deadlines(outcome) {
        harm += &format!(" and {} past a Job's activeDeadlineSeconds", count(missed, "pod"));
    }
    match outcome.all_ready() {
        Some(time) => format!("all are Ready in {}, with {harm}", text(time)),
        None => format!(
            "{} of {} are Ready after {}, with {harm}",
            outcome.ready_pods(),
            outcome.traces.len(),
            text(outcome.ended)
        ),
    }
}

fn roughly(cpu: Millis) -> String {
    if cpu < 10 * SECOND { rampmeter_core::duration::to_a_tenth(cpu) } else { text(cpu / SECOND * SECOND) }
}

fn break_even(found: &BreakEven) -> String {
    match found {
        BreakEven::Always => {
            "Pods are killed even if the starts of unknown cost need as little CPU as they can.".into()
        }
        BreakEven::Never => "No probe would kill a start, however much CPU those of unknown cost need.".into(),
        BreakEven::At { cpu, workloads, alone } => {
            let alone = alone.map(|alone| {
                format!(" Above {} some are killed even alone, which pacing can't prevent.", roughly(alone.max(*cpu)))
            });
            format!(
                "This stampedes if starts of unknown cost need more than about {} of CPU each. That turns on {}.{}",
                roughly(*cpu),
                some_of(workloads),
                alone.unwrap_or_default()
            )
        }
    }
}

fn harm(scenario: &Scenario, outcome: &Outcome) -> Option<String> {
    match (outcome.strategy.name(), outcome.restarts(), scenario.missed_deadlines(outcome)) {
        (name, restarts @ 1.., _) => Some(format!("restarts under {name}: {restarts}")),
        (name, _, missed @ 1..) => Some(format!("pods past their Job's deadline under {name}: {missed}")),
        (name, ..) => (outcome.ready_pods() < outcome.traces.len())
            .then(|| format!("not all are Ready by --horizon under {name}")),
    }
}

fn under(outcomes: &[Outcome], strategy: Strategy) -> Option<&Outcome> {
    outcomes.iter().find(|outcome| outcome.strategy == strategy)
}

/// Those that must be safe: rampmeter's, or without that strategy all.
fn judged(outcomes: &[Outcome]) -> Vec<&Outcome> {
    under(outcomes, Strategy::Rampmeter).map_or_else(|| outcomes.iter().collect(), |paced| vec![paced])
}

/// A sentence for the unpaced and the paced outcome, or without either for each of the others.
fn results(scenario: &Scenario, outcomes: &[Outcome]) -> Vec<String> {
    let is_main = |own: &Outcome| matches!(own.strategy, Strategy::Unpaced | Strategy::Rampmeter);
    let sentence = |outcome: &Outcome| {
        let how = if outcome.strategy == Strategy::Unpaced {
            "Unpaced".into()
        } else {
            format!("With {}", outcome.strategy.name())
        };
        let others = Some(outcome.restarts_of_others).filter(|&restarts| restarts > 0);
        let others = others.map(|restarts| format!(", and {restarts} in other namespaces")).unwrap_or_default();
        format!("{how}, {}{others}.", result(scenario, outcome))
    };
    outcomes.iter().filter(|own| is_main(own) || !outcomes.iter().any(is_main)).map(sentence).collect()
}

/// The workloads that would be killed in this outcome, if their work is not in the container that the model runs.
fn ambiguous(scenario: &Scenario, outcome: &Outcome) -> Option<String> {
    let is_paced = outcome.strategy == Strategy::Rampmeter;
    let traces = outcome.traces.iter().filter(|_| outcome.strategy != Strategy::LongProbes);
    let late = traces.map(|trace| (&scenario.services[trace.service], trace.took));
    let late = late
        .filter(|(own, took)| own.patience_of_others[usize::from(is_paced)].is_some_and(|patience| *took > patience));
    let mut titles: Vec<_> = late.map(|(own, _)| &own.title).collect();
    titles.dedup();
    (!titles.is_empty()).then(|| {
        let words = "If another container does the work of the start, its probes kill it";
        format!("{words}: {}. Name the one that does with {DEFAULT_CONTAINER}.", some_of(&titles))
    })
}

fn titles<'a>(services: impl Iterator<Item = &'a Service>) -> String {
    some_of(&services.map(|own| &own.title).collect::<Vec<_>>())
}

impl WithOthers {
    fn opening(&self) -> String {
        format!("the other namespaces wake too ({})", some_of(&self.namespaces))
    }

    fn is_calm(&self, outcome: &Outcome) -> bool {
        harm(&self.scenario, outcome).is_none() && outcome.restarts_of_others == 0
    }
}

impl Plan {
    /// What the plan can't vouch for, with `outcomes` being those that matter.
    fn doubts(&self, outcomes: &[&Outcome]) -> Vec<String> {
        let scenario = &self.scenario;
        let mut threaded =
            scenario.shown_services().filter(|&(own, node)| own.needs_threads(scenario.boost_of(own), node)).peekable();
        let others = self.with_others.as_ref().filter(|_| self.is_forecast());
        let own = [
            outcomes.iter().find_map(|outcome| ambiguous(scenario, outcome)).filter(|_| self.is_forecast()),
            (threaded.peek().is_some() && self.is_forecast()).then(|| {
                format!(
                    "In time only on several cores, which nobody has seen them use: {}.",
                    titles(threaded.map(|own| own.0))
                )
            }),
            others.filter(|own| own.scenario.rests_on_guess()).map(|own| {
                format!(
                    "If {}, it turns on costs that are not known: {}.",
                    own.opening(),
                    titles(own.scenario.guessed())
                )
            }),
            others
                .filter(|own| own.scenario.unplaced_pods() > scenario.unplaced_pods())
                .map(|own| format!("If {}, some pods don't fit.", own.opening())),
        ];
        scenario.gaps.doubts.iter().cloned().chain(own.into_iter().flatten()).collect()
    }

    /// Where the figures are a forecast.
    fn finding(&self, unpaced: &Outcome) -> &'static str {
        let scenario = &self.scenario;
        let any = |holds: &dyn Fn(&Service, u64) -> bool| scenario.shown_services().any(|(own, node)| holds(own, node));
        let is_hopeless = any(&|own, node| own.is_too_slow_alone(scenario.boost_of(own), node));
        let with_others =
            self.with_others.as_ref().and_then(|own| Some((own, under(&own.outcomes, Strategy::Unpaced)?)));
        let is_sure = self.seen.is_none() && unpaced.restarts_of_others == 0 && self.doubts(&[unpaced]).is_empty();
        let paced = under(&self.outcomes, Strategy::Rampmeter);
        match unpaced.restarts() + scenario.missed_deadlines(unpaced) as u64 {
            0 if with_others.is_some_and(|(own, outcome)| !own.is_calm(outcome)) => {
                "This namespace is safe only if it wakes alone."
            }
            0 if is_sure && unpaced.all_ready().is_some() => "No stampede. That speaks of the CPU alone.",
            0 => "No planned pod restarts, but this is no all-clear.",
            restarts if restarts == unpaced.exits() => {
                "No probe kills a start, but apps exit until what they need is up."
            }
            restarts if is_hopeless && paced.is_some_and(|paced| restarts > 2 * paced.restarts()) => {
                "This cluster stampedes, and some starts are killed even alone."
            }
            _ if is_hopeless => "Some starts are killed even alone, which pacing can't prevent.",
            _ if any(&|own, _| own.boost.millicores.and(own.possible_boost.millicores).is_some()) => {
                "Without their boost, some starts are killed even alone."
            }
            _ if self.seen.is_some() => "This cluster stampedes.",
            _ if scenario.starting_services().any(|(own, _)| own.source.is_wall_time()) => {
                "This cluster may stampede: some costs are upper bounds, from how long pods took to turn Ready."
            }
            _ if scenario.gaps.assumes_load || any(&|own, node| own.needs_threads(scenario.boost_of(own), node)) => {
                "This cluster may stampede."
            }
            _ => "This cluster stampedes.",
        }
    }

    fn stampede_on_record(&self) -> Option<String> {
        let seen = self.seen.as_ref()?;
        let (time, pods) = (seen.began.strftime("%Y-%m-%d %H:%M"), count(seen.pods, "pod"));
        let belied = if self.is_belied { " The model has none, so its figures are no forecast." } else { "" };
        Some(format!(
            "A stampede is on record: at {time} UTC probes killed {pods}, with {} restarts.{belied}",
            seen.restarts
        ))
    }

    pub fn verdict(&self) -> String {
        let (scenario, mut sentences) = (&self.scenario, Vec::from_iter(self.stampede_on_record()));
        let unpaced = under(&self.outcomes, Strategy::Unpaced);
        if scenario.starting_pods() == 0 {
            sentences.push(
                if scenario.unplaced_pods() > 0 { "No pod fits on any node." } else { "No pod is planned." }.into(),
            );
        } else if self.is_forecast() {
            sentences.extend(unpaced.map(|unpaced| self.finding(unpaced).into()));
            sentences.extend(results(scenario, &self.outcomes));
            for others in self.with_others.iter().filter(|own| !own.outcomes.is_empty()) {
                sentences.push(format!("If {}:", others.opening()));
                sentences.extend(results(&others.scenario, &others.outcomes));
            }
        } else {
            sentences.extend(self.break_even.as_ref().map(break_even));
            sentences.extend(self.guess_note());
        }
        sentences.extend(self.doubts(&unpaced.into_iter().chain(judged(&self.outcomes)).collect::<Vec<_>>()));
        sentences.extend(scenario.gaps.remarks.iter().cloned());
        sentences.join(" ")
    }

    /// Why the plan does not show a safe wake.
    pub fn danger(&self) -> Option<String> {
        let (scenario, outcomes) = (&self.scenario, judged(&self.outcomes));
        let with_others = self.with_others.iter().flat_map(|own| {
            judged(&own.outcomes)
                .into_iter()
                .find_map(|outcome| Some(format!("if {}, {}", own.opening(), harm(&own.scenario, outcome)?)))
        });
        let harm = outcomes.iter().find_map(|outcome| harm(scenario, outcome)).into_iter().chain(with_others).next();
        let causes = [
            harm.filter(|_| self.is_forecast()).map(|harm| harm + "."),
            (scenario.starting_pods() == 0).then(|| "No pod would start.".into()),
            self.stampede_on_record().filter(|_| self.is_belied),
            self.guess_note(),
        ];
        let causes: Vec<_> = causes.into_iter().flatten().chain(self.doubts(&outcomes)).collect();
        (!causes.is_empty()).then(|| causes.join(" "))
    }

    /// `None` where no cost is a guess.
    fn guess_note(&self) -> Option<String> {
        let of = |source: Source| self.scenario.guessed().filter(move |own| own.source == source);
        let guess = exact(self.assumed.startup_cpu);
        let sentences = [
            of(Source::Guess)
                .next()
                .map(|_| format!("The cost of a start is a guess of {guess} for {}.", titles(of(Source::Guess)))),
            of(Source::KilledStarts).next().map(|_| {
                format!(
                    "Only a lower bound is known for {}, since every start was killed.",
                    titles(of(Source::KilledStarts))
                )
            }),
        ];
        let sentences: Vec<_> = sentences.into_iter().flatten().collect();
        (!sentences.is_empty()).then(|| format!("{} {HOW_TO_KNOW}", sentences.join(" ")))
    }
}
