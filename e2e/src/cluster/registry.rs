//! A registry that is as slow as a test wants it. Its downloads share one link, and cost time but hardly any CPU.

use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};

use super::{Cluster, REGISTRY};
use crate::{Image, Run, wait_for};

/// How long a download has the link before another may. It is short enough for containerd to see steady progress.
const TURN: Duration = Duration::from_millis(100);
/// What a registry takes to resolve a tag.
const ROUND_TRIP: Duration = Duration::from_millis(200);

pub(crate) struct ServedImage {
    /// `None` for every name.
    pub name: Option<String>,
    pub image: Image,
    /// Of its last layer, with the link to itself.
    pub download_time: Duration,
}

impl Cluster {
    /// Serves `image` under every name at [`REGISTRY`]. Its last layer takes `download_time` to arrive.
    pub fn serve_image(&self, image: Image, download_time: Duration) -> Result<()> {
        self.serve_images(vec![ServedImage { name: None, image, download_time }])
    }

    /// A cluster has one registry, so this can be called once.
    pub(crate) fn serve_images(&self, images: Vec<ServedImage>) -> Result<()> {
        let binding = self.spawn_in_network(|| TcpListener::bind(REGISTRY).context("cannot open the registry"))?;
        let listener = binding.join().map_err(|_| anyhow!("opening the registry panicked"))??;
        let registry = Arc::new(Registry { images, link: Mutex::new(()) });
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let registry = registry.clone();
                // The node reports a failed pull, and tries again.
                thread::spawn(move || drop(registry.answer(client)));
            }
        });
        Ok(())
    }

    /// Removes all that the first node has pulled from [`REGISTRY`]. No pod may be using it.
    pub(crate) fn remove_pulled_images(&self) -> Result<()> {
        let ctr = |verb: &[&str], names: &[&str]| {
            self.sandbox.inside("ctr").arg("--namespace=k8s.io").args(verb).args(names).run()
        };
        // An image goes by its tag, its digest and its ID. The columns are name, type and digest.
        let listing = ctr(&["images", "list"], &[])?;
        let images = rows(&listing);
        let pulled: Vec<_> = images.iter().filter(|row| row[0].starts_with(REGISTRY)).map(|row| row[2]).collect();
        let names: Vec<_> = images.iter().filter(|row| pulled.contains(&row[2])).map(|row| row[0]).collect();
        if names.is_empty() {
            return Ok(());
        }
        // A dead container keeps its layers, and the kubelet may take a minute to collect it.
        wait_for("the images' containers to go", Duration::from_secs(90), || {
            let listing = ctr(&["containers", "list"], &[])?;
            let dead: Vec<_> = rows(&listing).iter().filter(|row| names.contains(&row[1])).map(|row| row[0]).collect();
            Ok(dead.is_empty() || ctr(&["containers", "delete"], &dead).map(|_| true)?)
        })?;
        ctr(&["images", "delete", "--sync"], &names).map(drop)
    }
}

/// The first three columns of one of `ctr`'s tables.
fn rows(table: &str) -> Vec<[&str; 3]> {
    let cells = table.lines().skip(1).map(str::split_whitespace);
    cells.filter_map(|mut cells| Some([cells.next()?, cells.next()?, cells.next()?])).collect()
}

struct Registry {
    images: Vec<ServedImage>,
    link: Mutex<()>,
}

impl Registry {
    fn answer(&self, mut client: TcpStream) -> Result<()> {
        let lines = BufReader::new(&client).lines().map_while(Result::ok);
        let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
        let request = head.first().context("an empty request")?;
        let is_asked_for =
            |served: &&ServedImage| served.name.as_ref().is_none_or(|name| request.contains(&format!("/v2/{name}/")));
        let Some(ServedImage { image, download_time, .. }) = self.images.iter().find(is_asked_for) else {
            return Ok(client.write_all(b"HTTP/1.0 404 Not Found\r\n\r\n")?);
        };
        if !request.contains("sha256:") {
            thread::sleep(ROUND_TRIP);
        }
        let mut blobs = image.layers.iter().chain([&image.config]);
        let blob = blobs.find(|blob| request.contains(&blob.digest())).unwrap_or(&image.manifest);
        write!(client, "HTTP/1.0 200 OK\r\nContent-Type: {}\r\n", blob.media_type)?;
        write!(client, "Content-Length: {}\r\nDocker-Content-Digest: {}\r\n\r\n", blob.bytes.len(), blob.digest())?;
        if !request.starts_with("GET") {
            return Ok(());
        }
        let is_last_layer = image.layers.last().is_some_and(|last| std::ptr::eq(last, blob));
        self.send(&mut client, &blob.bytes, if is_last_layer { *download_time } else { Duration::ZERO })
    }

    fn send(&self, client: &mut TcpStream, mut bytes: &[u8], time: Duration) -> Result<()> {
        for turns_left in (1..=time.as_millis().div_ceil(TURN.as_millis()) as usize).rev() {
            let link = self.link.lock();
            thread::sleep(TURN);
            drop(link);
            let piece;
            (piece, bytes) = bytes.split_at(bytes.len() / turns_left);
            client.write_all(piece)?;
        }
        Ok(client.write_all(bytes)?)
    }
}
