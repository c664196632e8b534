//! What git knows about a folder. Where there is no git or no repository, it knows nothing.

use std::path::{Path, PathBuf};

use xshell::{Shell, cmd};

use super::files::Scratch;
use crate::support::diagnostic::{Code, Diagnostic, Result};

/// The commit that a revision such as `HEAD` or `refs/tags/v1` names.
pub fn commit(folder: &Path, revision: &str) -> Option<String> {
    ask(folder, &["rev-parse", "--verify", "--quiet", &format!("{revision}^{{commit}}")])
}

/// What `git status` lists in the whole repository, new files included.
pub fn changes(folder: &Path) -> Option<String> {
    ask(folder, &["status", "--porcelain", "--untracked-files=normal"])
}

/// The files that git would take, whether or not the folder is in a repository.
pub fn unignored_files(folder: &Path) -> Result<Vec<PathBuf>> {
    let (scratch, listing) =
        (Scratch::new()?, ["ls-files", "-z", "--cached", "--others", "--exclude-standard"]);
    let own = scratch.path.to_string_lossy();
    let as_repository = || {
        ask(&scratch.path, &["init", "--quiet", "--bare"])
            .and_then(|_| ask(folder, &[&["--git-dir", &own, "--work-tree", "."], &listing[..]].concat()))
    };
    let listed = ask(folder, &listing).filter(|listed| !listed.is_empty()).or_else(as_repository);
    let listed = listed.ok_or_else(|| {
        Diagnostic::new(Code::Tool, "git cannot list the files").hint("install git").outside()
    })?;
    Ok(listed
        .split_terminator('\0')
        .map(PathBuf::from)
        .filter(|file| folder.join(file).symlink_metadata().is_ok())
        .collect())
}

fn ask(folder: &Path, arguments: &[&str]) -> Option<String> {
    let shell = Shell::new().ok()?;
    cmd!(shell, "git -C {folder} {arguments...}").quiet().ignore_stderr().read().ok()
}
