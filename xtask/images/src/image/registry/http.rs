//! The HTTP client: its limits, its proxy, and whom it trusts.

use std::collections::HashMap;
use std::path::Path;
use std::sync::{Arc, LazyLock, Mutex};
use std::time::Duration;

use sandcast_core::host::{files, home, proxy};
use sandcast_core::support::{Failure, Result, problem, usage};
use ureq::tls::{self, Certificate, ClientCert, PemItem, PrivateKey, RootCerts, TlsConfig};
use ureq::{Agent, Proxy};
use url::Url;

/// How long a connection may stay silent. A registry can take a while to commit a large upload.
const SILENCE: Duration = Duration::from_secs(180);

/// Redirects and error statuses are left to the caller, who knows where a credential may go.
pub fn agent(url: &Url) -> Result<Agent> {
    agent_of(url.authority(), url)
}

/// The client for a URL. It has the certificates that the engines have for `registry`, which also hold for its token
/// service and storage.
pub fn agent_of(registry: &str, url: &Url) -> Result<Agent> {
    type Key = (String, Option<String>);
    static AGENTS: LazyLock<Mutex<HashMap<Key, Agent>>> = LazyLock::new(Mutex::default);
    let host = url.host_str().unwrap_or_default();
    let port = url.port_or_known_default().unwrap_or_default();
    let key = (registry.to_owned(), proxy::for_host(url.scheme(), host, port));
    let mut agents = AGENTS.lock().expect("no thread panics with the lock");
    if !agents.contains_key(&key) {
        agents.insert(key.clone(), make(registry, key.1.as_deref())?);
    }
    Ok(agents[&key].clone())
}

fn make(registry: &str, proxy: Option<&str>) -> Result<Agent> {
    // The address may hold a password, so it is not repeated.
    let unusable = |_| usage("the proxy in the environment is not a URL", "check HTTPS_PROXY and ALL_PROXY");
    let config = Agent::config_builder()
        .tls_config(trust(registry)?)
        .proxy(proxy.map(|proxy| Proxy::new(proxy.trim())).transpose().map_err(unusable)?)
        .http_status_as_error(false)
        .max_redirects(0)
        .max_idle_connections_per_host(8)
        .timeout_connect(Some(Duration::from_secs(15)))
        .timeout_per_read(Some(SILENCE))
        .timeout_per_write(Some(SILENCE))
        .user_agent(concat!("sandcast/", env!("CARGO_PKG_VERSION")));
    Ok(config.build().into())
}

/// The TLS settings for a registry. In a `certs.d`, each `.crt` is an authority beside the system's, and a `.cert`
/// with its `.key` is the client's own.
fn trust(registry: &str) -> Result<TlsConfig> {
    let folders = [
        Some("/etc/docker/certs.d".into()),
        Some("/etc/containers/certs.d".into()),
        home::of_docker("certs.d"),
        home::of_settings("docker/certs.d"),
        home::of_settings("containers/certs.d"),
    ];
    let mut authorities = Vec::new();
    let mut client = None;
    // Only root may look into some of these.
    for folder in
        folders.into_iter().flatten().map(|folder| folder.join(registry)).filter(|folder| folder.is_dir())
    {
        for path in files::names_in(&folder)?.into_iter().map(|name| folder.join(name)) {
            match path.extension().and_then(|ending| ending.to_str()) {
                Some("crt") => authorities.extend(certificates_in(&path)?),
                Some("cert") => {
                    let key = PrivateKey::from_pem(&fs_err::read(path.with_extension("key"))?);
                    let key = key.map_err(|_| not_pem(&path.with_extension("key")))?;
                    client = Some(ClientCert::new_with_certs(&certificates_in(&path)?, key));
                }
                _ => {}
            }
        }
    }
    let mut roots = RootCerts::PlatformVerifier;
    if !authorities.is_empty() {
        let system = rustls_native_certs::load_native_certs().certs;
        authorities.extend(system.iter().map(|one| Certificate::from_der(one).to_owned()));
        roots = RootCerts::new_with_certs(&authorities);
    }
    let tls = TlsConfig::builder().unversioned_rustls_crypto_provider(cryptography());
    Ok(tls.root_certs(roots).client_cert(client).build())
}

fn certificates_in(path: &Path) -> Result<Vec<Certificate<'static>>> {
    let mut found = Vec::new();
    for item in tls::parse_pem(&fs_err::read(path)?) {
        if let PemItem::Certificate(certificate) = item.map_err(|_| not_pem(path))? {
            found.push(certificate);
        }
    }
    if found.is_empty() { Err(not_pem(path)) } else { Ok(found) }
}

fn not_pem(path: &Path) -> Failure {
    problem!(Unreadable, "{} is not in PEM form", path.display()).hint("mend it, or move it away").invalid()
}

/// The algorithms that all of sandcast's TLS uses.
#[allow(deprecated, reason = "the other provider, aws-lc, would double the first compile")]
pub fn cryptography() -> Arc<rustls::crypto::CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}
