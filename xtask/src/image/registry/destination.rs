//! An installation's registry: any OCI registry, or Cloudflare's.

use super::Repository;
use super::cloudflare::Cloudflare;
use crate::image::artifact::Parcel;
use crate::image::push::{Sent, send};
use crate::manifest::recipe::Recipe;
use crate::oci::Reference;
use crate::project::installation::CLOUDFLARE;
use crate::release::plan::Held;
use crate::support::diagnostic::{Code, Diagnostic, Result};

pub enum Destination {
    Registry,
    Cloudflare(Cloudflare),
}

impl Destination {
    pub fn new(registry: &str) -> Self {
        if registry == CLOUDFLARE { Self::Cloudflare(Cloudflare::default()) } else { Self::Registry }
    }

    pub fn repository(&self, image: &Reference) -> Option<Repository> {
        match self {
            Self::Registry => Some(Repository::new(image)),
            Self::Cloudflare(cloudflare) => cloudflare.repository(image),
        }
    }

    /// For a job that wrangler's own commands cannot do.
    pub fn direct(&self, image: &Reference) -> Result<Repository> {
        let problem = Diagnostic::new(Code::Registry, "the registry cannot be read directly");
        self.repository(image).ok_or_else(|| problem.hint("set CLOUDFLARE_ACCOUNT_ID").outside())
    }

    /// `None` only when the registry says so. One that does not answer is a failure.
    pub fn held(&self, image: &Reference) -> Result<Option<Held>> {
        if let Self::Cloudflare(cloudflare) = self
            && !cloudflare.has(image)?
        {
            return Ok(None);
        }
        let Some(repository) = self.repository(image) else { return Ok(Some(Held::default())) };
        let Some(manifest) = repository.find_manifest(image.selector())? else { return Ok(None) };
        let digest = Some(manifest.digest.clone());
        Ok(Some(Held { digest, recipe: Recipe::of(&Parcel::of(&repository, manifest).any_image()?.config)? }))
    }

    pub fn publish(&self, parcel: &Parcel, target: &Reference) -> Result<Sent> {
        let Self::Cloudflare(cloudflare) = self else { return send(parcel, &Repository::new(target)) };
        let sent = match cloudflare.repository(target) {
            Some(repository) => send(parcel, &repository)?,
            None => cloudflare.push_through_engine(parcel, target)?,
        };
        cloudflare.confirm(target).map(|()| sent)
    }
}
