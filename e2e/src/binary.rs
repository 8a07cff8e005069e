//! Compiling rampmeter's static binary.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use serde_json::Value;

use crate::{Run, cargo, tools};

const ARM64: &str = "aarch64-unknown-linux-gnu";

/// For this machine.
pub(crate) fn compile() -> Result<PathBuf> {
    build(cargo(), &target_directory()?, env!("TARGET_TRIPLE"))
}

/// For this machine, from another copy of the source. It shares our compiled dependencies. Its own crates are not
/// optimised, which saves minutes, and keeps cargo from mistaking them for ours.
pub(crate) fn compile_copy(source: &Path) -> Result<PathBuf> {
    let mut cargo = cargo();
    cargo.current_dir(source);
    for part in ["", "-api", "-controller", "-core", "-planner", "-waiter"] {
        cargo.arg(format!("--config=profile.release.package.rampmeter{part}.opt-level=0"));
    }
    build(cargo, &target_directory()?, env!("TARGET_TRIPLE"))
}

/// For arm64, on an amd64 machine.
pub(crate) fn cross_compile() -> Result<PathBuf> {
    let mut cargo = cargo();
    cargo.env("CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER", tools::ARM64_COMPILER.locate()?);
    let library = Command::new("rustc").args(["--print=target-libdir", "--target", ARM64]).run()?;
    if !Path::new(library.trim()).exists() {
        // A ready-made library must be of the compiler's exact version, so it is built from that version's source.
        eprintln!("Rust's library for arm64 is built too. `rustup target add {ARM64}` would save that.");
        cargo.env("RUSTC", tools::rustc_with_source()?).env("RUSTC_BOOTSTRAP", "1").arg("-Zbuild-std");
        // rustup points this at its own toolchain, which the fetched compiler would then take for its own.
        cargo.env_remove("LD_LIBRARY_PATH");
    }
    // In a shared directory, these settings would make the next build for this machine start from nothing.
    build(cargo, &target_directory()?.join("arm64"), ARM64)
}

fn build(mut cargo: Command, directory: &Path, target: &str) -> Result<PathBuf> {
    // With an explicit target the flag spares build scripts and procedural macros, which cannot be static.
    cargo
        .env("RUSTFLAGS", "-C target-feature=+crt-static")
        .env_remove("CARGO_ENCODED_RUSTFLAGS")
        .args(["build", "--release", "--target", target, "-p", "rampmeter", "--target-dir"])
        .arg(directory)
        .run_visibly()?;
    Ok(directory.join(target).join("release/rampmeter"))
}

fn target_directory() -> Result<PathBuf> {
    let metadata: Value = serde_json::from_str(&cargo().args(["metadata", "--no-deps", "--format-version=1"]).run()?)?;
    Ok(metadata["target_directory"].as_str().context("cargo named no target directory")?.into())
}
