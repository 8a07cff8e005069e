//! Packages from conda-forge, pinned by file name and hash.
//!
//! They hold Go programs that need nothing but the C library, so there is nothing to solve or to relocate.

use std::io::{Cursor, Read};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use rattler_conda_types::{Channel, ChannelConfig, Subdir};
use ureq::tls::{RootCerts, TlsConfig};

use crate::image::sha256;

pub(super) struct Package {
    pub name: &'static str,
    sha256: &'static str,
}

pub(super) const KUBERNETES_SERVER: Package = Package {
    name: "kubernetes-server-1.34.3-h6950dcc_0",
    sha256: "631a0431adb3dde7c9599b4dc0f8b8b2c53d2c7bb3b1dc558f66adef0024c907",
};
pub(super) const KUBERNETES_NODE: Package = Package {
    name: "kubernetes-node-1.34.3-h6950dcc_0",
    sha256: "d1f62e267993e810823d9feecd9937b0295115d285a703e345630a9df4131c16",
};
pub(super) const KUBERNETES_CLIENT: Package = Package {
    name: "kubernetes-client-1.34.3-h6950dcc_0",
    sha256: "1d64241b9bc5bd6513094543b98e19ce80918b9df392cee6e001aebaafadcc8e",
};
pub(super) const HELM: Package = Package {
    name: "kubernetes-helm-4.2.0-h519d9b9_0",
    sha256: "3ffe57d53a8e727ac8c896efad0c2cd334bda2aa9d79332a0b63beccbbff693b",
};

impl Package {
    pub fn unpack(&self, directory: &Path) -> Result<()> {
        ensure!(cfg!(target_arch = "x86_64"), "{} is pinned for amd64 only: put its programs on PATH", self.name);
        let channel = Channel::from_name("conda-forge", &ChannelConfig::default_with_root_dir(directory.to_owned()));
        let url = channel.platform_url(Subdir::Linux64).join(&format!("{}.conda", self.name))?;
        let bytes = download(url.as_str()).with_context(|| format!("cannot download {url}"))?;
        let actual = sha256(&bytes);
        ensure!(actual == self.sha256, "{url} has the SHA-256 {actual}, not {}", self.sha256);

        let mut package = zip::ZipArchive::new(Cursor::new(bytes))?;
        let files = zstd::Decoder::new(package.by_name(&format!("pkg-{}.tar.zst", self.name))?)?;
        tar::Archive::new(files).unpack(directory).with_context(|| format!("cannot unpack {}", self.name))
    }
}

fn download(url: &str) -> Result<Vec<u8>> {
    #[allow(deprecated, reason = "ring has no post-quantum key exchange, and these files are public and pinned")]
    let provider = rustls::crypto::ring::default_provider();
    let tls = TlsConfig::builder()
        .unversioned_rustls_crypto_provider(Arc::new(provider))
        .root_certs(RootCerts::PlatformVerifier)
        .build();
    let config = ureq::Agent::config_builder().tls_config(tls).timeout_global(Some(Duration::from_secs(900))).build();
    let mut bytes = Vec::new();
    config.new_agent().get(url).call()?.into_body().into_reader().read_to_end(&mut bytes)?;
    Ok(bytes)
}
