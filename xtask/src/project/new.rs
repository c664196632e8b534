//! Starting a class, and a project if there is none.

use serde_json::json;

use super::{Project, ProjectFile, check, line_ends, settings};
use crate::image::Context;
use crate::manifest::sandbox_sdk;
use crate::support::{Code, Result, Source, usage};

/// Gives the files that it wrote.
pub fn new(
    context: &Context,
    class: &str,
    from: &str,
    tail: Option<&str>,
    as_toml: bool,
) -> Result<Vec<String>> {
    let (project, mut files) = project_for(context, class, !sandbox_sdk::is_old_base(from))?;
    let settings = [("from", Some(from)), ("tail", tail)]
        .into_iter()
        .filter_map(|(key, value)| Some((key, json!(value?))));
    let (ending, text) = if as_toml {
        let lines: String = settings.map(|(key, value)| format!("{key} = {value}\n")).collect();
        ("toml", lines + "apt = [\n  \"ca-certificates\",\n  \"git\",\n]\n")
    } else {
        let lines: String = settings.map(|(key, value)| format!("  \"{key}\": {value},\n")).collect();
        ("json", format!("{{\n{lines}  \"apt\": [\n    \"ca-certificates\",\n    \"git\"\n  ]\n}}\n"))
    };
    let source = Source::new(format!("manifests/{class}.{ending}"), &text);
    let generated = check::generated(&project.load(class, &source)?)?;
    files.push((source.name.clone(), text));
    let hint = "choose another name, or move that file away and `sandcast import` it";
    project
        .root
        .write(&generated, &files, false)
        .map_err(|failure| failure.advising(Code::NotGenerated, hint))
}

/// The project that a new class joins, and the files that start one where there is none.
pub fn project_for(
    context: &Context,
    class: &str,
    is_on_sdk_one: bool,
) -> Result<(Project, Vec<(String, String)>)> {
    if !settings::is_name(class) {
        let hint = "use lower-case letters, digits and `-`";
        return Err(usage(format!("{class:?} cannot be the name of a class"), hint));
    }
    let Some(project) = Project::find_optional(&context.cwd.0)? else {
        let folder = context.cwd.0.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
        let words: Vec<&str> =
            folder.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty()).collect();
        let name = Some(words.join("-")).filter(|name| settings::is_name(name)).unwrap_or("images".into());
        let text =
            format!("name = \"{name}\"\nversion = \"0.1.0\"\n# published = \"registry.example.com/team\"\n");
        let text = text
            + if is_on_sdk_one { "cloudflare = { sdk = 1 }\n" } else { "" }
            + "\n# "
            + &ProjectFile::budget_example(class).replace('\n', "\n# ")
            + "\n";
        let project_file =
            (!context.cwd.has(ProjectFile::PATH)?).then(|| (ProjectFile::PATH.to_owned(), text));
        let mut attributes = None;
        for (path, pattern) in [("deploy/.gitattributes", "*"), (".gitattributes", "deploy/**")] {
            if !context.cwd.has(path)? {
                attributes = Some((path.to_owned(), format!("{}{pattern} -text\n", line_ends::ATTRIBUTES)));
            }
        }
        return Ok((
            Project::empty(context.cwd.clone()),
            project_file.into_iter().chain(attributes).collect(),
        ));
    };
    match project.manifest_path(class) {
        Ok(path) => Err(usage(
            format!("{path} exists already"),
            "a manifest is never overwritten: choose another name, or delete it to start again",
        )),
        Err(_) => Ok((project, Vec::new())),
    }
}
