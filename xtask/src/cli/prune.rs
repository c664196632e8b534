use serde_json::json;

use super::outcome::Outcome;
use crate::image::Context;
use crate::run::prune::Request;
use crate::support::{Result, Table, size};

/// Let go of the images that no recent record, snapshot or config needs
#[derive(clap::Args)]
#[command(after_help = "Example: sandcast prune --keep 180d --yes")]
pub struct Prune {
    #[command(flatten)]
    request: Request,
}

impl Prune {
    pub fn run(&self, context: &Context) -> Result<Outcome> {
        let (unneeded, deleted) = (self.request.prune(context)?, self.request.yes);
        let freed: u64 = unneeded.iter().map(|one| one.freed_bytes).sum();
        let rows =
            unneeded.iter().map(|one| [one.image.clone(), one.digest.short().into(), size(one.freed_bytes)]);
        let total = if deleted {
            format!("freed up to {}", size(freed))
        } else {
            format!("would free up to {}; `--yes` deletes", size(freed))
        };
        let text = format!("{}{total}\n", Table::new(&["image", "digest", ">frees"], rows));
        Ok(Outcome::new(&json!({ "images": unneeded, "freedBytes": freed, "deleted": deleted }), text))
    }
}
