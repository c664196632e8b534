use std::path::PathBuf;

use sandcast_core::cli::Outcome;
use sandcast_core::support::text::wrote;
use sandcast_core::support::{Result, Table};
use sandcast_images::image::Context;
use serde_json::json;

use crate::authoring::adopt::{Adopted, adopt};

/// Carry a Dockerfile, a devcontainer.json, .tool-versions or mise.toml over into a manifest
#[derive(clap::Args)]
#[command(after_help = "Example: sandcast import .devcontainer/Dockerfile --class dev --resolve")]
pub struct Import {
    /// It is left as it is
    file: PathBuf,
    /// The name of the new class
    #[arg(long)]
    class: String,
    /// The Dockerfile's build context. By default, its folder
    #[arg(long, value_name = "DIR")]
    context: Option<PathBuf>,
    /// Fill in missing versions, checksums and digests with what the network has now
    #[arg(long)]
    resolve: bool,
}

impl Import {
    pub fn run(&self, context: &Context) -> Result<Outcome> {
        let Self { file, class, .. } = self;
        let Adopted { imported, written, is_rendered } =
            adopt(context, file, self.context.as_deref(), class, self.resolve)?;
        let rows = imported.fates.iter().map(|fate| {
            let reason: String = fate.reason.iter().map(|reason| format!(" ({reason})")).collect();
            [fate.line.to_string(), fate.instruction.clone(), fate.became.join(", ") + &reason]
        });
        let mut text = format!("{}\n", Table::new(&[">line", "instruction", "became"], rows));
        for (source, original) in &imported.files {
            text += &format!("copied {original} to deploy/{class}/{source}; from now on, edit it there\n");
        }
        text += &wrote(&written);
        text += &if is_rendered {
            format!("next: `sandcast check-image {class}`\n")
        } else {
            format!("not rendered: fill the gaps, then run `sandcast render {class}`\n")
        };
        Ok(Outcome::new(&json!({ "instructions": imported.fates, "written": written }), text)
            .with(imported.verdict))
    }
}
