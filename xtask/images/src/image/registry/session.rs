//! One request to a registry, with all that can come between: a challenge, a redirect, a retry.

use std::collections::BTreeSet;
use std::error::Error;
use std::io::Read;
use std::sync::{Arc, Mutex, OnceLock};

use sandcast_core::oci::document::MAX_DOCUMENT_BYTES;
use sandcast_core::oci::{Reference, is_loopback};
use sandcast_core::support::{Code, Diagnostic, Failure, Result, problem};
use ureq::http::{self, HeaderMap};
use ureq::{Body, SendBody};
use url::Url;

use super::auth::{self, Credentials};
use super::http::agent_of;
use super::retry::{self, Fault, Health};

/// How often a token that was granted may be refused, as one that has expired is.
const MAX_RENEWALS: usize = 2;
const MAX_REDIRECTS: usize = 8;

pub type Opener<'a> = &'a (dyn Fn() -> Result<Box<dyn Read + Send>> + Sync);

pub struct Session {
    host: String,
    repository: String,
    credentials: Credentials,
    pub health: Arc<Health>,
    /// `…/v2/<repository>/`
    base: OnceLock<Url>,
    login: Mutex<Login>,
}

#[derive(Default, Clone)]
struct Login {
    authorization: Option<String>,
    /// The last one. Some registries refuse a token that allows too little, and do not repeat it.
    challenge: String,
    /// Whether this call may push here. Docker Hub and Quay admit that a repository is new only to a token that can.
    will_push: bool,
    /// The repositories that blobs are mounted from.
    sources: BTreeSet<String>,
}

pub struct Request<'a> {
    method: &'static str,
    /// Relative to the repository, or a whole URL.
    path: String,
    headers: Vec<(&'static str, String)>,
    payload: Payload<'a>,
}

