//! The binary, with a text for its standard input.

use std::io::{Seek, Write};
use std::process::Command;

pub struct Outcome {
    pub is_success: bool,
    pub stdout: String,
    pub stderr: String,
}

pub fn rampmeter(arguments: &[&str], input: impl AsRef<[u8]>) -> Outcome {
    let mut file = tempfile::tempfile().unwrap();
    file.write_all(input.as_ref()).and_then(|()| file.rewind()).unwrap();
    let output =
        Command::new(env!("CARGO_BIN_EXE_rampmeter")).args(arguments).env_clear().stdin(file).output().unwrap();
    let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    Outcome { is_success: output.status.success(), stdout, stderr }
}

pub fn json_of(arguments: &[&str], input: impl AsRef<[u8]>) -> serde_json::Value {
    let outcome = rampmeter(&[arguments, &["-f", "-", "-o", "json"]].concat(), input);
    assert!(outcome.is_success, "{}", outcome.stderr);
    serde_json::from_str(&outcome.stdout).unwrap()
}
