//! A sandbox's connections, carried between its guest and the proxy. They last only as long as this process.

use std::collections::BTreeSet;
use std::io;
use std::net::TcpListener;
use std::sync::Arc;
use std::time::Duration;

use rustix::process::{Resource, Rlimit};
use sandcast_core::support::{Diagnostic, Result, count, problem};
use sandcast_guest::protocol::{Config, Incoming, Listen};
use sandcast_guest::{Stream, frame};
use tokio::sync::Semaphore;
use tokio::task::JoinSet;

use super::Service;
use super::client::Client;
use super::journal::Page;
use crate::backend::{Guest, runtime};
use crate::egress::authority::Authority;
use crate::egress::trust::Bundle;
use crate::egress::{self, Proxy};
use crate::sandbox::environment::{self, APT_SETTINGS, PROXY_PORT, TRUSTED_JKS, TRUSTED_PEM};
use crate::sandbox::record::Connections;
use crate::sandbox::served::HeaderRule;
use crate::sandbox::spec::{Access, Life, Published};
use crate::sandbox::{Secret, Spec, policy};

/// How many connections may be open at once, in each direction. Further ones wait.
const MAX_CONNECTIONS: usize = 1000;
/// How many streams wait at the guest for a client, so that clients who come together need not take turns.
const ACCEPTORS: usize = 4;
/// The pause after a failure to accept, as while the connection to the guest is being made again.
const RETRY: Duration = Duration::from_millis(100);
/// macOS takes no higher limit than this.
const MAX_OPEN_FILES: u64 = if cfg!(target_os = "macos") { 10_240 } else { 65_536 };
const SHOWN_FLAGS: usize = 20;

/// A sandbox's way out, and its published ports. Dropping it closes both.
pub struct Network {
    proxy: Option<Arc<Proxy>>,
    page: Option<Page>,
    /// The ports that sandcast itself publishes, each with its port inside.
    published: Vec<(TcpListener, u16)>,
    tasks: JoinSet<io::Result<()>>,
}

impl Network {
    pub fn closed() -> Self {
        Self { proxy: None, page: None, published: Vec::new(), tasks: JoinSet::new() }
    }

    /// Does what can fail for reasons of this machine's, before there is a container.
    pub fn for_run(spec: &Spec, secrets: &[Secret]) -> Result<Self> {
        let mut network = Self::with_proxy(spec, secrets, || Ok(Authority::new()?))?;
        if !spec.is_published_by_engine() {
            for published in &spec.published {
                network.published.push((bind(published)?, published.inside));
            }
        }
        Ok(network)
    }

    /// A network with no published port yet. `authority` is asked only if a secret is bound to a host.
    pub fn with_proxy(
        spec: &Spec,
        secrets: &[Secret],
        authority: impl FnOnce() -> Result<Authority>,
    ) -> Result<Self> {
        let Access::Proxied { policy, .. } = &spec.access else { return Ok(Self::closed()) };
        let has_bound = secrets.iter().any(|secret| secret.host.is_some());
        let authority = if has_bound { Some(authority()?) } else { None };
        let mut proxy = Proxy::new(policy.clone(), secrets, authority);
        if let Life::Named(name) = &spec.life {
            proxy = proxy.of_sandbox(name);
        }
        Ok(Self { proxy: Some(Arc::new(proxy)), ..Self::closed() })
    }

    /// Has its connections written to the run's events and record.
    pub fn record(&mut self, service: &Service, run: &str) -> Result<()> {
        if let Some(proxy) = &self.proxy {
            self.page = Some(service.journal().open(run, proxy.clone(), service.store.get(run)?.connections));
        }
        Ok(())
    }

    /// Has the proxy set these headers. The first of them has the sandbox's later commands trust the authority.
    pub fn set_rules(
        &self,
        guest: &Guest,
        rules: Vec<HeaderRule>,
        authority: impl FnOnce() -> Result<(Authority, Vec<String>)>,
    ) -> Result<()> {
        let Some(proxy) = &self.proxy else { return Ok(()) };
        if !rules.is_empty() && proxy.certificate().is_none() {
            let (authority, own_files) = authority()?;
            trust(guest, &own_files, &authority.certificate())?;
            let config = guest.config()?.unwrap_or_default();
            let mut env = config.env.into_iter().collect();
            environment::trust_authority(&mut env);
            guest.configure(Config { env: env.into_iter().collect(), ..config })?;
            proxy.set_authority(authority);
        }
        proxy.set_rules(rules);
        Ok(())
    }

    /// Starts to serve the sandbox's connections. `own_files` gives the files in which the image keeps the
    /// certificates that it trusts.
    pub fn open(
        &mut self,
        guest: &Guest,
        spec: &Spec,
        own_files: impl FnOnce() -> Result<Vec<String>>,
    ) -> Result<()> {
        if let Some(proxy) = &self.proxy {
            raise_file_limit();
            if let Some(authority) = proxy.certificate() {
                trust(guest, &own_files()?, &authority)?;
            }
            self.apply_policy(guest, spec)?;
            let places = Arc::new(Semaphore::new(MAX_CONNECTIONS));
            for _ in 0..ACCEPTORS {
                self.tasks.spawn_on(
                    serve_outward(guest.clone(), proxy.clone(), places.clone()),
                    runtime().handle(),
                );
            }
        }
        for (listener, port) in std::mem::take(&mut self.published) {
            self.publish(guest, listener, port);
        }
        Ok(())
    }

