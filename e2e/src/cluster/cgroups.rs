//! The cluster's subtree of the machine's cgroups, under either version of the interface.
//!
//! ```text
//! NAME/daemons/DAEMON   one for each daemon and whatever it starts; on every core but the pods'
//! NAME/guest            the emulator of a guest; on every core
//! NAME/kubepods         the kubelet's; on the last core
//! ```

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use rustix::io::Errno;
use rustix::process::{Pid, Signal, kill_process};
use rustix::thread::{CpuSet, sched_getaffinity};
use walkdir::WalkDir;

use crate::wait_for;

pub(super) const MOUNT_POINT: &str = "/sys/fs/cgroup";
pub(super) const DAEMONS: &str = "daemons";
pub(super) const GUEST: &str = "guest";
pub(super) const PODS: &str = "kubepods";

pub(super) struct Hierarchy {
    /// As `/proc/self/cgroup` has them, such as `cpu,cpuacct` or `name=systemd`. Empty under version 2.
    pub controllers: String,
    root: PathBuf,
}

pub(super) struct Cgroups {
    hierarchies: Vec<Hierarchy>,
    pod_core: String,
    daemon_cores: String,
}

impl Cgroups {
    /// Decides where the subtree goes, without creating anything.
    pub fn plan(name: &str, shares_cores: bool) -> Result<Self> {
        let mount_point = Path::new(MOUNT_POINT);
        let hierarchies = if mount_point.join("cgroup.controllers").exists() {
            // Not under our own cgroup: one that holds processes cannot pass controllers to its children.
            vec![Hierarchy { controllers: String::new(), root: mount_point.join(name) }]
        } else {
            v1_hierarchies(&fs::read_to_string("/proc/self/cgroup")?, name)
        };
        ensure!(!hierarchies.is_empty(), "no cgroup hierarchy is mounted at {MOUNT_POINT}");

        let allowed = sched_getaffinity(None)?;
        let mut cores: Vec<_> = (0..CpuSet::MAX_CPU).filter(|&n| allowed.is_set(n)).map(|n| n.to_string()).collect();
        let pod_core = cores.pop().context("this process may run on no core")?;
        if shares_cores || cores.is_empty() {
            cores.push(pod_core.clone());
        }
        Ok(Self { hierarchies, pod_core, daemon_cores: cores.join(",") })
    }

    pub fn is_v2(&self) -> bool {
        self.hierarchies[0].controllers.is_empty()
    }

    pub fn hierarchies(&self) -> &[Hierarchy] {
        &self.hierarchies
    }

    pub fn daemon_cores(&self) -> &str {
        &self.daemon_cores
    }

    /// The directories of `group`, a path within the subtree, in every hierarchy.
    pub fn paths(&self, group: impl AsRef<Path>) -> Vec<PathBuf> {
        self.hierarchies.iter().map(|hierarchy| hierarchy.root.join(&group)).collect()
    }

    /// The subtree's directory in the hierarchy that has `controller`.
    pub fn root_of(&self, controller: &str) -> Result<&Path> {
        let has_it = |hierarchy: &&Hierarchy| self.is_v2() || hierarchy.controllers.split(',').any(|c| c == controller);
        let hierarchy = self.hierarchies.iter().find(has_it);
        Ok(&hierarchy.with_context(|| format!("this machine has no {controller} cgroup controller"))?.root)
    }

    pub fn create_group(&self, group: &str) -> Result<()> {
        self.paths(group).iter().try_for_each(|path| {
            fs::create_dir_all(path).with_context(|| format!("cannot create the cgroup {}", path.display()))
        })
    }

    /// Creates the top of the subtree, weighted so that a build beside the cluster disturbs it little.
    pub fn create_root(&self) -> Result<()> {
        self.create_group("")?;
        if self.is_v2() {
            delegate(Path::new(MOUNT_POINT))?;
            return write(self.root_of("cpu")?, "cpu.weight", "1000");
        }
        // A new cpuset has no cores and no memory nodes, and so can hold no process.
        let cpuset = self.root_of("cpuset")?;
        for file in ["cpuset.cpus", "cpuset.mems"] {
            write(cpuset, file, &read(&cpuset.join(".."), file)?)?;
        }
        write(cpuset, "cgroup.clone_children", "1")?;
        write(self.root_of("cpu")?, "cpu.shares", "10240")
    }

