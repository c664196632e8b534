//! Where the database is, and how far it is trusted. No message repeats the URL, which may hold a password.

use std::time::Duration;

use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, RootCertStore};
use sandcast_core::oci::is_loopback;
use sandcast_core::support::{Failure, Result, usage};
use sandcast_images::image::registry::http::cryptography;
use tokio_postgres::Config;
use tokio_postgres::config::{Host, SslMode};
use tokio_postgres_rustls::MakeRustlsConnect;

use crate::store::VARIABLE;

pub struct Address {
    pub config: Config,
    pub tls: MakeRustlsConnect,
}

impl Address {
    /// TLS always checks the server's certificate and name. Off this machine it is required, unless the URL says otherwise.
    pub fn parse(url: &str) -> Result<Self> {
        if !url.starts_with("postgres://") && !url.starts_with("postgresql://") {
            return Err(malformed());
        }
        let (place, query) = url.split_once('?').unwrap_or((url, ""));
        let (own, others): (Vec<&str>, Vec<&str>) = query
            .split('&')
            .partition(|pair| pair.starts_with("sslmode=") || pair.starts_with("sslrootcert="));
        let own = own.join("&");
        let setting = |key: &str| {
            url::form_urlencoded::parse(own.as_bytes()).find(|(name, _)| name == key).map(|(_, value)| value)
        };
        let mut config: Config = format!("{place}?{}", others.join("&")).parse().map_err(|_| malformed())?;
        let is_local = |host: &Host| if let Host::Tcp(name) = host { is_loopback(name) } else { true };
        let mode = match setting("sslmode").as_deref() {
            None if config.get_hosts().iter().all(is_local) => SslMode::Disable,
            Some("disable") => SslMode::Disable,
            Some("prefer") => SslMode::Prefer,
            None | Some("require" | "verify-ca" | "verify-full") => SslMode::Require,
            Some(_) => {
                return Err(usage(
                    format!("the `sslmode` of {VARIABLE} is not known"),
                    "write verify-full or disable",
                ));
            }
        };
        config.ssl_mode(mode).application_name("sandcast").connect_timeout(Duration::from_secs(5));
        if config.get_password().is_none()
            && let Ok(password) = std::env::var("PGPASSWORD")
        {
            config.password(password);
        }
        let mut roots = RootCertStore::empty();
        match setting("sslrootcert").as_deref() {
            _ if mode == SslMode::Disable => {}
            None | Some("system") => {
                roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
            }
            Some(path) => {
                roots.add_parsable_certificates(
                    CertificateDer::pem_slice_iter(&fs_err::read(path)?).flatten(),
                );
            }
        }
        let builder =
            ClientConfig::builder_with_provider(cryptography()).with_safe_default_protocol_versions();
        let tls = builder.map_err(std::io::Error::other)?.with_root_certificates(roots).with_no_client_auth();
        Ok(Self { config, tls: MakeRustlsConnect::new(tls) })
    }
}

fn malformed() -> Failure {
    usage(
        format!("{VARIABLE} is no URL of PostgreSQL"),
        "write postgres://USER@HOST/DATABASE, and escape `@`, `/` and `?` in a password",
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tls_is_required_off_this_machine() {
        let mode = |url: &str| Address::parse(url).map(|address| address.config.get_ssl_mode());
        assert_eq!(mode("postgres://a@127.0.0.1/b").unwrap(), SslMode::Disable);
        assert_eq!(mode("postgres://a@db.example.com/b").unwrap(), SslMode::Require);
        assert_eq!(
            mode("postgres://a@localhost/b?sslmode=verify-full&connect_timeout=1").unwrap(),
            SslMode::Require
        );
        for url in
            ["mysql://a:sesame@h/b", "postgres://a:sesame@h:port/b", "postgres://a:sesame@h/b?sslmode=sesame"]
        {
            assert!(!mode(url).unwrap_err().to_string().contains("sesame"));
        }
    }
}
