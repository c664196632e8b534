use super::context::ImageOptions;
use super::{Context, Outcome};
use crate::diagnostic::{Result, Verdict};
use crate::inventory::Inspection;
use crate::report;

/// List what is really installed in an image, without running it
#[derive(clap::Args)]
#[command(after_help = "Example: sandcast inspect docker://ghcr.io/acme/acme-sandbox:1.13.0")]
pub struct Inspect {
    /// An image, or a class for its last build
    image: String,
    #[command(flatten)]
    options: ImageOptions,
}

impl Inspect {
    pub fn run(&self, context: &Context) -> Result<Outcome> {
        let inspection = context.inspect(&self.image, &self.options)?;
        Ok(Outcome::new(&inspection, report::image::inspection(&inspection)).with(completeness(&inspection)))
    }
}

/// Fails a command whose answer rests on a list of packages that is not whole.
pub fn completeness(inspection: &Inspection) -> Verdict {
    Verdict { findings: inspection.inventory.findings(), notes: Vec::new() }
}
