//! Finding the Dockerfiles and workflows in a folder, and what floats in them.

use std::io;
use std::path::{Path, PathBuf};

use walkdir::{DirEntry, WalkDir};

use super::Project;
use crate::dockerfile::pins;
use crate::host::{Root, files};
use crate::support::{Result, Verdict, usage};

const FOREIGN_FOLDERS: [&str; 3] = ["node_modules", "target", ".git"];

/// Lints files and folders. Each file has a result of its own, so that one that cannot be read does not hide what the
/// others hold.
pub fn lint(here: &Root, given: &[PathBuf], is_strict: bool) -> Result<Vec<Result<Verdict>>> {
    let lint_one = |path: &Path, name: &str| {
        let source = files::read_source_lossy(path, name)?;
        if is_yaml(name) {
            Ok(Verdict { findings: pins::actions::pins(&source), notes: Vec::new() })
        } else {
            pins::pins(&source, is_strict)
        }
    };
    let whole = [Project::root_above(&here.0).unwrap_or(&here.0).to_owned()];
    let mut results = Vec::new();
    for given in if given.is_empty() { &whole } else { given } {
        match here.join(given) {
            folder if folder.is_dir() => results.extend(
                search(&folder, is_strict)
                    .map(|path| path.and_then(|path| lint_one(&path, &here.show(&path)))),
            ),
            file => results.push(lint_one(&file, &given.to_string_lossy())),
        }
    }
    if results.is_empty() {
        Err(usage("there is no Dockerfile here", "name one: `sandcast pins FILE`"))
    } else {
        Ok(results)
    }
}

fn search(folder: &Path, is_strict: bool) -> impl Iterator<Item = Result<PathBuf>> {
    let is_own = |entry: &DirEntry| {
        entry.depth() == 0 || FOREIGN_FOLDERS.iter().all(|name| entry.file_name() != *name)
    };
    let is_wanted = move |path: &PathBuf| {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let is_workflow =
            name.starts_with("action.") || path.with_file_name("").ends_with(".github/workflows");
        path.is_file() && (is_dockerfile(&name) || (is_strict && is_yaml(&name) && is_workflow))
    };
    let entries = WalkDir::new(folder).sort_by_file_name().into_iter().filter_entry(is_own);
    let paths = entries.map(|entry| Ok(entry.map_err(io::Error::from)?.into_path()));
    paths.filter(move |path| path.as_ref().map_or(true, is_wanted))
}

/// Whether a name is that of a Dockerfile, as `Dockerfile.dev` and `dev.dockerfile` are. The source file
/// `dockerfile.rs` is none.
fn is_dockerfile(name: &str) -> bool {
    let is_about_one = [".dockerignore", ".md", ".j2", ".in", ".template", ".tmpl"]
        .iter()
        .any(|ending| name.ends_with(ending));
    ["Dockerfile", "Containerfile"]
        .iter()
        .any(|word| name.starts_with(word) || name.to_lowercase().ends_with(&word.to_lowercase()))
        && !is_about_one
}

fn is_yaml(name: &str) -> bool {
    name.ends_with(".yml") || name.ends_with(".yaml")
}
