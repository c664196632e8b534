//! A folder with generated files in it: reading, comparing and writing them.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::files;
use super::mirror::Mirror;
use crate::manifest::locked;
use crate::support::{Diagnostic, Exit, Generated, Location, Result, Source, generated, problem};

/// A folder against which paths are resolved and shown.
#[derive(Debug, Clone)]
pub struct Root(pub PathBuf);

/// The result of checking generated files, or of writing them.
pub enum Synced {
    Checked(Vec<Diagnostic>),
    /// Each path, with whether it had to be written.
    Written(Vec<(String, bool)>),
}

impl Root {
    /// The full path of a file below the root.
    pub fn join(&self, path: impl AsRef<Path>) -> PathBuf {
        self.0.join(path)
    }

    /// Reads a user's file below the root.
    pub fn read(&self, path: &str) -> Result<Arc<Source>> {
        files::read_source(&self.join(path), path)
    }

    /// Whether a path exists. A path that cannot be looked at is not taken for absent.
    pub fn has(&self, path: &str) -> Result<bool> {
        match fs_err::exists(self.join(path)) {
            Err(error) if error.kind() == io::ErrorKind::NotADirectory => Ok(false),
            answer => Ok(answer?),
        }
    }

    /// How diagnostics show a path: relative to this folder, if it is inside.
    pub fn show(&self, path: &Path) -> String {
        let real = path.canonicalize().unwrap_or_else(|_| path.to_owned());
        real.strip_prefix(&self.0).unwrap_or(&real).to_string_lossy().into_owned()
    }

    /// Writes the files that differ or, with `only_check`, says how they do.
    pub fn sync(&self, wanted: &[Generated], only_check: bool, force: bool) -> Result<Synced> {
        if only_check {
            return self.drift(wanted).map(Synced::Checked);
        }
        let written = self.write(wanted, &[], force)?;
        Ok(Synced::Written(
            wanted.iter().map(|file| (file.path.clone(), written.contains(&file.path))).collect(),
        ))
    }

    /// Finds each generated file that differs from what is wanted, or is left over.
    pub fn drift(&self, wanted: &[Generated]) -> Result<Vec<Diagnostic>> {
        let drifts = wanted.iter().map(|file| Ok(file.drift(self.read_generated(&file.path)?.as_deref())));
        let leftover = |path: String| {
            let problem = problem!(Orphan, "{path} is left from an earlier lock");
            Ok(problem.at(Location::new(path, 1)).hint("run `sandcast render`"))
        };
        let mirrors = Mirror::all(self, wanted)?;
        drifts
            .chain(mirrors.iter().map(Mirror::drift))
            .filter_map(Result::transpose)
            .chain(self.leftovers(wanted)?.into_iter().map(leftover))
            .collect()
    }

    /// Writes `sources`, each a path and its text, and the generated files that differ; gives their paths.
    /// If a file that sandcast did not generate is in the way, nothing is written.
    pub fn write(
        &self,
        wanted: &[Generated],
        sources: &[(String, String)],
        force: bool,
    ) -> Result<Vec<String>> {
        let mut stale = Vec::new();
        let mut in_the_way = Vec::new();
        for file in wanted {
            let found = self.read_generated(&file.path)?;
            if !force && found.as_deref().is_some_and(|text| generated::version_of(text).is_none()) {
                let problem = problem!(NotGenerated, "{} was not written by sandcast", file.path);
                let hint = format!("move it away, or replace it: `sandcast {} --force`", file.remake);
                in_the_way.push(problem.at(Location::new(&file.path, 1)).hint(hint));
            } else if file.drift(found.as_deref()).is_some() {
                stale.push(file);
            }
        }
        Exit::Refused.unless_empty(in_the_way)?;
        let contents = sources
            .iter()
            .map(|(path, text)| (path, text))
            .chain(stale.iter().map(|file| (&file.path, &file.text)));
        files::write_all(
            &contents.clone().map(|(path, text)| (self.join(path), text.as_bytes())).collect::<Vec<_>>(),
        )?;
        Mirror::all(self, wanted)?.iter().try_for_each(Mirror::renew)?;
        for path in self.leftovers(wanted)? {
            fs_err::remove_file(self.join(&path))?;
            let emptied = Path::new(&path).ancestors().skip(1);
            emptied.take_while(|folder| std::fs::remove_dir(self.join(folder)).is_ok()).for_each(drop);
        }
        Ok(contents.map(|(path, _)| path.clone()).collect())
    }

    /// Generated lock files beside these Dockerfiles that are not wanted. Those of a dropped platform would still be built from.
    fn leftovers(&self, wanted: &[Generated]) -> Result<Vec<String>> {
        let mut found = Vec::new();
        for context in wanted.iter().filter_map(|file| file.path.strip_suffix("Dockerfile")) {
            let folder = self.join(context).join(locked::FOLDER);
            if folder.is_dir() {
                found.extend(
                    files::walk(&folder, |_| false)?.into_iter().filter(|entry| entry.file_type().is_file()),
                );
            }
        }
        // As `wanted` spells them, with no link resolved.
        let paths = found
            .iter()
            .filter_map(|entry| Some(entry.path().strip_prefix(&self.0).ok()?.to_str()?.to_owned()));
        self.generated_among(paths.filter(|path| wanted.iter().all(|file| file.path != *path)))
    }

    /// Keeps those of the paths that sandcast has generated.
    pub fn generated_among(&self, paths: impl Iterator<Item = String>) -> Result<Vec<String>> {
        paths.filter_map(|path| self.is_generated(&path).map(|is| is.then_some(path)).transpose()).collect()
    }

    /// Whether the file exists, and has the header of a generated one.
    pub fn is_generated(&self, path: &str) -> Result<bool> {
        Ok(self.read_generated(path)?.is_some_and(|text| generated::version_of(&text).is_some()))
    }

    fn read_generated(&self, path: &str) -> Result<Option<String>> {
        self.has(path)?
            .then(|| Ok(files::read_source_lossy(&self.join(path), path)?.text.clone()))
            .transpose()
    }
}

impl AsRef<Root> for Root {
    fn as_ref(&self) -> &Root {
        self
    }
}
