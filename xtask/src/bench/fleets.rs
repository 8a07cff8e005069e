//! The headline table: each fleet's baseline, first wake and learned wake, side by side.

use anyhow::{Result, ensure};
use clap::ValueEnum;
use rampmeter_e2e::{Fleet, GuestNode};
use serde_json::{Map, Value, json};

use super::waiter;
use super::wake::{Node, Scenario, Trigger};
use crate::Benchmark::{self, *};
use crate::table::{seconds, table};
use crate::{Baseline, WakeOptions};

const SMALL_NODE: [Benchmark; 9] = [Morning, Mixed, Legacy, Calm, Tiny, Tails, Cold, HeavyImages, Tiers];
const BIG_NODE: [Benchmark; 3] = [Office, Estate, Late];

pub fn measure(only: Option<Benchmark>, options: &WakeOptions) -> Result<Value> {
    let benchmarks = match only {
        None if GuestNode::IS_SUPPORTED => [&SMALL_NODE[..], &BIG_NODE, &[Pile, Reboot, Crash, Waiter]].concat(),
        None => {
            eprintln!("Leaving out the big node's fleets, which need amd64.");
            [&SMALL_NODE[..], &[Reboot, Crash, Waiter]].concat()
        }
        Some(SmallNode) => SMALL_NODE.into(),
        Some(BigNode) => BIG_NODE.into(),
        Some(one) => vec![one],
    };
    // All are checked before any is run, since a run takes minutes.
    let scenarios = benchmarks.iter().flat_map(|&benchmark| scenario(benchmark, options).transpose());
    let scenarios = scenarios.collect::<Result<Vec<_>>>()?;

    let baseline = match options.baseline {
        Baseline::Unpaced => "Unpaced",
        Baseline::LongProbes => "Long probes, no pacing",
        Baseline::None => "Baseline",
    };
    let mut wakes = table(&["Fleet", "Pods", "Floor", baseline, "First wake", "Learned"]);
    let (mut estimates, mut figures) = (table(&["Fleet", "First wake", "Learned"]), Map::new());
    for scenario in scenarios {
        let comparison = scenario.compare()?;
        let facts = [scenario.name.clone(), scenario.fleet.pods().to_string(), seconds(scenario.floor())];
        wakes.add_row(facts.into_iter().chain(comparison.cells()));
        estimates.add_row([scenario.name.clone()].into_iter().chain(comparison.estimate_cells()));
        figures.insert(scenario.name, comparison.json(&name_of(options.baseline), options.learned));
    }
    if !wakes.is_empty() {
        println!(
            "\n{wakes}\n\nA cell has the time until all are Ready, that over the floor, and the mean time to Ready."
        );
        println!("Times are medians and restarts are the worst run's, of {}.", options.runs);
        println!("A baseline has no rampmeter installed, and is not repeated once it has run out of time.");
        println!("\n{estimates}\n\nThe times that held pods were told. A good one is within a factor of two, or 10 s.");
    }
    if benchmarks.iter().any(|benchmark| matches!(benchmark, Waiter)) {
        let cost = waiter::measure(options.runs)?;
        println!("\n{}", cost.table());
        figures.insert(name_of(Waiter), cost.json());
    }
    Ok(figures.into())
}

/// `None` for a benchmark that wakes no fleet.
fn scenario(benchmark: Benchmark, options: &WakeOptions) -> Result<Option<Scenario<'_>>> {
    let fleet = match benchmark {
        Morning | Reboot | Crash | Gates => Fleet::morning(),
        Mixed => Fleet::mixed(),
        Legacy => Fleet::legacy(),
        Calm => Fleet::calm(),
        Tiny => Fleet::tiny(),
        Tails => Fleet::tails(),
        Cold => Fleet::cold(),
        HeavyImages => Fleet::heavy_images(),
        Tiers => Fleet::tiers(),
        Pile => Fleet::pile(),
        Office => Fleet::office(),
        Estate => Fleet::estate(),
        Late => Fleet::late(),
        _ => return Ok(None),
    };
    let name = name_of(benchmark);
    let trigger = match benchmark {
        Reboot => Trigger::Reboot,
        Crash => Trigger::Crash,
        _ => Trigger::ScaleUp,
    };
    let node = if matches!(benchmark, Pile) {
        ensure!(!options.on_big_node && options.serving.is_none(), "{name} runs on both nodes, with nothing serving");
        Node::SmallThenBig
    } else if options.on_big_node || matches!(benchmark, Office | Estate | Late) {
        let needs_small_node = trigger != Trigger::ScaleUp || !fleet.pull_time().is_zero();
        ensure!(!needs_small_node, "{name} runs only on the small node: name another fleet");
        Node::Big { serving: options.serving.unwrap_or(if matches!(benchmark, Estate) { 2 } else { 0 }) }
    } else {
        ensure!(options.serving.unwrap_or(0) == 0, "{name} runs on one core: --serving needs --on-big-node");
        Node::Small
    };
    let policy = match benchmark {
        Gates => Some(json!({"holdAt": "Scheduling", "cluster": {"maxStarting": 3}})),
        Pile => Some(json!({"rebalance": true})),
        _ => None,
    };
    Ok(Some(Scenario { name, fleet, node, trigger, policy, options }))
}

fn name_of(choice: impl ValueEnum) -> String {
    choice.to_possible_value().expect("no choice is hidden").get_name().to_owned()
}

#[cfg(test)]
mod tests {
    use clap::Parser;

    use super::*;
    use crate::Command;

    fn floor(arguments: &str) -> Result<u64> {
        let words = ["xtask", "bench"].into_iter().chain(arguments.split(' '));
        let Command::Bench { name: Some(name), options, .. } = Command::try_parse_from(words)? else { panic!() };
        Ok(scenario(name, &options)?.expect("it is a fleet").floor().as_secs())
    }

    #[test]
    fn the_floor_counts_the_cores_that_serving_pods_leave() {
        let floors = ["tails", "office", "estate", "late", "estate --serving 0", "legacy --on-big-node --serving 4"];
        assert_eq!(floors.map(|arguments| floor(arguments).unwrap()), [22, 200, 182, 160, 137, 16]);
    }

    #[test]
    fn a_chart_value_needs_a_key_and_a_value() {
        let is_taken = |value| floor(&format!("morning --set replicas=1 --set {value}")).is_ok();
        assert_eq!(["longerProbes=off", "longerProbes", "=off"].map(is_taken), [true, false, false]);
    }

    #[test]
    fn what_a_node_cannot_do_is_refused() {
        let on_big_node = ["reboot --on-big-node", "crash --on-big-node", "cold --on-big-node"];
        for arguments in ["morning --serving 1", "office --serving 8"].into_iter().chain(on_big_node) {
            assert!(floor(arguments).is_err(), "{arguments}");
        }
    }
}
