//! The part of a plan that tells what starts cost: the flag that states it, the kubelets that show it, and the table.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::{Result, ensure};
use futures::{StreamExt, stream};
use kube::Client;
use kube::core::Request;
use rampmeter_api::cluster::kubelet;
use rampmeter_core::duration::to_a_tenth;
use rampmeter_core::{Millis, PodCounters, SECOND};
use rampmeter_planner::{Inventory, Scenario, Source, duration};

use crate::output::{printable, table};

const USUAL_GUESS: Millis = 10 * SECOND;
const MOST_COSTS_SHOWN: usize = 12;
/// The most kubelets that are read. In a larger cluster, most workloads have a replica on one of these nodes anyway.
const MOST_KUBELETS: usize = 200;
const KUBELETS_AT_ONCE: usize = 16;
const KUBELET_TIMEOUT: Duration = Duration::from_secs(3);

#[derive(clap::Args)]
#[group(id = "costs")]
pub struct Arguments {
    /// The CPU time of a start. Alone, a guess for those whose cost is not known [default: 10s]. With a workload's NAME
    /// or NAMESPACE/NAME, its real cost; may be repeated
    #[arg(long, value_name = "[NAME=]DURATION", value_delimiter = ',', value_parser = cost)]
    startup_cpu: Vec<(Option<String>, Millis)>,
}

fn cost(text: &str) -> Result<(Option<String>, Millis)> {
    let (name, time) = text.split_once('=').map_or((None, text), |(name, time)| (Some(name.trim().into()), time));
    Ok((name, duration::parse(time)?))
}

impl Arguments {
    pub fn guess(&self) -> Millis {
        self.startup_cpu.iter().rfind(|(name, _)| name.is_none()).map_or(USUAL_GUESS, |&(_, cpu)| cpu)
    }

    pub fn has_guess(&self) -> bool {
        self.startup_cpu.iter().any(|(name, _)| name.is_none())
    }

    pub fn state(&self, inventory: &mut Inventory) -> Result<()> {
        for (name, cpu) in self.startup_cpu.iter().filter_map(|(name, cpu)| Some((name.as_ref()?, *cpu))) {
            ensure!(inventory.state_cost(name, cpu), "--startup-cpu: the input has no workload {name:?}");
        }
        Ok(())
    }
}

/// Through the API server, with the user's own rights. Returns them with the number of nodes that gave none.
pub async fn read_counters(client: &Client, nodes: &BTreeSet<String>) -> (Vec<PodCounters>, usize) {
    let read = async |node: &String| {
        let path = format!("proxy{}", kubelet::PATH);
        let request =
            Request::new("/api/v1/nodes").get_subresource(&path, crate::cluster::valid_name(node).ok()?).ok()?;
        kubelet::counters(&tokio::time::timeout(KUBELET_TIMEOUT, client.request_text(request)).await.ok()?.ok()?)
    };
    let answers: Vec<_> =
        stream::iter(nodes.iter().take(MOST_KUBELETS)).map(read).buffered(KUBELETS_AT_ONCE).collect().await;
    let unread = answers.iter().filter(|answer| answer.is_none()).count();
    (answers.into_iter().flatten().flatten().collect(), unread)
}

/// The costliest first. `None` where all are guesses, which the plan says already.
pub fn paragraph(scenario: &Scenario) -> Option<String> {
    let mut costs: Vec<_> = scenario.costs().filter(|&(.., source)| source != Source::Guess).collect();
    costs.sort_by_key(|&(_, cpu, _)| std::cmp::Reverse(cpu));
    let row = |&(name, cpu, source): &(&str, Millis, Source)| [printable(name), to_a_tenth(cpu), source.words().into()];
    let shown = table(&["WORKLOAD", "CPU OF A START", "FROM"], costs.iter().take(MOST_COSTS_SHOWN).map(row));
    let more = costs.len().checked_sub(MOST_COSTS_SHOWN).filter(|&more| more > 0);
    let more = more.map(|more| format!("\nAnd {more} more, which -o json and --report list.")).unwrap_or_default();
    (!costs.is_empty()).then(|| shown + &more)
}
