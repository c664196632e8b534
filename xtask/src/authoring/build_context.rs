//! The build context of a hand-written Dockerfile, as its `.dockerignore` leaves it.

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use glob::{MatchOptions, Pattern};
use sandcast_core::host::files;
use sandcast_core::oci::paths;
use sandcast_core::support::{Location, Result, problem};
use walkdir::DirEntry;

use super::archive::Archive;
use super::import::{BuildContext, ContextFile};

/// The largest file that importing looks into.
const MAX_READ_BYTES: u64 = 1 << 20;
const AS_DOCKER: MatchOptions = MatchOptions {
    case_sensitive: true,
    require_literal_separator: true,
    require_literal_leading_dot: false,
};

pub struct ContextFolder {
    pub folder: PathBuf,
    /// Each with whether it excludes. The last that matches decides.
    rules: Vec<(Pattern, bool)>,
}

impl ContextFolder {
    pub fn new(folder: PathBuf, dockerfile: &Path) -> Result<Self> {
        let candidates = [dockerfile.with_added_extension("dockerignore"), folder.join(".dockerignore")];
        let mut rules = Vec::new();
        if let Some(path) = candidates.iter().find(|path| path.exists()) {
            let source = files::read_source(path, &path.file_name().unwrap_or_default().to_string_lossy())?;
            for (number, line) in (1..).zip(source.text.lines()).filter(|(_, line)| !line.starts_with('#')) {
                let (rule, excludes) =
                    line.trim().strip_prefix('!').map_or((line.trim(), true), |rule| (rule.trim(), false));
                // A rule that was passed over would bring what it hides into the repository.
                let pattern = Pattern::new(&as_glob(&paths::clean(rule))).map_err(|error| {
                    let problem = problem!(Syntax, "the rule `{rule}` cannot be read: {}", error.msg);
                    let hint = "put a `/` on each side of `**`, and close each `[`";
                    problem.at(Location::new(&source.name, number)).hint(hint).invalid()
                })?;
                rules.push((pattern, excludes));
            }
        }
        rules.extend(Pattern::new(".git").map(|git| (git, true)));
        Ok(Self { folder, rules })
    }

    /// What is at `path` and below it, relative to the context. A link at `path` itself is followed.
    pub fn walk(&self, path: &str) -> Result<Vec<(PathBuf, DirEntry)>> {
        let inside = |path: &Path| path.strip_prefix(&self.folder).unwrap_or(path).to_owned();
        // A folder that is ignored is not read, unless a rule may take something in it back.
        let has_exceptions = self.rules.iter().any(|(_, excludes)| !excludes);
        let entries = files::walk(&self.folder.join(path), |entry| {
            !has_exceptions && self.is_ignored(&inside(entry.path()))
        })?;
        let entries = entries.into_iter().map(|entry| (inside(entry.path()), entry));
        Ok(entries.filter(|(path, _)| !self.is_ignored(path)).collect())
    }

    fn is_ignored(&self, path: &Path) -> bool {
        let applies = |pattern: &Pattern| {
            path.ancestors()
                .any(|part| !part.as_os_str().is_empty() && pattern.matches_path_with(part, AS_DOCKER))
        };
        self.rules.iter().rfind(|(pattern, _)| applies(pattern)).is_some_and(|(_, excludes)| *excludes)
    }
}

impl BuildContext for ContextFolder {
    fn find(&self, pattern: &str) -> Vec<ContextFile> {
        let whole = format!("{}/{}", Pattern::escape(&self.folder.to_string_lossy()), paths::clean(pattern));
        let matching =
            glob::glob_with(whole.trim_end_matches('/'), AS_DOCKER).into_iter().flatten().flatten();
        let found = matching.filter_map(|found| {
            let path = found.strip_prefix(&self.folder).ok()?;
            let metadata = found.metadata().ok()?;
            let is_inside = found.canonicalize().is_ok_and(|real| real.starts_with(&self.folder));
            let name = Some(path.to_string_lossy().into_owned())
                .filter(|name| !name.is_empty())
                .unwrap_or(".".into());
            // One that cannot be read fails when it is copied.
            if !is_inside || self.walk(&name).is_ok_and(|entries| entries.is_empty()) {
                return None;
            }
            Some(ContextFile {
                path: name,
                is_folder: metadata.is_dir(),
                mode: metadata.permissions().mode(),
                archive: if metadata.is_file() { Archive::of(&found).ok().flatten() } else { None },
            })
        });
        found.collect()
    }

    fn read(&self, file: &ContextFile) -> Option<Vec<u8>> {
        let path = self.folder.join(&file.path);
        let is_small = path.metadata().is_ok_and(|about| about.is_file() && about.len() <= MAX_READ_BYTES);
        if is_small { std::fs::read(path).ok() } else { None }
    }
}

/// Turns a rule of `.dockerignore` into a glob. Docker's patterns have `\` to escape, `[^` to negate, and a `**` that
/// need not be a whole part at either end.
pub fn as_glob(rule: &str) -> String {
    let mut glob = String::new();
    let mut characters = rule.chars().peekable();
    while let Some(c) = characters.next() {
        match c {
            '\\' => glob += &Pattern::escape(&String::from_iter(characters.next())),
            '[' if characters.next_if_eq(&'^').is_some() => glob += "[!",
            _ => glob.push(c),
        }
    }
    if let Some(rest) = glob.strip_prefix("**").filter(|rest| !rest.is_empty() && !rest.starts_with('/')) {
        glob = format!("**/*{rest}");
    }
    match glob.strip_suffix("**").filter(|start| !start.is_empty() && !start.ends_with('/')) {
        Some(start) => format!("{start}*"),
        None => glob,
    }
}
