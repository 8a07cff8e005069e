//! `status`: a row a node, and one for the pods behind the scheduling gate.

mod row;

use std::io::{IsTerminal, Write};
use std::time::Duration;

use anyhow::Result;
use futures::StreamExt;
use rampmeter_api::eviction::rebalance::HOW_TO_ENABLE;
use rampmeter_core::rebalance::Move;
use rampmeter_core::{NodeOutlook, PodId};
use rampmeter_planner::duration;
use serde_json::json;

use self::row::Row;
use crate::cluster::{self, valid_name};
use crate::output::{self, count, full_name, some_of};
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

fn table(rows: &[Row]) -> String {
    let cells = |row: &Row| {
        let clears_in = match row.clears_in {
            Some(0) => "-".into(),
            Some(time) => duration::text(time),
            None if row.is_ready => "unknown".into(),
            None => "node not Ready".into(),
        };
        let reasons: Vec<_> = row.held.iter().map(|(reason, count)| format!("{reason} {count}")).collect();
        let counts = [row.starting, row.held(), row.preparing, row.crash_looping.len(), row.unpaced.len()];
        let [starting, held, preparing, looping, unpaced] = counts.map(|count| count.to_string());
        [row.node.clone(), starting, held, preparing, clears_in, looping, unpaced, reasons.join(", ")]
    };
    let header = ["NODE", "STARTING", "HELD", "PREPARING", "CLEARS IN", "CRASH-LOOPING", "UNPACED", "HELD FOR"];
    output::table(&header, rows.iter().map(cells))
}

/// What the table's figures call for.
fn notes(survey: &Survey, rows: &[Row], blocked: &[String], moves: &[Move]) -> Vec<String> {
    let looping: Vec<_> = rows.iter().flat_map(|row| &row.crash_looping).map(full_name).collect();
    let caught: usize = rows.iter().map(|row| row.caught).sum();
    let on_their_own = "Held pods pace themselves, at times that can't be foreseen, and gated pods stay gated.";
    let notes = [
        survey
            .presence
            .controller
            .absence()
            .map(|absence| format!("Nothing is being decided: {absence}. {on_their_own}")),
        survey.presence.is_paused.then(|| "Pacing is paused until `rampmeter resume`.".into()),
        (!blocked.is_empty()).then(|| {
            format!("Blocked, since the waiter can't run: {}. `rampmeter doctor` tells what to do.", some_of(blocked))
        }),
        (!looping.is_empty()).then(|| format!("Crash-looping: {}. `rampmeter why POD` tells why.", some_of(&looping))),
        (caught > 0).then(|| format!("Caught in a stampede: {}. `rampmeter rescue` ends it.", count(caught, "pod"))),
        moves.first().map(|Move { from, to, .. }| {
            format!("Pods are held on {from} that {to} would have Ready much sooner. {HOW_TO_ENABLE}")
        }),
    ];
    notes.into_iter().flatten().collect()
}

fn render(survey: &mut Survey, arguments: &Arguments) -> String {
    let is_counted = |pod: &PodId| arguments.namespace.as_deref().is_none_or(|own| own == &*pod.namespace);
    let has_controller = survey.presence.controller.absence().is_none();
    let row = |outlook: &NodeOutlook, survey: &Survey| {
        let mut row = Row::of(outlook, is_counted, has_controller);
        survey.recent_starts(&outlook.name).inspect(|node| row.add_troubles(outlook, node, survey.now(), is_counted));
        row
    };
    let mut rows: Vec<_> = survey.outlook().iter().map(|outlook| row(outlook, survey)).collect();
    // On a large cluster the busy nodes would otherwise be lost among the others.
    rows.sort_by_key(|row| row.clears_in == Some(0));
    let queue = survey.gated();
    let clears_in = queue.iter().try_fold(0, |last, queued| Some(queued.told.goes_in?.max(last)));
    let gates = NodeOutlook { name: "(gated)".into(), is_ready: true, starting: Vec::new(), queue, clears_in };
    let gated = Row::of(&gates, is_counted, has_controller);
    let blocked: Vec<_> = survey.blocked.iter().filter(|pod| is_counted(pod)).map(full_name).collect();
    let moves: Vec<_> = survey.missed_moves().into_iter().filter(|own| is_counted(&own.pod.id)).collect();
    if !arguments.output.is_json() {
        rows.splice(0..0, Some(gated).filter(|gated| gated.held() > 0));
        let notes = notes(survey, &rows, &blocked, &moves);
        return if notes.is_empty() { table(&rows) } else { format!("{}\n\n{}", table(&rows), notes.join("\n")) };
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
            "crashLooping": row.crash_looping.len(),
            "crashLoopingPods": row.crash_looping.iter().map(full_name).collect::<Vec<_>>(),
            "unpaced": row.unpaced.len(),
            "unpacedPods": row.unpaced.iter().map(full_name).collect::<Vec<_>>(),
        })
    };
    let status = json!({
        "controller": survey.presence.controller,
        "nodes": rows.iter().map(node).collect::<Vec<_>>(),
        "blockedPods": blocked,
        "movablePods": moves.iter().map(|own| full_name(&own.pod.id)).collect::<Vec<_>>(),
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
        return Ok(writeln!(std::io::stdout(), "{}", arguments.output.printable(&render(&mut survey, &arguments)))?);
    }

    let mut changes = survey.changes(&arguments.cluster.watching_client().await?);
    let clear = if std::io::stdout().is_terminal() && !arguments.output.is_json() { CLEAR_SCREEN } else { "" };
    let (mut refresh, mut shown) = (tokio::time::interval(REFRESH), String::new());
    loop {
        tokio::select! {
            Some(change) = changes.next() => survey.apply(change),
            _ = refresh.tick() => {
                survey.look_for_controller(&client).await;
                let view = arguments.output.printable(&render(&mut survey, &arguments));
                if view != shown {
                    writeln!(std::io::stdout(), "{clear}{view}")?;
                    shown = view;
                }
            }
        }
    }
}
