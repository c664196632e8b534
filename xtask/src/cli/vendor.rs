use serde_json::json;

use super::outcome::Outcome;
use crate::build::{BuildOptions, closure::VENDOR_FOLDER, vendor::vendor};
use crate::image::Context;
use crate::support::{Result, count};

/// Save every file that a locked class downloads, so that `--offline` can build it
#[derive(clap::Args)]
#[command(after_help = "Example: sandcast vendor workstation && sandcast check-image workstation --offline")]
pub struct Vendor {
    /// By default, every class that has a lock
    #[arg(value_name = "CLASS")]
    classes: Vec<String>,
    #[command(flatten)]
    build: BuildOptions,
}

impl Vendor {
    pub fn run(&self, context: &Context) -> Result<Outcome> {
        let files = vendor(context, &self.classes, &self.build)?;
        let text = format!("{VENDOR_FOLDER} holds all {}\n", count(files, "file"));
        Ok(Outcome::new(&json!({ "folder": VENDOR_FOLDER, "files": files }), text))
    }
}
