//! The commands that need Linux, on other systems: each says what to do instead.

pub mod bench {
    pub fn run(_: Option<crate::Benchmark>, _: &crate::WakeOptions, _: u64, _: u64) -> anyhow::Result<()> {
        crate::host::require_cluster_support()
    }
}

pub mod demo {
    pub use crate::host::require_cluster_support as run;
}

pub mod dist {
    pub fn run() -> anyhow::Result<()> {
        anyhow::bail!(
            "the static binary can be built only on Linux.\n\
             Build the image from the Containerfile, and package the chart with `helm package charts/rampmeter`."
        )
    }
}

pub mod guest {
    pub fn run(_: crate::InGuest) -> anyhow::Result<()> {
        crate::host::require_cluster_support()
    }
}

pub mod lint {
    pub fn run() -> anyhow::Result<()> {
        eprintln!(
            "\nSKIPPED cargo-deny and the linters of the workflows and the chart: they are fetched only on Linux."
        );
        Ok(())
    }
}

pub mod release {
    pub fn run(_: crate::Publication) -> anyhow::Result<()> {
        anyhow::bail!("a release is built on Debian or Ubuntu, on amd64.")
    }
}
