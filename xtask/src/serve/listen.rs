//! Taking connections, with TLS or without, until a signal says to stop.

use std::convert::Infallible;
use std::net::TcpListener;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use axum::body::Body;
use hyper::body::Incoming;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::server::conn::auto::Builder;
use hyper_util::server::graceful::{GracefulShutdown, Watcher};
use rustls::ServerConfig;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use sandcast_core::host::{terminal, undo};
use sandcast_core::support::{Result, usage};
use sandcast_images::image::registry::http::cryptography;
use tokio::net::TcpStream;
use tokio::sync::{Notify, RwLock, Semaphore};
use tokio_rustls::TlsAcceptor;

use super::gate::Gate;
use super::{Server, limits};
use crate::backend::runtime;
use crate::egress::Wire;

/// How long the requests at hand may go on after a signal. Kubernetes waits 30 seconds.
const DRAIN: Duration = Duration::from_secs(20);
const RETRY: Duration = Duration::from_millis(50);

/// Reads the server's certificate and key.
pub fn tls(chain: &Path, key: &Path) -> Result<TlsAcceptor> {
    let unfit = |error: String| {
        usage(format!("the certificate and its key cannot be used: {error}"), "give both as PEM files")
    };
    let chain: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(&fs_err::read(chain)?).collect();
    let chain = chain.map_err(|error| unfit(error.to_string()))?;
    let key = PrivateKeyDer::from_pem_slice(&fs_err::read(key)?)
        .map_err(|_| unfit("the key's file holds no key".into()))?;
    let builder = ServerConfig::builder_with_provider(cryptography()).with_safe_default_protocol_versions();
    let config = builder.and_then(|builder| builder.with_no_client_auth().with_single_cert(chain, key));
    let mut config = config.map_err(|error| unfit(error.to_string()))?;
    config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
    Ok(TlsAcceptor::from(Arc::new(config)))
}

/// Answers requests until a signal comes, and then finishes those at hand.
pub fn serve(server: &'static Server, listener: TcpListener, tls: Option<TlsAcceptor>) -> Result<()> {
    let signalled = Arc::new(Notify::new());
    let signal = signalled.clone();
    let _diverted = undo::divert(move |_| signal.notify_one());
    let gate: &'static Gate = Box::leak(Box::new(Gate::new(server)));
    listener.set_nonblocking(true)?;
    runtime().block_on(async {
        let listener = tokio::net::TcpListener::from_std(listener)?;
        let places = Arc::new(Semaphore::new(limits::CONNECTIONS));
        let connections = GracefulShutdown::new();
        loop {
            let accepted = tokio::select! {
                () = signalled.notified() => break,
                accepted = listener.accept() => accepted,
            };
            let Ok((client, _)) = accepted else {
                tokio::time::sleep(RETRY).await;
                continue;
            };
            let Ok(place) = places.clone().try_acquire_owned() else { continue };
            let serving = serve_client(gate, client, tls.clone(), connections.watcher());
            tokio::spawn(async move { (serving.await, place) });
        }
        drop(listener);
        server.is_draining.store(true, Ordering::Relaxed);
        terminal::progress("Draining", "the requests at hand; the sandboxes stay");
        tokio::select! {
            _ = tokio::time::timeout(DRAIN, connections.shutdown()) => {}
            () = signalled.notified() => {}
        }
        Ok(())
    })
}

async fn serve_client(
    gate: &'static Gate,
    client: TcpStream,
    tls: Option<TlsAcceptor>,
    watcher: Watcher,
) -> std::io::Result<()> {
    client.set_nodelay(true)?;
    // A client that says nothing must not keep its place.
    tokio::time::timeout(limits::PATIENCE, client.readable()).await??;
    let wire: Wire = match tls {
        Some(tls) => Box::new(tokio::time::timeout(limits::PATIENCE, tls.accept(client)).await??),
        None => Box::new(client),
    };
    let standing = Arc::new(Standing::default());
    let of_requests = standing.clone();
    let service = hyper::service::service_fn(move |request: http::Request<Incoming>| {
        let standing = of_requests.clone();
        async move {
            let _answering = standing.answering.read().await;
            let needs_key = request.uri().path() != "/healthz";
            let answer = gate.answer(request.map(Body::new)).await;
            if needs_key && answer.status().as_u16() < 400 {
                standing.is_known.store(true, Ordering::Relaxed);
            }
            Ok::<_, Infallible>(answer)
        }
    });
    let mut builder = Builder::new(TokioExecutor::new());
    // This also ends a connection that is idle, so it is longer than clients keep theirs.
    builder.http1().timer(TokioTimer::new()).header_read_timeout(12 * limits::PATIENCE);
    builder
        .http2()
        .timer(TokioTimer::new())
        .keep_alive_interval(limits::PATIENCE)
        .max_concurrent_streams(1024);
    tokio::select! {
        served = watcher.watch(builder.serve_connection_with_upgrades(TokioIo::new(wire), service)) => {
            served.map_err(std::io::Error::other)
        }
        () = standing.until_unwelcome(limits::PATIENCE) => Ok(()),
    }
}

/// What one connection has shown of its client.
#[derive(Default)]
struct Standing {
    /// Whether a request that needs a key or a token has succeeded.
    is_known: AtomicBool,
    /// Each request holds this until it has its answer.
    answering: RwLock<()>,
}

impl Standing {
    /// Waits until the client has kept its place for this long with no key. It waits for ever for one that has a key.
    async fn until_unwelcome(&self, patience: Duration) {
        loop {
            tokio::time::sleep(patience).await;
            if self.answering.try_write().is_ok() && !self.is_known.load(Ordering::Relaxed) {
                return;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_idle_client_with_no_key_loses_its_place() {
        let is_dropped = |standing: &Standing| {
            let unwelcome = standing.until_unwelcome(Duration::ZERO);
            runtime().block_on(async { tokio::time::timeout(RETRY, unwelcome).await.is_ok() })
        };
        let standing = Standing::default();
        runtime().block_on(standing.until_unwelcome(Duration::ZERO));
        let answering = standing.answering.try_read();
        assert!(!is_dropped(&standing));
        drop(answering);
        standing.is_known.store(true, Ordering::Relaxed);
        assert!(!is_dropped(&standing));
    }
}
