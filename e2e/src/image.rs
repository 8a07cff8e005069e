//! Container images that hold one static program.
//!
//! The same program always gives the same bytes, so an image's digest changes only when its content does.

use std::collections::BTreeMap;
use std::fs;
use std::io::Write;
use std::path::Path;

use anyhow::{Context, Result};
use flate2::Compression;
use flate2::write::GzEncoder;
use serde_json::{Value, json};

pub(crate) const SLOW_STARTER: &str = concat!(env!("OUT_DIR"), "/slowstart");
/// The user that distroless images call `nonroot`.
const USER: &str = "65532";
pub(crate) const READABLE: u32 = 0o644;
pub(crate) const EXECUTABLE: u32 = 0o755;

/// One addressable part of an image, as a registry would serve it.
#[derive(Clone)]
pub struct Blob {
    pub media_type: &'static str,
    pub bytes: Vec<u8>,
}

impl Blob {
    fn json(media_type: &'static str, value: &Value) -> Self {
        Self { media_type, bytes: value.to_string().into_bytes() }
    }

    /// `sha256:` and the hash of the bytes.
    pub fn digest(&self) -> String {
        format!("sha256:{}", sha256(&self.bytes))
    }

    fn descriptor(&self) -> Value {
        json!({"mediaType": self.media_type, "digest": self.digest(), "size": self.bytes.len()})
    }

    fn path(&self) -> String {
        format!("blobs/sha256/{}", sha256(&self.bytes))
    }
}

/// An OCI image.
#[derive(Clone)]
pub struct Image {
    pub manifest: Blob,
    pub config: Blob,
    pub layers: Vec<Blob>,
    architecture: &'static str,
}

impl Image {
    /// An image whose only file is `program`, in the root directory and run with `arguments` as user 65532.
    pub fn of_program(program: &Path, arguments: &[&str]) -> Result<Self> {
        Self::for_architecture(architecture(), program, arguments)
    }

    /// The same, for a program of any architecture.
    pub(crate) fn for_architecture(architecture: &'static str, program: &Path, arguments: &[&str]) -> Result<Self> {
        let name = program.file_name().context("the program's path has no file name")?.to_string_lossy();
        let content = fs::read(program).with_context(|| format!("cannot read {}", program.display()))?;
        let files = tar([(&*name, EXECUTABLE, &content[..])])?;
        let layer = Blob { media_type: "application/vnd.oci.image.layer.v1.tar+gzip", bytes: gzip(&files)? };

        let path = format!("/{name}");
        let entry_point = [&[path.as_str()], arguments].concat();
        let config = json!({
            "architecture": architecture,
            "os": "linux",
            "config": {"Entrypoint": entry_point, "User": USER},
            "rootfs": {"type": "layers", "diff_ids": [format!("sha256:{}", sha256(&files))]},
        });
        Ok(Self::of_parts(architecture, &config, vec![layer]))
    }

    fn of_parts(architecture: &'static str, config: &Value, layers: Vec<Blob>) -> Self {
        let config = Blob::json("application/vnd.oci.image.config.v1+json", config);
        let media_type = "application/vnd.oci.image.manifest.v1+json";
        let manifest = json!({
            "schemaVersion": 2,
            "mediaType": media_type,
            "config": config.descriptor(),
            "layers": layers.iter().map(Blob::descriptor).collect::<Value>(),
        });
        Self { manifest: Blob::json(media_type, &manifest), config, layers, architecture }
    }

    /// The image under a tiny last layer that holds `mark`, and so is shared with no other. It takes no CPU to unpack.
    pub(crate) fn marked(&self, mark: &str) -> Result<Self> {
        let bytes = tar([("mark", READABLE, mark.as_bytes())])?;
        let layer = Blob { media_type: "application/vnd.oci.image.layer.v1.tar", bytes };
        let mut config: Value = serde_json::from_slice(&self.config.bytes)?;
        config["rootfs"]["diff_ids"].as_array_mut().context("the image lists no layers")?.push(layer.digest().into());
        Ok(Self::of_parts(self.architecture, &config, [&self.layers[..], &[layer]].concat()))
    }

