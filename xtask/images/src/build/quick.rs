//! `check-image --quick`: a class's new entries tried on top of its last build. The result is neither normalised nor released.

use sandcast_core::dockerfile::render;
use sandcast_core::dockerfile::render::Inherited;
use sandcast_core::host::terminal;
use sandcast_core::manifest::{Class, Recipe, additions};
use sandcast_core::project::check;
use sandcast_core::support::{Exit, Result, problem};
use serde::Serialize;

use super::base::BaseImage;
use super::{BuildOptions, Job, leaks};
use crate::engine::Build;
use crate::image::Context;

/// What `--quick` has added to a class's last build.
#[derive(Serialize)]
pub struct Tried {
    pub class: String,
    pub image: String,
    /// Since the last full build.
    pub added: Vec<String>,
    pub checks: usize,
}

/// Installs what was added to each class on top of its last build. Also gives the classes that need a full build, with
/// a note on why.
pub fn try_all(
    context: &Context,
    names: &[String],
    options: &BuildOptions,
) -> Result<(Vec<Tried>, Vec<String>)> {
    let project = context.project()?;
    let classes = project.classes(names)?;
    let mut tried = Vec::new();
    let mut left = Vec::new();
    Exit::Refused.unless_empty(context.findings_of(check::check(&project, &classes)?))?;
    for class in &classes {
        match try_one(Job { context, project: &project, class, options })? {
            Ok(one) => tried.push(one),
            Err(why) => {
                context.note(
                    problem!(FullImage, "`{}` is built in full: {why}", class.name)
                        .hint("the next addition can be quick"),
                );
                left.push(class.name.clone());
            }
        }
    }
    Ok((tried, left))
}

fn try_one(job @ Job { context, project, class, options }: Job) -> Result<Result<Tried, String>> {
    let engine = &context.engine;
    let tag = job.tag()?;
    let last = engine.find_image(&tag)?;
    let Some((last, recipe)) =
        last.as_ref().zip(last.as_ref().map_or(Ok(None), |last| Recipe::of(&last.config))?)
    else {
        return Ok(Err("it has no last build".into()));
    };
    let added: Class = match additions::since(class, &recipe.manifest) {
        Ok(_) if !last.diff_ids().starts_with(BaseImage::of(context, class, options)?.image.diff_ids()) => {
            return Ok(Err("the base has changed".into()));
        }
        Ok(added) => added,
        Err(why) => return Ok(Err(why)),
    };
    let inherited = Inherited {
        user: last.config.config.user.clone(),
        platform: last.config.platform.to_string(),
        tail: class.manifest.tail(),
        has_certificates: !class.manifest.certificates.is_empty(),
    };
    terminal::progress("Trying", format!("{} on its last build", class.name));
    let build = Build {
        class: &added,
        rendered: &render::overlay_dockerfile(&added, &tag, &inherited),
        context: &project.context(&class.name),
        recipe: &Recipe { quick: true, ..Recipe::new(class, None, recipe.base) },
        network: options.network,
        no_cache: false,
        secrets: &leaks::secrets_for(context, class, false)?,
        platform: Some(inherited.platform.clone()),
    };
    let ((built, _remove), image) = (engine.build(&build)?, format!("{tag}-quick"));
    leaks::refuse_in(engine, class, &built, last, build.secrets)?;
    engine.tag(&built.id, &image)?;
    let is_new = |label: &String| !recipe.lines.contains_key(label);
    let added = added.manifest.entries().map(|(entry, name)| entry.label(name)).filter(is_new).collect();
    Ok(Ok(Tried { class: class.name.clone(), image, added, checks: class.manifest.checks.len() }))
}
