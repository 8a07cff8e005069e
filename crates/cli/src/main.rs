//! The one binary: waiter, controller and command line tool.

mod cluster;
mod controller;
mod doctor;
mod output;
mod pause;
mod release;
mod verify;
mod wait;

use std::process::ExitCode;

use clap::Parser;

/// Starts Kubernetes pods as fast as their node can finish them.
#[derive(Parser)]
#[command(name = "rampmeter", version)]
enum Verb {
    /// Check the installation, the namespaces, the workloads and the nodes, and say what to do.
    Doctor(doctor::Arguments),
    /// Let held pods go at once. Works with the controller down.
    Release(release::Arguments),
    /// Switch pacing off for the whole cluster, and let every held pod go.
    Pause(cluster::Arguments),
    /// Switch pacing on again.
    Resume(cluster::Arguments),
    /// Check that the API server reaches the webhook.
    Verify(verify::Arguments),
    /// Run the controller and its webhook. The chart does this.
    Controller(controller::Arguments),
    /// Hold this pod until its turn. The injected init container does this.
    Wait(wait::Arguments),
}

fn main() -> ExitCode {
    let outcome = match Verb::try_parse().unwrap_or_else(wait::reject_arguments) {
        Verb::Doctor(arguments) => cluster::block_on(doctor::run(arguments)),
        Verb::Release(arguments) => cluster::block_on(release::run(arguments)),
        Verb::Pause(arguments) => cluster::block_on(pause::run(arguments, true)),
        Verb::Resume(arguments) => cluster::block_on(pause::run(arguments, false)),
        Verb::Verify(arguments) => cluster::block_on(verify::run(arguments)),
        Verb::Controller(arguments) => cluster::block_on(controller::run(arguments)),
        Verb::Wait(arguments) => wait::run(arguments),
    };
    outcome.inspect_err(|error| eprintln!("error: {error:#}")).map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}
