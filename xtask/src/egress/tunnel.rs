//! A connection to an allowed target: its first bytes decide whether it is passed on, read as HTTP, or refused.

use std::io::{self, Cursor};
use std::sync::Arc;
use std::time::Duration;

use sandcast_core::host::address::Target;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::forward::{Session, Version};
use super::sniff::{self, Hello, Protocol};
use super::upstream::{Transport, Upstream};
use super::{Proxy, Wire, join};
use crate::sandbox::event::Peer;
use crate::sandbox::policy::Refusal;

/// A fatal `access_denied`, in the clear.
const TLS_REFUSAL: [u8; 7] = [0x15, 3, 3, 0, 2, 2, 49];
/// How long a client may pause in what could be the start of HTTP, before it counts as another protocol.
const PAUSE: Duration = Duration::from_millis(200);

impl Proxy {
    pub(super) async fn tunnel(
        self: Arc<Self>,
        target: Target,
        mut client: Wire,
        mut server: Wire,
    ) -> io::Result<()> {
        let has_secret = !self.secrets_for(&target).is_empty() || !self.headers_for(&target, true).is_empty();
        let mut first = Vec::new();
        // A secret's host speaks HTTP with the proxy itself, so what it says first, as in HTTP/2, is not for the client.
        let greeter = if has_secret { None } else { Some(&mut server) };
        let Some(protocol) = read_opening(&target, &mut client, greeter, &mut first).await? else {
            return Ok(());
        };
        let (rest, to_client) = tokio::io::split(client);
        let mut client: Wire = Box::new(tokio::io::join(Cursor::new(first).chain(rest), to_client));
        match protocol {
            Protocol::Tls(hello) if !names(&hello, &target) => {}
            Protocol::Tls(hello) if has_secret => {
                return self.intercept(target, &hello, client, server).await;
            }
            Protocol::Tls(_) => return join(client, server).await,
            Protocol::Http1 => return self.read_as(Version::Http1, target, client, server).await,
            Protocol::Http2 if has_secret => {
                return self.read_as(Version::Http2, target, client, server).await;
            }
            Protocol::Http2 | Protocol::Other if !target.is_web() => return join(client, server).await,
            Protocol::Http2 | Protocol::Other | Protocol::Damaged => {}
        }
        self.ledger.refused(&target, &Refusal::NotWeb, None);
        client.write_all(&TLS_REFUSAL).await?;
        client.shutdown().await
    }

    /// Reads unencrypted requests one by one, so that each is checked.
    async fn read_as(
        self: Arc<Self>,
        version: Version,
        target: Target,
        client: Wire,
        server: Wire,
    ) -> io::Result<()> {
        let upstream = Upstream::over(server, &target, version).await?;
        self.serve_http(
            client,
            version,
            Session::in_tunnel(target, Transport::Plain(version), Some(upstream)),
        )
        .await;
        Ok(())
    }

    /// Ends TLS here, in the version of HTTP that the client and the host agree on.
    async fn intercept(
        self: Arc<Self>,
        target: Target,
        hello: &Hello,
        client: Wire,
        server: Wire,
    ) -> io::Result<()> {
        let Some(authority) = self.authority.get() else { return Ok(()) };
        let offered = Version::among(&hello.alpn);
        // If this fails, the client's first request tries again, and is told why.
        let upstream = self.secure(server, &target, &offered).await.ok();
        let version = upstream.as_ref().map_or(offered[0], Upstream::version);
        let mut config =
            Arc::unwrap_or_clone(authority.server(target.bare_host()).map_err(io::Error::other)?);
        config.alpn_protocols = vec![version.alpn().to_vec()];
        let accepted = tokio_rustls::TlsAcceptor::from(Arc::new(config)).accept(client).await;
        let client = accepted.inspect_err(|_| self.ledger.handshake_failed(&target, Peer::Client))?;
        self.serve_http(
            Box::new(client),
            version,
            Session::in_tunnel(target, Transport::Tls(version), upstream),
        )
        .await;
        Ok(())
    }
}

/// Reads into `first` until it shows the client's protocol. `None` if the connection ends with nothing to pass on.
async fn read_opening(
    target: &Target,
    client: &mut Wire,
    mut server: Option<&mut Wire>,
    first: &mut Vec<u8>,
) -> io::Result<Option<Protocol>> {
    let mut banner = Vec::new();
    loop {
        if let Some(protocol) = sniff::protocol(first) {
            return Ok(Some(protocol));
        }
        let may_be_other = !first.is_empty() && !sniff::may_be_tls(first) && !target.is_web();
        tokio::select! {
            read = client.read_buf(first) => if read? == 0 {
                let has_said_nothing = first.is_empty() && target.is_web();
                return Ok(if has_said_nothing { None } else { Some(Protocol::Other) });
            },
            // In some protocols the server speaks first.
            Some(read) = async { Some(server.as_mut()?.read_buf(&mut banner).await) } => if read? == 0 {
                return client.shutdown().await.map(|()| None);
            },
            () = tokio::time::sleep(PAUSE), if may_be_other => return Ok(Some(Protocol::Other)),
        }
        client.write_all(&std::mem::take(&mut banner)).await?;
    }
}

/// Whether the hello is for the target. One for an address names nobody.
fn names(hello: &Hello, target: &Target) -> bool {
    match &hello.name {
        Some(name) => name.trim_end_matches('.') == target.host,
        None => target.address().is_some(),
    }
}
