use sandcast_core::cli::Outcome;
use sandcast_core::support::{Result, json};
use sandcast_images::deployment::ImageOptions;
use sandcast_images::image::Context;
use sandcast_images::inventory::sbom;

/// Print an image's bill of materials
#[derive(clap::Args)]
#[command(
    after_help = "Example: sandcast sbom ghcr.io/acme/acme-sandbox:1.13.0 --format spdx > sandbox.spdx.json\n\nIt is the same wherever the image is read from, so it has the image's id and the image's own date, which is 2020-01-01 for all that sandcast publishes."
)]
pub struct Sbom {
    /// An image, a class for its last build, or run:ID for what a run started from
    image: String,
    #[arg(long, value_enum, default_value = "cyclonedx")]
    format: Format,
    #[command(flatten)]
    options: ImageOptions,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    /// CycloneDX 1.6
    Cyclonedx,
    /// SPDX 2.3
    Spdx,
}

impl Sbom {
    pub fn run(&self, context: &Context) -> Result<Outcome> {
        let inspection = context.inspect(&self.image, &self.options)?;
        sbom::refuse_if_too_many(&inspection)?;
        let document = match self.format {
            Format::Cyclonedx => sbom::cyclonedx(&inspection),
            Format::Spdx => sbom::spdx(&inspection),
        };
        Ok(Outcome::document(json::pretty(&document)).with_findings(inspection.inventory.findings()))
    }
}
