//! One pass over a layer: every entry's path and size, and what the package databases in it say.

use std::collections::HashMap;
use std::io::{self, Read};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use base64::prelude::*;
use md5::{Digest, Md5};
use sandcast_core::oci::paths;
use sandcast_core::support::Result;
use serde::{Deserialize, Serialize};
use tar::EntryType;

use super::{conda, dpkg, npm, python};
use crate::layer::entries::{damaged, past_limit};
use crate::layer::{Facts, Layer};

const MAX_DATABASE_BYTES: u64 = 32_000_000;
/// What the scans of one image may keep: room for about two million files.
const MAX_KEPT_BYTES: u64 = 400_000_000;
const BYTES_PER_ENTRY: u64 = 120;
const PACKED_FROM_BYTES: usize = 1 << 20;

const FOREIGN_DATABASES: [(&str, &str); 10] = [
    ("var/lib/chisel/manifest.wall", "chisel"),
    ("nix/var/nix/db/db.sqlite", "Nix"),
    ("var/guix/db/db.sqlite", "Guix"),
    ("lib/opkg/status", "opkg"),
    ("lib/apk/db/installed", "apk"),
    ("rpm/Packages", "rpm"),
    ("rpm/Packages.db", "rpm"),
    ("rpm/rpmdb.sqlite", "rpm"),
    ("var/lib/pacman/local/ALPM_DB_VERSION", "pacman"),
    ("var/lib/portage/world", "portage"),
];

/// What the inventory keeps of one file of a layer.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Entry {
    pub size: u64,
    pub shape: Shape,
    pub content: Option<Arc<Content>>,
    /// Only from [`scan_with_marks`].
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub mark: Option<Box<Mark>>,
}

/// What a diff compares of a file.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Mark {
    pub mode: u32,
    pub owner: (u64, u64),
    /// The MD5 of its content, which is the sum that dpkg keeps. For a link, `->` and its target. Empty for a folder.
    pub content: String,
    /// Whether it has capabilities, which give part of what setuid does.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub capable: bool,
}

/// Sums what is read through it.
struct Summing<R>(R, Option<Md5>);

impl<R: Read> Read for Summing<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.0.read(buffer)?;
        self.1.iter_mut().for_each(|sum| sum.update(&buffer[..count]));
        Ok(count)
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Shape {
    Folder,
    Link(Box<str>),
    Other,
}

