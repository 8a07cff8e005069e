//! Where `plan` and `inspect` get their objects: files, folders, standard input or the cluster, which is only read.

mod files;
mod live;

use std::collections::BTreeSet;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use rampmeter_api::quantity::Amount;
use rampmeter_core::Requests;
use rampmeter_planner::{Inventory, Machine, Reader};

pub use self::live::read_cluster;
use self::live::read_sleep_secrets;
use crate::cluster;
use crate::output::printable;

/// What a message calls the origin of an object that came from no file.
pub const CLUSTER: &str = "the cluster";
const MOST_PROBLEMS_SHOWN: usize = 50;
const MOST_NODES: u32 = 100_000;
const USUAL_NODE: Requests = Requests { millicores: 4000, bytes: 16 << 30 };

#[derive(clap::Args)]
#[group(id = "input")]
pub struct Arguments {
    /// A file, a folder, or - for standard input; may be repeated [default: the cluster]
    #[arg(short, long, value_name = "PATH", num_args = 1..)]
    filename: Vec<PathBuf>,
    /// Tell only of this namespace's workloads, and put those that name none into it
    #[arg(short, long)]
    namespace: Option<String>,
    /// Tell of every namespace's workloads, which is the default
    #[arg(short = 'A', long, conflicts_with = "namespace")]
    all_namespaces: bool,
    /// Use this many equal nodes in place of the input's
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=MOST_NODES.into()))]
    nodes: Option<u32>,
    /// Each node's allocatable CPU [default: the input's, or 4]
    #[arg(long, value_name = "QUANTITY", value_parser = positive)]
    node_cpu: Option<Amount>,
    /// Each node's allocatable memory [default: the input's, or 16Gi]
    #[arg(long, value_name = "QUANTITY", value_parser = positive)]
    node_memory: Option<Amount>,
    /// The most pods on each node [default: the input's, or 110]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=10_000))]
    node_pods: Option<u32>,
    #[command(flatten)]
    cluster: cluster::Arguments,
}

pub fn positive(text: &str) -> Result<Amount> {
    let amount: Amount = text.parse()?;
    ensure!(amount.nanos() > 0, "it must be above 0");
    Ok(amount)
}

impl Arguments {
    fn shape_nodes(&self, machines: &mut Vec<Machine>) {
        let is_described = self.node_cpu.is_some() || self.node_memory.is_some();
        if let Some(count) = self.nodes.or((is_described && machines.is_empty()).then_some(1)) {
            let size = machines.first().map_or(USUAL_NODE, |machine| machine.allocatable);
            *machines = (1..=count).map(|number| Machine::made_up(format!("node-{number}"), size)).collect();
        }
        for Machine { allocatable, most_pods, .. } in machines {
            allocatable.millicores = self.node_cpu.map_or(allocatable.millicores, Amount::millis);
            allocatable.bytes = self.node_memory.map_or(allocatable.bytes, Amount::units);
            *most_pods = self.node_pods.unwrap_or(*most_pods);
        }
    }

    /// It prints the notes and problems. Call [`require_whole`] once the rest has been dealt with.
    pub fn read(&self) -> Result<Inventory> {
        self.read_with(false)
    }

    /// The same with all that a plan needs beside: what sleepers wake to, what running pods have used, and nodes.
    pub fn read_for_plan(&self) -> Result<Inventory> {
        let mut inventory = self.read_with(true)?;
        if inventory.machines.is_empty() {
            let mut usual = vec![Machine::made_up(String::new(), USUAL_NODE)];
            self.shape_nodes(&mut usual);
            let count = inventory.nodes_needed(&usual[0]).min(MOST_NODES);
            inventory.machines =
                (1..=count).map(|number| Machine::made_up(format!("node-{number}"), USUAL_NODE)).collect();
            self.shape_nodes(&mut inventory.machines);
            let note = format!(
                "The input has no node, so this plans {} of 4 CPUs and 16Gi. Describe yours with --nodes, --node-cpu and --node-memory.",
                crate::output::count(count as usize, "default node")
            );
            eprintln!("note: {note}");
            inventory.notes.push(note);
        }
        Ok(inventory)
    }

    fn read_with(&self, is_for_plan: bool) -> Result<Inventory> {
        let mut reader = if is_for_plan { Reader::showing } else { Reader::new }(self.namespace.clone());
        let (mut unread, mut unread_kubelets) = (Vec::new(), 0);
        if self.filename.is_empty() {
            cluster::block_on(async {
                let client = self.cluster.client().await.context("give manifests with -f, or a cluster to read")?;
                let (namespace, mut nodes) =
                    (self.namespace.as_deref().unwrap_or(client.default_namespace()), BTreeSet::new());
                let mut kinds = read_cluster(&client, namespace, self.namespace.is_some() && !is_for_plan, |object| {
                    nodes.extend(
                        object["spec"]["nodeName"]
                            .as_str()
                            .filter(|_| object["status"]["phase"] == "Running")
                            .map(String::from),
                    );
                    reader.add(CLUSTER, object);
                })
                .await?;
                // Loads are assumed without the one, and a plan only checks itself against the other.
                kinds.kinds.retain(|&kind| !is_for_plan || !matches!(kind, "PodMetrics" | "StartLog"));
                unread = kinds.names(namespace);
                if is_for_plan {
                    unread.extend(
                        (!read_sleep_secrets(&client, namespace, &mut reader).await)
                            .then_some("kube-green's SleepInfos and their Secrets".into()),
                    );
                    let counters;
                    (counters, unread_kubelets) = crate::plan::costs::read_counters(&client, &nodes).await;
                    reader.add_counters(counters);
                }
                Ok(())
            })?;
        }
        self.filename.iter().for_each(|path| files::read_path(&mut reader, path));
        let paths: Vec<_> = self.filename.iter().map(|path| path.to_string_lossy()).collect();
        ensure!(!reader.is_empty() || paths.is_empty(), "there is no Kubernetes object in {}", paths.join(", "));

        let mut inventory = reader.finish(|machines| self.shape_nodes(machines));
        if !unread.is_empty() {
            inventory.notes.push(format!("This leaves out what you may not list: {}.", unread.join(", ")));
        }
        inventory.unread = unread;
        if unread_kubelets > 0 {
            let nodes = crate::output::count(unread_kubelets, "node");
            inventory
                .notes
                .push(format!("The CPU counters of {nodes} could not be read, which takes get on nodes/proxy."));
        }
        inventory.notes.iter().for_each(|note| eprintln!("note: {}", printable(note)));
        let shown = inventory.problems.iter().take(MOST_PROBLEMS_SHOWN);
        shown.for_each(|problem| eprintln!("error: {}", printable(&problem.to_string())));
        if !inventory.not_planned.is_empty() {
            eprintln!(
                "note: Not read, though they look as if they make pods: {}.",
                printable(&inventory.not_planned.join(", "))
            );
        }
        if inventory.workloads.is_empty() {
            require_whole(&inventory)?;
        }
        Ok(inventory)
    }
}

pub fn require_whole(inventory: &Inventory) -> Result<()> {
    let count = inventory.problems.len();
    ensure!(count == 0, "some of the input could not be read, and is left out (errors: {count})");
    Ok(())
}
