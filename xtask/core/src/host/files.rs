//! Reading users' files within a limit, and writing files whole or not at all.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::io::{self, BufRead, Read, Write};
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use sha2::{Digest as _, Sha256};
use walkdir::{DirEntry, WalkDir};

use super::{Scratch, Undo, undo};
use crate::oci::paths;
use crate::support::{Failure, Result, Source, problem, usage};

const MAX_TEXT_BYTES: u64 = 2_000_000;

/// Reads a UTF-8 file that a user wrote. `name` is the path as diagnostics show it.
pub fn read_source(path: &Path, name: &str) -> Result<Arc<Source>> {
    let text = String::from_utf8(read_bytes(path, name, MAX_TEXT_BYTES)?).map_err(|error| {
        let sound = String::from_utf8_lossy(&error.as_bytes()[..error.utf8_error().valid_up_to()]);
        let at = crate::support::diagnostic::Location::new(name, sound.matches('\n').count() + 1);
        problem!(Unreadable, "{name} is not UTF-8 text").at(at).hint("save it as UTF-8").invalid()
    })?;
    Ok(Source::new(name, &text))
}

/// Reads a file that need not be UTF-8. That is for Dockerfiles, in which Docker takes any bytes.
pub fn read_source_lossy(path: &Path, name: &str) -> Result<Arc<Source>> {
    Ok(Source::new(name, &String::from_utf8_lossy(&read_bytes(path, name, MAX_TEXT_BYTES)?)))
}

/// Reads a file, and refuses one of more than `limit` bytes.
pub fn read_bytes(path: &Path, name: &str, limit: u64) -> Result<Vec<u8>> {
    read_all(std::fs::File::open(path).map_err(|error| unreadable(name, &error))?, name, limit)
}

/// Reads a stream to its end, and refuses one of more than `limit` bytes.
pub fn read_all(input: impl Read, name: &str, limit: u64) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    input.take(limit + 1).read_to_end(&mut bytes).map_err(|error| unreadable(name, &error))?;
    if bytes.len() as u64 > limit {
        let problem = problem!(Limit, "{name} is larger than the limit of {limit} bytes");
        return Err(problem.hint("check that this is the file that you meant").invalid());
    }
    Ok(bytes)
}

fn unreadable(name: &str, error: &io::Error) -> Failure {
    problem!(Unreadable, "cannot read {name}").because(error).hint("check the path").invalid()
}

/// Writes a file whole or not at all.
pub fn write(path: &Path, bytes: impl AsRef<[u8]>) -> Result<()> {
    write_all(&[(path.to_owned(), bytes.as_ref())])
}

/// Writes several files together. Every file is written beside its place before any is moved in, so a full disk
/// changes nothing.
pub fn write_all(files: &[(PathBuf, &[u8])]) -> Result<()> {
    let failed = |path: &Path, error: io::Error| {
        let problem = problem!(Io, "cannot write {}", path.display());
        problem.because(error).hint("check the space and permissions there").outside()
    };
    let mut staged = Vec::new();
    for (path, bytes) in files {
        // Through a link, not over it.
        let path = path.canonicalize().unwrap_or_else(|_| path.clone());
        let (mut file, undo) = stage(&path).map_err(|error| failed(&path, error))?;
        file.write_all(bytes).map_err(|error| failed(&path, error))?;
        staged.push(((file.into_temp_path(), undo), path));
    }
    staged
        .into_iter()
        .try_for_each(|((file, _undo), path)| file.persist(&path).map_err(|error| failed(&path, error.error)))
}

/// Makes an empty file beside `path`, which goes with the guard unless it is moved.
pub fn stage(path: &Path) -> io::Result<(tempfile::NamedTempFile, Undo)> {
    let folder = path.parent().unwrap_or(Path::new("."));
    std::fs::create_dir_all(folder)?;
    let permissions = path.metadata().map_or(PermissionsExt::from_mode(0o666), |old| old.permissions());
    let file = tempfile::Builder::new().prefix(".sandcast-").permissions(permissions).tempfile_in(folder)?;
    let temporary = file.path().to_owned();
    Ok((file, undo::later(move || drop(std::fs::remove_file(temporary)))))
}

