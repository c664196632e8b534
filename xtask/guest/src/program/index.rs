//! What changed below a folder, found by comparing each file's inode and times with an index taken earlier.
//!
//! A command cannot set a file's change time, so it cannot hide a change by putting back the size and the date.

use std::collections::{HashMap, HashSet};
use std::ffi::OsStr;
use std::fs::{File, Metadata};
use std::io::{self, BufRead, BufReader, BufWriter, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};
use sandcast_guest::protocol::{CHANGED_FILE, CHANGED_FOLDER, FOLDER, REMOVED};

use crate::{at, pod};
use sandcast_guest::pod::WORKSPACE;

/// A file's inode, size, mode and times. The index holds one before each path, and a zero byte after the path.
type Stamp = [u8; 56];

pub fn write(root: &Path, index: &Path) -> io::Result<()> {
    let mut file = BufWriter::new(File::create(index).map_err(at(index))?);
    walk(root, |name, about| {
        file.write_all(&stamp(about))?;
        file.write_all(name)?;
        file.write_all(&[0])
    })?;
    file.flush()?;
    // File times move in ticks. A change in the same tick as the last one would have the same time.
    let tick = clock_gettime(ClockId::RealtimeCoarse);
    while clock_gettime(ClockId::RealtimeCoarse) == tick {
        std::thread::sleep(Duration::from_micros(500));
    }
    Ok(())
}

pub fn compare(root: &Path, index: &Path, output: &mut impl Write) -> io::Result<()> {
    report_changes(root, read(index).map_err(at(index))?, output)
}

pub fn list(root: &Path, output: &mut impl Write) -> io::Result<()> {
    report_changes(root, HashMap::new(), output)
}

fn report_changes(
    root: &Path,
    mut unseen: HashMap<Vec<u8>, Stamp>,
    output: &mut impl Write,
) -> io::Result<()> {
    let mut folders = HashSet::from([Vec::new()]);
    let mut report = |kind: u8, name: &[u8]| output.write_all(&[&[kind], name, &[0]].concat());
    walk(root, |name, about| {
        if about.is_dir() {
            folders.insert(name.to_owned());
        }
        if unseen.remove(name) == Some(stamp(about)) {
            return Ok(());
        }
        report(if about.is_dir() { CHANGED_FOLDER } else { CHANGED_FILE }, name)
    })?;
    for name in unseen.keys() {
        let parent = &name[..name.iter().rposition(|byte| *byte == b'/').unwrap_or(0)];
        if folders.contains(parent) {
            report(REMOVED, name)?;
        }
    }
    Ok(())
}

/// Whether an error says that nothing is at a path.
pub fn is_gone(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory)
}

fn read(index: &Path) -> io::Result<HashMap<Vec<u8>, Stamp>> {
    let mut stamps = HashMap::new();
    if !index.try_exists()? {
        return Ok(stamps);
    }
    let mut file = BufReader::new(File::open(index)?);
    while !file.fill_buf()?.is_empty() {
        let mut stamp: Stamp = [0; _];
        file.read_exact(&mut stamp)?;
        let mut name = Vec::new();
        file.read_until(0, &mut name)?;
        name.pop();
        stamps.insert(name, stamp);
    }
    Ok(stamps)
}

fn stamp(about: &Metadata) -> Stamp {
    // An overlay gives folders new inode numbers each time it is mounted.
    let inode = if about.is_dir() { 0 } else { about.ino() as i64 };
    let fields = [
        inode,
        about.size() as i64,
        about.mode().into(),
        about.mtime(),
        about.mtime_nsec(),
        about.ctime(),
        about.ctime_nsec(),
    ];
    let mut stamp: Stamp = [0; _];
    stamp.copy_from_slice(fields.map(i64::to_le_bytes).as_flattened());
    stamp
}

