use sandcast_core::cli::Outcome;
use sandcast_core::support::Result;
use sandcast_images::image::Context;

use super::{flags, outcome};

/// Wait for the command of a sandbox or a run, and exit as it did
#[derive(clap::Args)]
#[command(after_help = "Example: sandcast wait fix-42")]
pub struct Wait {
    /// The sandbox's name, or the run's id
    id: String,
}

impl Wait {
    pub fn run(&self, context: &Context) -> Result<Outcome> {
        Ok(outcome::of_command(flags::sandboxes(context).and_then(|sandboxes| sandboxes.wait(&self.id))))
    }
}
