//! cosign's signatures, with a key and no transparency log. Each is written in two forms: under a `.sig` tag for
//! cosign 2, and as a bundle for cosign 3, which ignores that tag once an image has any bundle.

use base64::prelude::*;
use crypto_secretbox::aead::Aead;
use crypto_secretbox::{KeyInit, XSalsa20Poly1305};
use ring::rand::SystemRandom;
use ring::signature::{
    ECDSA_P256_SHA256_ASN1, ECDSA_P256_SHA256_ASN1_SIGNING, EcdsaKeyPair, KeyPair, UnparsedPublicKey,
};
use sandcast_core::host::Root;
use sandcast_core::oci::Digest;
use sandcast_core::oci::document::{CONFIG, Descriptor, ImageManifest, RawManifest};
use sandcast_core::support::{Exit, Result, Source, problem, usage};
use serde_json::{Value, json};
use sha2::{Digest as _, Sha256};

use super::registry::{Repository, fallback_tag};
use super::{Blobs, pack, push, read_document};

const PAYLOAD: &str = "application/vnd.dev.cosign.simplesigning.v1+json";
const SIGNATURE: &str = "dev.cosignproject.cosign/signature";
const BUNDLE: &str = "application/vnd.dev.sigstore.bundle";
const WRITTEN_BUNDLE: &str = "application/vnd.dev.sigstore.bundle.v0.3+json";
const STATEMENT: &str = "application/vnd.in-toto+json";
const SIGNED: &str = "https://sigstore.dev/cosign/sign/v1";
/// What comes before the point in a public key on the curve P-256.
const P256_HEAD: &str = "3059301306072a8648ce3d020106082a8648ce3d030107034200";
/// The other kinds of key that cosign takes, each by its object identifier in DER.
const UNSUPPORTED_KEYS: [(&str, &str); 4] = [
    ("06092a864886f70d010101", "an RSA key"),
    ("06032b6570", "an Ed25519 key"),
    ("06052b81040022", "a key on the curve P-384"),
    ("06052b81040023", "a key on the curve P-521"),
];
const PASSWORD: &str = "COSIGN_PASSWORD";
/// Eight times cosign's hardest setting, so that a file cannot ask for all memory.
const MAX_KEY_WORK: u64 = 1 << 23;

/// A private key of cosign's.
pub struct Signer(EcdsaKeyPair);

/// A public key of cosign's.
#[derive(Clone)]
pub struct Verifier {
    point: Vec<u8>,
    /// The key's file, for messages.
    name: String,
}

