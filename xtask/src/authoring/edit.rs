//! A manifest or an overlay that a command is about to change.

use std::sync::Arc;

use sandcast_core::host::Root;
use sandcast_core::manifest::edit::edit;
use sandcast_core::manifest::{Edit, Kind, Manifest, url_file_name};
use sandcast_core::project::{Project, check, overlay};
use sandcast_core::support::{Code, Diagnostic, Node, Result, Source, Verdict, document, problem, usage};
use sandcast_images::image::Context;
use serde_json::Value;

/// A manifest, group or overlay that is open for `add` or `remove`.
pub struct Editable {
    pub source: Arc<Source>,
    pub root: Root,
    /// The project and the classes to render again; none for an overlay.
    classes: Option<(Project, Vec<String>)>,
}

/// What an edit has changed and written.
pub struct Saved {
    /// Each in words.
    pub changes: Vec<String>,
    pub written: Vec<String>,
    pub new_overlay: Option<String>,
    pub verdict: Verdict,
}

impl Editable {
    /// Opens a class's manifest, or another file by its path. A word that looks like a path is an overlay, which need
    /// not exist yet.
    pub fn open(context: &Context, target: &str) -> Result<Self> {
        if !target.contains('/') && document::stem(target).is_none() {
            let project = context.project()?;
            return Ok(Self::of_class(project.root.read(project.manifest_path(target)?)?, project, target));
        }
        let root = context.cwd.clone();
        let path = context.cwd.join(target);
        if let Some(project) = Project::find_optional(&root.0)?
            .filter(|project| project.root.show(&path).starts_with("manifests/"))
        {
            let source = project.root.read(&project.root.show(&path))?;
            let classes = project.class_names().map(str::to_owned).collect();
            return Ok(Self { source, root: project.root.clone(), classes: Some((project, classes)) });
        }
        let source = if root.has(target)? {
            root.read(target)?
        } else {
            Source::new(target, if document::is_toml(target) { "" } else { "{}\n" })
        };
        let file = Self { source, root, classes: None };
        if file.tree().is_ok_and(|tree| ["registry", "published"].iter().any(|key| tree.get(key).is_some())) {
            let problem = problem!(Usage, "{target} is a profile, and has no entries");
            let hint = "name an overlay, such as overlay.json, here and under the profile's `images`";
            return Err(problem.hint(hint).invalid());
        }
        Ok(file)
    }

    pub fn of_class(source: Arc<Source>, project: Project, class: &str) -> Self {
        Self { source, root: project.root.clone(), classes: Some((project, vec![class.to_owned()])) }
    }

    /// The file as it stands now, parsed.
    pub fn tree(&self) -> Result<Node> {
        document::parse(&self.source, &mut Vec::new())
    }

    /// What is sound of this file alone.
    pub fn manifest(&self) -> Result<Manifest> {
        document::decode(&self.source, &mut Vec::new()).map(|(manifest, _)| manifest)
    }

    /// What decides where a look-up asks, and with which login: all of a class, or else this file alone.
    pub fn whole(&self) -> Result<Manifest> {
        match self.classes.as_ref().map(|(project, names)| (project, &names[..])) {
            Some((project, [name])) => project
                .class_after_edit(name, &self.source)
                .map_or_else(|_| self.manifest(), |class| Ok(class.whole())),
            _ => self.manifest(),
        }
    }

    /// The `from` that applies, or an empty one, and the tag of the class's last build.
    pub fn base_and_tag(&self) -> Result<(String, Option<String>)> {
        let own = self.manifest()?.from.image().to_owned();
        let Some((project, [name])) = self.classes.as_ref().map(|(project, names)| (project, &names[..]))
        else {
            return Ok((own, None));
        };
        Ok((
            project.class_after_edit(name, &self.source).map_or(own, |class| class.base().to_owned()),
            Some(project.tag_of(name)),
        ))
    }

