//! The two chores of a cluster that need a process of their own.
//!
//! - `supervisor sweep DIRECTORY CGROUP...` waits until its standard input closes, which happens however the
//!   cluster's owner ends, and then removes the cgroups and the directory.
//! - `supervisor join CGROUP... -- COMMAND...` moves into the cgroups and becomes the command, so that nothing which
//!   the command starts is ever outside them.

use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{self, Command, ExitCode};
use std::time::{Duration, Instant};
use std::{env, fs, io, thread};

/// How long the kernel may take to end a full node's processes.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(60);

fn main() -> ExitCode {
    let arguments: Vec<OsString> = env::args_os().skip(1).collect();
    let outcome = match arguments.as_slice() {
        [verb, directory, cgroups @ ..] if verb == "sweep" => sweep(Path::new(directory), cgroups),
        [verb, rest @ ..] if verb == "join" => join(rest),
        _ => Err(usage()),
    };
    outcome.map_or_else(
        |error| {
            eprintln!("cluster supervisor: {error}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}

fn usage() -> io::Error {
    io::Error::other("expected `sweep DIRECTORY CGROUP...` or `join CGROUP... -- COMMAND...`")
}

fn failed(action: &str, path: &Path, error: io::Error) -> io::Error {
    io::Error::new(error.kind(), format!("cannot {action} {}: {error}", path.display()))
}

fn join(arguments: &[OsString]) -> io::Result<()> {
    let separator = arguments.iter().position(|argument| argument == "--").ok_or_else(usage)?;
    let (cgroups, [_, program, rest @ ..]) = arguments.split_at(separator) else { return Err(usage()) };
    for cgroup in cgroups.iter().map(Path::new) {
        fs::write(cgroup.join("cgroup.procs"), process::id().to_string())
            .map_err(|error| failed("join", cgroup, error))?;
    }
    Err(failed("run", Path::new(program), Command::new(program).args(rest).exec()))
}

fn sweep(directory: &Path, cgroups: &[OsString]) -> io::Result<()> {
    io::copy(&mut io::stdin(), &mut io::sink())?;
    let deadline = Instant::now() + DRAIN_TIMEOUT;
    loop {
        // Every hierarchy is visited in every round: the freezer's may hold what keeps the others busy.
        let outcomes: Vec<_> = cgroups.iter().map(|cgroup| remove_cgroup(Path::new(cgroup))).collect();
        match outcomes.into_iter().collect::<io::Result<()>>() {
            Ok(()) => break,
            Err(error) if Instant::now() > deadline => return Err(error),
            Err(_) => thread::sleep(Duration::from_millis(50)),
        }
    }
    match fs::remove_dir_all(directory) {
        Err(error) if error.kind() != io::ErrorKind::NotFound => Err(failed("remove", directory, error)),
        _ => Ok(()),
    }
}

fn remove_cgroup(cgroup: &Path) -> io::Result<()> {
    if !cgroup.exists() {
        return Ok(());
    }
    // runc freezes a container while it updates it, and under cgroup v1 a frozen process cannot die.
    let freezer = cgroup.join("freezer.state");
    if freezer.exists() {
        fs::write(freezer, "THAWED")?;
    }
    for child in fs::read_dir(cgroup)?.flatten().map(|entry| entry.path()).filter(|path| path.is_dir()) {
        // A child that stays makes its parent stay, which is reported below.
        let _ = remove_cgroup(&child);
    }
    fs::remove_dir(cgroup).map_err(|error| failed("remove", cgroup, error))
}
