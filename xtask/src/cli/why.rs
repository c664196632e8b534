use serde_json::json;

use super::outcome::Outcome;
use crate::image::Context;
use crate::inventory::why;
use crate::project::ImageOptions;
use crate::support::Result;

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
        let (data, text) = (
            json!({ "image": self.image, "packages": explained }),
            explained.iter().map(why::text).collect(),
        );
        Ok(Outcome::new(&data, text).with_notes(inspection.inventory.findings()))
    }
}
