use sandcast_core::cli::Outcome;
use sandcast_core::support::Result;
use sandcast_images::deployment::ImageOptions;
use sandcast_images::image::Context;
use sandcast_images::inventory::text;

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
        Ok(Outcome::new(&inspection, text::inspection(&inspection))
            .with_findings(inspection.inventory.findings()))
    }
}