enum Payload<'a> {
    Bytes(&'a [u8]),
    /// Opened afresh for each attempt.
    Stream(u64, Opener<'a>),
}

pub struct Answer<B> {
    pub status: u16,
    pub url: Url,
    pub body: B,
    method: &'static str,
    headers: HeaderMap,
}

impl<'a> Request<'a> {
    pub fn new(method: &'static str, path: String) -> Self {
        Self { method, path, headers: Vec::new(), payload: Payload::Bytes(&[]) }
    }

    pub fn header(mut self, name: &'static str, value: impl Into<String>) -> Self {
        self.headers.push((name, value.into()));
        self
    }

    pub fn bytes(self, bytes: &'a [u8]) -> Self {
        Self { payload: Payload::Bytes(bytes), ..self }
    }

    pub fn stream(self, size: u64, open: Opener<'a>) -> Self {
        Self { payload: Payload::Stream(size, open), ..self }
    }
}

impl Session {
    pub fn new(reference: &Reference, credentials: Credentials, health: Arc<Health>) -> Self {
        let host = reference.registry().to_owned();
        let repository = reference.repository();
        Self { host, repository, credentials, health, base: OnceLock::new(), login: Mutex::default() }
    }

    pub fn expect_push(&self) {
        self.login().will_push = true;
    }

    /// Has the next token also cover a repository that a blob is to be mounted from.
    ///
    /// A token that cannot read the source gets no refusal, only an upload in place of the mount. So the old one is
    /// dropped.
    pub fn expect_mount(&self, source: String) {
        let mut login = self.login();
        if login.sources.insert(source) {
            login.authorization = None;
        }
    }

    /// An answer with its whole body, after as many tries as it takes.
    pub fn fetch(&self, request: Request) -> Result<Answer<Vec<u8>>> {
        self.health.retry(|| self.attempt(&request)?.buffered())
    }

    /// One try. A fault that may pass comes back as [`Fault::Transient`].
    pub fn attempt(&self, request: &Request) -> Result<Answer<Body>, Fault> {
        let base = self.base()?;
        let mut url = base.join(&request.path).map_err(|error| self.trouble(error))?;
        let mut challenges = 0;
        let mut redirects = 0;
        let asks = self.actions(request.method);
        loop {
            // Storage that a registry redirects to must not see the registry's credential.
            let is_home = url.origin() == base.origin();
            let login = self.login().clone();
            let authorization = if is_home { login.authorization } else { None };
            let answer = self.exchange(request, &url, authorization.as_deref())?;
            match (answer.status, answer.header("Location")) {
                (status @ (401 | 403), _)
                    if is_home && challenges < asks.len() + if status == 401 { MAX_RENEWALS } else { 0 } =>
                {
                    let challenge = answer.header("WWW-Authenticate").map_or(login.challenge, str::to_owned);
                    let mut fresh = None;
                    while fresh.is_none() {
                        fresh = self.authorize(&challenge, asks[challenges.min(asks.len() - 1)], base)?;
                        challenges += 1;
                        if (fresh.is_none() && challenges >= asks.len())
                            || (fresh == authorization && challenge.starts_with("Basic"))
                        {
                            return Ok(answer);
                        }
                    }
                    let mut login = self.login();
                    (login.authorization, login.challenge) = (fresh, challenge);
                }
                (301..=303 | 307 | 308, Some(location)) if redirects < MAX_REDIRECTS => {
                    redirects += 1;
                    url = url.join(location).map_err(|error| self.trouble(error))?;
                }
                (408 | 429 | 500 | 502..=504, _) => {
                    let wait = answer.header("Retry-After").and_then(retry::parse_wait);
                    return Err(Fault::Transient(answer.buffered()?.unexpected(), wait));
                }
                _ => return Ok(answer),
            }
        }
    }

    /// What to ask a token for, the least first. Quay knows no `delete`, and others know no `*`.
    fn actions(&self, method: &str) -> &'static [&'static str] {
        match method {
            "GET" | "HEAD" if self.login().will_push => &["pull", "pull,push"],
            "GET" | "HEAD" => &["pull"],
            "DELETE" => &["pull,push,delete", "*", "pull,push"],
            _ => &["pull,push"],
        }
    }

    fn authorize(&self, challenge: &str, actions: &str, base: &Url) -> Result<Option<String>, Fault> {
        let mut scopes = vec![format!("repository:{}:{actions}", self.repository)];
        scopes.extend(self.login().sources.iter().map(|source| format!("repository:{source}:pull")));
        match auth::answer(challenge, &scopes, base, &self.credentials)? {
            None if scopes.len() > 1 => auth::answer(challenge, &scopes[..1], base, &self.credentials),
            granted => Ok(granted),
        }
    }

    fn exchange(
        &self,
        request: &Request,
        url: &Url,
        authorization: Option<&str>,
    ) -> Result<Answer<Body>, Fault> {
        let mut head = http::Request::builder().method(request.method).uri(url.as_str());
        let own = request.headers.iter().map(|(name, value)| (*name, value.as_str()));
        for (name, value) in own.chain(authorization.map(|value| ("Authorization", value))) {
            head = head.header(name, value);
        }
        let agent = agent_of(&self.host, url)?;
        let sent = match request.payload {
            Payload::Bytes([]) if !matches!(request.method, "POST" | "PUT" | "PATCH") => {
                head.body(()).map(|whole| agent.run(whole))
            }
            Payload::Bytes(bytes) => head.body(bytes).map(|whole| agent.run(whole)),
            Payload::Stream(size, open) => head
                .header("Content-Length", size)
                .body(SendBody::from_owned_reader(open()?))
                .map(|whole| agent.run(whole)),
        };
        let response = sent.map_err(|error| self.trouble(error))?.map_err(|error| match error {
            // The fault of the stream that was being sent, not of this registry.
            ureq::Error::Io(error) if error.get_ref().is_some_and(|inner| inner.is::<Failure>()) => {
                Fault::Permanent(error.into())
            }
            error if error.to_string().contains("certificate") => {
                let hint = format!(
                    "put its authority in /etc/docker/certs.d/{}/ca.crt, or name it in SSL_CERT_FILE",
                    self.host
                );
                Fault::Permanent(self.trouble(error).advising(Code::Registry, &hint))
            }
            ureq::Error::HostNotFound | ureq::Error::Tls(_) | ureq::Error::Rustls(_) => {
                Fault::Permanent(self.trouble(error))
            }
            error => Fault::Transient(self.trouble(error), None),
        })?;
        self.health.note_answer();
        let (parts, body) = response.into_parts();
        let status = parts.status.as_u16();
        let method = request.method;
        Ok(Answer { status, url: url.clone(), body, method, headers: parts.headers })
    }

    /// The URL of the repository's API. A loopback registry is asked in plain HTTP first; one that speaks TLS makes no
    /// sense of that.
    fn base(&self) -> Result<&Url> {
        if let Some(base) = self.base.get() {
            return Ok(base);
        }
        let host =
            if self.host == "docker.io" { format!("registry-1.{}", self.host) } else { self.host.clone() };
        let at = |scheme| {
            Url::parse(&format!("{scheme}://{host}/v2/{}/", self.repository))
                .map_err(|error| self.trouble(error))
        };
        let plain = at("http")?;
        let agent = agent_of(&self.host, &plain)?;
        let speaks_tls = || match agent.get(format!("http://{host}/v2/")).call() {
            Ok(response) => response.status() == 400,
            Err(error) => matches!(error, ureq::Error::Protocol(_)),
        };
        let base = if !is_loopback(&host) || speaks_tls() { at("https")? } else { plain };
        Ok(self.base.get_or_init(|| base))
    }

    fn login(&self) -> std::sync::MutexGuard<'_, Login> {
        self.login.lock().expect("no thread panics with the lock")
    }

    pub fn trouble(&self, error: impl Into<Box<dyn Error>>) -> Failure {
        let hint = "check the address and the network; only a loopback registry may be plain HTTP";
        problem!(Registry, "cannot reach the registry {}", self.host).because(error).hint(hint).outside()
    }
}

