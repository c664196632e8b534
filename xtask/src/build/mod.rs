//! The one way from a class to an image: build it, normalise it, and run its checks in the result.

pub mod base;
pub mod bootstrap;
pub mod closure;
pub mod examine;
pub mod fix;
pub mod hot;
pub mod lock;
pub mod normalize;
pub mod platforms;
pub mod prove;
pub mod quick;
pub mod raw;
pub mod reproduce;
pub mod vendor;

use crate::engine::Network;
use crate::image::Context;
use crate::manifest::{Class, locked::Mode};
use crate::oci::Platform;
use crate::project::{Project, check};
use crate::support::{Exit, Result};

pub use prove::{Proved, prove};
pub use raw::Raw;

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

    pub fn platform(self) -> Result<Option<Platform>> {
        platforms::chosen(&self.context.engine, self.class, self.options.platform.as_ref())
    }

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

    /// With no tag, the image leaves the engine when the result is dropped.
    pub fn image(self, tag: Option<&str>) -> Result<Proved> {
        let raw = raw::of_class(self, if self.options.offline { Mode::Offline } else { Mode::Install })?;
        if let Some(tag) = tag {
            // The legacy builder's cache lasts only as long as this image.
            self.context.engine.tag(&raw.image.id, &format!("{tag}-build"))?;
        }
        prove(self.context, self.class, raw, tag)
    }
}
