//! The folder that a command finds at `/workspace`.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use walkdir::DirEntry;

use crate::engine::Engine;
use crate::host::files;
use crate::image::Context;
use crate::oci::paths;
use crate::support::{Result, usage};

pub struct Workspace {
    pub folder: PathBuf,
    /// What is copied in, each path after the folders above it. With `None`, the folder is shared.
    pub copied: Option<Vec<String>>,
}

impl Workspace {
    pub fn copy_of(folder: PathBuf) -> Result<Self> {
        let entries = files::walk(&folder, |_| false)?;
        let inside = entries.iter().skip(1).flat_map(|entry| entry.path().strip_prefix(&folder));
        let copied = inside.map(|path| paths::decode(path.as_os_str().as_encoded_bytes())).collect();
        Ok(Self { folder, copied: Some(copied) })
    }

    /// Only these files, and the folders above them.
    pub fn of_files(folder: PathBuf, files: &[String]) -> Self {
        let with_folders: BTreeSet<&str> = files.iter().flat_map(|file| paths::ancestors(file)).collect();
        Self { folder, copied: Some(with_folders.into_iter().skip(1).map(str::to_owned).collect()) }
    }

    /// The options of `docker create`.
    pub fn flags(&self, engine: &Engine) -> Result<Vec<String>> {
        let mut flags = vec!["--workdir=/workspace".to_owned()];
        if self.copied.is_some() {
            return Ok(flags);
        }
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
fn mount_flag([source, target]: [String; 2], is_read_only: bool, relabels: bool) -> Result<String> {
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
