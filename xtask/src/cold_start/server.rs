//! A read-only registry on loopback that holds one image at a time, and counts what it serves.
//!
//! It reads the socket itself because the engine tries TLS first. An HTTP library waits for that
//! greeting's line to end, and the engine's ten-second timeout would be part of every sample.

use std::collections::HashMap;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use crate::image::{Artifact, Blob};
use crate::oci::{Descriptor, Digest};
use crate::support::Result;

const TLS_HANDSHAKE: u8 = 0x16;
const MAX_REQUEST_BYTES: u64 = 1 << 16;
const CHUNK_BYTES: usize = 1 << 16;
/// How far the link may catch up after a sleep that took longer than was asked.
const SLACK: Duration = Duration::from_millis(5);

pub struct Server {
    pub host: String,
    shared: Shared,
}

#[derive(Clone)]
struct Shared(Arc<Mutex<State>>);

struct State {
    offered: Option<Artifact>,
    served: HashMap<Digest, u64>,
    /// In bytes a second, for all connections together.
    bandwidth: Option<f64>,
    link_free_at: Instant,
}

impl Server {
    pub fn start(bandwidth: Option<f64>) -> Result<Self> {
        let listener = TcpListener::bind("127.0.0.1:0")?;
        let state = State { offered: None, served: HashMap::new(), bandwidth, link_free_at: Instant::now() };
        let shared = Shared(Arc::new(Mutex::new(state)));
        let server = Self { host: listener.local_addr()?.to_string(), shared: shared.clone() };
        std::thread::spawn(move || {
            for connection in listener.incoming().flatten() {
                let shared = shared.clone();
                std::thread::spawn(move || answer(&connection, &shared));
            }
        });
        Ok(server)
    }

    /// Also starts the count afresh.
    pub fn offer(&self, artifact: &Artifact) {
        let mut state = self.shared.lock();
        (state.offered, state.served) = (Some(artifact.clone()), HashMap::new());
    }

    pub fn served(&self) -> HashMap<Digest, u64> {
        self.shared.lock().served.clone()
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.shared.lock().offered = None;
    }
}

impl Shared {
    fn lock(&self) -> MutexGuard<'_, State> {
        self.0.lock().expect("no thread panics with the lock")
    }
}

fn answer(mut connection: &TcpStream, shared: &Shared) -> io::Result<()> {
    let mut request = BufReader::new(connection.take(MAX_REQUEST_BYTES));
    if request.fill_buf()?.first() == Some(&TLS_HANDSHAKE) {
        // An engine on containerd turns to plain HTTP only if it is answered in it.
        return connection.write_all(b"HTTP/1.1 400 Bad Request\r\nConnection: close\r\n\r\n");
    }
    let head: Vec<String> =
        request.lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
    let mut words = head.iter().take(1).flat_map(|line| line.split(' '));
    let (method, path) = (words.next(), words.next().unwrap_or_default());
    let mut reply = |status: &str, headers: &str| {
        connection
            .write_all(format!("HTTP/1.1 {status}\r\n{headers}\r\nConnection: close\r\n\r\n").as_bytes())
    };

    let offered = shared.lock().offered.clone();
    let (Some(artifact), false) = (offered, path == "/v2/") else {
        return reply("200 OK", "Content-Length: 0");
    };
    let asked =
        artifact.manifest.parsed.blobs().find(|blob| path.ends_with(&format!("/blobs/{}", blob.digest)));
    let (found, content): (Descriptor, Blob) = match asked {
        Some(blob) => (blob.clone(), artifact.store.blob(blob)?),
        None if path.contains("/manifests/") => {
            (artifact.manifest.descriptor(), Box::new(io::Cursor::new(artifact.manifest.bytes.clone())))
        }
        None => return reply("404 Not Found", "Content-Length: 0"),
    };
    let Descriptor { media_type, digest, size, .. } = found;
    reply(
        "200 OK",
        &format!("Content-Type: {media_type}\r\nDocker-Content-Digest: {digest}\r\nContent-Length: {size}"),
    )?;
    if method == Some("GET") {
        io::copy(
            &mut BufReader::with_capacity(CHUNK_BYTES, Metered { content, digest, shared: shared.clone() }),
            &mut connection,
        )?;
    }
    Ok(())
}

struct Metered<R> {
    content: R,
    digest: Digest,
    shared: Shared,
}

impl<R: Read> Read for Metered<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.content.read(buffer)?;
        let mut state = self.shared.lock();
        *state.served.entry(self.digest.clone()).or_default() += count as u64;
        if let Some(bandwidth) = state.bandwidth {
            let arrival = state.link_free_at.max(Instant::now() - SLACK)
                + Duration::from_secs_f64(count as f64 / bandwidth);
            state.link_free_at = arrival;
            drop(state);
            std::thread::sleep(arrival.saturating_duration_since(Instant::now()));
        }
        Ok(count)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tls_greeting_is_answered_in_plain_http() {
        let server = Server::start(None).unwrap();
        let mut connection = TcpStream::connect(&server.host).unwrap();
        connection.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
        connection.write_all(&[TLS_HANDSHAKE, 3, 1]).unwrap();
        assert!(io::read_to_string(connection).unwrap().starts_with("HTTP/1.1 400"));
    }
}
