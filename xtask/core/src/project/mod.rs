//! A project on disk: finding it, loading its classes, and writing what is generated from them.

pub mod check;
pub mod line_ends;
pub mod lint;
pub mod locking;
pub mod overlay;
pub mod pair;
pub mod receipt;
pub mod settings;
mod surroundings;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

pub use receipt::{Receipt, Series};
pub use settings::ProjectFile;
pub use settings::profile::Profile;
use surroundings::Family;
pub use surroundings::OnDisk;

use crate::host::{Root, files};
use crate::manifest::load;
use crate::manifest::{Class, Lock, Role, formats};
use crate::oci::{OWN_NAMES, Platform};
use crate::support::{
    Code, Diagnostic, Exit, Location, Result, Source, diagnostic, did_you_mean, document, problem,
};

/// A checkout with `manifests/`, and its project file.
#[derive(Debug, Clone)]
pub struct Project {
    pub root: Root,
    pub settings: ProjectFile,
    /// The manifest of each class, relative to the root.
    manifests: BTreeMap<String, String>,
}

impl Project {
    /// Opens the project in this folder or the nearest above it.
    pub fn find(start: &Path) -> Result<Self> {
        Self::find_optional(start)?.ok_or_else(|| {
            Diagnostic::new(Code::NoProject, format!("neither {} nor a folder above it has `manifests/`", start.display()))
                .hint("`sandcast new` or `import` starts a project, and `-C DIR` looks elsewhere. Without one, `add` takes an overlay's file, and `images`, `init`, `plan` and `run` take `--profile FILE`")
                .invalid()
        })
    }

    /// Opens the project in this folder or above it, if there is one.
    pub fn find_optional(start: &Path) -> Result<Option<Self>> {
        Self::root_above(start).map(|root| Self::open(Root(root.to_owned()))).transpose()
    }

    /// The project, if it has this class. A fault in one that has not is no concern of the caller's.
    pub fn with_class(start: &Path, class: &str) -> Result<Option<Self>> {
        let Some(root) = Self::root_above(start) else { return Ok(None) };
        let has_class =
            files::names_in(&root.join("manifests"))?.iter().any(|file| document::stem(file) == Some(class));
        has_class.then(|| Self::open(Root(root.to_owned()))).transpose()
    }

    /// A project that is about to get its first class.
    pub fn empty(root: Root) -> Self {
        Self { root, settings: ProjectFile::default(), manifests: BTreeMap::new() }
    }

    /// The nearest folder, from `start` upwards, that has `manifests/`.
    pub fn root_above(start: &Path) -> Option<&Path> {
        start.ancestors().find(|folder| folder.join("manifests").is_dir())
    }

    fn open(root: Root) -> Result<Self> {
        let mut manifests = BTreeMap::new();
        let mut problems = Vec::new();
        for file in
            files::names_in(&root.join("manifests"))?.into_iter().filter(|file| !file.starts_with('.'))
        {
            let Some(name) = document::stem(&file) else { continue };
            let path = format!("manifests/{file}");
            let problem = |code, message: String, hint: &str| {
                Diagnostic::new(code, message).at(Location::new(&path, 1)).hint(hint)
            };
            if !settings::is_name(name) {
                problems.push(problem(
                    Code::InvalidValue,
                    format!("{name:?} cannot be the name of a class"),
                    "it becomes part of an image's name: use lower-case letters, digits and `-`",
                ));
            } else if let Some(other) = manifests.insert(name.to_owned(), path.clone()) {
                let message = format!("{other} and {path} are both the class `{name}`");
                problems.push(problem(Code::Conflict, message, "keep one"));
            }
        }
        Exit::Invalid.unless_empty(problems)?;
        let names: Vec<&str> = manifests.keys().map(String::as_str).collect();
        let settings = if root.has(ProjectFile::PATH)? {
            ProjectFile::parse(&root.read(ProjectFile::PATH)?, &names)?
        } else {
            ProjectFile::default()
        };
        Ok(Self { root, settings, manifests })
    }

    /// The names of all classes, sorted.
    pub fn class_names(&self) -> impl Iterator<Item = &str> {
        self.manifests.keys().map(String::as_str)
    }

    /// The named classes or, if none is named, all. A parent comes before its children.
    pub fn classes(&self, names: &[String]) -> Result<Vec<Class>> {
        let names = if names.is_empty() { self.manifests.keys().collect() } else { Vec::from_iter(names) };
        let mut classes = diagnostic::all(names.into_iter().map(|name| self.class(name)))?;
        classes.sort_by_key(|class| class.lineage().count());
        Ok(classes)
    }

    /// Loads the classes as [`Self::classes`] does, and also all that stand on them.
    pub fn with_descendants(&self, names: &[String]) -> Result<Vec<Class>> {
        let mut classes = self.classes(names)?;
        // With no name, all are there already.
        let mut index = if names.is_empty() { classes.len() } else { 0 };
        while let Some(class) = classes.get(index) {
            let mut children = self.children_of(class)?;
            children.retain(|child| classes.iter().all(|known| known.name != child.name));
            classes.extend(children);
            index += 1;
        }
        classes.sort_by_key(|class| class.lineage().count());
        Ok(classes)
    }

