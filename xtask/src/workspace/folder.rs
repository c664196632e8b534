//! A folder of this machine's, and which of its files go into a sandbox.

use std::collections::BTreeSet;
use std::io;
use std::path::{Path, PathBuf};

use sandcast_core::host::{files, git};
use sandcast_core::oci::paths;
use sandcast_core::support::Result;
use sandcast_images::image::Context;

use super::git_folder::{self, Borrowed};
use crate::sandbox::record::Checkout;

/// Which files of a workspace are copied.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Selection {
    All,
    /// Without what git ignores, but with the history.
    Unignored,
}

/// What is copied of a folder.
pub struct Copy {
    pub folder: PathBuf,
    pub selection: Selection,
    /// Each path comes after the folders above it.
    pub(super) paths: Vec<String>,
    pub(super) borrowed: Borrowed,
    /// The files that git would take, or why git cannot say.
    pub(super) unignored: Result<BTreeSet<String>>,
}

/// What git knows of a folder as a run starts.
pub struct Origin {
    pub checkout: Checkout,
    /// The paths that `git status` lists, from the top of the repository.
    pub uncommitted: Vec<String>,
}

impl Copy {
    /// Plans the copy of a folder.
    pub fn of(folder: PathBuf, selection: Selection) -> Result<Self> {
        let unignored = git::unignored_files(&folder).map(BTreeSet::from_iter);
        let mut paths = match selection {
            Selection::All => paths_below(&folder, "")?,
            Selection::Unignored => {
                with_history(&folder, with_folders(unignored.as_ref().map_err(Clone::clone)?))?
            }
        };
        let borrowed = git_folder::borrow(&folder, &mut paths)?;
        Ok(Self { folder, selection, paths, borrowed, unignored })
    }

    /// What is copied, by its paths from the folder.
    pub fn paths(&self) -> impl Iterator<Item = &str> {
        self.paths.iter().map(String::as_str)
    }

    /// Plans a copy of only these files, with no history.
    pub fn of_files(folder: PathBuf, files: &[String]) -> Self {
        let files = BTreeSet::from_iter(files.iter().cloned());
        let paths = with_folders(&files);
        Self {
            folder,
            selection: Selection::Unignored,
            paths,
            borrowed: Borrowed::default(),
            unignored: Ok(files),
        }
    }
}

impl Origin {
    /// What git cannot say stays unknown, with a note.
    pub fn of(context: &Context, folder: &Path) -> Self {
        let state = git::commit(folder, "HEAD").and_then(|commit| Ok((commit, git::changes(folder)?)));
        let (commit, changes) = context.or_note(state).unwrap_or_default();
        let dirty = changes.as_ref().map(|changes| !changes.is_empty());
        let checkout = Checkout { path: folder.to_string_lossy().into_owned(), commit, dirty };
        Self { checkout, uncommitted: changes.unwrap_or_default() }
    }
}

/// The folder that the user named, with no link in its path.
pub fn find(context: &Context, given: &Path) -> Result<PathBuf> {
    files::real_folder(&context.cwd.join(given), given, "check the path")
}

/// The path of a folder from the top of its repository: empty, or with a last slash.
pub(super) fn prefix_of(folder: &Path) -> String {
    let top = git::top_of(folder).unwrap_or(folder.to_owned());
    let inside = folder.strip_prefix(top).unwrap_or(Path::new(""));
    inside.iter().map(|name| paths::decode(name.as_encoded_bytes()) + "/").collect()
}

/// Whether an error says that a file is not there any more. The user may go on working while a folder is copied.
pub(super) fn has_vanished(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory)
}

/// Lists all that is below `inner` by its path from `folder`, each after the folders above it.
pub(super) fn paths_below(folder: &Path, inner: &str) -> Result<Vec<String>> {
    let mut found = Vec::new();
    for entry in walkdir::WalkDir::new(folder.join(files::os_path(inner))).min_depth(1) {
        match entry {
            Ok(entry) => {
                let path = entry.path().strip_prefix(folder).unwrap_or(entry.path());
                found.push(paths::decode(path.as_os_str().as_encoded_bytes()));
            }
            Err(error) if error.io_error().is_some_and(has_vanished) => {}
            Err(error) => return Err(io::Error::from(error).into()),
        }
    }
    Ok(found)
}

fn with_folders(files: &BTreeSet<String>) -> Vec<String> {
    let all: BTreeSet<&str> = files.iter().flat_map(|file| paths::ancestors(file)).collect();
    all.into_iter().filter(|path| !path.is_empty()).map(str::to_owned).collect()
}

/// Adds the `.git` of the folder itself, and of each folder among the paths.
fn with_history(folder: &Path, mut listed: Vec<String>) -> Result<Vec<String>> {
    let mut checkouts: BTreeSet<&str> = listed.iter().map(|path| paths::split(path).0).collect();
    checkouts.insert("");
    let candidates: Vec<String> =
        checkouts.into_iter().map(|checkout| paths::join(checkout, ".git")).collect();
    for path in candidates {
        let Ok(about) = folder.join(files::os_path(&path)).symlink_metadata() else { continue };
        listed.push(path.clone());
        if about.is_dir() {
            listed.extend(paths_below(folder, &path)?);
        }
    }
    Ok(listed)
}