impl Signer {
    /// Reads a key from a file or from `env://NAME`. No message repeats any of it.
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
        require_supported(given, &text, &bytes)?;
        EcdsaKeyPair::from_pkcs8(&ECDSA_P256_SHA256_ASN1_SIGNING, &bytes, &SystemRandom::new())
            .map(Self)
            .map_err(|_| unusable())
    }

    /// The public half of the key.
    pub fn verifier(&self) -> Verifier {
        Verifier { point: self.0.public_key().as_ref().to_vec(), name: "the key of `--sign`".into() }
    }

    /// Adds whichever form of this key's signature is missing, beside any that others have made.
    pub fn sign(&self, repository: &Repository, manifest: &RawManifest) -> Result<()> {
        let verifier = self.verifier();
        if !verifier.is_under_tag(repository, &manifest.digest)? {
            self.sign_under_tag(repository, &manifest.digest)?;
        }
        if !verifier.has_bundle(repository, &manifest.digest)? {
            let bundle = pack::referrer(manifest, WRITTEN_BUNDLE, &self.bundle(&manifest.digest).to_string());
            push::push_untagged(&bundle, repository)?;
        }
        Ok(())
    }

    fn bundle(&self, digest: &Digest) -> Value {
        let statement = json!({
            "_type": "https://in-toto.io/Statement/v1",
            "subject": [{ "digest": { "sha256": digest.hex() }, "annotations": {} }],
            "predicateType": SIGNED,
            "predicate": {},
        });
        let payload = statement.to_string();
        let public_key = [&hex::decode(P256_HEAD).expect("it is hex"), self.0.public_key().as_ref()].concat();
        json!({
            "mediaType": WRITTEN_BUNDLE,
            "verificationMaterial": { "publicKey": { "hint": BASE64_STANDARD.encode(Sha256::digest(public_key)) } },
            "dsseEnvelope": {
                "payload": BASE64_STANDARD.encode(&payload),
                "payloadType": STATEMENT,
                "signatures": [{ "sig": self.signature(&envelope_message(STATEMENT, payload.as_bytes())) }],
            },
        })
    }

    /// Signs a message, and gives the signature in base64.
    fn signature(&self, message: &[u8]) -> String {
        let signature = self.0.sign(&SystemRandom::new(), message);
        BASE64_STANDARD.encode(signature.expect("the system has a source of randomness"))
    }

    fn sign_under_tag(&self, repository: &Repository, digest: &Digest) -> Result<()> {
        let critical = json!({
            "identity": { "docker-reference": repository.reference.name },
            "image": { "docker-manifest-digest": digest },
            "type": "cosign container image signature",
        });
        let payload = json!({ "critical": critical, "optional": null }).to_string();
        let own = Descriptor {
            annotations: [(SIGNATURE.into(), self.signature(payload.as_bytes()))].into(),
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
    /// Reads a public key in PEM.
    pub fn parse(source: &Source) -> Result<Self> {
        let key = from_pem(&source.text).unwrap_or_default();
        require_supported(&source.name, &source.text, &key)?;
        let point = hex::encode(key).strip_prefix(P256_HEAD).and_then(|point| hex::decode(point).ok());
        let problem = problem!(Unreadable, "{} is not a public key on the curve P-256", source.name)
            .hint("name the `cosign.pub` of the release");
        point.map(|point| Self { point, name: source.name.clone() }).ok_or(problem.invalid())
    }

    /// Fails unless this key has signed the digest.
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

    /// Whether the repository has a signature of this key for the digest, in either of cosign's forms.
    pub fn has_signed(&self, repository: &Repository, digest: &Digest) -> Result<bool> {
        Ok(self.is_under_tag(repository, digest)? || self.has_bundle(repository, digest)?)
    }

    fn is_under_tag(&self, repository: &Repository, digest: &Digest) -> Result<bool> {
        for layer in repository.find_manifest(&tag_of(digest))?.iter().flat_map(|all| &all.parsed.layers) {
            if let Some(signature) = layer.annotations.get(SIGNATURE).filter(|_| layer.media_type == PAYLOAD)
            {
                let payload = read_document(repository.blob(layer)?)?;
                if self.opened(&payload, &payload, signature).is_some_and(|claim| {
                    claim["critical"]["image"]["docker-manifest-digest"] == digest.as_str()
                }) {
                    return Ok(true);
                }
            }
        }
        Ok(false)
    }

    fn has_bundle(&self, repository: &Repository, digest: &Digest) -> Result<bool> {
        // Its type in the list is not to be relied on.
        for referrer in repository.referrers(digest)? {
            for layer in repository
                .manifest(referrer.digest.as_str())?
                .parsed
                .layers
                .iter()
                .filter(|layer| layer.media_type.starts_with(BUNDLE))
            {
                let bundle = read_document(repository.blob(layer)?)?;
                if self.is_in_bundle(&serde_json::from_slice(&bundle).unwrap_or_default(), digest)
                    == Some(true)
                {
                    return Ok(true);
                }
            }
        }
        Ok(false)
    }

    /// Whether a bundle has this key's signature of the digest. An attestation by the same key is no signature.
    fn is_in_bundle(&self, bundle: &Value, digest: &Digest) -> Option<bool> {
        let envelope = &bundle["dsseEnvelope"];
        let kind = envelope["payloadType"].as_str()?;
        let payload = BASE64_STANDARD.decode(envelope["payload"].as_str()?).ok()?;
        let message = envelope_message(kind, &payload);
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

/// What a DSSE envelope's signature is of.
fn envelope_message(kind: &str, payload: &[u8]) -> Vec<u8> {
    [format!("DSSEv1 {} {kind} {} ", kind.len(), payload.len()).as_bytes(), payload].concat()
}

/// Refuses a key of another algorithm, by that algorithm's name.
fn require_supported(name: &str, pem: &str, der: &[u8]) -> Result<()> {
    // The identifier comes before the key's own bytes, which could hold anything.
    let head = hex::encode(&der[..der.len().min(26)]);
    let kind = match UNSUPPORTED_KEYS.iter().find(|(identifier, _)| head.contains(identifier)) {
        Some((_, kind)) => kind,
        None if pem.contains("BEGIN RSA ") => "an RSA key",
        None => return Ok(()),
    };
    let problem = problem!(Unreadable, "{name} is {kind}, which is not supported");
    Err(problem.hint("use a key on the curve P-256, as `cosign generate-key-pair` makes").invalid())
}

fn tag_of(digest: &Digest) -> String {
    format!("{}.sig", fallback_tag(digest))
}

fn from_pem(text: &str) -> Option<Vec<u8>> {
    BASE64_STANDARD.decode(text.split("-----").nth(2)?.split_whitespace().collect::<String>()).ok()
}

/// Decrypts a private key. scrypt makes a key of the password, which opens a NaCl secret box.
fn unseal(sealed: &Value, password: &str) -> Option<Vec<u8>> {
    let bytes = |value: &Value| BASE64_STANDARD.decode(value.as_str()?).ok();
    let [cost, block, lanes] =
        ["N", "r", "p"].map(|name| sealed["kdf"]["params"][name].as_u64().unwrap_or(0));
    cost.checked_mul(block)?.checked_mul(lanes).filter(|work| (1..=MAX_KEY_WORK).contains(work))?;
    let settings = scrypt::Params::new(cost.ilog2() as u8, block as u32, lanes as u32).ok()?;
    let mut key = [0; 32];
    scrypt::scrypt(password.as_bytes(), &bytes(&sealed["kdf"]["salt"])?, &settings, &mut key).ok()?;
    let nonce: [u8; 24] = bytes(&sealed["cipher"]["nonce"])?.try_into().ok()?;
    XSalsa20Poly1305::new(&key.into()).decrypt(&nonce.into(), &bytes(&sealed["ciphertext"])?[..]).ok()
}
