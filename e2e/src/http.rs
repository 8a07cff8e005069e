//! One plain request, for threads in a cluster's network. No proxy setting of the machine applies there.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use anyhow::{Context, Result};

const TIMEOUT: Duration = Duration::from_secs(20);

/// Returns the body. In HTTP/1.0 it is never chunked, and ends with the connection.
pub fn get(address: &str, path: &str) -> Result<String> {
    let (mut stream, mut answer) = (TcpStream::connect_timeout(&address.parse()?, TIMEOUT)?, String::new());
    stream.set_read_timeout(Some(TIMEOUT))?;
    stream.write_all(format!("GET {path} HTTP/1.0\r\n\r\n").as_bytes())?;
    stream.read_to_string(&mut answer)?;
    let parts = answer
        .split_once("\r\n\r\n")
        .filter(|(head, _)| head.split(' ').nth(1).is_some_and(|code| code.starts_with('2')));
    Ok(parts.with_context(|| format!("{address}{path} answered {answer:.200}"))?.1.to_owned())
}
