//! The way out of a container that has no network device but loopback. It is open only while this process lives.

pub mod frames;
pub mod greeting;
mod inside;
mod ledger;
mod outbound;
mod proxy;
pub mod rules;
mod transport;

use std::collections::BTreeSet;
use std::io;
use std::net::TcpListener;
use std::path::PathBuf;
use std::sync::Arc;

use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::{Semaphore, oneshot};

use super::conditions::Conditions;
use super::secrets::Secret;
use super::spec::RunSpec;
use crate::engine::Engine;
use crate::host::address::Pattern;
use crate::image::Context;
use crate::image::authority::Authority;
use crate::support::{Diagnostic, Result, count, problem};

pub use ledger::Connections;
use ledger::Metered;
use proxy::Proxy;
use rules::Rules;
use transport::Transport;

/// Open at once. Further ones are closed.
const MAX_CONNECTIONS: usize = 1000;
const BUFFER_BYTES: usize = 1 << 16;

pub trait Duplex: AsyncRead + AsyncWrite + Unpin + Send {}
impl<T: AsyncRead + AsyncWrite + Unpin + Send> Duplex for T {}
pub type Wire = Box<dyn Duplex>;

pub struct Gate {
    proxy: Arc<Proxy>,
    transport: Transport,
    /// Each with its port inside.
    published: Vec<(TcpListener, u16)>,
}

/// Serves until it is dropped.
pub struct Serving(#[expect(dead_code, reason = "its drop is the signal")] oneshot::Sender<()>);

impl Gate {
    /// `None` for a run that needs none. A container that exists already, or that outlasts the gate, can have no mount of its.
    pub fn of(context: &Context, spec: &RunSpec, can_mount: bool) -> Result<Option<Self>> {
        let conditions: &Conditions = &spec.conditions;
        if !conditions.has_gate() {
            return Ok(None);
        }
        let bound = |secret: &Secret| Some((Pattern::parse(secret.host.as_ref()?).ok()?, secret.clone()));
        let secrets: Vec<_> = spec.secrets.iter().filter_map(bound).collect();
        let allowed = conditions
            .allow
            .iter()
            .flat_map(|text| Pattern::parse(text))
            .chain(secrets.iter().map(|(pattern, _)| pattern.clone()));
        let rules = Rules {
            allowed: allowed.collect(),
            addresses: conditions.add_host.iter().flat_map(|text| rules::parse_address(text)).collect(),
        };
        let listen = |(outside, inside)| {
            let problem = problem!(Io, "cannot publish on {outside}").hint("choose another port");
            TcpListener::bind(outside)
                .map(|listener| (listener, inside))
                .map_err(|error| problem.because(error).outside())
        };
        let published: Vec<_> = conditions
            .publish
            .iter()
            .flat_map(|text| rules::parse_publish(text))
            .map(listen)
            .collect::<Result<_>>()?;
        let may_mount = can_mount && published.is_empty() && conditions.runtime.is_none();
        let authority = (!secrets.is_empty()).then(Authority::new).transpose()?;
        Ok(Some(Self {
            transport: Transport::choose(context, &spec.start, may_mount)?,
            proxy: Arc::new(Proxy { rules, secrets, authority, ledger: Default::default() }),
            published,
        }))
    }

    /// For the container whose id is, or will be, in this file.
    pub fn serve(&self, engine: &Engine, id_file: PathBuf) -> Result<Serving> {
        // Each connection takes two, and a shell's usual limit is 1024.
        let limit = rustix::process::getrlimit(rustix::process::Resource::Nofile);
        let wanted =
            limit.current.max(Some(limit.maximum.unwrap_or(u64::MAX).min(4 * MAX_CONNECTIONS as u64)));
        let _ = rustix::process::setrlimit(
            rustix::process::Resource::Nofile,
            rustix::process::Rlimit { current: wanted, ..limit },
        );

        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let (proxy, places) = (self.proxy.clone(), Arc::new(Semaphore::new(MAX_CONNECTIONS)));
        let accept = move |client: Wire| {
            if let Ok(place) = places.clone().try_acquire_owned() {
                tokio::spawn(proxy.clone().serve(Box::new(Metered(client, Arc::default(), Some(place)))));
            }
        };
        runtime.block_on(async { self.transport.start(engine, id_file, &self.published, accept) })?;
        let (open, closed) = oneshot::channel();
        std::thread::spawn(move || {
            let _ = runtime.block_on(closed);
            runtime.shutdown_background();
        });
        Ok(Serving(open))
    }

    pub fn connections(&self) -> Vec<Connections> {
        self.proxy.ledger.lines()
    }
}

/// Ends a run by saying what it was refused.
pub fn refusals(connections: &[Connections]) -> Option<Diagnostic> {
    const SHOWN: usize = 20;
    let refused = || connections.iter().filter(|line| !line.allowed);
    let (flags, hosts): (BTreeSet<_>, BTreeSet<_>) = (
        refused().filter_map(|line| line.flag.as_deref()).collect(),
        refused().map(|line| line.host.as_str()).collect(),
    );
    let note = problem!(Refused, "the run was refused {}", count(hosts.len(), "host"));
    let hint = match Vec::from_iter(flags.into_iter().take(SHOWN)).join(" ") {
        flags if flags.is_empty() => {
            "it named another host in a connection, or spoke neither TLS nor HTTP".into()
        }
        flags => format!("if it should reach them, add: {flags}"),
    };
    (!hosts.is_empty()).then(|| note.hint(hint))
}

async fn join(mut one: Wire, mut other: Wire) -> io::Result<()> {
    tokio::io::copy_bidirectional_with_sizes(&mut one, &mut other, BUFFER_BYTES / 4, BUFFER_BYTES * 2)
        .await
        .map(drop)
}
