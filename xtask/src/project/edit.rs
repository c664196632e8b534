//! A manifest or an overlay that a command is about to change.

use std::sync::Arc;

use serde_json::{Value, json};

use super::context::Context;
use super::settings::{self, ProjectFile};
use super::{Project, check, overlay};
use crate::cli::outcome::Outcome;
use crate::host::folder::Folder;
use crate::manifest::requirement::{apt_package, pip_name, split_npm};
use crate::manifest::{Manifest, url_file_name};
use crate::support::diagnostic::{Code, Diagnostic, Result, Verdict};
use crate::support::document::{self, Node};
use crate::support::source::Source;
use crate::support::text::wrote;

pub struct Editable {
    pub source: Arc<Source>,
    pub root: Folder,
    /// The project and the classes to render again; none for an overlay.
    classes: Option<(Project, Vec<String>)>,
}

impl Editable {
    /// A word that looks like a path is an overlay, which need not exist yet.
    pub fn open(context: &Context, target: &str) -> Result<Self> {
        if !target.contains('/') && document::stem(target).is_none() {
            let project = context.project()?;
            return Ok(Self::of_class(project.root.read(project.manifest_path(target)?)?, project, target));
        }
        let (root, path) = (context.folder.clone(), context.folder.join(target));
        if let Some(project) = Project::find_optional(&root.0)?
            .filter(|project| project.root.show(&path).starts_with("manifests/"))
        {
            let source = project.root.read(&project.root.show(&path))?;
            let classes = project.class_names().map(str::to_owned).collect();
            return Ok(Self { source, root: project.root.clone(), classes: Some((project, classes)) });
        }
        let source = if path.exists() {
            root.read(target)?
        } else {
            Source::new(target, if document::is_toml(target) { "" } else { "{}\n" })
        };
        let file = Self { source, root, classes: None };
        if file.tree().is_ok_and(|tree| ["registry", "published"].iter().any(|key| tree.get(key).is_some())) {
            let problem = Diagnostic::new(Code::Usage, format!("{target} is a profile, and has no entries"));
            return Err(problem
                .hint("name an overlay, such as overlay.json, here and under the profile's `images`")
                .invalid());
        }
        Ok(file)
    }

    pub fn of_class(source: Arc<Source>, project: Project, class: &str) -> Self {
        Self { source, root: project.root.clone(), classes: Some((project, vec![class.to_owned()])) }
    }

    pub fn tree(&self) -> Result<Node> {
        document::parse(&self.source, &mut Vec::new())
    }

    /// What is sound of this file alone.
    pub fn manifest(&self) -> Result<Manifest> {
        document::decode(&self.source, &mut Vec::new()).map(|(manifest, _)| manifest)
    }

    /// The entry under `key` that is called `name`, whatever its version.
    pub fn position(&self, key: &str, name: &str) -> Result<Option<(usize, Value)>> {
        let entries = self
            .tree()?
            .get(key)
            .map(|list| list.items().iter().map(Node::to_value).collect::<Vec<_>>())
            .unwrap_or_default();
        let wanted = identity(key, &name.into());
        let is_meant =
            |entry: &Value| identity(key, entry) == wanted || entry["url"] == name || entry["name"] == name;
        let mut found: Vec<_> =
            entries.into_iter().enumerate().filter(|(_, entry)| is_meant(entry)).collect();
        if key == "include" && name.contains('/') {
            let path = name.trim_start_matches("./").trim_start_matches("manifests/");
            found.retain(|(_, entry)| {
                entry.as_str().is_some_and(|entry| entry.trim_start_matches("./") == path)
            });
        } else if key == "include" && found.len() > 1 {
            let problem =
                Diagnostic::new(Code::Usage, format!("`{name}` could be {} or {}", found[0].1, found[1].1));
            return Err(problem.hint("give the whole path").invalid());
        }
        Ok(found.into_iter().next())
    }

    /// Writes the file and renders it. With gaps still open it is written but not rendered, so that
    /// they can be filled one at a time.
    pub fn save(&self, said: Vec<String>) -> Result<Outcome> {
        let generated = match &self.classes {
            Some((project, names)) => {
                let rendered =
                    names.iter().map(|name| check::generated(&project.class_after_edit(name, &self.source)?));
                crate::support::diagnostic::all(rendered).map(|files| files.concat())
            }
            None => overlay::load(&self.root, &self.source).map(|_| Vec::new()),
        };
        let (generated, findings) = match generated {
            Ok(generated) => (generated, Vec::new()),
            Err(failure) if failure.findings.iter().all(is_gap) => (Vec::new(), failure.findings),
            Err(failure) => return Err(failure),
        };
        let is_new_overlay = self.classes.is_none() && !self.root.join(&self.source.name).exists();
        let is_changed =
            self.root.read(&self.source.name).map_or(true, |saved| saved.text != self.source.text);
        let own = Vec::from_iter(is_changed.then(|| (self.source.name.clone(), self.source.as_saved())));
        let written = self.root.write(&generated, &own, false)?;
        let text: String = said
            .iter()
            .cloned()
            .map(|line| line + "\n")
            .chain([wrote(&written)])
            .chain(is_new_overlay.then(|| {
                format!("a profile names it with `images = {{ overlay = {:?} }}`\n", self.source.name)
            }))
            .collect();
        // Every change to a locked class outdates its lock, so that is the next step and no failure.
        let (notes, findings) = findings.into_iter().partition(|gap| gap.code == Code::StaleLock);
        Ok(Outcome::new(&json!({ "changes": said, "written": written }), text)
            .with(Verdict { findings, notes }))
    }
}

/// Whether `add` can mend a problem by asking the network.
fn is_gap(problem: &Diagnostic) -> bool {
    matches!(
        problem.code,
        Code::FloatingBase
            | Code::FloatingNpm
            | Code::FloatingPip
            | Code::UncheckedDownload
            | Code::StaleLock
    )
}

/// What an entry is called, without its version.
fn identity(key: &str, entry: &Value) -> String {
    let text = [entry, &entry["package"], &entry["name"], &entry["path"], &entry["run"]]
        .into_iter()
        .find_map(Value::as_str)
        .unwrap_or_default();
    match key {
        "apt" => apt_package(text).to_owned(),
        "npm" => split_npm(text).0.to_owned(),
        "pip" => pip_name(text),
        "include" => url_file_name(document::stem(text).unwrap_or(text)).to_owned(),
        _ => text.to_owned(),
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
        let text = text + "\n# " + &ProjectFile::budget_example(class).replace('\n', "\n# ") + "\n";
        let project_file =
            (!context.folder.join(ProjectFile::PATH).exists()).then(|| (ProjectFile::PATH.to_owned(), text));
        return Ok((Project::empty(context.folder.clone()), Vec::from_iter(project_file)));
    };
    match project.manifest_path(class) {
        Ok(path) => usage(
            format!("{path} exists already"),
            "a manifest is never overwritten: choose another name, or delete it to start again",
        ),
        Err(_) => Ok((project, Vec::new())),
    }
}
