//! A set of files and links as git sees them, with the secrets masked and all content in one file.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::{self, BufWriter, Read, Write};
use std::ops::Bound;
use std::os::unix::fs::FileExt;

use sandcast_core::oci::paths;
use sandcast_core::support::Result;
use sandcast_images::layer::entries::for_each_entry;
use serde::{Deserialize, Serialize};
use tar::EntryType;

use crate::backend::Guest;
use crate::sandbox::mask::Masker;
use crate::sandbox::{Secret, WORKSPACE};

const BUFFER_BYTES: usize = 1 << 16;

/// The files of a baseline, with all their content in one file.
pub struct Files {
    /// By their path in the workspace.
    pub entries: BTreeMap<String, Entry>,
    pub content: File,
}

/// Where a file's content, or a link's target, is in [`Files::content`].
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Entry {
    pub mode: Mode,
    offset: u64,
    pub length: u64,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Mode {
    Plain,
    Executable,
    Link,
}

/// Collects [`Files`], one after the other.
pub struct Collector {
    entries: BTreeMap<String, Entry>,
    content: BufWriter<File>,
    length: u64,
    masker: Masker,
    /// The paths that held a secret, in their name or their content.
    pub masked: BTreeSet<String>,
}

/// Reads one entry's content.
pub struct Content<'a> {
    file: &'a File,
    offset: u64,
}

impl Mode {
    pub fn of_permissions(bits: u32) -> Self {
        if bits & 0o100 == 0 { Self::Plain } else { Self::Executable }
    }

    /// The mode as git writes it.
    pub fn octal(self) -> &'static str {
        match self {
            Self::Plain => "100644",
            Self::Executable => "100755",
            Self::Link => "120000",
        }
    }
}

impl Files {
    /// Reads the content of one file.
    pub fn open(&self, entry: &Entry) -> io::Take<Content<'_>> {
        Content { file: &self.content, offset: entry.offset }.take(entry.length)
    }

    /// The paths of all that is inside a folder.
    pub fn below(&self, folder: &str) -> impl Iterator<Item = &String> + use<'_> {
        // `0` is the character after `/`.
        let range = (Bound::Included(format!("{folder}/")), Bound::Excluded(format!("{folder}0")));
        self.entries.range(range).map(|(path, _)| path)
    }
}

impl Collector {
    pub fn new(content: File, secrets: &[Secret]) -> Self {
        Self {
            entries: BTreeMap::new(),
            content: BufWriter::with_capacity(BUFFER_BYTES, content),
            length: 0,
            masker: Masker::of_secrets(secrets),
            masked: BTreeSet::new(),
        }
    }

    /// Adds the file whose content `write` writes.
    pub fn add(
        &mut self,
        path: &str,
        mode: Mode,
        write: impl FnOnce(&mut dyn Write) -> io::Result<()>,
    ) -> io::Result<()> {
        let mut sink = Sink { content: &mut self.content, masker: self.masker.clone(), written: 0 };
        let path = masked_path(path, &mut sink.masker);
        write(&mut sink)?;
        let rest = sink.masker.finish();
        sink.content.write_all(&rest)?;
        let length = sink.written + rest.len() as u64;
        if sink.masker.has_matched() {
            self.masked.insert(path.clone());
        }
        self.entries.insert(path, Entry { mode, offset: self.length, length });
        self.length += length;
        Ok(())
    }

    /// Adds those of the paths in the sandbox's workspace that are files or links. The guest can add no other path.
    pub fn fetch(&mut self, guest: &Guest, wanted: &BTreeSet<String>) -> Result<()> {
        if wanted.is_empty() {
            return Ok(());
        }
        guest.pack(WORKSPACE, wanted.iter().map(String::as_str), |tar| self.read_tar(tar, wanted))
    }

    fn read_tar(&mut self, tar: &mut dyn Read, wanted: &BTreeSet<String>) -> Result<()> {
        for_each_entry(tar, |entry| {
            let path = paths::decode(&entry.path_bytes());
            if !wanted.contains(&path) {
                return Ok(());
            }
            let target = entry.link_name_bytes().unwrap_or_default().into_owned();
            match entry.header().entry_type() {
                EntryType::Regular => {
                    let mode = Mode::of_permissions(entry.header().mode()?);
                    self.add(&path, mode, |content| io::copy(entry, content).map(drop))?;
                }
                EntryType::Symlink => self.add(&path, Mode::Link, |content| content.write_all(&target))?,
                EntryType::Link => self.add_name(&path, &paths::decode(&target)),
                _ => {}
            }
            Ok(())
        })
    }

    /// Adds a second name of a file that it has.
    fn add_name(&mut self, path: &str, first: &str) {
        let [path, first] = [path, first].map(|path| masked_path(path, &mut self.masker.clone()));
        if self.masked.contains(&first) {
            self.masked.insert(path.clone());
        }
        if let Some(entry) = self.entries.get(&first) {
            self.entries.insert(path, *entry);
        }
    }

    pub fn finish(self) -> io::Result<Files> {
        Ok(Files { entries: self.entries, content: self.content.into_inner()? })
    }
}

pub fn masked_path(path: &str, masker: &mut Masker) -> String {
    paths::decode(&masker.mask(&paths::encode(path)))
}

/// Masks and counts one file's content.
struct Sink<'a> {
    content: &'a mut BufWriter<File>,
    masker: Masker,
    written: u64,
}

impl Write for Sink<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let masked = self.masker.push(bytes);
        self.content.write_all(&masked)?;
        self.written += masked.len() as u64;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Read for Content<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.file.read_at(buffer, self.offset)?;
        self.offset += count as u64;
        Ok(count)
    }
}

/// A path as `git fast-import` takes it, whatever bytes it has.
pub fn quoted(path: &str) -> String {
    let escaped: String = paths::encode(path).iter().map(|byte| format!("\\{byte:03o}")).collect();
    format!("\"{escaped}\"")
}

/// Writes the command of `git fast-import` that adds a file with its content.
pub fn write_inline(
    stream: &mut dyn Write,
    path: &str,
    mode: Mode,
    mut content: io::Take<Content>,
) -> io::Result<()> {
    writeln!(stream, "M {} inline {}\ndata {}", mode.octal(), quoted(path), content.limit())?;
    io::copy(&mut content, stream).map(drop)
}
