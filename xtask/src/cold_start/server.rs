//! A read-only registry on loopback that holds one image at a time, models a link, and counts what it serves.
//!
//! It reads the socket itself because the engine tries TLS first. An HTTP library waits for that
//! greeting's line to end, and the engine's ten-second timeout would be part of every sample.

use std::collections::{HashMap, HashSet};
use std::io::{self, BufRead, BufReader, Cursor, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use rustls::{ServerConfig, ServerConnection, StreamOwned};
use sandcast_core::oci::{Descriptor, Digest, ImageManifest, RawManifest};
use sandcast_core::support::Result;
use sandcast_images::image::{Artifact, Blob, Blobs};

const TLS_HANDSHAKE: u8 = 0x16;
const MAX_REQUEST_BYTES: u64 = 1 << 16;
const CHUNK_BYTES: usize = 1 << 16;
/// How far the link may catch up after a sleep that took longer than was asked.
const SLACK: Duration = Duration::from_millis(5);

pub struct Server {
    pub host: String,
    shared: Shared,
}

#[derive(Clone, Copy)]
pub struct Link {
    /// In bytes a second, for all connections together.
    pub bandwidth: Option<f64>,
    /// Before each answer.
    pub latency: Duration,
}

#[derive(Clone)]
struct Shared(Arc<Mutex<State>>);

struct State {
    /// The first is what every tag names.
    offered: Vec<(RawManifest, Arc<dyn Blobs>)>,
    served: HashMap<Digest, u64>,
    asked_whole: HashSet<Digest>,
    link: Link,
    link_free_at: Instant,
}

impl Server {
    /// Starts the registry on a free port of loopback. With `tls` it answers both TLS and plain HTTP on its port,
    /// since the SOCI snapshotter asks in both.
    pub fn start(link: Link, tls: Option<Arc<ServerConfig>>) -> Result<Self> {
        let listener = TcpListener::bind("127.0.0.1:0")?;
        let (offered, served, asked_whole) = Default::default();
        let shared = Shared(Arc::new(Mutex::new(State {
            offered,
            served,
            asked_whole,
            link,
            link_free_at: Instant::now(),
        })));
        let server = Self { host: listener.local_addr()?.to_string(), shared: shared.clone() };
        std::thread::spawn(move || {
            for connection in listener.incoming().flatten() {
                let shared = shared.clone();
                let tls = tls.clone();
                std::thread::spawn(move || greet(connection, tls, &shared));
            }
        });
        Ok(server)
    }

    /// Serves this artifact from now on, and starts to count afresh.
    pub fn offer(&self, artifact: &Artifact) -> Result<()> {
        let mut offered = Vec::new();
        for one in [artifact].into_iter().chain(artifact.attached.iter().map(|(_, attached)| attached)) {
            offered.extend(one.manifests()?.into_iter().map(|manifest| (manifest, one.store.clone())));
        }
        let mut state = self.shared.lock();
        (state.offered, state.served, state.asked_whole) = (offered, HashMap::new(), HashSet::new());
        Ok(())
    }

    pub fn served(&self) -> HashMap<Digest, u64> {
        self.shared.lock().served.clone()
    }

    pub fn was_asked_whole(&self, blob: &Digest) -> bool {
        self.shared.lock().asked_whole.contains(blob)
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.shared.lock().offered.clear();
    }
}

impl Shared {
    fn lock(&self) -> MutexGuard<'_, State> {
        self.0.lock().expect("no thread panics with the lock")
    }

    /// What is at a path, from an offset on.
    fn find(&self, path: &str, offset: u64) -> Result<Option<(Descriptor, Blob)>> {
        let offered = self.lock().offered.clone();
        let (route, name) = path.split('?').next().unwrap_or(path).rsplit_once('/').unwrap_or_default();
        let mut manifests = offered.iter().map(|(manifest, _)| manifest);
        let document = match route.rsplit('/').next() {
            Some("manifests") => manifests
                .find(|manifest| !name.starts_with("sha256") || manifest.digest.as_str() == name)
                .cloned(),
            Some("referrers") => {
                let attached = manifests.filter(|manifest| {
                    manifest.parsed.subject.iter().any(|subject| subject.digest.as_str() == name)
                });
                Some(ImageManifest::index(attached.map(RawManifest::as_referrer).collect()).seal())
            }
            _ => {
                let mut blobs = offered
                    .iter()
                    .flat_map(|(manifest, store)| manifest.parsed.blobs().map(move |blob| (blob, store)));
                let found = blobs.find(|(blob, _)| blob.digest.as_str() == name);
                return found
                    .map(|(blob, store)| Ok((blob.clone(), store.blob_from(blob, offset)?)))
                    .transpose();
            }
        };
        Ok(document.map(|manifest| (manifest.descriptor(), Box::new(Cursor::new(manifest.bytes)) as Blob)))
    }
}

