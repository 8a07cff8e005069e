//! `release` writes the tickets and lifts the gates itself, so that it works with the controller down.

pub mod boosts;
mod uninstall;

use anyhow::{Result, bail, ensure};
use futures::{StreamExt, stream};
use k8s_openapi::api::core::v1::{Node, Pod};
use kube::api::{ListParams, Patch, PatchParams};
use kube::{Api, Client};
use rampmeter_api::admission::waiter_health;
use rampmeter_api::pod;
use rampmeter_core::Ticket;

use crate::cluster::{self, explain, valid_name};

const PARALLEL_WRITES: usize = 8;

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("which"))]
#[command(group = clap::ArgGroup::new("what").args(["pod", "node", "all", "gated", "boosts"]).multiple(true).required(true))]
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
    /// Every pod behind the scheduling gate
    #[arg(long, group = "which")]
    gated: bool,
    /// Give every boosted pod its own CPU limits back
    #[arg(long, conflicts_with_all = ["pod", "node"])]
    boosts: bool,
    /// The pod's namespace [default: the context's]. Narrows the other choices, which otherwise cover the cluster
    #[arg(short, long)]
    namespace: Option<String>,
    /// Cover every namespace, as all but a single pod do by default
    #[arg(short = 'A', long, conflicts_with_all = ["namespace", "pod"])]
    all_namespaces: bool,
    /// Act only if rampmeter is gone, and also mark each StartPolicy as not in force. The chart's last Job does this
    #[arg(long, env = "RAMPMETER_UNINSTALLED", hide = true)]
    uninstalled: bool,
    #[command(flatten)]
    cluster: cluster::Arguments,
}

pub async fn run(arguments: Arguments) -> Result<()> {
    let client = arguments.cluster.client().await?;
    if arguments.uninstalled && uninstall::is_still_installed(&client).await {
        println!("rampmeter is still installed, so there is nothing to clean up.");
        return Ok(());
    }
    let marking = async {
        if arguments.uninstalled {
            uninstall::mark_policies(&client).await;
        }
    };
    tokio::join!(release_chosen(client.clone(), &arguments), marking).0
}

async fn release_chosen(client: Client, arguments: &Arguments) -> Result<()> {
    let namespace = arguments.namespace.as_deref();
    if let Some(name) = &arguments.pod {
        let name = cluster::pod_name(name)?;
        let pods = Api::<Pod>::namespaced(client.clone(), valid_name(namespace.unwrap_or(client.default_namespace()))?);
        let pod = pods.get(name).await.map_err(explain)?;
        if is_held_or_blocked(&pod) {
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
    let released = match arguments {
        Arguments { gated: true, .. } => {
            let is_gated = |pod: &Pod| pod::is_gated(pod) && pod::is_held(pod);
            all(&client, pods.clone(), selection.fields("spec.nodeName="), is_gated).await
        }
        Arguments { all: false, node: None, .. } => Ok(()),
        // No release frees a blocked pod, and it must not fail the uninstall.
        Arguments { uninstalled: true, .. } => {
            all(&client, pods.clone(), selection, |pod| pod::is_held(pod) && waiter_health::blockage(pod).is_none())
                .await
        }
        _ => all(&client, pods.clone(), selection, is_held_or_blocked).await,
    };
    if arguments.boosts && boosts::end_all(&client, &pods).await? == 0 {
        println!("No pod is boosted.");
    }
    released
}

pub fn is_held_or_blocked(pod: &Pod) -> bool {
    pod::is_held(pod) || waiter_health::blockage(pod).is_some()
}

/// A pod that can't be released doesn't stop the others.
pub async fn all(client: &Client, pods: Api<Pod>, selection: ListParams, is_held: fn(&Pod) -> bool) -> Result<()> {
    // Listed in full first, since a list's continuation expires.
    let mut held = Vec::new();
    let keep_held = |pod| held.extend(Some(pod).filter(is_held));
    cluster::list_each(&pods, selection, keep_held).await.map_err(explain)?;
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
    let ticket = Ticket::manual(pod::ticket(&pod).as_ref());
    let patch = match pod::is_gated(&pod) {
        true => Patch::Strategic(pod::lift_patch(&id, &ticket)),
        false => Patch::Merge(pod::ticket_patch(&id, &ticket)),
    };
    match Api::<Pod>::namespaced(client.clone(), &id.namespace).patch(&id.name, &PatchParams::default(), &patch).await {
        Ok(patched) => match waiter_health::blockage(&patched) {
            Some(blockage) => bail!("pod/{} in {} is blocked. {blockage}", id.name, id.namespace),
            None => println!("pod/{} in {} released", id.name, id.namespace),
        },
        Err(kube::Error::Api(status)) if status.is_not_found() => {}
        Err(error) => return Err(explain(error).context(format!("pod/{} in {}", id.name, id.namespace))),
    }
    Ok(())
}
