//! Starting a class, and a project if there is none.

use sandcast_core::host::Root;
use sandcast_core::manifest::sandbox_sdk;
use sandcast_core::project::{Project, ProjectFile, check, line_ends, settings};
use sandcast_core::support::{Code, Result, Source, usage};
use sandcast_images::image::Context;
use serde_json::json;

/// How one format spells the parts of a first manifest.
struct Syntax {
    setting: fn(&str, &str) -> String,
    document: fn(&[String]) -> String,
    parent: fn(&str) -> String,
    packages: &'static str,
    users: &'static str,
    config: &'static str,
}

const JSON: Syntax = Syntax {
    setting: |key, value| format!("  \"{key}\": {value}"),
    document: |settings| format!("{{\n{}\n}}\n", settings.join(",\n")),
    parent: |class| format!(r#"{{ "class": "{class}" }}"#),
    packages: "[\n    \"ca-certificates\",\n    \"git\"\n  ]",
    users: r#"[{ "name": "agent", "uid": 1000 }]"#,
    config: r#"{ "user": "agent", "workdir": "/workspace" }"#,
};

const TOML: Syntax = Syntax {
    setting: |key, value| format!("{key} = {value}"),
    document: |settings| settings.join("\n") + "\n",
    parent: |class| format!(r#"{{ class = "{class}" }}"#),
    packages: "[\n  \"ca-certificates\",\n  \"git\",\n]",
    users: r#"[{ name = "agent", uid = 1000 }]"#,
    config: r#"{ user = "agent", workdir = "/workspace" }"#,
};

/// Writes a first manifest for a class, and a project around it if there is none. Gives the files that it wrote.
pub fn new(
    context: &Context,
    class: &str,
    from: &str,
    tail: Option<&str>,
    as_toml: bool,
) -> Result<Vec<String>> {
    let (project, mut files) = project_in(&context.cwd, class, !sandbox_sdk::is_old_base(from))?;
    let (ending, syntax) = if as_toml { ("toml", &TOML) } else { ("json", &JSON) };
    let is_on_class = settings::is_name(from) && project.manifest_path(from).is_ok();
    let text = if is_on_class { child(from, tail, syntax) } else { starter(from, tail, syntax) };
    let source = Source::new(format!("manifests/{class}.{ending}"), &text);
    let generated = check::generated(&project.load(class, &source)?)?;
    files.push((source.name.clone(), text));
    let hint = "choose another name, or move that file away and `sandcast import` it";
    project
        .root
        .write(&generated, &files, false)
        .map_err(|failure| failure.advising(Code::NotGenerated, hint))
}

/// The text of a manifest that stands on another class, from which it has its packages and its user.
fn child(parent: &str, tail: Option<&str>, syntax: &Syntax) -> String {
    let mut settings = vec![(syntax.setting)("from", &(syntax.parent)(parent))];
    if let Some(tail) = tail {
        settings.push((syntax.setting)("tail", &json!(tail).to_string()));
    }
    (syntax.document)(&settings)
}

/// The text of a first manifest. It has a user, since Claude Code refuses to work unattended as root.
fn starter(from: &str, tail: Option<&str>, syntax: &Syntax) -> String {
    let mut settings = vec![(syntax.setting)("from", &json!(from).to_string())];
    if let Some(tail) = tail {
        settings.push((syntax.setting)("tail", &json!(tail).to_string()));
    }
    settings.push((syntax.setting)("apt", syntax.packages));
    // The servers that these two start must begin as root.
    if tail != Some("resident") && !sandbox_sdk::is_old_base(from) {
        settings.push((syntax.setting)("users", syntax.users));
        settings.push((syntax.setting)("config", syntax.config));
    }
    (syntax.document)(&settings)
}

/// The project that a new class joins, and the files that start one where there is none.
pub fn project_in(
    folder: &Root,
    class: &str,
    is_on_sdk_one: bool,
) -> Result<(Project, Vec<(String, String)>)> {
    if !settings::is_name(class) {
        let hint = "use lower-case letters, digits and `-`";
        return Err(usage(format!("{class:?} cannot be the name of a class"), hint));
    }
    let Some(project) = Project::find_optional(&folder.0)? else {
        let stem = folder.0.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
        let words: Vec<&str> =
            stem.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty()).collect();
        let name = Some(words.join("-")).filter(|name| settings::is_name(name)).unwrap_or("images".into());
        let text =
            format!("name = \"{name}\"\nversion = \"0.1.0\"\n# published = \"registry.example.com/team\"\n");
        let text = text
            + if is_on_sdk_one { "cloudflare = { sdk = 1 }\n" } else { "" }
            + "\n# "
            + &ProjectFile::budget_example(class).replace('\n', "\n# ")
            + "\n";
        let project_file =
            if folder.has(ProjectFile::PATH)? { None } else { Some((ProjectFile::PATH.to_owned(), text)) };
        let mut attributes = None;
        for (path, pattern) in [("deploy/.gitattributes", "*"), (".gitattributes", "deploy/**")] {
            if !folder.has(path)? {
                attributes = Some((path.to_owned(), format!("{}{pattern} -text\n", line_ends::ATTRIBUTES)));
            }
        }
        return Ok((Project::empty(folder.clone()), project_file.into_iter().chain(attributes).collect()));
    };
    match project.manifest_path(class) {
        Ok(path) => Err(usage(
            format!("{path} exists already"),
            "a manifest is never overwritten: choose another name, or delete it to start again",
        )),
        Err(_) => Ok((project, Vec::new())),
    }
}
