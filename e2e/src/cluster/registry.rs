//! A registry of one image, as slow as a test wants it.

use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};

use super::{Cluster, REGISTRY};
use crate::Image;

/// Enough for containerd to see steady progress.
const PIECES: usize = 50;

impl Cluster {
    /// Serves `image` under every name at [`REGISTRY`]. Its layer takes `download_time` to arrive.
    pub fn serve_image(&self, image: Image, download_time: Duration) -> Result<()> {
        let binding = self.spawn_in_network(|| TcpListener::bind(REGISTRY).context("cannot open the registry"))?;
        let listener = binding.join().map_err(|_| anyhow!("opening the registry panicked"))??;
        let image = Arc::new(image);
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let image = image.clone();
                // The node reports a failed pull, and tries again.
                thread::spawn(move || drop(answer(client, &image, download_time)));
            }
        });
        Ok(())
    }
}

fn answer(mut client: TcpStream, image: &Image, download_time: Duration) -> Result<()> {
    let head: Vec<_> = BufReader::new(&client).lines().map_while(Result::ok).take_while(|l| !l.is_empty()).collect();
    let request = head.first().context("an empty request")?;
    let (blob, time) = [(&image.config, Duration::ZERO), (&image.layer, download_time)]
        .into_iter()
        .find(|(blob, _)| request.contains(&blob.digest()))
        .unwrap_or((&image.manifest, Duration::ZERO));
    write!(client, "HTTP/1.0 200 OK\r\nContent-Type: {}\r\n", blob.media_type)?;
    write!(client, "Content-Length: {}\r\nDocker-Content-Digest: {}\r\n\r\n", blob.bytes.len(), blob.digest())?;
    if request.starts_with("GET") {
        for piece in blob.bytes.chunks(blob.bytes.len().div_ceil(PIECES)) {
            thread::sleep(time / PIECES as u32);
            client.write_all(piece)?;
        }
    }
    Ok(())
}