/// Visits all below `root` by its name from there, except for mounts and sandcast's own folder.
fn walk(root: &Path, mut visit: impl FnMut(&[u8], &Metadata) -> io::Result<()>) -> io::Result<()> {
    let root = match root.canonicalize() {
        Err(error) if is_gone(&error) => return Ok(()),
        found => found.map_err(at(root))?,
    };
    let mut left_out = mount_points(&std::fs::read("/proc/self/mountinfo")?);
    left_out.insert(FOLDER.into());
    if pod::current().is_some() {
        left_out.remove(Path::new(WORKSPACE));
    }
    let mut pending = vec![PathBuf::new()];
    while let Some(folder) = pending.pop() {
        let entries = match std::fs::read_dir(root.join(&folder)) {
            Err(error) if is_gone(&error) || is_closed_to_all_commands(&root.join(&folder), &error) => {
                continue;
            }
            entries => entries.map_err(at(root.join(&folder)))?,
        };
        for entry in entries {
            let entry = entry?;
            if left_out.contains(&entry.path()) {
                continue;
            }
            let about = match entry.metadata() {
                Err(error) if is_gone(&error) => continue,
                about => about.map_err(at(entry.path()))?,
            };
            let name = folder.join(entry.file_name());
            visit(name.as_os_str().as_bytes(), &about)?;
            if about.is_dir() {
                pending.push(name);
            }
        }
    }
    Ok(())
}

/// Whether it is another user's folder, which a guest that is not root cannot read, and so no command can have changed.
fn is_closed_to_all_commands(folder: &Path, error: &io::Error) -> bool {
    let is_anothers = folder.metadata().is_ok_and(|about| about.uid() != rustix::process::geteuid().as_raw());
    error.kind() == io::ErrorKind::PermissionDenied && is_anothers
}

/// The fifth field of each line, in which a space is `\040`.
fn mount_points(mountinfo: &[u8]) -> HashSet<PathBuf> {
    let lines = mountinfo.split(|byte| *byte == b'\n');
    let fields = lines.filter_map(|line| line.split(|byte| *byte == b' ').nth(4));
    fields.map(unescape).collect()
}

fn unescape(mut field: &[u8]) -> PathBuf {
    let mut path = Vec::new();
    loop {
        field = match field {
            [b'\\', high @ b'0'..=b'3', middle @ b'0'..=b'7', low @ b'0'..=b'7', rest @ ..] => {
                path.push((high - b'0') << 6 | (middle - b'0') << 3 | (low - b'0'));
                rest
            }
            [byte, rest @ ..] => {
                path.push(*byte);
                rest
            }
            [] => return OsStr::from_bytes(&path).into(),
        };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_kind_of_change_is_found_and_nothing_else() {
        let scratch = tempfile::tempdir().unwrap();
        let root = scratch.path().join("root");
        let index = scratch.path().join("index");
        let sh = |script: &str| {
            let status = std::process::Command::new("sh").args(["-ec", script]).current_dir(&root).status();
            assert!(status.unwrap().success());
        };
        std::fs::create_dir(&root).unwrap();
        sh(
            "mkdir gone moved swapped; for f in same hidden mode gone/a moved/b swapped/c; do echo 1 > $f; done",
        );
        write(&root, &index).unwrap();
        sh(
            "cat same; echo 2 > hidden; touch -r same hidden; chmod +x mode; rm -r gone swapped; mv moved new; : > swapped",
        );
        let mut output = Vec::new();
        compare(&root, &index, &mut output).unwrap();
        let mut changes = Vec::from_iter(str::from_utf8(&output).unwrap().split_terminator('\0'));
        changes.sort();
        assert_eq!(changes, ["dnew", "fhidden", "fmode", "fnew/b", "fswapped", "xgone", "xmoved"]);
    }

    #[test]
    fn a_mount_point_may_hold_a_space() {
        let found = mount_points(b"1 2 0:3 / /my\\040data rw - tmpfs tmpfs rw\n");
        assert_eq!(found, HashSet::from(["/my data".into()]));
    }
}