fn greet(mut connection: TcpStream, tls: Option<Arc<ServerConfig>>, shared: &Shared) -> io::Result<()> {
    let mut first = [0];
    connection.set_nodelay(true)?;
    connection.peek(&mut first)?;
    match (first, tls) {
        ([TLS_HANDSHAKE], Some(tls)) => answer(
            StreamOwned::new(ServerConnection::new(tls).map_err(io::Error::other)?, connection),
            shared,
        ),
        // An engine on containerd turns to plain HTTP only if it is answered in it.
        ([TLS_HANDSHAKE], None) => connection
            .read(&mut [0; CHUNK_BYTES])
            .and_then(|_| connection.write_all(b"HTTP/1.1 400 Bad Request\r\nConnection: close\r\n\r\n")),
        _ => answer(connection, shared),
    }
}

fn answer(mut connection: impl Read + Write, shared: &Shared) -> io::Result<()> {
    let request = BufReader::new((&mut connection).take(MAX_REQUEST_BYTES));
    let head: Vec<String> =
        request.lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
    let mut words = head.iter().take(1).flat_map(|line| line.split(' '));
    let method = words.next();
    let path = words.next().unwrap_or_default();
    let range = head.iter().find_map(|line| range_in(line)).filter(|_| path.contains("/blobs/"));
    let latency = shared.lock().link.latency;
    std::thread::sleep(latency);

    let mut reply = |status: &str, headers: &str| {
        connection
            .write_all(format!("HTTP/1.1 {status}\r\n{headers}\r\nConnection: close\r\n\r\n").as_bytes())
    };
    let (first, last) = range.unwrap_or((0, u64::MAX));
    let Some((Descriptor { media_type, digest, size, .. }, content)) = shared.find(path, first)? else {
        return reply(if path == "/v2/" { "200 OK" } else { "404 Not Found" }, "Content-Length: 0");
    };
    let length = size.min(last.saturating_add(1)).saturating_sub(first);
    let headers =
        format!("Content-Type: {media_type}\r\nDocker-Content-Digest: {digest}\r\nContent-Length: {length}");
    match range {
        None => reply("200 OK", &headers),
        Some(_) if length == 0 => reply("416 Range Not Satisfiable", "Content-Length: 0"),
        Some(_) => reply(
            "206 Partial Content",
            &format!("{headers}\r\nContent-Range: bytes {first}-{}/{size}", first + length - 1),
        ),
    }?;
    if method == Some("GET") {
        if length == size {
            shared.lock().asked_whole.insert(digest.clone());
        }
        let metered = Metered { content: content.take(length), digest, shared: shared.clone() };
        io::copy(&mut BufReader::with_capacity(CHUNK_BYTES, metered), &mut connection)?;
    }
    connection.flush()
}

/// The first and last byte that a `Range` header asks for, if it asks for one run.
fn range_in(header: &str) -> Option<(u64, u64)> {
    let header = header.to_ascii_lowercase();
    let (first, last) = header.strip_prefix("range:")?.trim().strip_prefix("bytes=")?.split_once('-')?;
    Some((first.parse().ok()?, if last.is_empty() { u64::MAX } else { last.parse().ok()? }))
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
        if let Some(bandwidth) = state.link.bandwidth {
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
        let server = Server::start(Link { bandwidth: None, latency: Duration::ZERO }, None).unwrap();
        let mut connection = TcpStream::connect(&server.host).unwrap();
        connection.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
        connection.write_all(&[TLS_HANDSHAKE, 3, 1]).unwrap();
        assert!(io::read_to_string(connection).unwrap().starts_with("HTTP/1.1 400"));
    }
}
