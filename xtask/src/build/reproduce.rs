//! Whether a class gives the same image twice.

use serde::Serialize;

use super::platforms;
use super::{BuildOptions, Job};
use crate::image::{Context, formats, layers::outline};
use crate::oci::tree::{self, Difference};
use crate::oci::{Digest, Tree, config};
use crate::project::{ImageOptions, check, locking};
use crate::support::{Exit, Result, problem};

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
    let build = || {
        let options = &BuildOptions { fresh: true, ..options.clone() };
        let built = Job { context, project: &project, class: &class, options }.image(None)?;
        let base =
            if options.offline { None } else { context.or_note(built.base.in_registry(context)).flatten() };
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
        differences.extend(tree::compare(&Tree::new().with(&first)?, &Tree::new().with(&second)?));
    }
    let digests = images.map(|image| image.digest);
    Ok(Comparison { reproducible: differences.is_empty(), digests, differences })
}
