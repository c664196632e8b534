//! The proxy's own HTTP connection to a host.

use std::io;

use hyper::body::Incoming;
use hyper::client::conn::{http1, http2};
use hyper::{Request, Response};
use hyper_util::rt::{TokioExecutor, TokioIo};
use sandcast_core::host::address::Target;
use url::Url;

use super::forward::Version;
use super::proxy::Fault;
use super::{Proxy, Wire, outbound};
use crate::sandbox::event::Peer;

/// How requests travel to a host.
#[derive(Clone, Copy, PartialEq)]
pub enum Transport {
    Plain(Version),
    Tls(Version),
}

pub struct Upstream {
    target: Target,
    is_encrypted: bool,
    sender: Sender,
    /// The caller's own proxy, where requests are put to that and not to the host.
    web_proxy: Option<Url>,
}

enum Sender {
    Http1(http1::SendRequest<Incoming>),
    Http2(http2::SendRequest<Incoming>),
}

impl Proxy {
    pub(super) async fn open(&self, target: &Target, transport: Transport) -> Result<Upstream, Fault> {
        match transport {
            Transport::Tls(version) => {
                let wire = self.open_tunnel(target).await?;
                Ok(self.secure(wire, target, &[version]).await?)
            }
            Transport::Plain(version) => {
                let route = self.route(target, "http").await?;
                if version == Version::Http1
                    && let Some(proxy) = route.web_proxy()
                {
                    let wire = self.metered(target, outbound::to_proxy(proxy)).await?;
                    return Ok(Upstream {
                        web_proxy: Some(proxy.clone()),
                        ..Upstream::over(wire, target, version).await?
                    });
                }
                let wire = self.metered(target, route.tunnel()).await?;
                Ok(Upstream::over(wire, target, version).await?)
            }
        }
    }

    /// Starts TLS with the host, and then one of the versions of HTTP.
    pub(super) async fn secure(
        &self,
        wire: Wire,
        target: &Target,
        offered: &[Version],
    ) -> io::Result<Upstream> {
        let alpn: Vec<&[u8]> = offered.iter().map(|version| version.alpn()).collect();
        let secured = outbound::encrypted(wire, target.bare_host(), &alpn).await;
        let (wire, chosen) = secured.inspect_err(|_| self.ledger.handshake_failed(target, Peer::Host))?;
        let upstream = Upstream::over(wire, target, Version::among(chosen.as_slice())[0]).await?;
        Ok(Upstream { is_encrypted: true, ..upstream })
    }
}

impl Upstream {
    pub async fn over(wire: Wire, target: &Target, version: Version) -> io::Result<Self> {
        let wire = TokioIo::new(wire);
        let sender = match version {
            Version::Http1 => {
                let handshake = http1::Builder::new().preserve_header_case(true).handshake(wire);
                let (sender, connection) = handshake.await.map_err(io::Error::other)?;
                tokio::spawn(connection.with_upgrades());
                Sender::Http1(sender)
            }
            Version::Http2 => {
                let handshake = http2::Builder::new(TokioExecutor::new()).handshake(wire);
                let (sender, connection) = handshake.await.map_err(io::Error::other)?;
                tokio::spawn(connection);
                Sender::Http2(sender)
            }
        };
        Ok(Self { target: target.clone(), is_encrypted: false, sender, web_proxy: None })
    }

    pub fn version(&self) -> Version {
        match self.sender {
            Sender::Http1(_) => Version::Http1,
            Sender::Http2(_) => Version::Http2,
        }
    }

    /// A second handle, if the connection takes several requests at once.
    pub fn share(&self) -> Option<Self> {
        let Sender::Http2(sender) = &self.sender else { return None };
        let sender = Sender::Http2(sender.clone());
        Some(Self { target: self.target.clone(), is_encrypted: self.is_encrypted, sender, web_proxy: None })
    }

    /// Whether it leads to this target in this way. A request that counts as encrypted gets secrets that others do not.
    pub fn serves(&self, target: &Target, transport: Transport) -> bool {
        self.target == *target && self.is_encrypted == matches!(transport, Transport::Tls(_))
    }

    /// Whether it can take another request.
    pub async fn is_open(&mut self) -> bool {
        match &mut self.sender {
            Sender::Http1(sender) => sender.ready().await.is_ok(),
            Sender::Http2(sender) => sender.ready().await.is_ok(),
        }
    }

    pub async fn send(&mut self, mut request: Request<Incoming>) -> Result<Response<Incoming>, Fault> {
        let answer = match &mut self.sender {
            Sender::Http2(sender) => sender.send_request(request).await,
            Sender::Http1(sender) => {
                let mut uri = request.uri().path_and_query().map_or("/", |path| path.as_str()).to_owned();
                if let Some(proxy) = &self.web_proxy {
                    uri = format!("http://{}{uri}", self.target);
                    outbound::authorize(proxy, request.headers_mut());
                }
                *request.uri_mut() = uri.parse().map_err(|_| Fault::Malformed)?;
                sender.send_request(request).await
            }
        };
        Ok(answer.map_err(io::Error::other)?)
    }
}
