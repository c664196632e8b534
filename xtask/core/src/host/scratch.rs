//! Temporary folders. Each is locked while it is in use, so one that a killed call has left can be told and removed.

use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::{Undo, files, undo};
use crate::support::Result;

const PREFIX: &str = "sandcast-scratch-";

/// A temporary folder that also goes after Ctrl-C.
pub struct Scratch {
    pub path: PathBuf,
    _remove: Undo,
    _lock: File,
}

impl Scratch {
    /// Makes one in the system's temporary folder.
    pub fn new() -> Result<Self> {
        Self::within(&std::env::temp_dir())
    }

    /// Makes one inside `folder`.
    pub fn within(folder: &Path) -> Result<Self> {
        loop {
            let path = tempfile::Builder::new().prefix(PREFIX).tempdir_in(folder)?.keep();
            let doomed = path.clone();
            let remove = undo::later(move || drop(std::fs::remove_dir_all(doomed)));
            let opened = File::open(&path);
            if let Ok(lock) = &opened {
                // A file system with no locks gives none to `remove_abandoned` either.
                let _ = lock.lock_shared();
            }
            // Until it was locked, another call may have taken it for abandoned.
            if path.exists() {
                return Ok(Self { path, _remove: remove, _lock: opened? });
            }
        }
    }

    /// Removes this user's folders in the system's temporary folder that no process holds. It only saves space, so
    /// what cannot be removed is left.
    pub fn remove_abandoned() {
        let top = std::env::temp_dir();
        for name in files::names_in(&top).unwrap_or_default().iter().filter(|name| name.starts_with(PREFIX)) {
            let path = top.join(name);
            let is_own = |about: std::fs::Metadata| {
                about.is_dir() && about.uid() == rustix::process::geteuid().as_raw()
            };
            if path.symlink_metadata().is_ok_and(is_own)
                && let Ok(lock) = File::open(&path)
                && lock.try_lock().is_ok()
            {
                let _ = std::fs::remove_dir_all(path);
            }
        }
    }
}
