//! The one way in: who is calling, and whether for the control plane or for one sandbox.

use axum::Router;
use axum::extract::Request;
use axum::response::{IntoResponse, Response};
use http::header::{HOST, ORIGIN};
use http::{HeaderMap, Method, StatusCode};
use sandcast_core::host::address::Target;
use tower::Service;

use super::envd::{self, Visit, ports, signature};
use super::error::{Answer, Error};
use super::keys::Grant;
use super::{Server, control, limits, metrics, templates};

/// The port on which E2B's own sandboxes have their daemon.
const ENVD_PORT: u16 = 49983;
pub const API_KEY: &str = "x-api-key";
pub const ACCESS_TOKEN: &str = "x-access-token";
pub const TRAFFIC_TOKEN: &str = "e2b-traffic-access-token";

pub struct Gate {
    server: &'static Server,
    control: Router,
    envd: Router,
}

/// Whose key a request to the control plane has.
#[derive(Clone)]
pub struct Owner(pub String);

impl Gate {
    pub fn new(server: &'static Server) -> Self {
        let unknown = async || Error::not_found("sandcast does not serve this route");
        let control = control::routes()
            .merge(templates::routes())
            .route("/metrics", axum::routing::get(metrics::metrics));
        Self {
            server,
            control: control.fallback(unknown).method_not_allowed_fallback(unknown).with_state(server),
            envd: envd::routes().fallback(unknown).method_not_allowed_fallback(unknown),
        }
    }

    pub async fn answer(&self, request: Request) -> Response {
        let is_connect = ["/process.Process/", "/filesystem.Filesystem/"]
            .iter()
            .any(|start| request.uri().path().starts_with(start));
        let response = match self.route(request).await {
            Ok(response) => response,
            Err(error) if is_connect => error.into_connect_response(),
            Err(error) => error.into_response(),
        };
        self.server.metrics.count_answer(response.status());
        response
    }

    async fn route(&self, mut request: Request) -> Answer {
        let server = self.server;
        let host = host_of(&request);
        self.refuse_browser(request.headers(), &host)?;
        let sandbox = self.sandbox_of(request.headers(), &host)?;
        let path = request.uri().path();
        // SDK 2.20 names the sandbox in the headers of `connect` too.
        let sandbox = sandbox.filter(|(_, port)| *port != ENVD_PORT || !path.starts_with("/sandboxes/"));
        if path == "/files"
            && sandbox.as_ref().is_none_or(|(_, port)| *port == ENVD_PORT)
            && signature::is_signed(request.uri())
        {
            let name =
                signature::signer(server, request.method(), request.uri(), sandbox.map(|(name, _)| name))
                    .await?;
            request.extensions_mut().insert(Visit::begin(server, &name, None).await?);
            return call(&self.envd, request).await;
        }
        if let Some((name, port)) = sandbox {
            let visit = self.admit(request.headers(), &name, port).await?;
            if port != ENVD_PORT {
                return ports::forward(visit, port, request).await;
            }
            request.extensions_mut().insert(visit);
            return call(&self.envd, request).await;
        }
        if path.starts_with("/volumecontent/") {
            // Its clients have a volume's token and no key, and this answer tells them nothing.
            return Err(Error::left_out("volumes"));
        }
        if path == "/healthz" {
            return Ok(metrics::health(server).await);
        }
        if request.method() == Method::PUT && path.starts_with(templates::UPLOADS) {
            return templates::upload(server, request).await;
        }
        let owner = self.owner_of(request.headers()).ok_or_else(unauthorized)?;
        server.rates.spend(&format!("owner {owner}"), limits::REQUESTS_PER_SECOND)?;
        request.extensions_mut().insert(Owner(owner.to_owned()));
        call(&self.control, request).await
    }

