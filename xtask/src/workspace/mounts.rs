//! `--mount`: sharing a folder with a sandbox, without letting the sandbox plant a program for the user's own git.

use std::path::{Path, PathBuf};

use sandcast_core::host::files;
use sandcast_core::oci::paths;
use sandcast_core::support::Result;
use walkdir::DirEntry;

use super::git_folder::{self, GitFolders};
use crate::sandbox::WORKSPACE;
use crate::sandbox::spec::Mount;

/// What in a git folder can name a program, or another git folder.
const GUARDED: [&str; 5] = ["config", "config.worktree", "hooks", "commondir", "gitdir"];

/// The mounts that share a folder, the outer ones first. `run_folder` gets a file that one of them may need.
pub fn mounts(folder: &Path, run_folder: &Path) -> Result<Vec<Mount>> {
    let inside = Path::new(WORKSPACE);
    let mut mounts =
        vec![Mount { source: folder.to_owned(), target: inside.to_owned(), is_read_only: false }];
    let dot_git = folder.join(".git");
    // A link is left alone: the engine would follow it on the host.
    if dot_git.is_dir() && !dot_git.is_symlink() {
        mounts.extend(guarded(&dot_git, &inside.join(".git"))?);
    } else if dot_git.is_file() && !dot_git.is_symlink() {
        mounts.push(Mount { source: dot_git.clone(), target: inside.join(".git"), is_read_only: true });
    }
    if let Some(folders) = GitFolders::outside(folder, &dot_git)
        && let Some(named) = git_folder::target_of(&dot_git)
    {
        // The git folder goes where `.git` says that it is.
        let own_inside = Path::new("/").join(paths::clean(&inside.join(named).to_string_lossy()));
        if folders.own == folders.shared {
            let config = run_folder.join("git-config");
            files::write(&config, git_folder::config_for(&folders, inside)?)?;
            mounts.extend(guarded(&folders.own, &own_inside)?);
            mounts.retain(|mount| mount.target != own_inside.join("config"));
            mounts.push(Mount { source: config, target: own_inside.join("config"), is_read_only: true });
        } else if let Some(shared_inside) = own_inside.ancestors().nth(2) {
            mounts.extend(guarded(&folders.shared, shared_inside)?);
        }
    }
    Ok(mounts)
}

/// Mounts a git folder with what is [`GUARDED`] read-only, in it and in those of its submodules and worktrees.
/// The folders above those are mounts too, so that they cannot be moved aside.
fn guarded(git: &Path, inside: &Path) -> Result<Vec<Mount>> {
    let is_bulk = |entry: &DirEntry| {
        let leads_on = entry.file_name() == "modules" || entry.file_name() == "worktrees";
        entry.depth() > 0 && !leads_on && entry.path().with_file_name("HEAD").is_file()
    };
    let mount = |source: PathBuf, is_read_only| {
        let target = inside.join(source.strip_prefix(git).unwrap_or(&source)).components().collect();
        Mount { source, target, is_read_only }
    };
    let mut mounts = Vec::new();
    for entry in files::walk(git, |entry| !entry.file_type().is_dir() || is_bulk(entry))? {
        let folder = entry.path();
        mounts.push(mount(folder.to_owned(), false));
        if !folder.join("HEAD").is_file() {
            continue;
        }
        let is_worktree = folder.join("commondir").exists();
        if !is_worktree && folder.join("hooks").symlink_metadata().is_err() {
            fs_err::create_dir(folder.join("hooks"))?;
        }
        let present =
            GUARDED.iter().map(|name| folder.join(name)).filter(|path| path.exists() && !path.is_symlink());
        mounts.extend(present.map(|path| mount(path, true)));
    }
    Ok(mounts)
}
