//! A folder with generated files in it: reading, comparing and writing them.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use walkdir::WalkDir;

use super::files;
use crate::manifest::locked;
use crate::support::diagnostic::{Code, Diagnostic, Exit, Location, Result};
use crate::support::generated::{self, Generated};
use crate::support::source::Source;

/// A folder against which paths are resolved and shown.
#[derive(Debug, Clone)]
pub struct Folder(pub PathBuf);

impl Folder {
    pub fn join(&self, path: impl AsRef<Path>) -> PathBuf {
        self.0.join(path)
    }

    pub fn read(&self, path: &str) -> Result<Arc<Source>> {
        files::read_source(&self.join(path), path)
    }

    /// How diagnostics show a path: relative to this folder, if it is inside.
    pub fn show(&self, path: &Path) -> String {
        let real = path.canonicalize().unwrap_or_else(|_| path.to_owned());
        real.strip_prefix(&self.0).unwrap_or(&real).to_string_lossy().into_owned()
    }

    pub fn drift(&self, wanted: &[Generated]) -> Result<Vec<Diagnostic>> {
        let drifts = wanted.iter().map(|file| Ok(file.drift(self.read_generated(&file.path)?.as_deref())));
        let leftover = |path: String| {
            let problem = Diagnostic::new(Code::Orphan, format!("{path} is left from an earlier lock"));
            Ok(problem.at(Location::new(path, 1)).hint("run `sandcast render`"))
        };
        drifts.filter_map(Result::transpose).chain(self.leftovers(wanted).into_iter().map(leftover)).collect()
    }

    /// Writes `sources`, each a path and its text, and the generated files that differ; gives their paths.
    /// If a file that sandcast did not generate is in the way, nothing is written.
    pub fn write(
        &self,
        wanted: &[Generated],
        sources: &[(String, String)],
        force: bool,
    ) -> Result<Vec<String>> {
        let (mut stale, mut in_the_way) = (Vec::new(), Vec::new());
        for file in wanted {
            let found = self.read_generated(&file.path)?;
            if !force && found.as_deref().is_some_and(|text| generated::version_of(text).is_none()) {
                let problem =
                    Diagnostic::new(Code::NotGenerated, format!("{} was not written by sandcast", file.path));
                in_the_way.push(
                    problem
                        .at(Location::new(&file.path, 1))
                        .hint(format!("move it away, or replace it: `sandcast {} --force`", file.remake)),
                );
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
        for path in self.leftovers(wanted) {
            fs_err::remove_file(self.join(&path))?;
            Path::new(&path)
                .ancestors()
                .skip(1)
                .take_while(|folder| std::fs::remove_dir(self.join(folder)).is_ok())
                .for_each(drop);
        }
        Ok(contents.map(|(path, _)| path.clone()).collect())
    }

    /// Generated lock files beside these Dockerfiles that are not wanted. Those of a dropped platform would still be built from.
    fn leftovers(&self, wanted: &[Generated]) -> Vec<String> {
        let paths: HashSet<&String> = wanted.iter().map(|file| &file.path).collect();
        let contexts = wanted.iter().filter_map(|file| file.path.strip_suffix("Dockerfile"));
        let found = contexts
            .flat_map(|context| WalkDir::new(self.join(context).join(locked::FOLDER)).sort_by_file_name());
        let files = found.flatten().filter(|entry| entry.file_type().is_file());
        // As `wanted` spells them, with no link resolved.
        let files =
            files.filter_map(|entry| Some(entry.path().strip_prefix(&self.0).ok()?.to_str()?.to_owned()));
        files.filter(|path| !paths.contains(path) && self.is_generated(path)).collect()
    }

    pub fn is_generated(&self, path: &str) -> bool {
        self.read_generated(path)
            .is_ok_and(|text| text.is_some_and(|text| generated::version_of(&text).is_some()))
    }

    fn read_generated(&self, path: &str) -> Result<Option<String>> {
        let file = self.join(path);
        file.exists().then(|| Ok(files::read_source_lossy(&file, path)?.text.clone())).transpose()
    }
}
