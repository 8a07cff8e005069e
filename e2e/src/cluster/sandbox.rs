//! The namespaces, cgroups and directory that hold a cluster, and the means to run programs in them.
//!
//! Nothing here depends on a destructor having run. Two processes each read a pipe that only the owner holds open:
//! the first process of the PID namespace, whose exit makes the kernel end all the others and drop their mounts, and
//! the supervisor, which then removes the cgroups and the directory.

use std::ffi::OsString;
use std::fs::{self, DirBuilder, File};
use std::os::fd::AsFd;
use std::os::unix::fs::{DirBuilderExt, symlink};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::thread::{self, JoinHandle};
use std::time::Duration;
use std::{env, iter};

use anyhow::{Context, Result, ensure};
use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};

use super::cgroups::{Cgroups, DAEMONS};
use crate::guest::is_guest;
use crate::{Run, wait_for};

pub(super) const SUPERVISOR: &str = concat!(env!("OUT_DIR"), "/supervisor");
/// `/tmp` is often in memory, and the user's choice of `TMPDIR` may be under a directory that the node hides.
const PARENT_DIRECTORY: &str = "/var/tmp";

/// A child process that ends when its standard input closes.
struct Tethered(Child);

impl Tethered {
    fn spawn(command: &mut Command) -> Result<Self> {
        // In a process group of its own, Ctrl-C reaches it only through the pipe.
        let child = command.stdin(Stdio::piped()).stdout(Stdio::null()).process_group(0).spawn();
        Ok(Self(child.with_context(|| format!("cannot run {}", command.get_program().display()))?))
    }
}

impl Drop for Tethered {
    fn drop(&mut self) {
        // `wait` closes the pipe first. The child reports its own failures.
        let _ = self.0.wait();
    }
}

pub(super) struct Sandbox {
    /// `unshare`, the parent of the first process. It is not reaped before the end, so its ID is never another's.
    founder: Tethered,
    /// Declared after `founder`, so that it is dropped after it.
    _supervisor: Tethered,
    directory: PathBuf,
    cgroups: Cgroups,
    search_path: OsString,
    shares_cores: bool,
}

impl Sandbox {
    /// Inside, each of `programs` is found under its name, ahead of the rest of `PATH`.
    pub fn create(programs: &[(&str, PathBuf)], shares_cores: bool) -> Result<Self> {
        let name = format!("rampmeter-{:012x}", rand::random::<u64>() >> 16);
        let directory = Path::new(PARENT_DIRECTORY).join(&name);
        let cgroups = Cgroups::plan(&name, shares_cores)?;
        let supervisor =
            Tethered::spawn(Command::new(SUPERVISOR).arg("sweep").arg(&directory).args(cgroups.paths("")))?;

        DirBuilder::new().mode(0o700).create(&directory).with_context(|| format!("cannot create {directory:?}"))?;
        let bin = directory.join("bin");
        fs::create_dir(&bin)?;
        programs.iter().try_for_each(|(name, path)| symlink(path, bin.join(name)))?;
        let inherited = env::var_os("PATH").unwrap_or_default();
        let search_path = env::join_paths(iter::once(bin).chain(env::split_paths(&inherited)))?;

        cgroups.create_root()?;
        let founder = found_namespaces(&cgroups)?;
        cgroups.create_branches()?;
        Ok(Self { founder, _supervisor: supervisor, directory, cgroups, search_path, shares_cores })
    }

    pub fn directory(&self) -> &Path {
        &self.directory
    }

    pub fn cgroups(&self) -> &Cgroups {
        &self.cgroups
    }

    /// For a program that few tests need, so that the others don't fetch it.
    pub fn add_program(&self, name: &str, path: &Path) -> Result<()> {
        symlink(path, self.directory.join("bin").join(name)).with_context(|| format!("cannot add {name}"))
    }

    /// Writes a file under the cluster's directory.
    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> Result<()> {
        let path = self.directory.join(name);
        fs::create_dir_all(path.parent().unwrap_or(&self.directory))?;
        fs::write(&path, content).with_context(|| format!("cannot write {}", path.display()))
    }

    /// A command that sees the cluster's network but the machine's files. It ends with the cluster at the latest.
    pub fn client(&self, program: &str) -> Command {
        let mut command = self.with_environment("nsenter");
        command.args(self.entry_flags(&[])).args(["taskset", "--cpu-list", self.cgroups.daemon_cores(), program]);
        command
    }

