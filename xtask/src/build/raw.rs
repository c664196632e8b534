//! What the builder makes, before it is normalised.

use super::{Job, base::BaseImage, closure};
use crate::dockerfile::render;
use crate::engine::{Build, Engine, EngineImage, Network};
use crate::host::{Undo, terminal};
use crate::image::{Image, Packing};
use crate::manifest::locked::Mode;
use crate::oci::Platform;
use crate::support::Result;

pub struct Raw {
    pub image: EngineImage,
    pub base: BaseImage,
    pub network: Network,
    pub packing: Packing,
    _remove: Undo,
}

impl Raw {
    pub fn build(engine: &Engine, base: BaseImage, build: &Build) -> Result<Self> {
        let (image, _remove) = engine.build(build)?;
        let packing = Packing::of(&build.recipe.manifest, &build.class.hot);
        Ok(Self { image, base, network: build.network, packing, _remove })
    }
}

pub fn of_class(job @ Job { context, project, class, options }: Job, mode: Mode) -> Result<Raw> {
    let base = BaseImage::of(context, class, options)?;
    let platform = job.platform()?;
    let is_beside = base.local_name != base.name;
    // A lock has one base, and a stand-in is of one platform.
    closure::hold_images(
        class,
        &context.engine,
        Some(&base.image).filter(|_| !is_beside || base.stand_in.is_none()),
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
        recipe: &base.recipe(project, class, context),
        network: if mode == Mode::Offline { Network::None } else { options.network },
        no_cache: options.fresh || matches!(mode, Mode::Resolve | Mode::Vendor),
        platform: platform.as_ref().map(Platform::to_string),
    };
    let raw = Raw::build(&context.engine, base, &build)?;
    if matches!(mode, Mode::Install | Mode::Offline) {
        context.note_all(raw.base.notes(class));
    }
    Ok(raw)
}
