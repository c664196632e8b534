//! The proxy that is a run's only way out. It tunnels what is allowed, and ends TLS only where it has a secret to put in.

use std::convert::Infallible;
use std::io::{self, Cursor};
use std::pin::Pin;
use std::sync::Arc;

use http_body_util::{Either, Full};
use hyper::body::{Bytes, Incoming};
use hyper::client::conn::http1::SendRequest;
use hyper::header::{CONTENT_TYPE, HOST, HeaderMap, PROXY_AUTHORIZATION, UPGRADE};
use hyper::upgrade::OnUpgrade;
use hyper::{Method, Request, StatusCode};
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::sync::Mutex;

use super::greeting::{self, Greeting};
use super::ledger::{Ledger, Metered};
use super::outbound::{self, Route};
use super::rules::{self, Refusal, Rules};
use super::{Wire, join};
use crate::host::address::{Pattern, Target};
use crate::image::authority::Authority;
use crate::run::secrets::Secret;

/// A fatal `access_denied`, in the clear.
const TLS_REFUSAL: [u8; 7] = [0x15, 3, 3, 0, 2, 2, 49];

type Answer = hyper::Response<Either<Incoming, Full<Bytes>>>;

pub struct Proxy {
    pub rules: Rules,
    pub secrets: Vec<(Pattern, Secret)>,
    pub authority: Option<Authority>,
    pub ledger: Ledger,
}

enum Fault {
    Refused(Target, Refusal),
    Failed(io::Error),
    Malformed,
}

/// One client's connection.
#[derive(Default)]
struct Session {
    /// Where its `CONNECT` went, and whether TLS was ended here.
    tunnel: Option<(Target, bool)>,
    upstream: Mutex<Option<Upstream>>,
}

struct Upstream {
    target: Target,
    sender: SendRequest<Incoming>,
    web_proxy: Option<url::Url>,
}

impl Proxy {
    pub async fn serve(self: Arc<Self>, client: Wire) {
        self.speak_http(client, Session::default()).await
    }

    /// Boxed, since a tunnel may come back here.
    fn speak_http(
        self: Arc<Self>,
        client: Wire,
        session: Session,
    ) -> Pin<Box<dyn Future<Output = ()> + Send>> {
        let session = Arc::new(session);
        let answer = hyper::service::service_fn(move |request: Request<Incoming>| {
            let (proxy, session) = (self.clone(), session.clone());
            async move {
                let answer = match request.method() == Method::CONNECT {
                    true if session.tunnel.is_none() => proxy.clone().connect(request).await,
                    true => Err(Fault::Malformed),
                    false => proxy.forward(request, &session).await,
                };
                Ok::<_, Infallible>(answer.unwrap_or_else(|fault| proxy.explain(fault)))
            }
        });
        let mut server = hyper::server::conn::http1::Builder::new();
        let connection =
            server.preserve_header_case(true).half_close(true).serve_connection(TokioIo::new(client), answer);
        Box::pin(async { _ = connection.with_upgrades().await })
    }

    async fn connect(self: Arc<Self>, request: Request<Incoming>) -> Result<Answer, Fault> {
        let target = request
            .uri()
            .authority()
            .and_then(|to| Target::parse(to.as_str(), 443))
            .ok_or(Fault::Malformed)?;
        let route = self.route(&target, "https").await?;
        let server = self.metered(&target, route.tunnel().await)?;
        tokio::spawn(async move {
            let client = upgraded(hyper::upgrade::on(request)).await?;
            self.tunnel(target, client, server).await
        });
        Ok(Answer::new(Either::Right(Full::default())))
    }

