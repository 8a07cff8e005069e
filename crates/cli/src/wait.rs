use std::path::{Path, PathBuf};

use rampmeter_api::names::{TICKET_DIRECTORY, TICKET_FILE};
use rampmeter_waiter::{Options, fail_open, wait};

const TERMINATION_LOG: &str = "/dev/termination-log";

#[derive(clap::Args)]
pub struct Arguments {
    /// The file that holds the ticket
    #[arg(long, value_name = "FILE", default_value_os_t = Path::new(TICKET_DIRECTORY).join(TICKET_FILE))]
    ticket: PathBuf,
    /// Where to write why the pod went
    #[arg(long, value_name = "FILE", default_value = TERMINATION_LOG)]
    report: PathBuf,
    /// The CPU counters are a sandbox's, not the node's: pace by time alone
    #[arg(long)]
    blind: bool,
}

pub fn run(Arguments { ticket, report, blind }: Arguments) -> anyhow::Result<()> {
    fail_open(report.clone());
    wait(&Options { ticket, report, blind });
    Ok(())
}

/// A usage error, except in a waiter. There a flag from a newer webhook must not keep the pod from starting.
pub fn reject_arguments<T>(error: clap::Error) -> T {
    if error.use_stderr() && std::env::args_os().nth(1).is_some_and(|verb| verb == "wait") {
        fail_open(TERMINATION_LOG.into());
        panic!("{error}");
    }
    error.exit()
}
