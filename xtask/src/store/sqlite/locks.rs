//! Locks as files. Each is there only while it is held, or after its holder was killed.

use std::fs::{File, TryLockError};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use sandcast_core::host::files;
use sandcast_core::oci::sha256_hex;
use sandcast_core::support::Result;

use crate::store::lock::Held;
use crate::store::{Lock, Subject};

/// How old a file must be before a sweep tries its lock. A younger one may be a moment from being locked by its maker.
const SETTLED: Duration = Duration::from_secs(60);

struct FileLock {
    path: PathBuf,
    file: File,
}

pub fn path(folder: &Path, subject: Subject, name: &str) -> PathBuf {
    folder.join(format!("{subject:?}-{:.24}", sha256_hex(name)))
}

pub fn try_lock(path: &Path) -> Result<Option<Lock>> {
    fs_err::create_dir_all(path.parent().unwrap_or(path))?;
    loop {
        let file: File = fs_err::OpenOptions::new().read(true).append(true).create(true).open(path)?.into();
        match file.try_lock() {
            Ok(()) => {}
            Err(TryLockError::WouldBlock) => return Ok(None),
            Err(TryLockError::Error(error)) => return Err(error.into()),
        }
        // The holder before may have deleted the file, and a lock on that one means nothing.
        let inode = file.metadata()?.ino();
        if path.metadata().is_ok_and(|about| about.ino() == inode) {
            return Ok(Some(Lock(Box::new(FileLock { path: path.to_owned(), file }))));
        }
    }
}

pub fn is_locked(path: &Path) -> Result<bool> {
    let file = match File::open(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(false),
        opened => opened?,
    };
    match file.try_lock_shared() {
        Ok(()) => Ok(file.unlock().map(|()| false)?),
        Err(TryLockError::WouldBlock) => Ok(true),
        Err(TryLockError::Error(error)) => Err(error.into()),
    }
}

pub fn sweep(folder: &Path) -> Result<()> {
    for name in files::names_in(folder)? {
        let path = folder.join(&name);
        let written = path.metadata().and_then(|about| about.modified());
        let is_settled = written.is_ok_and(|time| time.elapsed().is_ok_and(|age| age > SETTLED));
        if is_settled || name.starts_with(&format!("{:?}", Subject::Container)) {
            try_lock(&path)?;
        }
    }
    Ok(())
}

impl Held for FileLock {
    fn file(&self) -> Option<&File> {
        Some(&self.file)
    }
}

impl Drop for FileLock {
    fn drop(&mut self) {
        let _ = std::fs::remove_file(&self.path);
        // Closing the file is not enough while a child that was just forked still shares it.
        let _ = self.file.unlock();
    }
}