    async fn tunnel(self: Arc<Self>, target: Target, mut client: Wire, mut server: Wire) -> io::Result<()> {
        let (mut first, mut banner) = (Vec::new(), Vec::new());
        let greeting = loop {
            if let Some(greeting) = greeting::of(&first) {
                break greeting;
            }
            // In some protocols the server speaks first.
            let count = tokio::select! {
                read = client.read_buf(&mut first) => read?,
                read = server.read_buf(&mut banner) => read?,
            };
            if count == 0 {
                return Ok(());
            }
            client.write_all(&std::mem::take(&mut banner)).await?;
        };
        let is_named = |name: &Option<String>| {
            name.as_deref()
                .map_or(target.address().is_some(), |name| name.trim_end_matches('.') == target.host)
        };
        let refusal = match &greeting {
            Greeting::Tls(name) if !is_named(name) => Some(Refusal::OtherName),
            Greeting::Damaged => Some(Refusal::NotWeb),
            Greeting::Other if target.is_web() => Some(Refusal::NotWeb),
            _ => None,
        };
        if let Some(refusal) = refusal {
            self.ledger.count(&target, false, refusal.flag(&target));
            return client.write_all(&TLS_REFUSAL).await;
        }
        let authority = self
            .authority
            .as_ref()
            .filter(|_| self.secrets.iter().any(|(pattern, _)| pattern.covers(&target)));
        let is_tls = match greeting {
            Greeting::Tls(_) if authority.is_some() => true,
            Greeting::Http => false,
            _ => {
                server.write_all(&first).await?;
                return join(client, server).await;
            }
        };
        let (rest, to_client) = tokio::io::split(client);
        let mut client: Wire = Box::new(tokio::io::join(Cursor::new(first).chain(rest), to_client));
        if let Some(authority) = authority.filter(|_| is_tls) {
            let config = authority.server(target.bare_host()).map_err(io::Error::other)?;
            client = Box::new(tokio_rustls::TlsAcceptor::from(config).accept(client).await?);
        }
        // If this fails, the first request tries again, and is told why.
        let upstream = Upstream::over(server, &target, is_tls, None).await.ok();
        self.speak_http(client, Session { tunnel: Some((target, is_tls)), upstream: Mutex::new(upstream) })
            .await;
        Ok(())
    }

    async fn forward(&self, mut request: Request<Incoming>, session: &Session) -> Result<Answer, Fault> {
        let (target, is_tls) = target_of(&request, session.tunnel.clone())?;
        let mut kept = session.upstream.lock().await;
        let mut upstream = kept.take().filter(|upstream| upstream.target == target);
        if let Some(old) = &mut upstream
            && old.sender.ready().await.is_err()
        {
            upstream = None;
        }
        let mut upstream = match upstream {
            Some(upstream) => upstream,
            None => self.open(&target, is_tls).await?,
        };
        let is_trace = request.method() == Method::TRACE;
        let headers = request.headers_mut();
        strip_own(headers);
        for (_, secret) in self.secrets.iter().filter(|(pattern, _)| {
            pattern.covers(&target) && (is_tls || self.rules.may_go_in_clear(pattern, &target))
        }) {
            if is_trace {
                return Err(Fault::Refused(target, Refusal::Reflecting));
            }
            headers.values_mut().for_each(|value| secret.put_into(value));
        }
        let path = request.uri().path_and_query().map_or("/", |path| path.as_str());
        let uri = upstream.web_proxy.as_ref().map_or(path.to_owned(), |_| format!("http://{target}{path}"));
        *request.uri_mut() = uri.parse().map_err(|_| Fault::Malformed)?;
        upstream.web_proxy.iter().for_each(|proxy| outbound::authorize(proxy, request.headers_mut()));

        let client = hyper::upgrade::on(&mut request);
        let mut answer = upstream.sender.send_request(request).await.map_err(io::Error::other)?;
        if answer.status() == StatusCode::SWITCHING_PROTOCOLS {
            let server = hyper::upgrade::on(&mut answer);
            tokio::spawn(async { join(upgraded(client).await?, upgraded(server).await?).await });
        }
        *kept = Some(upstream);
        Ok(answer.map(Either::Left))
    }

    async fn open(&self, target: &Target, is_tls: bool) -> Result<Upstream, Fault> {
        let route = self.route(target, if is_tls { "https" } else { "http" }).await?;
        let web_proxy = route.web_proxy().filter(|_| !is_tls).cloned();
        let wire = match &web_proxy {
            Some(proxy) => outbound::to_proxy(proxy).await,
            None => route.tunnel().await,
        };
        Ok(Upstream::over(self.metered(target, wire)?, target, is_tls, web_proxy).await?)
    }

    /// A name that is not allowed is never looked up, since a look-up can carry data out.
    async fn route(&self, target: &Target, scheme: &str) -> Result<Route, Fault> {
        let refused = |refusal| Fault::Refused(target.clone(), refusal);
        let given = self.rules.admit(target).map_err(refused)?;
        let proxy = outbound::proxy_for(scheme, target)?
            .filter(|_| !given.is_some_and(|address| address.is_loopback()));
        let addresses = match given {
            Some(address) => vec![address],
            None => {
                let answer = tokio::net::lookup_host((target.host.as_str(), target.port)).await;
                rules::public(answer.into_iter().flatten().map(|found| found.ip()).collect())
                    .map_err(refused)?
            }
        };
        Ok(Route { target: target.clone(), addresses, is_given: given.is_some(), proxy })
    }

