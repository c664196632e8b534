//! An installation's registry: any OCI registry, or Cloudflare's.

use sandcast_core::manifest::LayerFormat;
use sandcast_core::oci::Reference;
use sandcast_core::support::{Result, problem};

use super::Repository;
use super::cloudflare::Cloudflare;
use crate::engine::Engine;
use crate::image::push::{Pushed, push};
use crate::image::{Artifact, Registries};

pub const CLOUDFLARE: &str = "cloudflare";

/// The registry that an installation's images go to.
pub struct Destination {
    pub registries: Registries,
    pub cloudflare: Option<Cloudflare>,
    /// Only `images` asks for the right to push.
    pub will_push: bool,
}

impl Destination {
    /// The destination that a profile's `registry` names.
    pub fn new(registries: &Registries, registry: &str) -> Self {
        Self {
            registries: registries.clone(),
            cloudflare: (registry == CLOUDFLARE).then(Cloudflare::default),
            will_push: false,
        }
    }

    /// The image's repository, unless only wrangler can reach it.
    pub fn repository(&self, image: &Reference) -> Option<Repository> {
        match &self.cloudflare {
            None if self.will_push => Some(self.registries.repository(image).for_pushing()),
            None => Some(self.registries.repository(image)),
            Some(cloudflare) => cloudflare.repository(&self.registries, image),
        }
    }

    /// Picks the formats that this registry takes. Cloudflare prepares each image itself, from gzip.
    pub fn taken<'a>(&self, formats: &'a [LayerFormat]) -> &'a [LayerFormat] {
        if self.cloudflare.is_some() { &[] } else { formats }
    }

    /// The image's repository, for a job that wrangler's own commands cannot do.
    pub fn direct(&self, image: &Reference) -> Result<Repository> {
        let problem = problem!(Registry, "the registry cannot be read directly");
        self.repository(image).ok_or_else(|| problem.hint("set CLOUDFLARE_ACCOUNT_ID").outside())
    }

    /// Pushes an artifact under the target's tag.
    pub fn publish(&self, engine: &Engine, artifact: &Artifact, target: &Reference) -> Result<Pushed> {
        let pushed = match &self.cloudflare {
            Some(cloudflare) if self.repository(target).is_none() => {
                cloudflare.push_through_engine(engine, artifact, target)?
            }
            _ => push(artifact, &self.direct(target)?)?,
        };
        self.cloudflare.iter().try_for_each(|cloudflare| cloudflare.confirm(target)).map(|()| pushed)
    }
}
