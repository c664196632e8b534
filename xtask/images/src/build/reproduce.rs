//! Whether a class gives the same image twice.

use sandcast_core::manifest::Recipe;
use sandcast_core::oci::Digest;
use sandcast_core::project::{check, locking};
use sandcast_core::support::{Exit, Result, problem};
use serde::Serialize;

use super::{BuildOptions, Job, platforms};
use crate::deployment::ImageOptions;
use crate::image::layers::outline;
use crate::image::{Context, formats};
use crate::layer::tree::Difference;
use crate::layer::{Tree, config, tree};

/// The result of comparing two builds.
#[derive(Serialize)]
pub struct Comparison {
    pub reproducible: bool,
    pub digests: [Digest; 2],
    pub differences: Vec<Difference>,
}

/// Builds it with no cache, and compares that with the image `against` or with a second build.
pub fn reproduce(
    context: &Context,
    name: &str,
    against: Option<&str>,
    options: &BuildOptions,
) -> Result<Comparison> {
    let project = context.project()?;
    let class = project.class(name)?;
    Exit::Refused.unless_empty(check::check_class(&project, &class)?.findings)?;
    let wanted = ImageOptions {
        platform: platforms::chosen(&context.engine, &class, options.platform.as_ref())?,
        profile: None,
    };
    let published = against.map(|name| context.image(name, &wanted)).transpose()?;
    let recipe = published.as_ref().map_or(Ok(None), |image| Recipe::of(&image.config))?;
    let omits_inputs = recipe.is_some_and(|recipe| recipe.inputs.is_none());
    let build = || {
        let options = &BuildOptions { fresh: true, omits_inputs, ..options.clone() };
        let built = Job { context, project: &project, class: &class, options }.image(None)?;
        let base = if options.offline {
            built.base.at_hand()
        } else {
            context.or_note(built.base.in_registry(context)).flatten()
        };
        let packer = built.packer(&context.engine, base.as_ref())?;
        formats::publishable(&packer, packer.artifact(&built.image)?, &class.manifest.formats)?.any_image()
    };
    let images = [build()?, published.map_or_else(build, Ok)?];
    let unlocked =
        problem!(OutsideLock, "`{name}` has no lock, so it reproduces only while the mirrors stand still");
    context.note_all(if class.lock.is_some() {
        locking::steps_note(&class)
    } else {
        Some(unlocked.hint(format!("run `sandcast lock {name}`")))
    });

    let mut differences = Vec::new();
    if images[0].digest != images[1].digest {
        let ((first, first_settings), (second, second_settings)) =
            (images[0].unpack(0, outline)?, images[1].unpack(0, outline)?);
        differences = config::compare(&first_settings, &second_settings);
        differences.extend(tree::compare(&Tree::default().with(&first)?, &Tree::default().with(&second)?));
    }
    let digests = images.map(|image| image.digest);
    Ok(Comparison { reproducible: differences.is_empty(), digests, differences })
}