    /// The classes that stand directly on this one, as they would be if it were on disk.
    pub fn children_of(&self, parent: &Class) -> Result<Vec<Class>> {
        let mut children = Vec::new();
        for (name, path) in self.manifests.iter().filter(|(name, _)| **name != parent.name) {
            if self.parent_of(name).as_ref() == Some(&parent.name) {
                let family = Family { project: self, children: vec![name], changed: Some(parent) };
                children.push(self.load_among(name, &self.root.read(path)?, None, family)?);
            }
        }
        Ok(children)
    }

    /// The names of a class, its parent, and so on. None of them need be valid.
    pub fn lineage_of(&self, name: &str) -> Vec<String> {
        std::iter::successors(Some(name.to_owned()), |name| self.parent_of(name))
            .take(self.manifests.len())
            .collect()
    }

    /// The name of a class's parent. A manifest that cannot be read far enough to tell is reported by whoever loads
    /// it.
    fn parent_of(&self, name: &str) -> Option<String> {
        load::parent_named(&self.root.read(self.manifests.get(name)?).ok()?, &self.around(name, None, None))
    }

    /// Loads and validates one class.
    pub fn class(&self, name: &str) -> Result<Class> {
        self.load(name, &self.root.read(self.manifest_path(name)?)?)
    }

    /// The class as it would be if `edited`, its manifest or a group, were on disk.
    pub fn class_after_edit(&self, name: &str, edited: &Arc<Source>) -> Result<Class> {
        let path = self.manifest_path(name)?;
        let source = if path == edited.name { edited.clone() } else { self.root.read(path)? };
        self.load_among(name, &source, Some(edited), Family::of(self, name))
    }

    /// Loads a manifest's text, which need not be on disk yet.
    pub fn load(&self, name: &str, source: &Arc<Source>) -> Result<Class> {
        self.load_among(name, source, None, Family::of(self, name))
    }

    fn around<'a>(
        &'a self,
        name: &str,
        edited: Option<&'a Arc<Source>>,
        family: Option<Family<'a>>,
    ) -> OnDisk<'a> {
        OnDisk { root: &self.root, context: self.context(name), edited, family }
    }

    fn load_among(
        &self,
        name: &str,
        source: &Arc<Source>,
        edited: Option<&Arc<Source>>,
        family: Family,
    ) -> Result<Class> {
        let (class, _) = load::load(name, Role::Class, source, &self.around(name, edited, Some(family)))?;
        let lock =
            self.root.has(&Lock::path(name))?.then(|| Lock::parse(&*self.root.read(&Lock::path(name))?));
        let hot = self
            .root
            .has(&formats::hot_path(name))?
            .then(|| self.root.read(&formats::hot_path(name)))
            .transpose()?;
        Ok(Class {
            lock: lock.transpose()?,
            hot: hot.map_or(Vec::new(), |list| formats::parse_hot(&list.text)),
            ..class
        })
    }

    /// The path of a class's manifest, relative to the root.
    pub fn manifest_path(&self, name: &str) -> Result<&str> {
        self.manifests.get(name).map(String::as_str).ok_or_else(|| {
            let problem = problem!(UnknownClass, "there is no class `{name}`");
            problem.hint(did_you_mean(name, self.class_names())).invalid()
        })
    }

    /// The build context of a class.
    pub fn context(&self, class: &str) -> PathBuf {
        self.root.join("deploy").join(class)
    }

    /// Tells this checkout from the others on the machine.
    pub fn fingerprint(&self) -> String {
        format!("{:.8}", crate::oci::sha256_hex(self.root.0.as_os_str().as_encoded_bytes()))
    }

    /// The tag of a class in the engine. Each checkout has its own, in a namespace that is no user's.
    pub fn tag_of(&self, class: &str) -> String {
        let name = self.settings.name.as_ref().map_or(class.to_owned(), |name| format!("{name}-{class}"));
        format!("{OWN_NAMES}/{name}:{}", self.fingerprint())
    }

    /// The tag of a class for another platform than the one that is built by default.
    pub fn tag_for(&self, class: &str, platform: &Platform) -> String {
        format!("{}-{}", self.tag_of(class), platform.architecture)
    }

    /// Rendered Dockerfiles whose manifest is gone.
    pub fn orphans(&self) -> Result<Vec<Diagnostic>> {
        let folders = files::names_in(&self.root.join("deploy"))?
            .into_iter()
            .filter(|name| !self.manifests.contains_key(name));
        let rendered = self.root.generated_among(folders.map(|name| format!("deploy/{name}/Dockerfile")))?;
        let orphan = |path: String| {
            let problem = problem!(Orphan, "{path} was rendered from a manifest that is gone");
            problem.at(Location::new(path, 1)).hint("delete it, or bring the manifest back")
        };
        Ok(rendered.into_iter().map(orphan).collect())
    }
}
