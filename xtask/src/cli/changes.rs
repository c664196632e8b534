use sandcast_core::cli::Outcome;
use sandcast_core::host::terminal;
use sandcast_core::support::Result;
use sandcast_images::image::Context;
use serde_json::json;

use super::flags;
use crate::run::observe;

/// Print what a run has changed in its workspace so far, as a patch that `git apply` takes
#[derive(clap::Args)]
#[command(after_help = "Example: sandcast changes fix-42 | git apply")]
pub struct Changes {
    /// The run's id, or the sandbox's name
    id: String,
}

impl Changes {
    pub fn run(&self, context: &Context) -> Result<Outcome> {
        let (files, patch) = observe::changes(&flags::sandboxes(context)?, &self.id)?;
        if !context.is_json {
            terminal::untrusted(patch)?;
        }
        Ok(Outcome::new(&json!({ "files": files }), String::new()))
    }
}
