use sandcast_core::cli::Outcome;
use sandcast_core::support::Result;
use sandcast_core::support::units::count;
use sandcast_images::build::{BuildOptions, hot};
use sandcast_images::image::Context;
use serde_json::json;

/// Record the files that a class's checks and typical commands read, for a lazy start
#[derive(clap::Args)]
#[command(after_help = "Example: sandcast hot workstation")]
pub struct Hot {
    class: String,
    #[command(flatten)]
    build: BuildOptions,
}

impl Hot {
    pub fn run(&self, context: &Context) -> Result<Outcome> {
        let (path, files) = hot::record(context, &self.class, &self.build)?;
        Ok(Outcome::new(
            &json!({ "path": path, "files": files }),
            format!("wrote {path}, of {}; commit it\n", count(files, "file")),
        ))
    }
}
