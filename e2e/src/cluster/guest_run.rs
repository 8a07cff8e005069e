//! Running a program that starts embedded clusters inside a guest, so that any machine can try them on cgroup v2.

use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::Stdio;

use anyhow::{Context, Result, ensure};

use super::cgroups::GUEST;
use super::sandbox::{SUPERVISOR, Sandbox};
use crate::guest::{Disk, Guest, IN_GUEST};
use crate::image::SLOW_STARTER;
use crate::{Dist, tools};

/// One for pods, and two for the daemons.
const CORES: u32 = 3;
/// What a cluster expects of any Linux machine.
const SYSTEM_PROGRAMS: [&str; 9] = ["cat", "env", "ln", "mount", "nsenter", "setsid", "taskset", "umount", "unshare"];
const SUCCESS: &str = "guest: succeeded";

/// What starts the containers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Runtime {
    /// The embedded cluster's usual one. Emulated, it is too slow for a fleet.
    Runc,
    Crun,
}

/// A program that was built on this machine, to be run in a guest that has no network.
pub struct GuestRun {
    pub program: PathBuf,
    pub arguments: Vec<String>,
    /// Further directories that it reads, which the guest gets at the same paths.
    pub directories: Vec<PathBuf>,
    pub runtime: Runtime,
}

impl GuestRun {
    /// Prints the guest's console, and fails if the program does.
    pub fn run(&self) -> Result<()> {
        // The sandbox ends the emulator and removes its disk, however this process ends.
        let sandbox = Sandbox::create(&[(tools::QEMU.name, tools::QEMU.locate()?)], false)?;
        let guest = Guest::new(sandbox.directory())?;
        self.fill(&guest.disk)?;

        let (mark, program) = (format!("{IN_GUEST}=1"), self.program.to_string_lossy());
        // The console is passed on a line at a time, so a progress bar would show only once it had ended.
        let command = ["run", "env", "HOME=/root", "TERM=dumb", &mark, &program].into_iter();
        let arguments: Vec<_> = command.chain(self.arguments.iter().map(String::as_str)).collect();
        // An API server that is starved as well as emulated misses its own deadlines, and exits.
        let mut emulator = sandbox.inside_group(GUEST, tools::QEMU.name)?;
        emulator.args(guest.into_flags(CORES, &arguments)?).args(["-serial", "stdio"]);
        let mut emulator = emulator.stdin(Stdio::null()).stdout(Stdio::piped()).spawn().context("cannot run QEMU")?;

        let mut succeeded = false;
        for line in BufReader::new(emulator.stdout.take().context("no pipe from QEMU")?).split(b'\n') {
            let line = String::from_utf8_lossy(&line?).trim_end().to_owned();
            succeeded |= line == SUCCESS;
            println!("{line}");
        }
        emulator.wait()?;
        ensure!(succeeded, "{program} failed in the guest");
        Ok(())
    }

    fn fill(&self, disk: &Disk) -> Result<()> {
        let mut cluster_tools = tools::CONTROL_PLANE.iter().chain(tools::NODE);
        cluster_tools.try_for_each(|tool| disk.add_command(tool.name, &tool.locate()?))?;
        if self.runtime == Runtime::Crun {
            disk.add_command("runc", &tools::CRUN.locate()?)?;
        }
        SYSTEM_PROGRAMS.into_iter().try_for_each(|name| disk.add_command(name, &which::which(name)?))?;
        disk.add_cni_plugins(Path::new("/usr/lib/cni"))?;

        let dist = Dist::build()?;
        for file in [Path::new(SUPERVISOR), Path::new(SLOW_STARTER), &dist.binary, &dist.image_archive, &dist.chart] {
            disk.add_file(file, file)?;
        }
        self.directories.iter().try_for_each(|directory| disk.add_tree(directory, directory))?;
        disk.add_program(&self.program, &self.program)
    }
}
