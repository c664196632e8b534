//! An image wherever it is: in a registry, the engine, an archive or an OCI folder.

pub mod artifact;
pub mod authority;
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

pub use artifact::Artifact;
pub use blob::{Decompressed, decompressed, verified};
pub use context::Context;
pub use encode::Packing;
pub use pack::Packer;
pub use registry::Registries;
pub use registry::destination::Destination;

use std::{io::Read, sync::Arc};

use registry::Repository;

use crate::engine::{Engine, EngineImage};
use crate::oci::document::{MAX_DOCUMENT_BYTES, corrupt, parse_json};
use crate::oci::{Descriptor, Digest, ImageConfig, Platform, RawManifest, Reference};
use crate::support::{Result, problem, usage};

const MAX_LAYERS: usize = 1000;
const MAX_INDEX_DEPTH: usize = 4;

pub type Blob = Box<dyn Read + Send>;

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

/// Content by digest. What comes out has been checked against it by the time it ends.
pub trait Blobs: Send + Sync {
    fn manifest(&self, digest: &Digest) -> Result<RawManifest>;
    fn blob(&self, blob: &Descriptor) -> Result<Blob>;

    /// The rest of a blob from an offset.
    fn blob_from(&self, blob: &Descriptor, offset: u64) -> Result<Blob> {
        let mut content = self.blob(blob)?;
        std::io::copy(&mut (&mut content).take(offset), &mut std::io::sink())?;
        Ok(content)
    }
}

impl Blobs for Repository {
    fn manifest(&self, digest: &Digest) -> Result<RawManifest> {
        Repository::manifest(self, digest.as_str())
    }

    fn blob(&self, blob: &Descriptor) -> Result<Blob> {
        Ok(verified(self.open_blob(&blob.digest)?, blob))
    }
}

impl Image {
    /// Takes the spellings of skopeo.
    pub fn open(name: &str, context: &Context, platform: Option<&Platform>) -> Result<Self> {
        let (engine, folder) = (&context.engine, &context.cwd.0);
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

    pub fn diff_ids(&self) -> &[Digest] {
        &self.config.rootfs.diff_ids
    }

    pub fn from_engine(engine: &Engine, name: &str, image: EngineImage) -> Self {
        let chosen = image.is_one_of_several.then(|| image.config.platform.clone());
        let (digest, place) = (image.digest(name), Place::Engine(engine.clone(), chosen));
        Self { name: name.to_owned(), digest, id: image.id, config: image.config, place }
    }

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
        let (digest, siblings) = (manifest.digest.clone(), manifest.parsed.children().to_vec());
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
        let (listed, layers) = (config.rootfs.diff_ids.len(), stored.layers.len());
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

pub fn has_transport(name: &str) -> bool {
    ["docker://", "docker-daemon:", "docker-archive:", "oci:", "oci-archive:"]
        .iter()
        .any(|transport| name.starts_with(transport))
}

pub fn parse_reference(text: &str) -> Result<Reference> {
    Reference::parse(text).ok_or_else(|| {
        let hint =
            "write `name:tag`, `docker://REF`, `docker-daemon:REF`, `docker-archive:FILE` or `oci:DIR`";
        usage(format!("{text:?} is not an image reference"), hint)
    })
}

/// With no platform asked for: this machine's, or else the only one that there is.
fn choose_platform<'a>(children: &'a [Descriptor], wanted: Option<&Platform>) -> Result<&'a Descriptor> {
    let is_image = |child: &&Descriptor| {
        child.artifact_type.is_none()
            && !child.annotations.contains_key(formats::FORMAT)
            && child.platform.as_ref().is_none_or(|platform| platform.os != "unknown")
    };
    let images: Vec<&Descriptor> = children.iter().filter(is_image).collect();
    let platform = wanted.cloned().unwrap_or_else(Platform::native);
    let matching =
        images.iter().find(|child| child.platform.as_ref().is_some_and(|offered| platform.accepts(offered)));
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
    match bytes.len() as u64 > MAX_DOCUMENT_BYTES {
        true => Err(corrupt(format!("a manifest or config is over the limit of {MAX_DOCUMENT_BYTES} bytes"))),
        false => Ok(bytes),
    }
}
