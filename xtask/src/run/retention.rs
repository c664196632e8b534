//! What may be deleted from one repository of a registry.

use std::collections::{BTreeMap, HashSet};

use sandcast_core::oci::{Digest, RawManifest};
use sandcast_images::deployment::installation::PART;

pub struct Tagged {
    pub tag: String,
    /// The one that the tag names, and then all that it leads to.
    pub manifests: Vec<RawManifest>,
}

pub struct Sweep<'a> {
    /// Each with the bytes that nothing kept, and nothing before it here, has too.
    pub tags: Vec<(&'a Tagged, u64)>,
    /// An index comes before what it lists, so that no tag is ever left naming half an image.
    pub manifests: Vec<&'a Digest>,
}

/// Keeps the `current` tags and their parts, those that lead to a `needed` digest or id, and what is attached to either.
pub fn sweep<'a>(all: &'a [Tagged], current: &[&str], needed: &HashSet<Digest>) -> Sweep<'a> {
    let is_needed = |manifest: &RawManifest| {
        needed.contains(&manifest.digest)
            || manifest.parsed.config.as_ref().is_some_and(|config| needed.contains(&config.digest))
    };
    let is_current = |tag: &str| {
        current
            .iter()
            .filter_map(|own| tag.strip_prefix(own))
            .any(|rest| rest.is_empty() || rest.starts_with(PART))
    };
    let roots = all.iter().filter(|one| is_current(&one.tag) || one.manifests.iter().any(is_needed));
    let mut kept: HashSet<&Digest> = roots.flat_map(Tagged::digests).collect();
    let is_attached = |one: &&Tagged| {
        one.subject().is_some_and(|subject| kept.contains(&subject) || needed.contains(&subject))
    };
    kept.extend(all.iter().filter(is_attached).flat_map(Tagged::digests).collect::<Vec<_>>());

    let kept_manifests =
        all.iter().flat_map(|one| &one.manifests).filter(|manifest| kept.contains(&manifest.digest));
    let mut counted: HashSet<&Digest> =
        kept_manifests.flat_map(|manifest| manifest.parsed.blobs()).map(|blob| &blob.digest).collect();
    let mut tags = Vec::new();
    let mut depths = BTreeMap::new();
    for one in all.iter().filter(|one| !kept.contains(&one.manifests[0].digest)) {
        let blobs = one.manifests.iter().flat_map(|manifest| manifest.parsed.blobs());
        tags.push((one, blobs.filter(|blob| counted.insert(&blob.digest)).map(|blob| blob.size).sum()));
        for (depth, digest) in one.digests().enumerate().filter(|(_, digest)| !kept.contains(digest)) {
            depths.entry(digest).and_modify(|deepest| *deepest = depth.max(*deepest)).or_insert(depth);
        }
    }
    let mut manifests: Vec<&Digest> = depths.keys().copied().collect();
    manifests.sort_by_key(|digest| depths[digest]);
    Sweep { tags, manifests }
}

impl Tagged {
    fn digests(&self) -> impl Iterator<Item = &Digest> {
        self.manifests.iter().map(|manifest| &manifest.digest)
    }

    /// The tag of an attachment starts with the digest of its image.
    fn subject(&self) -> Option<Digest> {
        Digest::parse(&format!("sha256:{}", self.tag.strip_prefix("sha256-")?.get(..64)?))
    }
}

#[cfg(test)]
mod tests {
    use sandcast_core::oci::{Descriptor, ImageManifest};

    use super::*;

    fn image(name: &str, layers: &[&str]) -> RawManifest {
        let blob = |text: &&str| Descriptor::of("", text.as_bytes());
        ImageManifest::image(blob(&name), layers.iter().map(blob).collect()).seal()
    }

    fn tagged(tag: &str, images: &[&RawManifest]) -> Tagged {
        let index = (images.len() > 1)
            .then(|| ImageManifest::index(images.iter().map(|image| image.descriptor()).collect()).seal());
        Tagged {
            tag: tag.into(),
            manifests: index.into_iter().chain(images.iter().map(|&image| image.clone())).collect(),
        }
    }

    #[test]
    fn what_is_current_or_needed_stays_with_its_attachments() {
        let [old, run, now] = ["old", "run", "now"].map(|name| image(name, &["shared"]));
        let signature = |of: &RawManifest| {
            tagged(&format!("sha256-{}.sig", of.digest.hex()), &[&image(of.digest.short(), &[])])
        };
        let all = [
            tagged("1", &[&old]),
            tagged("2", &[&run]),
            tagged("3-linux-arm64", &[&now]),
            signature(&old),
            signature(&run),
            signature(&now),
        ];
        for needed in [run.digest.clone(), Digest::of("run")] {
            let swept = sweep(&all, &["3"], &[needed].into());
            assert_eq!(
                Vec::from_iter(swept.tags.iter().map(|(one, bytes)| (&one.tag, *bytes))),
                [(&all[0].tag, 3), (&all[3].tag, 12)]
            );
        }
    }

    #[test]
    fn an_index_goes_before_its_images_and_spares_one_that_is_kept() {
        let [shared, own] = ["shared", "own"].map(|name| image(name, &[]));
        let all = [tagged("own", &[&own]), tagged("1", &[&shared, &own]), tagged("2", &[&shared])];
        assert_eq!(
            sweep(&all, &["2"], &HashSet::new()).manifests,
            [&all[1].manifests[0].digest, &own.digest]
        );
    }

    #[test]
    fn a_current_version_may_look_like_a_part() {
        let all = [tagged("1-linux-gpu", &[&image("now", &[])])];
        assert!(sweep(&all, &["1-linux-gpu"], &HashSet::new()).tags.is_empty());
    }
}
