//! `prune`: what nothing needs any more, on this machine or in a registry.

use std::collections::HashSet;
use std::path::PathBuf;
use std::time::Duration;

use sandcast_core::host;
use sandcast_core::host::cache::Cached;
use sandcast_core::host::{cache, parallel, process, terminal};
use sandcast_core::oci::{Digest, Reference};
use sandcast_core::support::{Code, Result, count, diagnostic, problem, usage};
use sandcast_images::deployment::{Deployment, DeploymentOptions};
use sandcast_images::image::{Artifact, Context, parse_reference};
use serde::Serialize;

use super::caches::{self, Piece};
use super::past_images::list_packages;
use super::retention::{self, Tagged};
use crate::sandbox::Variables;
use crate::service::named::{Removal, Turn};
use crate::service::{Service, log, shelf, tasks};
use crate::store::{Purpose, Store};

/// What `sandcast prune` was asked to do.
pub struct Request {
    /// What was used this lately stays.
    pub keep: Duration,
    pub cache_size: Option<u64>,
    /// The registry to prune in place of the engine.
    pub registry: Option<String>,
    pub profile: Option<PathBuf>,
    /// Whether to delete. Otherwise it is a dry run.
    pub deletes: bool,
    /// The caller's variables, without which a sandbox that has had a secret is not removed.
    pub variables: Variables,
}

/// What `prune` has removed, or would remove.
#[derive(Default)]
pub struct Pruned {
    pub images: Vec<Unneeded>,
    /// The names of those that have expired.
    pub sandboxes: Vec<String>,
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
    /// Finds what nothing needs any more, and removes it unless this is a dry run.
    pub fn prune(&self, context: &Context) -> Result<Pruned> {
        let service = Service::open(context)?;
        let since = host::time_ago(self.keep);
        let mut needed: HashSet<Digest> = service.store.needed_since(&since)?.into_iter().collect();
        let Some(registry) = &self.registry else { return self.in_engine(context, &service, needed, &since) };
        for named in service.store.all_named()? {
            needed.insert(named.image);
        }
        let unneeded = self.in_registry(context, registry, &needed)?;
        let note = problem!(OnlyThisStore, "prune knows only this store's records");
        context.note(note.hint("bring other machines' runs in with `records add` first"));
        Ok(Pruned { images: unneeded, ..Pruned::default() })
    }

    /// Prunes the engine. Only sandcast's own tag is removed. An image that has another stays in the engine.
    fn in_engine(
        &self,
        context: &Context,
        service: &Service,
        mut needed: HashSet<Digest>,
        since: &String,
    ) -> Result<Pruned> {
        let store = &service.store;
        let sandboxes = self.expired_sandboxes(context, service, &mut needed)?;
        if self.deletes {
            // While the images are still there, so that old records can still be searched by package.
            list_packages(context, store, false)?;
            service.forget_removed()?;
            store.expire_events(since)?;
        }
        let expired = log::expired(&context.home, store, since)?;
        if self.deletes {
            expired.iter().try_for_each(fs_err::remove_dir_all)?;
        }
        if !expired.is_empty() {
            let verb = if self.deletes { "Deleted" } else { "Would delete" };
            terminal::progress(
                verb,
                format!("the output, events and changes of {}", count(expired.len(), "run")),
            );
        }
        let now = host::now();
        for purpose in [Purpose::Task, Purpose::Prepared] {
            for snapshot in store.snapshots(purpose)? {
                if snapshot.expires_at.as_ref().map_or(snapshot.created_at >= *since, |time| *time > now)
                    || (purpose == Purpose::Prepared && needed.contains(&snapshot.id))
                {
                    needed.extend([snapshot.id, snapshot.image_id]);
                } else if self.deletes {
                    tasks::discard(context, store, purpose, &snapshot)?;
                }
            }
        }
        let mut pruned = Pruned { sandboxes, ..Pruned::default() };
        for pool in service.pools()? {
            if pool.used_at > *since {
                needed.insert(pool.image);
                continue;
            }
            if self.deletes {
                service.resize_pool(&pool, 0)?;
            }
            pruned.pools.push(pool.name);
        }
        needed.extend(store.unsettled_sandboxes()?.into_iter().map(|sandbox| sandbox.start));
        let pushed = self.own_places(context, store, &needed)?;
        if store.is_shared() && process::find(context.engine.program()).is_none() {
            return Ok(Pruned { images: pushed, ..pruned });
        }
        let mut bases = Vec::new();
        for Cached { what, bytes, .. } in
            cache::surplus(caches::all(context)?, self.cache_size.map_or_else(cache::size, Ok)?)
        {
            match what {
                Piece::Base(name) => bases.push(name),
                Piece::File(path) => {
                    pruned.cache_bytes += bytes;
                    if self.deletes {
                        fs_err::remove_file(path)?;
                    }
                }
            }
        }
        let engine = &context.engine;
        // Another store on this engine keeps its images under the same name.
        let own: HashSet<Digest> = store.ever_needed()?.into_iter().collect();
        let kept = engine
            .tags_in(shelf::KEPT)?
            .into_iter()
            .filter_map(|tag| Digest::parse(&format!("sha256:{tag}")));
        let tags = kept.filter(|id| own.contains(id) && !needed.contains(id)).map(|id| shelf::tag_of(&id));
        for tag in tags.chain(bases).chain(engine.stale_temporary_names()?) {
            let image = engine.image(&tag)?;
            let freed_bytes = if image.tags.len() == 1 { image.size_bytes } else { 0 };
            pruned.images.push(Unneeded { image: tag, freed_bytes, digest: image.id });
        }
        let tags: Vec<String> = pruned.images.iter().map(|one| one.image.clone()).collect();
        pruned.images.extend(pushed);
        if !self.deletes {
            return Ok(pruned);
        }
        // One that a container still uses does not hold up the rest.
        let refusals = tags.iter().map(|tag| engine.read(&["rmi", tag]));
        let hint = "everything else was deleted; if a container uses the image, `docker rm` that first";
        diagnostic::all(refusals).map_err(|failure| failure.advising(Code::Engine, hint)).map(|_| pruned)
    }

