//! `doctor` reads the cluster, judges it, and gives a remedy for each finding. It stores nothing.
//!
//! A fault is something seen or certain, and a guess is a warning. What the user may not read is skipped.

mod admission;
mod autoscalers;
mod boosts;
mod certificate;
mod command;
mod deadlines;
mod declared;
mod finding;
#[cfg(test)]
mod fixtures;
mod installation;
mod killed;
mod kubelets;
mod leader;
mod namespaces;
mod night;
mod placement;
mod policies;
mod replicas;
mod report;
mod sidecars;
mod stampede;
mod starts;
mod survey;
mod unpaced;
mod waiters;
mod webhook;
mod workloads;

use std::io::{ErrorKind, Write};

use anyhow::{Result, ensure};
use kube::Client;

use self::finding::{Check, Finding, Level, Read};
use self::report::Report;
use self::survey::Survey;
use crate::cluster::valid_name;
use crate::output::count;
use crate::{cluster, output};

#[derive(clap::Args)]
pub struct Arguments {
    /// Check only this namespace and its workloads. The installation and the nodes are checked all the same
    #[arg(short, long)]
    namespace: Option<String>,
    /// Check every namespace, as is the default. Overrides --namespace
    #[arg(short = 'A', long)]
    all_namespaces: bool,
    #[command(flatten)]
    output: output::Arguments,
    #[command(flatten)]
    cluster: cluster::Arguments,
}

pub async fn run(arguments: Arguments) -> Result<()> {
    let scope = arguments.namespace.as_deref().filter(|_| !arguments.all_namespaces).map(valid_name).transpose()?;
    let client = arguments.cluster.client().await?;
    let survey = Survey::take(&client, scope).await?;
    let report = Report::new(examine(&client, &survey).await, arguments.cluster.flags());

    let text = if arguments.output.is_json() { arguments.output.printable(&report.json()?) } else { report.text() };
    match anstream::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => return Err(error.into()),
        _ => {}
    }
    let faults = report.count(Level::Fault);
    ensure!(faults == 0, "found {}", count(faults, "fault"));
    Ok(())
}

async fn examine(client: &Client, survey: &Survey) -> Vec<Finding> {
    let (leader, webhook, admission, night, unpaced) = tokio::join!(
        leader::check(client, survey),
        webhook::check(client, survey),
        admission::check(client, survey),
        night::check(client, survey),
        unpaced::check(client, survey)
    );
    let outcomes = [
        (Check::Installation, installation::check(survey)),
        (Check::Replicas, replicas::check(survey)),
        (Check::Leader, leader),
        (Check::Certificate, certificate::check(survey)),
        (Check::Webhook, webhook),
        // This comes after the wait for the Lease to be renewed, so that the leader's report on it is fresh.
        (Check::Kubelets, kubelets::check(client, survey).await),
        (Check::Placement, placement::check(survey)),
        (Check::Night, night),
        (Check::Policies, policies::check(survey)),
        (Check::Namespaces, namespaces::check(survey)),
        (Check::Admission, admission),
        (Check::Waiters, waiters::check(survey)),
        (Check::Unpaced, unpaced),
        (Check::Costs, declared::check(survey)),
        (Check::Boosts, boosts::check(survey)),
        (Check::Deadlines, deadlines::check(survey)),
        (Check::Probes, killed::check(survey)),
        (Check::Sidecars, sidecars::check(survey)),
        (Check::Autoscalers, autoscalers::check(survey)),
        (Check::Stampede, stampede::check(survey)),
    ];
    outcomes.into_iter().flat_map(|(check, outcome)| conclude(survey, check, outcome)).collect()
}

/// A check that found nothing has not passed if it could not look everywhere.
fn conclude(survey: &Survey, check: Check, outcome: Read<Vec<Finding>>) -> Vec<Finding> {
    match (outcome, survey.blind_spot(check)) {
        (Err(why), _) => vec![check.unread(why)],
        (Ok(findings), Some(why)) if findings.iter().all(|own| own.level == Level::Ok) => {
            vec![check.unread(why.clone())]
        }
        (Ok(findings), _) => findings,
    }
}

#[cfg(test)]
mod tests {
    use super::finding::Unread;
    use super::*;

    #[test]
    fn a_check_that_could_not_look_everywhere_is_no_pass() {
        let level = |survey: Survey| conclude(&survey, Check::Costs, declared::check(&survey))[0].level;
        let profiles = Err(Unread::Forbidden("list startprofiles".into()));
        assert_eq!(
            [fixtures::survey(), Survey { profiles, ..fixtures::survey() }].map(level),
            [Level::Ok, Level::Skipped]
        );
    }
}
