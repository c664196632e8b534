//! Files into the sandbox and out of it, as tars.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::fs::{File, Metadata};
use std::io::{self, BufRead, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileTypeExt, MetadataExt, OpenOptionsExt, PermissionsExt, fchown, lchown};
use std::path::{Component, Path, PathBuf};

use rustix::fs::{AtFlags, CWD, OFlags, Timespec, Timestamps};
use tar::{EntryType, Header};

use crate::account::Account;
use crate::folder::Folder;
use crate::{at, index};

/// The one extended attribute that is kept. It is what lets a program such as `ping` work without root.
const CAPABILITY: &str = "security.capability";

/// Puts the tar's folders, files and links below `root`, over whatever is there. Each folder comes before its content.
pub fn unpack(tar: impl Read, root: &Path, owner: &Account) -> io::Result<()> {
    let top = Folder::make(root).map_err(at(root))?;
    let mut folders = Vec::new();
    // Most entries are in the same folder as the one before.
    let mut current = (PathBuf::new(), top.below(Path::new(""))?);
    for entry in tar::Archive::new(tar).entries()? {
        let mut entry = entry?;
        let name = relative(&entry.path()?)?;
        let failed = at(root.join(&name));
        let (parent, last) = split(&name);
        if current.0 != parent {
            current = (parent.to_owned(), top.below(parent).map_err(&failed)?);
        }
        let path = current.1.place(last);
        let mode = entry.header().mode()?;
        let time = Timespec { tv_sec: entry.header().mtime()? as i64, tv_nsec: 0 };
        let times = Timestamps { last_access: time, last_modification: time };
        match entry.header().entry_type() {
            EntryType::Directory => {
                make_folder(&path, owner).map_err(failed)?;
                folders.push((name, mode, times));
            }
            EntryType::Symlink => {
                let target = entry.link_name()?.unwrap_or_default();
                make_link(&path, &target, owner, &times).map_err(failed)?;
            }
            EntryType::Link => {
                let first = relative(&entry.link_name()?.unwrap_or_default())?;
                let (parent, last) = split(&first);
                let folder = top.below(parent).map_err(&failed)?;
                replacing(&path, || std::fs::hard_link(folder.place(last), &path)).map_err(failed)?;
            }
            _ => make_file(&path, &mut entry, mode, owner, &times).map_err(failed)?,
        }
    }
    // A folder gets its mode and time last, since filling it needs the one and changes the other.
    for (name, mode, times) in folders.iter().rev() {
        let failed = at(root.join(name));
        let Folder(folder) = top.below(name).map_err(&failed)?;
        folder.set_permissions(PermissionsExt::from_mode(*mode)).map_err(failed)?;
        rustix::fs::futimens(&folder, times)?;
    }
    Ok(())
}

/// Writes a tar of the paths below `root` that `list` names. Those that are gone, and sockets, are left out.
pub fn pack(list: impl BufRead, root: &Path, output: impl Write) -> io::Result<()> {
    let names: Vec<Vec<u8>> = list.split(0).collect::<io::Result<_>>()?;
    let mut archive = tar::Builder::new(output);
    let mut first_names = HashMap::new();
    for name in &names {
        let name = Path::new(OsStr::from_bytes(name));
        let path = root.join(relative(name)?);
        match append(&mut archive, &path, name, &mut first_names) {
            Err(error) if index::is_gone(&error) => {}
            appended => appended.map_err(at(&path))?,
        }
    }
    archive.finish()
}

/// Deletes the files below `root` that `list` names, and the folders that are then empty. No link is followed.
pub fn remove(list: impl BufRead, root: &Path) -> io::Result<()> {
    let top = Folder::make(root).map_err(at(root))?;
    for name in list.split(0) {
        let name = relative(Path::new(OsStr::from_bytes(&name?)))?;
        let (parent, last) = split(&name);
        let Ok(folder) = top.below(parent) else { continue };
        match std::fs::remove_file(folder.place(last)) {
            Err(error) if index::is_gone(&error) => {}
            removed => removed.map_err(at(root.join(&name)))?,
        }
        for above in parent.ancestors() {
            let (parent, last) = split(above);
            if top.below(parent).and_then(|folder| std::fs::remove_dir(folder.place(last))).is_err() {
                break;
            }
        }
    }
    Ok(())
}

/// A name of the tar's or the list's, as a path that cannot lead above its root.
fn relative(name: &Path) -> io::Result<PathBuf> {
    let mut path = PathBuf::new();
    for part in name.components() {
        match part {
            Component::Normal(part) => path.push(part),
            Component::CurDir => {}
            _ => return Err(io::Error::other(format!("{} leaves its folder", name.display()))),
        }
    }
    Ok(path)
}

