//! Folders that are held open while root writes into them.
//!
//! A command can put a link in place of any folder of its own, at any moment. Root must not follow that link to a place
//! where the command could not write by itself.

use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use rustix::fs::OFlags;
use rustix::io::Errno;

/// How many links one path may pass, as for the kernel.
const MAX_LINKS: usize = 40;

/// An open folder. It stays the same one, whatever becomes of its path.
pub struct Folder(pub File);

impl Folder {
    /// Opens the folder at this path, unless its last part is a link.
    pub fn open(path: &Path) -> io::Result<Self> {
        with_flags(path, OFlags::DIRECTORY).map(Self)
    }

    /// Opens the folder at an absolute path, and makes what is missing of it.
    pub fn make(path: &Path) -> io::Result<Self> {
        let mut folder = Self::open(Path::new("/"))?;
        let mut links_left = MAX_LINKS;
        for name in path.strip_prefix("/").unwrap_or(path) {
            let place = folder.place(name);
            if place.symlink_metadata().is_err() {
                std::fs::create_dir(&place)?;
            }
            folder = folder.enter(name, &mut links_left)?;
        }
        Ok(folder)
    }

    /// Opens a folder below this one, through no link.
    pub fn below(&self, path: &Path) -> io::Result<Self> {
        let mut folder = Self(self.0.try_clone()?);
        for name in path {
            folder = Self::open(&folder.place(name))?;
        }
        Ok(folder)
    }

    /// A path to one name in this folder, which holds for as long as the folder is open.
    pub fn place(&self, name: impl AsRef<Path>) -> PathBuf {
        Path::new(&format!("/proc/self/fd/{}", self.0.as_raw_fd())).join(name)
    }

    /// Opens a folder in this one. It follows a link of root's, or one that leads to a folder of the link's own user.
    /// The same holds for each link in that link's target.
    fn enter(self, name: &OsStr, links_left: &mut usize) -> io::Result<Self> {
        let found = with_flags(&self.place(name), OFlags::PATH)?;
        let about = found.metadata()?;
        if !about.is_symlink() {
            return Self::open(&self.place(name));
        }
        *links_left = links_left.checked_sub(1).ok_or(Errno::LOOP)?;
        let target = rustix::fs::readlinkat(&found, "", Vec::new())?;
        let mut folder = self;
        for part in Path::new(OsStr::from_bytes(target.as_bytes())) {
            folder =
                if part == "/" { Self::open(Path::new("/"))? } else { folder.enter(part, links_left)? };
        }
        if about.uid() == 0 || folder.0.metadata()?.uid() == about.uid() {
            return Ok(folder);
        }
        let message =
            "a link of the sandbox's on the way leads to another user's folder; name that folder itself";
        Err(io::Error::new(io::ErrorKind::PermissionDenied, message))
    }
}

/// Opens a path without following its last part.
fn with_flags(path: &Path, flags: OFlags) -> io::Result<File> {
    File::options().read(true).custom_flags((flags | OFlags::NOFOLLOW).bits() as i32).open(path)
}