    /// Removes the named sandboxes that have expired, after a sync. The files of all others are needed.
    fn expired_sandboxes(
        &self,
        context: &Context,
        service: &Service,
        needed: &mut HashSet<Digest>,
    ) -> Result<Vec<String>> {
        let mut expired = Vec::new();
        for named in service.store.all_named()? {
            let remove = || {
                let turn = Turn::take(context, service, &self.variables, &named.name)?;
                let has_expired = turn.named()?.has_expired(&host::now());
                if has_expired {
                    turn.remove(Removal::Refuse)?;
                }
                Ok(has_expired)
            };
            if named.has_expired(&host::now()) && (!self.deletes || context.or_note(remove()) == Some(true)) {
                expired.push(named.name);
                continue;
            }
            needed.extend(named.snapshots.last().cloned());
            needed.extend(service.store.container_of(&named.name)?.map(|container| container.start));
            needed.insert(named.image);
        }
        needed.extend(service.store.needed_by_templates()?);
        Ok(expired)
    }

    /// The images and snapshots that this store has pushed to a registry, and no longer needs.
    fn own_places(
        &self,
        context: &Context,
        store: &Store,
        needed: &HashSet<Digest>,
    ) -> Result<Vec<Unneeded>> {
        let places = store.all_places()?;
        let kept: HashSet<&String> =
            places.iter().filter(|(id, _)| needed.contains(id)).map(|(_, place)| place).collect();
        let mut unneeded: Vec<Unneeded> = Vec::new();
        for (id, place) in places.iter().filter(|(_, place)| !kept.contains(place)) {
            let is_own = place.contains(&format!("/{}@", shelf::own_repository(store)?));
            if !is_own || unneeded.iter().any(|one| one.image == *place) {
                continue;
            }
            let reference = parse_reference(place)?;
            if let (true, Some(digest)) = (self.deletes, &reference.digest) {
                let repository = context.registries.repository(&reference).for_pushing();
                if context.or_note(repository.delete_manifest(digest)).is_none() {
                    continue;
                }
                store.forget_place(place)?;
            }
            unneeded.push(Unneeded { image: place.clone(), digest: id.clone(), freed_bytes: 0 });
        }
        Ok(unneeded)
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
        let installation = &deployment.installation;
        let mut unneeded = Vec::new();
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
            if self.deletes {
                sweep.manifests.iter().try_for_each(|digest| repository.delete_manifest(digest))?;
            }
        }
        Ok(unneeded)
    }
}
