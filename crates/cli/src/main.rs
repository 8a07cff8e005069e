//! The one binary: waiter, controller and command line tool.

mod cluster;
mod completions;
mod controller;
mod doctor;
mod hindrance;
mod input;
mod inspect;
mod jitter;
mod output;
mod pause;
mod plan;
mod presence;
mod release;
mod report;
mod rescue;
mod status;
mod survey;
mod verify;
mod wait;
mod why;

use std::io;
use std::process::ExitCode;

use clap::{CommandFactory, Parser};

/// Starts Kubernetes pods as fast as their node can finish them.
#[derive(Parser)]
#[command(name = "rampmeter", version)]
enum Verb {
    /// Show each node's starting, held and crash-looping pods, and when it should be clear.
    Status(status::Arguments),
    /// Say what holds a pod, why it went, why it is not paced, or why it crash-loops.
    Why(why::Arguments),
    /// Tell how the last wake went, and what would shorten it.
    Report(report::Arguments),
    /// Check the installation, the namespaces, the workloads and the nodes, and say what to do.
    Doctor(doctor::Arguments),
    /// Model a wake, reboot or drain: will it stampede, how long will it take, and what would help?
    Plan(plan::Arguments),
    /// End a stampede: have the pods that are killed because they start together replaced, in turn.
    Rescue(rescue::Arguments),
    /// Let held pods go at once. Works with the controller down.
    Release(release::Arguments),
    /// Switch pacing off for the whole cluster, and let every held pod go.
    Pause(cluster::Arguments),
    /// Switch pacing on again.
    Resume(cluster::Arguments),
    /// Show what each workload costs a node, as the kubelet counts it.
    Inspect(inspect::Arguments),
    /// Show how periodic requests fall into step, with and without jitter.
    Jitter(jitter::Arguments),
    /// Check that the API server reaches the webhook.
    Verify(verify::Arguments),
    /// Print a shell's completions, as in `source <(rampmeter completions bash)`.
    Completions(completions::Arguments),
    /// Run the controller and its webhook. The chart does this.
    Controller(controller::Arguments),
    /// Hold this pod until its turn. The injected init container does this.
    Wait(wait::Arguments),
}

fn main() -> ExitCode {
    let outcome = match Verb::try_parse().unwrap_or_else(wait::reject_arguments) {
        Verb::Plan(arguments) => plan::run(arguments),
        Verb::Inspect(arguments) => inspect::run(arguments),
        Verb::Jitter(arguments) => cluster::block_on(jitter::run(arguments)),
        Verb::Status(arguments) => cluster::block_on(status::run(arguments)),
        Verb::Why(arguments) => cluster::block_on(why::run(arguments)),
        Verb::Doctor(arguments) => cluster::block_on(doctor::run(arguments)),
        Verb::Report(arguments) => cluster::block_on(report::run(arguments)),
        Verb::Rescue(arguments) => cluster::block_on(rescue::run(arguments)),
        Verb::Release(arguments) => cluster::block_on(release::run(arguments)),
        Verb::Pause(arguments) => cluster::block_on(pause::run(arguments, true)),
        Verb::Resume(arguments) => cluster::block_on(pause::run(arguments, false)),
        Verb::Verify(arguments) => cluster::block_on(verify::run(arguments)),
        Verb::Completions(arguments) => completions::run(arguments, Verb::command()),
        Verb::Controller(arguments) => cluster::block_on(controller::run(arguments)),
        Verb::Wait(arguments) => wait::run(arguments),
    };
    match outcome {
        // The reader has seen enough, as `head` does.
        Err(error) if error.downcast_ref::<io::Error>().is_some_and(|e| e.kind() == io::ErrorKind::BrokenPipe) => {}
        Err(error) => {
            eprintln!("error: {}", rampmeter_api::text::printable_lines(&format!("{error:#}")));
            return ExitCode::FAILURE;
        }
        Ok(()) => {}
    }
    ExitCode::SUCCESS
}
