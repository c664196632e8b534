use std::collections::HashSet;
use std::path::PathBuf;
use std::time::Duration;

use serde::Serialize;
use serde_json::json;

use super::outcome::Outcome;
use crate::engine::Engine;
use crate::host::{self, parallel};
use crate::image::artifact::Parcel;
use crate::oci::{Digest, Reference};
use crate::project::context::Context;
use crate::project::site::{Site, SiteOptions};
use crate::run::kept::{KEPT, kept_tag, list_packages};
use crate::run::retention::{self, Tagged};
use crate::run::snapshot;
use crate::run::store::{Shelf, Store};
use crate::support::diagnostic::{self, Code, Diagnostic, Result, Verdict};
use crate::support::table::Table;
use crate::support::units::size;

/// Let go of the images that no recent record, snapshot or config needs
#[derive(clap::Args)]
#[command(after_help = "Example: sandcast prune --keep 180d --yes")]
pub struct Prune {
    /// Keep the images of runs that are no older than this. The records themselves always stay
    #[arg(long, default_value = "90d", value_parser = humantime::parse_duration)]
    keep: Duration,
    /// Prune this registry instead of the engine; never the one that is `published`
    #[arg(long)]
    registry: Option<String>,
    /// The installation whose current images are kept in that registry
    #[arg(long, value_name = "FILE", requires = "registry")]
    profile: Option<PathBuf>,
    /// Really delete; without this they are only listed
    #[arg(long, short)]
    yes: bool,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Unneeded {
    image: String,
    digest: Digest,
    freed_bytes: u64,
}

impl Prune {
    pub fn run(&self, context: &Context) -> Result<Outcome> {
        let (store, since) = (Store::open()?, host::time_from_now(self.keep, false));
        let needed: HashSet<Digest> = store.needed_since(&since)?.into_iter().collect();
        let mut verdict = Verdict::default();
        let unneeded = match &self.registry {
            None => self.in_engine(context, &store, needed, &since)?,
            Some(registry) => {
                let note = Diagnostic::new(Code::OnlyThisStore, "prune knows only this store's records")
                    .hint("bring other machines' runs in with `records add` first");
                verdict.notes.push(note);
                self.in_registry(context, registry, &needed)?
            }
        };
        let freed: u64 = unneeded.iter().map(|one| one.freed_bytes).sum();
        let rows =
            unneeded.iter().map(|one| [one.image.clone(), one.digest.short().into(), size(one.freed_bytes)]);
        let total = if self.yes {
            format!("freed up to {}", size(freed))
        } else {
            format!("would free up to {}; `--yes` deletes", size(freed))
        };
        let text = format!("{}{total}\n", Table::new(&["image", "digest", ">frees"], rows));
        Ok(Outcome::new(&json!({ "images": unneeded, "freedBytes": freed, "deleted": self.yes }), text)
            .with(verdict))
    }

    /// Only sandcast's own tag is removed. An image that has another stays in the engine.
    fn in_engine(
        &self,
        context: &Context,
        store: &Store,
        mut needed: HashSet<Digest>,
        since: &String,
    ) -> Result<Vec<Unneeded>> {
        if self.yes {
            // While the images are still there, so that old records can still be searched by package.
            list_packages(context, store)?;
        }
        let now = host::now();
        for shelf in [Shelf::Snapshots, Shelf::Prepared] {
            for frozen in store.all_frozen(shelf)? {
                if frozen.expires_at.as_ref().map_or(frozen.created_at >= *since, |time| *time > now)
                    || (shelf == Shelf::Prepared && needed.contains(&frozen.id))
                {
                    needed.extend([frozen.id, frozen.image_id]);
                } else if self.yes {
                    snapshot::discard(store, shelf, &frozen)?;
                }
            }
        }
        let engine = Engine::new();
        // Another store on this engine keeps its images under the same name.
        let own: HashSet<Digest> = store.ever_needed()?.into_iter().collect();
        let kept =
            engine.tags_in(KEPT)?.into_iter().filter_map(|tag| Digest::parse(&format!("sha256:{tag}")));
        let tags = kept.filter(|id| own.contains(id) && !needed.contains(id)).map(|id| kept_tag(&id));
        let mut unneeded = Vec::new();
        for tag in tags.chain(engine.stale_passing_names()?) {
            let image = engine.image(&tag)?;
            let freed_bytes = if image.tags.len() == 1 { image.size_bytes } else { 0 };
            unneeded.push(Unneeded { image: tag, freed_bytes, digest: image.id });
        }
        // One that a container still uses does not hold up the rest.
        let refusals = unneeded.iter().filter(|_| self.yes).map(|one| engine.read(&["rmi", &one.image]));
        let hint = "everything else was deleted; if a container uses the image, `docker rm` that first";
        diagnostic::all(refusals).map_err(|failure| failure.advising(Code::Engine, hint)).map(|_| unneeded)
    }

    fn in_registry(
        &self,
        context: &Context,
        registry: &str,
        needed: &HashSet<Digest>,
    ) -> Result<Vec<Unneeded>> {
        let site = Site::load(
            context,
            &SiteOptions { profile: self.profile.clone(), registry: Some(registry.to_owned()) },
        )?;
        let (installation, mut unneeded) = (&site.installation, Vec::new());
        if installation.registry == installation.published {
            return Err(Diagnostic::new(Code::Usage, format!("{registry} is where the project publishes"))
                .hint("others depend on those images; prune never touches them")
                .invalid());
        }
        for class in &installation.classes {
            let current = [installation.base_image(class), installation.deployed_image(class)];
            let repository = site.destination.direct(&current[0])?;
            let read = |tag: &String| {
                Ok(Tagged {
                    tag: tag.clone(),
                    manifests: Parcel::of(&repository, repository.manifest(tag)?).manifests()?,
                })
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
