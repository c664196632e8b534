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
use tokio::net::TcpStream;
use tokio_socks::tcp::Socks5Stream;
use url::Url;

use super::Wire;
use crate::host::address::Target;
use crate::image::registry::http::cryptography;

/// For each address in turn.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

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
    let named = crate::host::proxy::for_host(scheme, &target.host, target.port).map(parse);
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
        let (wire, to) = (to_proxy(proxy).await?, (host.as_str(), self.target.port));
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
    if proxy.scheme() == "https" { encrypted(wire, host).await } else { Ok(wire) }
}

pub fn authorize(proxy: &Url, headers: &mut HeaderMap) {
    let value = login(proxy).and_then(|(user, password)| {
        format!("Basic {}", BASE64_STANDARD.encode(format!("{user}:{password}"))).parse().ok()
    });
    headers.extend(value.map(|value| (PROXY_AUTHORIZATION, value)));
}

/// Trusts what this machine trusts, or what `SSL_CERT_FILE` names.
pub async fn encrypted(wire: Wire, host: &str) -> io::Result<Wire> {
    static TRUST: LazyLock<Arc<ClientConfig>> = LazyLock::new(|| {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
        let builder =
            ClientConfig::builder_with_provider(cryptography()).with_safe_default_protocol_versions();
        Arc::new(
            builder.expect("ring has the usual versions").with_root_certificates(roots).with_no_client_auth(),
        )
    });
    let name = host.to_owned().try_into().map_err(io::Error::other)?;
    Ok(Box::new(tokio_rustls::TlsConnector::from(TRUST.clone()).connect(name, wire).await?))
}

async fn connect(to: impl tokio::net::ToSocketAddrs) -> io::Result<Wire> {
    let stream = tokio::time::timeout(CONNECT_TIMEOUT, TcpStream::connect(to)).await??;
    stream.set_nodelay(true)?;
    Ok(Box::new(stream))
}

fn login(proxy: &Url) -> Option<(String, String)> {
    let decode = |text: &str| percent_encoding::percent_decode_str(text).decode_utf8_lossy().into_owned();
    (!proxy.username().is_empty())
        .then(|| (decode(proxy.username()), decode(proxy.password().unwrap_or_default())))
}
