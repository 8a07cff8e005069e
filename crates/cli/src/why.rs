//! `why`: what holds a pod, why it went, why it was never paced, or why it is failing.

mod answer;
mod boost;
mod crash;
mod find;
mod outside;
mod probes;
mod unpaced;

use std::io::Write;

use anyhow::{Context, Result};
use k8s_openapi::api::core::v1::Pod;
use kube::Client;
use rampmeter_api::eviction::rescue;
use rampmeter_api::{facts, pod};
use rampmeter_core::{Gate, Order, Stage};

use crate::presence::Presence;
use crate::survey::Survey;
use crate::{cluster, output};
use answer::Answer;
use crash::Trouble;

#[derive(clap::Args)]
pub struct Arguments {
    /// NAME, pod/NAME, or a workload such as deploy/NAME, for its pod that most needs explaining
    pod: String,
    /// The pod's namespace [default: the context's]
    #[arg(short, long)]
    namespace: Option<String>,
    /// Look for the pod in every namespace
    #[arg(short = 'A', long, conflicts_with = "namespace")]
    all_namespaces: bool,
    #[command(flatten)]
    output: output::Arguments,
    #[command(flatten)]
    cluster: cluster::Arguments,
}

async fn answer(client: &Client, presence: &Presence, object: &Pod) -> Result<Answer> {
    let pod = facts::of_pod(object, presence.now()).context("the pod has no spec")?;
    let absence = presence.controller.absence();
    match pod.gate {
        Gate::Closed { .. } if pod.is_deleted => return Ok(Answer::not_waiting(&pod, "It is being deleted.".into())),
        Gate::Closed { .. } => {
            if let Some(absence) = absence {
                return Ok(Answer::unattended(&pod, absence));
            }
            let mut survey = Survey::take(client, &pod.id.namespace, None).await?;
            survey.outlook();
            let just_lifted = || Answer::not_waiting(&pod, "Its gate has just been lifted.".into());
            return Ok(Answer::gated(&pod, &survey.gated()).unwrap_or_else(just_lifted).with_note(survey.caveat()));
        }
        Gate::Lifted => {
            return Ok(Answer::lifted(&pod).with_note(pod.node.is_none().then(|| outside::scheduling(object))));
        }
        Gate::None => {}
    }
    if pod.is_cheap {
        return Ok(Answer::cheap(&pod).with_note(pod.node.is_none().then(|| outside::scheduling(object))));
    }
    if !pod.has_waiter {
        return Ok(Answer::unpaced(&pod, unpaced::cause(client, presence, object).await?));
    }
    let is_waiting = matches!(pod.stage, Stage::Waiting { .. });
    if let Some(report) = pod.report.filter(|_| !is_waiting) {
        return Ok(Answer::gone(&pod, report));
    }
    if let Some(ticket) = pod.ticket.as_ref().filter(|ticket| ticket.order == Order::Go && is_waiting) {
        return Ok(Answer::released(&pod, ticket));
    }
    if let Some(absence) = absence.filter(|_| is_waiting) {
        return Ok(Answer::unattended(&pod, absence));
    }
    if let (Some(node), true) = (&pod.node, is_waiting) {
        let mut survey = Survey::take(client, &pod.id.namespace, Some(node)).await?;
        let outlook = survey.outlook().into_iter().find(|outlook| outlook.name == *node);
        return match outlook.and_then(|outlook| Answer::held(&pod, &outlook)) {
            Some(answer) => Ok(answer.with_note(survey.caveat())),
            None => Ok(Answer::not_waiting(&pod, "It has just been released.".into())),
        };
    }
    let cause = match (pod::waiter_trouble(object), pod.stage) {
        (_, Stage::Finished { .. }) => "It has ended, and its waiter left no report.".into(),
        _ if pod.is_deleted => "It is being deleted.".into(),
        _ if pod.node.is_none() => outside::scheduling(object),
        (Some(trouble), _) => format!("Its waiter can't run: {trouble}. Try `rampmeter doctor`."),
        (None, Stage::Preparing) => "The kubelet is setting it up, and its waiter has yet to run.".into(),
        (None, Stage::Launching | Stage::Running { .. }) => "Its waiter has gone, and left no report.".into(),
        (None, _) => match outside::init_container(object) {
            Some(name) => format!(
                "Its own init container {name} comes before the waiter, and has not finished. See `kubectl logs {} -n {} -c {name}`.",
                pod.id.name, pod.id.namespace
            ),
            None => "Its own init containers have finished, and its waiter is about to run.".into(),
        },
    };
    Ok(Answer::not_waiting(&pod, cause))
}

async fn with_trouble(answer: Answer, client: &Client, presence: &Presence, object: &Pod) -> Result<Answer> {
    let facts = rescue::facts(object, || false).filter(|(_, pod)| pod.is_in_trouble(presence.now().as_second()));
    let Some((name, pod)) = facts else { return Ok(answer) };
    let survey = Survey::take(client, &pod.id.namespace, Some(name)).await?;
    Ok(match survey.recent_starts(name).and_then(|node| Trouble::of(&survey, name, &node, &pod.id)) {
        Some(trouble) => answer.with_trouble(trouble).with_note(survey.caveat()),
        None => answer,
    })
}

pub async fn run(arguments: Arguments) -> Result<()> {
    let client = arguments.cluster.client().await?;
    let namespace = arguments.namespace.as_deref().unwrap_or(client.default_namespace());
    let object = find::pod(&client, &arguments.pod, (!arguments.all_namespaces).then_some(namespace)).await?;
    let presence = Presence::read(&client).await?;
    let answer = answer(&client, &presence, &object)
        .await?
        .with_unpaced_sidecars(&object)
        .with_boost(&object)
        .with_longer_probes(&object);
    let answer = with_trouble(answer, &client, &presence, &object)
        .await?
        .with_restarts(&object)
        .with_controller(presence.controller);
    let text = if arguments.output.is_json() { serde_json::to_string_pretty(&answer)? } else { answer.explanation };
    Ok(writeln!(std::io::stdout(), "{}", arguments.output.printable(&text))?)
}
