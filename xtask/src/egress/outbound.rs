//! A connection from this machine to a target: to the address that was checked, or through the caller's own proxy.

use std::io;
use std::net::IpAddr;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use base64::prelude::*;
use http_body_util::Empty;
use hyper::body::Bytes;
use hyper::header::{HOST, HeaderMap, PROXY_AUTHORIZATION};
use hyper_util::rt::TokioIo;
use rustls::{ClientConfig, RootCertStore};
use sandcast_core::host::address::Target;
use sandcast_images::image::registry::http::cryptography;
use tokio::net::TcpStream;
use tokio_socks::tcp::Socks5Stream;
use url::Url;

use super::Wire;

/// For each address in turn.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// How often a silent connection is probed. A router forgets one that waits minutes for a model's answer.
const KEEP_ALIVE: Duration = Duration::from_secs(30);

pub struct Route {
    pub target: Target,
    /// Empty where only the caller's proxy can resolve the name.
    pub addresses: Vec<IpAddr>,
    /// Whether the caller gave the address, which their proxy then gets in place of the name.
    pub is_given: bool,
    pub proxy: Option<Url>,
}

/// The one that the environment names for this target.
pub fn proxy_for(scheme: &str, target: &Target) -> io::Result<Option<Url>> {
    let parse =
        |text: String| Url::parse(&if text.contains("://") { text } else { format!("http://{text}") });
    let named = sandcast_core::host::proxy::for_host(scheme, &target.host, target.port).map(parse);
    named.transpose().map_err(|_| io::Error::other("the caller's own proxy is not a URL"))
}

impl Route {
    /// Bytes go to the target as they are.
    pub async fn tunnel(&self) -> io::Result<Wire> {
        let Some(proxy) = &self.proxy else { return self.direct().await };
        let host = self
            .addresses
            .first()
            .filter(|_| self.is_given)
            .map_or(self.target.bare_host().to_owned(), IpAddr::to_string);
        let wire = to_proxy(proxy).await?;
        let to = (host.as_str(), self.target.port);
        if proxy.scheme().starts_with("socks") {
            let connected = match login(proxy) {
                Some((user, password)) => {
                    Socks5Stream::connect_with_password_and_socket(wire, to, &user, &password).await
                }
                None => Socks5Stream::connect_with_socket(wire, to).await,
            };
            return Ok(connected.map_err(io::Error::other)?.into_inner());
        }
        let authority =
            if host.contains(':') { format!("[{host}]:{}", to.1) } else { format!("{host}:{}", to.1) };
        let mut request = hyper::Request::connect(&authority)
            .header(HOST, &authority)
            .body(Empty::<Bytes>::new())
            .map_err(io::Error::other)?;
        authorize(proxy, request.headers_mut());
        let (mut sender, connection) =
            hyper::client::conn::http1::handshake(TokioIo::new(wire)).await.map_err(io::Error::other)?;
        tokio::spawn(connection.with_upgrades());
        match sender.send_request(request).await.map_err(io::Error::other)? {
            answer if answer.status().is_success() => {
                Ok(Box::new(TokioIo::new(hyper::upgrade::on(answer).await.map_err(io::Error::other)?)))
            }
            answer => Err(io::Error::other(format!("the caller's own proxy answered {}", answer.status()))),
        }
    }

    /// The caller's proxy, if plain requests are to be put to it. Many open tunnels only to port 443.
    pub fn web_proxy(&self) -> Option<&Url> {
        self.proxy.as_ref().filter(|proxy| proxy.scheme().starts_with("http") && !self.is_given)
    }

    async fn direct(&self) -> io::Result<Wire> {
        let mut outcome = Err(io::Error::other("the name has no address"));
        for address in &self.addresses {
            outcome = connect((*address, self.target.port)).await;
            if outcome.is_ok() {
                break;
            }
        }
        outcome
    }
}

pub async fn to_proxy(proxy: &Url) -> io::Result<Wire> {
    let host = proxy.host_str().unwrap_or_default().trim_matches(['[', ']']);
    let wire = connect((host, proxy.port_or_known_default().unwrap_or(1080))).await?;
    if proxy.scheme() == "https" { Ok(encrypted(wire, host, &[]).await?.0) } else { Ok(wire) }
}

pub fn authorize(proxy: &Url, headers: &mut HeaderMap) {
    let value = login(proxy).and_then(|(user, password)| {
        format!("Basic {}", BASE64_STANDARD.encode(format!("{user}:{password}"))).parse().ok()
    });
    headers.extend(value.map(|value| (PROXY_AUTHORIZATION, value)));
}

/// Starts TLS, and gives the application protocol that the host chose among `alpn`.
/// It trusts what this machine trusts, or what `SSL_CERT_FILE` names.
pub async fn encrypted(wire: Wire, host: &str, alpn: &[&[u8]]) -> io::Result<(Wire, Option<Vec<u8>>)> {
    static TRUST: LazyLock<ClientConfig> = LazyLock::new(|| {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
        let builder =
            ClientConfig::builder_with_provider(cryptography()).with_safe_default_protocol_versions();
        builder.expect("ring has the usual versions").with_root_certificates(roots).with_no_client_auth()
    });
    let mut config = TRUST.clone();
    config.alpn_protocols = alpn.iter().map(|protocol| protocol.to_vec()).collect();
    let name = host.to_owned().try_into().map_err(io::Error::other)?;
    let stream = tokio_rustls::TlsConnector::from(Arc::new(config)).connect(name, wire).await?;
    let chosen = stream.get_ref().1.alpn_protocol().map(<[u8]>::to_vec);
    Ok((Box::new(stream), chosen))
}

async fn connect(to: impl tokio::net::ToSocketAddrs) -> io::Result<Wire> {
    let stream = tokio::time::timeout(CONNECT_TIMEOUT, TcpStream::connect(to)).await??;
    stream.set_nodelay(true)?;
    rustix::net::sockopt::set_socket_keepalive(&stream, true)?;
    rustix::net::sockopt::set_tcp_keepidle(&stream, KEEP_ALIVE)?;
    rustix::net::sockopt::set_tcp_keepintvl(&stream, KEEP_ALIVE)?;
    Ok(Box::new(stream))
}

fn login(proxy: &Url) -> Option<(String, String)> {
    let decode = |text: &str| percent_encoding::percent_decode_str(text).decode_utf8_lossy().into_owned();
    if proxy.username().is_empty() {
        return None;
    }
    Some((decode(proxy.username()), decode(proxy.password().unwrap_or_default())))
}
