//! What the builder makes, before it is normalised.

use super::{Job, base::BaseImage, closure};
use crate::dockerfile::render;
use crate::engine::{Build, Engine, EngineImage, Network};
use crate::host::{Undo, terminal};
use crate::image::Packing;
use crate::manifest::locked::Mode;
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

pub fn of_class(Job { context, project, class, options }: Job, mode: Mode) -> Result<Raw> {
    let base = BaseImage::of(context, class, options)?;
    closure::hold_images(class, &context.engine, &base.image)?;
    for copy in &class.manifest.copies {
        // A builder only warns of an image that is for another platform.
        if let Some(platform) = copy.platform.as_deref().or(class.manifest.platform.as_deref()) {
            context.engine.obtain(&copy.pinned(class), Some(platform))?;
        }
    }
    let own_context = (mode != Mode::Install)
        .then(|| closure::context_for(project, class, mode, &base.image.config.platform))
        .transpose()?;
    terminal::progress("Building", format!("{} on {}", class.name, base.name));
    let build = Build {
        class,
        rendered: &render::dockerfile_for(class, &base.name, mode),
        context: &own_context.as_ref().map_or(project.context(&class.name), |scratch| scratch.path.clone()),
        recipe: &base.recipe(project, class, context),
        network: if mode == Mode::Offline { Network::None } else { options.network },
        no_cache: options.fresh || matches!(mode, Mode::Resolve | Mode::Vendor),
    };
    let raw = Raw::build(&context.engine, base, &build)?;
    if matches!(mode, Mode::Install | Mode::Offline) {
        context.note_all(raw.base.notes(class));
    }
    Ok(raw)
}
