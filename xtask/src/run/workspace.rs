//! The folder that a command finds at `/workspace`.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use crate::host::files;
use crate::image::Context;
use crate::oci::paths;
use crate::support::Result;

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
    pub fn flags(&self) -> Vec<String> {
        // A field of CSV, in which a path may hold a colon or a comma.
        let source = self.folder.to_string_lossy().replace('"', "\"\"");
        let mount =
            self.copied.is_none().then(|| format!("--mount=type=bind,\"source={source}\",target=/workspace"));
        mount.into_iter().chain(["--workdir=/workspace".into()]).collect()
    }
}

pub fn find(context: &Context, given: &Path) -> Result<PathBuf> {
    files::real_folder(&context.cwd.join(given), given, "check the path")
}
