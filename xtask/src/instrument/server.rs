//! A read-only registry on loopback that holds one image at a time, and counts what it serves.

use std::collections::HashMap;
use std::io::{self, BufReader, Read};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use tiny_http::{Header, Request, Response};

use crate::diagnostic::Result;
use crate::oci::Digest;
use crate::publish::Parcel;

const CHUNK_BYTES: usize = 1 << 16;
/// How far the link may catch up after a sleep that took longer than was asked.
const SLACK: Duration = Duration::from_millis(5);

pub struct Server {
    pub host: String,
    listener: Arc<tiny_http::Server>,
    shared: Shared,
}

#[derive(Clone)]
struct Shared(Arc<Mutex<State>>);

struct State {
    offered: Option<Parcel>,
    served: HashMap<Digest, u64>,
    /// In bytes a second, for all connections together.
    bandwidth: Option<f64>,
    link_free_at: Instant,
}

impl Server {
    pub fn start(bandwidth: Option<f64>) -> Result<Self> {
        let listener = Arc::new(tiny_http::Server::http("127.0.0.1:0").map_err(io::Error::other)?);
        let shared = Shared(Arc::new(Mutex::new(State {
            offered: None,
            served: HashMap::new(),
            bandwidth,
            link_free_at: Instant::now(),
        })));
        let server = Self {
            host: listener.server_addr().to_string(),
            listener: listener.clone(),
            shared: shared.clone(),
        };
        std::thread::spawn(move || {
            for request in listener.incoming_requests() {
                let shared = shared.clone();
                std::thread::spawn(move || answer(request, &shared));
            }
        });
        Ok(server)
    }

    /// Also starts the count afresh.
    pub fn offer(&self, parcel: &Parcel) {
        let mut state = self.shared.lock();
        (state.offered, state.served) = (Some(parcel.clone()), HashMap::new());
    }

    pub fn served(&self) -> HashMap<Digest, u64> {
        self.shared.lock().served.clone()
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.shared.lock().offered = None;
        self.listener.unblock();
    }
}

impl Shared {
    fn lock(&self) -> MutexGuard<'_, State> {
        self.0.lock().expect("no thread panics with the lock")
    }
}

fn answer(request: Request, shared: &Shared) -> io::Result<()> {
    let (path, offered) = (request.url().to_owned(), shared.lock().offered.clone());
    let Some(parcel) = offered.filter(|_| path != "/v2/") else {
        return request.respond(Response::empty(200));
    };
    let (descriptor, content) = match parcel
        .manifest
        .parsed
        .blobs()
        .find(|blob| path.ends_with(&format!("/blobs/{}", blob.digest)))
    {
        Some(blob) => (blob.clone(), parcel.store.blob(blob)?),
        None if path.contains("/manifests/") => {
            (parcel.manifest.descriptor(), Box::new(io::Cursor::new(parcel.manifest.bytes.clone())) as _)
        }
        None => return request.respond(Response::empty(404)),
    };
    let headers = [
        ("Content-Type", descriptor.media_type.as_str()),
        ("Docker-Content-Digest", descriptor.digest.as_str()),
    ];
    let headers =
        headers.into_iter().filter_map(|(name, value)| Header::from_bytes(name, value).ok()).collect();
    let metered = BufReader::with_capacity(
        CHUNK_BYTES,
        Metered { content, digest: descriptor.digest, shared: shared.clone() },
    );
    request.respond(
        Response::new(200.into(), headers, metered, Some(descriptor.size as usize), None)
            .with_chunked_threshold(usize::MAX),
    )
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
