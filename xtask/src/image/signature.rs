//! cosign's signatures, with a key and no transparency log. One is written as cosign 2 writes it, which 3 reads too.
//! Those of either are verified.

use base64::prelude::*;
use crypto_secretbox::{KeyInit, XSalsa20Poly1305, aead::Aead};
use ring::rand::SystemRandom;
use ring::signature::{
    ECDSA_P256_SHA256_ASN1, ECDSA_P256_SHA256_ASN1_SIGNING, EcdsaKeyPair, KeyPair, UnparsedPublicKey,
};
use serde_json::{Value, json};

use super::registry::{Repository, fallback_tag};
use super::{Blobs, read_document};
use crate::host::Root;
use crate::oci::Digest;
use crate::oci::document::{CONFIG, Descriptor, ImageManifest};
use crate::support::{Exit, Result, Source, problem, usage};

const PAYLOAD: &str = "application/vnd.dev.cosign.simplesigning.v1+json";
const SIGNATURE: &str = "dev.cosignproject.cosign/signature";
const BUNDLE: &str = "application/vnd.dev.sigstore.bundle";
const SIGNED: &str = "https://sigstore.dev/cosign/sign/v1";
/// What comes before the point in a public key on the curve P-256.
const P256_HEAD: &str = "3059301306072a8648ce3d020106082a8648ce3d030107034200";
const PASSWORD: &str = "COSIGN_PASSWORD";
/// Eight times cosign's hardest setting, so that a file cannot ask for all memory.
const MAX_KEY_WORK: u64 = 1 << 23;

pub struct Signer(EcdsaKeyPair);

#[derive(Clone)]
pub struct Verifier {
    point: Vec<u8>,
    /// The key's file, for messages.
    name: String,
}

impl Signer {
    /// `given` is a file or `env://NAME`. No message repeats any of a key.
    pub fn read(root: &Root, given: &str) -> Result<Self> {
        let text = match given.strip_prefix("env://") {
            Some(name) => std::env::var(name)
                .map_err(|_| usage(format!("the key {name} is not in the environment"), "export it"))?,
            None if given.contains("KEY-----") => {
                return Err(usage(
                    "`--sign` takes the name of a key, not its text",
                    "write a file, or env://NAME",
                ));
            }
            None => root.read(given)?.text.clone(),
        };
        let unusable = || {
            problem!(Unreadable, "{given} is not a private key of cosign's")
                .hint("`cosign generate-key-pair` makes one")
                .invalid()
        };
        let mut bytes = from_pem(&text).ok_or_else(unusable)?;
        if let Ok(sealed) = serde_json::from_slice(&bytes) {
            let wrong = usage(format!("the password does not open {given}"), format!("set {PASSWORD}"));
            bytes = unseal(&sealed, &std::env::var(PASSWORD).unwrap_or_default()).ok_or(wrong)?;
        }
        EcdsaKeyPair::from_pkcs8(&ECDSA_P256_SHA256_ASN1_SIGNING, &bytes, &SystemRandom::new())
            .map(Self)
            .map_err(|_| unusable())
    }

    pub fn verifier(&self) -> Verifier {
        Verifier { point: self.0.public_key().as_ref().to_vec(), name: "the key of `--sign`".into() }
    }

    /// Beside any that others have made.
    pub fn sign(&self, repository: &Repository, digest: &Digest) -> Result<()> {
        if self.verifier().has_signed(repository, digest)? {
            return Ok(());
        }
        let critical = json!({
            "identity": { "docker-reference": repository.reference.name },
            "image": { "docker-manifest-digest": digest },
            "type": "cosign container image signature",
        });
        let payload = json!({ "critical": critical, "optional": null }).to_string();
        let signature = self
            .0
            .sign(&SystemRandom::new(), payload.as_bytes())
            .expect("the system has a source of randomness");
        let own = Descriptor {
            annotations: [(SIGNATURE.into(), BASE64_STANDARD.encode(signature))].into(),
            ..Descriptor::of(PAYLOAD, payload.as_bytes())
        };
        let mut layers =
            repository.find_manifest(&tag_of(digest))?.map(|others| others.parsed.layers).unwrap_or_default();
        layers.push(own.clone());
        let rootfs =
            json!({ "type": "layers", "diff_ids": Vec::from_iter(layers.iter().map(|layer| &layer.digest)) });
        let config = json!({ "architecture": "", "os": "", "config": {}, "rootfs": rootfs }).to_string();
        let about = Descriptor::of(CONFIG, config.as_bytes());
        for (blob, text) in [(&own, payload), (&about, config)] {
            repository.put_blob(blob, None, &|| Ok(Box::new(std::io::Cursor::new(text.clone()))))?;
        }
        repository.put_manifest(&tag_of(digest), &ImageManifest::image(about, layers).seal()).map(drop)
    }
}

