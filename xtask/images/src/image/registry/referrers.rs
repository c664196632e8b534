//! Manifests that are attached to an image: by the referrers API, or by its fallback tag.

use sandcast_core::oci::document::INDEX;
use sandcast_core::oci::{Descriptor, Digest, ImageManifest, RawManifest};
use sandcast_core::support::Result;

use super::Repository;

impl Repository {
    pub fn referrers(&self, subject: &Digest) -> Result<Vec<Descriptor>> {
        // The specification has only 404 for a registry without this API. Real ones also give these, or a web page.
        let pages = self.pages(format!("referrers/{subject}"), INDEX, &[400, 401, 403, 404, 405, 406])?;
        let listed =
            pages.and_then(|pages| pages.into_iter().map(|page| RawManifest::parse(page).ok()).collect());
        let indexes: Vec<RawManifest> = match listed {
            Some(indexes) => indexes,
            None => Vec::from_iter(self.find_manifest(&fallback_tag(subject))?),
        };
        Ok(indexes.iter().flat_map(|index| index.parsed.children()).cloned().collect())
    }

    /// Lists a manifest under its subject's fallback tag, for a registry that does not do so itself.
    pub fn list_referrer(&self, subject: &Digest, referrer: &RawManifest) -> Result<()> {
        let tag = fallback_tag(subject);
        let mut listed =
            self.find_manifest(&tag)?.and_then(|index| index.parsed.manifests).unwrap_or_default();
        if listed.iter().all(|other| other.digest != referrer.digest) {
            listed.push(referrer.as_referrer());
            self.put_manifest(&tag, &ImageManifest::index(listed).seal())?;
        }
        Ok(())
    }
}

pub fn fallback_tag(subject: &Digest) -> String {
    format!("sha256-{}", subject.hex())
}
