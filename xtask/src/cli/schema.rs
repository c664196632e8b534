use sandcast_core::cli::Outcome;
use sandcast_core::manifest::Manifest;
use sandcast_core::manifest::load::CLASS_ONLY_KEYS;
use sandcast_core::project::{Profile, ProjectFile};
use sandcast_core::support::document::schema_of;
use sandcast_core::support::{Result, json};
use sandcast_images::image::Context;

/// Print a JSON Schema for editors
#[derive(clap::Args)]
#[command(after_help = "Example: sandcast schema > manifest.schema.json")]
pub struct Schema {
    #[arg(value_enum, default_value = "manifest")]
    of: File,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum File {
    Manifest,
    /// An overlay or a group
    Overlay,
    /// deploy/images.toml
    Project,
    Profile,
}

impl Schema {
    pub fn run(&self, _: &Context) -> Result<Outcome> {
        let mut schema = schema_of::<Manifest>();
        match self.of {
            File::Manifest => schema["required"] = serde_json::json!(["from"]),
            File::Overlay => {
                schema["title"] = "sandcast overlay".into();
                schema["properties"]
                    .as_object_mut()
                    .into_iter()
                    .for_each(|keys| keys.retain(|key, _| !CLASS_ONLY_KEYS.contains(&key.as_str())));
            }
            File::Profile => schema = schema_of::<Profile>(),
            File::Project => schema = schema_of::<ProjectFile>(),
        }
        Ok(Outcome::document(json::pretty(&schema)))
    }
}
