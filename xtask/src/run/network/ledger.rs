//! What a run's connections add up to: hosts and counts, and nothing of what was said.

use std::collections::BTreeMap;
use std::io;
use std::pin::Pin;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll};

use serde::{Deserialize, Serialize};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::sync::OwnedSemaphorePermit;

use super::Wire;
use crate::host::address::Target;
use crate::run::secrets::{self, Secret};

/// Past this many, further hosts are counted together under `*`.
const MAX_HOSTS: usize = 1000;

/// One line of a record.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Connections {
    pub host: String,
    pub port: u16,
    pub allowed: bool,
    pub connections: u64,
    pub sent_bytes: u64,
    pub received_bytes: u64,
    /// What would have let it through.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub flag: Option<String>,
}

impl Connections {
    pub fn mask(&mut self, secrets: &[Secret]) {
        let secrets = Vec::from_iter(secrets.iter().map(Secret::in_lower_case));
        for text in std::iter::once(&mut self.host).chain(&mut self.flag).filter(|_| !secrets.is_empty()) {
            *text = String::from_utf8_lossy(&secrets::masked(text.as_bytes(), &secrets)).into_owned();
        }
    }
}

#[derive(Default)]
pub struct Tally {
    connections: AtomicU64,
    sent: AtomicU64,
    received: AtomicU64,
}

type Key = (Target, bool, Option<String>);

#[derive(Default)]
pub struct Ledger(Mutex<BTreeMap<Key, Arc<Tally>>>);

impl Ledger {
    pub fn count(&self, target: &Target, is_allowed: bool, flag: Option<String>) -> Arc<Tally> {
        let mut lines = self.0.lock().expect("no thread panics with the lock");
        let mut key = (target.clone(), is_allowed, flag);
        // Each kind has its own room, so that a flood of refusals cannot hide whom the run did reach.
        if !lines.contains_key(&key) && lines.keys().filter(|other| other.1 == key.1).count() >= MAX_HOSTS {
            key = (Target { host: "*".into(), port: 0 }, key.1, None);
        }
        let tally = lines.entry(key).or_default().clone();
        tally.connections.fetch_add(1, Relaxed);
        tally
    }

    pub fn lines(&self) -> Vec<Connections> {
        let line = |((Target { host, port }, allowed, flag), tally): (Key, Arc<Tally>)| {
            let [connections, sent_bytes, received_bytes] =
                [&tally.connections, &tally.sent, &tally.received].map(|count| count.load(Relaxed));
            Connections { host, port, allowed, connections, sent_bytes, received_bytes, flag }
        };
        self.0.lock().expect("no thread panics with the lock").clone().into_iter().map(line).collect()
    }
}

/// A connection that counts its bytes, and holds its place among those that may be open at once.
pub struct Metered(
    pub Wire,
    pub Arc<Tally>,
    #[expect(dead_code, reason = "it is held until the drop")] pub Option<OwnedSemaphorePermit>,
);

impl AsyncRead for Metered {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        buffer: &mut ReadBuf,
    ) -> Poll<io::Result<()>> {
        let before = buffer.filled().len();
        Pin::new(&mut self.0)
            .poll_read(context, buffer)
            .map_ok(|()| _ = self.1.received.fetch_add((buffer.filled().len() - before) as u64, Relaxed))
    }
}

impl AsyncWrite for Metered {
    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.0)
            .poll_write(context, bytes)
            .map(|written| written.inspect(|count| _ = self.1.sent.fetch_add(*count as u64, Relaxed)))
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_shutdown(context)
    }
}
