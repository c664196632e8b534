//! An image or a document with all that it needs, as a registry holds it.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use sandcast_core::host::parallel;
use sandcast_core::oci::document::corrupt;
use sandcast_core::oci::{Descriptor, Digest, ImageManifest, Platform, RawManifest};
use sandcast_core::support::{Code, Result, problem};

use super::formats::FORMAT;
use super::registry::{Repository, fallback_tag};
use super::{Blob, Blobs, Image};
use crate::image::Context;

/// The endings under which cosign keeps what it attaches.
const COSIGN_ENDINGS: [&str; 3] = [".sig", ".att", ".sbom"];

/// A manifest with all that it needs and all that is attached to it, ready to be pushed.
#[derive(Clone)]
pub struct Artifact {
    pub store: Arc<dyn Blobs>,
    pub manifest: RawManifest,
    /// A repository that has its blobs, from which the same registry can mount them.
    pub neighbour: Option<Repository>,
    /// Each with the tag that it goes under, if it is found by one.
    pub attached: Vec<(Option<String>, Artifact)>,
}

impl Artifact {
    /// An artifact whose blobs are in this store.
    pub fn new(store: impl Blobs + 'static, manifest: RawManifest) -> Self {
        Self { store: Arc::new(store), manifest, neighbour: None, attached: Vec::new() }
    }

    /// An artifact in a registry, from which a push to that registry can mount its blobs.
    pub fn of(repository: &Repository, manifest: RawManifest) -> Self {
        Self { neighbour: Some(repository.clone()), ..Self::new(repository.clone(), manifest) }
    }

    /// An image in a registry, with whatever is attached to it or to one of its platforms.
    pub fn with_attachments(context: &Context, repository: &Repository) -> Result<Self> {
        let mut artifact = Self::of(repository, repository.manifest(repository.reference.selector())?);
        let platforms = artifact.manifest.parsed.children().iter().map(|child| child.digest.clone());
        let subjects: Vec<_> = std::iter::once(artifact.manifest.digest.clone()).chain(platforms).collect();
        let questions: Vec<_> = subjects
            .iter()
            .flat_map(|subject| {
                COSIGN_ENDINGS.map(Some).into_iter().chain([None]).map(move |ending| (subject, ending))
            })
            .collect();
        let ask = |(subject, ending): &(&Digest, Option<&str>)| match ending {
            None => repository
                .referrers(subject)?
                .iter()
                .map(|referrer| Ok((None, repository.manifest(referrer.digest.as_str())?)))
                .collect::<Result<_>>(),
            Some(ending) => {
                let tag = format!("{}{ending}", fallback_tag(subject));
                Ok(Vec::from_iter(repository.find_manifest(&tag)?.map(|manifest| (Some(tag), manifest))))
            }
        };
        let answers = parallel::map(&questions, 4, |question| match ask(question) {
            // Some registries answer 403 for any tag that they lack.
            Err(failure) if failure.is(Code::Unauthorized) => {
                let note = problem!(
                    NoAttestation,
                    "the registry refused a look for what is attached to {}",
                    repository.reference
                );
                context.note(note.hint(
                    "any signature or attestation stays behind; some registries answer so when there is none",
                ));
                Ok(Vec::new())
            }
            answer => answer,
        })?;
        let attached = answers.into_iter().flatten();
        artifact.attached = attached.map(|(tag, manifest)| (tag, Self::of(repository, manifest))).collect();
        Ok(artifact)
    }

    /// Makes one index of these parts, each of which is for one platform. The gzip images come first.
    pub fn join(parts: &[Self]) -> Result<Self> {
        let mut stores = Joined::default();
        let mut entries = Vec::new();
        for part in parts {
            for manifest in part.manifests()? {
                let digests = manifest.parsed.blobs().map(|blob| &blob.digest).chain([&manifest.digest]);
                stores.0.extend(digests.map(|digest| (digest.clone(), part.store.clone())));
            }
            let alone = vec![Descriptor {
                platform: Some(part.any_image()?.config.platform),
                ..part.manifest.descriptor()
            }];
            entries.extend(part.manifest.parsed.manifests.clone().unwrap_or(alone));
        }
        entries.sort_by_key(|entry| entry.annotations.contains_key(FORMAT));
        let attached = parts.iter().flat_map(|part| part.attached.clone()).collect();
        Ok(Self { attached, ..Self::new(stores, ImageManifest::index(entries).seal()) })
    }

    /// The image of any one platform, for what all of them share, such as labels.
    pub fn any_image(&self) -> Result<Image> {
        let mut platforms =
            self.manifest.parsed.children().iter().filter_map(|child| child.platform.as_ref());
        self.image(self.manifest.digest.as_str(), platforms.find(|platform| platform.os != "unknown"))
    }

    /// The artifact's images, one for each platform.
    pub fn images(&self, name: &str) -> Result<Vec<Image>> {
        let mut platforms = Vec::from_iter(
            self.manifest
                .parsed
                .children()
                .iter()
                .filter_map(|child| child.platform.as_ref())
                .filter(|platform| platform.os != "unknown")
                .map(Some),
        );
        let mut seen = HashSet::new();
        platforms.retain(|platform| seen.insert(platform.map(ToString::to_string)));
        platforms.extend(platforms.is_empty().then_some(None));
        platforms.into_iter().map(|platform| self.image(name, platform)).collect()
    }

    /// The artifact's image for one platform.
    pub fn image(&self, name: &str, platform: Option<&Platform>) -> Result<Image> {
        Ok(Image {
            name: name.to_owned(),
            ..Image::from_manifest(self.store.clone(), self.manifest.clone(), platform)?
        })
    }
}

/// The store that has each digest.
#[derive(Default)]
struct Joined(HashMap<Digest, Arc<dyn Blobs>>);

impl Joined {
    fn store(&self, digest: &Digest) -> Result<&Arc<dyn Blobs>> {
        self.0.get(digest).ok_or_else(|| corrupt(format!("no platform has {digest}")))
    }
}

impl Blobs for Joined {
    fn repository_of(&self, blob: &Digest) -> Option<Repository> {
        self.0.get(blob)?.repository_of(blob)
    }

    fn manifest(&self, digest: &Digest) -> Result<RawManifest> {
        self.store(digest)?.manifest(digest)
    }

    fn blob(&self, blob: &Descriptor) -> Result<Blob> {
        self.store(&blob.digest)?.blob(blob)
    }
}
