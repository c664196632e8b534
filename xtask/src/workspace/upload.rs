//! Copying a folder into a sandbox. Each file is read once, and the baseline gets the very bytes that were sent.

use std::collections::BTreeMap;
use std::fs::{File, Metadata};
use std::io::{self, Read, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use rustix::fs::OFlags;
use sandcast_core::host::files::os_path;
use sandcast_core::host::terminal::{self, Ticker};
use sandcast_core::support::{Result, count, printable, problem};
use sandcast_images::image::Context;
use sandcast_images::layer::Facts;
use tar::{EntryType, Header};

use super::files::{Collector, Mode};
use super::folder::has_vanished;
use super::{Copy, is_safe};
use crate::backend::Guest;
use crate::sandbox::mask::{Masker, masked};
use crate::sandbox::{Secret, WORKSPACE, secret};

/// From this many files on, copying takes long enough to be announced.
const MANY_FILES: usize = 2000;
/// A file up to this size is read whole before its size is told, so one that is being rewritten arrives as it was read.
const WHOLE_BYTES: u64 = 8 << 20;

/// Copies the files in, and gives those that git would take to `baseline` too.
/// Gives the names of the bound secrets whose values were in a file, and so are now in the sandbox after all.
pub fn upload(
    context: &Context,
    guest: &Guest,
    copy: &Copy,
    secrets: &[Secret],
    mut baseline: Option<&mut Collector>,
) -> Result<Vec<String>> {
    let mut ticker = None;
    if copy.paths.len() >= MANY_FILES {
        terminal::progress("Copying", count(copy.paths.len(), "file"));
        ticker = Ticker::new();
    }
    let mut found = BTreeMap::new();
    guest.unpack(WORKSPACE, |stream| {
        let bound = secrets.iter().filter(|secret| secret.host.is_some()).collect();
        let mut sender = Sender { archive: tar::Builder::new(stream), bound, found: &mut found };
        sender.send(&copy.folder, ".", None)?;
        for (index, path) in copy.paths.iter().enumerate() {
            if index % 100 == 0
                && let Some(ticker) = &ticker
            {
                ticker.show(&format!("{index} of {}", copy.paths.len()));
            }
            let is_in_baseline =
                copy.unignored.as_ref().is_ok_and(|files| files.contains(path)) && is_safe(path);
            let collector = if is_in_baseline { baseline.as_deref_mut() } else { None };
            sender.send(&copy.folder.join(os_path(path)), path, collector)?;
        }
        for (path, source) in &copy.borrowed.files {
            sender.send(source, path, None)?;
        }
        for (path, text) in &copy.borrowed.texts {
            let facts = Facts { size: text.len() as u64, ..Facts::new(EntryType::Regular, 0o644, (0, 0)) };
            sender.send_content(facts.header(0), path, &text[..], &mut io::sink())?;
        }
        Ok(sender.archive.finish()?)
    })?;
    for (name, path) in &found {
        let path = printable(&masked(path, secrets));
        let note = problem!(SecretFound, "{path} holds the value of `{name}`, so the command can read it");
        context
            .note(note.hint("take the value out of that file; `--no-ignored` leaves out what git ignores"));
    }
    note_ignored_credential(context, copy);
    Ok(found.into_keys().collect())
}

/// Copies files of this machine's to their paths below `root`. Each folder comes before its content.
pub fn send_files(guest: &Guest, root: &str, files: &[(PathBuf, String)]) -> Result<()> {
    guest.unpack(root, |stream| {
        let mut sender =
            Sender { archive: tar::Builder::new(stream), bound: Vec::new(), found: &mut BTreeMap::new() };
        for (source, path) in files {
            sender.send(source, path, None)?;
        }
        Ok(sender.archive.finish()?)
    })
}

fn note_ignored_credential(context: &Context, copy: &Copy) {
    let Ok(unignored) = &copy.unignored else { return };
    let is_risky = |path: &&String| {
        let is_ignored = !unignored.contains(*path) && !path.contains("node_modules/");
        is_ignored
            && (secret::is_settings_file(path) || secret::is_credential(&format!("workspace/{path}")))
            && copy.folder.join(os_path(path)).is_file()
    };
    if let Some(path) = copy.paths.iter().filter(is_risky).min() {
        let note = problem!(
            SecretFound,
            "{} is copied in though git ignores it, and may hold a credential",
            printable(path)
        );
        context.note(note.hint("`--no-ignored` leaves out what git ignores"));
    }
}

struct Sender<'a> {
    archive: tar::Builder<&'a mut dyn Write>,
    bound: Vec<&'a Secret>,
    /// For each bound secret that was in a file, the first such file.
    found: &'a mut BTreeMap<String, String>,
}

