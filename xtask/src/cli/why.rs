use sandcast_core::cli::Outcome;
use sandcast_core::support::Result;
use sandcast_images::deployment::ImageOptions;
use sandcast_images::image::Context;
use sandcast_images::inventory::why;
use serde_json::json;

/// Show the chain from a line of the manifest to a package
#[derive(clap::Args)]
#[command(after_help = "Example: sandcast why workstation libperl5.36")]
pub struct Why {
    /// An image, a class for its last build, or run:ID for what a run started from
    image: String,
    /// An apt, conda, npm or Python package, or a binary
    package: String,
    #[command(flatten)]
    options: ImageOptions,
}

impl Why {
    pub fn run(&self, context: &Context) -> Result<Outcome> {
        let inspection = context.inspect(&self.image, &self.options)?;
        let explained = why::why(&inspection, &self.package)?;
        let data = json!({ "image": self.image, "packages": explained });
        let text = explained.iter().map(why::text).collect();
        Ok(Outcome::new(&data, text).with_notes(inspection.inventory.findings()))
    }
}
