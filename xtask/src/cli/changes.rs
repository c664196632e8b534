use serde_json::json;

use super::outcome::Outcome;
use crate::host::terminal;
use crate::image::Context;
use crate::run::changes;
use crate::support::Result;

/// Print what a run changed in its workspace, as a patch that `git apply` takes
#[derive(clap::Args)]
#[command(after_help = "Example: sandcast changes fix-42 | git apply")]
pub struct Changes {
    /// The run's id
    id: String,
}

impl Changes {
    pub fn run(&self, context: &Context) -> Result<Outcome> {
        let (files, patch) = changes::of_run(context, &self.id)?;
        if !context.is_json {
            terminal::untrusted(fs_err::File::open(patch)?)?;
        }
        Ok(Outcome::new(&json!({ "files": files }), String::new()))
    }
}
