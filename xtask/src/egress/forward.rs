//! HTTP requests, one at a time: each is checked against the connection's target, given its secret, and sent on.

use std::convert::Infallible;
use std::io;
use std::pin::Pin;
use std::sync::Arc;

use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full};
use hyper::body::{Bytes, Incoming};
use hyper::header::{CONTENT_TYPE, HOST, HeaderMap, HeaderValue, PROXY_AUTHORIZATION, UPGRADE};
use hyper::server::conn::{http1, http2};
use hyper::upgrade::OnUpgrade;
use hyper::{Method, Request, Response, StatusCode};
use hyper_util::rt::{TokioExecutor, TokioIo};
use sandcast_core::host::address::Target;
use tokio::sync::Mutex;

use super::proxy::Fault;
use super::upstream::{Transport, Upstream};
use super::{Proxy, Wire, inject, join};
use crate::sandbox::Secret;
use crate::sandbox::policy::{self, Refusal};

/// An HTTP response that the proxy passes on, or makes itself.
pub type Answer = Response<UnsyncBoxBody<Bytes, hyper::Error>>;

/// The version of HTTP that a connection speaks.
#[derive(Clone, Copy, PartialEq)]
pub enum Version {
    Http1,
    Http2,
}

/// One client's connection.
#[derive(Default)]
pub struct Session {
    /// Where the connection leads, if it is a tunnel. Otherwise each request names its own target.
    tunnel: Option<(Target, Transport)>,
    upstream: Mutex<Option<Upstream>>,
}

impl Version {
    pub fn alpn(self) -> &'static [u8] {
        match self {
            Self::Http1 => b"http/1.1",
            Self::Http2 => b"h2",
        }
    }

    /// The versions that these application protocols name, the newer first. With none, it is HTTP/1.1.
    pub fn among(alpn: &[Vec<u8>]) -> Vec<Self> {
        let mut named = vec![Self::Http2, Self::Http1];
        named.retain(|version| alpn.iter().any(|protocol| protocol == version.alpn()));
        if named.is_empty() { vec![Self::Http1] } else { named }
    }
}

impl Session {
    pub fn in_tunnel(target: Target, transport: Transport, upstream: Option<Upstream>) -> Self {
        Self { tunnel: Some((target, transport)), upstream: Mutex::new(upstream) }
    }
}

impl Proxy {
    /// The future is boxed because a `CONNECT` leads back here.
    pub(super) fn serve_http(
        self: Arc<Self>,
        client: Wire,
        version: Version,
        session: Session,
    ) -> Pin<Box<dyn Future<Output = ()> + Send>> {
        let session = Arc::new(session);
        let service = hyper::service::service_fn(move |request: Request<Incoming>| {
            let proxy = self.clone();
            let session = session.clone();
            async move { Ok::<_, Infallible>(proxy.answer(request, &session).await) }
        });
        let client = TokioIo::new(client);
        match version {
            Version::Http1 => {
                let mut server = http1::Builder::new();
                let connection =
                    server.preserve_header_case(true).half_close(true).serve_connection(client, service);
                Box::pin(async { drop(connection.with_upgrades().await) })
            }
            Version::Http2 => {
                let connection = http2::Builder::new(TokioExecutor::new()).serve_connection(client, service);
                Box::pin(async { drop(connection.await) })
            }
        }
    }

    async fn answer(self: Arc<Self>, request: Request<Incoming>, session: &Session) -> Answer {
        let carried: Vec<&Secret> =
            self.secrets.iter().filter(|secret| inject::carries(&request, secret)).collect();
        let answer = if request.method() != Method::CONNECT {
            self.forward(request, session).await
        } else if session.tunnel.is_none() {
            self.clone().connect(request).await
        } else {
            Err(Fault::Malformed)
        };
        answer.unwrap_or_else(|fault| self.explain(fault, &carried))
    }

    async fn connect(self: Arc<Self>, request: Request<Incoming>) -> Result<Answer, Fault> {
        let authority = request.uri().authority().ok_or(Fault::Malformed)?;
        let target = Target::parse(authority.as_str(), 443).ok_or(Fault::Malformed)?;
        let server = self.open_tunnel(&target).await?;
        tokio::spawn(async move {
            let client = upgraded(hyper::upgrade::on(request)).await?;
            self.tunnel(target, client, server).await
        });
        Ok(text(String::new()))
    }

    async fn forward(&self, mut request: Request<Incoming>, session: &Session) -> Result<Answer, Fault> {
        let (target, transport) = target_of(&request, session.tunnel.clone())?;
        let mut upstream = self.upstream(session, &target, transport).await?;
        let secrets = self.secrets_that_may_go(&target, transport);
        let headers = self.headers_for(&target, matches!(transport, Transport::Tls(_)));
        if !(secrets.is_empty() && headers.is_empty()) && request.method() == Method::TRACE {
            return Err(Fault::Refused(target, Refusal::Reflecting));
        }
        strip_own(request.headers_mut());
        let echoes = inject::into_request(&mut request, &secrets)?;
        inject::set_headers(request.headers_mut(), headers)?;

        let client = hyper::upgrade::on(&mut request);
        let mut answer = upstream.send(request).await?;
        if answer.status() == StatusCode::SWITCHING_PROTOCOLS {
            let server = hyper::upgrade::on(&mut answer);
            tokio::spawn(async { join(upgraded(client).await?, upgraded(server).await?).await });
        }
        *session.upstream.lock().await = Some(upstream);
        Ok(inject::out_of_answer(answer, echoes)?)
    }

