//! What git knows about a folder. Outside a repository it knows nothing; inside one, its failure is no answer.

use std::path::Path;

use xshell::{Shell, cmd};

use super::{Scratch, files};
use crate::oci::paths;
use crate::support::{Result, problem};

/// The commit that a revision such as `HEAD` or `refs/tags/v1` names, if there is one.
pub fn commit(folder: &Path, revision: &str) -> Result<Option<String>> {
    if !is_in_repository(folder) {
        return Ok(None);
    }
    let named = ask(folder, &["rev-list", "--max-count=1", "--ignore-missing", revision, "--"])?;
    Ok(named.lines().next().map(str::to_owned))
}

/// The paths that `git status` lists in the whole repository, new files included.
pub fn changes(folder: &Path) -> Result<Option<Vec<String>>> {
    if !is_in_repository(folder) {
        return Ok(None);
    }
    let listed = ask(folder, &["status", "--porcelain", "--untracked-files=normal"])?;
    Ok(Some(listed.lines().map(|line| line.get(3..).unwrap_or(line).to_owned()).collect()))
}

/// The files that git would take, whether or not the folder is in a repository.
pub fn unignored_files(folder: &Path) -> Result<Vec<String>> {
    let listing = ["ls-files", "-z", "--cached", "--others", "--exclude-standard"];
    let mut listed = if is_in_repository(folder) { ask(folder, &listing)? } else { String::new() };
    if listed.is_empty() {
        let scratch = Scratch::new()?;
        let own = scratch.path.to_string_lossy();
        ask(&scratch.path, &["init", "--quiet", "--bare"])?;
        listed = ask(folder, &[&["--git-dir", &own, "--work-tree", "."], &listing[..]].concat())?;
    }
    let is_there = |file: &&str| folder.join(files::os_path(file)).symlink_metadata().is_ok();
    Ok(listed.split_terminator('\0').filter(is_there).map(str::to_owned).collect())
}

fn is_in_repository(folder: &Path) -> bool {
    std::env::var_os("GIT_DIR").is_some() || folder.ancestors().any(|above| above.join(".git").exists())
}

fn ask(folder: &Path, arguments: &[&str]) -> Result<String> {
    let problem = problem!(Tool, "git cannot read {}", folder.display());
    let ran =
        Shell::new().and_then(|shell| cmd!(shell, "git -C {folder} {arguments...}").ignore_status().output());
    match ran {
        Ok(output) if output.status.success() => Ok(paths::decode(&output.stdout)),
        Ok(output) => Err(problem
            .because(paths::decode(output.stderr.trim_ascii()))
            .hint("make `git status` work there")
            .outside()),
        Err(error) => Err(problem.because(error).hint("install git").outside()),
    }
}