impl Sender<'_> {
    /// Sends a file, a link or a folder. Sockets, devices and what has vanished stay behind.
    fn send(&mut self, source: &Path, path: &str, baseline: Option<&mut Collector>) -> Result<()> {
        match Source::open(source) {
            Ok(Source::Folder(about)) => {
                self.archive.append_data(&mut header_of(&about), os_path(path), io::empty())?
            }
            Ok(Source::Link(about, target)) => {
                let mut header = header_of(&about);
                // The tar crate would tidy a target, and git would see a change.
                if header.set_link_name_literal(&target).is_err() {
                    self.archive.append_pax_extensions([("linkpath", &target[..])])?;
                }
                self.archive.append_data(&mut header, os_path(path), io::empty())?;
                if let Some(baseline) = baseline {
                    baseline.add(path, Mode::Link, |content| content.write_all(&target))?;
                }
            }
            Ok(Source::File(about, size, content)) => {
                let mut header = header_of(&about);
                header.set_size(size);
                let send = |copy: &mut dyn Write| self.send_content(header, path, content, copy);
                match baseline {
                    Some(baseline) => baseline.add(path, Mode::of_permissions(about.mode()), send)?,
                    None => send(&mut io::sink())?,
                }
            }
            Ok(Source::Other) => {}
            Err(error) if has_vanished(&error) => {}
            Err(error) => {
                let problem = problem!(Io, "cannot read {}", source.display()).because(error);
                return Err(problem
                    .hint("check its permissions; `--no-ignored` leaves out what git ignores")
                    .outside());
            }
        }
        Ok(())
    }

    fn send_content(
        &mut self,
        mut header: Header,
        path: &str,
        content: impl Read,
        copy: &mut dyn Write,
    ) -> io::Result<()> {
        let finders =
            self.bound.iter().map(|secret| Masker::of_secrets(std::slice::from_ref(secret))).collect();
        let mut watched = Watched { content, copy, finders };
        self.archive.append_data(&mut header, os_path(path), &mut watched)?;
        for (secret, finder) in self.bound.iter().zip(&mut watched.finders) {
            finder.finish();
            if finder.has_matched() {
                self.found.entry(secret.name.clone()).or_insert(path.to_owned());
            }
        }
        Ok(())
    }
}

/// What is at a path of the workspace.
enum Source {
    Folder(Metadata),
    Link(Metadata, Vec<u8>),
    /// The content has exactly the size.
    File(Metadata, u64, Box<dyn Read>),
    Other,
}

impl Source {
    fn open(path: &Path) -> io::Result<Self> {
        let about = path.symlink_metadata()?;
        if about.is_dir() {
            return Ok(Self::Folder(about));
        } else if about.is_symlink() {
            return Ok(Self::Link(about, std::fs::read_link(path)?.into_os_string().into_encoded_bytes()));
        } else if !about.is_file() {
            return Ok(Self::Other);
        }
        let flags = OFlags::NOFOLLOW | OFlags::NONBLOCK;
        let file = File::options().read(true).custom_flags(flags.bits() as i32).open(path)?;
        let size = about.len();
        if size > WHOLE_BYTES {
            return Ok(Self::File(about, size, Box::new(file.chain(io::repeat(0)).take(size))));
        }
        let mut bytes = Vec::with_capacity(size as usize + 1);
        file.take(2 * WHOLE_BYTES).read_to_end(&mut bytes)?;
        Ok(Self::File(about, bytes.len() as u64, Box::new(io::Cursor::new(bytes))))
    }
}

fn header_of(about: &Metadata) -> Header {
    let mut header = Header::new_gnu();
    header.set_metadata(about);
    header.set_mtime(about.mtime().max(0) as u64);
    header
}

/// A file's content, which is copied and searched for bound secrets as it is read.
struct Watched<'a, R> {
    content: R,
    copy: &'a mut dyn Write,
    finders: Vec<Masker>,
}

impl<R: Read> Read for Watched<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.content.read(buffer)?;
        self.copy.write_all(&buffer[..count])?;
        for finder in &mut self.finders {
            finder.push(&buffer[..count]);
        }
        Ok(count)
    }
}
