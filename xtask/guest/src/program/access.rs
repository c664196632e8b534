//! A program's operations on files. Each runs on a thread that has only the rights of the program's user.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, BufRead, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use rustix::fs::{OFlags, XattrFlags};
use sandcast_guest::calls::{Access, Caller, Entry};
use sandcast_guest::protocol::Config;

use crate::account::{self, Names};
use crate::{at, state};

/// How the extended attributes start that hold a file's metadata.
const METADATA: &str = "user.e2b.";
const MAX_ATTRIBUTE_BYTES: usize = 4096;
const MAX_ENTRIES: usize = 50_000;

/// A user whose rights this thread has.
pub struct Actor {
    home: PathBuf,
    names: Names,
}

impl Actor {
    /// The thread must be used for nothing else afterwards.
    pub fn become_on_this_thread(caller: &Caller) -> io::Result<Self> {
        let config: Config = state::load(state::CONFIG)?.unwrap_or_default();
        let account = account::of(caller, &config)?;
        let names = Names::load()?;
        account::act_as(&account)?;
        Ok(Self { home: Path::new("/").join(account.home), names })
    }

    pub fn resolve(&self, path: &str) -> PathBuf {
        let from_home = if path == "~" { "" } else { path.strip_prefix("~/").unwrap_or(path) };
        self.home.join(from_home).components().collect()
    }

    pub fn entry(&self, path: &Path) -> io::Result<Entry> {
        let about = path.symlink_metadata().map_err(at(path))?;
        let mut target = None;
        if about.is_symlink() {
            target = Some(path.canonicalize().or_else(|_| path.read_link())?.to_string_lossy().into_owned());
        }
        Ok(Entry {
            path: path.to_string_lossy().into_owned(),
            is_folder: path.metadata().ok().map(|followed| followed.is_dir()),
            size: about.len(),
            mode: about.mode() & 0o7777,
            owner: self.names.user(about.uid()),
            group: self.names.group(about.gid()),
            modified: (about.mtime(), about.mtime_nsec() as i32),
            target,
            metadata: metadata_of(path),
        })
    }

    /// Adds the folder's entries by their names, each folder before its content. No link is followed.
    fn list(&self, folder: &Path, depth: u32, entries: &mut Vec<Entry>) -> io::Result<()> {
        let mut paths = Vec::new();
        for found in fs::read_dir(folder).map_err(at(folder))? {
            paths.push(found?.path());
            if entries.len() + paths.len() > MAX_ENTRIES {
                return Err(io::Error::new(
                    io::ErrorKind::InvalidInput,
                    format!("a list has at most {MAX_ENTRIES} entries"),
                ));
            }
        }
        paths.sort();
        for path in paths {
            let entry = match self.entry(&path) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => continue,
                entry => entry?,
            };
            let is_entered = depth > 1 && entry.is_folder == Some(true) && entry.target.is_none();
            entries.push(entry);
            if is_entered {
                self.list(&path, depth - 1, entries)?;
            }
        }
        Ok(())
    }
}

pub fn perform(
    actor: &Actor,
    access: &Access,
    input: &mut impl BufRead,
    output: &mut impl Write,
) -> io::Result<()> {
    let changed = match access {
        Access::Read { path } => {
            let path = actor.resolve(path);
            return io::copy(&mut open(&path, File::options().read(true)).map_err(at(&path))?, output)
                .map(drop);
        }
        Access::List { path, depth } => {
            let mut entries = Vec::new();
            actor.list(&actor.resolve(path), *depth, &mut entries)?;
            return Ok(serde_json::to_writer(output, &entries)?);
        }
        Access::Remove { path } => return remove(&actor.resolve(path)),
        Access::Stat { path } => actor.resolve(path),
        Access::Write { path, metadata } => {
            let path = actor.resolve(path);
            write(&path, input, metadata).map_err(at(&path))?;
            path
        }
        Access::MakeFolder { path } => {
            let path = actor.resolve(path);
            if path.exists() && !path.is_dir() {
                return Err(at(&path)(io::ErrorKind::NotADirectory.into()));
            }
            make_parent(&path).and_then(|()| fs::create_dir(&path)).map_err(at(&path))?;
            path
        }
        Access::Move { from, to } => {
            let [from, to] = [from, to].map(|path| actor.resolve(path));
            from.symlink_metadata().map_err(at(&from))?;
            make_parent(&to).and_then(|()| fs::rename(&from, &to)).map_err(at(&to))?;
            to
        }
    };
    Ok(serde_json::to_writer(output, &actor.entry(&changed)?)?)
}

/// Opens only a plain file. A pipe or a device might never end.
fn open(path: &Path, options: &mut fs::OpenOptions) -> io::Result<File> {
    let file = options.custom_flags((OFlags::NONBLOCK | OFlags::NOCTTY).bits() as i32).open(path)?;
    match file.metadata()? {
        about if about.is_file() => Ok(file),
        about if about.is_dir() => Err(io::ErrorKind::IsADirectory.into()),
        _ => Err(io::Error::new(io::ErrorKind::InvalidInput, "it is not a plain file")),
    }
}

fn write(path: &Path, input: &mut impl BufRead, metadata: &BTreeMap<String, String>) -> io::Result<()> {
    make_parent(path)?;
    let mut file = open(path, File::options().write(true).create(true).truncate(true))?;
    io::copy(input, &mut file)?;
    for key in metadata_of(path).keys() {
        rustix::fs::fremovexattr(&file, format!("{METADATA}{key}"))?;
    }
    for (key, value) in metadata {
        rustix::fs::fsetxattr(&file, format!("{METADATA}{key}"), value.as_bytes(), XattrFlags::empty())?;
    }
    Ok(())
}

fn make_parent(path: &Path) -> io::Result<()> {
    match path.parent().map(fs::create_dir_all) {
        Some(Err(error)) if error.kind() == io::ErrorKind::AlreadyExists => {
            Err(io::ErrorKind::NotADirectory.into())
        }
        made => made.unwrap_or(Ok(())),
    }
}

fn remove(path: &Path) -> io::Result<()> {
    let removed = match path.symlink_metadata() {
        Ok(about) if about.is_dir() => fs::remove_dir_all(path),
        Ok(_) => fs::remove_file(path),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        Err(error) => Err(error),
    };
    removed.map_err(at(path))
}

/// The metadata that a program has given a file. A file system with no extended attributes has none.
fn metadata_of(path: &Path) -> BTreeMap<String, String> {
    let mut names = [0; MAX_ATTRIBUTE_BYTES];
    let length = rustix::fs::listxattr(path, &mut names[..]).unwrap_or(0);
    let read = |name: &str| {
        let key = name.strip_prefix(METADATA)?;
        let mut value = [0; MAX_ATTRIBUTE_BYTES];
        let length = rustix::fs::getxattr(path, name, &mut value[..]).ok()?;
        Some((key.to_owned(), String::from_utf8_lossy(&value[..length]).into_owned()))
    };
    names[..length].split(|byte| *byte == 0).filter_map(|name| read(str::from_utf8(name).ok()?)).collect()
}
