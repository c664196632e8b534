use sandcast_core::cli::Outcome;
use sandcast_core::manifest::locked::VENDOR_FOLDER;
use sandcast_core::support::{Result, count};
use sandcast_images::build::BuildOptions;
use sandcast_images::build::vendor::vendor;
use sandcast_images::image::Context;
use serde_json::json;

/// Save every file that a locked class downloads, so that its builds need no mirror
#[derive(clap::Args)]
#[command(after_help = "Example: sandcast vendor workstation && sandcast check-image workstation --offline")]
pub struct Vendor {
    /// By default, every class that has a lock
    #[arg(value_name = "CLASS")]
    classes: Vec<String>,
    /// Save the base too, so that a build needs no registry
    #[arg(long)]
    with_base: bool,
    #[command(flatten)]
    build: BuildOptions,
}

impl Vendor {
    pub fn run(&self, context: &Context) -> Result<Outcome> {
        let files = vendor(context, &self.classes, &self.build, self.with_base)?;
        let text = format!("{VENDOR_FOLDER} holds all {}\n", count(files, "file"));
        Ok(Outcome::new(&json!({ "folder": VENDOR_FOLDER, "files": files }), text))
    }
}
