//! The folder that a command finds at `/workspace`.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use walkdir::DirEntry;

use super::git_folder::{self, Borrowed};
use crate::engine::{Engine, Upload};
use crate::host::{files, git};
use crate::image::Context;
use crate::oci::paths;
use crate::support::{Result, usage};

pub struct Workspace {
    pub folder: PathBuf,
    /// What is copied in, each path after the folders above it. With `None`, the folder is shared.
    pub copied: Option<Vec<String>>,
    borrowed: Borrowed,
}

impl Workspace {
    pub fn shared(folder: PathBuf) -> Self {
        Self { folder, copied: None, borrowed: Borrowed::default() }
    }

    pub fn copy_of(folder: PathBuf) -> Result<Self> {
        Self::with_git(paths_below(&folder, &folder)?, folder)
    }

    /// Without what git ignores, but with the history.
    pub fn unignored(folder: PathBuf) -> Result<Self> {
        let files = git::unignored_files(&folder)?;
        let mut copied = Self::of_files(folder.clone(), &files).copied.unwrap_or_default();
        for path in [String::new()].iter().chain(&copied.clone()).map(|above| paths::join(above, ".git")) {
            let git = folder.join(files::os_path(&path));
            if let Ok(about) = git.symlink_metadata()
                && !git.parent().is_some_and(Path::is_symlink)
            {
                copied.push(path);
                copied.extend(if about.is_dir() { paths_below(&git, &folder)? } else { Vec::new() });
            }
        }
        Self::with_git(copied, folder)
    }

    fn with_git(mut copied: Vec<String>, folder: PathBuf) -> Result<Self> {
        Ok(Self { borrowed: git_folder::borrow(&folder, &mut copied)?, copied: Some(copied), folder })
    }

    pub fn upload(&self) -> Upload<'_> {
        let workspace = self.copied.as_deref().map(|paths| (self.folder.as_path(), paths));
        Upload { workspace, borrowed: &self.borrowed.files, texts: self.borrowed.configs.clone() }
    }

    /// Only these files, and the folders above them.
    pub fn of_files(folder: PathBuf, files: &[String]) -> Self {
        let with_folders: BTreeSet<&str> = files.iter().flat_map(|file| paths::ancestors(file)).collect();
        Self {
            copied: Some(with_folders.into_iter().skip(1).map(str::to_owned).collect()),
            ..Self::shared(folder)
        }
    }

    /// The options of `docker create`.
    pub fn flags(&self, engine: &Engine) -> Result<Vec<String>> {
        let mut flags = vec!["--workdir=/workspace".to_owned()];
        if self.copied.is_some() {
            return Ok(flags);
        }
        // The folder keeps its owner, whom git inside would not trust.
        flags.extend(
            ["COUNT=1", "KEY_0=safe.directory", "VALUE_0=*"]
                .map(|setting| format!("--env=GIT_CONFIG_{setting}")),
        );
        let relabels = engine.has_selinux()?;
        for (path, is_read_only) in [(PathBuf::new(), false)].into_iter().chain(self.git_mounts()?) {
            let ends = [&self.folder, Path::new("/workspace")]
                .map(|top| top.join(&path).components().collect::<PathBuf>());
            flags.push(mount_flag(
                ends.map(|end| end.to_string_lossy().into_owned()),
                is_read_only,
                relabels,
            )?);
        }
        Ok(flags)
    }

    /// Where the user's own git would find programs to run, read-only. The folders above those are mounts too, so
    /// that they cannot be moved aside. A link is left alone: the engine would follow it on the host.
    fn git_mounts(&self) -> Result<Vec<(PathBuf, bool)>> {
        let git = self.folder.join(".git");
        if !git.is_dir() || git.is_symlink() {
            return Ok(Vec::from_iter((git.is_file() && !git.is_symlink()).then(|| (".git".into(), true))));
        }
        let is_bulk = |entry: &DirEntry| {
            entry.file_name() != "modules"
                && entry.path().with_file_name("HEAD").is_file()
                && entry.depth() > 0
        };
        let mut mounts = Vec::new();
        for folder in files::walk(&git, |entry| !entry.file_type().is_dir() || is_bulk(entry))? {
            let (folder, mut guarded) = (folder.path(), Vec::new());
            if folder.join("HEAD").is_file() {
                if folder.join("hooks").symlink_metadata().is_err() {
                    fs_err::create_dir(folder.join("hooks"))?;
                }
                guarded.extend(["config", "config.worktree", "hooks"].map(|name| folder.join(name)));
                guarded.retain(|path| path.exists() && !path.is_symlink());
            }
            let all =
                [(folder.to_owned(), false)].into_iter().chain(guarded.into_iter().map(|path| (path, true)));
            mounts.extend(all.filter_map(|(path, is_read_only)| {
                Some((path.strip_prefix(&self.folder).ok()?.into(), is_read_only))
            }));
        }
        Ok(mounts)
    }
}

pub fn find(context: &Context, given: &Path) -> Result<PathBuf> {
    files::real_folder(&context.cwd.join(given), given, "check the path")
}

/// Only `--volume` can have SELinux relabel a folder, and only `--mount` takes any path.
pub fn mount_flag([source, target]: [String; 2], is_read_only: bool, relabels: bool) -> Result<String> {
    if !relabels {
        let [source, target] = [source, target].map(|path| path.replace('"', "\"\""));
        Ok(format!(
            "--mount=type=bind,\"source={source}\",\"target={target}\"{}",
            if is_read_only { ",readonly" } else { "" }
        ))
    } else if source.contains(':') {
        Err(usage(
            format!("under SELinux, {source} cannot be shared: it has a colon"),
            "rename it, or leave out `--mount`",
        ))
    } else {
        Ok(format!("--volume={source}:{target}:{},z", if is_read_only { "ro" } else { "rw" }))
    }
}

fn paths_below(top: &Path, folder: &Path) -> Result<Vec<String>> {
    let entries = files::walk(top, |_| false)?;
    Ok(entries
        .iter()
        .skip(1)
        .flat_map(|entry| entry.path().strip_prefix(folder))
        .map(|path| paths::decode(path.as_os_str().as_encoded_bytes()))
        .collect())
}
