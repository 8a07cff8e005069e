//! `status`: a row a node, and one for the pods behind the scheduling gate.

use std::collections::BTreeMap;
use std::io::{IsTerminal, Write};
use std::time::Duration;

use anyhow::Result;
use futures::StreamExt;
use rampmeter_core::{Millis, NodeOutlook, PodId, Reason};
use rampmeter_planner::duration;
use serde_json::json;

use crate::cluster::{self, valid_name};
use crate::output;
use crate::survey::Survey;

const REFRESH: Duration = Duration::from_secs(1);
const CLEAR_SCREEN: &str = "\x1b[H\x1b[2J";

#[derive(clap::Args)]
pub struct Arguments {
    /// Keep the view up to date until interrupted
    #[arg(short, long)]
    watch: bool,
    /// Count only this namespace's pods
    #[arg(short, long)]
    namespace: Option<String>,
    /// Count the pods of every namespace, which is the default
    #[arg(short = 'A', long, conflicts_with = "namespace")]
    all_namespaces: bool,
    #[command(flatten)]
    output: output::Arguments,
    #[command(flatten)]
    cluster: cluster::Arguments,
}

struct Row {
    node: String,
    is_ready: bool,
    starting: usize,
    held: BTreeMap<Reason, usize>,
    /// Their waiter has yet to run.
    preparing: usize,
    /// `None` where it depends on something that we can't foresee.
    clears_in: Option<Millis>,
}

impl Row {
    fn of(node: &NodeOutlook, namespace: Option<&str>) -> Self {
        let is_counted = |pod: &PodId| namespace.is_none_or(|namespace| *namespace == *pod.namespace);
        let queue: Vec<_> = node.queue.iter().filter(|queued| is_counted(&queued.pod)).collect();
        let starting = node.starting.iter().filter(|pod| is_counted(pod)).count();
        let mut held = BTreeMap::new();
        queue
            .iter()
            .filter(|queued| queued.is_held)
            .for_each(|queued| *held.entry(queued.hold.reason).or_default() += 1);
        let is_foreseeable = node.is_ready && queue.iter().all(|queued| queued.hold.awaited.is_none());
        Self {
            node: node.name.to_string(),
            is_ready: node.is_ready,
            starting,
            held,
            preparing: queue.iter().filter(|queued| !queued.is_held).count(),
            clears_in: if starting + queue.len() == 0 {
                Some(0)
            } else {
                is_foreseeable.then_some(node.clears_in.max(1))
            },
        }
    }

    fn held(&self) -> usize {
        self.held.values().sum()
    }
}

fn table(rows: &[Row]) -> String {
    let cells = |row: &Row| {
        let clears_in = match row.clears_in {
            Some(0) => "-".into(),
            Some(time) => duration::text(time),
            None if row.is_ready => "unknown".into(),
            None => "node not Ready".into(),
        };
        let reasons: Vec<_> = row.held.iter().map(|(reason, count)| format!("{reason} {count}")).collect();
        let [starting, held, preparing] = [row.starting, row.held(), row.preparing].map(|count| count.to_string());
        [row.node.clone(), starting, held, preparing, clears_in, reasons.join(", ")]
    };
    output::table(&["NODE", "STARTING", "HELD", "PREPARING", "CLEARS IN", "HELD FOR"], rows.iter().map(cells))
}

fn render(survey: &mut Survey, arguments: &Arguments) -> String {
    let mut rows: Vec<_> = survey.outlook().iter().map(|node| Row::of(node, arguments.namespace.as_deref())).collect();
    // On a large cluster the busy nodes would otherwise be lost among the others.
    rows.sort_by_key(|row| row.clears_in == Some(0));
    let queue = survey.gated();
    let clears_in = queue.iter().map(|queued| queued.hold.expected).max().unwrap_or(0);
    let gates = NodeOutlook { name: "(gated)".into(), is_ready: true, starting: Vec::new(), queue, clears_in };
    let gated = Row::of(&gates, arguments.namespace.as_deref());
    if !arguments.output.is_json() {
        rows.splice(0..0, Some(gated).filter(|gated| gated.held() > 0));
        return table(&rows);
    }
    let node = |row: &Row| {
        json!({
            "name": row.node,
            "ready": row.is_ready,
            "starting": row.starting,
            "held": row.held(),
            "preparing": row.preparing,
            "heldFor": row.held,
            "clearsInSeconds": row.clears_in.map(duration::seconds),
        })
    };
    let status = json!({
        "nodes": rows.iter().map(node).collect::<Vec<_>>(),
        "gated": {"held": gated.held(), "heldFor": gated.held, "clearsInSeconds": gated.clears_in.map(duration::seconds)},
    });
    if arguments.watch { status.to_string() } else { format!("{status:#}") }
}

pub async fn run(arguments: Arguments) -> Result<()> {
    let client = arguments.cluster.client().await?;
    let own_namespace = valid_name(arguments.namespace.as_deref().unwrap_or(client.default_namespace()))?;
    let mut survey = Survey::take(&client, own_namespace, None).await?;
    survey.caveat().inspect(|caveat| eprintln!("{caveat}"));
    if !arguments.watch {
        return Ok(writeln!(std::io::stdout(), "{}", render(&mut survey, &arguments))?);
    }

    // A watch may be silent for longer than a request.
    let mut changes = survey.changes(&kube::Client::try_from(arguments.cluster.config().await?)?);
    let clear = if std::io::stdout().is_terminal() && !arguments.output.is_json() { CLEAR_SCREEN } else { "" };
    let (mut refresh, mut shown) = (tokio::time::interval(REFRESH), String::new());
    loop {
        tokio::select! {
            Some(change) = changes.next() => survey.apply(change),
            _ = refresh.tick() => {
                let view = render(&mut survey, &arguments);
                if view != shown {
                    writeln!(std::io::stdout(), "{clear}{view}")?;
                    shown = view;
                }
            }
        }
    }
}
