//! `--delta`: the release to build on, and a note wherever the image is a full one after all.

use sandcast_core::manifest::Recipe;
use sandcast_core::oci::document::corrupt;
use sandcast_core::oci::{Platform, Reference};
use sandcast_core::support::{Code, Diagnostic, Result, count, problem};

use super::delta_limits;
use super::plan::Step;
use crate::build::Proved;
use crate::deployment::Deployment;
use crate::deployment::installation::previous_release;
use crate::image::layers::{outline, spool};
use crate::image::{Artifact, Context, Image, Packer};
use crate::layer::tree::File;
use crate::layer::{Layer, Tree, tree};

pub struct Parent {
    pub reference: Reference,
    image: Image,
    recipe: Recipe,
}

pub fn parent(
    context: &Context,
    deployment: &Deployment,
    step: &Step,
    platform: Option<&Platform>,
) -> Result<Option<Parent>> {
    let Some(repository) = deployment.destination.repository(&step.target) else {
        return full_image(context, step, "the registry cannot be read directly");
    };
    let tags = repository.tags()?;
    let Some(tag) = previous_release(&tags, Some(&deployment.installation.version)) else {
        return full_image(context, step, "there is no earlier release");
    };
    let images = Artifact::of(&repository, repository.manifest(tag)?).images(tag)?;
    let chosen = match platform {
        Some(wanted) => wanted.choose(images, |image| &image.config.platform),
        None => images.into_iter().next(),
    };
    let Some(image) = chosen else {
        return full_image(context, step, &format!("{tag} lacks one of its platforms"));
    };
    let Some(recipe) = Recipe::of(&image.config)? else {
        return full_image(context, step, &format!("sandcast did not build {tag}"));
    };
    let reference = Reference { digest: Some(image.digest.clone()), ..step.target.with_tag(tag) };
    Ok(Some(Parent { reference, image, recipe }))
}

/// The previous release's layers and one more, and that release.
pub fn pack(
    context: &Context,
    deployment: &Deployment,
    step: &Step,
    built: &Proved,
    packer: &mut Packer,
) -> Result<Option<(Artifact, Reference)>> {
    let Some(parent) = parent(context, deployment, step, Some(&built.image.config.platform))? else {
        return Ok(None);
    };
    let base = built.base.image.diff_ids();
    let mut diff_ids = parent.image.diff_ids().to_vec();
    if diff_ids.get(..parent.recipe.layers_below()) != Some(base) {
        return full_image(context, step, "the base has changed");
    }
    let (of_base, _) =
        Image::from_engine(&context.engine, &built.base.name, built.base.image.clone()).unpack(0, spool)?;
    let (of_build, _) = packer.artifact(&built.image)?.any_image()?.unpack(base.len(), spool)?;
    let (of_parent, _) = parent.image.unpack(base.len(), outline)?;
    let below = Tree::default().with(&of_base)?;
    let old = below.with(&of_parent)?;
    let new = below.with(&of_build)?;

    let change = tree::difference(&old, &new);
    // The proof reads the bytes that are packed, not the plan that they were made from.
    let (diff_id, packed) = packer.add_layer(&change, outline)?.unzip();
    if let Some(difference) = tree::compare(&new, &old.with(packed.as_slice())?).first() {
        return Err(corrupt(format!(
            "the delta does not give the proved image: {} differs",
            difference.path
        )));
    }
    let bytes = |layers: &[Layer<File>]| layers.iter().map(|layer| layer.bytes).sum::<u64>();
    let wasted_bytes = (bytes(&of_parent) + bytes(packed.as_slice())).saturating_sub(bytes(&of_build));
    // The first layer above the base is the full release's own.
    if let Some(why) =
        delta_limits::refusal(bytes(&of_base) + bytes(&of_build), wasted_bytes, of_parent.len() as u64)
    {
        return full_image(context, step, &why);
    }
    if let Some(first) = change.hidden.first() {
        let target = &step.target;
        let paths = count(change.hidden.len(), "path");
        let first = &first.path;
        let message =
            format!("{target} deletes {paths}, such as /{first}, but its earlier layers still hold them");
        let hint = "if one must really be gone, release without `--delta`";
        context.note(Diagnostic::new(Code::StillReadable, message).hint(hint));
    }
    packer.reuse(&parent.image)?;
    // The parent may not be lazy yet.
    packer.add_layers_of(&parent.image)?;
    diff_ids.extend(diff_id);
    Ok(Some((packer.finish(&built.image.normalized_config(&diff_ids), &diff_ids)?, parent.reference)))
}

fn full_image<T>(context: &Context, step: &Step, why: &str) -> Result<Option<T>> {
    let note = problem!(FullImage, "{} is a full image: {why}", step.target);
    context.note(note.hint("the next release can be a delta on it"));
    Ok(None)
}
