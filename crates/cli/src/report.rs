//! `report`: how the last wake went, from what pods' statuses and StartLogs tell.

use std::io::Write;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use jiff::{SignedDuration, Span, SpanRelativeTo, Timestamp};
use k8s_openapi::api::core::v1::Namespace;
use kube::{Api, Client};
use rampmeter_planner::wake::{Choice, Summary, Wake};
use rampmeter_planner::{Inventory, Reader};

use crate::cluster::{self, valid_name};
use crate::input::{CLUSTER, read_cluster};
use crate::output::{self, printable};
use crate::presence::Presence;

#[derive(Clone, Copy)]
enum Since {
    Ago(SignedDuration),
    Time(Timestamp),
}

#[derive(clap::Args)]
pub struct Arguments {
    /// Tell of every start since then, such as 90m, 2d or 2026-01-31T06:00:00Z [default: the last wake]
    #[arg(long, value_name = "DURATION|TIME", value_parser = since)]
    since: Option<Since>,
    /// Tell of this one of the wakes on record, where 1 is the latest
    #[arg(long, value_name = "N", conflicts_with = "since")]
    wake: Option<usize>,
    /// Tell only of this namespace's pods
    #[arg(short, long)]
    namespace: Option<String>,
    /// Tell of every namespace but the system's and rampmeter's own, which is the default
    #[arg(short = 'A', long, conflicts_with = "namespace")]
    all_namespaces: bool,
    /// Also write a page with the timeline
    #[arg(long, value_name = "FILE.html")]
    report: Option<PathBuf>,
    #[command(flatten)]
    output: output::Arguments,
    #[command(flatten)]
    cluster: cluster::Arguments,
}

fn since(text: &str) -> Result<Since> {
    let ago = text.trim().parse::<Span>().and_then(|span| span.to_duration(SpanRelativeTo::days_are_24_hours()));
    let since = text.trim().parse().ok().map(Since::Time).or(ago.ok().filter(|ago| ago.is_positive()).map(Since::Ago));
    since.context("it must be a duration with its unit, such as 90m or 2d, or a time such as 2026-01-31T06:00:00Z")
}

/// A user who may not list every namespace gets the context's.
async fn read(client: &Client, scope: Option<&str>) -> Result<Inventory> {
    let (mut reader, namespace) =
        (Reader::showing(scope.map(String::from)), scope.unwrap_or(client.default_namespace()));
    let mut unread = read_cluster(client, namespace, scope.is_some(), |object| reader.add(CLUSTER, object)).await?;
    ensure!(!unread.kinds.contains(&"Pod"), "you may not list the pods of {namespace}. Choose a namespace with -n");
    let mut inventory = reader.finish(|_| {});
    let is_partial_log = unread.elsewhere.contains(&"StartLog") && !unread.elsewhere.contains(&"Pod");
    inventory.starts.is_partial |= unread.kinds.contains(&"StartLog") || is_partial_log;
    unread.kinds.retain(|kind| !kind.starts_with("PersistentVolume") && *kind != "PodMetrics");
    let names = unread.names(namespace);
    if !names.is_empty() {
        eprintln!("note: This leaves out what you may not list: {}.", names.join(", "));
    }
    Ok(inventory)
}

fn text(summary: &Summary) -> String {
    let mut paragraphs = vec![printable(&summary.title), printable(&summary.verdict)];
    for (heading, items) in summary.lists() {
        let items: String = items.iter().map(|item| format!("\n- {}", printable(item))).collect();
        paragraphs.push(format!("{heading}:{items}"));
    }
    paragraphs.join("\n\n")
}

pub async fn run(arguments: Arguments) -> Result<()> {
    let (client, namespace) = (arguments.cluster.client().await?, arguments.namespace.as_deref());
    if let Some(name) = namespace {
        let found = Api::<Namespace>::all(client.clone()).get_metadata_opt(valid_name(name)?).await;
        ensure!(!matches!(found, Ok(None)), "there is no namespace {name:?}");
    }
    let presence = Presence::read(&client).await?;
    let (mut inventory, now) = (read(&client, namespace).await?, presence.now());
    inventory.home = presence.home;
    let choice = match (arguments.since, arguments.wake) {
        (Some(Since::Time(time)), _) => Choice::Since(time),
        (Some(Since::Ago(ago)), _) => Choice::Since(now.checked_sub(ago).unwrap_or(Timestamp::MIN)),
        (None, number) => number.map_or(Choice::Last, Choice::Number),
    };
    let wake = Wake::of(&inventory, choice, now)?;
    let summary = wake.summary();
    if let Some(file) = &arguments.report {
        std::fs::write(file, wake.page(&summary)).with_context(|| format!("could not write {}", file.display()))?;
    }
    let text = if arguments.output.is_json() { serde_json::to_string_pretty(&summary)? } else { text(&summary) };
    Ok(writeln!(std::io::stdout(), "{}", arguments.output.printable(&text))?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn since_takes_a_duration_or_a_time_and_nothing_ambiguous() {
        for text in ["90m", "1h30m", " 1h 30m ", "1.5h"] {
            assert!(matches!(since(text), Ok(Since::Ago(ago)) if ago.as_mins() == 90), "{text}");
        }
        assert!(matches!(since("2d"), Ok(Since::Ago(ago)) if ago.as_hours() == 48));
        assert!(matches!(since("2026-01-31T06:00:00+01:00"), Ok(Since::Time(_))));
        assert!(["", "5", "-1h", "06:00", "today"].iter().all(|text| since(text).is_err()));
    }
}
