//! The authority of one sandbox, which nothing else trusts. Its key never enters the sandbox.

use std::io;
use std::sync::Arc;

use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, ExtendedKeyUsagePurpose, IsCa, KeyPair,
    KeyUsagePurpose,
};
use rustls::ServerConfig;
use rustls::pki_types::PrivatePkcs8KeyDer;
use sandcast_images::image::registry::http::cryptography;

const DAYS: i64 = 90;

/// A certificate authority for one sandbox, with which the proxy ends TLS.
pub struct Authority(CertifiedIssuer<'static, KeyPair>);

impl Authority {
    /// Makes one with a new key.
    pub fn new() -> io::Result<Self> {
        Self::of(KeyPair::generate())
    }

    /// The authority that had this [`Self::key`]. What trusts the one trusts the other.
    pub fn with_key(key: &[u8]) -> io::Result<Self> {
        Self::of(KeyPair::try_from(key))
    }

    /// The private key, in DER.
    pub fn key(&self) -> Vec<u8> {
        self.0.key().serialize_der()
    }

    fn of(key: Result<KeyPair, rcgen::Error>) -> io::Result<Self> {
        let mut own = named("sandcast, for one run", CertificateParams::default());
        own.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        own.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
        key.and_then(|key| CertifiedIssuer::self_signed(own, key)).map(Self).map_err(io::Error::other)
    }

    /// The certificate, in PEM.
    pub fn certificate(&self) -> String {
        self.0.pem()
    }

    /// The TLS settings that answer in the name of `host`, in HTTP/1.1.
    pub fn server(&self, host: &str) -> Result<Arc<ServerConfig>, Box<dyn std::error::Error + Send + Sync>> {
        let mut leaf = named("sandcast", CertificateParams::new([host.to_owned()])?);
        let key = KeyPair::generate()?;
        // Python's strict check, from 3.13, needs this and the authority's key usage.
        leaf.use_authority_key_identifier_extension = true;
        leaf.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        leaf.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        let chain = vec![leaf.signed_by(&key, &self.0)?.into()];
        let key = PrivatePkcs8KeyDer::from(key.serialize_der());
        let mut config = ServerConfig::builder_with_provider(cryptography())
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_single_cert(chain, key.into())?;
        config.alpn_protocols = vec![b"http/1.1".to_vec()];
        Ok(Arc::new(config))
    }
}

/// Valid from yesterday, for an engine whose clock is behind.
fn named(name: &str, mut certificate: CertificateParams) -> CertificateParams {
    [certificate.not_before, certificate.not_after] = [-1, DAYS].map(|days| {
        let day = jiff::tz::Offset::UTC
            .to_datetime(jiff::Timestamp::now() + jiff::SignedDuration::from_hours(24 * days));
        rcgen::date_time_ymd(day.year().into(), day.month() as u8, day.day() as u8)
    });
    certificate.distinguished_name.push(DnType::CommonName, name);
    certificate
}
