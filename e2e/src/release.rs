//! Everything that a tagged release publishes.
//!
//! It is built here, not in `xtask`, so that a cluster test can install exactly what users download.

mod chart;
mod downloads;
mod ingredients;
mod trial;

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use self::ingredients::Ingredients;
use crate::image::sha256;
use crate::{Dist, Image, binary, workspace_root};

const DIRECTORY: &str = "target/publish";
const VERSION: &str = Dist::TAG;
const CHECKSUMS: &str = "SHA256SUMS";

/// Where a release will be published, and the parts of it that were built elsewhere.
pub struct ReleaseOptions {
    /// The image's repository, which the chart and `install.yaml` name.
    pub repository: String,
    /// The project's address on GitHub, under which the krew manifest expects the archives.
    pub homepage: String,
    /// The command line for macOS, by architecture. It can be linked only on a Mac.
    pub macos_binaries: Vec<(&'static str, PathBuf)>,
}

impl Default for ReleaseOptions {
    fn default() -> Self {
        Self {
            repository: Dist::REPOSITORY.into(),
            homepage: "https://rampmeter.test".into(),
            macos_binaries: Vec::new(),
        }
    }
}

/// The files under `target/publish`.
pub struct Release {
    pub directory: PathBuf,
    pub image_archive: PathBuf,
    pub chart: PathBuf,
    pub manifests: PathBuf,
    pub crds: PathBuf,
}

impl Release {
    pub fn build(options: &ReleaseOptions) -> Result<Self> {
        ensure!(cfg!(target_arch = "x86_64"), "a release is built on amd64, which also compiles it for arm64");
        let repository = &options.repository;
        ensure!(
            is_repository(repository),
            "{repository:?} is not an image repository: give it in lower case, with no scheme and no tag"
        );
        for (_, file) in &options.macos_binaries {
            ensure!(file.is_file(), "there is no binary for macOS at {}", file.display());
        }
        let (amd64, arm64) = (binary::compile()?, binary::cross_compile()?);
        trial::run_both(&amd64, &arm64)?;

        let directory = workspace_root().join(DIRECTORY);
        if directory.exists() {
            fs::remove_dir_all(&directory).with_context(|| format!("cannot empty {}", directory.display()))?;
        }
        fs::create_dir_all(&directory)?;
        let release = Self {
            image_archive: directory.join("rampmeter-image.tar"),
            chart: directory.join(format!("rampmeter-{VERSION}.tgz")),
            manifests: directory.join("install.yaml"),
            crds: directory.join("crds.yaml"),
            directory,
        };

        let images = [&Image::for_architecture("amd64", &amd64, &[])?, &Image::for_architecture("arm64", &arm64, &[])?];
        fs::write(&release.image_archive, Image::archive_of_all(&images, &format!("{repository}:{VERSION}"))?)?;
        chart::package(repository, &release.chart)?;
        fs::write(&release.manifests, chart::render(&release.chart)?)?;
        fs::write(&release.crds, chart::render_crds(&release.chart)?)?;

        let ingredients = Ingredients::read()?;
        fs::write(release.directory.join("rampmeter-sbom.cdx.json"), format!("{:#}\n", ingredients.sbom()))?;
        let linux = [("linux", "amd64", &*amd64), ("linux", "arm64", &*arm64)];
        let macos = options.macos_binaries.iter().map(|(architecture, file)| ("darwin", *architecture, &**file));
        downloads::write(
            &release.directory,
            linux.into_iter().chain(macos),
            &ingredients.licences()?,
            &options.homepage,
        )?;

        write_checksums(&release.directory)?;
        Ok(release)
    }
}

fn is_repository(text: &str) -> bool {
    let is_allowed = |character: char| matches!(character, 'a'..='z' | '0'..='9' | '.' | '_' | '-' | '/' | ':');
    // Only the registry may have a colon, before its port.
    let path = text.split_once('/').map_or(text, |(_, path)| path);
    text.chars().all(is_allowed) && !path.contains(':') && !text.split('/').any(str::is_empty)
}

/// In the form that `sha256sum --check` reads.
fn write_checksums(directory: &Path) -> Result<()> {
    let mut lines = String::new();
    for file in walkdir::WalkDir::new(directory).min_depth(1).sort_by_file_name() {
        let file = file?;
        lines += &format!("{}  {}\n", sha256(&fs::read(file.path())?), file.file_name().display());
    }
    Ok(fs::write(directory.join(CHECKSUMS), lines)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_repository_has_no_scheme_tag_or_capital() {
        assert!(["a.test/team/rampmeter", "a.test:5000/rampmeter", "rampmeter"].into_iter().all(is_repository));
        for wrong in ["", "https://a.test/rampmeter", "a.test/rampmeter:1", "a.test/Team/rampmeter", "a.test/", "a b"] {
            assert!(!is_repository(wrong), "{wrong}");
        }
    }
}
