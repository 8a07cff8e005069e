//! The waiter as a real process.
#![cfg(target_os = "linux")]

use std::fs;
use std::io::{BufRead, BufReader};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::time::{Duration, Instant};

use rampmeter_core::{Report, Went};
use tempfile::TempDir;

const HOLD: &str = r#"{"v":1,"seq":1,"order":"hold","holdMs":600000,"place":0}"#;
const GO: &str = r#"{"v":1,"seq":2,"order":"go"}"#;

struct Waiter {
    folder: TempDir,
    process: Child,
    log: BufReader<ChildStdout>,
}

impl Waiter {
    fn start(ticket: &[u8], more: &[&str]) -> Self {
        let folder = TempDir::new().unwrap();
        fs::write(folder.path().join("ticket"), ticket).unwrap();
        fs::write(folder.path().join("report"), "").unwrap();
        let mut command = Command::new(env!("CARGO_BIN_EXE_rampmeter"));
        command.args(["wait", "--ticket=ticket", "--report=report"]).args(more).current_dir(&folder);
        let mut process = command.stdout(Stdio::piped()).spawn().unwrap();
        Self { log: BufReader::new(process.stdout.take().unwrap()), folder, process }
    }

    fn next_line(&mut self) -> String {
        let mut line = String::new();
        self.log.read_line(&mut line).unwrap();
        line
    }

    /// As the kubelet does it: all at once.
    fn give(&self, ticket: &str) {
        fs::write(self.folder.path().join("new"), ticket).unwrap();
        fs::rename(self.folder.path().join("new"), self.folder.path().join("ticket")).unwrap();
    }

    fn went(mut self) -> Went {
        assert_eq!(self.process.wait().unwrap().code(), Some(0));
        Report::parse(&fs::read_to_string(self.folder.path().join("report")).unwrap()).unwrap().went
    }
}

#[test]
fn it_holds_until_its_ticket_says_go() {
    let mut waiter = Waiter::start(HOLD.as_bytes(), &[]);
    assert!(waiter.next_line().contains("hold"));
    waiter.give(GO);
    assert_eq!(waiter.went(), Went::Ticket);
}

#[test]
fn it_lives_long_enough_for_any_runtime_to_see_its_exit() {
    let began = Instant::now();
    assert_eq!(Waiter::start(GO.as_bytes(), &[]).went(), Went::Ticket);
    assert!(began.elapsed() >= Duration::from_millis(100));
}

#[test]
fn an_unreadable_ticket_is_named_and_outlived() {
    let newer = br#"{"v":2,"seq":1,"order":"go"}"#;
    for (ticket, words) in [(&b"\xff{"[..], "garbled"), (newer, "version 2"), (&[b' '; 1 << 20], "longer than")] {
        let mut waiter = Waiter::start(ticket, &[]);
        assert!(waiter.next_line().contains(words), "{words}");
        waiter.give(GO);
        assert_eq!(waiter.went(), Went::Ticket);
    }
}

#[test]
fn without_a_controller_it_paces_itself_or_meets_its_deadline() {
    let run_out = br#"{"v":1,"seq":1,"order":"hold","holdMs":1,"place":0}"#;
    assert_eq!(Waiter::start(run_out, &["--blind"]).went(), Went::SelfPaced);
    let impatient = br#"{"v":1,"seq":1,"order":"hold","holdMs":600000,"maxWaitMs":200}"#;
    assert_eq!(Waiter::start(impatient, &[]).went(), Went::Deadline);
}

#[test]
fn sigterm_ends_it_with_143() {
    let mut waiter = Waiter::start(HOLD.as_bytes(), &[]);
    waiter.next_line();
    let process = rustix::process::Pid::from_child(&waiter.process);
    rustix::process::kill_process(process, rustix::process::Signal::TERM).unwrap();
    assert_eq!(waiter.process.wait().unwrap().code(), Some(143));
}

#[test]
fn a_flag_that_it_does_not_know_lets_the_pod_start() {
    let mut waiter = Waiter::start(HOLD.as_bytes(), &["--from-a-newer-webhook"]);
    assert!(waiter.next_line().contains("letting the pod start"));
    assert_eq!(waiter.process.wait().unwrap().code(), Some(0));
}
