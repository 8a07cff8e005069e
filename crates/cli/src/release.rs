//! `release` writes the tickets itself, so that it works with the controller down.

use anyhow::{Result, ensure};
use futures::{StreamExt, stream};
use k8s_openapi::api::core::v1::{Node, Pod};
use kube::api::{ListParams, Patch, PatchParams};
use kube::{Api, Client};
use rampmeter_api::pod;
use rampmeter_core::Ticket;

use crate::cluster::{self, explain};

const PAGE: u32 = 500;
const PARALLEL_WRITES: usize = 8;

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("which").required(true))]
pub struct Arguments {
    /// One pod, as NAME or pod/NAME
    #[arg(group = "which")]
    pod: Option<String>,
    /// Every held pod on this node
    #[arg(long, group = "which")]
    node: Option<String>,
    /// Every held pod
    #[arg(long, group = "which")]
    all: bool,
    /// The pod's namespace [default: the context's]. Narrows --node and --all, which otherwise cover the cluster
    #[arg(short, long)]
    namespace: Option<String>,
    #[command(flatten)]
    cluster: cluster::Arguments,
}

pub async fn run(arguments: Arguments) -> Result<()> {
    let client = arguments.cluster.client().await?;
    let namespace = arguments.namespace.as_deref();
    if let Some(name) = &arguments.pod {
        let name = valid_name(name.strip_prefix("pod/").unwrap_or(name))?;
        let pods = Api::<Pod>::namespaced(client.clone(), valid_name(namespace.unwrap_or(client.default_namespace()))?);
        let pod = pods.get(name).await.map_err(explain)?;
        if pod::is_held(&pod) {
            return release(&client, pod).await;
        }
        println!("pod/{name} is not held.");
        return Ok(());
    }
    let mut selection = ListParams::default();
    if let Some(node) = &arguments.node {
        // A mistyped name would otherwise look like a node with nothing held. Not everyone may read nodes.
        let found = Api::<Node>::all(client.clone()).get_metadata_opt(valid_name(node)?).await;
        ensure!(!matches!(found, Ok(None)), "there is no node {node:?}");
        selection = selection.fields(&format!("spec.nodeName={node}"));
    }
    let pods = match namespace {
        Some(namespace) => Api::namespaced(client.clone(), valid_name(namespace)?),
        None => Api::all(client.clone()),
    };
    all_held(&client, pods, selection).await
}

/// Names go into paths and selectors, where other characters have a meaning.
pub fn valid_name(name: &str) -> Result<&str> {
    let is_valid = name.starts_with(|c: char| c.is_ascii_alphanumeric())
        && name.chars().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || matches!(c, '-' | '.'));
    ensure!(is_valid, "{name:?} is not a Kubernetes name: it may hold only a-z, 0-9, '-' and '.'");
    Ok(name)
}

/// A pod that can't be released doesn't stop the others.
pub async fn all_held(client: &Client, pods: Api<Pod>, selection: ListParams) -> Result<()> {
    // Listed in full first, since a list's continuation expires.
    let (mut selection, mut held) = (selection.limit(PAGE), Vec::new());
    loop {
        let page = pods.list(&selection).await.map_err(explain)?;
        held.extend(page.items.into_iter().filter(pod::is_held));
        selection.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
        if selection.continue_token.is_none() {
            break;
        }
    }
    let count = held.len();
    if count == 0 {
        println!("No pod is held.");
    }
    let outcomes = stream::iter(held).map(|pod| release(client, pod)).buffered(PARALLEL_WRITES);
    let failures = outcomes.filter_map(async |outcome| outcome.err().map(|error| eprintln!("error: {error:#}")));
    let failures = failures.count().await;
    ensure!(failures == 0, "{failures} of {count} pods could not be released");
    Ok(())
}

async fn release(client: &Client, pod: Pod) -> Result<()> {
    let id = pod::id(&pod);
    let patch = Patch::Merge(pod::ticket_patch(&id, &Ticket::manual(pod::ticket(&pod).as_ref())));
    match Api::<Pod>::namespaced(client.clone(), &id.namespace).patch(&id.name, &PatchParams::default(), &patch).await {
        Ok(_) => println!("pod/{} in {} released", id.name, id.namespace),
        Err(kube::Error::Api(status)) if status.is_not_found() => {}
        Err(error) => return Err(explain(error).context(format!("pod/{} in {}", id.name, id.namespace))),
    }
    Ok(())
}
