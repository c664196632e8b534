use serde_json::json;

use super::outcome::Outcome;
use crate::project::context::Context;
use crate::project::{check, edit};
use crate::support::diagnostic::{Code, Result};
use crate::support::source::Source;
use crate::support::text::wrote;

/// Start a class, and a project if there is none
#[derive(clap::Args)]
#[command(after_help = "Example: sandcast new sandbox --from ubuntu:24.04 --tail sandbox")]
pub struct New {
    /// Its name, which becomes part of the image's
    class: String,
    /// The base image
    #[arg(long, value_name = "IMAGE", default_value = "debian:12-slim")]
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
        let (project, mut files) = edit::project_for_new_class(context, &self.class)?;
        let settings = [("from", Some(&self.from)), ("tail", self.tail.as_ref())]
            .into_iter()
            .filter_map(|(key, value)| Some((key, json!(value?))));
        let (ending, text) = match self.toml {
            true => (
                "toml",
                settings.map(|(key, value)| format!("{key} = {value}\n")).collect::<String>()
                    + "apt = [\n  \"ca-certificates\",\n  \"git\",\n]\n",
            ),
            false => {
                let lines: String = settings.map(|(key, value)| format!("  \"{key}\": {value},\n")).collect();
                ("json", format!("{{\n{lines}  \"apt\": [\n    \"ca-certificates\",\n    \"git\"\n  ]\n}}\n"))
            }
        };
        let source = Source::new(format!("manifests/{}.{ending}", self.class), &text);
        let generated = check::generated(&project.load(&self.class, &source)?)?;
        files.push((source.name.clone(), text));
        let written = project.root.write(&generated, &files, false).map_err(|failure| {
            failure.advising(
                Code::NotGenerated,
                "choose another name, or move that file away and `sandcast import` it",
            )
        })?;
        let text = wrote(&written);
        Ok(Outcome::new(
            &json!({ "written": written }),
            format!(
                "{text}next: `sandcast add {0} apt ripgrep`, then `sandcast check-image {0}`\n",
                self.class
            ),
        ))
    }
}
