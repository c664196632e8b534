//! Bringing a sandbox's files and its checkout to a commit.

use std::collections::BTreeSet;
use std::io::{self, Seek};

use sandcast_core::host::files::os_path;
use sandcast_core::oci::paths;
use sandcast_core::support::Result;
use sandcast_images::layer::Facts;
use tar::{EntryType, Header};

use super::Sync;
use super::inside::Inside;
use crate::backend::Guest;
use crate::sandbox::WORKSPACE;
use crate::workspace::files::Mode;
use crate::workspace::is_safe;

impl Sync<'_> {
    /// The sandbox has `head` checked out, and its files are those of `work`. Afterwards both are `next`.
    pub(super) fn deliver(&self, inside: &Inside, head: Option<&str>, work: &str, next: &str) -> Result<()> {
        let Some(head) = head else { return self.write_files(inside.guest, work, next) };
        if head == next {
            return Ok(());
        }
        let mut pack = tempfile::tempfile()?;
        let arguments = ["pack-objects", "--quiet", "--revs", "--stdout"];
        self.history
            .view
            .stream(&arguments, &format!("{next}\n^{head}\n"), |objects| Ok(io::copy(objects, &mut pack)?))?;
        pack.rewind()?;
        inside.git(&["index-pack", "--stdin"], pack, &mut io::sink())?;
        inside.git(&["read-tree", "--reset", next], io::empty(), &mut io::sink())?;
        self.write_files(inside.guest, work, next)?;
        inside.git(&["update-ref", "-m", "sandcast sync", "HEAD", next, head], io::empty(), &mut io::sink())
    }

    /// Writes each file as the repository stores it, through no filter.
    fn write_files(&self, guest: &Guest, work: &str, next: &str) -> Result<()> {
        if work == next {
            return Ok(());
        }
        let mut removed = Vec::new();
        let mut written = Vec::new();
        let mut objects = Vec::new();
        for difference in self.history.differences(work, next)? {
            let Some(path) = difference.path.strip_prefix(&self.link.prefix) else { continue };
            match difference.after {
                _ if !is_safe(path) => {}
                None => removed.push(path.to_owned()),
                Some((mode, object)) => {
                    written.push((path.to_owned(), mode));
                    objects.push(object);
                }
            }
        }
        guest.remove(WORKSPACE, removed.iter().map(String::as_str))?;
        guest.unpack(WORKSPACE, |stream| {
            let mut archive = tar::Builder::new(stream);
            // With its folders named, a file cannot be sent elsewhere by a link in the place of one.
            let mut folders: BTreeSet<&str> =
                written.iter().flat_map(|(path, _)| paths::ancestors(path).skip(1)).collect();
            folders.remove("");
            for folder in folders {
                archive.append_data(
                    &mut header(EntryType::Directory, 0o755, 0),
                    os_path(folder),
                    io::empty(),
                )?;
            }
            let mut files = written.iter();
            self.history.read_objects(&objects, |size, content| {
                let Some((path, mode)) = files.next() else { return Ok(()) };
                if mode == Mode::Link.octal() {
                    let mut target = Vec::new();
                    content.read_to_end(&mut target)?;
                    archive.append_pax_extensions([("linkpath", &target[..])])?;
                    return Ok(archive.append_data(
                        &mut header(EntryType::Symlink, 0o777, 0),
                        os_path(path),
                        io::empty(),
                    )?);
                }
                let permissions = if mode == Mode::Executable.octal() { 0o755 } else { 0o644 };
                Ok(archive.append_data(
                    &mut header(EntryType::Regular, permissions, size),
                    os_path(path),
                    content,
                )?)
            })?;
            Ok(archive.finish()?)
        })
    }
}

/// The file's time is now, rounded up, so that a build sees it as changed.
fn header(kind: EntryType, permissions: u32, size: u64) -> Header {
    let next_second = jiff::Timestamp::now().as_second() as u64 + 1;
    Facts { size, ..Facts::new(kind, permissions, (0, 0)) }.header(next_second)
}
