//! `--reuse`: a locked class whose inputs are those of its last release takes that release's layers. No engine is asked.

use sandcast_core::host::{git, terminal};
use sandcast_core::manifest::recipe::RECIPE_LABEL;
use sandcast_core::manifest::{Class, Recipe};
use sandcast_core::oci::{Platform, Reference};
use sandcast_core::support::{Code, Result, json, problem};

use super::inputs;
use crate::deployment::Deployment;
use crate::deployment::installation::previous_release;
use crate::image::layers::outline;
use crate::image::registry::Repository;
use crate::image::{Artifact, Context, Image, Packer, Packing};
use crate::layer::config;

/// An earlier release that a build would only repeat.
pub struct Reusable {
    /// With its digest.
    pub reference: Reference,
    pub image: Image,
    recipe: Recipe,
}

/// An installation's earlier releases.
#[derive(Clone, Copy)]
pub struct Releases<'a> {
    pub context: &'a Context,
    pub deployment: &'a Deployment,
    /// Only a release below this version counts. With none, the newest does.
    pub below: Option<&'a str>,
}

impl Releases<'_> {
    /// Finds the last release of a class, if its inputs are the checkout's. `parent` is the image that the class is to
    /// stand on, where that is known.
    pub fn find(
        self,
        class: &Class,
        platform: Option<&Platform>,
        parent: Option<&Image>,
    ) -> Result<Option<Reusable>> {
        let Some(inputs) = inputs::of_release(self.deployment.checkout()?, class)? else {
            let note =
                problem!(OutsideLock, "`{}` is built, since only a locked class can be reused", class.name);
            self.context.note(note.hint("`sandcast lock` locks every class"));
            return Ok(None);
        };
        let target = self.deployment.installation.base_image(&class.name);
        let Some(repository) = self.deployment.destination.repository(&target) else { return Ok(None) };
        let Some(tag) = &last_release(&repository, self.below)? else { return Ok(None) };
        let release = Artifact::of(&repository, repository.manifest(tag)?);
        let platform =
            platform.cloned().or(class.manifest.named_platforms().pop()).unwrap_or_else(Platform::native);
        let Some(image) = platform
            .choose(release.images(&target.with_tag(tag).to_string())?, |image| &image.config.platform)
        else {
            return Ok(None);
        };
        let is_same = |recipe: &Recipe| {
            let is_on_parent =
                |parent: &Image| image.diff_ids().get(..recipe.layers_below()) == Some(parent.diff_ids());
            recipe.inputs.as_ref() == Some(&inputs) && parent.is_none_or(is_on_parent)
        };
        let Some(recipe) = Recipe::of(&image.config)?.filter(is_same) else { return Ok(None) };
        self.deployment.require_trust(&class.name, &repository, &release)?;
        let reference = Reference { digest: Some(release.manifest.digest.clone()), ..target.with_tag(tag) };
        Ok(Some(Reusable { reference, image, recipe }))
    }

    /// The same layers and settings, with the recipe of this checkout.
    pub fn repack(
        self,
        class: &Class,
        Reusable { reference, image, recipe }: &Reusable,
    ) -> Result<(Packer, Artifact)> {
        terminal::progress("Reusing", reference.with_tag(reference.tag.as_deref().unwrap_or_default()));
        let commit = git::commit(&self.deployment.root.0, "HEAD")?;
        let Recipe { base, inputs, parent_layers, .. } = recipe.clone();
        let recipe = Recipe { inputs, parent_layers, ..Recipe::new(class, commit, base) };
        let (_, mut settings) = image.unpack(image.diff_ids().len(), outline)?;
        settings["Labels"][RECIPE_LABEL] = json::compact(&recipe).into();

        let mut packer = Packer::cached(&self.context.home, Packing::of(&recipe.manifest, &class.hot))?;
        packer.reuse(image)?;
        packer.add_layers_of(image)?;
        let artifact = packer.finish(
            &config::normalized(&image.config.platform, &settings, image.diff_ids()),
            image.diff_ids(),
        )?;
        Ok((packer, artifact))
    }
}

/// The tag of the highest release in a repository, below `version` if one is given.
pub fn last_release(repository: &Repository, version: Option<&str>) -> Result<Option<String>> {
    let tags = match repository.tags() {
        // Some registries answer "denied" for a repository that nothing was pushed to yet.
        Err(failure) if failure.is(Code::Unauthorized) => Vec::new(),
        tags => tags?,
    };
    Ok(previous_release(&tags, version).map(str::to_owned))
}
