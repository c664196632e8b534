use sandcast_core::cli::Outcome;
use sandcast_core::support::Result;
use sandcast_core::support::text::wrote;
use sandcast_images::image::Context;
use serde_json::json;

use crate::authoring::new::new;

/// Start a class, and a project if there is none
#[derive(clap::Args)]
#[command(after_help = "Example: sandcast new sandbox --from ubuntu:24.04 --tail sandbox")]
pub struct New {
    /// Its name, which becomes part of the image's
    class: String,
    /// The base image, or another class of the project to stand on
    #[arg(long, value_name = "IMAGE|CLASS", default_value = "debian:12-slim")]
    from: String,
    /// Set it up for one run in each container, or for many threads in one
    #[arg(long, value_parser = ["sandbox", "resident"])]
    tail: Option<String>,
    /// Write the manifest as TOML instead of JSON
    #[arg(long)]
    toml: bool,
}

impl New {
    pub fn run(&self, context: &Context) -> Result<Outcome> {
        let written = new(context, &self.class, &self.from, self.tail.as_deref(), self.toml)?;
        let next =
            format!("next: `sandcast add {0} apt ripgrep`, then `sandcast check-image {0}`\n", self.class);
        Ok(Outcome::new(&json!({ "written": written }), wrote(&written) + &next))
    }
}