    /// The session's connection to the target if that is still open, and otherwise a new one.
    async fn upstream(
        &self,
        session: &Session,
        target: &Target,
        transport: Transport,
    ) -> Result<Upstream, Fault> {
        let mut slot = session.upstream.lock().await;
        let mut earlier = slot.take();
        let is_usable = match &mut earlier {
            Some(earlier) => earlier.serves(target, transport) && earlier.is_open().await,
            None => false,
        };
        let upstream = match earlier {
            Some(earlier) if is_usable => earlier,
            _ => self.open(target, transport).await?,
        };
        *slot = upstream.share();
        Ok(upstream)
    }

    fn secrets_that_may_go(&self, target: &Target, transport: Transport) -> Vec<&Secret> {
        let may_go = |secret: &&Secret| match (transport, &secret.host) {
            (Transport::Plain(_), Some(host)) => self.policy().may_go_in_clear(host, target),
            _ => true,
        };
        self.secrets_for(target).into_iter().filter(may_go).collect()
    }

    /// The proxy's own answer for a request that did not get through. `carried` are the secrets whose placeholders the
    /// request had.
    fn explain(&self, fault: Fault, carried: &[&Secret]) -> Answer {
        let (status, reason) = match fault {
            Fault::Refused(target, refusal) => {
                let flag = flag_for(&target, &refusal, carried);
                self.ledger.refused(&target, &refusal, flag.clone());
                let command =
                    self.sandbox.as_ref().and_then(|name| policy::allow_command(name, flag.as_deref()));
                let way_out = match (command, flag) {
                    (Some(command), _) => format!("; the user can allow it with `{command}`"),
                    (None, Some(flag)) => format!("; the run would need {flag}"),
                    (None, None) => String::new(),
                };
                (StatusCode::FORBIDDEN, refusal.reason(&target) + &way_out)
            }
            Fault::Failed(error) => (StatusCode::BAD_GATEWAY, format!("cannot reach the host: {error}")),
            Fault::Malformed => (StatusCode::BAD_REQUEST, "the request does not name one host".into()),
        };
        let reason = format!("sandcast: {reason}");
        let mut answer = text(format!("{reason}\n"));
        *answer.status_mut() = status;
        answer.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("text/plain"));
        // Of a refused tunnel, most clients show only the status line.
        if let Ok(phrase) = hyper::ext::ReasonPhrase::try_from(reason) {
            answer.extensions_mut().insert(phrase);
        }
        answer
    }
}

/// What would let a request through. A key is offered only for its own host's name, and only if its placeholder was sent.
fn flag_for(target: &Target, refusal: &Refusal, carried: &[&Secret]) -> Option<String> {
    let is_its_host = |secret: &&&Secret| secret.host.as_ref().is_some_and(|host| host.names(&target.host));
    match carried.iter().find(is_its_host) {
        Some(secret) if *refusal == Refusal::NotAllowed => Some(format!("--secret {}@{target}", secret.name)),
        _ => refusal.flag(target),
    }
}

/// The request's target. The tunnel, the request's line and its `Host` must all name the same one.
fn target_of<B>(
    request: &Request<B>,
    tunnel: Option<(Target, Transport)>,
) -> Result<(Target, Transport), Fault> {
    let (target, transport) = match (tunnel, request.uri().authority()) {
        (Some(tunnel), _) => tunnel,
        (None, Some(authority)) => {
            let (port, transport) = match request.uri().scheme_str() {
                Some("https") => (443, Transport::Tls(Version::Http1)),
                _ => (80, Transport::Plain(Version::Http1)),
            };
            (Target::parse(authority.as_str(), port).ok_or(Fault::Malformed)?, transport)
        }
        (None, None) => return Err(Fault::Malformed),
    };
    let hosts = request.headers().get_all(HOST);
    let mut named: Vec<&str> = hosts.iter().map(|host| host.to_str().unwrap_or_default()).collect();
    // HTTP/2 has the host in the place of the request's line, and needs no header for it.
    let needs_header = request.version() != hyper::Version::HTTP_2;
    if named.is_empty() && (needs_header || request.uri().authority().is_none()) {
        return Err(Fault::Malformed);
    }
    let is_repeated = named.len() > 1;
    named.extend(request.uri().authority().map(|authority| authority.as_str()));
    if is_repeated || named.iter().any(|name| Target::parse(name, target.port).as_ref() != Some(&target)) {
        return Err(Fault::Refused(target, Refusal::OtherName));
    }
    Ok((target, transport))
}

/// Removes what is meant for a proxy, and any switch to a protocol in which a further request would go unchecked.
fn strip_own(headers: &mut HeaderMap) {
    headers.remove(PROXY_AUTHORIZATION);
    headers.remove("proxy-connection");
    if !headers.get_all(UPGRADE).iter().all(|protocol| protocol.as_bytes().eq_ignore_ascii_case(b"websocket"))
    {
        headers.remove(UPGRADE);
    }
}

fn text(body: String) -> Answer {
    Response::new(Full::from(body).map_err(|never| match never {}).boxed_unsync())
}

async fn upgraded(side: OnUpgrade) -> io::Result<Wire> {
    Ok(Box::new(TokioIo::new(side.await.map_err(io::Error::other)?)))
}