    /// Has the spec's hosts hold from now on.
    pub fn apply_policy(&self, guest: &Guest, spec: &Spec) -> Result<()> {
        let (Some(proxy), Access::Proxied { policy, .. }) = (&self.proxy, &spec.access) else {
            return Ok(());
        };
        proxy.set_policy(policy.clone());
        guest.listen(Listen { proxy_port: PROXY_PORT, forwarded: policy.loopback_ports() })
    }

    /// Carries the listener's clients to a port inside.
    pub fn publish(&mut self, guest: &Guest, listener: TcpListener, port: u16) {
        raise_file_limit();
        self.tasks.spawn_on(serve_inward(guest.clone(), listener, port), runtime().handle());
    }

    /// Closes the way out, writes its last events, and gives what went through it.
    pub fn close(&mut self) -> Vec<Connections> {
        self.tasks.abort_all();
        self.page = None;
        self.proxy.take().map(|proxy| proxy.connections()).unwrap_or_default()
    }
}

/// Takes a published port's address on this machine.
pub fn bind(published: &Published) -> Result<TcpListener> {
    TcpListener::bind(published.outside).map_err(|error| {
        problem!(Io, "cannot publish on {}", published.outside)
            .because(error)
            .hint("choose another port")
            .outside()
    })
}

/// The note that says what a sandbox was refused, and how to allow that. A denied host is not in it.
pub fn refusals(connections: &[Connections], life: &Life) -> Option<Diagnostic> {
    let refused: Vec<&Connections> =
        connections.iter().filter(|line| !line.allowed && !line.denied).collect();
    let hosts: BTreeSet<&str> = refused.iter().map(|line| line.host.as_str()).collect();
    let flags: BTreeSet<&str> = refused.iter().filter_map(|line| line.flag.as_deref()).collect();
    let flags: Vec<&str> = flags.into_iter().take(SHOWN_FLAGS).collect();
    if hosts.is_empty() {
        return None;
    }
    let (subject, command) = match life {
        Life::Run => ("the run".to_owned(), None),
        Life::Named(name) => (format!("`{name}`"), policy::allow_command(name, flags.iter().copied())),
    };
    let note = problem!(Refused, "{subject} was refused {}", count(hosts.len(), "host"));
    Some(match command {
        Some(command) => note.hint(format!("allow only those that you mean it to reach: {command}")),
        None if flags.is_empty() => {
            note.hint("it named another host in a connection, or spoke neither TLS nor HTTP")
        }
        None => note.hint(format!("if it should reach them, add: {}", flags.join(" "))),
    })
}

/// Writes the files by which the sandbox's tools trust the proxy's authority, besides those that the image trusts.
fn trust(guest: &Guest, own_files: &[String], authority: &str) -> Result<()> {
    let mut bundle = Bundle::default();
    bundle.add(authority.as_bytes());
    for path in own_files {
        bundle.add(&guest.read_file(path)?.unwrap_or_default());
    }
    guest.write_file(TRUSTED_PEM, &bundle.pem())?;
    guest.write_file(TRUSTED_JKS, &bundle.jks())?;
    guest.write_file(APT_SETTINGS, format!("Acquire::https::CAInfo \"{TRUSTED_PEM}\";\n").as_bytes())
}

/// Raises the limit on open files: a connection uses one or two, and the default is 1024.
pub fn raise_file_limit() {
    let limit = rustix::process::getrlimit(Resource::Nofile);
    let wanted = limit.maximum.unwrap_or(u64::MAX).min(MAX_OPEN_FILES);
    if limit.current.is_some_and(|current| current < wanted) {
        let _ = rustix::process::setrlimit(Resource::Nofile, Rlimit { current: Some(wanted), ..limit });
    }
}

async fn serve_outward(guest: Guest, proxy: Arc<Proxy>, places: Arc<Semaphore>) -> io::Result<()> {
    loop {
        let place = places.clone().acquire_owned().await.map_err(io::Error::other)?;
        let Ok((incoming, stream)) = guest.accept().await else {
            tokio::time::sleep(RETRY).await;
            continue;
        };
        let proxy = proxy.clone();
        tokio::spawn(async move {
            let mut client = Box::new(Client::new(stream, place));
            match incoming {
                Incoming::Proxy => proxy.serve(client).await,
                Incoming::Direct { host, port } => proxy.serve_direct(&host, port, client).await,
                Incoming::Lookup { name } => drop(frame::send(&mut client, &proxy.look_up(&name)).await),
            }
        });
    }
}

async fn serve_inward(guest: Guest, listener: TcpListener, port: u16) -> io::Result<()> {
    listener.set_nonblocking(true)?;
    let listener = tokio::net::TcpListener::from_std(listener)?;
    let mut connections = JoinSet::new();
    loop {
        while connections.try_join_next().is_some() {}
        if connections.len() >= MAX_CONNECTIONS {
            connections.join_next().await;
        }
        let Ok((client, _)) = listener.accept().await else {
            tokio::time::sleep(RETRY).await;
            continue;
        };
        let guest = guest.clone();
        connections.spawn(async move {
            client.set_nodelay(true)?;
            let server: Stream = guest.connect(port).await?;
            egress::join(Box::new(client), Box::new(server)).await
        });
    }
}