impl<B> Answer<B> {
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }
}

impl Answer<Body> {
    pub fn buffered(self) -> Result<Answer<Vec<u8>>, Fault> {
        let Self { status, url, body, method, headers } = self;
        let body = body.into_with_config().limit(MAX_DOCUMENT_BYTES).read_to_vec().map_err(|error| {
            let problem = problem!(Registry, "cannot read the answer to {method} {}", url.path());
            let failure = problem.because(&error).outside();
            if matches!(error, ureq::Error::BodyExceedsLimit(_)) {
                Fault::Permanent(failure)
            } else {
                Fault::Transient(failure, None)
            }
        })?;
        Ok(Answer { status, url, body, method, headers })
    }
}

impl Answer<Vec<u8>> {
    pub fn expect(self, status: u16) -> Result<Self> {
        if self.status == status { Ok(self) } else { Err(self.unexpected()) }
    }

    /// A web page that says "not found" comes from a proxy or a wrong address, and proves nothing.
    pub fn is_from_registry(&self) -> bool {
        !self.header("Content-Type").is_some_and(|kind| kind.starts_with("text/html"))
    }

    /// A field of the first error in the body.
    pub fn error(&self, field: &str) -> Option<String> {
        let body: serde_json::Value = serde_json::from_slice(&self.body).ok()?;
        body["errors"][0][field].as_str().map(str::to_owned)
    }

    /// The query is left out, since a signed URL keeps its secret there.
    pub fn unexpected(&self) -> Failure {
        let reason = self.error("message").map(|message| format!(" ({message:.200})")).unwrap_or_default();
        let host = self.url.authority();
        let message =
            format!("{host} answered {}{reason} to {} {}", self.status, self.method, self.url.path());
        match self.status {
            401 | 403 => Diagnostic::new(Code::Unauthorized, message)
                .hint(format!("run `docker login {host}`, and check the repository's name")),
            _ => Diagnostic::new(Code::Registry, message)
                .hint("try again; if it lasts, see the registry's own log or status"),
        }
        .outside()
    }
}
