//! An image wherever it is: in a registry, the engine, an archive or an OCI folder.

pub mod artifact;
mod blob;
pub mod context;
pub mod encode;
pub mod formats;
pub mod gzip;
pub mod inspect;
pub mod layers;
mod load;
mod on_disk;
pub mod pack;
pub mod push;
pub mod registry;
pub mod signature;

use std::io::Read;
use std::sync::Arc;

pub use artifact::Artifact;
pub use blob::{Decompressed, decompressed, verified};
pub use context::{Context, ImageOfRun};
pub use encode::Packing;
pub use pack::Packer;
pub use registry::Registries;
use registry::Repository;
pub use registry::destination::Destination;
use sandcast_core::oci::document::{MAX_DOCUMENT_BYTES, corrupt, parse_json};
use sandcast_core::oci::{Descriptor, Digest, ImageConfig, Platform, RawManifest, Reference};
use sandcast_core::support::{Result, problem, usage};

use crate::engine::{Engine, EngineImage};

const MAX_LAYERS: usize = 1000;
const MAX_INDEX_DEPTH: usize = 4;

/// The bytes of a blob, as a stream.
pub type Blob = Box<dyn Read + Send>;

/// An image for one platform, wherever it is kept.
#[derive(Clone)]
pub struct Image {
    /// The reference as it was given.
    pub name: String,
    /// Of the manifest or index; the id, for an image that was never pushed.
    pub digest: Digest,
    pub id: Digest,
    pub config: ImageConfig,
    pub place: Place,
}

/// Where an image's layers are read from.
#[derive(Clone)]
pub enum Place {
    /// The engine hands out an image only whole, as one stream. It must be told which, if it has several by one id.
    Engine(Engine, Option<Platform>),
    Stored(Stored),
}

/// An image whose layers can be read one by one.
#[derive(Clone)]
pub struct Stored {
    pub store: Arc<dyn Blobs>,
    pub raw_config: Vec<u8>,
    pub layers: Vec<Descriptor>,
    /// What the index that led to it lists.
    pub siblings: Vec<Descriptor>,
}

/// A store of content by digest. What comes out has been checked against that by the time it ends.
pub trait Blobs: Send + Sync {
    fn manifest(&self, digest: &Digest) -> Result<RawManifest>;
    fn blob(&self, blob: &Descriptor) -> Result<Blob>;

    /// The rest of a blob from an offset.
    fn blob_from(&self, blob: &Descriptor, offset: u64) -> Result<Blob> {
        let mut content = self.blob(blob)?;
        std::io::copy(&mut (&mut content).take(offset), &mut std::io::sink())?;
        Ok(content)
    }

    /// A repository that has the blob, from which its registry can mount it.
    fn repository_of(&self, _blob: &Digest) -> Option<Repository> {
        None
    }
}

impl Blobs for Repository {
    fn repository_of(&self, _: &Digest) -> Option<Repository> {
        Some(self.clone())
    }

    fn manifest(&self, digest: &Digest) -> Result<RawManifest> {
        Repository::manifest(self, digest.as_str())
    }

    fn blob(&self, blob: &Descriptor) -> Result<Blob> {
        Ok(verified(self.open_blob(&blob.digest)?, blob))
    }
}

impl Image {
    /// Opens an image by its name, in the spellings that skopeo takes.
    pub fn open(name: &str, context: &Context, platform: Option<&Platform>) -> Result<Self> {
        let engine = &context.engine;
        let folder = &context.cwd.0;
        let fits = |config: &ImageConfig| platform.is_none_or(|wanted| wanted.accepts(&config.platform));
        let from_registry = |text: &str| {
            let reference = parse_reference(text)?;
            Self::from_registry(&context.source(&reference), reference.selector(), platform)
        };
        let image = match name.split_once(':') {
            Some(("docker", rest)) if rest.starts_with("//") => from_registry(&rest[2..]),
            Some(("docker-daemon", rest)) => {
                let image = engine.find_image_for(rest, platform)?.map_or_else(|| engine.image(rest), Ok)?;
                Ok(Self::from_engine(engine, rest, image))
            }
            Some(("docker-archive" | "oci" | "oci-archive", rest)) => on_disk::open(folder, rest, platform),
            _ => match engine.find_image_for(name, platform) {
                Ok(Some(image)) if fits(&image.config) => Ok(Self::from_engine(engine, name, image)),
                Ok(_) => from_registry(name),
                // An operator may have no engine, so its failure counts only if the registry cannot help.
                Err(engine) => from_registry(name).map_err(|mut failure| {
                    failure.findings.extend(engine.findings);
                    failure
                }),
            },
        }?;
        image.config.platform.require(name, platform)?;
        Ok(Self { name: name.to_owned(), ..image })
    }

