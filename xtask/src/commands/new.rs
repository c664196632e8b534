use serde_json::json;

use super::{Context, Outcome, render};
use crate::diagnostic::{Code, Diagnostic, Result};
use crate::project::Project;
use crate::settings::{self, ProjectFile};
use crate::source::Source;

/// Start a class, and a project if there is none
#[derive(clap::Args)]
#[command(after_help = "Example: sandcast new sandbox --from ubuntu:24.04 --tail sandbox")]
pub struct New {
    class: String,
    /// The base image
    #[arg(long, value_name = "IMAGE", default_value = "debian:12-slim")]
    from: String,
    #[arg(long, value_parser = ["sandbox", "resident"])]
    tail: Option<String>,
    /// Write the manifest as TOML instead of JSON
    #[arg(long)]
    toml: bool,
}

impl New {
    pub fn run(&self, context: &Context) -> Result<Outcome> {
        let (project, mut files) = project_for_new_class(context, &self.class)?;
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
        let generated = render::generated(&project.load(&self.class, &source)?)?;
        files.push((source.name.clone(), text));
        let written = project.root.write(&generated, &files, false)?;
        let text: String = written.iter().map(|path| format!("wrote {path}\n")).collect();
        Ok(Outcome::new(
            &json!({ "written": written }),
            format!(
                "{text}next: `sandcast add {0} apt ripgrep`, then `sandcast check-image {0}`\n",
                self.class
            ),
        ))
    }
}

/// The project that a new class joins, and the files that start one where there is none.
pub fn project_for_new_class(context: &Context, class: &str) -> Result<(Project, Vec<(String, String)>)> {
    let usage = |message: String, hint: &str| Err(Diagnostic::new(Code::Usage, message).hint(hint).invalid());
    if !settings::is_name(class) {
        return usage(
            format!("{class:?} cannot be the name of a class"),
            "use lower-case letters, digits and `-`",
        );
    }
    let Some(project) = Project::find_optional(&context.folder.0)? else {
        let folder = context.folder.0.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
        let words: Vec<&str> =
            folder.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty()).collect();
        let name = Some(words.join("-")).filter(|name| settings::is_name(name)).unwrap_or("images".into());
        let text =
            format!("name = \"{name}\"\nversion = \"0.1.0\"\n# published = \"registry.example.com/team\"\n");
        let project_file =
            (!context.folder.join(ProjectFile::PATH).exists()).then(|| (ProjectFile::PATH.to_owned(), text));
        return Ok((Project::empty(context.folder.clone()), Vec::from_iter(project_file)));
    };
    match project.manifest_path(class) {
        Ok(path) => {
            usage(format!("{path} exists already"), "choose another name; a manifest is never overwritten")
        }
        Err(_) => Ok((project, Vec::new())),
    }
}