    /// The slow starter. `pause` as the first argument makes it idle; other arguments only change the digest.
    pub fn slow_starter(arguments: &[&str]) -> Result<Self> {
        Self::of_program(Path::new(SLOW_STARTER), arguments)
    }

    /// The slow starter under another file name, so that a node which has it must still download the layer.
    pub fn slow_starter_with_own_layer() -> Result<Self> {
        let directory = tempfile::tempdir()?;
        let program = directory.path().join("slowstart-copy");
        fs::copy(SLOW_STARTER, &program).context("cannot copy the slow starter")?;
        Self::of_program(&program, &[])
    }

    /// An OCI archive that names the image `reference` (`repository:tag`).
    pub fn archive(&self, reference: &str) -> Result<Vec<u8>> {
        write_archive(reference, &self.manifest, &[self])
    }

    /// An OCI archive in which `reference` names an index of the `images`, so that each node pulls its own.
    pub(crate) fn archive_of_all(images: &[&Self], reference: &str) -> Result<Vec<u8>> {
        let entry = |image: &&Self| {
            let mut entry = image.manifest.descriptor();
            entry["platform"] = json!({"os": "linux", "architecture": image.architecture});
            entry
        };
        let media_type = "application/vnd.oci.image.index.v1+json";
        let manifests: Vec<_> = images.iter().map(entry).collect();
        let index = json!({"schemaVersion": 2, "mediaType": media_type, "manifests": manifests});
        write_archive(reference, &Blob::json(media_type, &index), images)
    }
}

/// `root` is the manifest of the only image, or an index of them all.
fn write_archive(reference: &str, root: &Blob, images: &[&Image]) -> Result<Vec<u8>> {
    let (_, tag) = reference.rsplit_once(':').with_context(|| format!("the image {reference} has no tag"))?;
    let mut entry = root.descriptor();
    entry["annotations"] = json!({"io.containerd.image.name": reference, "org.opencontainers.image.ref.name": tag});
    let index = json!({"schemaVersion": 2, "manifests": [entry]}).to_string();
    // `docker load` reads this in place of the index, and it has room for one architecture.
    let first = images.first().context("an archive needs an image")?;
    let layers: Vec<_> = first.layers.iter().map(Blob::path).collect();
    let docker = json!([{"Config": first.config.path(), "RepoTags": [reference], "Layers": layers}]);
    let docker = docker.to_string();

    let parts = images.iter().flat_map(|image| [&image.manifest, &image.config].into_iter().chain(&image.layers));
    let blobs: BTreeMap<_, _> = parts.chain([root]).map(|blob| (blob.path(), &blob.bytes[..])).collect();
    let mut files = vec![
        ("oci-layout", &br#"{"imageLayoutVersion":"1.0.0"}"#[..]),
        ("index.json", index.as_bytes()),
        ("manifest.json", docker.as_bytes()),
    ];
    files.extend(blobs.iter().map(|(path, bytes)| (path.as_str(), *bytes)));
    tar(files.into_iter().map(|(path, content)| (path, READABLE, content)))
}

pub(crate) fn sha256(bytes: &[u8]) -> String {
    hex::encode(ring::digest::digest(&ring::digest::SHA256, bytes))
}

fn architecture() -> &'static str {
    match std::env::consts::ARCH {
        "x86_64" => "amd64",
        "aarch64" => "arm64",
        other => other,
    }
}

pub(crate) fn gzip(bytes: &[u8]) -> Result<Vec<u8>> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::default());
    encoder.write_all(bytes)?;
    Ok(encoder.finish()?)
}

/// Each file is a path, a mode and its content.
pub(crate) fn tar<'a>(files: impl IntoIterator<Item = (&'a str, u32, &'a [u8])>) -> Result<Vec<u8>> {
    let mut archive = tar::Builder::new(Vec::new());
    for (path, mode, content) in files {
        let mut header = tar::Header::new_ustar();
        header.set_size(content.len() as u64);
        header.set_mode(mode);
        header.set_uid(0);
        header.set_gid(0);
        archive.append_data(&mut header, path, content)?;
    }
    Ok(archive.into_inner()?)
}
