//! `inspect`: what each workload costs a node, as the kubelet counts it.

mod costs;
mod pressure;

use std::io::Write;

use anyhow::{Context, Result};
use rampmeter_api::quantity::Amount;

use crate::{input, output};

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    input: input::Arguments,
    /// List a node's pods in the order in which the kubelet would evict them for memory
    #[arg(long, conflicts_with = "preempt")]
    eviction: bool,
    /// The memory that a pod uses, where no PodMetrics tell; may be repeated
    #[arg(long, value_name = "POD=QUANTITY", value_delimiter = ',', value_parser = usage, requires = "eviction")]
    usage: Vec<(String, Amount)>,
    /// List the pods that the kubelet would remove to admit this critical pod or workload
    #[arg(long, value_name = "POD")]
    preempt: Option<String>,
    /// The node for --eviction and --preempt [default: the only one, or the pod's]
    #[arg(long)]
    node: Option<String>,
    #[command(flatten)]
    output: output::Arguments,
}

fn usage(text: &str) -> Result<(String, Amount)> {
    let (pod, quantity) = text.split_once('=').context("it must be like web-0=300Mi")?;
    Ok((pod.trim().into(), quantity.trim().parse()?))
}

/// In the largest binary unit that leaves a whole number, or else in Mi to a tenth.
fn memory(bytes: u64) -> String {
    let units = [("Gi", 30), ("Mi", 20)].into_iter().find(|&(_, shift)| bytes > 0 && bytes.is_multiple_of(1 << shift));
    match units {
        Some((unit, shift)) => format!("{}{unit}", bytes >> shift),
        None if bytes < 1 << 20 => bytes.to_string(),
        None => format!("{:.1}Mi", bytes as f64 / f64::from(1 << 20)),
    }
}

pub fn run(arguments: Arguments) -> Result<()> {
    let (inventory, node) = (arguments.input.read()?, arguments.node.as_deref());
    let (text, mut json) = match &arguments.preempt {
        Some(pod) => pressure::preemption(&inventory, node, pod)?,
        None if arguments.eviction => pressure::eviction(&inventory, node, &arguments.usage)?,
        None => costs::of(&inventory),
    };
    json["errors"] = inventory.problems.iter().map(ToString::to_string).collect();
    let printed = writeln!(
        std::io::stdout(),
        "{}",
        arguments.output.printable(&if arguments.output.is_json() { format!("{json:#}") } else { text })
    );
    input::require_whole(&inventory)?;
    Ok(printed?)
}
