use crate::diagnostic::Result;
use crate::report;
use crate::workflow::context::ImageOptions;
use crate::workflow::{Context, Outcome};

/// List what is really installed in an image, without running it
#[derive(clap::Args)]
#[command(after_help = "Example: sandcast inspect docker://ghcr.io/acme/acme-sandbox:1.13.0")]
pub struct Inspect {
    /// An image, a class for its last build, or run:ID for what a run started from
    image: String,
    #[command(flatten)]
    options: ImageOptions,
}

impl Inspect {
    pub fn run(&self, context: &Context) -> Result<Outcome> {
        let inspection = context.inspect(&self.image, &self.options)?;
        Ok(Outcome::new(&inspection, report::image::inspection(&inspection)).resting_on(&inspection))
    }
}
