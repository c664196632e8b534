//! What a manifest or an overlay on disk finds around it: groups, the build context, and other classes.

use std::path::PathBuf;
use std::sync::Arc;

use super::Project;
use crate::host::{Root, files};
use crate::manifest::load::{Found, Surroundings};
use crate::manifest::{Class, borrowed};
use crate::support::{Result, Source, problem};

/// The most classes that may stand on each other.
const MAX_GENERATIONS: usize = 16;

/// The files around a manifest, as they are on disk.
pub struct OnDisk<'a> {
    pub root: &'a Root,
    pub context: PathBuf,
    /// Stands in for the file of the same name.
    pub edited: Option<&'a Arc<Source>>,
    /// `None` for an overlay.
    pub family: Option<Family<'a>>,
}

/// Where a class finds its parent.
pub struct Family<'a> {
    pub project: &'a Project,
    /// The classes that are being loaded, each the parent of the one before.
    pub children: Vec<&'a str>,
    /// Stands in for the class of the same name.
    pub changed: Option<&'a Class>,
}

impl<'a> Family<'a> {
    pub fn of(project: &'a Project, class: &'a str) -> Self {
        Self { project, children: vec![class], changed: None }
    }
}

impl OnDisk<'_> {
    /// Where a path of the build context really is, and the folder that it must stay in.
    fn place(&self, path: &str) -> (PathBuf, &PathBuf) {
        match borrowed::original(path) {
            Some(original) if self.family.is_some() => (self.root.join(original), &self.root.0),
            _ => (self.context.join(path), &self.context),
        }
    }
}

impl Surroundings for OnDisk<'_> {
    fn include(&self, from: &Source, path: &str) -> Result<Arc<Source>> {
        let name = self.root.show(&self.root.join(&from.name).with_file_name(path));
        self.edited
            .filter(|edited| edited.name == name)
            .map_or_else(|| self.root.read(&name), |edited| Ok(edited.clone()))
    }

    fn read(&self, path: &str) -> Result<Arc<Source>> {
        files::read_source(&self.place(path).0, path)
    }

    fn probe(&self, path: &str) -> Found {
        let (path, folder) = self.place(path);
        match (path.canonicalize(), folder.canonicalize()) {
            (Ok(real), Ok(folder)) if !real.starts_with(&folder) => Found::Outside,
            (Ok(real), _) if real.is_dir() => Found::Folder,
            (Ok(_), _) => Found::File,
            (Err(_), _) => Found::Nothing,
        }
    }

    fn class(&self, name: &str) -> Result<Class> {
        let Some(Family { project, children, changed }) = &self.family else {
            return Err(problem!(UnknownClass, "only a class of a project can stand on a class")
                .hint("name an image")
                .invalid());
        };
        if let Some(first) = children.iter().position(|child| *child == name) {
            let circle = children[first..].join(" -> ");
            let problem =
                problem!(IncludeCycle, "classes stand on each other in a circle: {circle} -> {name}");
            return Err(problem.hint("one of them must stand on an image").invalid());
        } else if children.len() == MAX_GENERATIONS {
            let problem = problem!(Limit, "more than {MAX_GENERATIONS} classes stand on each other");
            return Err(problem.hint("join some of them").invalid());
        } else if let Some(changed) = changed.filter(|changed| changed.name == name) {
            return Ok(changed.clone());
        }
        let path = project.manifest_path(name)?;
        let source = match self.edited {
            Some(edited) if edited.name == path => edited.clone(),
            _ => self.root.read(path)?,
        };
        let family = Family { project, children: [&children[..], &[name]].concat(), changed: *changed };
        project.load_among(name, &source, self.edited, family)
    }
}