impl Verifier {
    pub fn parse(source: &Source) -> Result<Self> {
        let point = from_pem(&source.text)
            .and_then(|key| hex::decode(hex::encode(key).strip_prefix(P256_HEAD)?).ok());
        let problem = problem!(Unreadable, "{} is not a public key on the curve P-256", source.name)
            .hint("name the `cosign.pub` of the release");
        point.map(|point| Self { point, name: source.name.clone() }).ok_or(problem.invalid())
    }

    pub fn require(&self, repository: &Repository, digest: &Digest) -> Result<()> {
        let problem = problem!(
            Untrusted,
            "{} ({}) has no signature of {}",
            repository.reference,
            digest.short(),
            self.name
        );
        Exit::Refused.unless_empty(Vec::from_iter(
            (!self.has_signed(repository, digest)?)
                .then(|| problem.hint("ask whoever publishes it; `images --sign` signs a release")),
        ))
    }

    pub fn has_signed(&self, repository: &Repository, digest: &Digest) -> Result<bool> {
        let read = |layer: &Descriptor| read_document(repository.blob(layer)?);
        for layer in repository.find_manifest(&tag_of(digest))?.iter().flat_map(|all| &all.parsed.layers) {
            if let Some(signature) = layer.annotations.get(SIGNATURE).filter(|_| layer.media_type == PAYLOAD)
            {
                let payload = read(layer)?;
                if self.opened(&payload, &payload, signature).is_some_and(|claim| {
                    claim["critical"]["image"]["docker-manifest-digest"] == digest.as_str()
                }) {
                    return Ok(true);
                }
            }
        }
        // Its type in the list is not to be relied on.
        for referrer in repository.referrers(digest)? {
            for layer in repository
                .manifest(referrer.digest.as_str())?
                .parsed
                .layers
                .iter()
                .filter(|layer| layer.media_type.starts_with(BUNDLE))
            {
                if self.is_in_bundle(&serde_json::from_slice(&read(layer)?).unwrap_or_default(), digest)
                    == Some(true)
                {
                    return Ok(true);
                }
            }
        }
        Ok(false)
    }

    /// An attestation by the same key is no signature.
    fn is_in_bundle(&self, bundle: &Value, digest: &Digest) -> Option<bool> {
        let envelope = &bundle["dsseEnvelope"];
        let (kind, payload) =
            (envelope["payloadType"].as_str()?, BASE64_STANDARD.decode(envelope["payload"].as_str()?).ok()?);
        let message =
            [format!("DSSEv1 {} {kind} {} ", kind.len(), payload.len()).as_bytes(), &payload].concat();
        let claim = envelope["signatures"]
            .as_array()?
            .iter()
            .find_map(|one| self.opened(&message, &payload, one["sig"].as_str()?))?;
        Some(
            claim["predicateType"] == SIGNED
                && claim["subject"]
                    .as_array()?
                    .iter()
                    .any(|subject| subject["digest"]["sha256"] == digest.hex()),
        )
    }

    /// The payload, if the message that holds it has this key's signature.
    fn opened(&self, message: &[u8], payload: &[u8], signature: &str) -> Option<Value> {
        UnparsedPublicKey::new(&ECDSA_P256_SHA256_ASN1, &self.point)
            .verify(message, &BASE64_STANDARD.decode(signature).ok()?)
            .ok()?;
        serde_json::from_slice(payload).ok()
    }
}

fn tag_of(digest: &Digest) -> String {
    format!("{}.sig", fallback_tag(digest))
}

fn from_pem(text: &str) -> Option<Vec<u8>> {
    BASE64_STANDARD.decode(text.split("-----").nth(2)?.split_whitespace().collect::<String>()).ok()
}

/// scrypt makes a key of the password, which opens a NaCl secret box.
fn unseal(sealed: &Value, password: &str) -> Option<Vec<u8>> {
    let bytes = |value: &Value| BASE64_STANDARD.decode(value.as_str()?).ok();
    let [cost, block, lanes] =
        ["N", "r", "p"].map(|name| sealed["kdf"]["params"][name].as_u64().unwrap_or(0));
    cost.checked_mul(block)?.checked_mul(lanes).filter(|work| (1..=MAX_KEY_WORK).contains(work))?;
    let (settings, mut key) =
        (scrypt::Params::new(cost.ilog2() as u8, block as u32, lanes as u32).ok()?, [0; 32]);
    scrypt::scrypt(password.as_bytes(), &bytes(&sealed["kdf"]["salt"])?, &settings, &mut key).ok()?;
    let nonce: [u8; 24] = bytes(&sealed["cipher"]["nonce"])?.try_into().ok()?;
    XSalsa20Poly1305::new(&key.into()).decrypt(&nonce.into(), &bytes(&sealed["ciphertext"])?[..]).ok()
}
