use super::outcome::Outcome;
use crate::image::Context;
use crate::project::check::render_all;
use crate::support::Result;

/// Write each class's Dockerfile from its manifest
#[derive(clap::Args)]
#[command(after_help = "Example: sandcast render sandbox --check")]
pub struct Render {
    /// By default, all
    #[arg(value_name = "CLASS")]
    classes: Vec<String>,
    /// Write nothing; show a diff and exit 1 if a Dockerfile is not what it should be
    #[arg(long)]
    check: bool,
    /// Replace a Dockerfile that sandcast did not write
    #[arg(long, conflicts_with = "check")]
    force: bool,
}

impl Render {
    pub fn run(&self, context: &Context) -> Result<Outcome> {
        Ok(Outcome::synced(render_all(context, &self.classes, self.check, self.force)?, "Dockerfile"))
    }
}
