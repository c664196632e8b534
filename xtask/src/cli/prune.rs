use std::path::PathBuf;
use std::time::Duration;

use sandcast_core::cli::Outcome;
use sandcast_core::support::{Result, Table, size, units};
use sandcast_images::image::Context;
use serde_json::json;

use super::flags;
use crate::run::prune::{Pruned, Request};

/// Let go of the images and pools that nothing recent needs, and trim the caches
#[derive(clap::Args)]
#[command(after_help = "Example: sandcast prune --keep 180d --cache-size 2GB --yes")]
pub struct Prune {
    /// Keep the images of runs, and the pools, that were used this lately. Records always stay
    #[arg(long, default_value = "90d", value_parser = units::parse_duration)]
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
    yes: bool,
}

impl Prune {
    pub fn run(&self, context: &Context) -> Result<Outcome> {
        let deleted = self.yes;
        let request = Request {
            keep: self.keep,
            cache_size: self.cache_size,
            registry: self.registry.clone(),
            profile: self.profile.clone(),
            deletes: deleted,
            variables: flags::variables(),
        };
        let Pruned { images, sandboxes, pools, cache_bytes } = request.prune(context)?;
        let freed = images.iter().map(|one| one.freed_bytes).sum::<u64>() + cache_bytes;
        let rows = images
            .iter()
            .map(|one| [one.image.clone(), one.digest.short().into(), size(one.freed_bytes)])
            .chain(
                sandboxes
                    .iter()
                    .map(|name| [format!("the expired sandbox {name}"), String::new(), String::new()]),
            )
            .chain(pools.iter().map(|name| [format!("the pool of {name}"), String::new(), String::new()]))
            .chain(if cache_bytes > 0 {
                Some(["cached files".into(), String::new(), size(cache_bytes)])
            } else {
                None
            });
        let total = if images.is_empty() && sandboxes.is_empty() && pools.is_empty() && cache_bytes == 0 {
            "nothing to prune".into()
        } else if deleted {
            format!("freed up to {}", size(freed))
        } else {
            format!("would free up to {}; `--yes` deletes", size(freed))
        };
        let text = format!("{}{total}\n", Table::new(&["what", "digest", ">frees"], rows));
        Ok(Outcome::new(
            &json!({ "images": images, "sandboxes": sandboxes, "pools": pools, "cacheBytes": cache_bytes, "freedBytes": freed, "deleted": deleted }),
            text,
        ))
    }
}