/// The folder and the last part of a relative path. The root itself is `.` in the root.
fn split(name: &Path) -> (&Path, &OsStr) {
    (name.parent().unwrap_or(name), name.file_name().unwrap_or(".".as_ref()))
}

/// Runs `create`, and once more after removing what is in its way.
fn replacing<T>(path: &Path, create: impl Fn() -> io::Result<T>) -> io::Result<T> {
    match create() {
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {
            if path.symlink_metadata()?.is_dir() {
                std::fs::remove_dir_all(path)?;
            } else {
                std::fs::remove_file(path)?;
            }
            create()
        }
        created => created,
    }
}

fn make_folder(path: &Path, owner: &Account) -> io::Result<()> {
    if !path.symlink_metadata().is_ok_and(|about| about.is_dir()) {
        replacing(path, || std::fs::create_dir(path))?;
    }
    fchown(Folder::open(path)?.0, Some(owner.uid), Some(owner.gid))
}

fn make_link(path: &Path, target: &Path, owner: &Account, times: &Timestamps) -> io::Result<()> {
    replacing(path, || std::os::unix::fs::symlink(target, path))?;
    lchown(path, Some(owner.uid), Some(owner.gid))?;
    Ok(rustix::fs::utimensat(CWD, path, times, AtFlags::SYMLINK_NOFOLLOW)?)
}

fn make_file(
    path: &Path,
    content: &mut impl Read,
    mode: u32,
    owner: &Account,
    times: &Timestamps,
) -> io::Result<()> {
    let mut file =
        replacing(path, || File::options().write(true).create_new(true).mode(mode & 0o777).open(path))?;
    io::copy(content, &mut file)?;
    if (owner.uid, owner.gid) != (0, 0) {
        fchown(&file, Some(owner.uid), Some(owner.gid))?;
    }
    // Creating it gave it the mode already, unless the umask or a special bit is involved.
    if mode & 0o7022 != 0 {
        file.set_permissions(PermissionsExt::from_mode(mode))?;
    }
    Ok(rustix::fs::futimens(&file, times)?)
}

/// Adds one file to the archive. `first_names` has the name under which each file with several was first written.
fn append<'a>(
    archive: &mut tar::Builder<impl Write>,
    path: &Path,
    name: &'a Path,
    first_names: &mut HashMap<(u64, u64), &'a Path>,
) -> io::Result<()> {
    let about = path.symlink_metadata()?;
    let mut header = header_of(&about)?;
    if about.file_type().is_socket() {
        return Ok(());
    }
    if about.is_symlink() {
        return append_link(archive, header, name, &std::fs::read_link(path)?);
    }
    if !about.is_file() {
        return archive.append_data(&mut header, name, io::empty());
    }
    if let Some(first) = first_names.get(&(about.dev(), about.ino())) {
        header.set_entry_type(EntryType::Link);
        header.set_size(0);
        return append_link(archive, header, name, first);
    }
    // A command that is still running may put a link or a pipe in its place.
    let flags = OFlags::NOFOLLOW | OFlags::NONBLOCK;
    let file = File::options().read(true).custom_flags(flags.bits() as i32).open(path)?;
    if about.nlink() > 1 {
        first_names.insert((about.dev(), about.ino()), name);
    }
    let mut capability = [0; 64];
    if let Ok(length) = rustix::fs::fgetxattr(&file, CAPABILITY, &mut capability) {
        archive.append_pax_extensions([(&*format!("SCHILY.xattr.{CAPABILITY}"), &capability[..length])])?;
    }
    // The content is exactly as long as the header says, also if the file is being written.
    archive.append_data(&mut header, name, file.chain(io::repeat(0)).take(about.len()))
}

fn header_of(about: &Metadata) -> io::Result<Header> {
    let mut header = Header::new_gnu();
    header.set_metadata(about);
    header.set_mtime(about.mtime().max(0) as u64);
    header.set_device_major(rustix::fs::major(about.rdev()))?;
    header.set_device_minor(rustix::fs::minor(about.rdev()))?;
    Ok(header)
}

/// Keeps the target to the byte, where the tar crate would tidy it.
fn append_link(
    archive: &mut tar::Builder<impl Write>,
    mut header: Header,
    name: &Path,
    target: &Path,
) -> io::Result<()> {
    let target = target.as_os_str().as_bytes();
    if header.set_link_name_literal(target).is_err() {
        archive.append_pax_extensions([("linkpath", target)])?;
    }
    archive.append_data(&mut header, name, io::empty())
}
