//! The order of a push, by which no tag ever names an incomplete image: blobs, manifests by digest, attachments, and the tag last.

use std::collections::BTreeMap;

use sandcast_core::host::parallel;
use sandcast_core::oci::document::corrupt;
use sandcast_core::oci::{Descriptor, Digest, RawManifest, Reference};
use sandcast_core::support::{Code, Diagnostic, Result, problem};

use super::registry::Repository;
use super::{Artifact, Context, Image, Packer, gzip, parse_reference};

const UPLOADS_AT_ONCE: usize = 4;
const MAX_MANIFESTS: usize = 500;

/// The result of a push.
pub struct Pushed {
    /// What the tag names now: another image, if someone else made the tag first.
    pub digest: Option<Digest>,
    pub bytes: u64,
}

/// The tag is the one in `to`'s reference. One that exists is not moved.
pub fn push(artifact: &Artifact, to: &Repository) -> Result<Pushed> {
    let bytes = push_untagged(artifact, to)?;
    let tag = to.reference.selector();
    // Registries have no conditional write, so this leaves a race of one request's length.
    if to.find_manifest(tag)?.is_none() {
        to.put_manifest(tag, &artifact.manifest)?;
    }
    let tagged = to.find_manifest(tag)?.ok_or_else(|| {
        let message = format!("the registry took {}, but does not have it", to.reference);
        let hint = "run this again; if it lasts, see the registry's log";
        Diagnostic::new(Code::Registry, message).hint(hint).outside()
    })?;
    Ok(Pushed { digest: Some(tagged.digest), bytes })
}

pub(super) fn push_untagged(artifact: &Artifact, to: &Repository) -> Result<u64> {
    let manifests = artifact.manifests()?;
    let listed = manifests.iter().flat_map(|manifest| manifest.parsed.blobs());
    let blobs: BTreeMap<&Digest, &Descriptor> = listed.map(|blob| (&blob.digest, blob)).collect();
    let mut blobs: Vec<&Descriptor> = blobs.into_values().collect();
    blobs.sort_by_key(|blob| std::cmp::Reverse(blob.size));
    let uploads = parallel::map(&blobs, UPLOADS_AT_ONCE, |blob| {
        let sources = [
            to.has_had(&blob.digest),
            artifact.store.repository_of(&blob.digest),
            artifact.neighbour.clone(),
        ];
        let neighbour =
            sources.into_iter().flatten().find(|other| other.reference.registry() == to.reference.registry());
        to.put_blob(blob, neighbour.as_ref(), &|| artifact.store.blob(blob))
            .inspect(|_| to.note_blob(&blob.digest))
    })?;
    let mut bytes = uploads.iter().sum();

    for manifest in manifests.iter().rev() {
        let is_listed = to.put_manifest(manifest.digest.as_str(), manifest)?;
        if let Some(subject) = &manifest.parsed.subject
            && !is_listed
        {
            to.list_referrer(&subject.digest, manifest)?;
        }
    }
    for (tag, attachment) in &artifact.attached {
        bytes += push_untagged(attachment, to)?;
        if let Some(tag) = tag
            && to.find_manifest(tag)?.is_none()
        {
            to.put_manifest(tag, &attachment.manifest)?;
        }
    }
    Ok(bytes)
}

impl Artifact {
    /// All manifests of the artifact. Each index comes before what it lists.
    pub fn manifests(&self) -> Result<Vec<RawManifest>> {
        let mut manifests = vec![self.manifest.clone()];
        let mut expanded = 0;
        while let Some(children) = manifests.get(expanded).map(|manifest| manifest.parsed.children().to_vec())
        {
            if manifests.len() + children.len() > MAX_MANIFESTS {
                return Err(corrupt(format!("the index leads to more than {MAX_MANIFESTS} manifests")));
            }
            manifests.extend(parallel::map(&children, UPLOADS_AT_ONCE, |child| {
                self.store.manifest(&child.digest)
            })?);
            expanded += 1;
        }
        Ok(manifests)
    }
}

/// Puts any image into a registry. `open` gives one that is not in a registry itself.
pub fn copy(
    context: &Context,
    source: &str,
    target: &Reference,
    open: impl Fn() -> Result<Image>,
) -> Result<(Digest, u64)> {
    let artifact = match source.strip_prefix("docker://") {
        Some(source) => Artifact::with_attachments(context, &context.source(&parse_reference(source)?))?,
        None => Packer::temporary(gzip::DEFAULT_LEVEL)?.pack(&open()?)?,
    };
    let pushed = push(&artifact, &context.registries.repository(target).for_pushing())?;
    let digest = artifact.manifest.digest;
    if pushed.digest.as_ref() != Some(&digest) {
        let problem = problem!(TagMismatch, "{target} exists, and names another image than {digest}");
        return Err(problem.hint("sandcast never moves a tag: choose another").refused());
    }
    Ok((digest, pushed.bytes))
}
