//! `--delta`: the release to build on, and a note wherever the image is a full one after all.

use crate::build::CleanBuild;
use crate::image::Image;
use crate::image::artifact::Parcel;
use crate::manifest::recipe::Recipe;
use crate::oci::Reference;
use crate::project::installation::previous_release;
use crate::project::site::Site;
use crate::release::plan::Step;
use crate::support::diagnostic::{Code, Diagnostic, Result, Verdict};
use crate::support::units::count;

pub struct Parent {
    pub reference: Reference,
    image: Image,
    recipe: Recipe,
}

pub fn parent(site: &Site, step: &Step, verdict: &mut Verdict) -> Result<Option<Parent>> {
    let Some(repository) = site.destination.repository(&step.target) else {
        return full_image(step, "the registry cannot be read directly", verdict);
    };
    let tags = repository.tags()?;
    let Some(tag) = previous_release(&tags, Some(&site.installation.version)) else {
        return full_image(step, "there is no earlier release", verdict);
    };
    let image = Parcel::of(&repository, repository.manifest(tag)?).any_image()?;
    let Some(recipe) = Recipe::of(&image.config)? else {
        return full_image(step, &format!("sandcast did not build {tag}"), verdict);
    };
    let reference = Reference { digest: Some(image.digest.clone()), ..step.target.with_tag(tag) };
    Ok(Some(Parent { reference, image, recipe }))
}

/// The delta and the release that it builds on.
pub fn pack(
    site: &Site,
    step: &Step,
    built: &CleanBuild,
    verdict: &mut Verdict,
) -> Result<Option<(Parcel, Reference)>> {
    let Some(parent) = parent(site, step, verdict)? else { return Ok(None) };
    let delta = match built.clean.delta(&parent.image, parent.recipe.base.layers, built.packer()?)? {
        Ok(delta) => delta,
        Err(why) => return full_image(step, &why, verdict),
    };
    if let Some(first) = delta.deleted.first() {
        let message = format!(
            "{} deletes {}, such as {first}, but its earlier layers still hold them",
            step.target,
            count(delta.deleted.len(), "path")
        );
        let note = Diagnostic::new(Code::StillReadable, message);
        verdict.notes.push(note.hint("if one must really be gone, release without `--delta`"));
    }
    Ok(Some((delta.parcel, parent.reference)))
}

fn full_image<T>(step: &Step, why: &str, verdict: &mut Verdict) -> Result<Option<T>> {
    let note = Diagnostic::new(Code::FullImage, format!("{} is a full image: {why}", step.target));
    verdict.notes.push(note.hint("the next release can be a delta on it"));
    Ok(None)
}
