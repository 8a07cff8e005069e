//! Running other programs, with errors that say what was run and what it answered.

use std::env;
use std::io::{Seek, Write};
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

/// Runs a command to its end. Any exit status but zero is an error.
pub trait Run {
    /// Returns what it printed. Its standard error becomes part of the error.
    fn run(&mut self) -> Result<String>;
    /// Like [`Run::run`], with `input` on its standard input.
    fn run_with_input(&mut self, input: &[u8]) -> Result<String>;
    /// Lets it print to our own standard error, for commands that take long enough to need progress.
    fn run_visibly(&mut self) -> Result<()>;
}

impl Run for Command {
    fn run(&mut self) -> Result<String> {
        let output = self.output().with_context(|| format!("cannot run `{}`", describe(self)))?;
        let complaint = String::from_utf8_lossy(&output.stderr);
        ensure!(output.status.success(), "`{}` failed ({}): {}", describe(self), output.status, complaint.trim());
        Ok(String::from_utf8_lossy(&output.stdout).into_owned())
    }

    fn run_with_input(&mut self, input: &[u8]) -> Result<String> {
        // Unlike a pipe, a file cannot deadlock against a command that prints before it has read everything.
        let mut file = tempfile::tempfile().context("cannot create a temporary file")?;
        file.write_all(input)?;
        file.rewind()?;
        self.stdin(file).run()
    }

    fn run_visibly(&mut self) -> Result<()> {
        let status = self
            .stdin(Stdio::null())
            .stdout(std::io::stderr())
            .status()
            .with_context(|| format!("cannot run `{}`", describe(self)))?;
        ensure!(status.success(), "`{}` failed ({status})", describe(self));
        Ok(())
    }
}

/// The command line, without the wrappers that end in a `--` of their own.
fn describe(command: &Command) -> String {
    let words: Vec<_> =
        [command.get_program()].into_iter().chain(command.get_args()).map(|word| word.to_string_lossy()).collect();
    let separator = words.iter().position(|word| word == "--").filter(|_| words[0] == "nsenter");
    words[separator.map_or(0, |index| index + 1)..].join(" ")
}

/// The directory of the workspace that this crate was built from.
pub fn workspace_root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("this package is inside the workspace")
}

/// `cargo`, in the workspace.
pub fn cargo() -> Command {
    let mut command = Command::new(env::var_os("CARGO").unwrap_or_else(|| "cargo".into()));
    command.current_dir(workspace_root());
    // Cargo gave these to us. Some build scripts watch them, and would run again whenever the caller differs.
    for (name, _) in env::vars_os() {
        if ["CARGO_PKG_", "CARGO_MANIFEST_", "OUT_DIR"].iter().any(|ours| name.to_string_lossy().starts_with(ours)) {
            command.env_remove(name);
        }
    }
    command
}