    /// An attempt counts, whether or not it came through.
    fn metered(&self, target: &Target, wire: io::Result<Wire>) -> io::Result<Wire> {
        let tally = self.ledger.count(target, true, None);
        Ok(Box::new(Metered(wire?, tally, None)))
    }

    fn explain(&self, fault: Fault) -> Answer {
        let (status, reason) = match fault {
            Fault::Refused(target, refusal) => {
                // `--allow` would let the request through with only the placeholder in it.
                let meant = self
                    .secrets
                    .iter()
                    .find(|(pattern, _)| refusal == Refusal::NotAllowed && pattern.names(&target.host));
                let flag = meant
                    .map(|(_, secret)| format!("--secret {}@{target}", secret.name))
                    .or(refusal.flag(&target));
                self.ledger.count(&target, false, flag.clone());
                let way_out = flag.map(|flag| format!("; the run would need {flag}")).unwrap_or_default();
                (StatusCode::FORBIDDEN, refusal.reason(&target) + &way_out)
            }
            Fault::Failed(error) => (StatusCode::BAD_GATEWAY, format!("cannot reach the host: {error}")),
            Fault::Malformed => (StatusCode::BAD_REQUEST, "the request does not name one host".into()),
        };
        let reason = format!("sandcast: {reason}");
        let mut answer = Answer::new(Either::Right(format!("{reason}\n").into()));
        *answer.status_mut() = status;
        answer.headers_mut().insert(CONTENT_TYPE, hyper::header::HeaderValue::from_static("text/plain"));
        // Of a refused tunnel, most clients show only the status line.
        if let Ok(phrase) = hyper::ext::ReasonPhrase::try_from(reason) {
            answer.extensions_mut().insert(phrase);
        }
        answer
    }
}

impl Upstream {
    async fn over(
        wire: Wire,
        target: &Target,
        is_tls: bool,
        web_proxy: Option<url::Url>,
    ) -> io::Result<Self> {
        let wire = if is_tls { outbound::encrypted(wire, target.bare_host()).await? } else { wire };
        let handshake = hyper::client::conn::http1::Builder::new()
            .preserve_header_case(true)
            .handshake(TokioIo::new(wire));
        let (sender, connection) = handshake.await.map_err(io::Error::other)?;
        tokio::spawn(connection.with_upgrades());
        Ok(Self { target: target.clone(), sender, web_proxy })
    }
}

/// The tunnel, the request's line and its `Host` must all name one host.
fn target_of<B>(request: &Request<B>, tunnel: Option<(Target, bool)>) -> Result<(Target, bool), Fault> {
    let is_tls = request.uri().scheme_str() == Some("https");
    let in_line = request
        .uri()
        .authority()
        .map(|to| Target::parse(to.as_str(), if is_tls { 443 } else { 80 }).ok_or(Fault::Malformed))
        .transpose()?;
    let (target, is_tls) =
        tunnel.or(in_line.clone().map(|target| (target, is_tls))).ok_or(Fault::Malformed)?;
    let in_headers = request
        .headers()
        .get_all(HOST)
        .into_iter()
        .map(|host| Target::parse(host.to_str().ok()?, target.port));
    let named: Vec<_> = in_headers.collect();
    match named[..] {
        [Some(ref host)] if *host == target && in_line.is_none_or(|line| line == target) => {
            Ok((target, is_tls))
        }
        [] => Err(Fault::Malformed),
        _ => Err(Fault::Refused(target, Refusal::OtherName)),
    }
}

/// What is meant for a proxy, and any switch to a protocol in which a further request would go unchecked.
fn strip_own(headers: &mut HeaderMap) {
    headers.remove(PROXY_AUTHORIZATION);
    headers.remove("proxy-connection");
    if !headers.get_all(UPGRADE).iter().all(|protocol| protocol.as_bytes().eq_ignore_ascii_case(b"websocket"))
    {
        headers.remove(UPGRADE);
    }
}

async fn upgraded(side: OnUpgrade) -> io::Result<Wire> {
    Ok(Box::new(TokioIo::new(side.await.map_err(io::Error::other)?)))
}

impl From<io::Error> for Fault {
    fn from(error: io::Error) -> Self {
        Self::Failed(error)
    }
}
