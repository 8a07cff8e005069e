//! A build for this machine: the static binary, its image and the packaged chart.
//!
//! It is built here, not in `xtask`, so that a cluster test run by itself never installs a stale build.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Mutex;

use anyhow::{Context, Result};

use crate::guest::is_guest;
use crate::{Image, Run, binary, tools, workspace_root};

const DIRECTORY: &str = "target/dist";
const FILES: [&str; 3] = ["rampmeter", "rampmeter-image.tar", "rampmeter-chart.tgz"];

/// The files under `target/dist`.
#[derive(Clone)]
pub struct Dist {
    pub binary: PathBuf,
    pub image_archive: PathBuf,
    pub compressed_image_bytes: usize,
    pub chart: PathBuf,
}

impl Dist {
    /// The image's name in the archive. `.test` is reserved, so no node can pull somebody else's image by it.
    pub const REPOSITORY: &str = "rampmeter.test/rampmeter";
    pub const TAG: &str = env!("CARGO_PKG_VERSION");

    /// Brings the files up to date, once in a process.
    pub fn build() -> Result<Self> {
        static BUILT: Mutex<Option<Dist>> = Mutex::new(None);
        let mut built = BUILT.lock().unwrap_or_else(|poisoned| poisoned.into_inner());
        let directory = workspace_root().join(DIRECTORY);
        match &*built {
            Some(dist) => Ok(dist.clone()),
            // A guest is given the files, and has no compiler.
            None if is_guest() => Self::of_files(&directory),
            None => {
                Self::write_files(&directory, &binary::compile()?, workspace_root(), Self::TAG)?;
                Ok(built.insert(Self::of_files(&directory)?).clone())
            }
        }
    }

    /// The build of an earlier commit, whose image has the commit as its tag. It is made once, and then kept.
    pub fn of_commit(commit: &str) -> Result<Self> {
        let directory = tools::cached(&format!("rampmeter-{commit}"), |directory| {
            let source = tempfile::tempdir()?;
            let archive = source.path().join("source.tar");
            let mut git = Command::new("git");
            git.current_dir(workspace_root()).args(["archive", commit, "--output"]).arg(&archive);
            git.run().context("a shallow clone lacks earlier commits: run `git fetch --unshallow`")?;
            let mut archive = tar::Archive::new(fs::File::open(archive)?);
            // With the commit's own times, cargo would take the build of another commit for an up-to-date one.
            archive.set_preserve_mtime(false);
            archive.unpack(source.path())?;
            Self::write_files(directory, &binary::compile_copy(source.path())?, source.path(), commit)
        })?;
        Self::of_files(&directory)
    }

    fn of_files(directory: &Path) -> Result<Self> {
        let [binary, image_archive, chart] = FILES.map(|name| directory.join(name));
        let archive = fs::File::open(&image_archive).with_context(|| format!("cannot open {image_archive:?}"))?;
        let mut compressed_image_bytes = 0;
        for entry in tar::Archive::new(archive).entries_with_seek()? {
            let entry = entry?;
            if entry.path()?.starts_with("blobs") {
                compressed_image_bytes += entry.size() as usize;
            }
        }
        Ok(Self { binary, image_archive, compressed_image_bytes, chart })
    }

    fn write_files(directory: &Path, compiled: &Path, source: &Path, tag: &str) -> Result<()> {
        let dist = |name: &str| directory.join(name);
        fs::create_dir_all(directory).with_context(|| format!("cannot create {}", directory.display()))?;
        // Each file is renamed into place, because another process may be installing from the last build.
        let staging = tempfile::tempdir_in(directory)?;
        let staged = |name: &str| staging.path().join(name);

        let [binary, image_archive, chart] = FILES;
        fs::copy(compiled, staged(binary)).context("cannot copy the binary")?;
        let image = Image::of_program(&staged(binary), &[])?;
        fs::write(staged(image_archive), image.archive(&format!("{}:{tag}", Self::REPOSITORY))?)?;
        package_chart(&source.join("charts/rampmeter"), &staged(chart))?;
        for name in FILES {
            fs::rename(staged(name), dist(name)).with_context(|| format!("cannot write {}", dist(name).display()))?;
        }
        Ok(())
    }
}

pub(crate) fn package_chart(chart: &Path, destination: &Path) -> Result<()> {
    // Helm chooses the file's name, so it gets a directory to itself.
    let output = tempfile::tempdir()?;
    Command::new(tools::HELM.locate()?).arg("package").arg(chart).arg("--destination").arg(output.path()).run()?;
    let package = fs::read_dir(output.path())?.next().context("helm wrote no package")??;
    fs::copy(package.path(), destination).context("cannot copy the chart")?;
    Ok(())
}
