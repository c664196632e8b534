//! The certificates that a sandbox trusts, in the two formats that its tools read.

use base64::prelude::*;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;

const PEM_LINE: usize = 64;
const JKS_MAGIC: u32 = 0xfeed_feed;
const JKS_VERSION: u32 = 2;
const JKS_TRUSTED_CERTIFICATE: u32 = 2;
/// A key store's checksum is salted with its password, and then with these words. The password is Java's usual one.
const JKS_PASSWORD: &str = "changeit";
const JKS_SALT: &[u8] = b"Mighty Aphrodite";

/// A set of trusted certificates.
#[derive(Default)]
pub struct Bundle(Vec<CertificateDer<'static>>);

impl Bundle {
    /// Takes the certificates in a PEM file, and nothing else that the file may hold.
    pub fn add(&mut self, pem: &[u8]) {
        for certificate in CertificateDer::pem_slice_iter(pem).flatten() {
            if !self.0.contains(&certificate) {
                self.0.push(certificate);
            }
        }
    }

    /// All certificates as one PEM file.
    pub fn pem(&self) -> Vec<u8> {
        let mut pem = Vec::new();
        for certificate in &self.0 {
            pem.extend(b"-----BEGIN CERTIFICATE-----\n");
            for line in BASE64_STANDARD.encode(certificate).as_bytes().chunks(PEM_LINE) {
                pem.extend(line);
                pem.push(b'\n');
            }
            pem.extend(b"-----END CERTIFICATE-----\n");
        }
        pem
    }

    /// The bundle as a Java key store.
    pub fn jks(&self) -> Vec<u8> {
        let mut store = [JKS_MAGIC, JKS_VERSION, self.0.len() as u32].map(u32::to_be_bytes).concat();
        let text = |text: &str| [&(text.len() as u16).to_be_bytes(), text.as_bytes()].concat();
        for (alias, certificate) in self.0.iter().enumerate() {
            let created_at = 0u64;
            store.extend(JKS_TRUSTED_CERTIFICATE.to_be_bytes());
            store.extend(text(&alias.to_string()));
            store.extend(created_at.to_be_bytes());
            store.extend(text("X.509"));
            store.extend((certificate.len() as u32).to_be_bytes());
            store.extend(certificate.iter());
        }
        let password: Vec<u8> = JKS_PASSWORD.encode_utf16().flat_map(u16::to_be_bytes).collect();
        let salted = [&password, JKS_SALT, &store].concat();
        store.extend(ring::digest::digest(&ring::digest::SHA1_FOR_LEGACY_USE_ONLY, &salted).as_ref());
        store
    }
}
