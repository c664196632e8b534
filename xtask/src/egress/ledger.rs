//! What a sandbox's connections add up to: hosts and counts, and nothing of what was said.

use std::collections::BTreeMap;
use std::io;
use std::pin::Pin;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError, Weak};
use std::task::{Context, Poll};

use sandcast_core::host::address::Target;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::Wire;
use crate::sandbox::event::Peer;
use crate::sandbox::mask::masked;
use crate::sandbox::policy::Refusal;
use crate::sandbox::record::Connections;
use crate::sandbox::{Event, Secret};

/// Past this many, further hosts are counted together under `*`.
const MAX_HOSTS: usize = 1000;

pub type OnEvent = Box<dyn Fn(Event) + Send + Sync>;

pub struct Ledger {
    lines: Mutex<BTreeMap<Line, Arc<Tally>>>,
    /// The connections that may still be open.
    meters: Mutex<Vec<Weak<Meter>>>,
    /// A host's name is the command's own text, so it may hold a secret.
    secrets: Vec<Secret>,
    pub on_event: OnceLock<OnEvent>,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Line {
    target: Target,
    is_allowed: bool,
    is_denied: bool,
    flag: Option<String>,
}

/// One connection's entry in the ledger.
pub struct Meter {
    target: Target,
    tally: Arc<Tally>,
    is_cut: AtomicBool,
}

#[derive(Default)]
struct Tally {
    connections: AtomicU64,
    failed_handshakes: AtomicU64,
    sent: AtomicU64,
    received: AtomicU64,
}

impl Ledger {
    pub fn new(secrets: &[Secret]) -> Self {
        Self {
            lines: Mutex::default(),
            meters: Mutex::default(),
            secrets: secrets.iter().map(Secret::in_lower_case).collect(),
            on_event: OnceLock::new(),
        }
    }

    fn report(&self, event: Event) {
        if let Some(on_event) = self.on_event.get() {
            on_event(event);
        }
    }

    /// Counts an attempt to connect, whether or not it comes through.
    pub fn allowed(&self, target: &Target) -> Arc<Meter> {
        let tally = self.count(self.line(target, None));
        let meter = Arc::new(Meter { target: target.clone(), tally, is_cut: AtomicBool::new(false) });
        let mut meters = self.meters.lock().unwrap_or_else(PoisonError::into_inner);
        meters.retain(|meter| meter.strong_count() > 0);
        meters.push(Arc::downgrade(&meter));
        meter
    }

    /// Counts a refused connection. `flag` is what would have let it through.
    pub fn refused(&self, target: &Target, refusal: &Refusal, flag: Option<String>) {
        let is_denied = *refusal == Refusal::Denied;
        self.count(Line { is_allowed: false, is_denied, ..self.line(target, flag.as_deref()) });
    }

    /// Has the open connections to these targets fail from now on.
    pub fn cut(&self, is_closed: impl Fn(&Target) -> bool) {
        let meters = self.meters.lock().unwrap_or_else(PoisonError::into_inner);
        for meter in meters.iter().filter_map(Weak::upgrade) {
            if is_closed(&meter.target) {
                meter.is_cut.store(true, Relaxed);
            }
        }
    }

    pub fn handshake_failed(&self, target: &Target, with: Peer) {
        let line = self.line(target, None);
        let Target { host, port } = line.target.clone();
        self.tally(line).failed_handshakes.fetch_add(1, Relaxed);
        self.report(Event::HandshakeFailed { host, port, with });
    }

    pub fn connections(&self) -> Vec<Connections> {
        let describe = |(line, tally): (&Line, &Arc<Tally>)| Connections {
            host: line.target.host.clone(),
            port: line.target.port,
            allowed: line.is_allowed,
            connections: tally.connections.load(Relaxed),
            sent_bytes: tally.sent.load(Relaxed),
            received_bytes: tally.received.load(Relaxed),
            failed_handshakes: tally.failed_handshakes.load(Relaxed),
            denied: line.is_denied,
            flag: line.flag.clone(),
        };
        self.lines().iter().map(describe).collect()
    }

    fn line(&self, target: &Target, flag: Option<&str>) -> Line {
        let target = Target { host: masked(&target.host, &self.secrets), port: target.port };
        Line {
            target,
            is_allowed: true,
            is_denied: false,
            flag: flag.map(|flag| masked(flag, &self.secrets)),
        }
    }

    fn count(&self, line: Line) -> Arc<Tally> {
        let Target { host, port } = line.target.clone();
        let event = Event::Connect { host, port, allowed: line.is_allowed };
        let tally = self.tally(line);
        tally.connections.fetch_add(1, Relaxed);
        self.report(event);
        tally
    }

    fn tally(&self, mut line: Line) -> Arc<Tally> {
        let mut lines = self.lines();
        // Each kind has its own room, so that a flood of refusals cannot hide whom the sandbox did reach.
        let of_its_kind = lines.keys().filter(|other| other.is_allowed == line.is_allowed);
        if !lines.contains_key(&line) && of_its_kind.count() >= MAX_HOSTS {
            line = Line { target: Target { host: "*".into(), port: 0 }, flag: None, ..line };
        }
        lines.entry(line).or_default().clone()
    }

    fn lines(&self) -> MutexGuard<'_, BTreeMap<Line, Arc<Tally>>> {
        self.lines.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// A connection to a host, which counts its bytes.
pub struct Metered {
    pub wire: Wire,
    pub meter: Arc<Meter>,
}

impl Meter {
    fn check(&self) -> io::Result<()> {
        if self.is_cut.load(Relaxed) { Err(io::ErrorKind::ConnectionAborted.into()) } else { Ok(()) }
    }
}

impl AsyncRead for Metered {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        buffer: &mut ReadBuf,
    ) -> Poll<io::Result<()>> {
        self.meter.check()?;
        let before = buffer.filled().len();
        Pin::new(&mut self.wire).poll_read(context, buffer).map_ok(|()| {
            _ = self.meter.tally.received.fetch_add((buffer.filled().len() - before) as u64, Relaxed)
        })
    }
}

impl AsyncWrite for Metered {
    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.meter.check()?;
        Pin::new(&mut self.wire).poll_write(context, bytes).map(|written| {
            written.inspect(|count| _ = self.meter.tally.sent.fetch_add(*count as u64, Relaxed))
        })
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.wire).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.wire).poll_shutdown(context)
    }
}