    /// Lets in the sandbox's own token, or its owner's key.
    async fn admit(&self, headers: &HeaderMap, name: &str, port: u16) -> Answer<Visit> {
        let has = |header: &str, grant| {
            headers.get(header).is_some_and(|given| self.server.keys.grants(given.as_bytes(), grant, name))
        };
        if has(ACCESS_TOKEN, Grant::Envd) || port != ENVD_PORT && has(TRAFFIC_TOKEN, Grant::Traffic) {
            return Visit::begin(self.server, name, None).await;
        }
        let key = headers.get(API_KEY).and_then(|given| self.server.keys.owner_of(given.as_bytes()));
        Visit::begin(self.server, name, Some(key.ok_or_else(unauthorized)?)).await
    }

    /// Prometheus can send a key only as a bearer's token.
    fn owner_of(&self, headers: &HeaderMap) -> Option<&str> {
        let bearer = || headers.get(http::header::AUTHORIZATION)?.as_bytes().strip_prefix(b"Bearer ");
        self.server.keys.owner_of(headers.get(API_KEY).map(|given| given.as_bytes()).or_else(bearer)?)
    }

    /// Refuses what a web page has its browser send, also under a name of the page's own that leads to loopback.
    fn refuse_browser(&self, headers: &HeaderMap, host: &str) -> Answer<()> {
        let options = &self.server.options;
        let is_of_a_page =
            headers.contains_key(ORIGIN) || headers.get("sec-fetch-site").is_some_and(|site| site != "none");
        let is_address = Target::parse(host, 0).is_some_and(|target| target.address().is_some());
        let is_own_name = is_address || self.below_domain(host).is_some();
        let is_only_local =
            options.listen.ip().is_loopback() && options.tls.is_none() && !options.is_behind_proxy;
        if is_of_a_page || is_only_local && !is_own_name {
            return Err(Error::new(
                StatusCode::FORBIDDEN,
                "a web page may not call this server, nor may a host name that it does not have",
            ));
        }
        Ok(())
    }

    /// The sandbox and the port that a request is for, by its headers or by the host `PORT-ID.DOMAIN`.
    fn sandbox_of(&self, headers: &HeaderMap, host: &str) -> Answer<Option<(String, u16)>> {
        let text = |name| headers.get(name).map(|value| value.to_str().unwrap_or_default());
        let by_host = self.below_domain(host).and_then(|label| label.split_once('-'));
        // After `connect`, SDK 2.20 sends only the token.
        let name = text("e2b-sandbox-id").or_else(|| Some(text(ACCESS_TOKEN)?.rsplit_once('.')?.0));
        let by_headers = name.map(|name| (text("e2b-sandbox-port").unwrap_or("49983"), name));
        let Some((port, name)) = by_host.or(by_headers) else { return Ok(None) };
        let port = port.parse().map_err(|_| Error::invalid("the sandbox's port is no number"))?;
        Ok(Some((name.to_owned(), port)))
    }

    /// What a host has before the server's domain, or before `localhost`.
    fn below_domain<'a>(&self, host: &'a str) -> Option<&'a str> {
        let own =
            self.server.options.domain.as_deref().map(|domain| domain.split(':').next().unwrap_or(domain));
        own.into_iter().chain(["localhost"]).find_map(|domain| match host.strip_suffix(domain)? {
            "" => Some(""),
            before => before.strip_suffix('.'),
        })
    }
}

/// The authority that the request names, as the client wrote it.
pub fn authority_of<B>(request: &http::Request<B>) -> &str {
    let header = || request.headers().get(HOST)?.to_str().ok();
    request.uri().authority().map(|authority| authority.as_str()).or_else(header).unwrap_or_default()
}

fn host_of(request: &Request) -> String {
    Target::parse(authority_of(request), 0).map(|target| target.host).unwrap_or_default()
}

pub fn unauthorized() -> Error {
    Error::new(StatusCode::UNAUTHORIZED, "the key, token or signature is missing or wrong")
}

async fn call(router: &Router, request: Request) -> Answer {
    let Ok(response) = router.clone().call(request).await;
    Ok(response)
}
