use serde_json::json;

use super::outcome::Outcome;
use crate::image::Context;
use crate::run::prune::Pruned;
use crate::run::prune::Request;
use crate::support::{Result, Table, size};

/// Let go of the images and pools that nothing recent needs, and trim the caches
#[derive(clap::Args)]
#[command(after_help = "Example: sandcast prune --keep 180d --cache-size 2GB --yes")]
pub struct Prune {
    #[command(flatten)]
    request: Request,
}

impl Prune {
    pub fn run(&self, context: &Context) -> Result<Outcome> {
        let (Pruned { images, pools, cache_bytes }, deleted) =
            (self.request.prune(context)?, self.request.yes);
        let freed = images.iter().map(|one| one.freed_bytes).sum::<u64>() + cache_bytes;
        let rows = images
            .iter()
            .map(|one| [one.image.clone(), one.digest.short().into(), size(one.freed_bytes)])
            .chain(pools.iter().map(|name| [format!("the pool of {name}"), String::new(), String::new()]))
            .chain((cache_bytes > 0).then(|| ["cached files".into(), String::new(), size(cache_bytes)]));
        let total = if images.is_empty() && pools.is_empty() && cache_bytes == 0 {
            "nothing to prune".into()
        } else if deleted {
            format!("freed up to {}", size(freed))
        } else {
            format!("would free up to {}; `--yes` deletes", size(freed))
        };
        let text = format!("{}{total}\n", Table::new(&["what", "digest", ">frees"], rows));
        Ok(Outcome::new(
            &json!({ "images": images, "pools": pools, "cacheBytes": cache_bytes, "freedBytes": freed, "deleted": deleted }),
            text,
        ))
    }
}
