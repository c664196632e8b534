//! The HTTP client's settings, in one place.

use std::sync::{Arc, LazyLock};
use std::time::Duration;

use ureq::Agent;
use ureq::tls::{RootCerts, TlsConfig};
use url::Url;

use crate::oci::is_loopback;

/// How long a connection may stay silent. A registry can take a while to commit a large upload.
const SILENCE: Duration = Duration::from_secs(180);

/// Redirects and error statuses are left to the caller, who knows where a credential may go.
pub fn agent(url: &Url) -> &'static Agent {
    static DIRECT: LazyLock<Agent> = LazyLock::new(|| make(None));
    static PROXIED: LazyLock<Agent> = LazyLock::new(|| make(ureq::Proxy::try_from_env()));
    if url.host_str().is_some_and(is_loopback) { &DIRECT } else { &PROXIED }
}

fn make(proxy: Option<ureq::Proxy>) -> Agent {
    #[allow(deprecated, reason = "the other provider, aws-lc, would double the first compile")]
    let tls = TlsConfig::builder()
        .root_certs(RootCerts::PlatformVerifier)
        .unversioned_rustls_crypto_provider(Arc::new(rustls::crypto::ring::default_provider()));
    Agent::config_builder()
        .tls_config(tls.build())
        .proxy(proxy)
        .http_status_as_error(false)
        .max_redirects(0)
        .max_idle_connections_per_host(8)
        .timeout_connect(Some(Duration::from_secs(15)))
        .timeout_per_read(Some(SILENCE))
        .timeout_per_write(Some(SILENCE))
        .user_agent(concat!("sandcast/", env!("CARGO_PKG_VERSION")))
        .build()
        .into()
}