    /// Moves the processes that made the cgroup namespace out of its top, and sets up the daemons' branch.
    pub fn create_branches(&self) -> Result<()> {
        let founders = self.processes("");
        self.create_group("init")?;
        for path in self.paths("init") {
            founders.iter().try_for_each(|pid| write(&path, "cgroup.procs", &pid.to_string()))?;
        }
        self.create_group(DAEMONS)?;
        let (root, daemons) = (self.root_of("cpuset")?, self.root_of("cpuset")?.join(DAEMONS));
        if self.is_v2() {
            delegate(root)?;
            delegate(&daemons)?;
        }
        write(&daemons, "cpuset.cpus", &self.daemon_cores)
    }

    /// Confines pods to their core. Fails until the kubelet has made its groups, since it would undo an earlier change.
    pub fn pin_pods(&self) -> Result<()> {
        let pods = self.root_of("cpuset")?.join(PODS);
        // Under version 1 a parent cannot give up cores that its children still have.
        ["besteffort", "burstable", ""].iter().try_for_each(|qos| write(&pods.join(qos), "cpuset.cpus", &self.pod_core))
    }

    /// The first group called `name` among the pods', as a path within the subtree.
    pub fn find_among_pods(&self, name: &str) -> Result<PathBuf> {
        let root = self.root_of("memory")?;
        let found = WalkDir::new(root.join(PODS)).into_iter().flatten().find(|entry| entry.file_name() == name);
        Ok(found.with_context(|| format!("no pod has the cgroup {name}"))?.path().strip_prefix(root)?.to_owned())
    }

    /// The processes in and under `group`.
    pub fn processes(&self, group: impl AsRef<Path>) -> Vec<i32> {
        let Ok(root) = self.root_of("memory") else { return Vec::new() };
        let entries = WalkDir::new(root.join(group)).into_iter().flatten();
        // A group may vanish while it is being read.
        let lists =
            entries.filter(|entry| entry.file_name() == "cgroup.procs").flat_map(|e| fs::read_to_string(e.path()));
        lists.flat_map(|list| list.lines().flat_map(str::parse).collect::<Vec<i32>>()).collect()
    }

    /// Signals the processes in and under `group`, and returns how many there were.
    pub fn signal(&self, group: impl AsRef<Path>, signal: Signal) -> Result<usize> {
        let processes = self.processes(group);
        for pid in processes.iter().copied().filter_map(Pid::from_raw) {
            match kill_process(pid, signal) {
                Ok(()) | Err(Errno::SRCH) => {}
                Err(error) => return Err(error).with_context(|| format!("cannot send {signal:?} to {pid:?}")),
            }
        }
        Ok(processes.len())
    }

    /// Kills until nothing is left in or under `groups`.
    pub fn kill(&self, groups: &[&str]) -> Result<()> {
        wait_for(&format!("the processes of {groups:?} to die"), Duration::from_secs(60), || {
            Ok(groups.iter().map(|group| self.signal(group, Signal::KILL)).sum::<Result<usize>>()? == 0)
        })
    }
}

/// The subtree goes under our own cgroups, so that the limits which we run under hold for it too.
fn v1_hierarchies(membership: &str, name: &str) -> Vec<Hierarchy> {
    let hierarchy = |line: &str| {
        let (controllers, own) = line.split_once(':')?.1.split_once(':').filter(|(names, _)| !names.is_empty())?;
        let mount_point = Path::new(MOUNT_POINT).join(controllers.trim_start_matches("name="));
        // A container without a cgroup namespace has its own cgroup mounted as the top.
        let parent = [mount_point.join(own.trim_start_matches('/')), mount_point].into_iter().find(|p| p.is_dir())?;
        Some(Hierarchy { controllers: controllers.to_owned(), root: parent.join(name) })
    };
    membership.lines().filter_map(hierarchy).collect()
}

/// Gives the children of a version 2 group the controllers that the kubelet and runc use.
fn delegate(group: &Path) -> Result<()> {
    let available = read(group, "cgroup.controllers")?;
    let used =
        available.split_whitespace().filter(|c| ["cpu", "cpuset", "hugetlb", "io", "memory", "pids"].contains(c));
    write(group, "cgroup.subtree_control", &used.map(|name| format!("+{name}")).collect::<Vec<_>>().join(" "))
}

pub(super) fn read(group: &Path, file: &str) -> Result<String> {
    fs::read_to_string(group.join(file)).with_context(|| format!("cannot read {file} of {}", group.display()))
}

fn write(group: &Path, file: &str, value: &str) -> Result<()> {
    fs::write(group.join(file), value).with_context(|| format!("cannot set {file} of {} to {value}", group.display()))
}
