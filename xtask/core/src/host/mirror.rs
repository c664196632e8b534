//! The copies in a build context of files that lie elsewhere in the project. See [`borrowed`].

use std::collections::BTreeMap;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use super::{Root, files};
use crate::manifest::borrowed;
use crate::support::{Diagnostic, Generated, Location, Result, problem};

/// One build context's copies, and what they are to be.
pub(super) struct Mirror<'a> {
    root: &'a Root,
    /// Relative to the project.
    folder: String,
    list: Option<&'a Generated>,
}

impl<'a> Mirror<'a> {
    /// One for each of these Dockerfiles that has copies, or is to have some.
    pub fn all(root: &'a Root, wanted: &'a [Generated]) -> Result<Vec<Self>> {
        let mut mirrors = Vec::new();
        for context in wanted.iter().filter_map(|file| file.path.strip_suffix("Dockerfile")) {
            let path = format!("{context}{}", borrowed::LIST);
            let list = wanted.iter().find(|file| file.path == path);
            if list.is_some() || root.is_generated(&path)? {
                mirrors.push(Self { root, folder: format!("{context}{}", borrowed::FOLDER), list });
            }
        }
        Ok(mirrors)
    }

    pub fn drift(&self) -> Result<Option<Diagnostic>> {
        let wanted = self.wanted()?;
        let found = self.found()?;
        let Some(path) = wanted.keys().chain(found.keys()).find(|path| wanted.get(*path) != found.get(*path))
        else {
            return Ok(None);
        };
        let problem = problem!(Drift, "{}{} is not a current copy of {1}", self.folder, path.display());
        let hint = "run `sandcast render`; an edit belongs in the original";
        Ok(Some(problem.at(Location::new(format!("{}{}", self.folder, path.display()), 1)).hint(hint)))
    }

    pub fn renew(&self) -> Result<()> {
        let folder = self.root.join(&self.folder);
        let Some(list) = self.list else { return Ok(fs_err::remove_dir_all(folder)?) };
        if self.drift()?.is_none() {
            return Ok(());
        }
        let fresh = files::gather(&self.root.0, self.originals().iter())?;
        fs_err::remove_dir_all(&folder)?;
        files::write(&self.root.join(&list.path), &list.text)?;
        files::copy_tree(&fresh.path, &folder)
    }

    fn originals(&self) -> Vec<String> {
        let lines = self.list.iter().flat_map(|list| list.text.lines());
        lines.filter(|line| !line.starts_with("# ")).map(str::to_owned).collect()
    }

    fn wanted(&self) -> Result<BTreeMap<PathBuf, String>> {
        let mut wanted = BTreeMap::new();
        for original in self.originals() {
            wanted.extend(marks(&self.root.join(&original), Path::new(&original))?);
        }
        Ok(wanted)
    }

    fn found(&self) -> Result<BTreeMap<PathBuf, String>> {
        if !self.root.has(&self.folder)? {
            return Ok(BTreeMap::new());
        }
        let mut found = marks(&self.root.join(&self.folder), Path::new(""))?;
        found.remove(Path::new(borrowed::original(borrowed::LIST).unwrap_or_default()));
        Ok(found)
    }
}

/// What git keeps of each file and link at or below `top`, by its path as if `top` were `name`.
pub fn marks(top: &Path, name: &Path) -> Result<BTreeMap<PathBuf, String>> {
    let top = fs_err::canonicalize(top)?;
    let mut marks = BTreeMap::new();
    for entry in files::walk(&top, |_| false)? {
        let mark = match entry.file_type() {
            kind if kind.is_symlink() => format!("->{}", fs_err::read_link(entry.path())?.display()),
            kind if !kind.is_file() => continue,
            _ if fs_err::metadata(entry.path())?.permissions().mode() & 0o111 != 0 => {
                format!("x{}", files::sha256_of(entry.path())?)
            }
            _ => files::sha256_of(entry.path())?,
        };
        let inside = entry.path().strip_prefix(&top).unwrap_or(entry.path());
        marks.insert(name.join(inside).components().collect(), mark);
    }
    Ok(marks)
}
