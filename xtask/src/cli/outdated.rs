use sandcast_core::cli::Outcome;
use sandcast_core::support::text::wrote;
use sandcast_core::support::{Result, Table};
use sandcast_images::build::BuildOptions;
use sandcast_images::image::Context;
use serde_json::json;

use crate::authoring::outdated::write::write;
use crate::authoring::outdated::{self, Survey, Unknown, survey};

/// Name the bases, pins, locked packages and downloads that have a newer version
#[derive(clap::Args)]
#[command(after_help = "Example: sandcast outdated --write")]
pub struct Outdated {
    /// By default, all
    #[arg(value_name = "CLASS")]
    classes: Vec<String>,
    /// Move them, with their checksums, and lock again what has a lock. Only that needs an engine
    #[arg(long)]
    write: bool,
    #[command(flatten)]
    build: BuildOptions,
}

impl Outdated {
    pub fn run(&self, context: &Context) -> Result<Outcome> {
        let project = context.project()?;
        let classes = project.classes(&self.classes)?;
        let Survey { outdated, unknown } = survey(context, &classes)?;
        let written =
            if self.write { write(context, &project, &classes, &outdated, &self.build)? } else { Vec::new() };

        let newer = outdated.iter().map(
            |outdated::Outdated { class, kind, name, current, latest, locked, .. }| {
                [class.as_str(), kind, name, current, latest, if *locked { "in the lock" } else { "" }]
                    .map(str::to_owned)
            },
        );
        let unasked = unknown.iter().map(|Unknown { class, kind, name, reason }| {
            [class.as_str(), kind, name, "", "unknown", reason].map(str::to_owned)
        });
        let table = Table::new(&["class", "kind", "name", "current", "latest", ""], newer.chain(unasked));
        let text =
            format!("{table}{} outdated, {} unknown\n{}", outdated.len(), unknown.len(), wrote(&written));
        Ok(Outcome::new(&json!({ "outdated": outdated, "unknown": unknown, "written": written }), text))
    }
}
