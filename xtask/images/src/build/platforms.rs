//! Which platform a build is for, and which of a class's platforms this engine can build.

use sandcast_core::manifest::Class;
use sandcast_core::oci::Platform;
use sandcast_core::support::{Result, problem};

use super::BuildOptions;
use crate::engine::{Engine, HOW_TO_EMULATE};
use crate::image::Context;

/// The platform to build a class for. `None` leaves it to the base.
pub fn chosen(engine: &Engine, class: &Class, wanted: Option<&Platform>) -> Result<Option<Platform>> {
    let named = class.manifest.named_platforms();
    match wanted {
        Some(wanted) if !named.is_empty() && !named.iter().any(|one| one.accepts(wanted)) => {
            let problem = problem!(Usage, "`{}` is not for {wanted}", class.name);
            Err(problem
                .hint(format!("it is for {}; `platforms` lists them", Platform::listed(&named)))
                .invalid())
        }
        Some(wanted) => Ok(Some(wanted.clone())),
        None if named.len() < 2 => Ok(named.into_iter().next()),
        None => {
            let own = engine.platform()?;
            Ok(named.iter().find(|one| one.accepts(&own)).or(named.first()).cloned())
        }
    }
}

/// The options of one build for each of the class's platforms that can be built here, with a note on the others.
pub fn runnable(context: &Context, class: &Class, options: &BuildOptions) -> Result<Vec<BuildOptions>> {
    if class.manifest.platforms.is_empty() || options.platform.is_some() {
        return Ok(vec![options.clone()]);
    }
    let mut builds = Vec::new();
    for platform in class.manifest.named_platforms() {
        if context.engine.runs(&platform)? {
            builds.push(BuildOptions { platform: Some(platform), ..options.clone() });
        } else {
            let note = problem!(
                OtherPlatform,
                "`{}` was left out for {platform}, which this engine cannot run",
                class.name
            );
            context.note(
                note.hint(format!("run this on such a machine too, or emulate it: `{HOW_TO_EMULATE}`")),
            );
        }
    }
    let none = problem!(OtherPlatform, "this engine can run no platform of `{}`", class.name)
        .at(class.locate("platforms"));
    if builds.is_empty() {
        Err(none.hint("`sandcast doctor` says what it can run").outside())
    } else {
        Ok(builds)
    }
}
