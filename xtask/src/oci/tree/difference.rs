//! The layer between two trees, and the same difference in words.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::os::unix::ffi::OsStrExt;

use serde::Serialize;
use tar::EntryType;

use super::{EPOCH, Node, Tree};
use crate::oci::paths::{WHITEOUT, parent, split};

pub struct Change<'a> {
    new: &'a Tree,
    /// With the folders above them, which an engine would otherwise make with modes of its own.
    written: BTreeSet<&'a [u8]>,
    /// Only the topmost of what is gone.
    pub deleted: Vec<&'a [u8]>,
}

#[derive(Debug, Clone, Serialize)]
pub struct Difference {
    pub path: String,
    pub what: &'static str,
    pub cause: &'static str,
}

pub fn difference<'a>(old: &'a Tree, new: &'a Tree) -> Change<'a> {
    // What was in a folder that is gone, or is no folder any more, goes with it.
    let is_in_kept_folder = |path: &[u8]| {
        std::iter::successors(parent(path), |path| parent(path)).all(|folder| {
            new.0.get(folder).map_or(!old.0.contains_key(folder), |node| node.facts.kind.is_dir())
        })
    };
    let deleted: Vec<&[u8]> = old
        .0
        .keys()
        .filter(|path| !new.0.contains_key(*path) && is_in_kept_folder(path))
        .map(Vec::as_slice)
        .collect();
    let changed =
        new.0.iter().filter(|(path, node)| old.0.get(*path) != Some(node)).map(|(path, _)| path.as_slice());
    let upward = changed
        .chain(deleted.iter().filter_map(|path| parent(path)))
        .flat_map(|path| std::iter::successors(Some(path), |path| parent(path)));
    Change { new, written: upward.filter(|path| new.0.contains_key(*path)).collect(), deleted }
}

impl Change<'_> {
    pub fn is_empty(&self) -> bool {
        self.written.is_empty() && self.deleted.is_empty()
    }

    /// Writes the layer as a tar stream, in the order of its paths. `spool` is the new tree's.
    pub fn write(&self, spool: &mut (impl Read + Seek), layer: impl Write) -> io::Result<()> {
        let mut archive = tar::Builder::new(layer);
        for path in &self.written {
            let Node { facts, mtime, offset, .. } = &self.new.0[*path];
            let first_name = facts.names.as_ref().map(|names| &names.first).filter(|first| first != path);
            let mut header = blank_header(
                if first_name.is_some() { EntryType::Link } else { facts.kind },
                facts.mode,
                facts.owner,
                *mtime,
            );
            header.set_device_major(facts.device.0)?;
            header.set_device_minor(facts.device.1)?;
            let link = first_name.or(Some(&facts.link).filter(|link| !link.is_empty()));
            // As an extension a link's target is kept to the byte, however long or odd it is.
            let long_link = link
                .filter(|link| header.set_link_name_literal(link).is_err())
                .map(|link| ("linkpath", link.as_slice()));
            archive.append_pax_extensions(
                facts.attributes.iter().map(|(key, value)| (key.as_str(), value.as_slice())).chain(long_link),
            )?;
            header.set_size(if first_name.is_some() { 0 } else { facts.size });
            spool.seek(SeekFrom::Start(*offset))?;
            let content = spool.take(header.size()?);
            archive.append_data(&mut header, OsStr::from_bytes(path), content)?;
        }
        for path in &self.deleted {
            let (folder, name) = split(path);
            let marker = [folder, WHITEOUT, name].concat();
            archive.append_data(
                &mut blank_header(EntryType::Regular, 0, (0, 0), EPOCH),
                OsStr::from_bytes(&marker),
                io::empty(),
            )?;
        }
        archive.into_inner()?.flush()
    }
}

fn blank_header(kind: EntryType, mode: u32, (user, group): (u64, u64), mtime: u64) -> tar::Header {
    let mut header = tar::Header::new_gnu();
    header.set_entry_type(kind);
    header.set_mode(mode);
    header.set_uid(user);
    header.set_gid(group);
    header.set_mtime(mtime);
    header.set_size(0);
    header
}

/// Every path at which two trees differ, with the likely cause.
pub fn compare(first: &Tree, second: &Tree) -> Vec<Difference> {
    let paths: BTreeSet<&Vec<u8>> = first.0.keys().chain(second.0.keys()).collect();
    let differences = paths.into_iter().filter_map(|path| {
        let what = match (first.0.get(path), second.0.get(path)) {
            (Some(a), Some(b)) if a == b => return None,
            (Some(a), Some(b)) if a.facts == b.facts => "time",
            (Some(a), Some(b)) if a.facts.content != b.facts.content => "content",
            (Some(_), Some(_)) => "mode, owner or link",
            (Some(_), None) => "only in the first",
            (None, _) => "only in the second",
        };
        let path = format!("/{}", String::from_utf8_lossy(path));
        Some(Difference { cause: likely_cause(&path, what), path, what })
    });
    differences.collect()
}

fn likely_cause(path: &str, what: &str) -> &'static str {
    match path {
        _ if what == "time" => "one of the images was not published by sandcast, which fixes every time",
        _ if path.ends_with(".pyc") => {
            "Python compiled it with a random seed: set PYTHONHASHSEED in the step"
        }
        _ if path.starts_with("/var/lib/dpkg") || path.starts_with("/usr/share/doc") => {
            "apt installed other versions: lock the class"
        }
        _ if path.contains("/node_modules/") || path.contains("-packages/") => {
            "npm or pip chose other versions, or an install script is not repeatable"
        }
        _ if path.contains("cache") || path.starts_with("/tmp/") || path.ends_with(".log") => {
            "a cache, log or temporary file that a step or check leaves behind"
        }
        _ if ["key", ".pem", "cacerts", "shadow"].iter().any(|word| path.contains(word)) => {
            "a key or salt that is made at install time"
        }
        _ => "a step or an install script writes the time or something random, or the class has no lock",
    }
}