/// The content of a file that says something about packages.
#[derive(Debug, Serialize, Deserialize)]
pub enum Content {
    Text(String),
    /// A long text, compressed and in base64. Each layer may have its own copy of dpkg's status, and only the last is read.
    Packed(String, #[serde(skip)] OnceLock<Option<String>>),
    Npm(npm::PackageJson),
    Conda(conda::Installed),
    Unreadable(String),
    /// The database of a package manager that has no reader here.
    Foreign(String),
}

/// The memory that the scans of one image have used.
#[derive(Default)]
pub struct Allowance(AtomicU64);

/// Reads an uncompressed layer for the inventory.
pub fn scan(tar: impl Read, allowance: &Allowance) -> Result<Layer<Entry>> {
    scan_layer(tar, allowance, false)
}

/// Scans as [`scan`] does, and gives each entry its mark. That sums every file, so it takes about half as long again.
pub fn scan_with_marks(tar: impl Read, allowance: &Allowance) -> Result<Layer<Entry>> {
    scan_layer(tar, allowance, true)
}

fn scan_layer(tar: impl Read, allowance: &Allowance, with_marks: bool) -> Result<Layer<Entry>> {
    let mut contents = HashMap::new();
    let mut sums = HashMap::new();
    Layer::read(tar, |path, entry| {
        let link = paths::decode(&entry.link_name_bytes().unwrap_or_default());
        let mut kept = path.len() + link.len();
        let facts = with_marks.then(|| Facts::of(entry)).transpose().map_err(damaged)?;
        let kind = entry.header().entry_type();
        let size = entry.size();
        let mut bytes = Summing(entry, with_marks.then(Md5::new));
        let (shape, content) = match kind {
            EntryType::Directory => (Shape::Folder, None),
            EntryType::Symlink => (Shape::Link(link.as_str().into()), None),
            EntryType::Link => {
                (Shape::Other, reader_for(path).and_then(|_| contents.get(&paths::clean(&link)).cloned()))
            }
            _ if dpkg::is_list_of_sums(path) && !with_marks => (Shape::Other, None),
            _ => (Shape::Other, read_content(path, size, &mut bytes)?.map(Arc::new)),
        };
        if let Some(content) = &content {
            kept += content.bytes();
            contents.insert(path.to_owned(), content.clone());
        }
        let mut mark = None;
        if let Some(Facts { mode, owner, attributes, .. }) = facts {
            io::copy(&mut bytes, &mut io::sink()).map_err(damaged)?;
            let content = match kind {
                EntryType::Directory => String::new(),
                EntryType::Symlink => format!("->{link}"),
                EntryType::Link => sums.get(&paths::clean(&link)).cloned().unwrap_or_default(),
                _ => hex::encode(bytes.1.unwrap_or_default().finalize()),
            };
            sums.insert(path.to_owned(), content.clone());
            let capable = attributes.keys().any(|name| name.ends_with("security.capability"));
            mark = Some(Box::new(Mark { mode, owner, content, capable }));
        }
        allowance.spend(kept as u64 + BYTES_PER_ENTRY)?;
        Ok(Entry { size, shape, content, mark })
    })
}

fn read_content(path: &str, size: u64, entry: &mut impl Read) -> Result<Option<Content>> {
    if let Some((_, manager)) =
        FOREIGN_DATABASES.iter().find(|(ending, _)| path.ends_with(ending) && size > 0)
    {
        return Ok(Some(Content::Foreign(format!("sandcast does not read {manager} databases"))));
    }
    let Some(read) = reader_for(path) else { return stored_package_json(path, size, entry) };
    if size > MAX_DATABASE_BYTES {
        return Ok(Some(Content::Unreadable(format!("it is over the limit of {MAX_DATABASE_BYTES} bytes"))));
    }
    let mut bytes = Vec::with_capacity(size as usize);
    entry.read_to_end(&mut bytes).map_err(damaged)?;
    if python::is_egg(path) {
        return Ok(Some(match python::unzip_metadata(&bytes) {
            Ok(metadata) => read(&metadata),
            Err(error) => Content::Unreadable(error.to_string()),
        }));
    }
    Ok(Some(read(&String::from_utf8_lossy(&bytes))))
}

/// Reads a `package.json` in pnpm's store. pnpm keeps each file under its sum, and links it into place.
fn stored_package_json(path: &str, size: u64, entry: &mut impl Read) -> Result<Option<Content>> {
    let mut bytes = Vec::new();
    if paths::split(path).1.bytes().all(|byte| byte.is_ascii_hexdigit()) && size < PACKED_FROM_BYTES as u64 {
        entry.read_to_end(&mut bytes).map_err(damaged)?;
    }
    let content = bytes
        .trim_ascii_start()
        .starts_with(b"{")
        .then(|| npm::read_package_json(&String::from_utf8_lossy(&bytes)));
    Ok(content.filter(|content| matches!(content, Content::Npm(_))))
}

/// How to boil down the file at `path`, if it is one that the inventory needs.
fn reader_for(path: &str) -> Option<fn(&str) -> Content> {
    match path.rsplit('/').next()? {
        "copyright" if path.starts_with("usr/share/doc/") => Some(|text| Content::Text(dpkg::licenses(text))),
        "package.json" => Some(npm::read_package_json),
        "passwd" | "group" if paths::split(path).0 == "etc" => Some(Content::of_text),
        _ if conda::is_activation(path) => Some(|text| Content::Text(conda::activated_variables(text))),
        _ if python::is_path_list(path) => Some(Content::of_text),
        _ if conda::is_record(path) => Some(conda::read_record),
        _ if python::is_metadata(path) => Some(|text| Content::Text(python::headers(text))),
        _ if python::is_file_list(path) => Some(|text| Content::Text(python::listed_files(text))),
        _ if dpkg::is_database(path) || dpkg::is_list_of_sums(path) || path.ends_with("/os-release") => {
            Some(Content::of_text)
        }
        _ => None,
    }
}

impl Content {
    fn of_text(text: &str) -> Self {
        let packed =
            (text.len() >= PACKED_FROM_BYTES).then(|| zstd::encode_all(text.as_bytes(), 1).ok()).flatten();
        packed.map_or_else(
            || Self::Text(text.to_owned()),
            |packed| Self::Packed(BASE64_STANDARD.encode(packed), OnceLock::new()),
        )
    }

    /// The content as text, if it was kept as text.
    pub fn text(&self) -> Option<&str> {
        let unpack = |packed: &String| {
            String::from_utf8(zstd::decode_all(&BASE64_STANDARD.decode(packed).ok()?[..]).ok()?).ok()
        };
        match self {
            Self::Text(text) => Some(text),
            Self::Packed(packed, text) => text.get_or_init(|| unpack(packed)).as_deref(),
            _ => None,
        }
    }

    fn bytes(&self) -> usize {
        match self {
            Self::Text(text) | Self::Packed(text, _) | Self::Unreadable(text) | Self::Foreign(text) => {
                text.len()
            }
            Self::Conda(package) => package.bytes(),
            Self::Npm(package) => package.bytes(),
        }
    }
}

impl Allowance {
    fn spend(&self, bytes: u64) -> Result<()> {
        if self.0.fetch_add(bytes, Ordering::Relaxed) > MAX_KEPT_BYTES {
            Err(past_limit(format!(
                "the image's file list and package databases need more than {MAX_KEPT_BYTES} bytes"
            )))
        } else {
            Ok(())
        }
    }
}