    /// The entry under `key` that is called `name`, whatever its version.
    pub fn position(&self, key: &str, name: &str) -> Result<Option<(usize, Value)>> {
        let entries =
            Vec::from_iter(self.tree()?.get(key).into_iter().flat_map(Node::items).map(Node::to_value));
        let wanted = identity(key, &name.into());
        let is_wanted =
            |entry: &Value| identity(key, entry) == wanted || entry["url"] == name || entry["name"] == name;
        let mut found: Vec<_> =
            entries.into_iter().enumerate().filter(|(_, entry)| is_wanted(entry)).collect();
        if key == "include" && name.contains('/') {
            let path = name.trim_start_matches("./").trim_start_matches("manifests/");
            found.retain(|(_, entry)| {
                entry.as_str().is_some_and(|entry| entry.trim_start_matches("./") == path)
            });
        } else if key == "include" && found.len() > 1 {
            let problem = problem!(Usage, "`{name}` could be {} or {}", found[0].1, found[1].1);
            return Err(problem.hint("give the whole path").invalid());
        }
        Ok(found.into_iter().next())
    }

    /// Takes the entries with these names out of the list `key`, and saves.
    pub fn remove(mut self, key: &str, names: &[String]) -> Result<Saved> {
        for name in names {
            if self.position(key, name)?.is_none() {
                let hint = "check the name; if a group brings it, give that group's file as the target";
                return Err(usage(format!("`{key}` in {} has no `{name}`", self.source.name), hint));
            }
            for list in if key == "apt" { vec![key, "recommends"] } else { vec![key] } {
                while let Some((index, _)) = self.position(list, name)? {
                    self.source = edit(&self.source, list, &Edit::Remove(index))?;
                }
            }
        }
        self.save(names.iter().map(|name| format!("removed {name} from {key}")).collect())
    }

    /// Writes the file and renders it. With gaps still open it is written but not rendered, so that
    /// they can be filled one at a time.
    pub fn save(&self, changes: Vec<String>) -> Result<Saved> {
        let generated = match &self.classes {
            Some((project, names)) => {
                let rendered = names.iter().map(|name| {
                    let class = project.class_after_edit(name, &self.source)?;
                    // An edit of a group names every class, the children too.
                    if names.len() == 1 {
                        check::generated_with_descendants(project, &class)
                    } else {
                        check::generated(&class)
                    }
                });
                sandcast_core::support::diagnostic::all(rendered).map(|files| files.concat())
            }
            None => overlay::load(&self.root, &self.source).map(|_| Vec::new()),
        };
        let (generated, findings) = match generated {
            Ok(generated) => (generated, Vec::new()),
            Err(failure) if failure.findings.iter().all(is_gap) => (Vec::new(), failure.findings),
            Err(failure) => return Err(failure),
        };
        let is_new_overlay = self.classes.is_none() && !self.root.has(&self.source.name)?;
        let is_changed =
            self.root.read(&self.source.name).map_or(true, |saved| saved.text != self.source.text);
        let own =
            if is_changed { vec![(self.source.name.clone(), self.source.as_saved())] } else { Vec::new() };
        let written = self.root.write(&generated, &own, false)?;
        let new_overlay = if is_new_overlay { Some(self.source.name.clone()) } else { None };
        // Every change to a locked class outdates its lock, so that is the next step and no failure.
        let (notes, findings) = findings.into_iter().partition(|gap| gap.code == Code::StaleLock);
        Ok(Saved { changes, written, new_overlay, verdict: Verdict { findings, notes } })
    }
}

/// Whether `add` can mend a problem by asking the network.
fn is_gap(problem: &Diagnostic) -> bool {
    matches!(problem.code, Code::FloatingBase | Code::FloatingNpm | Code::FloatingPip)
        || matches!(problem.code, Code::FloatingTool | Code::UncheckedDownload | Code::StaleLock)
}

/// What an entry is called, without its version.
fn identity(key: &str, entry: &Value) -> String {
    let names = [entry, &entry["package"], &entry["name"], &entry["path"], &entry["run"]];
    let name = names.into_iter().find_map(Value::as_str).unwrap_or_default();
    match Kind::ALL.iter().find(|kind| kind.key() == key) {
        Some(kind) => (kind.definition().identity)(name),
        None if key == "include" => url_file_name(document::stem(name).unwrap_or(name)).to_owned(),
        None => name.to_owned(),
    }
}
