//! What git knows about a folder. Where there is no git or no repository, it knows nothing.

use std::path::Path;

use xshell::{Shell, cmd};

/// The commit that a revision such as `HEAD` or `refs/tags/v1` names.
pub fn commit(folder: &Path, revision: &str) -> Option<String> {
    ask(folder, &["rev-parse", "--verify", "--quiet", &format!("{revision}^{{commit}}")])
}

/// What `git status` lists in the whole repository, new files included.
pub fn changes(folder: &Path) -> Option<String> {
    ask(folder, &["status", "--porcelain", "--untracked-files=normal"])
}

fn ask(folder: &Path, arguments: &[&str]) -> Option<String> {
    let shell = Shell::new().ok()?;
    cmd!(shell, "git -C {folder} {arguments...}").quiet().ignore_stderr().read().ok()
}
