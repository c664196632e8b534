//! The one way from a class to an image: build it, normalise it, and run its checks in the result.

pub mod base;
pub mod bootstrap;
pub mod budget;
pub mod closure;
pub mod download;
pub mod examine;
pub mod hot;
mod inputs;
pub mod leaks;
pub mod lock;
pub mod normalize;
pub mod platforms;
pub mod prove;
pub mod quick;
pub mod raw;
pub mod reproduce;
pub mod reuse;
pub mod vendor;

use std::collections::HashSet;
use std::sync::{MutexGuard, PoisonError};

pub use budget::Gate;
pub use prove::{Proved, prove};
pub use raw::Raw;
use sandcast_core::manifest::Class;
use sandcast_core::manifest::locked::Mode;
use sandcast_core::oci::Platform;
use sandcast_core::project::{Project, check};
use sandcast_core::support::{Exit, Result};

use self::base::BaseImage;
use crate::engine::{EngineImage, Network};
use crate::image::{Context, Image};

#[derive(clap::Args, Default, Clone)]
#[command(next_help_heading = "Build options")]
pub struct BuildOptions {
    /// Build on this base instead of the manifest's; `bootstrap` makes one from this machine's apt mirror
    #[arg(long, value_name = "IMAGE|bootstrap")]
    pub base: Option<String>,
    /// The network that the build's commands use
    #[arg(long, value_enum, default_value_t)]
    pub network: Network,
    /// Use no cached layer, so that apt sees today's packages
    #[arg(long)]
    pub fresh: bool,
    /// Build a locked class from what `vendor` saved, with no network
    #[arg(long, conflicts_with = "network")]
    pub offline: bool,
    /// Only this platform, such as linux/arm64
    #[arg(long, value_parser = Platform::argument)]
    pub platform: Option<Platform>,
    /// The image of the class's parent, where it is to stand on one that is published.
    #[arg(skip)]
    pub parent: Option<Box<Image>>,
    /// Whether the recipe is to have no `inputs`, as that of an earlier release of sandcast.
    #[arg(skip)]
    pub omits_inputs: bool,
}

/// A class, and all that building it takes.
#[derive(Clone, Copy)]
pub struct Job<'a> {
    pub context: &'a Context,
    pub project: &'a Project,
    pub class: &'a Class,
    pub options: &'a BuildOptions,
}

impl Job<'_> {
    /// Builds the class under its own tag, unless its committed Dockerfile is not what it renders to.
    pub fn tagged(self) -> Result<Proved> {
        Exit::Refused.unless_empty(check::check_class(self.project, self.class)?.findings)?;
        self.image(Some(&self.tag()?))
    }

    /// The class's image for a run. While its inputs are as they were at the last build, the builder is not asked,
    /// so the image keeps the commit of that build.
    pub fn for_runs(self) -> Result<EngineImage> {
        let Self { context, project, class, options } = self;
        Exit::Refused.unless_empty(check::check_class(project, class)?.findings)?;
        let base = BaseImage::of(context, class, options)?;
        let tag = self.tag()?;
        if let Some(image) = context.engine.find_image(&tag)?
            && context.home.recall(&inputs::key(self, &base)?) == Some(image.content_id())
        {
            context.note_all(base.notes(class));
            return Ok(image);
        }
        context.engine.image(self.image(Some(&tag))?.image.id.as_str())
    }

    /// The class's tag and image, for its children to stand on. One command builds it at most once.
    fn once(self) -> Result<(String, EngineImage)> {
        let tag = self.tag()?;
        let image = if self.built().contains(&tag) {
            self.context.engine.image(&tag)?
        } else if self.options.fresh {
            self.tagged()?.image
        } else {
            self.for_runs()?
        };
        self.built().insert(tag.clone());
        Ok((tag, image))
    }

    fn built(&self) -> MutexGuard<'_, HashSet<String>> {
        self.context.built.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The platform to build for. `None` leaves it to the base.
    pub fn platform(self) -> Result<Option<Platform>> {
        platforms::chosen(&self.context.engine, self.class, self.options.platform.as_ref())
    }

    /// The tag that the image gets in the engine.
    pub fn tag(self) -> Result<String> {
        let Self { context: Context { engine, .. }, project, class, options } = self;
        Ok(match &options.platform {
            Some(platform)
                if !platforms::chosen(engine, class, None)?
                    .map_or_else(|| engine.platform(), Ok)?
                    .accepts(platform) =>
            {
                project.tag_for(&class.name, platform)
            }
            _ => project.tag_of(&class.name),
        })
    }

    /// Builds the class, normalises it and runs its checks. With no tag, the image leaves the engine when the result
    /// is dropped.
    pub fn image(self, tag: Option<&str>) -> Result<Proved> {
        let base = BaseImage::of(self.context, self.class, self.options)?;
        let is_vendored = self.options.offline || vendor::is_enough(self, &base.image.config.platform)?;
        let mode = if is_vendored { Mode::Offline } else { Mode::Install };
        // Before the build, so that a file that is edited during it counts as changed.
        let key = inputs::key(self, &base)?;
        let raw = raw::on_base(self, base, mode)?;
        if let Some(tag) = tag {
            // The legacy builder's cache lasts only as long as this image.
            self.context.engine.tag(&raw.image.id, &format!("{tag}-build"))?;
        }
        let proved = prove(self.context, self.class, raw, tag)?;
        if let Some(tag) = tag {
            self.built().insert(tag.to_owned());
            self.context.home.remember(&key, &proved.image.content_id());
        }
        Ok(proved)
    }
}
