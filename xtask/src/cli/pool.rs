use std::path::PathBuf;

use sandcast_core::cli::Outcome;
use sandcast_core::support::{Result, count};
use sandcast_images::image::Context;
use serde_json::json;

use super::flags::SiteFlags;
use super::flags::{self, ConditionFlags, SourceFlags};
use crate::run::pool;
use crate::service::Service;

/// Keep containers started, for runs of this image with the same conditions
#[derive(clap::Args)]
#[command(after_help = "Example: sandcast pool sandbox --size 2 --allow git.example.com")]
pub struct Pool {
    #[command(flatten)]
    source: SourceFlags,
    /// How many unused containers to keep ready; 0 empties the pool
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(..=100))]
    size: u16,
    /// The folder whose lock files the class's set-up is for
    #[arg(long, value_name = "DIR")]
    workspace: Option<PathBuf>,
    #[command(flatten)]
    conditions: ConditionFlags,
    #[command(flatten)]
    site: SiteFlags,
}

/// Remove a pool's used containers, and start new ones. A pooled run starts this as it ends
#[derive(clap::Args)]
#[command(hide = true, after_help = "Example: sandcast refill KEY")]
pub struct Refill {
    key: String,
}

impl Pool {
    pub fn run(&self, context: &Context) -> Result<Outcome> {
        self.site.choose(context);
        let ready = usize::from(self.size);
        pool::resize(
            context,
            &self.source.source(),
            &self.conditions.conditions(),
            &flags::variables(),
            self.workspace.as_deref(),
            ready,
        )?;
        Ok(Outcome::new(&json!({ "ready": ready }), format!("{} ready\n", count(ready, "container"))))
    }
}

impl Refill {
    pub fn run(&self, context: &Context) -> Result<Outcome> {
        Service::new(context)?.refill(&self.key)?;
        Ok(Outcome::document(String::new()))
    }
}
