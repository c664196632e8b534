//! An image for several platforms. What one machine cannot finish waits in the registry, each platform under a tag of
//! its own, and the call that finds them all joins them.

use sandcast_core::manifest::Recipe;
use sandcast_core::oci::{Descriptor, Digest, Platform, RawManifest, Reference};
use sandcast_core::support::{Exit, Result};

use super::plan::{self, Held, Step};
use crate::deployment::Deployment;
use crate::deployment::installation::PART;
use crate::image::Artifact;
use crate::image::signature::Signer;
use crate::inventory::Inspection;

pub struct Parts<'a> {
    pub deployment: &'a Deployment,
    pub signer: Option<&'a Signer>,
    pub wanted: Vec<Platform>,
    /// For an overlay, what it is built on.
    pub base: Option<Digest>,
    /// What this call has built.
    pub own: Vec<(Platform, Artifact)>,
}

impl Parts<'_> {
    /// What the registry lacks and this engine can run or, if `only` is given, no more than that.
    pub fn left_to_build(
        &self,
        step: &Step,
        can_make: impl Fn(&Platform) -> Result<bool>,
    ) -> Result<Vec<Platform>> {
        let mut left = Vec::new();
        for platform in &self.wanted {
            if self.held(step, platform)?.is_none() && can_make(platform)? {
                left.push(platform.clone());
            }
        }
        Ok(left)
    }

    /// The index, unless the step still waits for a platform.
    pub fn join(&self, step: &mut Step) -> Result<Option<Artifact>> {
        let mut found = Vec::new();
        step.waits_for.clear();
        for platform in &self.wanted {
            let own = self.own.iter().find(|(own, _)| own == platform).map(|(_, part)| part.clone());
            match own.map_or_else(|| self.held(step, platform), |part| Ok(Some(part)))? {
                Some(part) => found.push(part),
                None => step.waits_for.push(platform.to_string()),
            }
        }
        match &found[..] {
            _ if !step.waits_for.is_empty() => Ok(None),
            [only] if self.deployment.destination.cloudflare.is_some() => Ok(Some(only.clone())),
            _ => Artifact::join(&found).map(Some),
        }
    }

    /// Another machine's part. It must be what this call would have built, since the index may be signed.
    fn held(&self, step: &Step, platform: &Platform) -> Result<Option<Artifact>> {
        let Deployment { destination, installation, .. } = self.deployment;
        let target = tag_of(step, platform);
        let Some(repository) = destination.repository(&target) else { return Ok(None) };
        let Some(manifest) = repository.find_manifest(target.selector())? else { return Ok(None) };
        let part = Artifact::of(&repository, manifest);
        self.signer
            .iter()
            .try_for_each(|signer| signer.verifier().require(&repository, &part.manifest.digest))?;
        let image = part.any_image()?;
        image.config.platform.require(&target.to_string(), Some(platform))?;
        let held = Held { digest: Some(image.digest), recipe: Recipe::of(&image.config)?, ..Held::default() };
        let base = Held { digest: self.base.clone(), ..Held::default() };
        let commit = self.deployment.release_commit()?;
        let mismatch = plan::mismatch(
            installation,
            &Step { target, ..step.clone() },
            &held,
            Some(&base),
            commit.as_deref(),
        );
        Exit::Refused.unless_empty(Vec::from_iter(mismatch)).map(|()| Some(part))
    }
}

pub fn tag_of(step: &Step, platform: &Platform) -> Reference {
    step.target.with_tag(&format!("{}{PART}{}", step.target.selector(), platform.architecture))
}

/// What a document about an image is attached to. With `platforms` that is its own manifest, which every index keeps.
pub fn subject(artifact: &Artifact, inspection: &Inspection) -> Result<RawManifest> {
    let is_part = inspection.recipe.as_ref().is_some_and(|recipe| !recipe.manifest.platforms.is_empty());
    let is_its = |entry: &&Descriptor| {
        entry.platform.as_ref().is_some_and(|platform| platform.to_string() == inspection.platform)
    };
    match artifact.manifest.parsed.children().iter().find(is_its).filter(|_| is_part) {
        Some(entry) => artifact.store.manifest(&entry.digest),
        None => Ok(artifact.manifest.clone()),
    }
}
