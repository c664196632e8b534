use super::outcome::Outcome;
use crate::image::Context;
use crate::inventory::{self, text};
use crate::project::ImageOptions;
use crate::support::Result;

/// Show the packages added, removed and changed between two images
#[derive(clap::Args)]
#[command(
    after_help = "Example: sandcast diff ghcr.io/acme/acme-sandbox:1.12.0 ghcr.io/acme/acme-sandbox:1.13.0"
)]
pub struct Diff {
    /// The older image, or a saved report of it
    a: String,
    /// The newer one
    b: String,
    /// Which class to take from a saved report of several
    #[arg(long)]
    class: Option<String>,
    #[command(flatten)]
    options: ImageOptions,
}

impl Diff {
    pub fn run(&self, context: &Context) -> Result<Outcome> {
        let new = context.inspect_or_read(&self.b, self.class.as_deref(), &self.options)?;
        let class = self.class.as_deref().or(new.class.as_deref());
        let old = context.inspect_or_read(&self.a, class, &self.options)?;
        let diff = inventory::diff::diff(&old, &new);
        Ok(Outcome::new(&diff, text::diff(&diff)).resting_on(&old).resting_on(&new))
    }
}
