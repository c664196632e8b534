//! What the builder makes, before it is normalised.

use sandcast_core::dockerfile::render;
use sandcast_core::host::{Undo, terminal};
use sandcast_core::manifest::locked::Mode;
use sandcast_core::oci::Platform;
use sandcast_core::support::Result;

use super::base::BaseImage;
use super::{Job, closure, leaks};
use crate::engine::{Build, Engine, EngineImage, Network};
use crate::image::{Image, Packing};

/// An image as the builder left it, before it is normalised. Dropping it removes the image.
pub struct Raw {
    pub image: EngineImage,
    pub base: BaseImage,
    pub network: Network,
    pub packing: Packing,
    _remove: Undo,
}

impl Raw {
    /// Runs the builder, and fails if a secret is left in the result.
    pub fn build(engine: &Engine, base: BaseImage, build: &Build) -> Result<Self> {
        let (image, _remove) = engine.build(build)?;
        leaks::refuse_in(engine, build.class, &image, &base.image, build.secrets)?;
        let packing = Packing::of(&build.recipe.manifest, &build.class.hot);
        Ok(Self { image, base, network: build.network, packing, _remove })
    }
}

pub fn of_class(job: Job, mode: Mode) -> Result<Raw> {
    on_base(job, BaseImage::of(job.context, job.class, job.options)?, mode)
}

pub fn on_base(
    job @ Job { context, project, class, options }: Job,
    base: BaseImage,
    mode: Mode,
) -> Result<Raw> {
    let platform = job.platform()?;
    let is_beside = base.local_name != base.name;
    // A lock has one base, and a stand-in is of one platform.
    closure::hold_images(
        class,
        &context.engine,
        Some(&base.image).filter(|_| class.parent.is_none() && (!is_beside || base.stand_in.is_none())),
    )?;
    if class.lock.is_some() {
        closure::closure(class, &base.image.config.platform)?;
    }
    for copy in &class.manifest.copies {
        // A builder only warns of an image that is for another platform.
        match copy.platform.clone().or(platform.as_ref().map(Platform::to_string)) {
            Some(_) if is_beside && copy.platform.is_none() => {
                drop(Image::open(&copy.pinned(class), context, platform.as_ref())?)
            }
            Some(platform) => drop(context.engine.obtain(&copy.pinned(class), Some(&platform))?),
            None => {}
        }
    }
    let own_context = (mode != Mode::Install)
        .then(|| closure::context_for(project, class, mode, &base.image.config.platform))
        .transpose()?;
    terminal::progress("Building", format!("{} on {}", class.name, base.name));
    let build = Build {
        class,
        rendered: &render::dockerfile_for(class, &base.local_name, mode),
        context: &own_context.as_ref().map_or(project.context(&class.name), |scratch| scratch.path.clone()),
        recipe: &base.recipe(job)?,
        secrets: &leaks::secrets_for(context, class, mode == Mode::Offline)?,
        network: if options.offline { Network::None } else { options.network },
        no_cache: options.fresh || matches!(mode, Mode::Resolve | Mode::Vendor),
        platform: platform.as_ref().map(Platform::to_string),
    };
    let raw = Raw::build(&context.engine, base, &build)?;
    if matches!(mode, Mode::Install | Mode::Offline) {
        context.note_all(raw.base.notes(class));
    }
    Ok(raw)
}
