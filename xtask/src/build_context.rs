//! The build context of a hand-written Dockerfile, as its `.dockerignore` leaves it.

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use glob::{MatchOptions, Pattern};
use walkdir::WalkDir;

use crate::import::{BuildContext, ContextFile};
use crate::paths::clean_path;

const AS_DOCKER: MatchOptions = MatchOptions {
    case_sensitive: true,
    require_literal_separator: true,
    require_literal_leading_dot: false,
};

pub struct OnDisk {
    pub folder: PathBuf,
    /// Each with whether it excludes. The last that matches decides.
    rules: Vec<(Pattern, bool)>,
}

impl OnDisk {
    pub fn new(folder: PathBuf, dockerfile: &Path) -> Self {
        let candidates = [dockerfile.with_added_extension("dockerignore"), folder.join(".dockerignore")];
        let text = candidates.iter().find_map(|path| std::fs::read_to_string(path).ok()).unwrap_or_default();
        let lines = text
            .trim_start_matches('\u{feff}')
            .lines()
            .map(str::trim)
            .filter(|line| !line.is_empty() && !line.starts_with('#'));
        let rule = |line: &str| {
            Some((
                Pattern::new(&clean_path(line.trim_start_matches('!').as_bytes())).ok()?,
                !line.starts_with('!'),
            ))
        };
        Self { folder, rules: lines.chain([".git"]).filter_map(rule).collect() }
    }

    /// What is at `path` and below it, relative to the context. A link at `path` itself is followed.
    pub fn walk(&self, path: &str) -> impl Iterator<Item = (PathBuf, walkdir::DirEntry)> {
        let entries = WalkDir::new(self.folder.join(path)).sort_by_file_name().into_iter().flatten();
        entries
            .filter_map(|entry| Some((entry.path().strip_prefix(&self.folder).ok()?.to_owned(), entry)))
            .filter(|(path, _)| !self.is_ignored(path))
    }

    fn is_ignored(&self, path: &Path) -> bool {
        let applies = |pattern: &Pattern| {
            path.ancestors()
                .any(|part| !part.as_os_str().is_empty() && pattern.matches_path_with(part, AS_DOCKER))
        };
        self.rules.iter().rfind(|(pattern, _)| applies(pattern)).is_some_and(|(_, excludes)| *excludes)
    }
}

impl BuildContext for OnDisk {
    fn find(&self, pattern: &str) -> Vec<ContextFile> {
        let whole =
            format!("{}/{}", Pattern::escape(&self.folder.to_string_lossy()), clean_path(pattern.as_bytes()));
        let found = glob::glob_with(whole.trim_end_matches('/'), AS_DOCKER)
            .into_iter()
            .flatten()
            .flatten()
            .filter_map(|found| {
                let (path, metadata) = (found.strip_prefix(&self.folder).ok()?, found.metadata().ok()?);
                let is_inside = found.canonicalize().is_ok_and(|real| real.starts_with(&self.folder));
                let name = Some(path.to_string_lossy().into_owned())
                    .filter(|name| !name.is_empty())
                    .unwrap_or(".".into());
                (is_inside && self.walk(&name).next().is_some()).then(|| ContextFile {
                    path: name,
                    is_folder: metadata.is_dir(),
                    mode: metadata.permissions().mode(),
                })
            });
        found.collect()
    }
}
