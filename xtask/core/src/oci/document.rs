//! Manifests, indexes and image configs. A manifest keeps its raw bytes, since they are its name.

use std::collections::BTreeMap;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::{Digest, Platform};
use crate::support::{Code, Diagnostic, Failure, Result, json};

pub const MANIFEST: &str = "application/vnd.oci.image.manifest.v1+json";
pub const INDEX: &str = "application/vnd.oci.image.index.v1+json";
pub const CONFIG: &str = "application/vnd.oci.image.config.v1+json";
pub const GZIP_LAYER: &str = "application/vnd.oci.image.layer.v1.tar+gzip";
pub const DOCKER_MANIFEST: &str = "application/vnd.docker.distribution.manifest.v2+json";
pub const DOCKER_INDEX: &str = "application/vnd.docker.distribution.manifest.list.v2+json";

/// The most that is read of a manifest, an index or a config.
pub const MAX_DOCUMENT_BYTES: u64 = 16_000_000;

/// A pointer to a blob or a manifest, with its type and size.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Descriptor {
    #[serde(default)]
    pub media_type: String,
    pub digest: Digest,
    pub size: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub platform: Option<Platform>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub artifact_type: Option<String>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub annotations: BTreeMap<String, String>,
}

/// An image manifest, an artifact's manifest or an index: they differ in which fields are there.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct ImageManifest {
    pub schema_version: u32,
    pub media_type: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub artifact_type: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub config: Option<Descriptor>,
    #[serde(skip_serializing_if = "Vec::is_empty", deserialize_with = "null_as_default")]
    pub layers: Vec<Descriptor>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub manifests: Option<Vec<Descriptor>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub subject: Option<Descriptor>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub annotations: BTreeMap<String, String>,
}

/// A manifest or index with its exact bytes, which its digest is of.
#[derive(Debug, Clone)]
pub struct RawManifest {
    pub bytes: Vec<u8>,
    pub digest: Digest,
    pub parsed: ImageManifest,
}

/// What sandcast reads of an image's config.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct ImageConfig {
    #[serde(flatten)]
    pub platform: Platform,
    pub created: Option<String>,
    #[serde(default, deserialize_with = "null_as_default")]
    pub config: RunConfig,
    pub rootfs: RootFs,
}

/// The settings with which an image's containers start.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "PascalCase", default)]
pub struct RunConfig {
    #[serde(deserialize_with = "null_as_default")]
    pub user: String,
    #[serde(deserialize_with = "null_as_default")]
    pub env: Vec<String>,
    #[serde(deserialize_with = "null_as_default")]
    pub working_dir: String,
    #[serde(deserialize_with = "null_as_default")]
    pub labels: BTreeMap<String, String>,
    #[serde(deserialize_with = "null_as_default")]
    pub shell: Vec<String>,
    /// The other settings, which are only ever compared.
    #[serde(flatten, skip_serializing)]
    pub others: BTreeMap<String, serde_json::Value>,
}

/// The digests of an image's layers, uncompressed and lowest first.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct RootFs {
    #[serde(default, alias = "Layers", deserialize_with = "null_as_default")]
    pub diff_ids: Vec<Digest>,
}

impl Descriptor {
    /// A descriptor with no platform or annotations.
    pub fn new(media_type: &str, digest: Digest, size: u64) -> Self {
        let media_type = media_type.to_owned();
        Self { media_type, digest, size, platform: None, artifact_type: None, annotations: BTreeMap::new() }
    }

    /// The descriptor of these bytes.
    pub fn of(media_type: &str, bytes: &[u8]) -> Self {
        Self::new(media_type, Digest::of(bytes), bytes.len() as u64)
    }
}

impl ImageManifest {
    fn of_type(media_type: &str) -> Self {
        Self { schema_version: 2, media_type: media_type.to_owned(), ..Self::default() }
    }

    /// The manifest of one image.
    pub fn image(config: Descriptor, layers: Vec<Descriptor>) -> Self {
        Self { config: Some(config), layers, ..Self::of_type(MANIFEST) }
    }

    /// An index of these manifests.
    pub fn index(manifests: Vec<Descriptor>) -> Self {
        Self { manifests: Some(manifests), ..Self::of_type(INDEX) }
    }

    /// The manifests that an index lists.
    pub fn children(&self) -> &[Descriptor] {
        self.manifests.as_deref().unwrap_or_default()
    }

    /// The config and the layers of an image.
    pub fn blobs(&self) -> impl Iterator<Item = &Descriptor> {
        self.config.iter().chain(&self.layers)
    }

    /// Encodes the manifest, which fixes its digest.
    pub fn seal(self) -> RawManifest {
        let bytes = json::compact(&self).into_bytes();
        RawManifest { digest: Digest::of(&bytes), bytes, parsed: self }
    }
}

impl RawManifest {
    /// Reads a manifest or index, in OCI's format or Docker's.
    pub fn parse(bytes: Vec<u8>) -> Result<Self> {
        let mut parsed: ImageManifest = parse_json("a manifest", &bytes)?;
        if parsed.schema_version != 2 {
            return Err(corrupt(format!("a manifest has schema version {}, not 2", parsed.schema_version)));
        }
        // Only OCI documents may leave their type out.
        if parsed.media_type.is_empty() {
            parsed.media_type = if parsed.manifests.is_some() { INDEX } else { MANIFEST }.to_owned();
        }
        Ok(Self { digest: Digest::of(&bytes), bytes, parsed })
    }

    /// A descriptor that points to this manifest.
    pub fn descriptor(&self) -> Descriptor {
        Descriptor::new(&self.parsed.media_type, self.digest.clone(), self.bytes.len() as u64)
    }

    /// The descriptor that a list of referrers has for this manifest.
    pub fn as_referrer(&self) -> Descriptor {
        let ImageManifest { artifact_type, config, annotations, .. } = self.parsed.clone();
        Descriptor {
            artifact_type: artifact_type.or(config.map(|config| config.media_type)),
            annotations,
            ..self.descriptor()
        }
    }
}

/// Decodes JSON that is part of an image. `what` names it in the error.
pub fn parse_json<T: DeserializeOwned>(what: &str, bytes: &[u8]) -> Result<T> {
    serde_json::from_slice(bytes).map_err(|error| corrupt(format!("{what} cannot be read")).because(error))
}

/// The failure for an image that is damaged.
pub fn corrupt(message: String) -> Failure {
    Diagnostic::new(Code::CorruptImage, message).hint("fetch, save or push the image again").outside()
}

/// Decodes `null` as the default value, since Go writes an empty list or map so.
pub fn null_as_default<'de, D, T>(deserializer: D) -> Result<T, D::Error>
where
    D: serde::Deserializer<'de>,
    T: Deserialize<'de> + Default,
{
    Option::deserialize(deserializer).map(Option::unwrap_or_default)
}
