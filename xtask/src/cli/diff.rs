use sandcast_core::cli::Outcome;
use sandcast_core::support::Result;
use sandcast_images::deployment::ImageOptions;
use sandcast_images::image::Context;
use sandcast_images::inventory;
use sandcast_images::inventory::text;

/// Show the packages, settings and files that differ between two images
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
        Ok(Outcome::new(&diff, text::diff(&diff))
            .with_findings(old.inventory.findings())
            .with_findings(new.inventory.findings()))
    }
}
