//! `prune`: what nothing needs any more, on this machine or in a registry.

use std::{collections::HashSet, path::PathBuf, time::Duration};

use serde::Serialize;

use super::caches::{self, Piece};
use super::kept::{KEPT, kept_tag, list_packages};
use super::pool::Pool;
use super::retention::{self, Tagged};
use super::{Store, log, snapshot, store::Purpose};
use crate::host::cache::{self, Cached};
use crate::host::{self, parallel, terminal};
use crate::image::{Artifact, Context};
use crate::oci::{Digest, Reference};
use crate::project::{Deployment, DeploymentOptions};
use crate::support::units;
use crate::support::{Code, Result, count, diagnostic, problem, usage};

#[derive(clap::Args)]
pub struct Request {
    /// Keep the images of runs, and the pools, that were used this lately. Records always stay
    #[arg(long, default_value = "90d", value_parser = humantime::parse_duration)]
    keep: Duration,
    /// Hold the caches and loaded bases to this size [default: SANDCAST_CACHE_SIZE, or 10GB]
    #[arg(long, value_name = "SIZE", value_parser = units::parse_size)]
    cache_size: Option<u64>,
    /// Prune this registry instead of the engine; never the one that is `published`
    #[arg(long)]
    registry: Option<String>,
    /// The installation whose current images are kept in that registry
    #[arg(long, value_name = "FILE", requires = "registry")]
    profile: Option<PathBuf>,
    /// Really delete; without this they are only listed
    #[arg(long, short)]
    pub yes: bool,
}

#[derive(Default)]
pub struct Pruned {
    pub images: Vec<Unneeded>,
    /// Each by the class or image that it was made for.
    pub pools: Vec<String>,
    /// Of the files in the cache folder.
    pub cache_bytes: u64,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Unneeded {
    pub image: String,
    pub digest: Digest,
    pub freed_bytes: u64,
}

impl Request {
    pub fn prune(&self, context: &Context) -> Result<Pruned> {
        let (store, since) = (Store::open(context)?, host::time_from_now(self.keep, false));
        let needed: HashSet<Digest> = store.needed_since(&since)?.into_iter().collect();
        let Some(registry) = &self.registry else { return self.in_engine(context, &store, needed, &since) };
        let unneeded = self.in_registry(context, registry, &needed)?;
        let note = problem!(OnlyThisStore, "prune knows only this store's records");
        context.note(note.hint("bring other machines' runs in with `records add` first"));
        Ok(Pruned { images: unneeded, ..Pruned::default() })
    }

    /// Only sandcast's own tag is removed. An image that has another stays in the engine.
    fn in_engine(
        &self,
        context: &Context,
        store: &Store,
        mut needed: HashSet<Digest>,
        since: &String,
    ) -> Result<Pruned> {
        if self.yes {
            // While the images are still there, so that old records can still be searched by package.
            list_packages(context, store, false)?;
        }
        match log::expire(&context.home, since, self.yes)? {
            0 => {}
            runs => terminal::progress(
                if self.yes { "Deleted" } else { "Expired" },
                format!("the output and changes of {}", count(runs, "run")),
            ),
        }
        let now = host::now();
        for purpose in [Purpose::Task, Purpose::Prepared] {
            for snapshot in store.snapshots(purpose)? {
                if snapshot.expires_at.as_ref().map_or(snapshot.created_at >= *since, |time| *time > now)
                    || (purpose == Purpose::Prepared && needed.contains(&snapshot.id))
                {
                    needed.extend([snapshot.id, snapshot.image_id]);
                } else if self.yes {
                    snapshot::discard(context, store, purpose, &snapshot)?;
                }
            }
        }
        let mut pruned = Pruned::default();
        for pool in Pool::all(context)? {
            match pool.name_if_idle(self.keep)? {
                None => needed.extend(pool.image()?),
                Some(name) => {
                    pruned.pools.push(name);
                    if self.yes {
                        pool.empty(context)?;
                    }
                }
            }
        }
        let mut bases = Vec::new();
        for Cached { what, bytes, .. } in
            cache::surplus(caches::all(context)?, self.cache_size.map_or_else(cache::size, Ok)?)
        {
            match what {
                Piece::Base(name) => bases.push(name),
                Piece::File(path) => {
                    pruned.cache_bytes += bytes;
                    if self.yes {
                        fs_err::remove_file(path)?;
                    }
                }
            }
        }
        let engine = &context.engine;
        // Another store on this engine keeps its images under the same name.
        let own: HashSet<Digest> = store.ever_needed()?.into_iter().collect();
        let kept =
            engine.tags_in(KEPT)?.into_iter().filter_map(|tag| Digest::parse(&format!("sha256:{tag}")));
        let tags = kept.filter(|id| own.contains(id) && !needed.contains(id)).map(|id| kept_tag(&id));
        for tag in tags.chain(bases).chain(engine.stale_temporary_names()?) {
            let image = engine.image(&tag)?;
            let freed_bytes = if image.tags.len() == 1 { image.size_bytes } else { 0 };
            pruned.images.push(Unneeded { image: tag, freed_bytes, digest: image.id });
        }
        if !self.yes {
            return Ok(pruned);
        }
        // One that a container still uses does not hold up the rest.
        let refusals = pruned.images.iter().map(|one| engine.read(&["rmi", &one.image]));
        let hint = "everything else was deleted; if a container uses the image, `docker rm` that first";
        diagnostic::all(refusals).map_err(|failure| failure.advising(Code::Engine, hint)).map(|_| pruned)
    }

    fn in_registry(
        &self,
        context: &Context,
        registry: &str,
        needed: &HashSet<Digest>,
    ) -> Result<Vec<Unneeded>> {
        let options =
            DeploymentOptions { profile: self.profile.clone(), registry: Some(registry.to_owned()) };
        let deployment = Deployment::load(context, &options)?;
        let (installation, mut unneeded) = (&deployment.installation, Vec::new());
        if installation.registry == installation.published {
            let hint = "others depend on those images; prune never touches them";
            return Err(usage(format!("{registry} is where the project publishes"), hint));
        }
        for class in &installation.classes {
            let current = [installation.base_image(class), installation.deployed_image(class)];
            let repository = deployment.destination.direct(&current[0])?;
            let read = |tag: &String| {
                let manifests = Artifact::of(&repository, repository.manifest(tag)?).manifests()?;
                Ok(Tagged { tag: tag.clone(), manifests })
            };
            let tagged = parallel::map(&repository.tags()?, 8, read)?;
            let sweep = retention::sweep(&tagged, &current.each_ref().map(Reference::selector), needed);
            unneeded.extend(sweep.tags.iter().map(|(one, freed_bytes)| Unneeded {
                image: repository.reference.with_tag(&one.tag).to_string(),
                digest: one.manifests[0].digest.clone(),
                freed_bytes: *freed_bytes,
            }));
            if self.yes {
                sweep.manifests.iter().try_for_each(|digest| repository.delete_manifest(digest))?;
            }
        }
        Ok(unneeded)
    }
}