/// The names in a folder, sorted; none if it is not there.
pub fn names_in(folder: &Path) -> Result<Vec<String>> {
    if !fs_err::exists(folder)? {
        return Ok(Vec::new());
    }
    let name = |entry: io::Result<fs_err::DirEntry>| Ok(entry?.file_name().to_string_lossy().into_owned());
    let mut names = fs_err::read_dir(folder)?.map(name).collect::<Result<Vec<_>>>()?;
    names.sort();
    Ok(names)
}

/// Lists `folder` and all below it, sorted. What `is_left_out` picks is skipped, with all below it.
pub fn walk(folder: &Path, is_left_out: impl Fn(&DirEntry) -> bool) -> Result<Vec<DirEntry>> {
    let entries =
        WalkDir::new(folder).sort_by_file_name().into_iter().filter_entry(|entry| !is_left_out(entry));
    Ok(entries.collect::<Result<_, _>>().map_err(io::Error::from)?)
}

/// The folder at this path, with no link in its name.
pub fn real_folder(path: &Path, shown: &Path, hint: &str) -> Result<PathBuf> {
    path.canonicalize()
        .ok()
        .filter(|folder| folder.is_dir())
        .ok_or_else(|| usage(format!("{} is not a folder", shown.display()), hint))
}

/// Copies a file or a folder with its modes. Links inside a folder stay links.
pub fn copy_tree(from: &Path, to: &Path) -> Result<()> {
    for entry in walk(&from.canonicalize()?, |_| false)? {
        let inside = entry.path().components().skip(entry.path().components().count() - entry.depth());
        copy_one(entry.path(), &to.components().chain(inside).collect::<PathBuf>())?;
    }
    Ok(())
}

/// Copies to places that are free. Dropping the guard takes it all back.
pub fn copy_new(copies: &[(PathBuf, PathBuf)]) -> Result<Undo> {
    let new =
        copies.iter().flat_map(|(_, to)| to.ancestors().take_while(|path| path.symlink_metadata().is_err()));
    let new: BTreeSet<PathBuf> = new.map(PathBuf::from).collect();
    let take_back = undo::later(move || {
        for path in new.iter().rev() {
            let _ = std::fs::remove_file(path).or_else(|_| std::fs::remove_dir(path));
        }
    });
    copies.iter().try_for_each(|(from, to)| copy_one(from, to)).map(|()| take_back)
}

/// Copies a file or a link, or makes a folder without what is in it.
fn copy_one(from: &Path, to: &Path) -> Result<()> {
    let kind = fs_err::symlink_metadata(from)?.file_type();
    fs_err::create_dir_all(if kind.is_dir() { to } else { to.parent().unwrap_or(to) })?;
    if kind.is_file() {
        fs_err::copy(from, to)?;
    } else if kind.is_symlink() && !to.is_symlink() {
        fs_err::os::unix::fs::symlink(fs_err::read_link(from)?, to)?;
    }
    Ok(())
}

/// Makes a build context with only these paths of `folder`. The rest of that may hold anything, secrets included.
pub fn gather<'a>(folder: &Path, paths: impl Iterator<Item = &'a String>) -> Result<Scratch> {
    let scratch = Scratch::new()?;
    for path in paths {
        copy_tree(&folder.join(path), &scratch.path.join(path))?;
    }
    Ok(scratch)
}

/// The checksum of a file, in hex.
pub fn sha256_of(path: &Path) -> Result<String> {
    let mut file = io::BufReader::new(fs_err::File::open(path)?);
    let mut hasher = Sha256::new();
    while let piece @ [_, ..] = file.fill_buf()? {
        let length = piece.len();
        hasher.update(piece);
        file.consume(length);
    }
    Ok(hex::encode(hasher.finalize()))
}

/// The path that [`paths::decode`] made text of.
pub fn os_path(text: &str) -> PathBuf {
    OsString::from_vec(paths::encode(text)).into()
}