    /// The digests of its layers, uncompressed and lowest first.
    pub fn diff_ids(&self) -> &[Digest] {
        &self.config.rootfs.diff_ids
    }

    /// An image that the engine has.
    pub fn from_engine(engine: &Engine, name: &str, image: EngineImage) -> Self {
        let chosen = if image.is_one_of_several { Some(image.config.platform.clone()) } else { None };
        let digest = image.digest(name);
        let place = Place::Engine(engine.clone(), chosen);
        Self { name: name.to_owned(), digest, id: image.id, config: image.config, place }
    }

    /// Opens an image in a registry by its tag or digest.
    pub fn from_registry(
        repository: &Repository,
        selector: &str,
        platform: Option<&Platform>,
    ) -> Result<Self> {
        let image =
            Self::from_manifest(Arc::new(repository.clone()), repository.manifest(selector)?, platform)?;
        Ok(Self { name: repository.reference.to_string(), ..image })
    }

    /// Follows an index down to one platform's image.
    pub fn from_manifest(
        store: Arc<dyn Blobs>,
        mut manifest: RawManifest,
        platform: Option<&Platform>,
    ) -> Result<Self> {
        let digest = manifest.digest.clone();
        let siblings = manifest.parsed.children().to_vec();
        for _ in 0..MAX_INDEX_DEPTH {
            if manifest.parsed.manifests.is_some() {
                manifest = store.manifest(&choose_platform(manifest.parsed.children(), platform)?.digest)?;
            }
        }
        let config = manifest.parsed.config.ok_or_else(|| corrupt(format!("{digest} leads to no image")))?;
        let raw_config = read_document(store.blob(&config)?)?;
        Self::from_parts(Some(digest), Stored { store, raw_config, layers: manifest.parsed.layers, siblings })
    }

    fn from_parts(digest: Option<Digest>, stored: Stored) -> Result<Self> {
        let config: ImageConfig = parse_json("the image's config", &stored.raw_config)?;
        let listed = config.rootfs.diff_ids.len();
        let layers = stored.layers.len();
        if layers > MAX_LAYERS {
            let problem = problem!(Limit, "the image has {layers} layers, and the limit is {MAX_LAYERS}");
            return Err(problem.hint("no engine runs an image with so many").invalid());
        }
        if listed != layers {
            return Err(corrupt(format!("the image has {layers} layers, but its config lists {listed}")));
        }
        let id = Digest::of(&stored.raw_config);
        let digest = digest.unwrap_or_else(|| id.clone());
        Ok(Self { name: id.to_string(), digest, id, config, place: Place::Stored(stored) })
    }
}

/// Whether a name says where the image is, as `docker://` does.
pub fn has_transport(name: &str) -> bool {
    ["docker://", "docker-daemon:", "docker-archive:", "oci:", "oci-archive:"]
        .iter()
        .any(|transport| name.starts_with(transport))
}

/// Reads a reference that a user gave.
pub fn parse_reference(text: &str) -> Result<Reference> {
    Reference::parse(text).ok_or_else(|| {
        let hint =
            "write `name:tag`, `docker://REF`, `docker-daemon:REF`, `docker-archive:FILE` or `oci:DIR`";
        usage(format!("{text:?} is not an image reference"), hint)
    })
}

/// Picks an image of an index. With no platform asked for, that is this machine's, or else the only one that there is.
fn choose_platform<'a>(children: &'a [Descriptor], wanted: Option<&Platform>) -> Result<&'a Descriptor> {
    let is_image = |child: &&Descriptor| {
        child.artifact_type.is_none()
            && !child.annotations.contains_key(formats::FORMAT)
            && child.platform.as_ref().is_none_or(|platform| platform.os != "unknown")
    };
    let images: Vec<&Descriptor> = children.iter().filter(is_image).collect();
    let platform = wanted.cloned().unwrap_or_else(Platform::native);
    let offers = images.iter().filter_map(|child| Some((child, child.platform.as_ref()?)));
    let matching = platform.choose(offers, |(_, offered)| offered).map(|(child, _)| child);
    let only =
        images.first().filter(|only| images.len() == 1 && (wanted.is_none() || only.platform.is_none()));
    matching.or(only).copied().ok_or_else(|| {
        let offered: Vec<String> =
            images.iter().filter_map(|child| child.platform.as_ref()).map(Platform::to_string).collect();
        let hint = format!("it has: {}; choose one with `--platform`", offered.join(", "));
        problem!(NoSuchImage, "the index has no image for {platform}").hint(hint).invalid()
    })
}

fn read_document(blob: impl Read) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    blob.take(MAX_DOCUMENT_BYTES + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > MAX_DOCUMENT_BYTES {
        Err(corrupt(format!("a manifest or config is over the limit of {MAX_DOCUMENT_BYTES} bytes")))
    } else {
        Ok(bytes)
    }
}