    /// A command that runs wholly inside, in the cluster's directory.
    pub fn inside(&self, program: &str) -> Command {
        let mut command = self.with_environment("nsenter");
        command.args(self.inside_flags()).arg(program);
        command
    }

    /// Starts `program` inside, in a cgroup of that name and with its output added to `PROGRAM.log`.
    pub fn start_daemon(&self, program: &str, arguments: &[&str]) -> Result<()> {
        self.start_in_group(&daemon_group(program), program, arguments)
    }

    /// Like [`Sandbox::inside`], and in a cgroup of the subtree, where a build beside it takes little of its CPU.
    pub fn inside_group(&self, group: &str, program: &str) -> Result<Command> {
        self.cgroups.create_group(group)?;
        let mut command = self.with_environment(SUPERVISOR);
        command.arg("join").args(self.cgroups.paths(group));
        command.args(["--", "nsenter"]).args(self.inside_flags()).arg(program);
        Ok(command)
    }

    /// Like [`Sandbox::start_daemon`], in any cgroup of the subtree.
    pub fn start_in_group(&self, group: &str, program: &str, arguments: &[&str]) -> Result<()> {
        ensure!(self.cgroups.processes(group).is_empty(), "{program} is already running");
        let log = File::options().create(true).append(true).open(self.directory.join(format!("{program}.log")))?;
        self.inside_group(group, "setsid")?
            // The fork makes it a child of the first process: with a parent outside, it could delay the cluster's end.
            .args(["--fork", program])
            .args(arguments)
            .stdout(log.try_clone()?)
            .stderr(log)
            .run()
            .map(drop)
    }

    pub fn spawn_in_network<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> Result<T> + Send + 'static,
    ) -> Result<JoinHandle<Result<T>>> {
        let network = File::open(self.namespace("net")).context("cannot open the cluster's network namespace")?;
        Ok(thread::spawn(move || {
            move_into_link_name_space(network.as_fd(), Some(LinkNameSpaceType::Network))
                .context("cannot enter the cluster's network namespace")?;
            work()
        }))
    }

    fn with_environment(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command.env_clear().env("PATH", &self.search_path).env("HOME", &self.directory);
        command.env("KUBECONFIG", self.directory.join("kubeconfig"));
        if is_guest() || self.shares_cores {
            // Such a cluster is short of CPU and has memory to spare, so Go's collector should run less often.
            command.env("GOGC", "400");
        }
        command
    }

    fn namespace(&self, kind: &str) -> String {
        format!("/proc/{}/ns/{kind}", self.founder.0.id())
    }

    /// Flags for `nsenter`: the network and PID namespaces, and `more` as pairs of a flag and a kind.
    fn entry_flags(&self, more: &[(&str, &str)]) -> Vec<String> {
        let namespaces = [("net", "net"), ("pid", "pid_for_children")].iter().chain(more);
        namespaces.map(|(flag, kind)| format!("--{flag}={}", self.namespace(kind))).chain(["--".into()]).collect()
    }

    fn inside_flags(&self) -> Vec<String> {
        let mut flags = self.entry_flags(&[("mount", "mnt"), ("cgroup", "cgroup")]);
        flags.extend(["env".into(), format!("--chdir={}", self.directory.display())]);
        flags
    }
}

pub(super) fn daemon_group(program: &str) -> String {
    format!("{DAEMONS}/{program}")
}

fn found_namespaces(cgroups: &Cgroups) -> Result<Tethered> {
    let mut founder = Tethered::spawn(
        Command::new(SUPERVISOR)
            .arg("join")
            .args(cgroups.paths(""))
            .args(["--", "unshare", "--net", "--mount", "--cgroup", "--pid", "--fork", "--kill-child", "--mount-proc"])
            // With SIGCHLD ignored the kernel reaps orphans, which leaves the first process only the pipe to read.
            .args(["env", "--ignore-signal=CHLD", "cat"]),
    )?;
    let is_cat = |pid: &i32| fs::read_to_string(format!("/proc/{pid}/comm")).is_ok_and(|name| name.trim() == "cat");
    wait_for("the cluster's first process", Duration::from_secs(30), || {
        Ok(founder.0.try_wait()?.is_some() || cgroups.processes("").iter().any(is_cat))
    })?;
    ensure!(founder.0.try_wait()?.is_none(), "cannot create namespaces; a container has to be privileged for that");
    Ok(founder)
}
